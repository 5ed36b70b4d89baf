package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
)

func pageRequest(limit int32, names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

func page(c *brokertest.Client, req *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	return brokertest.Ask[*kmsg.DescribeTopicPartitionsResponse](c, req)
}

// pages follows the cursor. It writes each topic as its name, its error code and its partitions.
func pages(c *brokertest.Client, req *kmsg.DescribeTopicPartitionsRequest) (all []string) {
	for {
		resp := page(c, req)
		var topics []string
		for _, t := range resp.Topics {
			var numbers []int32
			for _, p := range t.Partitions {
				numbers = append(numbers, p.Partition)
			}
			topics = append(topics, fmt.Sprintf("%s:%d%v", *t.Topic, t.ErrorCode, numbers))
		}
		if all = append(all, strings.Join(topics, " ")); resp.NextCursor == nil {
			return all
		}
		req.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(resp.NextCursor)
	}
}

func TestDescribeTopicPartitionsPagesInOrderOfName(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 3)
	c.Create("a", 2)
	c.Create("z", 1)
	equal(t, "all", pages(c, pageRequest(2)), []string{"a:0[0 1]", "events:0[0 1]", "events:0[2] z:0[0]"})
	equal(t, "a limit below 1", pages(c, pageRequest(-5, "a")), []string{"a:0[0]", "a:0[1]"})
	equal(t, "named", pages(c, pageRequest(9, "z", "missing", "a b", "z")), []string{"a b:17[] missing:3[] z:0[0]"})
	for cursor, want := range map[[2]string]string{{"a", "7"}: "a:0[]", {"z", "0"}: "a:42[]", {"a", "-1"}: "a:42[]"} {
		req := pageRequest(9, "a")
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: cursor[0]}
		_, _ = fmt.Sscan(cursor[1], &req.Cursor.Partition)
		equal(t, fmt.Sprint("from ", cursor), pages(c, req), []string{want})
	}
	c.Create("wide", 2001)
	equal(t, "the node's own limit", page(c, pageRequest(9999, "wide")).NextCursor.Partition, 2000)
}

func logDirSizes(c *brokertest.Client, asked []kmsg.DescribeLogDirsRequestTopic) string {
	var sizes []string
	for _, t := range brokertest.Ask[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Version: 5, Topics: asked}).Dirs[0].Topics {
		for _, p := range t.Partitions {
			sizes = append(sizes, fmt.Sprint(t.Topic, "-", p.Partition, ":", p.Size))
		}
	}
	return strings.Join(sizes, " ")
}

func quorumRequest(name string) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: name, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}}
}

func TestEachNodeDescribesItsOwnReplicasAndTheQuorum(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	cluster.Start(cluster.Describe())
	cluster.AwaitHealthy(4)
	c := cluster.Nodes[3].Dial()
	c.Create(topic, 1)
	route := cluster.Route(topic, 0)
	cluster.AtLeader(topic, 0, func(c *brokertest.Client) error { _, err := c.TryProduce(topic, 0, batchOf("v")); return err })
	for id, n := range cluster.Nodes {
		c, want := n.Dial(), ""
		brokertest.Eventually(t, "each replica has the batch, and no other node", func() bool {
			if want = ""; slices.Contains(cluster.Route(topic, 0).Replicas, int32(id)) {
				want = fmt.Sprint(topic, "-0:", len(batchOf("v")))
			}
			return logDirSizes(c, nil) == want
		})
		equal(t, "an empty list", logDirSizes(c, []kmsg.DescribeLogDirsRequestTopic{}), "")
	}
	named := []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0, 9, 0}}, {Topic: "missing", Partitions: []int32{0}}}
	equal(t, "partitions that exist", strings.Count(logDirSizes(cluster.Nodes[route.Leader].Dial(), named), ":"), 1)

	quorum := func(name string) kmsg.DescribeQuorumResponseTopicPartition {
		return brokertest.Ask[*kmsg.DescribeQuorumResponse](c, quorumRequest(name)).Topics[0].Partitions[0]
	}
	hasCode(t, "another topic's quorum", quorum(topic).ErrorCode, kerr.UnknownTopicOrPartition)
	brokertest.Eventually(t, "three voters and an observer have the newest state", func() bool {
		q := quorum("__cluster_metadata")
		return q.LeaderID == cluster.Nodes[3].List().Controller && len(q.CurrentVoters) == 3 && len(q.Observers) == 1 &&
			!slices.ContainsFunc(append(q.CurrentVoters, q.Observers...), func(r kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
				return r.LogEndOffset != q.HighWatermark || r.LastCaughtUpTimestamp < 0
			})
	})
	cluster.Isolate(3, true)
	brokertest.Eventually(t, "a node that is cut off knows no leader", func() bool {
		return quorum("__cluster_metadata").ErrorCode == kerr.NotLeaderForPartition.Code
	})
}

