// Package brokertest runs whole nodes in a test's process, on in-memory disks, and talks to them over loopback.
package brokertest

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"shadowlog/broker"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
)

// Patience is how long a test waits for something that must happen.
const Patience = 30 * time.Second

// BucketURL names the bucket that UseBucket supplies.
const BucketURL = "s3://test-bucket"

// Config is a node on a fresh in-memory disk and free ports, with small budgets and short intervals.
// Its bucket is the default folder on that disk.
func Config() broker.Config {
	c := broker.DefaultConfig()
	c.FS, c.DataDir, c.Listen, c.HTTPListen = memfs.New(), "/data", "127.0.0.1:0", "127.0.0.1:0"
	c.RPCListen, c.Memory = "127.0.0.1:0", 4<<30
	c.Shards, c.HotSize, c.CacheSize, c.DiskReserve = 2, 1<<20, 4<<20, 0
	c.ArchiveInterval, c.FollowInterval, c.CheckpointEvery = 10*time.Millisecond, 5*time.Millisecond, 4
	UseBucket(&c, nil)
	return c
}

// Eager makes a node merge, page, purge and delete within moments, and at the scale of a few KiB.
func Eager(c *broker.Config) {
	c.Upkeep.SettleSize, c.Upkeep.MaxKeys, c.Upkeep.MergeAfter = 2<<10, 64, 0
	c.Upkeep.PurgeAfter, c.Upkeep.Grace = 100*time.Millisecond, 200*time.Millisecond
}

// NewBucket returns an empty bucket on a disk of its own.
func NewBucket() (*remotetest.Faulty, *memfs.FS) {
	disk := memfs.New()
	return &remotetest.Faulty{Store: file.New(disk, "/")}, disk
}

// UseBucket makes BucketURL mean this store, as --bucket or as --follow.
func UseBucket(c *broker.Config, store remote.Store) {
	c.OpenStore = func(_ context.Context, fsys vfs.FS, at remote.Location) (remote.Store, error) {
		if at.Scheme == remote.SchemeFile {
			return file.New(fsys, at.Path), nil
		}
		return store, nil
	}
}

// UseBuckets makes s3://NAME mean each of these stores.
func UseBuckets(c *broker.Config, stores map[string]remote.Store) {
	others := c.OpenStore
	c.OpenStore = func(ctx context.Context, fsys vfs.FS, at remote.Location) (remote.Store, error) {
		if store := stores[at.Bucket]; store != nil {
			return store, nil
		}
		return others(ctx, fsys, at)
	}
}

// OriginConfig is a node that archives to a store.
func OriginConfig(store remote.Store) broker.Config {
	c := Config()
	c.Bucket = BucketURL
	UseBucket(&c, store)
	return c
}

// ReplicaConfig is a node that follows a store.
func ReplicaConfig(store remote.Store) broker.Config {
	c := Config()
	c.Follow = BucketURL
	UseBucket(&c, store)
	return c
}

// Node is a running node.
type Node struct {
	*broker.Node
	t   testing.TB
	log *lockedText
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// TryStart starts a node, which the caller must stop.
func TryStart(t testing.TB, c broker.Config) (*Node, error) {
	n := &Node{t: t, log: &lockedText{}}
	c.Logger = slog.New(slog.NewTextHandler(n.log, nil))
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var err error
	n.Node, err = broker.Start(ctx, c)
	return n, err
}

// Start starts a node that stops with the test.
func Start(t testing.TB, c broker.Config) *Node {
	t.Helper()
	n, err := TryStart(t, c)
	if err != nil {
		t.Fatalf("%v\n%s", err, n.Log())
	}
	n.stopWithTest()
	return n
}

func (n *Node) stopWithTest() {
	n.t.Cleanup(func() {
		if _ = n.Abandon(); n.t.Failed() {
			n.t.Logf("log of the node at %s:\n%s", n.Info().RPC, n.Log())
		}
	})
}

// Abandon stops the node without waiting for the bucket, and returns why it failed, if it did.
func (n *Node) Abandon() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return n.Stop(ctx)
}

// Shutdown stops the node cleanly.
func (n *Node) Shutdown() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if err := n.Stop(ctx); err != nil || ctx.Err() != nil {
		n.t.Fatalf("stopping: %v, %v", err, ctx.Err())
	}
}

// Log is what the node has logged.
func (n *Node) Log() string {
	n.log.mu.Lock()
	defer n.log.mu.Unlock()
	return n.log.text.String()
}

// Metric adds up the node's series that have this name and contain every one of these labels.
func (n *Node) Metric(name string, labels ...string) float64 {
	n.t.Helper()
	return Metric(n.t, n.Info().HTTP, name, labels...)
}

// AwaitArchived waits until every acknowledged record is in a published manifest.
func (n *Node) AwaitArchived() {
	n.t.Helper()
	Eventually(n.t, "everything is archived", func() bool { return n.Metric("shadowlog_unarchived_bytes") == 0 })
}

// Get fetches a path from a node's HTTP address.
func Get(ctx context.Context, address, path string) (status int, body string, _ error) {
	return send(ctx, http.MethodGet, address, path, "")
}

func send(ctx context.Context, method, address, path, body string) (status int, reply string, _ error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

// Metric scrapes an HTTP address. A label is written as in the exposition, such as op="put".
func Metric(t testing.TB, address, name string, labels ...string) (sum float64) {
	t.Helper()
	_, body, err := Get(t.Context(), address, "/metrics")
	found := false
	for line := range strings.Lines(body) {
		matches := strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(line, label)
		}
		if matches && err == nil {
			var value float64
			value, err = strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum, found = sum+value, true
		}
	}
	if err != nil || !found {
		t.Fatalf("metric %s%v: found %v, error %v", name, labels, found, err)
	}
	return sum
}

// Eventually waits for a condition on real sockets and goroutines, where a fake clock cannot help.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Call makes a request of the node's admin API.
func (n *Node) Call(method, path, body string) (status int, reply string) {
	n.t.Helper()
	status, reply, err := send(n.t.Context(), method, n.Info().HTTP, path, body)
	if err != nil {
		n.t.Fatal(err)
	}
	return status, reply
}
