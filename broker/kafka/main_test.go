package kafka_test

import (
	"errors"
	"io"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	topic = "events"

	latest             = -1
	earliest           = -2
	maxTimestamp       = -3
	earliestLocal      = -4
	latestTiered       = -5
	earliestUnuploaded = -6

	// A fetch that waits this long outlasts the client's patience, so only a wake-up can answer it.
	forever = int32(4 * brokertest.Patience / time.Millisecond)
)

// start runs a node that has the topic.
func start(t *testing.T, config broker.Config, partitions int32, settings ...string) (*brokertest.Node, *brokertest.Client) {
	t.Helper()
	n := brokertest.Start(t, config)
	c := n.Dial()
	c.Create(topic, partitions, settings...)
	return n, c
}

func restart(t *testing.T, n *brokertest.Node, config broker.Config) (*brokertest.Node, *brokertest.Client) {
	t.Helper()
	n.Shutdown()
	n = brokertest.Start(t, config)
	return n, n.Dial()
}

// follow stops an origin, and returns a read replica on which all of its records are cold.
func follow(t *testing.T, origin *brokertest.Node, bucket remote.Store) *brokertest.Node {
	t.Helper()
	origin.Shutdown()
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	c := replica.Dial()
	brokertest.Eventually(t, "the replica has the topic", func() bool { return c.ListOffset(topic, 0, latest).ErrorCode == 0 })
	return replica
}

// hotAndCold fills a node, and checks it and then a read replica of it.
func hotAndCold(t *testing.T, partitions int32, fill func(*brokertest.Node, *brokertest.Client), check func(*testing.T, *brokertest.Client)) {
	t.Helper()
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.HotSize = 8 << 20
	origin, c := start(t, config, partitions)
	fill(origin, c)
	t.Run("hot", func(t *testing.T) { check(t, brokertest.Dial(t, origin.Info().Kafka)) })
	replica := follow(t, origin, bucket)
	t.Run("cold", func(t *testing.T) { check(t, brokertest.Dial(t, replica.Info().Kafka)) })
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// hasCode takes nil to mean no error.
func hasCode(t *testing.T, what string, got int16, want *kerr.Error) {
	t.Helper()
	if want == nil && got != 0 || want != nil && got != want.Code {
		t.Errorf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitClose returns what the node sent before it closed the connection.
func awaitClose(t *testing.T, c *brokertest.Client) []byte {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(brokertest.Patience))
	sent, err := io.ReadAll(c)
	if err != nil && !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the connection was not closed: %v", err)
	}
	return sent
}

func receive[R kmsg.Response](t *testing.T, c *brokertest.Client, req kmsg.Request) R {
	t.Helper()
	resp, err := c.Receive(req)
	must(t, err)
	return resp.(R)
}

func frameOf(req kmsg.Request) []byte { return new(kmsg.RequestFormatter).AppendRequest(nil, req, 1) }

func batchOf(values ...string) []byte { return batchtest.Build(batchtest.Values(1000, values...)) }

func produce(c *brokertest.Client, partition int32, batch []byte) kmsg.ProduceResponseTopicPartition {
	return brokertest.Ask[*kmsg.ProduceResponse](c, brokertest.ProduceRequest(topic, partition, batch)).Topics[0].Partitions[0]
}

// fetchRequest reads partitions 0, 1 and so on from these offsets.
func fetchRequest(offsets ...int64) *kmsg.FetchRequest {
	req := brokertest.FetchRequest(topic, 0, offsets[0])
	for i, offset := range offsets[1:] {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, brokertest.FetchRequest(topic, int32(i+1), offset).Topics[0].Partitions...)
	}
	return req
}

func fetch(c *brokertest.Client, req *kmsg.FetchRequest) (parts []kmsg.FetchResponseTopicPartition) {
	for _, t := range brokertest.Ask[*kmsg.FetchResponse](c, req).Topics {
		parts = append(parts, t.Partitions...)
	}
	return parts
}

func valuesOf(t *testing.T, part kmsg.FetchResponseTopicPartition) (values []string) {
	t.Helper()
	must(t, kerr.ErrorForCode(part.ErrorCode))
	records, err := batchtest.Unpack(part.RecordBatches)
	must(t, err)
	for _, r := range records {
		values = append(values, r.Value)
	}
	return values
}

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: 13}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func describeTopic(c *brokertest.Client, name string) kmsg.MetadataResponseTopic {
	return brokertest.Ask[*kmsg.MetadataResponse](c, metadataRequest(name)).Topics[0]
}

func listOffsetsRequest(partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	part := kmsg.ListOffsetsRequestTopicPartition{Partition: partition, Timestamp: timestamp, CurrentLeaderEpoch: -1}
	return &kmsg.ListOffsetsRequest{Version: 11, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}},
	}}
}

func epochRequest(current, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	part := kmsg.OffsetForLeaderEpochRequestTopicPartition{CurrentLeaderEpoch: current, LeaderEpoch: epoch}
	return &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{part}},
	}}
}

func configsRequest(kind kmsg.ConfigResourceType, name string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, ConfigNames: keys},
	}}
}

func createRequest(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: topics}
}

func newTopic(name string, partitions int32, replicas int16) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
}