func TestListConfigResourcesListsTheKindsThatAreAskedFor(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	list := func(kinds ...int8) (all string) {
		resp := brokertest.Ask[*kmsg.ListConfigResourcesResponse](c, &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: kinds})
		for _, r := range resp.ConfigResources {
			all += fmt.Sprint(r.Type, ":", r.Name, " ")
			hasCode(t, r.Name, describeConfigs(c, configsRequest(kmsg.ConfigResourceType(r.Type), r.Name))[0].ErrorCode, nil)
		}
		return fmt.Sprint(all, resp.ErrorCode)
	}
	equal(t, "all", list(), "8:0 4:0 2:events 0")
	equal(t, "topics and groups", list(2, 32, 2), "2:events 0")
	equal(t, "an unknown kind", list(2, 3), fmt.Sprint(kerr.UnsupportedVersion.Code))
}

func brokerSettings(c *brokertest.Client, name string) map[string]string {
	values := map[string]string{}
	for _, config := range describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeBroker, name))[0].Configs {
		if config.Value != nil {
			values[config.Name] = *config.Value
		}
	}
	return values
}

func TestBrokerConfigsHaveTheNodesOwnValues(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.NodeID, config.Rack, config.DefaultPartitions, config.AutoCreateTopics = 7, "r", 4, false
	c := brokertest.Start(t, config).Dial()
	hasCode(t, "a throttle", alter(c, brokerEdit("7", set("follower.replication.throttled.rate", "1"))), nil)
	got := brokerSettings(c, "7")
	for name, want := range map[string]string{
		"broker.id": "7", "broker.rack": "r", "num.partitions": "4", "auto.create.topics.enable": "false", "log.dirs": "/data",
		"default.replication.factor": "1", "log.retention.ms": "-1", "transaction.max.timeout.ms": "900000", "producer.id.expiration.ms": "86400000",
	} {
		equal(t, name, got[name], want)
	}
	for _, config := range describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeBroker, "7"))[0].Configs {
		req := brokerEdit("7", set(config.Name, *config.Value))
		req.ValidateOnly = true
		equal(t, config.Name+" can be set", alter(c, req) == 0, !config.ReadOnly)
	}
	hasCode(t, "a group with no name", describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeGroupConfig, ""))[0].ErrorCode, kerr.InvalidRequest)
	for op, want := range map[kmsg.IncrementalAlterConfigOp]*kerr.Error{kmsg.IncrementalAlterConfigOpSet: kerr.InvalidConfig, kmsg.IncrementalAlterConfigOpDelete: nil} {
		req := editRequest("g", with(op, set("consumer.session.timeout.ms", "50000")))
		req.Resources[0].ResourceType = kmsg.ConfigResourceTypeGroupConfig
		hasCode(t, "a group's setting", alter(c, req), want)
	}
	equal(t, "log level", *describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeBrokerLogger, "7"))[0].Configs[0].Value, "INFO")
}

func brokerEdit(name string, edits ...edit) *kmsg.IncrementalAlterConfigsRequest {
	req := editRequest(name, edits...)
	req.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
	return req
}

