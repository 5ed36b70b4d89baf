package kafka_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

func advertised(c *brokertest.Client) []kmsg.ApiVersionsResponseApiKey {
	return brokertest.Ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{}).ApiKeys
}

// exchange sends a frame, and returns the reply after its correlation ID.
func exchange(t *testing.T, c *brokertest.Client, frame []byte) []byte {
	t.Helper()
	must(t, c.SetDeadline(time.Now().Add(brokertest.Patience)))
	_, err := c.Write(frame)
	must(t, err)
	var size uint32
	must(t, binary.Read(c, binary.BigEndian, &size))
	reply := make([]byte, size)
	_, err = io.ReadFull(c, reply)
	must(t, err)
	equal(t, "correlation ID", reply[:4], frame[8:12])
	return reply[4:]
}

// askAt also checks that kmsg would have encoded the reply to the same bytes.
func askAt[R kmsg.Response](t *testing.T, c *brokertest.Client, version int16, req kmsg.Request) R {
	t.Helper()
	req.SetVersion(version)
	body := exchange(t, c, frameOf(req))
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		equal(t, "header tags", body[0], 0)
		body = body[1:]
	}
	resp := req.ResponseKind()
	must(t, resp.ReadFrom(body))
	if again := resp.AppendTo(nil); !bytes.Equal(again, body) {
		t.Errorf("the reply is\n%.200x\nand kmsg encodes it as\n%.200x", body, again)
	}
	return resp.(R)
}

// versioned is a node whose topic has a small record in partition 0, a large one in 1, and takes produce in 2.
type versioned struct {
	*brokertest.Client
	id [16]byte
}

var large = strings.Repeat("large", 2000)

