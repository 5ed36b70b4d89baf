package cluster

import (
	"net/http"
	"strconv"
	"strings"
)

// Metrics returns a node's samples by name. Unlike its other methods, any goroutine may call it.
func (n *Node) Metrics() (map[string]float64, error) {
	body, err := n.call(http.MethodGet, "/metrics")
	samples := map[string]float64{}
	for line := range strings.Lines(string(body)) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			samples[name] = value
		}
	}
	return samples, err
}
