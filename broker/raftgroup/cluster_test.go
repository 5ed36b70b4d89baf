package raftgroup

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/rpc"
	"shadowlog/broker/transport"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

func TestMain(m *testing.M) {
	// The parallel tests mostly wait for Raft's timers. Those that move many MiB run alone, so as not to starve them.
	_ = flag.Set("test.parallel", "6")
	goleak.VerifyTestMain(m)
}

const (
	patience     = 20 * time.Second
	testDir      = "/group"
	testFileSize = 128 << 10
)

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is one machine of a test cluster. Only the test's goroutine starts and stops it.
type node struct {
	*Group[int]
	id        int32
	cluster   *cluster
	disk      *memfs.FS
	diskID    shadowindex.ID
	hook      atomic.Pointer[func(string) error]
	network   *rpc.Network
	transport *transport.Transport
	machine   *ledger
	failure   atomic.Pointer[error]
	// sent counts the bytes on the connections that this node dialled.
	sent atomic.Int64
}

// cluster runs one group on loopback, and fails the test if two machines ever differ.
type cluster struct {
	t     testing.TB
	nodes []*node
	claim shadowindex.ID

	mu      sync.Mutex
	history []record
	cuts    map[[2]int32]bool
	owners  map[string]int32
	healed  wake.Signal
}

// newCluster starts nodes, of which the first is the only member.
func newCluster(t testing.TB, size int) *cluster {
	c := &cluster{t: t, claim: shadowindex.NewID(), cuts: map[[2]int32]bool{}, owners: map[string]int32{}}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			n.stop()
		}
	})
	for id := range int32(size) {
		n := &node{id: id, cluster: c, disk: memfs.New(), diskID: shadowindex.NewID()}
		c.nodes = append(c.nodes, n)
		n.connect()
		must(t, n.open(func(o *Options) { o.Found = id == 0 }))
	}
	return c
}

// formed returns a cluster whose nodes all vote, and its leader.
func formed(t testing.TB, size int) (*cluster, *node) {
	c := newCluster(t, size)
	c.reconfigure(voters(c.nodes...))
	return c, c.leader()
}

func voters(nodes ...*node) (want []Want) {
	for _, n := range nodes {
		want = append(want, Want{n.id, n.Self().Replica, true})
	}
	return want
}

func (c *cluster) witness(place int, r record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place == len(c.history) {
		c.history = append(c.history, r)
	} else if c.history[place] != r {
		c.t.Errorf("command %d is %+v on one node and %+v on another", place, c.history[place], r)
	}
}

func (c *cluster) committed() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.history)
}

func (c *cluster) logger(id int32) *slog.Logger {
	if os.Getenv("RAFT_LOG") == "" {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})).With("node", id)
}

func (n *node) connect() {
	c := n.cluster
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(c.t, err)
	address := listener.Addr().String()
	c.mu.Lock()
	c.owners[address] = n.id
	c.mu.Unlock()
	n.network = rpc.Serve(listener, rpc.Options{
		Self: rpc.Hello{Claim: c.claim, Node: n.id, Disk: n.diskID, Run: shadowindex.NewID(), Address: address},
		Dial: n.dial, Logger: c.logger(n.id),
	})
	n.transport = transport.New(n.network)
	for _, other := range c.nodes {
		if other.network != nil && other != n {
			other.network.Suggest(n.id, address)
			n.network.Suggest(other.id, other.network.Self().Address)
		}
	}
}

func (n *node) open(adjust ...func(*Options)) (err error) {
	n.failure.Store(nil)
	n.machine = &ledger{witness: n.cluster.witness}
	opts := Options{
		Log:       raftlog.Options{FS: hookedDisk{n.disk, &n.hook}, Dir: testDir, FileSize: testFileSize, Memory: 32 << 10},
		Transport: n.transport, Group: 7, NodeID: n.id, Life: 1, FirstTerm: 1, Logger: n.cluster.logger(n.id),
		Fail: func(err error) {
			if n.failure.Swap(&err) != nil {
				n.cluster.t.Errorf("node %d failed twice", n.id)
			}
		},
	}
	for _, f := range adjust {
		f(&opts)
	}
	n.Group, err = Open(opts, n.machine)
	return err
}

// close stops the replica and leaves the node's connections up.
func (n *node) close() {
	if n.Group != nil {
		_ = n.Close() // fails after a crash
		n.Group = nil
	}
}

func (n *node) stop() {
	if n.network != nil {
		n.close()
		// Another test may get the port next.
		n.cluster.mu.Lock()
		n.cluster.owners[n.network.Self().Address] = -1
		n.cluster.mu.Unlock()
		n.transport.Close()
		n.network.Close()
		n.network = nil
	}
}

func (n *node) start() {
	n.cluster.t.Helper()
	n.connect()
	must(n.cluster.t, n.open())
}

func (n *node) losePower(rng *rand.Rand) {
	n.disk.Crash()
	n.stop()
	n.disk = n.disk.PowerCycle(rng)
}

func (n *node) onWrite(hook func(path string) error) { n.hook.Store(&hook) }

// stall makes the node's writes hang until resume is called.
func (n *node) stall() (resume func()) {
	gate := make(chan struct{})
	n.onWrite(func(string) error { <-gate; return nil })
	resume = sync.OnceFunc(func() { close(gate) })
	n.cluster.t.Cleanup(resume)
	return resume
}

func (n *node) awaitFailure() error {
	n.cluster.t.Helper()
	eventually(n.cluster.t, "the replica fails", func() bool { return n.failure.Load() != nil })
	return *n.failure.Load()
}

func (c *cluster) others(n *node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool { return other == n })
}

func (n *node) confirm(wait time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	return n.Confirm(ctx)
}

// leader waits for a confirmed leader.
func (c *cluster) leader() (leader *node) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		for _, leader = range c.nodes {
			if leader.Group != nil && leader.IsLeader() && leader.confirm(200*time.Millisecond) == nil {
				return true
			}
		}
		return false
	})
	return leader
}

func (c *cluster) reconfigure(want []Want) {
	c.t.Helper()
	eventually(c.t, "the members are as wanted", func() bool {
		settled, _ := c.leader().Reconfigure(c.t.Context(), want)
		return settled
	})
}

func command(size int) []byte {
	data := make([]byte, size)
	for i := range min(size, 16) {
		data[i*size/min(size, 16)] = byte(rand.Uint32())
	}
	return data
}

// commit has the node commit commands of one size, all proposed at once.
func (n *node) commit(count, size int) {
	n.cluster.t.Helper()
	proposals := make([]Proposal[int], count)
	for i := range proposals {
		proposals[i] = n.Propose(command(size))
	}
	var failed error
	for _, p := range proposals {
		if _, err := p.Wait(); err != nil {
			failed = err
		}
	}
	must(n.cluster.t, failed)
}

// converge waits until the nodes have applied all that any has.
func (c *cluster) converge(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		eventually(c.t, fmt.Sprintf("node %d has caught up", n.id), func() bool {
			if err := n.failure.Load(); err != nil {
				c.t.Fatalf("node %d failed: %v", n.id, *err)
			}
			return n.machine.len() == c.committed()
		})
	}
}

// keepNothing is a Retention that wants the log as short as can be.
type keepNothing struct{}

func (keepNothing) Excess() bool   { return true }
func (keepNothing) Needed() uint64 { return 1 << 62 }
func (keepNothing) Trimmed(uint64) {}

// compact saves a snapshot and trims the log up to it.
func (n *node) compact() {
	n.cluster.t.Helper()
	must(n.cluster.t, n.Snapshot())
	n.trim(keepNothing{})
}