var versionChecks = map[kmsg.Key]func(*testing.T, versioned, int16){
	kmsg.Produce: func(t *testing.T, c versioned, version int16) {
		req := brokertest.ProduceRequest(topic, 2, batchOf("v"))
		req.Topics[0].TopicID = c.id
		end := c.ListOffset(topic, 2, latest).Offset
		part := askAt[*kmsg.ProduceResponse](t, c.Client, version, req).Topics[0].Partitions[0]
		hasCode(t, "produce", part.ErrorCode, nil)
		equal(t, "offset", part.BaseOffset, end)
	},
	kmsg.Fetch: func(t *testing.T, c versioned, version int16) {
		for isolation := range int8(2) {
			req := fetchRequest(0, 0, 1000)
			req.Topics[0].TopicID, req.IsolationLevel = c.id, isolation
			req.Topics = append(req.Topics, brokertest.FetchRequest("missing", 0, 0).Topics...)
			topics := askAt[*kmsg.FetchResponse](t, c.Client, version, req).Topics
			parts := topics[0].Partitions
			equal(t, "small", valuesOf(t, parts[0]), []string{"small"})
			equal(t, "large", valuesOf(t, parts[1]), []string{large})
			equal(t, "ends", [2]int64{parts[1].HighWatermark, parts[1].LastStableOffset}, [2]int64{1, 1})
			equal(t, "has a list of aborted transactions", parts[0].AbortedTransactions != nil, isolation == 1)
			hasCode(t, "past the end", parts[2].ErrorCode, kerr.OffsetOutOfRange)
			unknown := kerr.UnknownTopicOrPartition
			if version >= 13 {
				unknown = kerr.UnknownTopicID
			}
			hasCode(t, "missing topic", topics[1].Partitions[0].ErrorCode, unknown)
		}
	},
	kmsg.ListOffsets: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.ListOffsetsResponse](t, c.Client, version, listOffsetsRequest(0, latest))
		equal(t, "end", resp.Topics[0].Partitions[0].Offset, 1)
	},
	kmsg.Metadata: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.MetadataResponse](t, c.Client, version, metadataRequest(topic))
		equal(t, "address", fmt.Sprint(resp.Brokers[0].Host, ":", resp.Brokers[0].Port), c.RemoteAddr().String())
		equal(t, "partitions", len(resp.Topics[0].Partitions), 3)
		equal(t, "leader", resp.Topics[0].Partitions[2].Leader, resp.Brokers[0].NodeID)
	},
	kmsg.ApiVersions: func(t *testing.T, c versioned, version int16) {
		req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1.0", NodeID: -1}
		equal(t, "APIs", askAt[*kmsg.ApiVersionsResponse](t, c.Client, version, req).ApiKeys, advertised(c.Client))
	},
	kmsg.CreateTopics: func(t *testing.T, c versioned, version int16) {
		name := fmt.Sprint("created", version)
		hasCode(t, "create", askAt[*kmsg.CreateTopicsResponse](t, c.Client, version, createRequest(newTopic(name, 2, 1))).Topics[0].ErrorCode, nil)
		equal(t, "partitions", len(describeTopic(c.Client, name).Partitions), 2)
	},
	kmsg.DeleteTopics: func(t *testing.T, c versioned, version int16) {
		name := fmt.Sprint("deleted", version)
		c.Create(name, 1)
		req := &kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}
		hasCode(t, "delete", askAt[*kmsg.DeleteTopicsResponse](t, c.Client, version, req).Topics[0].ErrorCode, nil)
		hasCode(t, "afterwards", describeTopic(c.Client, name).ErrorCode, kerr.UnknownTopicOrPartition)
	},
	kmsg.InitProducerID: func(t *testing.T, c versioned, version int16) {
		before := c.NewProducerID()
		resp := askAt[*kmsg.InitProducerIDResponse](t, c.Client, version, kmsg.NewPtrInitProducerIDRequest())
		equal(t, "a new ID at epoch 0", resp.ProducerID > before && resp.ProducerEpoch == 0, true)
	},
	kmsg.OffsetForLeaderEpoch: func(t *testing.T, c versioned, version int16) {
		req := epochRequest(-1, c.ListOffset(topic, 0, latest).LeaderEpoch)
		equal(t, "end", askAt[*kmsg.OffsetForLeaderEpochResponse](t, c.Client, version, req).Topics[0].Partitions[0].EndOffset, 1)
	},
	kmsg.DescribeConfigs: func(t *testing.T, c versioned, version int16) {
		req := configsRequest(kmsg.ConfigResourceTypeTopic, topic, "cleanup.policy")
		equal(t, "value", *askAt[*kmsg.DescribeConfigsResponse](t, c.Client, version, req).Resources[0].Configs[0].Value, "delete")
	},
	kmsg.AlterConfigs: func(t *testing.T, c versioned, version int16) {
		req := replaceRequest(topic, set("flush.ms", fmt.Sprint(version)))
		hasCode(t, "replace", askAt[*kmsg.AlterConfigsResponse](t, c.Client, version, req).Resources[0].ErrorCode, nil)
		equal(t, "settings", overrides(c.Client, topic), fmt.Sprint("flush.ms=", version))
	},
	kmsg.IncrementalAlterConfigs: func(t *testing.T, c versioned, version int16) {
		name := fmt.Sprint("altered", version)
		c.Create(name, 1, "flush.ms", "1")
		req := editRequest(name, set("segment.ms", "2"))
		hasCode(t, "edit", askAt[*kmsg.IncrementalAlterConfigsResponse](t, c.Client, version, req).Resources[0].ErrorCode, nil)
		equal(t, "settings", overrides(c.Client, name), "flush.ms=1 segment.ms=2")
	},
	kmsg.DeleteRecords: func(t *testing.T, c versioned, version int16) {
		end := c.Produce(topic, 2, "v") + 1
		parts := askAt[*kmsg.DeleteRecordsResponse](t, c.Client, version, trimRequest(topic, 0, 9, -1)).Topics[0].Partitions
		hasCode(t, "past the end", parts[1].ErrorCode, kerr.OffsetOutOfRange)
		equal(t, "starts", [2]int64{parts[0].LowWatermark, parts[2].LowWatermark}, [2]int64{0, end})
	},
	kmsg.CreatePartitions: func(t *testing.T, c versioned, version int16) {
		name := fmt.Sprint("grown", version)
		c.Create(name, 1)
		hasCode(t, "grow", askAt[*kmsg.CreatePartitionsResponse](t, c.Client, version, growRequest(name, 3)).Topics[0].ErrorCode, nil)
		equal(t, "first offset of the last partition", c.Produce(name, 2, "v"), 0)
	},
	kmsg.ElectLeaders: func(t *testing.T, c versioned, version int16) {
		req := &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0, 9}}}}
		parts := askAt[*kmsg.ElectLeadersResponse](t, c.Client, version, req).Topics[0].Partitions
		hasCode(t, "a preferred leader", parts[0].ErrorCode, kerr.ElectionNotNeeded)
		hasCode(t, "a missing partition", parts[1].ErrorCode, kerr.UnknownTopicOrPartition)
	},
	kmsg.AlterPartitionAssignments: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.AlterPartitionAssignmentsResponse](t, c.Client, version, brokertest.ReassignRequest(topic, 0, nil))
		hasCode(t, "cancel", resp.Topics[0].Partitions[0].ErrorCode, kerr.NoReassignmentInProgress)
	},
	kmsg.ListPartitionReassignments: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.ListPartitionReassignmentsResponse](t, c.Client, version, kmsg.NewPtrListPartitionReassignmentsRequest())
		hasCode(t, "list", resp.ErrorCode, nil)
		equal(t, "topics on the move", len(resp.Topics), 0)
	},
	kmsg.DescribeCluster: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.DescribeClusterResponse](t, c.Client, version, kmsg.NewPtrDescribeClusterRequest())
		equal(t, "address", fmt.Sprint(resp.Brokers[0].Host, ":", resp.Brokers[0].Port), c.RemoteAddr().String())
		equal(t, "cluster", resp.ClusterID, *brokertest.Ask[*kmsg.MetadataResponse](c.Client, metadataRequest(topic)).ClusterID)
	},
	kmsg.DescribeTopicPartitions: func(t *testing.T, c versioned, version int16) {
		described := askAt[*kmsg.DescribeTopicPartitionsResponse](t, c.Client, version, pageRequest(10, topic)).Topics[0]
		equal(t, "ID", described.TopicID, c.id)
		equal(t, "in sync", described.Partitions[2].ISR, []int32{0})
	},
	kmsg.DescribeQuorum: func(t *testing.T, c versioned, version int16) {
		quorum := askAt[*kmsg.DescribeQuorumResponse](t, c.Client, version, quorumRequest("__cluster_metadata")).Topics[0].Partitions[0]
		equal(t, "the voter's end", quorum.CurrentVoters[0].LogEndOffset, quorum.HighWatermark)
	},
	kmsg.DescribeLogDirs: func(t *testing.T, c versioned, version int16) {
		req := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
		dir := askAt[*kmsg.DescribeLogDirsResponse](t, c.Client, version, req).Dirs[0]
		equal(t, "directory and topic", [2]string{dir.Dir, dir.Topics[0].Topic}, [2]string{"/data", topic})
		equal(t, "has free bytes", dir.UsableBytes > 0, version >= 4)
	},
	kmsg.AlterReplicaLogDirs: func(t *testing.T, c versioned, version int16) {
		topics := []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{0, 9}}}
		req := &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{Dir: "/data", Topics: topics}, {Dir: "/other", Topics: topics}}}
		got := askAt[*kmsg.AlterReplicaLogDirsResponse](t, c.Client, version, req).Topics
		hasCode(t, "where it is", got[0].Partitions[0].ErrorCode, nil)
		hasCode(t, "a missing partition", got[0].Partitions[1].ErrorCode, kerr.UnknownTopicOrPartition)
		hasCode(t, "another directory", got[1].Partitions[0].ErrorCode, kerr.LogDirNotFound)
	},
	kmsg.ListConfigResources: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.ListConfigResourcesResponse](t, c.Client, version, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{4}})
		equal(t, "brokers, which version 0 cannot ask for", len(resp.ConfigResources), int(version))
	},
	kmsg.SASLHandshake: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.SASLHandshakeResponse](t, c.Client, version, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		hasCode(t, "without --auth", resp.ErrorCode, kerr.IllegalSaslState)
	},
	kmsg.SASLAuthenticate: func(t *testing.T, c versioned, version int16) {
		hasCode(t, "without --auth", askAt[*kmsg.SASLAuthenticateResponse](t, c.Client, version, &kmsg.SASLAuthenticateRequest{}).ErrorCode, kerr.IllegalSaslState)
	},
	kmsg.AlterUserSCRAMCredentials: func(t *testing.T, c versioned, version int16) {
		hasCode(t, "set", askAt[*kmsg.AlterUserSCRAMCredentialsResponse](t, c.Client, version, brokertest.UserRequest("bob", "secret")).Results[0].ErrorCode, nil)
	},
	kmsg.DescribeUserSCRAMCredentials: func(t *testing.T, c versioned, version int16) {
		c.AddUser("alice")
		resp := askAt[*kmsg.DescribeUserSCRAMCredentialsResponse](t, c.Client, version, &kmsg.DescribeUserSCRAMCredentialsRequest{})
		equal(t, "credentials", len(resp.Results[0].CredentialInfos), 2)
	},
	kmsg.AlterClientQuotas: func(t *testing.T, c versioned, version int16) {
		resp := askAt[*kmsg.AlterClientQuotasResponse](t, c.Client, version, brokertest.QuotaRequest("bob", "producer_byte_rate", 5))
		hasCode(t, "set", resp.Entries[0].ErrorCode, nil)
	},
	kmsg.DescribeClientQuotas: func(t *testing.T, c versioned, version int16) {
		c.SetQuota("alice", "consumer_byte_rate", 7)
		equal(t, "rate", askAt[*kmsg.DescribeClientQuotasResponse](t, c.Client, version, &kmsg.DescribeClientQuotasRequest{}).Entries[0].Values[0].Value, 7)
	},
	kmsg.DescribeACLs: func(t *testing.T, c versioned, version int16) {
		hasCode(t, "describe", askAt[*kmsg.DescribeACLsResponse](t, c.Client, version, &kmsg.DescribeACLsRequest{}).ErrorCode, kerr.SecurityDisabled)
	},
	kmsg.CreateACLs: func(t *testing.T, c versioned, version int16) {
		req := &kmsg.CreateACLsRequest{Creations: make([]kmsg.CreateACLsRequestCreation, 2)}
		hasCode(t, "create", askAt[*kmsg.CreateACLsResponse](t, c.Client, version, req).Results[1].ErrorCode, kerr.SecurityDisabled)
	},
	kmsg.DeleteACLs: func(t *testing.T, c versioned, version int16) {
		req := &kmsg.DeleteACLsRequest{Filters: make([]kmsg.DeleteACLsRequestFilter, 2)}
		hasCode(t, "delete", askAt[*kmsg.DeleteACLsResponse](t, c.Client, version, req).Results[1].ErrorCode, kerr.SecurityDisabled)
	},
}

