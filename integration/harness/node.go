// Package harness runs the built binary from outside, for tests, benchmarks and the demo. It needs only Go.
//
// Nodes listen on free loopback ports. Each process has one goroutine, which ends when the process does.
package harness

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
)

// Node is a running `shadowlog start` that belongs to a test.
type Node struct {
	*Server
	t testing.TB
}

// Start runs a node with a new data directory, unless args give --data-dir. The node is killed when the test ends.
func Start(t testing.TB, args ...string) *Node {
	t.Helper()
	server, err := Launch(t.Context(), Binary(t), t.TempDir(), args...)
	if err != nil {
		t.Fatal(err)
	}
	return adopt(t, server)
}

func adopt(t testing.TB, server *Server) *Node {
	t.Cleanup(func() {
		if server.Kill(); t.Failed() {
			t.Logf("log of the node at %s, process %d:\n%s", server.Kafka, server.PID, server.Stderr())
		}
	})
	return &Node{Server: server, t: t}
}

// Stop sends SIGTERM, and fails the test unless the node exits with code 0.
func (n *Node) Stop() {
	n.t.Helper()
	if err := n.Terminate(); err != nil {
		n.t.Fatal(err)
	}
}

// Dial connects to the node until the test ends.
func (n *Node) Dial() *brokertest.Client {
	n.t.Helper()
	return brokertest.Dial(n.t, n.Kafka)
}

// Metric adds up the node's series that have this name and every one of these labels, such as op="put".
func (n *Node) Metric(name string, labels ...string) float64 {
	n.t.Helper()
	return brokertest.Metric(n.t, n.HTTP, name, labels...)
}

// List is the node's answer to GET /v1/nodes.
func (n *Node) List() (nodes admin.Nodes) {
	n.t.Helper()
	_, body, err := brokertest.Get(n.t.Context(), n.HTTP, "/v1/nodes")
	if err = errors.Join(err, json.Unmarshal([]byte(body), &nodes)); err != nil {
		n.t.Fatal(err)
	}
	return nodes
}

// AwaitReady waits until /ready says so.
func (n *Node) AwaitReady() {
	n.t.Helper()
	brokertest.Eventually(n.t, "the node is ready", func() bool {
		status, _, _ := brokertest.Get(n.t.Context(), n.HTTP, "/ready")
		return status == http.StatusOK
	})
}

// AwaitArchived waits until every acknowledged record is in a published manifest.
func (n *Node) AwaitArchived() {
	n.t.Helper()
	brokertest.Eventually(n.t, "everything is archived", func() bool {
		if n.Metric("shadowlog_unarchived_bytes") == 0 {
			return true
		}
		time.Sleep(100 * time.Millisecond) // scrapes without a pause would count in a benchmark's CPU time
		return false
	})
}
