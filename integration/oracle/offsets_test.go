//go:build integration

package oracle

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch/batchtest"
)

var offsetScripts = []script{
	{"offsets", everyVersionOf(kmsg.OffsetCommit, kmsg.OffsetFetch), committing},
	{"delete groups", everyVersionOf(kmsg.DeleteGroups, kmsg.OffsetDelete), deletingGroups},
	{"offsets topic", nil, readingOffsetsTopic},
}

// commit is from outside the group if the member has not joined.
func (m *member) commit(t topic, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: m.s.epoch, Metadata: new("note")},
		}}},
	}
}

func fetchAllOffsets(group string) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
}

func fetchOffsets(group string, t topic, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := fetchAllOffsets(group)
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: partitions}}
	req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	return req
}

func deleteOffsets(group string, t topic, partitions ...int32) *kmsg.OffsetDeleteRequest {
	req := &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: t.name}}}
	for _, partition := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: partition})
	}
	return req
}

func deleteGroups(groups ...string) *kmsg.DeleteGroupsRequest {
	return &kmsg.DeleteGroupsRequest{Groups: groups}
}

func committing(s *session) {
	t, other, outsider := s.newTopic("t", 5), s.newTopic("other", 1), s.newMember("g", "")
	group := outsider.group
	withNote := func(partition int32, note *string) *kmsg.OffsetCommitRequest {
		return edited(outsider.commit(t, partition, 5), func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Partitions[0].Metadata = note })
	}
	s.ask("fetch from an unknown group", fetchOffsets(group, t, 0))
	s.ask("a member of an unknown group", outsider.but(stranger).but(ahead).commit(t, 0, 1))
	s.ask("from outside", outsider.commit(t, 0, 9))
	s.ask("backwards", outsider.commit(t, 0, 3))
	s.ask("a negative offset", outsider.commit(t, 1, -5))
	s.ask("null metadata", withNote(2, nil))
	s.ask("the longest metadata", withNote(3, new(strings.Repeat("x", 4096))))
	s.ask("too long metadata", withNote(4, new(strings.Repeat("x", 4097))))
	s.ask("known and unknown partitions", edited(outsider.commit(other, 0, 7), func(r *kmsg.OffsetCommitRequest) {
		r.Topics = append(r.Topics, outsider.commit(t, 9, 1).Topics[0], outsider.commit(s.unknownTopic(), 0, 1).Topics[0])
	}))
	s.ask("no topics", edited(outsider.commit(t, 0, 0), func(r *kmsg.OffsetCommitRequest) { r.Topics = nil }))
	s.ask("with a retention time", edited(outsider.commit(t, 3, 4), func(r *kmsg.OffsetCommitRequest) { r.RetentionTimeMillis = 3_600_000 }))
	s.ask("an empty group ID", outsider.but(func(m *member) { m.group = "" }).commit(t, 0, 1))
	s.ask("fetch with an empty group ID", fetchOffsets("", t, 0))
	s.ask("fetch", fetchOffsets(group, t, 0, 1, 2, 3, 4, 9))
	s.ask("fetch an unknown topic", fetchOffsets(group, s.unknownTopic(), 0))
	s.ask("fetch no partitions", fetchOffsets(group, t))
	if s.at(kmsg.OffsetFetch, 2) {
		s.ask("fetch all", fetchAllOffsets(group))
	}
	if s.at(kmsg.OffsetFetch, 8) {
		s.ask("fetch two groups", edited(fetchOffsets(group, t, 0), func(r *kmsg.OffsetFetchRequest) {
			r.Groups = append(r.Groups, fetchAllOffsets(s.name("unknown")).Groups...)
		}))
	}
	s.ask("a group that has only offsets", describeGroups(group))
	s.ask("it is listed", &kmsg.ListGroupsRequest{})

	s.ask("", deleteTopics(topic{name: other.name}))
	s.ask("fetch a deleted topic", fetchOffsets(group, other, 0))
	s.ask("fetch a topic that was made again", fetchOffsets(group, s.newTopic("other", 1), 0))

	a := s.newMember("g", "a", t)
	a.join("")
	s.ask("", a.sync(nil))
	s.ask("by a member", a.commit(t, 0, 10))
	s.ask("in the last generation", a.but(stale).commit(t, 0, 11))
	s.ask("by an unknown member", a.but(stranger).commit(t, 0, 12))
	s.ask("from outside a group that has members", outsider.commit(t, 0, 13))
	s.ask("what the member committed", fetchOffsets(group, t, 0))
}

