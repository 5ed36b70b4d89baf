package harness_test

import (
	"net/http"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

func TestNodeServesOnThePortsThatItPrintsAndStopsCleanly(t *testing.T) {
	node := harness.Start(t)
	if status, body, err := brokertest.Get(t.Context(), node.HTTP, "/ready"); status != http.StatusOK {
		t.Fatalf("/ready gave %d %q, %v", status, body, err)
	}
	client := node.Dial()
	client.Create("demo", 1)
	client.Produce("demo", 0, "a", "b")
	if got := node.Metric("shadowlog_produced_records_total"); got != 2 {
		t.Errorf("the node counted %v records, want 2", got)
	}
	node.Stop()
}
