//go:build integration

package oracle

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

var fetchScripts = []script{
	{"fetch", everyVersionOf(kmsg.Fetch), fetching},
	{"fetch sessions", spans{kmsg.Fetch: since(7)}, fetchingInSessions},
	{"list offsets", everyVersionOf(kmsg.ListOffsets), listingOffsets},
	{"epoch ends", everyVersionOf(kmsg.OffsetForLeaderEpoch), findingEpochEnds},
	{"delete records", everyVersionOf(kmsg.DeleteRecords), deletingRecords},
}

// staleEpoch is below any leader's. Kafka's first epoch is 0, and -1 asks for no check.
const staleEpoch = -2

type from struct {
	topic     topic
	partition int32
	offset    int64
}

func fetch(places ...from) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	for i, place := range places {
		if i == 0 || places[i-1].topic != place.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: place.topic.name, TopicID: place.topic.id})
		}
		part, last := kmsg.NewFetchRequestTopicPartition(), &req.Topics[len(req.Topics)-1]
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = place.partition, place.offset, 1<<20
		last.Partitions = append(last.Partitions, part)
	}
	return req
}

func committedOnly(req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.IsolationLevel = 1
	return req
}

// dropEnds is for a fetch that races with a write. Kafka notes the log's ends before it reads, so they may be behind its records.
func dropEnds(resp *kmsg.FetchResponse) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].HighWatermark, t.Partitions[i].LastStableOffset = 0, 0
		}
	}
}

func fetching(s *session) {
	t := s.newTopic("t", 3)
	for _, partition := range []int32{0, 0, 0, 1} {
		s.ask("", produce(t, partition, batchOf()))
	}
	size := int32(len(batchOf()))
	withPartition := func(name string, offset int64, edit func(*kmsg.FetchRequestTopicPartition)) {
		s.ask(name, edited(fetch(from{t, 0, offset}), func(r *kmsg.FetchRequest) { edit(&r.Topics[0].Partitions[0]) }))
	}
	s.ask("from the start", fetch(from{t, 0, 0}, from{t, 1, 0}, from{t, 2, 0}))
	s.ask("committed records", committedOnly(fetch(from{t, 0, 0}, from{t, 2, 0})))
	s.ask("from within a batch", fetch(from{t, 0, 3}))
	s.ask("at the end", fetch(from{t, 0, 6}))
	s.ask("past the end", fetch(from{t, 0, 7}))
	s.ask("a negative offset", fetch(from{t, 0, -1}))
	s.ask("unknown partitions", fetch(from{t, 9, 0}, from{t, -1, 0}, from{s.unknownTopic(), 0, 0}))
	s.ask("one partition twice", fetch(from{t, 0, 4}, from{t, 0, 4}))
	s.ask("no topics", fetch())
	s.ask("an unknown isolation level", edited(fetch(from{t, 0, 4}), func(r *kmsg.FetchRequest) { r.IsolationLevel = 9 }))
	s.ask("from a rack", edited(fetch(from{t, 0, 4}), func(r *kmsg.FetchRequest) { r.Rack = "a" }))
	withPartition("room for less than a batch", 0, func(p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = 1 })
	withPartition("no room", 0, func(p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = 0 })
	withPartition("room for two batches", 0, func(p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = 2 * size })
	withPartition("room for a batch and a half", 0, func(p *kmsg.FetchRequestTopicPartition) { p.PartitionMaxBytes = size * 3 / 2 })
	s.ask("room for one batch in all", edited(fetch(from{t, 2, 0}, from{t, 1, 0}, from{t, 0, 0}), func(r *kmsg.FetchRequest) { r.MaxBytes = 1 }))
	withPartition("the current epoch", 4, func(p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = s.epoch })
	withPartition("a later epoch", 4, func(p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = s.epoch + 1 })
	withPartition("an earlier epoch", 4, func(p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = staleEpoch })
	withPartition("the last fetched epoch agrees", 4, func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch = s.epoch })
	withPartition("the last fetched epoch ends earlier", 9, func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch = s.epoch })
	withPartition("the last fetched epoch is to come", 4, func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch = s.epoch + 1 })
	s.ask("from another broker", edited(fetch(from{t, 0, 4}), func(r *kmsg.FetchRequest) {
		if r.ReplicaID = 7; s.at(kmsg.Fetch, 15) {
			r.ReplicaState.ID = 7
		}
	}))

	waiting := func(millis int32, places ...from) *kmsg.FetchRequest {
		return edited(fetch(places...), func(r *kmsg.FetchRequest) { r.MaxWaitMillis, r.MinBytes = millis, 1 })
	}
	s.ask("a wait that runs out", waiting(20, from{t, 2, 0}))
	s.ask("too few bytes in time", edited(waiting(20, from{t, 0, 4}), func(r *kmsg.FetchRequest) { r.MinBytes = 1 << 20 }))
	s.ask("an error ends a wait", waiting(600_000, from{t, 2, 0}, from{t, 0, 99}))
	finish := begin[*kmsg.FetchResponse](s, "a record ends a wait", waiting(600_000, from{t, 2, 0}))
	s.ask("", produce(t, 2, batchOf(batchtest.Compressed(kgo.ZstdCompression()))))
	dropEnds(finish())

	s.ask("a topic that is set to zstd", fetch(from{s.newTopic("zstd", 1, "compression.type", "zstd"), 0, 0}))
}

