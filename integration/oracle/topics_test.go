//go:build integration

package oracle

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var topicScripts = []script{
	{"create topics", everyVersionOf(kmsg.CreateTopics), creatingTopics},
	{"delete topics", everyVersionOf(kmsg.DeleteTopics), deletingTopics},
	{"create partitions", everyVersionOf(kmsg.CreatePartitions), creatingPartitions},
	{"metadata", everyVersionOf(kmsg.Metadata), readingMetadata},
	{"describe partitions", everyVersionOf(kmsg.DescribeTopicPartitions), describingPartitions},
}

// topic has both a name and an ID, so that one request fits every version.
type topic struct {
	name string
	id   [16]byte
}

var (
	unknownID        = [16]byte{0: 0x42, 15: 0x42}
	offsetsTopic     = topic{name: "__consumer_offsets"}
	transactionTopic = topic{name: "__transaction_state"}
)

func (s *session) unknownTopic() topic { return topic{s.name("unknown"), unknownID} }

// newTopic creates a topic for a script that is about something else. Configs are names and values, alternating.
func (s *session) newTopic(short string, partitions int32, configs ...string) topic {
	if resp := ask[*kmsg.CreateTopicsResponse](s, "", createTopics(topicSpec(s.name(short), partitions, 1, configs...))); first(resp.Topics).ErrorCode != 0 {
		s.t.Fatalf("%s did not create %s: %s", s, short, s.render(step{answer: resp}))
	}
	return s.lookUp(s.name(short))
}

// lookUp learns the ID and the leader epoch of a topic.
func (s *session) lookUp(name string) (t topic) {
	s.with(kmsg.Metadata, 12, func() {
		found := first(ask[*kmsg.MetadataResponse](s, "", metadata(name)).Topics)
		if t = (topic{name, found.TopicID}); found.ErrorCode == 0 {
			s.topicIDs[t.id], s.epoch = strings.TrimPrefix(name, s.prefix), first(found.Partitions).LeaderEpoch
		}
	})
	return t
}

func topicSpec(name string, partitions int32, replicas int16, configs ...string) kmsg.CreateTopicsRequestTopic {
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for pair := range slices.Chunk(configs, 2) {
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	return spec
}

// assigned gives a topic's replicas, by partition.
func assigned(spec kmsg.CreateTopicsRequestTopic, replicas map[int32][]int32) kmsg.CreateTopicsRequestTopic {
	for partition, nodes := range replicas {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: nodes})
	}
	return spec
}

func createTopics(specs ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: specs, TimeoutMillis: 30_000}
}

func metadata(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func creatingTopics(s *session) {
	n := s.name
	s.ask("valid", createTopics(
		topicSpec(n("plain"), 2, 1), topicSpec(n("defaults"), -1, -1), topicSpec(n("a.b"), 1, 1),
		topicSpec(n("configured"), 1, 1, "cleanup.policy", "compact", "retention.ms", "1000000"),
		assigned(topicSpec(n("assigned"), -1, -1), map[int32][]int32{0: {0}, 1: {0}})))
	s.lookUp(n("plain"))
	s.ask("what was made", metadata(n("plain"), n("defaults"), n("assigned")))
	s.ask("taken names", createTopics(topicSpec(n("plain"), 2, 1), topicSpec(n("a_b"), 1, 1), topicSpec(offsetsTopic.name, 1, 1)))
	s.ask("the metadata log's name", createTopics(topicSpec("__cluster_metadata", 1, 1)))
	s.ask("bad names", createTopics(topicSpec("", 1, 1), topicSpec(".", 1, 1), topicSpec("..", 1, 1), topicSpec(n("a b"), 1, 1),
		topicSpec(n("é"), 1, 1), topicSpec(strings.Repeat("x", 250), 1, 1)))
	s.ask("one name twice", createTopics(topicSpec(n("twice"), 1, 1), topicSpec(n("twice"), 2, 1)))
	s.ask("bad counts", createTopics(topicSpec(n("no-partitions"), 0, 1), topicSpec(n("negative-partitions"), -2, 1),
		topicSpec(n("no-replicas"), 1, 0), topicSpec(n("negative-replicas"), 1, -2), topicSpec(n("too-many-replicas"), 1, 2)))
	s.ask("a million partitions", createTopics(topicSpec(n("huge"), 1_000_000, 1)))
	s.ask("bad assignments", createTopics(
		assigned(topicSpec(n("with-count"), 1, -1), map[int32][]int32{0: {0}}), assigned(topicSpec(n("with-factor"), -1, 1), map[int32][]int32{0: {0}}),
		assigned(topicSpec(n("unknown-node"), -1, -1), map[int32][]int32{0: {7}}), assigned(topicSpec(n("node-twice"), -1, -1), map[int32][]int32{0: {0, 0}}),
		assigned(topicSpec(n("gap"), -1, -1), map[int32][]int32{0: {0}, 2: {0}}), assigned(topicSpec(n("no-nodes"), -1, -1), map[int32][]int32{0: {}})))
	null := topicSpec(n("null-value"), 1, 1)
	null.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}}
	s.ask("bad settings", createTopics(null, topicSpec(n("unknown-name"), 1, 1, "no.such", "1"), topicSpec(n("bad-value"), 1, 1, "retention.ms", "soon")))
	dryRun := createTopics(topicSpec(n("dry"), 3, 1), topicSpec(n("plain"), 1, 1), topicSpec(n("dry-bad"), 0, 1))
	dryRun.ValidateOnly = true
	s.ask("validate only", dryRun)
	s.ask("what was not made", metadata(n("dry"), n("twice"), n("bad-value")))
	s.ask("no topics", createTopics())
}

