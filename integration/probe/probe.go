// Package probe writes to and looks into a cluster, Shadowlog's or Kafka's, for tests of other people's programs.
//
// It uses franz-go, which follows leaders and coordinators, so a call outlasts a failover. A call that does not succeed
// fails the test. The clients' goroutines end with the test.
package probe

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Probe is a client of one cluster.
type Probe struct {
	*kgo.Client
	t     testing.TB
	seeds []string
}

// Offsets are one topic's, by partition.
type Offsets map[int32]int64

// New returns a probe whose records go to the partitions that they name, unless options say otherwise.
func New(t testing.TB, seeds []string, options ...kgo.Opt) *Probe {
	t.Helper()
	usual := []kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond),
	}
	client, err := kgo.NewClient(slices.Concat(usual, options)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return &Probe{Client: client, t: t, seeds: seeds}
}

func (p *Probe) must(what string, errs ...error) {
	p.t.Helper()
	if err := errors.Join(errs...); err != nil {
		p.t.Fatalf("%s: %v", what, err)
	}
}

// Write returns once every record is acknowledged.
func (p *Probe) Write(records ...*kgo.Record) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), Patience)
	defer cancel()
	p.must("produce", p.ProduceSync(ctx, records...).FirstErr())
}

// Take polls until it has this many records.
func (p *Probe) Take(count int) (records []*kgo.Record) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), Patience)
	defer cancel()
	for len(records) < count {
		fetches := p.PollRecords(ctx, count-len(records))
		if err := fetches.Err(); err != nil {
			p.t.Fatalf("consume, with %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// Ends returns each partition's last stable offset.
func (p *Probe) Ends(topic string, partitions int32) Offsets {
	p.t.Helper()
	// franz-go does not ask again if the leader that it knows is dead, or there is none yet.
	for deadline := time.Now().Add(Patience); ; time.Sleep(100 * time.Millisecond) {
		ends, err := p.tryEnds(topic, partitions)
		failingOver := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, kerr.LeaderNotAvailable)
		if !failingOver || time.Now().After(deadline) {
			p.must("list the offsets of "+topic, err)
			return ends
		}
	}
}

func (p *Probe) tryEnds(topic string, partitions int32) (Offsets, error) {
	const latest, readCommitted = -1, 1
	req, asked := kmsg.NewPtrListOffsetsRequest(), kmsg.ListOffsetsRequestTopic{Topic: topic}
	for number := range partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = number, latest
		asked.Partitions = append(asked.Partitions, partition)
	}
	req.IsolationLevel, req.Topics = readCommitted, []kmsg.ListOffsetsRequestTopic{asked}
	resp, err := req.RequestWith(p.t.Context(), p)
	if err != nil {
		return nil, err
	}
	ends := Offsets{}
	for _, answer := range resp.Topics {
		for _, partition := range answer.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return nil, err
			}
			ends[partition.Partition] = partition.Offset
		}
	}
	return ends, nil
}

// ReadCommitted returns what a read_committed consumer sees now of a topic that starts at offset 0, by partition.
func (p *Probe) ReadCommitted(topic string, partitions int32) [][]*kgo.Record {
	p.t.Helper()
	ends, next, records := p.Ends(topic, partitions), make([]int64, partitions), make([][]*kgo.Record, partitions)
	// Markers are kept, since only one of them shows that a transactional topic has been read to its end.
	reader := New(p.t, p.seeds, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer reader.Close()
	for number, end := range ends {
		for next[number] < end {
			r := reader.Take(1)[0]
			if next[r.Partition] = r.Offset + 1; !r.Attrs.IsControl() {
				records[r.Partition] = append(records[r.Partition], r)
			}
		}
	}
	return records
}

// Committed returns a group's offsets in a topic.
func (p *Probe) Committed(group, topic string) Offsets {
	p.t.Helper()
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = group
	resp, err := req.RequestWith(p.t.Context(), p)
	p.must("fetch the offsets of "+group, err)
	p.must("fetch the offsets of "+group, kerr.ErrorForCode(resp.ErrorCode))
	offsets := Offsets{}
	for _, answer := range resp.Topics {
		for _, partition := range answer.Partitions {
			if answer.Topic == topic {
				p.must("fetch the offsets of "+group, kerr.ErrorForCode(partition.ErrorCode))
				offsets[partition.Partition] = partition.Offset
			}
		}
	}
	return offsets
}

// Commit sets the offsets of a group that has no members.
func (p *Probe) Commit(group, topic string, offsets Offsets) {
	p.t.Helper()
	metadata := kmsg.NewPtrMetadataRequest()
	metadata.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	described, err := metadata.RequestWith(p.t.Context(), p)
	p.must("describe "+topic, err)
	req, asked := kmsg.NewPtrOffsetCommitRequest(), kmsg.OffsetCommitRequestTopic{Topic: topic, TopicID: described.Topics[0].TopicID}
	for number, offset := range offsets {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset = number, offset
		asked.Partitions = append(asked.Partitions, partition)
	}
	req.Group, req.Topics = group, []kmsg.OffsetCommitRequestTopic{asked}
	resp, err := req.RequestWith(p.t.Context(), p)
	p.must("commit for "+group, err)
	for _, partition := range resp.Topics[0].Partitions {
		p.must("commit for "+group, kerr.ErrorForCode(partition.ErrorCode))
	}
}
