package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"shadowlog/integration/chaos/history"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/wake"
)

const (
	// Each producer sends about 100 records a second, in bursts to one partition.
	meanPause = 25 * time.Millisecond
	maxBurst  = 4
	// Below the client's own limit, at which Produce would block.
	maxUnanswered = 2000

	strayEvery = 250 * time.Millisecond
	// The last version of Produce that names topics.
	produceVersion = 12
)

// writers gives each producer a codec, and the partitions from one number up to another. The check of retention
// needs partitions with one producer and no compression.
var writers = [producers]struct {
	codec    kgo.CompressionCodec
	from, to int
}{
	{kgo.NoCompression(), 0, wholePartitions},
	{kgo.NoCompression(), 0, wholePartitions},
	{kgo.SnappyCompression(), 0, wholePartitions},
	{kgo.Lz4Compression(), 0, wholePartitions},
	{kgo.NoCompression(), wholePartitions, firstCompacted},
	{kgo.SnappyCompression(), firstCompacted, partitionCount},
}

func (l *Load) send(producer uint32, p history.Partition) history.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	sends := &l.history.Sends[producer]
	*sends = append(*sends, history.Send{Partition: p, Offset: -1})
	return history.Record{Producer: producer, Sequence: uint32(len(*sends) - 1)}
}

func (l *Load) answer(r history.Record, outcome history.Outcome, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.history.Sends[r.Producer][r.Sequence]
	if s.Outcome, s.At = outcome, l.now(); outcome == history.Acknowledged {
		s.Offset = offset
		l.acknowledged[s.Partition] = max(l.acknowledged[s.Partition], offset+1)
	}
}

// startProducer retries without end, so any error that reaches it is one that an application would have to handle.
func (l *Load) startProducer(producer uint32) {
	client := NewClient(l.opts.Seeds, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(writers[producer].codec),
		kgo.ProducerLinger(time.Duration(producer)*time.Millisecond),
		kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
			l.Incident(history.Truncation, fmt.Sprintf("producer %d was told that its sequence in p%d is out of order", producer, number(topic, partition)))
		}))
	l.running.Go(func() { <-l.ctx.Done(); client.Close() })
	random := l.newRandom()
	l.writers.Go(func() {
		for wake.Sleep(l.writing, time.Duration(random.Int64N(int64(2*meanPause)))) {
			if client.BufferedProduceRecords() > maxUnanswered {
				continue
			}
			w := writers[producer]
			p := history.Partition(w.from + random.IntN(w.to-w.from))
			for range 1 + random.IntN(maxBurst) {
				l.produce(client, l.send(producer, p), p)
			}
		}
	})
}

func (l *Load) produce(client *kgo.Client, r history.Record, p history.Partition) {
	record := compose(r, p)
	record.Timestamp = time.Now()
	l.mu.Lock()
	l.history.Sends[r.Producer][r.Sequence].Content = history.Content{
		Stamp: record.Timestamp.Sub(l.start), Size: int64(len(record.Value) + overhead), Key: string(record.Key), Tombstone: record.Value == nil,
	}
	l.mu.Unlock()
	client.Produce(l.ctx, record, func(sent *kgo.Record, err error) {
		switch {
		case l.ctx.Err() != nil:
		case err == nil:
			l.answer(r, history.Acknowledged, sent.Offset)
		default:
			l.answer(r, history.Unknown, -1)
			l.Incident(history.ClientError, fmt.Sprintf("producing %s to p%d: %v", r, p, err))
		}
	})
}

// startStrays sends one node batches whose sequence leaves a gap. They pass through the Raft log before they are
// refused, so they are bytes on every replica that no consumer may ever see.
func (l *Load) startStrays(producer uint32, node Node) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), produceVersion)
	client, random := NewClient([]string{node.Kafka}, kgo.MaxVersions(versions)), l.newRandom()
	l.writers.Go(func() {
		defer client.Close()
		broker, id := client.SeedBrokers()[0], int64(-1)
		for wake.Sleep(l.writing, strayEvery) {
			if id >= 0 {
				p := anyWhole(random)
				r := l.send(producer, p)
				outcome, offset := sendStray(l.ctx, broker, id, r, p)
				l.answer(r, outcome, offset)
			} else if resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(l.writing, broker); err == nil && resp.ErrorCode == 0 {
				id = resp.ProducerID
			}
		}
	})
}

func sendStray(ctx context.Context, broker *kgo.Broker, id int64, r history.Record, p history.Partition) (history.Outcome, int64) {
	topic, partition := locate(p)
	batch := batchtest.Build(batchtest.Values(time.Now().UnixMilli(), string(valueOf(r))), batchtest.Producer(id, 0, 2*int32(r.Sequence)+1))
	req := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic.Name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return history.Unknown, -1
	}
	answer := resp.Topics[0].Partitions[0]
	switch err := kerr.ErrorForCode(answer.ErrorCode); {
	case err == nil:
		return history.Acknowledged, answer.BaseOffset
	case errors.Is(err, kerr.OutOfOrderSequenceNumber) || errors.Is(err, kerr.UnknownProducerID):
		return history.Refused, -1
	}
	return history.Unknown, -1 // even "not the leader" can follow an append
}

// StopWriting returns once no more records will be given to a producer.
func (l *Load) StopWriting() {
	l.stopWriting()
	l.writers.Wait()
}
