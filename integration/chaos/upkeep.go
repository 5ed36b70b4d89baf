package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"shadowlog/integration/chaos/cluster"
	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
	"shadowlog/internal/wake"
)

const (
	scrapeEvery = 500 * time.Millisecond

	damagedExtents = "shadowlog_damaged_extents"
	rewrittenBytes = "shadowlog_rewritten_bytes_total"
	scrubbedBytes  = "shadowlog_scrubbed_bytes_total"
)

// watch scrapes each node on a goroutine of its own, since a paused node holds a scrape up.
type watch struct {
	cancel   context.CancelFunc
	scraping sync.WaitGroup

	mu sync.Mutex
	// totals add up counters over nodes and restarts. They lack what a process did after its last scrape.
	totals map[string]int
}

func startWatch(c *cluster.Cluster, clients *load.Load) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{cancel: cancel, totals: map[string]int{}}
	for _, n := range slices.Concat(c.Nodes, []*cluster.Node{c.Replica, c.FreshReplica}) {
		w.scraping.Go(func() {
			var before map[string]float64
			for wake.Sleep(ctx, scrapeEvery) {
				now, err := n.Metrics()
				if err != nil {
					continue // it is down, or paused
				}
				if now[damagedExtents] > before[damagedExtents] {
					clients.Incident(history.Damaged, fmt.Sprintf("%s has %s %v", n, damagedExtents, now[damagedExtents]))
				}
				w.add(before, now)
				before = now
			}
		})
	}
	return w
}

func (w *watch) add(before, now map[string]float64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range []string{rewrittenBytes, scrubbedBytes} {
		if w.totals[name] += int(now[name]); now[name] >= before[name] { // else it has restarted
			w.totals[name] -= int(before[name])
		}
	}
}

func (w *watch) stop() {
	w.cancel()
	w.scraping.Wait()
}

func (r *run) awaitUpkeep(patience time.Duration) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && !r.troubled(); time.Sleep(scrapeEvery) {
		if r.cluster.Bucket.Counts().PagesWritten > 0 && r.load.StartsMoved() {
			return
		}
	}
}

// Tally is how much of one kind of upkeep a run had. A run with none has not tested it.
type Tally struct {
	Count int
	What  string
}

func (r *run) upkeep() []Tally {
	var expired, capped, compacted int
	for _, pass := range r.history.Passes {
		switch policy := r.history.Policies[pass.Partition]; {
		case pass.Site != history.Cluster || pass.Role != history.Final:
		case policy.Compacted:
			compacted += int(pass.Reached) - len(pass.Offsets())
		case policy.Time > 0:
			expired += int(pass.From)
		default:
			capped += int(pass.From)
		}
	}
	objects := r.cluster.Bucket.Counts()
	return []Tally{
		{r.watch.totals[rewrittenBytes], "bytes rewritten by merging, purging and compaction"},
		{r.watch.totals[scrubbedBytes], "bytes scrubbed"},
		{objects.PagesWritten, "index pages written"},
		{objects.SegmentsDeleted, "segments deleted"},
		{objects.OthersDeleted, "manifests, checkpoints and pages deleted"},
		{expired, "records removed by retention.ms"},
		{capped, "records removed by retention.bytes"},
		{compacted, "records removed by compaction"},
	}
}