func fetchingInSessions(s *session) {
	t := s.newTopic("t", 3)
	var id int32
	in := func(epoch int32, places ...from) *kmsg.FetchRequest {
		return edited(fetch(places...), func(r *kmsg.FetchRequest) { r.SessionID, r.SessionEpoch = id, epoch })
	}
	s.ask("", produce(t, 0, records("a")))
	id = ask[*kmsg.FetchResponse](s, "open", in(0, from{t, 0, 0}, from{t, 1, 0})).SessionID
	s.ask("an offset that has not moved", in(1))
	s.ask("nothing new", in(2, from{t, 0, 1}))
	s.ask("", produce(t, 1, records("b")))
	s.ask("one partition has news", in(3))
	s.ask("a repeated epoch", in(3))
	s.ask("a skipped epoch", in(9))
	s.ask("add a partition", in(4, from{t, 1, 1}, from{t, 2, 0}))
	s.ask("", produce(t, 0, records("c")))
	s.ask("forget a partition", edited(in(5), func(r *kmsg.FetchRequest) {
		r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{0}}}
	}))
	s.ask("", deleteRecords(t, 1, 1))
	s.ask("only the log's start has moved", in(6))
	s.ask("add unknown partitions", in(7, from{t, 9, 0}, from{s.unknownTopic(), 0, 0}))
	s.ask("errors are repeated", in(8))
	other := int16(13)
	if s.at(kmsg.Fetch, 13) {
		other = 12
	}
	s.with(kmsg.Fetch, other, func() { s.ask("a switch between names and IDs", in(9)) })
	s.ask("close", in(-1, from{t, 2, 0}))
	s.ask("after closing", in(9))

	id = ask[*kmsg.FetchResponse](s, "open another", in(0, from{t, 2, 0})).SessionID
	s.ask("", deleteTopics(topic{name: t.name}))
	s.ask("the topic is deleted", in(1))
	s.ask("forget everything", edited(in(2), func(r *kmsg.FetchRequest) {
		r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{2}}}
	}))
	s.ask("after forgetting everything", in(3))
	id = 0
	s.ask("an epoch and no session", in(1))
	s.ask("open with no partitions", in(0))
}

func listOffsets(t topic, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	req, part := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	part.Partition, part.Timestamp = partition, timestamp
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	return req
}

const latest, earliest = -1, -2

