package broker

import (
	"cmp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"shadowlog/broker/certs"
	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/host"
	"shadowlog/broker/origins"
	"shadowlog/broker/shard"
	"shadowlog/broker/transform"
	"shadowlog/internal/release"
	"shadowlog/remote"
	"shadowlog/tiering"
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
	meter{n.registry, prometheus.Labels{"version": release.Version()}}.gauge("build_info", "Always 1.", func() float64 { return 1 })
	node.gauge("disk_free_bytes", "Free space on the data directory's disk.", func() float64 { return float64(n.diskFree()) })
	node.gauge("disk_reserve_bytes", "The free space below which produce is refused.", func() float64 { return float64(n.budget.reserve) })
	node.gauge("cache_bytes", "Size of the disk cache.", func() float64 { return float64(n.reader.CacheBytes()) })
	node.gauge("memory_limit_bytes", "What the node keeps its memory within.", func() float64 { return float64(n.memory.total) })
	node.gauge("kafka_connections_limit", "The most client connections that the node takes.", func() float64 { return float64(n.memory.connections) })
	for name, store := range map[string]*certs.Store{"clients": n.clientCerts, "nodes": n.nodeCerts} {
		if store != nil {
			meter{n.registry, prometheus.Labels{"for": name}}.
				gauge("certificate_expiry_seconds", "Time left on the node's certificate for `clients` or for `nodes`.", func() float64 { return time.Until(store.Expires()).Seconds() })
		}
	}
	node.gauge("topics", "Topics served.", func() float64 { return float64(len(n.directory.Topics().ByName)) })
	for tier, count := range map[string]*atomic.Int64{"hot": &n.reader.HotBytes, "cold": &n.reader.ColdBytes} {
		meter{n.registry, prometheus.Labels{"tier": tier}}.
			counter("read_bytes_total", "Bytes of batches read from the log (hot), or the cache and the bucket (cold).", load(count))
	}
	n.registry.MustRegister(shardCollector{n.directory.Host})
	node.cluster(&n.directory)
	node.counter("rewritten_bytes_total", "Bytes of segments written by merging, compaction, purging and repair.", load(&n.archiver.Rewritten))
	node.counter("scrubbed_bytes_total", "Bytes read back from the bucket and checked.", load(&n.archiver.Scrubbed))
	node.counter("repaired_extents_total", "Damaged or missing extents that were taken from the hot tier.", load(&n.archiver.Repaired))
	node.gauge("damaged_extents", "Extents and pages that could be neither read nor repaired.", load(&n.archiver.Damaged))
	node.bucket("own", n.bucket.Use)
	node.bucket("origin", &n.directory.Origins.Use)
	n.registry.MustRegister(originCollector{n.directory.Origins, time.Now()})
	started := time.Now()
	node.gauge("restore_point_age_seconds", "Age of the newest restore point, or 0 if no transactions need any.", func() float64 {
		c := n.directory.Controller
		if !c.View().NeedsPoints() {
			return 0
		}
		return secondsSince(time.UnixMilli(cmp.Or(c.Point().Time, started.UnixMilli())))
	})
}

func (m meter) transforms(s *transform.Service) {
	for outcome, count := range map[string]*atomic.Int64{"in": &s.Totals.In, "out": &s.Totals.Out, "dead_lettered": &s.Totals.DeadLettered, "rejected": &s.Totals.Rejected} {
		meter{m.registry, prometheus.Labels{"kind": outcome}}.
			counter("transform_records_total", "Records that transforms have taken `in`, put `out`, `dead_lettered`, or `rejected` inline.", load(count))
	}
	m.gauge("transform_lag_records", "Committed offsets that this node's derived transforms have yet to read.", func() float64 { p, _ := s.Local(); return float64(p.Lag) })
	m.gauge("transform_stopped_partitions", "Partitions in which a transform has stopped at a record.", func() float64 { p, _ := s.Local(); return float64(p.Stopped) })
	m.gauge("transforms_retrying", "Transforms whose last try to read or commit has failed.", func() float64 { _, count := s.Local(); return float64(count) })
}

func perOrigin(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("shadowlog_"+name, help, append([]string{"origin"}, labels...), nil)
}

var (
	lagSeconds = perOrigin("replica_lag_seconds", "Bound on the age of the origin's records that cannot be read here yet.")
	lagRecords = perOrigin("replica_lag_records", "Records that the origin had at its last pulse, and that cannot be read here yet.")
	activity   = perOrigin("replica_origin_state", "1 for what the origin is: active, idle, silent or unreachable.", "state")
	followAge  = perOrigin("follow_age_seconds", "Time since the origin's bucket was last read to its end.")
)

// originCollector labels an origin with a hash of its URL, which is a user's text.
type originCollector struct {
	set     *origins.Set
	started time.Time
}

func (originCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagSeconds, lagRecords, activity, followAge} {
		out <- desc
	}
}

