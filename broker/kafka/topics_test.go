package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/topicconfig"
)

func create(c *brokertest.Client, req *kmsg.CreateTopicsRequest) []kmsg.CreateTopicsResponseTopic {
	return brokertest.Ask[*kmsg.CreateTopicsResponse](c, req).Topics
}

func topicNames(c *brokertest.Client, req *kmsg.MetadataRequest) (names []string) {
	for _, t := range brokertest.Ask[*kmsg.MetadataResponse](c, req).Topics {
		names = append(names, *t.Topic)
	}
	return names
}

func withSetting(name string, value *string) kmsg.CreateTopicsRequestTopic {
	t := newTopic("new", 1, 1)
	t.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: value}}
	return t
}

func withRetention(total, local string) kmsg.CreateTopicsRequestTopic {
	t := withSetting("retention.ms", &total)
	t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: "local.retention.ms", Value: &local})
	return t
}

func assigned(t kmsg.CreateTopicsRequestTopic, node int32, partitions ...int32) kmsg.CreateTopicsRequestTopic {
	for _, p := range partitions {
		t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: []int32{node}})
	}
	return t
}

func TestCreatedTopicsAreDescribedAndTakeProduceAtOnce(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.DefaultPartitions = 3
	c := brokertest.Start(t, config).Dial()
	req := createRequest(newTopic("bad name", 1, 1), newTopic("default", -1, -1), newTopic("five", 5, 1), assigned(newTopic("placed", -1, -1), 0, 1, 0))
	req.ValidateOnly = true
	equal(t, "partitions of a dry run", create(c, req)[2].NumPartitions, 5)
	equal(t, "topics after a dry run", topicNames(c, metadataRequest()), nil)
	req.ValidateOnly = false
	for i, made := range create(c, req)[1:] {
		hasCode(t, made.Topic, made.ErrorCode, nil)
		equal(t, "partitions", made.NumPartitions, []int32{3, 5, 2}[i])
		equal(t, "settings", len(made.Configs), len(topicconfig.All))
		equal(t, "ID", made.TopicID, describeTopic(c, made.Topic).TopicID)
		equal(t, "first offset", c.Produce(made.Topic, made.NumPartitions-1, "v"), 0)
	}
}

func TestBadCreateTopicsGetsKafkasError(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	c.Create("a.b", 1)
	for want, topics := range map[*kerr.Error][]kmsg.CreateTopicsRequestTopic{
		kerr.TopicAlreadyExists: {newTopic(topic, 1, 1)},
		kerr.InvalidTopicException: {
			newTopic("", 1, 1), newTopic("..", 1, 1), newTopic("a/b", 1, 1), newTopic("a_b", 1, 1),
			newTopic(strings.Repeat("x", 250), 1, 1), newTopic("__consumer_offsets", 1, 1),
		},
		kerr.InvalidPartitions:        {newTopic("new", 0, 1), newTopic("new", -2, 3)},
		kerr.InvalidReplicationFactor: {newTopic("new", 1, 0), newTopic("new", 1, 3)},
		kerr.PolicyViolation:          {newTopic("new", 1<<30, 1)},
		kerr.InvalidRequest:           {assigned(newTopic("new", 1, 1), 0, 0)},
		kerr.InvalidReplicaAssignment: {
			assigned(newTopic("new", -1, -1), 7, 0), assigned(newTopic("new", -1, -1), 0, 1), assigned(newTopic("new", -1, -1), 0, 0, 0),
		},
		kerr.InvalidConfig: {
			withSetting("nope", new("1")), withSetting("segment.ms", nil), withSetting("segment.ms", new("0")),
			withSetting("cleanup.policy", new("shred")), withRetention("5", "6"),
		},
	} {
		for i, bad := range topics {
			for _, dry := range []bool{true, false} {
				req := createRequest(bad)
				req.ValidateOnly = dry
				got := create(c, req)[0]
				hasCode(t, fmt.Sprint("case ", i), got.ErrorCode, want)
				equal(t, "has a message and no partitions", got.ErrorMessage != nil && got.NumPartitions == -1, true)
			}
		}
	}
	twice := create(c, createRequest(newTopic("new", 1, 1), newTopic("new", 1, 1)))
	equal(t, "answers to a topic named twice", len(twice), 1)
	hasCode(t, "named twice", twice[0].ErrorCode, kerr.InvalidRequest)
	many := createRequest()
	for i := range 10_001 {
		many.Topics = append(many.Topics, newTopic(fmt.Sprint(i), 1, 1))
	}
	hasCode(t, "too many at once", create(c, many)[0].ErrorCode, kerr.PolicyViolation)
	equal(t, "topics", topicNames(c, metadataRequest()), []string{"a.b", topic})
}

func TestDeleteTopicsTakesEitherANameOrAnID(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	c.Produce(topic, 0, "old")
	type named = kmsg.DeleteTopicsRequestTopic
	id := describeTopic(c, topic).TopicID
	deletes := func(what string, want *kerr.Error, topics ...named) {
		got := brokertest.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: topics}).Topics
		equal(t, what+": answers", len(got), 1)
		hasCode(t, what, got[0].ErrorCode, want)
	}
	deletes("unknown name", kerr.UnknownTopicOrPartition, named{Topic: new("missing")})
	deletes("neither", kerr.InvalidRequest, named{})
	deletes("both", kerr.InvalidRequest, named{Topic: new(topic), TopicID: id})
	deletes("twice", kerr.InvalidRequest, named{TopicID: id}, named{TopicID: id})
	deletes("once each way", kerr.InvalidRequest, named{Topic: new(topic)}, named{TopicID: id})
	deletes("by ID", nil, named{TopicID: id})
	c.Create(topic, 1)
	deletes("the old ID", kerr.UnknownTopicID, named{TopicID: id})
	equal(t, "records of the new topic", c.ReadAll(topic, 0), nil)
}