func deleteTopics(topics ...topic) *kmsg.DeleteTopicsRequest {
	req := kmsg.NewPtrDeleteTopicsRequest()
	for _, t := range topics {
		item := kmsg.DeleteTopicsRequestTopic{TopicID: t.id}
		if t.name != "" {
			item.Topic = &t.name
		}
		req.TopicNames, req.Topics = append(req.TopicNames, t.name), append(req.Topics, item)
	}
	return req
}

func deletingTopics(s *session) {
	a, b := s.newTopic("a", 1), s.newTopic("b", 1)
	s.ask("", produce(a, 0, records("old")))
	s.ask("one name twice", deleteTopics(topic{name: a.name}, topic{name: a.name}))
	s.ask("by name", deleteTopics(topic{name: a.name}))
	s.ask("again", deleteTopics(topic{name: a.name}))
	s.ask("a bad name", deleteTopics(topic{name: s.name("a b")}))
	s.ask("no topics", deleteTopics())
	s.ask("metadata afterwards", metadata(a.name))
	s.ask("produce afterwards", produce(a, 0, records("late")))
	s.ask("fetch afterwards", fetch(from{a, 0, 0}))
	again := s.newTopic("a", 1)
	s.topicIDs[a.id] = "the old a"
	s.ask("the new topic is empty", fetch(from{again, 0, 0}))
	s.ask("fetch by the old ID", fetch(from{a, 0, 0}))
	if s.at(kmsg.DeleteTopics, 6) {
		s.ask("both name and ID", deleteTopics(b))
		s.ask("neither name nor ID", deleteTopics(topic{}))
		s.ask("one ID twice", deleteTopics(topic{id: b.id}, topic{id: b.id}))
		s.ask("once by name and once by ID", deleteTopics(topic{name: b.name}, topic{id: b.id}))
		s.ask("by ID", deleteTopics(topic{id: b.id}, topic{id: unknownID}))
	}
}

func grow(name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, nodes := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: nodes})
	}
	return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{t}, TimeoutMillis: 30_000}
}

func creatingPartitions(s *session) {
	t := s.newTopic("t", 1)
	s.ask("more", grow(t.name, 2))
	s.ask("assigned", grow(t.name, 3, []int32{0}))
	s.ask("as many", grow(t.name, 3))
	s.ask("fewer", grow(t.name, 1))
	s.ask("negative", grow(t.name, -1))
	s.ask("unknown topic", grow(s.name("unknown"), 2))
	s.ask("too few assignments", grow(t.name, 5, []int32{0}))
	s.ask("unknown node", grow(t.name, 4, []int32{7}))
	s.ask("node twice", grow(t.name, 4, []int32{0, 0}))
	s.ask("one topic twice", edited(grow(t.name, 4), func(r *kmsg.CreatePartitionsRequest) { r.Topics = append(r.Topics, r.Topics[0]) }))
	s.ask("validate only", edited(grow(t.name, 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	s.ask("an internal topic", edited(grow(offsetsTopic.name, 51), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	s.ask("what was made", metadata(t.name))
	s.ask("produce to a new partition", produce(t, 2, records("a")))
}

func readingMetadata(s *session) {
	t, other := s.newTopic("t", 2), s.newTopic("other", 1)
	s.ask("one topic", metadata(t.name))
	s.ask("one topic twice", metadata(t.name, t.name))
	s.ask("an empty list", metadata())
	s.ask("all topics", &kmsg.MetadataRequest{})
	s.ask("bad names", metadata("", s.name("a b")))
	s.ask("with authorized operations", edited(metadata(t.name), func(r *kmsg.MetadataRequest) {
		r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
	}))
	if s.at(kmsg.Metadata, 4) {
		s.ask("unknown topic", metadata(s.name("unknown")))
	}
	creating := func(name string) *kmsg.MetadataRequest {
		return edited(metadata(name), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true })
	}
	s.ask("create a bad name", creating(s.name("c d")))
	s.ask("create a topic", creating(s.name("made")))
	askUntil(s, "the created topic", metadata(s.name("made")), func(r *kmsg.MetadataResponse) bool { return first(r.Topics).ErrorCode == 0 })
	if s.at(kmsg.Metadata, 10) {
		s.ask("by ID", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: t.id}, {TopicID: unknownID}}})
		s.ask("a name and an ID", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: t.id}, {Topic: &other.name}}})
	}
}

func describePartitions(limit int32, cursor *kmsg.DescribeTopicPartitionsRequestCursor, names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: cursor}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

func describingPartitions(s *session) {
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	a, b := s.newTopic("a", 3).name, s.newTopic("b", 2).name
	s.ask("two topics", describePartitions(2000, nil, b, a))
	s.ask("one topic twice", describePartitions(2000, nil, a, a))
	s.ask("unknown and bad names", describePartitions(2000, nil, s.name("unknown"), s.name("a b")))
	s.ask("a page that ends within a topic", describePartitions(2, nil, a, b))
	s.ask("a page that ends with a topic", describePartitions(3, nil, a, b))
	s.ask("a page that ends with the last topic", describePartitions(5, nil, a, b))
	s.ask("from a cursor", describePartitions(2, &cursor{Topic: a, Partition: 2}, a, b))
	s.ask("a cursor in the second topic", describePartitions(9, &cursor{Topic: b, Partition: 1}, a, b))
	s.ask("a cursor past the last partition", describePartitions(9, &cursor{Topic: a, Partition: 7}, a, b))
	s.ask("a cursor in a topic that is not named", describePartitions(9, &cursor{Topic: b}, a))
	s.ask("a negative cursor", describePartitions(9, &cursor{Topic: a, Partition: -1}, a))
	s.ask("a limit of 0", describePartitions(0, nil, a))
	s.ask("all topics from a cursor", describePartitions(4, &cursor{Topic: a}))
}
