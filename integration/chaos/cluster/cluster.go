// Package cluster is the processes of a run: the nodes, the read replicas, and what an operator asks of them.
//
// Each process has one goroutine, which records its exit. The test's cleanup kills them all and waits.
package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/chaos/bucket"
	"shadowlog/integration/chaos/disk"
	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
	"shadowlog/integration/chaos/network"
	"shadowlog/integration/harness"
)

// The cluster starts with its Founders, and never has fewer nodes than that or more than MaxNodes.
const (
	Founders = 3
	MaxNodes = 5
)

// Racks are given to the nodes in turn.
var Racks = []string{"a", "b", "c"}

// ErrStuck means that the product did not do something in time.
var ErrStuck = errors.New("ran out of patience")

// Sizes and times are small, so that seals, trims, snapshots, balancing, replacing and upkeep all happen between faults.
var everyNode = []string{
	"--shards", "2", "--hot-size", "1MiB", "--cache-size", "8MiB", "--disk-reserve", "16MiB", "--auto-create-topics=false",
	"--archive-interval", "700ms", "--follow-interval", "200ms", "--shutdown-timeout", "3s",
	"--balance-interval", "2s", "--replace-after", "5s",
	"--delete-grace", "4s", "--purge-after", "3s", "--scrub-rate", "16MiB",
}

// Options configure a Cluster.
type Options struct {
	// Binary must be built with the tag `faults`.
	Binary string
	// Dir takes the logs, the data directories and the bucket.
	Dir      string
	LogLevel string
	// Start is the time from which exits are counted.
	Start time.Time
}

// Cluster is the nodes and their surroundings.
type Cluster struct {
	// Nodes are indexed by ID, members or not.
	Nodes []*Node
	// Replica follows through the run, and FreshReplica only after it.
	Replica, FreshReplica *Node
	// Seeds are the founders' Kafka addresses. There are too few other nodes for all of them to be gone.
	Seeds   []string
	Network *network.Relay
	Bucket  *bucket.Server
	// Patience is the longest that a wait takes. It may be changed while there is none.
	Patience time.Duration

	opts  Options
	admin *kgo.Client

	mu      sync.Mutex
	members [MaxNodes]bool
	exits   []history.Exit
}

// New lays a cluster out, and starts no node.
func New(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c := &Cluster{opts: opts, Patience: harness.Patience, Bucket: bucket.Serve(t, filepath.Join(opts.Dir, "bucket"))}
	ports := harness.FreePorts(t, 3*(MaxNodes+2))
	place := func(id int32, name string, flags ...string) *Node {
		n := &Node{
			ID: id, Name: name, Kafka: "127.0.0.1:" + ports[0], HTTP: "127.0.0.1:" + ports[1], RPC: "127.0.0.1:" + ports[2],
			DataDir: filepath.Join(opts.Dir, name), Journal: disk.Journal(filepath.Join(opts.Dir, name+".unsynced")),
			cluster: c, flags: slices.Concat(everyNode, flags, []string{"--log-level", opts.LogLevel}),
		}
		ports = ports[3:]
		if err := n.Wipe(); err != nil {
			t.Fatal(err)
		}
		return n
	}
	url := c.Bucket.Location.String()
	var addresses []string
	for id := range int32(MaxNodes) {
		n := place(id, fmt.Sprintf("node-%d", id), "--bucket", url, "--rack", Racks[int(id)%len(Racks)])
		c.Nodes, addresses = append(c.Nodes, n), append(addresses, n.RPC)
	}
	for _, n := range c.Nodes[:Founders] {
		c.members[n.ID], c.Seeds = true, append(c.Seeds, n.Kafka)
	}
	c.Replica, c.FreshReplica = place(0, "replica", "--follow", url), place(0, "fresh-replica", "--follow", url)

	var err error
	if c.Network, err = network.Listen(append(addresses, c.Replica.RPC, c.FreshReplica.RPC)); err != nil {
		t.Fatal(err)
	}
	c.admin = load.NewClient(c.Seeds)
	t.Cleanup(func() {
		c.Stop()
		c.admin.Close()
		c.Network.Close()
	})
	return c
}

// Stop kills every process.
func (c *Cluster) Stop() { Kill(slices.Concat(c.Nodes, []*Node{c.Replica, c.FreshReplica})...) }

// Members are the nodes that should be in the cluster, by ID.
func (c *Cluster) Members() []*Node { return c.nodes(true) }

// seedFlags name the members of the moment, as an operator's would. The founders may all have left.
func (c *Cluster) seedFlags(n *Node) []string {
	if !slices.Contains(c.Nodes, n) {
		return nil
	}
	var addresses []string
	for _, member := range c.Members() {
		addresses = append(addresses, member.RPC)
	}
	return []string{"--seeds", strings.Join(addresses, ",")}
}

// Spares are the nodes that could join it.
func (c *Cluster) Spares() []*Node { return c.nodes(false) }

func (c *Cluster) nodes(member bool) []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return c.members[n.ID] != member })
}

// SetMember notes that a node has joined or left.
func (c *Cluster) SetMember(n *Node, member bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members[n.ID] = member
}

func (c *Cluster) exited(exit history.Exit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exits = append(c.exits, exit)
}

// Exits lists the processes that have ended.
func (c *Cluster) Exits() []history.Exit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.exits)
}
