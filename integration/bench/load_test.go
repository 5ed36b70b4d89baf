package bench

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
)

const (
	recordSize  = 1 << 10
	connections = 4
	maxInFlight = 5
)

// workload is produce requests of one batch each, dealt round a topic's partitions.
type workload struct {
	topic           string
	partitions      int
	recordsPerBatch int
	requests        int
	// rate is in requests a second. With 0, each connection keeps maxInFlight under way.
	rate int
}

func randomBatch(records int) []byte {
	values := make([]string, records)
	for i := range values {
		value := make([]byte, recordSize)
		_, _ = rand.Read(value)
		values[i] = string(value)
	}
	return batchtest.Build(batchtest.Values(time.Now().UnixMilli(), values...))
}

// readReply returns a reply's body, in a buffer that it reuses.
func readReply(c io.Reader, buf *[]byte) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	n := int(binary.BigEndian.Uint32(size[:]))
	*buf = slices.Grow((*buf)[:0], n)[:n]
	_, err := io.ReadFull(c, *buf)
	return (*buf)[5:], err // after the correlation ID and the header's tags
}

func inParallel(n int, work func(i int) error) error {
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = work(i) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// produce creates the workload's topic on a lone node, and returns each request's latency, sorted.
func produce(b *testing.B, node *harness.Node, w workload) (latencies []time.Duration, took time.Duration) {
	node.Dial().Create(w.topic, int32(w.partitions))
	return produceAt(b, slices.Repeat([]*harness.Node{node}, w.partitions), w)
}

// produceAt takes each partition's leader, and gives each leader its share of the requests.
func produceAt(b *testing.B, leaders []*harness.Node, w workload) (latencies []time.Duration, took time.Duration) {
	data, frames := randomBatch(w.recordsPerBatch), map[*harness.Node][][]byte{}
	for p, node := range leaders {
		frames[node] = append(frames[node], new(kmsg.RequestFormatter).AppendRequest(nil, brokertest.ProduceRequest(w.topic, int32(p), data), 0))
	}
	nodes, each, began := slices.Collect(maps.Keys(frames)), make([][]time.Duration, len(frames)), time.Now()
	must(b, inParallel(len(nodes), func(i int) (err error) {
		share := w
		share.partitions = len(frames[nodes[i]])
		share.requests, share.rate = w.requests*share.partitions/w.partitions, w.rate*share.partitions/w.partitions
		each[i], err = send(nodes[i], frames[nodes[i]], share)
		return err
	}))
	took = time.Since(began)
	return slices.Sorted(slices.Values(slices.Concat(each...))), took
}

// send returns each request's latency. At a fixed rate, that counts from when it should have been sent.
func send(node *harness.Node, frames [][]byte, w workload) ([]time.Duration, error) {
	latencies, began := make([]time.Duration, w.requests), time.Now()
	return latencies, inParallel(connections, func(first int) error {
		c, window, sent := node.Dial(), make(chan struct{}, maxInFlight), make(chan time.Time, w.requests)
		defer func() { _ = c.Close() }()
		go func() {
			for i := first; i < w.requests; i += connections {
				if w.rate > 0 {
					due := began.Add(time.Duration(i) * time.Second / time.Duration(w.rate))
					time.Sleep(time.Until(due))
					sent <- due
				} else {
					window <- struct{}{}
					sent <- time.Now()
				}
				_, _ = c.Write(frames[(i+i/w.partitions)%w.partitions]) // a failure shows as a missing reply
			}
		}()
		var buf []byte
		for i, resp := first, (kmsg.ProduceResponse{Version: 12}); i < w.requests; i += connections {
			body, err := readReply(c, &buf)
			if err = errors.Join(err, resp.ReadFrom(body)); err != nil {
				return err
			}
			if err := kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode); err != nil {
				return err
			}
			if latencies[i] = time.Since(<-sent); w.rate == 0 {
				<-window
			}
		}
		return nil
	})
}

// consume reads each partition from one offset to another, with one fetch under way on each connection.
func consume(b *testing.B, dial func() *brokertest.Client, topic string, from, to []int64) (bytes int, took time.Duration) {
	counts, began := make([]int, connections), time.Now()
	must(b, inParallel(connections, func(first int) error {
		c, buf := dial(), []byte(nil)
		defer func() { _ = c.Close() }()
		for p := first; p < len(from); p += connections {
			for offset := from[p]; offset < to[p]; {
				req, resp := brokertest.FetchRequest(topic, int32(p), offset), kmsg.FetchResponse{Version: 12}
				req.Topics[0].Partitions[0].PartitionMaxBytes = 4 << 20
				err := c.Send(req)
				body, readErr := readReply(c, &buf)
				if err = errors.Join(err, readErr, resp.ReadFrom(body)); err != nil {
					return err
				}
				part := resp.Topics[0].Partitions[0]
				err = kerr.ErrorForCode(part.ErrorCode)
				for rest := part.RecordBatches; len(rest) > 0 && err == nil; {
					var next batch.Batch
					if next, rest, err = batch.Split(rest); err == nil && next.BaseOffset() != offset {
						err = errors.New("a fetch skipped or repeated offsets")
					} else if err == nil {
						offset, counts[first] = next.EndOffset(), counts[first]+len(next)
					}
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	}))
	for _, n := range counts {
		bytes += n
	}
	return bytes, time.Since(began)
}
