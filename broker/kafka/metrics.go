package kafka

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	connections                    prometheus.Gauge
	requests                       *prometheus.HistogramVec
	errors                         *prometheus.CounterVec
	producedBytes, producedRecords prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, sessions func() float64) *metrics {
	in := promauto.With(registry)
	in.NewGaugeFunc(prometheus.GaugeOpts{Name: "shadowlog_kafka_fetch_sessions", Help: "Fetch sessions in the cache."}, sessions)
	return &metrics{
		connections: in.NewGauge(prometheus.GaugeOpts{Name: "shadowlog_kafka_connections", Help: "Open client connections."}),
		requests: in.NewHistogramVec(prometheus.HistogramOpts{
			Name: "shadowlog_kafka_request_seconds", Help: "Time from reading a request to having its reply, by API.",
			Buckets: prometheus.ExponentialBuckets(0.000125, 4, 10),
		}, []string{"api"}),
		errors: in.NewCounterVec(prometheus.CounterOpts{
			Name: "shadowlog_kafka_partition_errors_total", Help: "Partitions that got an error from Produce or Fetch.",
		}, []string{"api", "error"}),
		producedBytes:   in.NewCounter(prometheus.CounterOpts{Name: "shadowlog_produced_bytes_total", Help: "Bytes of acknowledged batches."}),
		producedRecords: in.NewCounter(prometheus.CounterOpts{Name: "shadowlog_produced_records_total", Help: "Acknowledged records."}),
	}
}
