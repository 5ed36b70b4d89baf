package tiering

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
)

const (
	// A download is slow if its first chunk takes patienceFactor times the usual, and at least minPatience, or if
	// the rest come at less than slowBytesPerSecond.
	patienceFactor     = 3
	minPatience        = 100 * time.Millisecond
	slowBytesPerSecond = 8 << 20
	// The usual time is an average over about this many requests, and starts from a guess.
	usualOver  = 16
	firstGuess = 200 * time.Millisecond
	// Each download earns one credit, and a second request costs hedgeCost. So a slow bucket gets 5% more load.
	hedgeCost      = 20
	maxHedgeCredit = 8 * hedgeCost
	// A store that takes farStore to answer gets all of the read-ahead, and any store at least nearAhead.
	farStore  = 20 * time.Millisecond
	nearAhead = 40 << 20
	// A disk reads this many chunks for a third of what it takes to read each alone.
	chunksAtOnce = 8
)

// hedges decides when a download gets a second request.
type hedges struct {
	mu     sync.Mutex
	usual  time.Duration
	credit int
	// quickest is the least of the recent times, in nanoseconds. Unlike usual, a queue at the store hardly raises it.
	quickest atomic.Int64
}

// begin counts a download, and returns how long its first chunk may take.
func (h *hedges) begin() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+1, maxHedgeCredit)
	return max(minPatience, patienceFactor*h.usual)
}

func (h *hedges) observe(firstChunk time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.usual += (firstChunk - h.usual) / usualOver
	quickest := time.Duration(h.quickest.Load())
	h.quickest.Store(int64(min(firstChunk, quickest+(firstChunk-quickest)/usualOver)))
}

// aheadBudget is less than the whole for a store that answers quickly, since read-ahead is there to hide its latency.
func (c *cache) aheadBudget() int64 {
	needed := int64(float64(c.budgets.ahead) * float64(c.hedges.quickest.Load()) / float64(farStore))
	return min(c.budgets.ahead, max(needed, nearAhead))
}

func (h *hedges) allow() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.credit < hedgeCost {
		return false
	}
	h.credit -= hedgeCost
	return true
}

// download brings chunks of one region, in order. There may be gaps between them, which it reads and drops.
type download struct {
	region
	chunks []*chunk
	scan   bool
	// weight is its part of the budget for downloads that a read waits for, or 0 if it runs ahead.
	weight int64
	// settled counts the chunks that have arrived or failed. It changes under the cache's lock.
	settled atomic.Int64
}

// start needs mu.
func (c *cache) start(d *download, keys []chunkKey) {
	d.chunks = make([]*chunk, len(keys))
	for i, key := range keys {
		d.chunks[i] = &chunk{key: key, ready: make(chan struct{}), refs: 1}
		c.chunks[key] = d.chunks[i]
	}
	c.running.Go(func() { c.finish(d, c.race(d)) })
}

// race makes a request, and a second for the rest if that is slow. Each chunk comes from whichever has it first.
func (c *cache) race(d *download) error {
	var requests sync.WaitGroup
	defer requests.Wait()
	ctx, cancel := remote.WithDeadline(c.ctx, d.chunks[len(d.chunks)-1].key.end()-d.chunks[0].key.pos)
	defer cancel()
	results := make(chan error, 2)
	request := func() { results <- c.request(ctx, d) }
	began, patience := time.Now(), c.hedges.begin()
	slow := time.NewTimer(patience)
	defer slow.Stop()
	requests.Go(request)
	for running := 1; ; {
		select {
		case err := <-results:
			if running--; running == 0 || err == nil || IsPermanent(err) {
				return err
			}
		case <-slow.C:
			earned := time.Duration(d.settled.Load()*chunkSize) * time.Second / slowBytesPerSecond
			if left := patience + earned - time.Since(began); left > 0 {
				slow.Reset(left)
			} else if c.hedges.allow() {
				running++
				requests.Go(request)
			} else {
				slow.Reset(patience)
			}
		}
	}
}

// request hands each chunk to its readers as it arrives.
func (c *cache) request(ctx context.Context, d *download) error {
	first, began := int(d.settled.Load()), time.Now()
	if first == len(d.chunks) {
		return nil
	}
	pos := d.chunks[first].key.pos
	body, err := d.open(ctx, pos, d.chunks[len(d.chunks)-1].key.end()-pos)
	if err != nil {
		return err
	}
	defer body.Close()
	for i := first; i < len(d.chunks); {
		if gap := d.chunks[i].key.pos - pos; gap > 0 {
			if _, err := io.CopyN(io.Discard, body, gap); err != nil {
				return err
			}
		}
		// The first comes alone, since a reader may be waiting for just that.
		most := chunksAtOnce
		if i == first {
			most = 1
		}
		arrived, err := receive(body, d.chunks[i:min(i+most, len(d.chunks))])
		if err != nil {
			return err
		}
		if i == first {
			c.hedges.observe(time.Since(began))
		}
		for _, buf := range arrived {
			c.deliver(d, i, buf)
			pos, i = d.chunks[i].key.end(), i+1
		}
	}
	return nil
}

// receive reads the first of these chunks, and its neighbours too if that is cheaper for the store.
func receive(body io.Reader, chunks []*chunk) (arrived []*buffer.Buffer, err error) {
	scatterer, scatters := body.(remote.Scatterer)
	var parts [][]byte
	for i, c := range chunks {
		if i > 0 && (!scatters || c.key.pos != chunks[i-1].key.end()) {
			break
		}
		buf := buffer.Get(int(c.key.size))
		// The padding goes to the disk cache too, and must not bring it older records.
		clear(buf.B[c.key.size:c.key.room()])
		arrived, parts = append(arrived, buf), append(parts, buf.B)
	}
	if len(parts) > 1 {
		err = scatterer.ReadScattered(parts)
	} else {
		_, err = io.ReadFull(body, parts[0])
	}
	if err != nil {
		for _, buf := range arrived {
			buf.Release()
		}
		return nil, err
	}
	return arrived, nil
}

func (c *cache) deliver(d *download, i int, buf *buffer.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !d.settled.CompareAndSwap(int64(i), int64(i+1)) {
		buf.Release()
		return
	}
	arrived := d.chunks[i]
	arrived.buf, arrived.arrived = buf, time.Now()
	close(arrived.ready)
	if d.weight > 0 {
		c.shelve(arrived, d.scan)
		return
	}
	c.coming -= arrived.key.room()
	c.unread.put(arrived)
	// The reader that this wakes asks for more at once, and needs the connection.
	if i == len(d.chunks)-1 {
		c.ahead--
	}
}

// finish fails the chunks that did not arrive, and offers the others to the disk.
func (c *cache) finish(d *download, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	arrived := d.settled.Load()
	for _, failed := range d.chunks[arrived:] {
		if failed.err = err; d.weight == 0 {
			c.coming -= failed.key.room()
		}
		close(failed.ready)
		c.evict(failed)
	}
	if d.weight > 0 {
		c.demanded.Release(d.weight)
	} else if int(arrived) < len(d.chunks) {
		c.ahead--
	}
	c.offer(d.chunks[:arrived], d.scan)
}
