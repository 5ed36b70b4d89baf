package broker

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"shadowlog/broker/shard"
	"shadowlog/remote"
)

// meter registers metrics that are read when they are scraped. No label holds a user's text.
type meter struct {
	registry prometheus.Registerer
	labels   prometheus.Labels
}

func (m meter) opts(name, help string) prometheus.Opts {
	return prometheus.Opts{Namespace: "shadowlog", Name: name, Help: help, ConstLabels: m.labels}
}

func (m meter) gauge(name, help string, value func() float64) {
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts(m.opts(name, help)), value)
}

func (m meter) counter(name, help string, value func() float64) {
	promauto.With(m.registry).NewCounterFunc(prometheus.CounterOpts(m.opts(name, help)), value)
}

func load(count *atomic.Int64) func() float64 { return func() float64 { return float64(count.Load()) } }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return time.Since(t).Seconds()
}

func (n *Node) registerMetrics() {
	n.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	node := meter{registry: n.registry}
	node.counter("disk_syncs_total", "Syncs of files and folders, a file bucket's included.", load(&n.disk.Syncs))
	node.counter("disk_written_bytes_total", "Bytes written to logs, snapshots and a file bucket.", load(&n.disk.BytesWritten))
	node.gauge("cache_bytes", "Size of the disk cache.", func() float64 { return float64(n.reader.CacheBytes()) })
	node.gauge("topics", "Topics served.", func() float64 { return float64(len(n.directory.Topics().ByName)) })
	for tier, count := range map[string]*atomic.Int64{"hot": &n.reader.HotBytes, "cold": &n.reader.ColdBytes} {
		meter{n.registry, prometheus.Labels{"tier": tier}}.
			counter("read_bytes_total", "Bytes of batches read from the log (hot), or the cache and the bucket (cold).", load(count))
	}
	for i, s := range n.directory.Shards {
		meter{n.registry, prometheus.Labels{"shard": strconv.Itoa(i + 1)}}.shard(s)
	}
	node.bucket("own", n.bucket.Metered)
	if follower := n.directory.Follower; follower != nil {
		node.bucket("origin", n.origin.Metered)
		started := time.Now()
		node.gauge("follow_age_seconds", "Time since the origin's bucket was last read to its end.", func() float64 {
			if last := follower.LastSucceeded(); !last.IsZero() {
				return secondsSince(last)
			}
			return secondsSince(started)
		})
	}
}

func (m meter) shard(s *shard.Shard) {
	m.gauge("partitions", "Partitions in the shard.", func() float64 { return float64(s.Stats().Partitions) })
	m.gauge("log_bytes", "Size of the shard's part of the hot tier.", func() float64 { return float64(s.Stats().LogBytes) })
	m.counter("log_written_bytes_total", "Bytes appended to the log.", func() float64 { return float64(s.Stats().LogWritten) })
	m.gauge("log_direct_io", "1 if the log bypasses the page cache.", func() float64 { return oneIf(s.Stats().Direct) })
	m.gauge("log_disk_full", "1 while produce is refused for lack of disk.", func() float64 { return oneIf(s.Stats().Full) })
	m.gauge("unarchived_bytes", "Bytes of batches that are not in the bucket yet.", func() float64 { return float64(s.Stats().UnarchivedBytes) })
	m.gauge("archive_lag_seconds", "Age of the oldest batch that is not in the bucket yet.",
		func() float64 { return secondsSince(s.Stats().OldestUnarchived) })
}

func (m meter) bucket(name string, store *remote.Metered) {
	for op, use := range map[string]*remote.Usage{"put": &store.Puts, "get": &store.Gets, "range": &store.Ranges, "list": &store.Lists} {
		m.labels = prometheus.Labels{"bucket": name, "op": op}
		m.counter("bucket_requests_total", "Requests to the bucket.", load(&use.Requests))
		m.counter("bucket_failures_total", "Requests to the bucket that failed.", load(&use.Failures))
		m.counter("bucket_bytes_total", "Bytes sent to or asked of the bucket.", load(&use.Bytes))
	}
}
