package kafka

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	dto "github.com/prometheus/client_model/go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/limit"
	"shadowlog/broker/quota"
)

// Why a connection is dropped.
const droppedForConnections, droppedForMemory = "connections", "memory"

// LatencyBounds are the upper bounds of the request histogram's buckets, in seconds.
var LatencyBounds = prometheus.ExponentialBuckets(0.00025, 2, 18)

// Produced returns the bytes that have been acknowledged, and how many Produce requests were answered within each of
// LatencyBounds. One more count has them all.
func (s *Server) Produced() (bytes float64, within []uint64) {
	var counter, histogram dto.Metric
	// Neither can fail.
	_ = s.metrics.producedBytes.Write(&counter)
	_ = s.apis[kmsg.Produce.Int16()].seconds.(prometheus.Metric).Write(&histogram)
	for _, bucket := range histogram.GetHistogram().GetBucket() {
		within = append(within, bucket.GetCumulativeCount())
	}
	return counter.GetCounter().GetValue(), append(within, histogram.GetHistogram().GetSampleCount())
}

type metrics struct {
	dropped, throttled             *prometheus.CounterVec
	connections                    prometheus.Gauge
	requests                       *prometheus.HistogramVec
	errors                         *prometheus.CounterVec
	producedBytes, producedRecords prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, sessions func() float64, memory *limit.Memory) *metrics {
	in := promauto.With(registry)
	in.NewGaugeFunc(prometheus.GaugeOpts{Name: "shadowlog_kafka_fetch_sessions", Help: "Fetch sessions in the cache."}, sessions)
	in.NewGaugeFunc(prometheus.GaugeOpts{Name: "shadowlog_kafka_memory_bytes", Help: "Memory counted for requests and replies."}, func() float64 { return float64(memory.Used()) })
	m := &metrics{
		dropped:     in.NewCounterVec(prometheus.CounterOpts{Name: "shadowlog_kafka_dropped_connections_total", Help: "Connections refused for lack of `connections`, or closed for lack of `memory`."}, []string{"limit"}),
		throttled:   in.NewCounterVec(prometheus.CounterOpts{Name: "shadowlog_kafka_throttled_seconds_total", Help: "Time that clients were told to wait."}, []string{"quota"}),
		connections: in.NewGauge(prometheus.GaugeOpts{Name: "shadowlog_kafka_connections", Help: "Open client connections."}),
		requests: in.NewHistogramVec(prometheus.HistogramOpts{
			Name: "shadowlog_kafka_request_seconds", Help: "Time from reading a request to having its reply, by API.",
			Buckets: LatencyBounds,
		}, []string{"api"}),
		errors: in.NewCounterVec(prometheus.CounterOpts{
			Name: "shadowlog_kafka_partition_errors_total", Help: "Partitions that got an error from Produce or Fetch.",
		}, []string{"api", "error"}),
		producedBytes:   in.NewCounter(prometheus.CounterOpts{Name: "shadowlog_produced_bytes_total", Help: "Bytes of acknowledged batches."}),
		producedRecords: in.NewCounter(prometheus.CounterOpts{Name: "shadowlog_produced_records_total", Help: "Acknowledged records."}),
	}
	// A series that starts at 0 shows its first rise.
	m.dropped.WithLabelValues(droppedForConnections)
	m.dropped.WithLabelValues(droppedForMemory)
	for _, key := range quota.Keys {
		m.throttled.WithLabelValues(key)
	}
	return m
}