func init() {
	maps.Copy(versionChecks, transactionChecks)
	maps.Copy(versionChecks, groupChecks)
}

func TestEveryAPIWorksAtEveryAdvertisedVersion(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 3)
	c.Produce(topic, 0, "small")
	c.Produce(topic, 1, large)
	apis, id := advertised(c), describeTopic(c, topic).TopicID
	equal(t, "number of APIs", len(apis), len(versionChecks))
	// A new group waits for more members, so the groups wait side by side.
	var groups sync.WaitGroup
	defer groups.Wait()
	for _, api := range apis {
		key := kmsg.Key(api.ApiKey)
		if key == kmsg.Produce {
			api.MinVersion = 3
		}
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			run := func() {
				t.Run(fmt.Sprintf("%s/v%d", key.Name(), version), func(t *testing.T) {
					versionChecks[key](t, versioned{brokertest.Dial(t, n.Info().Kafka), id}, version)
				})
			}
			if groupChecks[key] != nil {
				groups.Go(run)
			} else {
				run()
			}
		}
	}
}

func TestProduceIsAdvertisedFromVersion0AndServedFrom3(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	equal(t, "Produce", advertised(c)[0], kmsg.ApiVersionsResponseApiKey{ApiKey: 0, MinVersion: 0, MaxVersion: 13})
	req := brokertest.ProduceRequest(topic, 0, batchOf("v"))
	req.Version = 2
	must(t, c.Send(req))
	equal(t, "bytes of reply", len(awaitClose(t, c)), 0)
}