func TestThrottlesAreStoredShownAndCleared(t *testing.T) {
	t.Parallel()
	const rate = "leader.replication.throttled.rate"
	config := brokertest.Config()
	n, c := start(t, config, 1)
	unset := func(name string) edit { return edit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete} }
	hasCode(t, "deleting what is not set", alter(c, brokerEdit("0", unset(rate), unset("log.retention.ms"))), nil)
	hasCode(t, "for this node", alter(c, brokerEdit("0", set(rate, "100"))), nil)
	hasCode(t, "for all", alter(c, brokerEdit("", set(rate, "200"))), nil)
	for what, req := range map[string]*kmsg.IncrementalAlterConfigsRequest{
		"another node": brokerEdit("1", set(rate, "1")), "a bad value": brokerEdit("0", set(rate, "fast")),
		"not a list":      brokerEdit("0", with(kmsg.IncrementalAlterConfigOpAppend, set(rate, "1"))),
		"another setting": brokerEdit("0", set(rate, "1"), set("log.retention.ms", "1")),
	} {
		hasCode(t, what, alter(c, req), kerr.InvalidRequest)
	}
	_, c = restart(t, n, config)
	var sources []string
	for _, s := range describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeBroker, "0", rate))[0].Configs[0].ConfigSynonyms {
		sources = append(sources, fmt.Sprint(s.Source, " ", *s.Value))
	}
	equal(t, "sources", sources, []string{"DYNAMIC_BROKER_CONFIG 100", "DYNAMIC_DEFAULT_BROKER_CONFIG 200"})
	equal(t, "the default broker", brokerSettings(c, ""), map[string]string{rate: "200"})
	hasCode(t, "clearing", alter(c, brokerEdit("0", unset(rate))), nil)
	equal(t, "afterwards", brokerSettings(c, "0")[rate], "200")
}

func TestInternalTopicCanBeConfiguredAndMovedAndNoMore(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config()).Dial()
	name := coordinator.Offsets.Name
	for _, squatter := range []string{name, "__consumer.offsets"} {
		hasCode(t, "creating "+squatter, create(c, createRequest(newTopic(squatter, 1, 1)))[0].ErrorCode, kerr.InvalidTopicException)
	}
	req := metadataRequest(name)
	req.AllowAutoTopicCreation = true
	brokertest.Eventually(t, "Metadata has made the topic", func() bool {
		made := brokertest.Ask[*kmsg.MetadataResponse](c, req).Topics[0]
		return made.IsInternal && len(made.Partitions) == coordinator.Partitions
	})
	hasCode(t, "creating it again", create(c, createRequest(newTopic(name, 1, 1)))[0].ErrorCode, kerr.TopicAlreadyExists)
	for _, named := range []kmsg.DeleteTopicsRequestTopic{{Topic: &name}, {TopicID: coordinator.Offsets.ID}} {
		deleted := brokertest.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{named}})
		hasCode(t, "deleting", deleted.Topics[0].ErrorCode, kerr.InvalidTopicException)
	}
	hasCode(t, "growing", brokertest.Ask[*kmsg.CreatePartitionsResponse](c, growRequest(name, 51)).Topics[0].ErrorCode, kerr.InvalidTopicException)
	hasCode(t, "configuring", alter(c, editRequest(name, set("cleanup.policy", "compact,delete"))), nil)
	trimmed := brokertest.Ask[*kmsg.DeleteRecordsResponse](c, trimRequest(name, -1))
	hasCode(t, "trimming", trimmed.Topics[0].Partitions[0].ErrorCode, kerr.InvalidTopicException)
	must(t, c.Reassign(name, 0, 0))
}

func TestStreamsConnectAndMirrorMakerCanCreateTheirTopics(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	var copied []string
	for _, config := range describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeTopic, topic))[0].Configs {
		copied = append(copied, config.Name, *config.Value)
	}
	for name, settings := range map[string][]string{
		"repartition": strings.Fields("cleanup.policy delete segment.bytes 52428800 retention.ms -1 message.timestamp.type CreateTime"),
		"windowed":    strings.Fields("cleanup.policy compact,delete retention.ms 172800000 message.timestamp.type CreateTime"),
		"versioned":   strings.Fields("cleanup.policy compact min.compaction.lag.ms 86460000"),
		"connect":     strings.Fields("cleanup.policy compact min.insync.replicas 2 unclean.leader.election.enable false"),
		"mirrored":    copied,
	} {
		c.Create(name, 1, settings...)
		equal(t, name+": settings", strings.Count(overrides(c, name), "="), len(settings)/2)
	}
}
