package broker_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

var (
	crashes   = flag.Int("crashes", 1000, "crashes in the seeded crash test")
	firstSeed = flag.Uint64("seed", 1, "first seed of the seeded crash test")
)

const (
	crashesPerSeed  = 5
	crashPartitions = 3
	crashProducers  = 4
)

// writer is an idempotent producer that outlives the node, and sends again what got no answer.
type writer struct {
	id        int64
	partition int32
	sequence  int32
	rng       *rand.Rand
	unacked   []string
}

// history is one seed's run: a node that crashes again and again, and everything that clients were told.
type history struct {
	t       *testing.T
	rng     *rand.Rand
	disk    *memfs.FS
	config  broker.Config
	writers []*writer
	// wrap lets a test plant a bug under the node.
	wrap func(vfs.FS) vfs.FS

	mu sync.Mutex
	// told holds the value at each offset that was acknowledged or fetched.
	told    [crashPartitions]map[int64]string
	acked   [crashPartitions]int
	anomaly error
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{t: t, rng: rand.New(rand.NewPCG(seed, 3)), disk: memfs.New(), config: brokertest.Config()}
	h.wrap = func(disk vfs.FS) vfs.FS { return disk }
	// With even seeds the bucket is on the node's disk, and loses power with it.
	if seed%2 == 1 {
		bucket, _ := brokertest.NewBucket()
		h.config = brokertest.OriginConfig(bucket)
	}
	h.config.ArchiveInterval = 2 * time.Millisecond
	for i := range crashProducers {
		h.writers = append(h.writers, &writer{id: int64(1000 + i), partition: int32(i % crashPartitions), rng: rand.New(rand.NewPCG(seed, uint64(10+i)))})
	}
	for i := range h.told {
		h.told[i] = map[int64]string{}
	}
	return h
}

func (h *history) report(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.anomaly == nil {
		h.anomaly = err
	}
}

// check reports an error that the crash does not explain.
func (h *history) check(err error) (ok bool) {
	select {
	case <-h.disk.Crashed():
	default:
		if err != nil {
			h.report(err)
			h.disk.Crash()
		}
	}
	return err == nil
}

func (h *history) tell(partition int32, offset int64, value string) {
	h.mu.Lock()
	was, known := h.told[partition][offset]
	h.told[partition][offset] = value
	h.mu.Unlock()
	if known && was != value {
		h.report(fmt.Errorf("offset %d of partition %d held %.20q, then %.20q", offset, partition, was, value))
	}
}