func TestMetadataListsAllTopicsNoneOrThoseNamed(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	none := []kmsg.MetadataRequestTopic{}
	equal(t, "null list", topicNames(c, metadataRequest()), []string{topic})
	equal(t, "empty list", topicNames(c, &kmsg.MetadataRequest{Version: 1, Topics: none}), nil)
	equal(t, "empty list in version 0", topicNames(c, &kmsg.MetadataRequest{Topics: none}), []string{topic})
	equal(t, "named twice", topicNames(c, metadataRequest(topic, topic)), []string{topic})
	equal(t, "cluster", *brokertest.Ask[*kmsg.MetadataResponse](c, metadataRequest()).ClusterID, n.Info().Cluster)
	hasCode(t, "unknown", describeTopic(c, "missing").ErrorCode, kerr.UnknownTopicOrPartition)
	hasCode(t, "invalid", describeTopic(c, "a b").ErrorCode, kerr.InvalidTopicException)

	byID := func(version int16, id [16]byte) kmsg.MetadataResponseTopic {
		req := &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}
		return brokertest.Ask[*kmsg.MetadataResponse](c, req).Topics[0]
	}
	described := describeTopic(c, topic)
	equal(t, "by ID", byID(12, described.TopicID), described)
	hasCode(t, "by ID too early", byID(11, described.TopicID).ErrorCode, kerr.InvalidRequest)
	hasCode(t, "unknown ID", byID(12, [16]byte{1}).ErrorCode, kerr.UnknownTopicID)
}

func TestMetadataCreatesATopicOnlyIfBothSidesAllowIt(t *testing.T) {
	t.Parallel()
	for allowed, want := range map[bool][]string{true: {"__consumer_offsets", "asked", "old.client"}, false: nil} {
		config := brokertest.Config()
		config.AutoCreateTopics = allowed
		c := brokertest.Start(t, config).Dial()
		asking, old := metadataRequest("asked", "a b", "__consumer_offsets", "__cluster_metadata"), metadataRequest("old.client")
		asking.AllowAutoTopicCreation, old.Version = true, 3
		for _, req := range []*kmsg.MetadataRequest{metadataRequest("unasked"), asking, old} {
			brokertest.Ask[*kmsg.MetadataResponse](c, req)
		}
		brokertest.Eventually(t, fmt.Sprint("the topics are ", want), func() bool { return slices.Equal(topicNames(c, metadataRequest()), want) })
	}
}

func describeConfigs(c *brokertest.Client, req *kmsg.DescribeConfigsRequest) []kmsg.DescribeConfigsResponseResource {
	return brokertest.Ask[*kmsg.DescribeConfigsResponse](c, req).Resources
}

func TestDescribeConfigsGivesValuesSourcesAndSynonyms(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "max.message.bytes", " 500 ")
	show := func(kind kmsg.ConfigResourceType, name string, keys ...string) (lines []string) {
		for _, config := range describeConfigs(c, configsRequest(kind, name, keys...))[0].Configs {
			line := fmt.Sprint(config.Name, "=", *config.Value, " ", config.ConfigType, " ", config.Source)
			for _, s := range config.ConfigSynonyms {
				line += fmt.Sprint(", ", s.Name, "=", *s.Value)
			}
			lines = append(lines, line)
		}
		return lines
	}
	equal(t, "topic", show(kmsg.ConfigResourceTypeTopic, topic, "max.message.bytes", "nope", "cleanup.policy"), []string{
		"cleanup.policy=delete LIST DEFAULT_CONFIG, log.cleanup.policy=delete",
		"max.message.bytes=500 INT DYNAMIC_TOPIC_CONFIG, max.message.bytes=500, message.max.bytes=1048588",
	})
	equal(t, "all of a topic", len(show(kmsg.ConfigResourceTypeTopic, topic)), len(topicconfig.All))
	equal(t, "broker", show(kmsg.ConfigResourceTypeBroker, "0", "num.partitions", "node.id"), []string{
		"node.id=0 INT STATIC_BROKER_CONFIG, node.id=0", "num.partitions=1 INT DEFAULT_CONFIG, num.partitions=1",
	})
}

func TestBadDescribeConfigsGetsKafkasError(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config()).Dial()
	for req, want := range map[*kmsg.DescribeConfigsRequest]*kerr.Error{
		configsRequest(kmsg.ConfigResourceTypeTopic, "missing"): kerr.UnknownTopicOrPartition,
		configsRequest(kmsg.ConfigResourceTypeTopic, "a b"):     kerr.InvalidTopicException,
		configsRequest(kmsg.ConfigResourceTypeBroker, "9"):      kerr.InvalidRequest,
		configsRequest(kmsg.ConfigResourceTypeBroker, ""):       nil,
		configsRequest(99, "x"):                                 kerr.InvalidRequest,
	} {
		hasCode(t, req.Resources[0].ResourceName, describeConfigs(c, req)[0].ErrorCode, want)
	}
}

func TestDescribeConfigsBoundsItsReply(t *testing.T) {
	t.Parallel()
	const setting = "leader.replication.throttled.replicas"
	_, c := start(t, brokertest.Config(), 1, setting, "0:"+strings.Repeat("1", 31_000))
	req := configsRequest(kmsg.ConfigResourceTypeTopic, topic, setting)
	req.Resources, req.IncludeSynonyms = slices.Repeat(req.Resources, 1200), false
	got := describeConfigs(c, req)
	hasCode(t, "first", got[0].ErrorCode, nil)
	hasCode(t, "last", got[len(got)-1].ErrorCode, kerr.InvalidRequest)
}
