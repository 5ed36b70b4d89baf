//go:build integration && linux

package versus

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

var (
	warmUp  = flag.Duration("warm-up", 5*time.Second, "how long a load runs before it counts")
	measure = flag.Duration("measure", 6*time.Second, "how long it then counts")
)

const mb, gib = 1e6, 1 << 30

var (
	bulk  = shape{producers: 4, batchesPerRequest: 1, recordsPerBatch: 500}
	keyed = shape{producers: 32, batchesPerRequest: 10, recordsPerBatch: 1}
	live  = shape{producers: 4, batchesPerRequest: 1, recordsPerBatch: 1}
)

// observe waits through a warm-up and a window. It also returns how much some counters rose in the window.
func observe(warm time.Duration, counters ...func() float64) (w window, rises []float64) {
	time.Sleep(warm)
	w.from = time.Now()
	for _, counter := range counters {
		rises = append(rises, -counter())
	}
	time.Sleep(*measure)
	w.to = time.Now()
	for i, counter := range counters {
		rises[i] += counter()
	}
	return w, rises
}

// saturate returns the bytes a second that are produced and that the nodes write, and CPU seconds a GiB.
func (t topic) saturate(s shape) (rate, written, cost float64) {
	p := t.produce(s, 0)
	w, used := observe(*warmUp, t.written, t.cpu)
	p.stop()
	rate = p.perSecond(w) * recordSize
	return rate, used[0] / w.seconds(), used[1] / (rate * w.seconds() / gib)
}

// endToEnd returns p50 and p99 in milliseconds.
func (t topic) endToEnd(bytesPerSecond float64) (p50, p99 float64) {
	arrivals, stop := t.watch()
	p := t.produce(keyed, bytesPerSecond)
	w, _ := observe(*warmUp)
	p.stop()
	stop(p)
	return arrivals.millis(50, w), arrivals.millis(99, w)
}

// tail returns the bytes a second that each of four consumers gets, on average, while producers go as fast as they can.
func (t topic) tail() float64 {
	const consumers = 4
	ctx, cancel := context.WithCancel(t.b.Context())
	defer cancel()
	var reading errgroup.Group
	bytes, ends := new(atomic.Int64), t.offsets(latest)
	for leader, partitions := range t.led() {
		for range consumers {
			r := t.reader(leader, partitions, ends, bytes)
			reading.Go(func() (err error) {
				for ctx.Err() == nil && err == nil {
					err = r.fetch()
				}
				return errors.Join(err, r.conn.Close())
			})
		}
	}
	p := t.produce(bulk, 0)
	w, read := observe(*warmUp/4, func() float64 { return float64(bytes.Load()) })
	p.stop()
	cancel()
	must(t.b, reading.Wait())
	return read[0] / consumers / w.seconds()
}

// transact returns commits a second, from 8 producers that each put 64 records in a transaction, over all partitions.
func (t topic) transact() float64 {
	ctx, cancel := context.WithCancel(t.b.Context())
	defer cancel()
	var running errgroup.Group
	commits, value := &samples{}, make([]byte, recordSize)
	_, _ = rand.Read(value)
	for i := range 8 {
		client, err := kgo.NewClient(kgo.SeedBrokers(t.addresses...), kgo.TransactionalID(fmt.Sprint("producer-", i)), kgo.DefaultProduceTopic(t.name),
			kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
		must(t.b, err)
		defer client.Close()
		t.await("the producer has its ID", func() bool { _, _, err := client.ProducerID(ctx); return err == nil })
		running.Go(func() error {
			for lasting := t.b.Context(); ctx.Err() == nil; {
				began, sent, err := time.Now(), kgo.AbortingFirstErrPromise(client), client.BeginTransaction()
				for range 64 {
					client.Produce(lasting, kgo.SliceRecord(value), sent.Promise())
				}
				if err := errors.Join(err, client.Flush(lasting), sent.Err(), client.EndTransaction(lasting, kgo.TryCommit)); err != nil {
					return err
				}
				commits.add(began, 1)
			}
			return nil
		})
	}
	w, _ := observe(*warmUp)
	cancel()
	must(t.b, running.Wait())
	return commits.perSecond(w)
}

const (
	historyRecords = 256 << 10 // in each partition
	// Live producers send at the fixed rate, up to this.
	maxLiveRate = 1 * mb
)

// history returns a topic of 4 partitions, and the offset below which each is only in the bucket.
func (c *cluster) history() (t topic, coldEnds []int64) {
	t = c.create("history", 4, "local.retention.ms", "1")
	p := t.produce(bulk, 0)
	c.await("the history is written", func() bool { return slices.Min(t.offsets(latest)) >= historyRecords })
	p.stop()
	// Kafka keeps its newest segment.
	c.await("the history is only in the bucket", func() bool { coldEnds = t.offsets(earliestLocal); return slices.Min(coldEnds) >= historyRecords/2 })
	return t, coldEnds
}

// scan reads each partition on a connection of its own, and returns the bytes.
func (t topic) scan(ends []int64) float64 {
	var reading errgroup.Group
	bytes := new(atomic.Int64)
	for leader, partitions := range t.led() {
		for _, p := range partitions {
			r := t.reader(leader, []int32{p}, make([]int64, t.partitions), bytes)
			reading.Go(func() (err error) {
				for err == nil && r.req.Topics[0].Partitions[0].FetchOffset < ends[p] {
					err = r.fetch()
				}
				return errors.Join(err, r.conn.Close())
			})
		}
	}
	must(t.b, reading.Wait())
	return float64(bytes.Load())
}

// coldScan returns the p99 of live producers alone and during scans, and the scans' bytes a second. Scans and pauses
// alternate, so that both see the same work in the background.
func (t topic) coldScan(history topic, ends []int64, liveRate float64) (alone, during, rate float64) {
	history.scan(ends) // as a warm-up
	p := t.produce(live, min(liveRate, maxLiveRate))
	var scans, pauses []window
	var bytes, seconds float64
	for seconds < measure.Seconds()/2 {
		history.chill()
		w := window{from: time.Now()}
		bytes += history.scan(ends)
		w.to = time.Now()
		time.Sleep(w.to.Sub(w.from))
		scans, pauses, seconds = append(scans, w), append(pauses, window{w.to, time.Now()}), seconds+w.seconds()
	}
	p.stop()
	return p.millis(99, pauses...), p.millis(99, scans...), bytes / seconds
}