func (c originCollector) Collect(out chan<- prometheus.Metric) {
	for _, o := range c.set.All() {
		status, label := o.Status(time.Now()), o.Label()
		out <- prometheus.MustNewConstMetric(lagSeconds, gauge, status.Lag.Seconds(), label)
		out <- prometheus.MustNewConstMetric(lagRecords, gauge, float64(status.Records), label)
		out <- prometheus.MustNewConstMetric(followAge, gauge, secondsSince(cmp.Or(status.Polled, c.started)), label)
		for _, state := range []tiering.Activity{tiering.Active, tiering.Idle, tiering.Silent, tiering.Unreachable} {
			out <- prometheus.MustNewConstMetric(activity, gauge, oneIf(state == status.Activity), label, string(state))
		}
	}
}

type shardMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(shard.Stats) float64
}

func perShard(kind prometheus.ValueType, name, help string, value func(shard.Stats) float64) shardMetric {
	return shardMetric{prometheus.NewDesc("shadowlog_"+name, help, []string{"shard"}, nil), kind, value}
}

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

var shardMetrics = []shardMetric{
	perShard(gauge, "partitions", "Partitions in the shard.", func(s shard.Stats) float64 { return float64(s.Partitions) }),
	perShard(gauge, "shard_leader", "1 if this node leads the shard.", func(s shard.Stats) float64 { return oneIf(s.Leads) }),
	perShard(gauge, "log_bytes", "Size of the shard's part of the hot tier.", func(s shard.Stats) float64 { return float64(s.LogBytes) }),
	perShard(counter, "log_written_bytes_total", "Bytes appended to the log.", func(s shard.Stats) float64 { return float64(s.LogWritten) }),
	perShard(gauge, "log_direct_io", "0 if the file system has no direct I/O, and writes are buffered and synced.", func(s shard.Stats) float64 { return oneIf(s.Direct) }),
	perShard(gauge, "log_disk_full", "1 while the disk is down to its reserve.", func(s shard.Stats) float64 { return oneIf(s.Full) }),
	perShard(gauge, "unarchived_bytes", "Bytes of batches that are not in the bucket yet.", func(s shard.Stats) float64 { return float64(s.UnarchivedBytes) }),
	perShard(gauge, "garbage_objects", "Objects that wait to be deleted from the bucket.", func(s shard.Stats) float64 { return float64(s.Garbage) }),
	perShard(gauge, "loose_segments", "Segments that merging has yet to settle.", func(s shard.Stats) float64 { return float64(s.Loose) }),
	perShard(gauge, "archive_lag_seconds", "Age of the oldest batch that is not in the bucket yet.",
		func(s shard.Stats) float64 { return secondsSince(s.OldestUnarchived) }),
}

var archivedBytes = prometheus.NewDesc("shadowlog_archived_bytes", "Bytes of batches that the shard has in the bucket. Each replica reports the same.", []string{"shard"}, nil)

// shardCollector reports on whichever shards the node has at each scrape.
type shardCollector struct{ host *host.Host }

func (shardCollector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range shardMetrics {
		out <- m.desc
	}
	out <- archivedBytes
}

func (c shardCollector) Collect(out chan<- prometheus.Metric) {
	for id, s := range c.host.Shards() {
		stats := s.Stats()
		for _, m := range shardMetrics {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(stats), strconv.Itoa(int(id)))
		}
		out <- prometheus.MustNewConstMetric(archivedBytes, gauge, float64(s.ArchivedBytes()), strconv.Itoa(int(id)))
	}
}

func (m meter) cluster(d *directory.Directory) {
	shards := func(counts func(directory.Route) bool) func() float64 {
		return func() (n float64) {
			nodes := d.Map()
			for id := range nodes.Shards {
				n += oneIf(counts(nodes.ShardRoute(id)))
			}
			return n
		}
	}
	m.gauge("nodes_down", "Members that this node does not hear from.", func() float64 { nodes := d.Map(); return float64(len(nodes.Nodes) - len(nodes.Up)) })
	m.gauge("shards_without_leader", "Shards with no leader that this node knows of.", shards(func(r directory.Route) bool { return r.Leader == cluster.NoLeader }))
	m.gauge("shards_under_replicated", "Shards with a replica that is not in sync.", shards(func(r directory.Route) bool { return len(r.InSync) < len(r.Replicas) }))
	m.gauge("partitions_moving", "Partitions that are being handed over.", func() (n float64) {
		for _, p := range d.Controller.View().Placements() {
			n += oneIf(p.Moving())
		}
		return n
	})
}

func (m meter) bucket(name string, store *remote.Use) {
	for op, use := range map[string]*remote.Usage{"put": &store.Puts, "get": &store.Gets, "range": &store.Ranges, "list": &store.Lists, "delete": &store.Deletes, "copy": &store.Copies} {
		m.labels = prometheus.Labels{"bucket": name, "op": op}
		m.counter("bucket_requests_total", "Requests to the `own` bucket or an `origin`: `put`, `get`, `range`, `list`, `delete` or `copy`. The SDK's retries count as one.", load(&use.Requests))
		m.counter("bucket_failures_total", "Requests to the bucket that failed.", load(&use.Failures))
		m.counter("bucket_bytes_total", "Bytes sent to or asked of the bucket.", load(&use.Bytes))
	}
}
