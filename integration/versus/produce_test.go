//go:build integration && linux

package versus

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	random "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/wake"
)

const (
	recordSize  = 1 << 10
	maxInFlight = 5
	// Each producer goes round this many requests with one batch, so that the load costs little of the CPU that it shares.
	preparedRequests = 64
)

// shape is a kind of load. Each producer has a connection to each node.
type shape struct{ producers, batchesPerRequest, recordsPerBatch int }

func (s shape) requestBytes() int { return s.batchesPerRequest * s.recordsPerBatch * recordSize }

// randomBatch has keys, and values that do not compress.
func randomBatch(records int) []byte {
	values := make([]string, records)
	for i := range values {
		value := make([]byte, recordSize)
		_, _ = rand.Read(value)
		values[i] = string(value)
	}
	list := batchtest.Values(time.Now().UnixMilli(), values...)
	for i := range list {
		list[i].Key = rand.Text()[:8]
	}
	return batchtest.Build(list)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp puts a time at the end of a batch's last value.
func stamp(batch []byte, at time.Time) {
	const atChecksum, afterValue = 17, 1
	binary.BigEndian.PutUint64(batch[len(batch)-afterValue-8:], uint64(at.Sub(origin)))
	binary.BigEndian.PutUint32(batch[atChecksum:], crc32.Checksum(batch[atChecksum+4:], castagnoli))
}

func stampOf(value []byte) time.Time {
	return origin.Add(time.Duration(binary.BigEndian.Uint64(value[len(value)-8:])))
}

// origin keeps stamps on the monotonic clock.
var origin = time.Now()

// samples are events, each with its time and its latency. They are safe for concurrent use.
type samples struct {
	mu  sync.Mutex
	all []sample
}

type sample struct {
	at      time.Time
	latency time.Duration
}

func (s *samples) add(due time.Time) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, sample{now, now.Sub(due)})
}

// window is the part of a run that counts.
type window struct{ from, to time.Time }

func (w window) has(t time.Time) bool { return !t.Before(w.from) && t.Before(w.to) }

func (w window) seconds() float64 { return w.to.Sub(w.from).Seconds() }

// perSecond counts the events that ended in a window.
func (s *samples) perSecond(w window) (rate float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.all {
		if w.has(e.at) {
			rate += 1 / w.seconds()
		}
	}
	return rate
}

// millis is a percentile of the events that were due in some windows, however late they ended.
func (s *samples) millis(percentile int, windows ...window) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var latencies []time.Duration
	for _, e := range s.all {
		if slices.ContainsFunc(windows, func(w window) bool { return w.has(e.at.Add(-e.latency)) }) {
			latencies = append(latencies, e.latency)
		}
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*percentile/100].Seconds() * 1000
}

// producers are under way until stop, which waits for the last answers.
type producers struct {
	samples
	stop func()
}

// produce sends this many bytes a second whatever the answers do, or with 0 keeps maxInFlight requests on each connection.
func (t topic) produce(s shape, bytesPerSecond float64) *producers {
	ctx, cancel := context.WithCancel(t.b.Context())
	var running errgroup.Group
	p, led, batch := &producers{}, t.led(), randomBatch(s.recordsPerBatch)
	p.stop = func() { cancel(); must(t.b, running.Wait()) }
	var senders []sender
	for leader, partitions := range led {
		for producer := range s.producers {
			out, rng := sender{conn: t.dial(leader), done: &p.samples, batch: slices.Clone(batch)}, random.New(random.NewPCG(uint64(leader), uint64(producer)))
			for range preparedRequests {
				rng.Shuffle(len(partitions), func(i, j int) { partitions[i], partitions[j] = partitions[j], partitions[i] })
				out.requests = append(out.requests, produceRequest(t.name, partitions[:min(len(partitions), s.batchesPerRequest)], out.batch))
			}
			if bytesPerSecond > 0 {
				out.every = time.Duration(float64(time.Second) * float64(s.requestBytes()*s.producers*len(led)) / bytesPerSecond)
			}
			senders = append(senders, out)
		}
	}
	began := time.Now()
	for i, out := range senders {
		// They take turns, and do not all send at one instant.
		running.Go(func() error { return out.run(ctx, began.Add(out.every*time.Duration(i)/time.Duration(len(senders)))) })
	}
	return p
}

// sender is one connection.
type sender struct {
	conn     io.ReadWriteCloser
	batch    []byte
	requests []*kmsg.ProduceRequest
	every    time.Duration
	done     *samples
}

func (s sender) run(ctx context.Context, due time.Time) error {
	defer s.conn.Close()
	sent, answered := make(chan time.Time, maxInFlight-1), make(chan error, 1)
	if s.every > 0 {
		sent = make(chan time.Time, 1<<14)
	}
	go func() { answered <- s.receive(sent) }()
	var frame []byte
	var err error
	var stopped time.Time
	for i := 0; err == nil; i++ {
		if s.every == 0 {
			due = time.Now()
		} else {
			wake.Sleep(ctx, time.Until(due))
			stamp(s.batch, due)
		}
		if ctx.Err() != nil && stopped.IsZero() {
			stopped = time.Now()
		}
		// What was due before the end is sent however late, or a backlog would drop out of the figures.
		if !stopped.IsZero() && (s.every == 0 || due.After(stopped)) {
			break
		}
		sent <- due
		frame = new(kmsg.RequestFormatter).AppendRequest(frame[:0], s.requests[i%len(s.requests)], 0)
		_, err = s.conn.Write(frame)
		due = due.Add(s.every)
	}
	close(sent)
	return errors.Join(err, <-answered)
}

// receive drains sent even after an error, and closes the connection then, so that the writer ends.
func (s sender) receive(sent <-chan time.Time) (err error) {
	var buf []byte
	for due := range sent {
		if err != nil {
			continue
		}
		resp := kmsg.ProduceResponse{Version: 12}
		if err = readReply(s.conn, &buf, &resp); err == nil {
			for _, p := range resp.Topics[0].Partitions {
				err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		if s.done.add(due); err != nil {
			_ = s.conn.Close()
		}
	}
	return err
}

// readReply reuses a buffer, into which the response points.
func readReply(c io.Reader, buf *[]byte, resp kmsg.Response) error {
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return err
	}
	n := int(binary.BigEndian.Uint32(size[:]))
	*buf = slices.Grow((*buf)[:0], n)[:n]
	if _, err := io.ReadFull(c, *buf); err != nil {
		return err
	}
	return resp.ReadFrom((*buf)[5:]) // after the correlation ID and the header's tags
}
