package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
)

// BenchmarkProxy has one client and a node in one process, with records of 1 KiB in the binary format.
func BenchmarkProxy(b *testing.B) {
	config := brokertest.Config()
	config.HotSize = 1 << 30
	n := brokertest.Start(b, config)
	n.Dial().Create("events", 1)
	c, value := clientOf(b, n), strings.Repeat("x", 1024)
	for name, count := range map[string]int{"produce 1": 1, "produce 500": 500} {
		body := binaryBody(slices.Repeat([]string{value}, count)...)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if a, err := c.try("POST /topics/events", strings.NewReader(body)); err != nil || strings.Count(a.body, `"error":null`) != count {
					b.Fatalf("got %.200s, %v", a.body, err)
				}
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "records/s")
		})
	}
	for range 20 {
		c.produce("/topics/events", binaryBody(slices.Repeat([]string{value}, 500)...))
	}
	b.Run("consume", func(b *testing.B) {
		in, records := c.instance("g", automatic).assigned(), 0
		for b.Loop() {
			a, err := in.try("GET /records?timeout=0", nil)
			if err != nil || a.status != 200 {
				b.Fatalf("got %.200s, %v", a.body, err)
			}
			if records += strings.Count(a.body, "{"); a.body == "[]" {
				in.expect("POST /positions/beginning", first, 204)
			}
		}
		b.ReportMetric(float64(records)/b.Elapsed().Seconds(), "records/s")
	})
}