func (h *history) send(c *brokertest.Client, w *writer) error {
	if w.unacked == nil {
		for i := range 1 + w.rng.Int32N(3) {
			w.unacked = append(w.unacked, fmt.Sprint(w.id, "/", w.sequence+i, strings.Repeat(".", w.rng.IntN(1<<(6+w.rng.IntN(11))))))
		}
	}
	offset, err := c.TryProduce(topic, w.partition, batchtest.Build(batchtest.Values(1, w.unacked...), batchtest.Producer(w.id, 0, w.sequence)))
	if err != nil {
		return fmt.Errorf("producer %d, sequence %d: %w", w.id, w.sequence, err)
	}
	for i, value := range w.unacked {
		h.tell(w.partition, offset+int64(i), value)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.acked[w.partition] += len(w.unacked)
	w.sequence, w.unacked = w.sequence+int32(len(w.unacked)), nil
	return nil
}

// fetch reads from somewhere in what clients were told, which must still be there.
func (h *history) fetch(c *brokertest.Client, rng *rand.Rand) error {
	partition := rng.Int32N(crashPartitions)
	h.mu.Lock()
	offset := int64(h.acked[partition])
	h.mu.Unlock()
	if rng.IntN(8) == 0 {
		offset = rng.Int64N(offset + 1)
	}
	records, _, err := c.TryFetch(topic, partition, offset)
	for _, r := range records {
		h.tell(partition, r.Offset, r.Value)
	}
	return err
}

func (h *history) start() (*brokertest.Node, bool) {
	h.config.FS = h.wrap(h.disk)
	node, err := brokertest.TryStart(h.t, h.config)
	if !h.check(err) {
		if !errors.Is(err, memfs.ErrCrashed) {
			h.report(err)
		}
		return nil, false
	}
	return node, true
}

func (h *history) create(c *brokertest.Client) {
	defer func() { _ = c.Close() }()
	if err := c.TryCreate(topic, crashPartitions); !errors.Is(err, kerr.TopicAlreadyExists) {
		h.check(err)
	}
}

// load returns when the crash has stopped every client.
func (h *history) load(node *brokertest.Node) {
	rng := rand.New(rand.NewPCG(h.rng.Uint64(), 0))
	steps := map[*brokertest.Client]func(*brokertest.Client) error{
		node.Dial(): func(c *brokertest.Client) error { return h.fetch(c, rng) },
	}
	for _, w := range h.writers {
		steps[node.Dial()] = func(c *brokertest.Client) error { return h.send(c, w) }
	}
	admin := node.Dial()
	var running sync.WaitGroup
	running.Go(func() {
		<-h.disk.Crashed()
		_ = node.Abandon()
	})
	h.create(admin)
	for c, step := range steps {
		running.Go(func() {
			defer func() { _ = c.Close() }()
			for ok := true; ok; {
				ok = h.check(step(c))
			}
		})
	}
	running.Wait()
}

// live runs the node under load until its disk crashes, which may be while it starts.
func (h *history) live() {
	h.disk.CrashAfter(h.rng.IntN(1 << (7 + h.rng.IntN(4))))
	if node, ok := h.start(); ok {
		h.load(node)
	}
	// A killed process leaves unsynced data for the next one to find, and for a later power loss to take.
	if h.rng.IntN(5) == 0 {
		h.disk = h.disk.Restart()
	} else {
		h.disk = h.disk.PowerCycle(h.rng)
	}
}

// expectAll checks that a node has each acknowledged record once, at the offset that was told, and nothing else.
func (h *history) expectAll(node *brokertest.Node) {
	c := node.Dial()
	defer func() { _ = c.Close() }()
	for partition := range int32(crashPartitions) {
		values, err := c.TryReadAll(topic, partition)
		for offset, value := range values {
			h.tell(partition, int64(offset), value)
		}
		if err != nil || len(values) != h.acked[partition] || len(values) != len(h.told[partition]) {
			h.report(fmt.Errorf("partition %d has %d records of %d acknowledged: %w", partition, len(values), h.acked[partition], err))
		}
	}
}

// finish checks the node once more, and then a read replica. It reports whether the hot tier had been trimmed.
func (h *history) finish() (trimmed bool) {
	node, ok := h.start()
	if !ok {
		return false
	}
	h.create(node.Dial())
	c := node.Dial()
	defer func() { _ = c.Close() }()
	for _, w := range h.writers {
		h.check(h.send(c, w))
	}
	if h.expectAll(node); h.anomaly != nil {
		_ = node.Abandon()
		return false
	}
	trimmed = c.ListOffset(topic, 0, earliestLocal).Offset > 0
	node.Shutdown()
	config := h.config
	config.DataDir, config.Bucket, config.Follow = "/replica", "", node.Info().Bucket
	if replica, err := brokertest.TryStart(h.t, config); h.check(err) {
		h.expectAll(replica)
		replica.Shutdown()
	}
	return trimmed
}

func (h *history) run() (trimmed bool) {
	for range crashesPerSeed {
		if h.live(); h.anomaly != nil {
			return false
		}
	}
	return h.finish()
}

// A seed fixes the load, the crash points and what each crash loses. Goroutines still interleave freely.
func TestNoAcknowledgedRecordIsLostInSeededCrashes(t *testing.T) {
	var records, trims atomic.Int64
	var running sync.WaitGroup
	seeds := uint64((*crashes + crashesPerSeed - 1) / crashesPerSeed)
	const workers = 4
	for worker := range uint64(workers) {
		running.Go(func() {
			for seed := *firstSeed + worker; seed < *firstSeed+seeds && !t.Failed(); seed += workers {
				h := newHistory(t, seed)
				if h.run() {
					trims.Add(1)
				}
				if h.anomaly != nil {
					t.Errorf("seed %d: %v", seed, h.anomaly)
				}
				records.Add(int64(h.acked[0] + h.acked[1] + h.acked[2]))
			}
		})
	}
	running.Wait()
	t.Logf("%d crashes from seed %d: %d acknowledged records; %d of %d runs had trimmed their hot tier",
		seeds*crashesPerSeed, *firstSeed, records.Load(), trims.Load(), seeds)
	if trims.Load() == 0 && seeds >= 100 {
		t.Error("no run got as far as a trim")
	}
}

// forgetful is a disk that skips the syncs of shards' logs.
type forgetful struct{ vfs.FS }

type unsynced struct{ vfs.File }

func (unsynced) Sync() error { return nil }

func (f forgetful) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := f.FS.Open(path, mode)
	if err == nil && strings.Contains(path, "shard-") && strings.HasSuffix(path, ".log") {
		file = unsynced{file}
	}
	return file, err
}

func TestCrashTestCatchesAnAcknowledgementBeforeTheSync(t *testing.T) {
	caught := slices.ContainsFunc([]uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, func(seed uint64) bool {
		h := newHistory(t, seed)
		h.wrap = func(disk vfs.FS) vfs.FS { return forgetful{disk} }
		h.run()
		return h.anomaly != nil
	})
	if !caught {
		t.Fatal("the planted bug went unnoticed")
	}
}