func listingOffsets(s *session) {
	t := s.newTopic("t", 2)
	s.ask("", produce(t, 0, timed(10, 30, 20)))
	s.ask("", produce(t, 0, timed(50, 50, 40)))
	// What -5 and -6 give for a partition with records depends on when they reach the bucket.
	for _, special := range []int64{-1, -2, -3, -4, -7} {
		s.ask(fmt.Sprint("timestamp ", special), listOffsets(t, 0, special))
	}
	for special := int64(-1); special >= -6; special-- {
		s.ask(fmt.Sprint("empty, timestamp ", special), listOffsets(t, 1, special))
	}
	for _, time := range []int64{0, 10, 20, 31, 50, 51} {
		s.ask(fmt.Sprint("time ", time), listOffsets(t, 0, past+time))
	}
	s.ask("empty, by time", listOffsets(t, 1, past))
	s.ask("unknown partition", listOffsets(t, 9, latest))
	s.ask("unknown topic", listOffsets(s.unknownTopic(), 0, latest))
	with := func(name string, edit func(*kmsg.ListOffsetsRequest)) {
		s.ask(name, edited(listOffsets(t, 0, latest), edit))
	}
	with("committed records", func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 })
	with("the current epoch", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = s.epoch })
	with("a later epoch", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = s.epoch + 1 })
	with("an earlier epoch", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = staleEpoch })
	with("one partition twice", func(r *kmsg.ListOffsetsRequest) {
		r.Topics[0].Partitions = append(r.Topics[0].Partitions, r.Topics[0].Partitions[0])
	})
}

func findingEpochEnds(s *session) {
	t := s.newTopic("t", 2)
	s.ask("", produce(t, 0, records("a", "b")))
	end := func(name, topic string, partition, current, wanted int32) {
		s.ask(name, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: wanted}},
		}}})
	}
	end("the current epoch", t.name, 0, s.epoch, s.epoch)
	end("an empty partition", t.name, 1, -1, s.epoch)
	end("an epoch to come", t.name, 0, -1, s.epoch+1)
	end("no epoch", t.name, 0, -1, -1)
	end("asked of a later leader", t.name, 0, s.epoch+1, s.epoch)
	end("asked of an earlier leader", t.name, 0, staleEpoch, s.epoch)
	end("unknown partition", t.name, 9, -1, s.epoch)
	end("unknown topic", s.name("unknown"), 0, -1, s.epoch)
}

func deleteRecords(t topic, partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}}},
	}}
}

func deletingRecords(s *session) {
	t := s.newTopic("t", 1)
	s.ask("", produce(t, 0, timed(1, 2, 3)))
	s.ask("", produce(t, 0, timed(4, 5, 6)))
	s.ask("into a batch", deleteRecords(t, 0, 4))
	s.ask("below the start", deleteRecords(t, 0, 2))
	s.ask("past the end", deleteRecords(t, 0, 7))
	s.ask("a negative offset", deleteRecords(t, 0, -2))
	s.ask("fetch what is gone", fetch(from{t, 0, 3}))
	s.ask("fetch what is left", fetch(from{t, 0, 4}))
	s.ask("the start", listOffsets(t, 0, earliest))
	s.ask("a time that is gone", listOffsets(t, 0, past))
	s.ask("produce afterwards", produce(t, 0, timed(7)))
	s.ask("everything", deleteRecords(t, 0, -1))
	s.ask("fetch from the emptied log", fetch(from{t, 0, 7}))
	s.ask("the emptied log's start", listOffsets(t, 0, earliest))
	s.ask("unknown partition", deleteRecords(t, 9, 0))
	s.ask("unknown topic", deleteRecords(s.unknownTopic(), 0, 0))
	s.ask("a compacted topic", deleteRecords(s.newTopic("compacted", 1, "cleanup.policy", "compact"), 0, 0))
	s.ask("an internal topic", deleteRecords(offsetsTopic, 0, 0))
}