func TestNewerAPIVersionsLearnsOurRangeAndKeepsItsConnection(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config()).Dial()
	frame := frameOf(&kmsg.ApiVersionsRequest{Version: 3})
	binary.BigEndian.PutUint16(frame[6:], 999)
	var resp kmsg.ApiVersionsResponse
	must(t, resp.ReadFrom(exchange(t, c, frame)))
	hasCode(t, "version 999", resp.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "range", resp.ApiKeys, []kmsg.ApiVersionsResponseApiKey{{ApiKey: 18, MinVersion: 0, MaxVersion: 5}})
	equal(t, "APIs on the second try", len(advertised(c)), len(versionChecks))
}

func TestAPIVersionsChecksWhoAsksAndWhomTheyExpect(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	c, cluster := n.Dial(), n.Info().Cluster
	for what, test := range map[string]struct {
		software string
		cluster  *string
		node     int32
		want     *kerr.Error
	}{
		"this node":              {"test", &cluster, 0, nil},
		"another node":           {"test", &cluster, 1, kerr.RebootstrapRequired},
		"another cluster":        {"test", new("other"), 0, kerr.RebootstrapRequired},
		"a node and no cluster":  {"test", nil, 0, kerr.InvalidRequest},
		"a name that has spaces": {"a b", nil, -1, kerr.InvalidRequest},
	} {
		req := &kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: test.software, ClientSoftwareVersion: "1", ClusterID: test.cluster, NodeID: test.node}
		hasCode(t, what, brokertest.Ask[*kmsg.ApiVersionsResponse](c, req).ErrorCode, test.want)
	}
}
