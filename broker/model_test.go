package broker_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

var modelSeeds = flag.Uint64("models", 4, "seeds of the model test, from -seed on")

const modelPartitions = 3

// plainLog is what a partition would hold if nothing were ever removed.
type plainLog struct {
	records []batchtest.Record
	start   int64
}

// newest maps each key to the offset of its last record.
func (l *plainLog) newest() map[string]int64 {
	offsets := map[string]int64{}
	for _, r := range l.records {
		offsets[r.Key] = r.Offset
	}
	return offsets
}

// admits checks records against the log. Only compaction may leave one out, and only one that a later record has
// replaced, or a tombstone. Once it has finished, it must have left out all of those.
func (l *plainLog) admits(got []batchtest.Record, start int64, compacted, finished bool) error {
	if start != l.start {
		return fmt.Errorf("it starts at %d, not %d", start, l.start)
	}
	newest := l.newest()
	for _, want := range l.records[l.start:] {
		removable := compacted && (newest[want.Key] != want.Offset || want.Tombstone)
		switch present := len(got) > 0 && got[0].Offset == want.Offset; {
		case present && got[0] != want:
			return fmt.Errorf("offset %d holds %.60v, not %.60v", want.Offset, got[0], want)
		case present && removable && finished, !present && !removable:
			return fmt.Errorf("offset %d: present %v, removable %v", want.Offset, present, removable)
		case present:
			got = got[1:]
		}
	}
	if len(got) > 0 {
		return fmt.Errorf("offset %d was never written, or is out of order", got[0].Offset)
	}
	return nil
}

// model drives two nodes and a read replica, beside plain logs.
type model struct {
	t       *testing.T
	rng     *rand.Rand
	cluster *brokertest.Cluster
	replica *brokertest.Client
	logs    map[string]*[modelPartitions]plainLog
}

var modelTopics = map[string][]string{
	"plain":     nil,
	"compacted": {"cleanup.policy", "compact,delete", "segment.ms", "1", "min.cleanable.dirty.ratio", "0", "delete.retention.ms", "50"},
}

func (m *model) create(name string) {
	m.cluster.Create(name, modelPartitions, modelTopics[name]...)
	m.logs[name] = new([modelPartitions]plainLog)
}

func (m *model) produce(name string, partition int32) {
	log := &m.logs[name][partition]
	records := make([]batchtest.Record, 1+m.rng.IntN(5))
	for i := range records {
		r := batchtest.Record{Offset: int64(len(log.records) + i), Time: 1 + m.rng.Int64N(1000), Key: fmt.Sprint(m.rng.IntN(1 << (3 + 3*partition)))}
		if r.Tombstone = m.rng.IntN(8) == 0; !r.Tombstone {
			r.Value = fmt.Sprint("<", name, r.Offset, ">", strings.Repeat(".", m.rng.IntN(1<<(5+m.rng.IntN(9)))))
		}
		records[i] = r
	}
	codec := []kgo.CompressionCodec{kgo.NoCompression(), kgo.NoCompression(), kgo.NoCompression(), kgo.Lz4Compression(), kgo.SnappyCompression()}[m.rng.IntN(5)]
	// Each partition has one producer, so that a retry during a hand-over is stored once.
	batch := batchtest.Build(records, batchtest.Producer(1<<30, 0, int32(len(log.records))), batchtest.Compressed(codec))
	m.cluster.AtLeader(name, partition, func(c *brokertest.Client) error { _, err := c.TryProduce(name, partition, batch); return err })
	log.records = append(log.records, records...)
}

func (m *model) check(name string, partition int32) {
	m.t.Helper()
	m.cluster.AtLeader(name, partition, func(c *brokertest.Client) error {
		got, start, err := scan(c, name, partition)
		if errors.Is(err, kerr.CorruptMessage) {
			return errors.New(err.Error()) // which is retriable, and must not be retried
		} else if err != nil {
			return err
		}
		return m.logs[name][partition].admits(got, start, name == "compacted", false)
	})
}

func (m *model) step() {
	name, partition := []string{"plain", "compacted"}[m.rng.IntN(2)], m.rng.Int32N(modelPartitions)
	log := &m.logs[name][partition]
	switch n := m.rng.IntN(1000); {
	case n < 880:
		m.produce(name, min(partition, m.rng.Int32N(modelPartitions)))
		time.Sleep(time.Duration(m.rng.IntN(4)) * time.Millisecond)
	case n < 950:
		m.check(name, partition)
	case n < 975:
		log.start += m.rng.Int64N(1 + (int64(len(log.records))-log.start)/3)
		m.cluster.AtLeader(name, partition, func(c *brokertest.Client) error { return deleteRecords(c, name, partition, log.start) })
	case n < 992:
		if err := m.cluster.Any().Dial().Reassign(name, partition, m.rng.Int32N(2)); err != nil {
			m.t.Fatal(err)
		}
	case n < 998:
		if id := m.rng.Int32N(2); n%2 == 0 {
			m.cluster.Crash(id)
			m.cluster.Start(id)
		} else {
			m.cluster.Shutdown(id)
			m.cluster.Start(id)
		}
		m.cluster.AwaitHealthy(2)
	default:
		m.cluster.Any().Dial().Delete(name)
		m.create(name)
	}
}

// finish waits until the origin and the replica have just what they should.
func (m *model) finish() {
	for name, logs := range m.logs {
		for partition := range int32(modelPartitions) {
			m.check(name, partition)
			var err error
			for deadline := time.Now().Add(brokertest.Patience); ; time.Sleep(10 * time.Millisecond) {
				var got []batchtest.Record
				var start int64
				if got, start, err = scan(m.replica, name, partition); err == nil {
					err = logs[partition].admits(got, start, name == "compacted", true)
				}
				if err == nil || time.Now().After(deadline) {
					break
				}
			}
			if err != nil {
				m.t.Fatalf("%s-%d on the read replica: %v", name, partition, err)
			}
		}
	}
}

func TestUpkeepAgreesWithAPlainLog(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c := brokertest.StartCluster(t, 2, func(_ int32, c *broker.Config) {
				brokertest.Eager(c)
				c.ArchiveInterval, c.Upkeep.SettleSize, c.Upkeep.ScrubRate, c.Upkeep.ScrubPause = 2*time.Millisecond, 256, 1<<28, 100*time.Millisecond
			})
			m := &model{t: t, rng: rand.New(rand.NewPCG(seed, 4)), cluster: c, logs: map[string]*[modelPartitions]plainLog{}}
			m.replica = brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket)).Dial()
			m.create("plain")
			m.create("compacted")
			for range 1200 {
				m.step()
			}
			m.finish()
			pages := len(files(c.Store, "/", "pages/"))
			for name := range m.logs {
				c.Any().Dial().Delete(name)
			}
			brokertest.Eventually(t, "no segment or page is left", func() bool { return len(files(c.Store, "/", "segments/"))+len(files(c.Store, "/", "pages/")) == 0 })
			if t.Logf("it ended with %d pages", pages); slices.ContainsFunc(c.Nodes, func(n *brokertest.Node) bool { return strings.Contains(n.Log(), "level=ERROR") }) {
				t.Fatal("a node logged an error")
			}
		})
	}
}
