//go:build integration && linux

package versus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch"
)

// reader fetches some partitions of one node, and checks their offsets. It does not decode records.
type reader struct {
	conn *brokertest.Client
	req  *kmsg.FetchRequest
	buf  []byte
	// bytes counts values.
	bytes *atomic.Int64
}

func (t topic) reader(leader int32, partitions []int32, from []int64, bytes *atomic.Int64) *reader {
	req := brokertest.FetchRequest(t.name, 0, 0)
	req.MinBytes, req.MaxWaitMillis, req.MaxBytes, req.Topics[0].Partitions = 1, 500, 50<<20, nil
	for _, p := range partitions {
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = p, from[p], 4<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, part)
	}
	return &reader{conn: t.dial(leader), req: req, bytes: bytes}
}

func (r *reader) fetch() error {
	resp, wanted := kmsg.FetchResponse{Version: 12}, r.req.Topics[0].Partitions
	if err := errors.Join(r.conn.Send(r.req), readReply(r.conn, &r.buf, &resp)); err != nil {
		return err
	}
	for i, part := range resp.Topics[0].Partitions {
		// Every node has a replica, and goes on serving a partition that it has stopped leading.
		if err := kerr.ErrorForCode(part.ErrorCode); errors.Is(err, kerr.NotLeaderForPartition) {
			time.Sleep(retryPause)
		} else if err != nil {
			return err
		}
		// Kafka may end with part of a batch.
		for next, rest, err := batch.Split(part.RecordBatches); err == nil; next, rest, err = batch.Split(rest) {
			if part.Partition != wanted[i].Partition || next.BaseOffset() != wanted[i].FetchOffset {
				return fmt.Errorf("partition %d skipped or repeated offsets", part.Partition)
			}
			wanted[i].FetchOffset = next.EndOffset()
			r.bytes.Add(int64(next.Count()) * recordSize)
		}
	}
	// As clients do, so that the last partitions get their turn.
	r.req.Topics[0].Partitions = slices.Concat(wanted[1:], wanted[:1])
	return nil
}

// watch has a real consumer read from the end of a topic, and time each record from its stamp.
// Stop waits until it has had all that some producers sent.
func (t topic) watch() (arrivals *samples, stop func(*producers)) {
	offsets := map[int32]kgo.Offset{}
	for p, end := range t.offsets(latest) {
		offsets[int32(p)] = kgo.NewOffset().At(end)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(t.addresses...), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.name: offsets}), kgo.FetchMaxWait(500*time.Millisecond))
	must(t.b, err)
	ctx, cancel := context.WithCancel(t.b.Context())
	arrivals, done, count := &samples{}, make(chan struct{}), new(atomic.Int64)
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { arrivals.add(stampOf(r.Value), 1); count.Add(1) })
		}
	}()
	return arrivals, func(p *producers) {
		records := p.total()
		t.await("the consumer has every record", func() bool { return count.Load() >= int64(records) })
		cancel()
		<-done
		if client.Close(); count.Load() != int64(records) && p.resent.Load() == 0 {
			t.b.Fatalf("%d records were produced, and %d consumed", records, count.Load())
		}
	}
}
