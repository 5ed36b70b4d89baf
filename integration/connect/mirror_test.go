//go:build integration

package connect

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

const (
	orders     = "orders"
	profiles   = "profiles"
	partitions = 2
	// Of each partition's records, Kafka has deleted the first ones, so that offsets differ between the clusters.
	written, deleted = 1000, 300
	// behindAt is the offset of the group that has not read everything.
	behindAt = 800

	timeoutMillis = 30_000
)

// documentedSettings is the file that docs/migrating.md gives.
func documentedSettings(t *testing.T, kafka string, shadowlog []string) string {
	page, err := os.ReadFile(harness.Path(t, "docs", "migrating.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(page), "```properties\n")
	settings, _, _ := strings.Cut(rest, "```")
	for example, address := range map[string]string{"kafka:9092": kafka, "shadowlog:9092": strings.Join(shadowlog, ",")} {
		if strings.Count(settings, example) != 1 {
			t.Fatalf("the page's settings should name %s once:\n%s", example, settings)
		}
		settings = strings.Replace(settings, example, address, 1)
	}
	return probe.File(t, settings, "enable.metrics.push=false", "producer.enable.metrics.push=false", "consumer.enable.metrics.push=false")
}

func order(partition int32, n int) *kgo.Record {
	return &kgo.Record{
		Topic: orders, Partition: partition, Key: fmt.Append(nil, "key-", n), Value: fmt.Append(nil, "order-", partition, "-", n),
		Headers: []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, n)}},
	}
}

func contents(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%s %s %q %d", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
	}
	return lines
}

// create gives a timeout, without which Kafka does not wait.
func create(t *testing.T, raw *brokertest.Client, name string, partitions int32, settings map[string]string) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for setting, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: timeoutMillis, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
	if err := kerr.ErrorForCode(brokertest.Ask[*kmsg.CreateTopicsResponse](raw, req).Topics[0].ErrorCode); err != nil {
		t.Fatalf("create %s: %v", name, err)
	}
}

// fillKafka returns the orders that are left, by partition.
func fillKafka(t *testing.T, kafka string) (kept [][]*kgo.Record) {
	raw, source := brokertest.Dial(t, kafka), probe.New(t, []string{kafka})
	create(t, raw, orders, partitions, map[string]string{"retention.ms": "86400000", "max.message.bytes": "2000000"})
	create(t, raw, profiles, 1, map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": "60000"})
	writer := probe.New(t, []string{kafka}, kgo.TransactionalID("writer"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		began := writer.BeginTransaction()
		writer.Write(&kgo.Record{Topic: profiles, Key: fmt.Append(nil, "committed: ", end)})
		if err := errors.Join(began, writer.EndTransaction(t.Context(), end)); err != nil {
			t.Fatal(err)
		}
	}
	trim := kmsg.DeleteRecordsRequestTopic{Topic: orders}
	for p := range int32(partitions) {
		var records []*kgo.Record
		for n := range written {
			records = append(records, order(p, n))
			records[n].Timestamp = time.Now().Add(time.Duration(n-written) * time.Second)
		}
		source.Write(records...)
		kept, trim.Partitions = append(kept, records[deleted:]), append(trim.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: p, Offset: deleted})
	}
	req := &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{trim}}
	for _, p := range brokertest.Ask[*kmsg.DeleteRecordsResponse](raw, req).Topics[0].Partitions {
		if p.LowWatermark != deleted {
			t.Fatalf("delete records: %v", kerr.ErrorForCode(p.ErrorCode))
		}
	}
	source.Commit("caught-up", orders, probe.Offsets{0: written, 1: written})
	source.Commit("behind", orders, probe.Offsets{0: behindAt, 1: behindAt})
	return kept
}

func topics(t *testing.T, address string) (names []string) {
	for _, topic := range brokertest.Ask[*kmsg.MetadataResponse](brokertest.Dial(t, address), &kmsg.MetadataRequest{Version: 9}).Topics {
		names = append(names, *topic.Topic)
	}
	return slices.Sorted(slices.Values(names))
}

func checkSettings(t *testing.T, node *harness.Node, topic string, want ...string) {
	req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}}
	var got []string
	for _, c := range brokertest.Ask[*kmsg.DescribeConfigsResponse](node.Dial(), req).Resources[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			got = append(got, c.Name+"="+*c.Value)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("topic %s has the settings %v, want %v", topic, got, want)
	}
}

func TestMirrorMakerMovesRecordsSettingsAndGroupsInFromKafka(t *testing.T) {
	t.Parallel()
	kafka, c := apache.Start(t), harness.StartCluster(t, 3)
	kept := fillKafka(t, kafka.Kafka)
	before := topics(t, kafka.Kafka)
	program := apache.Program{Main: "org.apache.kafka.connect.mirror.MirrorMaker", Jars: jars, Flags: offline(t)}
	mirror, target := program.Start(t, documentedSettings(t, kafka.Kafka, c.Addresses())), probe.New(t, c.Addresses())

	probe.Await(t, "the topics exist", func() bool {
		names := topics(t, c.Nodes[0].Kafka)
		return slices.Contains(names, orders) && slices.Contains(names, profiles)
	}, mirror)
	c.Routes(orders)
	var copied [][]*kgo.Record
	probe.Await(t, "the records are copied", func() bool {
		copied = target.ReadCommitted(orders, partitions)
		return len(copied[0]) >= len(kept[0]) && len(copied[1]) >= len(kept[1])
	}, mirror)
	for p := range kept {
		if !slices.Equal(contents(copied[p]), contents(kept[p])) {
			t.Fatalf("partition %d has %d records that differ from Kafka's %d", p, len(copied[p]), len(kept[p]))
		}
	}
	probe.Await(t, "the transaction is copied", func() bool { return len(target.ReadCommitted(profiles, 1)[0]) > 0 }, mirror)
	if got := target.ReadCommitted(profiles, 1)[0]; len(got) != 1 || string(got[0].Key) != "committed: true" {
		t.Errorf("of an aborted and a committed record, the copy has %v", contents(got))
	}
	checkSettings(t, c.Nodes[0], orders, "max.message.bytes=2000000", "retention.ms=86400000")
	checkSettings(t, c.Nodes[0], profiles, "cleanup.policy=compact", "min.compaction.lag.ms=60000")

	probe.Await(t, "the groups' offsets are translated", func() bool {
		offsets := target.Committed("caught-up", orders)
		return len(target.Committed("behind", orders)) == partitions && offsets[0] > copied[0][written-deleted-1].Offset && offsets[1] > copied[1][written-deleted-1].Offset
	}, mirror)
	mirror.Kill()
	for p, end := range target.Ends(orders, partitions) {
		if lag := end - target.Committed("caught-up", orders)[p]; lag > 1 {
			t.Errorf("partition %d: the group that had caught up lags by %d", p, lag)
		}
	}
	for p, offset := range target.Committed("behind", orders) {
		if unread := copied[p][behindAt-deleted].Offset; offset > unread {
			t.Errorf("partition %d: the group that was behind is at %d, and has not read %d", p, offset, unread)
		}
	}
	if after := topics(t, kafka.Kafka); !slices.Equal(after, before) {
		t.Errorf("Kafka's topics were %v, and are now %v", before, after)
	}

	target.Write(order(0, written), order(1, written))
	for _, r := range probe.New(t, c.Addresses(), kgo.ConsumerGroup("caught-up"), kgo.ConsumeTopics(orders)).Take(partitions) {
		if want := order(r.Partition, written).Value; string(r.Value) != string(want) {
			t.Errorf("the group that had caught up went on with %s, want %s", r.Value, want)
		}
	}
}