func deletingGroups(s *session) {
	t, other := s.newTopic("t", 2), s.newTopic("other", 1)
	a := s.newMember("g", "a", t)
	a.join("")
	s.ask("", a.sync(nil))
	for _, req := range []kmsg.Request{a.commit(t, 0, 1), a.commit(t, 1, 2), a.commit(other, 0, 3)} {
		s.ask("", req)
	}
	s.ask("a group that has members", deleteGroups(a.group))
	s.ask("unknown groups", deleteGroups(s.name("unknown"), s.name("unknown")))
	s.ask("no groups", deleteGroups())
	s.ask("subscribed offsets", deleteOffsets(a.group, t, 0))
	s.ask("other offsets", deleteOffsets(a.group, other, 0, 9))
	s.ask("offsets of an unknown topic", deleteOffsets(a.group, s.unknownTopic(), 0))
	s.ask("offsets of an unknown group", deleteOffsets(s.name("unknown"), t, 0))
	s.ask("offsets of an empty group ID", deleteOffsets("", t, 0))
	s.ask("", a.leave())
	s.ask("offsets of an empty group", deleteOffsets(a.group, t, 0))
	s.ask("the same offsets again", deleteOffsets(a.group, t, 0))
	s.ask("what is left", fetchAllOffsets(a.group))
	s.ask("an empty group", deleteGroups(a.group))
	s.ask("its offsets are gone", fetchAllOffsets(a.group))
	s.ask("it is gone", describeGroups(a.group))
	s.newMember("g", "b", t).join("it starts afresh")
}

// offsetsRecord is a record of __consumer_offsets as a lag monitor decodes it. A nil value is a tombstone.
type offsetsRecord struct {
	OffsetKey *kmsg.OffsetCommitKey
	Offset    *kmsg.OffsetCommitValue
	GroupKey  *kmsg.GroupMetadataKey
	State     *kmsg.GroupMetadataValue
}

func decoded[T any, P interface {
	*T
	ReadFrom([]byte) error
}](s *session, raw string) P {
	if raw == "" {
		return nil
	}
	value := P(new(T))
	if err := value.ReadFrom([]byte(raw)); err != nil {
		s.t.Errorf("%s wrote %q, which is no %T: %v", s, raw, value, err)
	}
	return value
}

func readingOffsetsTopic(s *session) {
	t, log := s.newTopic("t", 1), s.lookUpQuietly(offsetsTopic)
	a, next := s.newMember("g", "a", t), int64(0)
	compareNew := func(name string) {
		req, list := fetch(from{log, coordinator.PartitionOf(a.group), next}), []offsetsRecord{}
		all, err := batchtest.Unpack(first(first(ask[*kmsg.FetchResponse](s, "", req).Topics).Partitions).RecordBatches)
		if err != nil {
			s.t.Fatal(err)
		}
		for _, r := range all {
			switch next = r.Offset + 1; {
			case !strings.Contains(r.Key, a.group):
			case r.Key[1] < 2: // the key's version says what it is for
				list = append(list, offsetsRecord{OffsetKey: decoded[kmsg.OffsetCommitKey](s, r.Key), Offset: decoded[kmsg.OffsetCommitValue](s, r.Value)})
			default:
				list = append(list, offsetsRecord{GroupKey: decoded[kmsg.GroupMetadataKey](s, r.Key), State: decoded[kmsg.GroupMetadataValue](s, r.Value)})
			}
		}
		s.record(name, req, list)
	}
	a.join("")
	s.ask("", a.sync(plan{a: assignment(t, 0)}))
	compareNew("a stable group")
	s.ask("", a.commit(t, 0, 7))
	compareNew("a commit")
	s.ask("", a.leave())
	// Kafka answers before it writes the empty group, and this waits for that.
	s.ask("", s.newMember("g", "").commit(t, 0, 8))
	compareNew("an empty group")
	s.ask("", deleteGroups(a.group))
	compareNew("a deleted group")
}
