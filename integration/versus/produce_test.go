//go:build integration && linux

package versus

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	random "math/rand/v2"
	"slices"
	"sync/atomic"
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

// producers are under way until stop, which waits for the last answers.
type producers struct {
	topic
	shape
	samples
	stop func()
	// routes is replaced when a partition is seen to have moved. resent counts the requests that were sent again.
	routes atomic.Pointer[map[int32][]int32]
	resent atomic.Int64
}

// produce sends this many bytes a second whatever the answers do, or with 0 keeps maxInFlight requests on each connection.
func (t topic) produce(s shape, bytesPerSecond float64) *producers {
	ctx, cancel := context.WithCancel(t.b.Context())
	var running errgroup.Group
	p, batch, nodes := &producers{topic: t, shape: s}, randomBatch(s.recordsPerBatch), len(t.addresses)
	p.routes.Store(new(t.led()))
	p.stop = func() {
		cancel()
		if must(t.b, running.Wait()); p.resent.Load() > 0 {
			fmt.Printf("        %d requests were sent again\n", p.resent.Load())
		}
	}
	senders, every := make([]*sender, nodes*s.producers), time.Duration(0)
	if bytesPerSecond > 0 {
		every = time.Duration(float64(time.Second) * float64(s.requestBytes()*len(senders)) / bytesPerSecond)
	}
	for i := range senders {
		senders[i] = &sender{producers: p, node: int32(i % nodes), batch: slices.Clone(batch), every: every, rng: random.New(random.NewPCG(0, uint64(i)))}
		senders[i].conn = t.dial(senders[i].node)
	}
	began := time.Now()
	for i, out := range senders {
		// They take turns, and do not all send at one instant.
		running.Go(func() error { return out.run(ctx, began.Add(every*time.Duration(i)/time.Duration(len(senders)))) })
	}
	return p
}

// sender is one connection.
type sender struct {
	*producers
	node  int32
	conn  io.ReadWriteCloser
	batch []byte
	every time.Duration
	rng   *random.Rand
	// requests are for the partitions that the node leads in planned.
	requests []*kmsg.ProduceRequest
	planned  *map[int32][]int32
}

// request returns nil while the node leads nothing.
func (s *sender) request(i int) *kmsg.ProduceRequest {
	if routes := s.routes.Load(); routes != s.planned {
		s.planned, s.requests = routes, nil
		for led := slices.Clone((*routes)[s.node]); len(led) > 0 && len(s.requests) < preparedRequests; {
			s.rng.Shuffle(len(led), func(i, j int) { led[i], led[j] = led[j], led[i] })
			s.requests = append(s.requests, produceRequest(s.name, led[:min(len(led), s.batchesPerRequest)], s.batch))
		}
	}
	if len(s.requests) == 0 {
		return nil
	}
	return s.requests[i%len(s.requests)]
}

func (s *sender) run(ctx context.Context, due time.Time) error {
	defer s.conn.Close()
	sent, answered := make(chan time.Time, maxInFlight-1), make(chan error, 1)
	if s.every > 0 {
		sent = make(chan time.Time, 1<<14)
	}
	go func() { answered <- s.receive(sent, slices.Clone(s.batch)) }()
	var frame []byte
	var err error
	var stopped time.Time
	for i := 0; err == nil; i, due = i+1, due.Add(s.every) {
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
		if req := s.request(i); req != nil {
			sent <- due
			frame = new(kmsg.RequestFormatter).AppendRequest(frame[:0], req, 0)
			_, err = s.conn.Write(frame)
		} else if s.every == 0 {
			wake.Sleep(ctx, retryPause)
		}
	}
	close(sent)
	return errors.Join(err, <-answered)
}

// receive drains sent even after an error, and closes the connection then, so that the writer ends.
func (s *sender) receive(sent <-chan time.Time, batch []byte) (err error) {
	var buf []byte
	for due := range sent {
		if err != nil {
			continue
		}
		resp := kmsg.ProduceResponse{Version: 12}
		if err = readReply(s.conn, &buf, &resp); err == nil {
			err = s.resend(resp.Topics[0].Partitions, batch, due)
		}
		if err != nil {
			_ = s.conn.Close()
			continue
		}
		s.add(due, len(resp.Topics[0].Partitions)*s.recordsPerBatch)
	}
	return err
}

const retryPause = 20 * time.Millisecond

// resend does what a client does when a leader has moved. The wait counts in the request's latency.
func (p *producers) resend(answers []kmsg.ProduceResponseTopicPartition, batch []byte, due time.Time) error {
	for began := time.Now(); ; time.Sleep(retryPause) {
		var refused []int32
		for _, a := range answers {
			if err := kerr.ErrorForCode(a.ErrorCode); err != nil && (!kerr.IsRetriable(err) || time.Since(began) > patience) {
				return err
			} else if err != nil {
				refused = append(refused, a.Partition)
			}
		}
		if len(refused) == 0 {
			return nil
		}
		p.resent.Add(1)
		stamp(batch, due)
		routes := p.led()
		p.routes.Store(&routes)
		answers = p.offer(routes, refused, batch)
	}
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
