package broker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	topic = "events"
	// ListOffsets' special timestamps.
	latest        = -1
	earliestLocal = -4
)

func diskOf(c broker.Config) *memfs.FS { return c.FS.(*memfs.FS) }

// powerCycle cuts a node's power, and changes its config to the disk that is left.
func powerCycle(n *brokertest.Node, c *broker.Config, seed uint64) {
	diskOf(*c).Crash()
	_ = n.Abandon()
	c.FS = diskOf(*c).PowerCycle(rand.New(rand.NewPCG(seed, 0)))
}

func restoreConfig(bucket remote.Store) broker.Config {
	c := brokertest.OriginConfig(bucket)
	c.Restore = true
	return c
}

// write appends n distinct values of about this size to partition 0, a batch each, and returns the whole log.
func write(c *brokertest.Client, log []string, n, size int) []string {
	for range n {
		value := fmt.Sprint(len(log), ":", strings.Repeat("x", size))
		c.Produce(topic, 0, value)
		log = append(log, value)
	}
	return log
}

// started runs a node whose topic holds n values of this size.
func started(t *testing.T, c broker.Config, n, size int) (*brokertest.Node, *brokertest.Client, []string) {
	t.Helper()
	node := brokertest.Start(t, c)
	client := node.Dial()
	client.Create(topic, 1)
	return node, client, write(client, nil, n, size)
}

func expectLog(t *testing.T, n *brokertest.Node, want []string) {
	t.Helper()
	client := n.Dial()
	defer func() { _ = client.Close() }()
	if got := client.ReadAll(topic, 0); !slices.Equal(got, want) {
		t.Fatalf("the log has %d records that differ from the %d written", len(got), len(want))
	}
}

// expectReplica checks that the bucket alone gives the log.
func expectReplica(t *testing.T, bucket remote.Store, want []string) {
	t.Helper()
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	expectLog(t, replica, want)
	replica.Shutdown()
}

func awaitEnd(t *testing.T, c *brokertest.Client, end int) {
	t.Helper()
	brokertest.Eventually(t, fmt.Sprint("the log ends at ", end), func() bool { return c.ListOffset(topic, 0, latest).Offset == int64(end) })
}

func awaitTrim(t *testing.T, c *brokertest.Client) {
	t.Helper()
	brokertest.Eventually(t, "the hot tier is trimmed", func() bool { return c.ListOffset(topic, 0, earliestLocal).Offset > 0 })
}

// expectRefusal checks that a node does not start, and that one line says all of these things.
func expectRefusal(t *testing.T, c broker.Config, words ...string) {
	t.Helper()
	n, err := brokertest.TryStart(t, c)
	if err == nil {
		_ = n.Abandon()
		t.Fatalf("the node started; want an error with %q", words)
	}
	expectWords(t, err, words...)
}

func expectWords(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %v; want one line with %q", err, word)
		}
	}
}

func expectFailure(t *testing.T, n *brokertest.Node, words ...string) {
	t.Helper()
	brokertest.Eventually(t, "the node fails", func() bool {
		select {
		case <-n.Failed():
			return !n.Ready()
		default:
			return false
		}
	})
	expectWords(t, n.Abandon(), words...)
}

// files lists the paths under a folder that contain a word.
func files(disk *memfs.FS, dir, word string) (paths []string) {
	entries, _ := disk.List(dir)
	for _, e := range entries {
		if path := strings.TrimSuffix(dir, "/") + "/" + e.Name; e.IsDir {
			paths = append(paths, files(disk, path, word)...)
		} else if strings.Contains(path, word) {
			paths = append(paths, path)
		}
	}
	return paths
}
