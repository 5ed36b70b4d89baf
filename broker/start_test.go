package broker_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func TestBadSettingsNameTheirFlag(t *testing.T) {
	for flag, edit := range map[string]func(*broker.Config){
		"--hot-size":           func(c *broker.Config) { c.HotSize = 10 },
		"--shards":             func(c *broker.Config) { c.Shards = 0 },
		"--archive-interval":   func(c *broker.Config) { c.ArchiveInterval = 0 },
		"--listen":             func(c *broker.Config) { c.Listen = "9092" },
		"--advertise":          func(c *broker.Config) { c.Advertise = "0.0.0.0:9092" },
		"--seeds":              func(c *broker.Config) { c.Seeds = []string{c.RPCListen, "127.0.0.1:1"} },
		"--default-partitions": func(c *broker.Config) { c.DefaultPartitions = 0 },
		"--bucket":             func(c *broker.Config) { c.Bucket = "my-bucket" },
		"--follow":             func(c *broker.Config) { c.Follow = "file:///data/bucket" },
	} {
		config := brokertest.Config()
		edit(&config)
		expectRefusal(t, config, flag)
	}
}

func TestDataDirectoryServesOneNode(t *testing.T) {
	config := brokertest.Config()
	node := brokertest.Start(t, config)
	expectRefusal(t, config, "in use", "--data-dir")
	node.Shutdown()
	config.NodeID = 3
	expectRefusal(t, config, "--node-id 0")
}

func TestRefusedStartLeavesTheDirectoryFitForARestore(t *testing.T) {
	bucket, _, want := deadOrigin(t)
	config := brokertest.OriginConfig(bucket)
	expectRefusal(t, config, "already holds cluster", "--follow", "--restore")
	config.Restore = true
	expectLog(t, brokertest.Start(t, config), want)
}

func TestLaterStartRefusesTheWrongBucket(t *testing.T) {
	own, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(own)
	brokertest.Start(t, config).Shutdown()

	foreign, _, _ := deadOrigin(t)
	brokertest.UseBucket(&config, foreign)
	expectRefusal(t, config, "holds cluster", "--bucket")
	empty, _ := brokertest.NewBucket()
	brokertest.UseBucket(&config, empty)
	expectRefusal(t, config, "holds no cluster")
	empty.Intercept(func(context.Context, remotetest.Call) error { return remote.ErrDenied })
	expectRefusal(t, config, "access denied", "AWS_ACCESS_KEY_ID")
	// An outage is excused only at the URL that is known to be right.
	empty.Down()
	config.Bucket += "/typo"
	expectRefusal(t, config, "check the URL")
}

func TestNothingToFollowOrRestoreIsRefused(t *testing.T) {
	bucket, objects := brokertest.NewBucket()
	expectRefusal(t, restoreConfig(bucket), "--bucket", "holds no cluster")
	expectRefusal(t, brokertest.ReplicaConfig(bucket), "--follow", "holds no cluster")
	if written := files(objects, "/", ""); len(written) > 0 {
		t.Fatalf("wrote %v", written)
	}
}

// overwriting is a store that ignores create-if-absent.
type overwriting struct{ remote.Store }

func (o overwriting) Create(ctx context.Context, key string, data []byte) error {
	if err := o.Store.Create(ctx, key, data); !errors.Is(err, remote.ErrExists) {
		return err
	}
	return nil
}

func TestStoreThatOverwritesIsRefused(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	expectRefusal(t, brokertest.OriginConfig(overwriting{bucket}), "If-None-Match")
}

func TestDataDirectoryFromAnOldBackupIsRefused(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	node, _, want := started(t, config, 2, 10)
	node.Shutdown()
	backup, live := diskOf(config).PowerCycle(rand.New(rand.NewPCG(1, 1))), diskOf(config).Restart()
	config.FS = live
	node = brokertest.Start(t, config)
	want = write(node.Dial(), want, 2, 10)
	node.Shutdown()

	config.FS = backup
	expectRefusal(t, config, "history that this node does not know", "--restore")
	expectReplica(t, bucket, want)
}

func TestDamagedDataDirectoryIsRefusedWithTheWayOut(t *testing.T) {
	flip := func(path string, at func([]byte) int) func(*memfs.FS) {
		return func(disk *memfs.FS) { disk.Damage(path, func(b []byte) []byte { b[at(b)] ^= 1; return b }) }
	}
	record := func(b []byte) int { return bytes.Index(b, []byte("xxxx")) }
	for name, harm := range map[string]func(*memfs.FS){
		"older log file":  flip("/data/raft/shard-1/0000000000000001.log", record),
		"newest log file": flip("/data/raft/shard-1/0000000000000003.log", record),
		"identity":        flip("/data/identity", func([]byte) int { return 20 }),
		"lost first file": func(disk *memfs.FS) { _ = disk.Remove("/data/raft/shard-1/0000000000000001.log") },
		"lost last file":  func(disk *memfs.FS) { _ = disk.Remove("/data/raft/shard-1/0000000000000003.log") },
		"lost shard":      func(disk *memfs.FS) { _ = disk.RemoveAll("/data/raft/shard-1") },
		"lost identity":   func(disk *memfs.FS) { _ = disk.Remove("/data/identity") },
	} {
		t.Run(name, func(t *testing.T) {
			bucket, _ := brokertest.NewBucket()
			config := brokertest.OriginConfig(bucket)
			config.HotSize = 4 << 20
			node, client, _ := started(t, config, 0, 0)
			bucket.Down()
			write(client, nil, 15, 40<<10)
			powerCycle(node, &config, 1)
			harm(diskOf(config))
			expectRefusal(t, config, "damaged", "/data", "--restore")
		})
	}
}

func TestDamagedHotRecordIsReadFromTheBucket(t *testing.T) {
	config := brokertest.Config()
	config.HotSize = 4 << 20
	node, _, want := started(t, config, 15, 40<<10)
	node.Shutdown()
	diskOf(config).Damage("/data/raft/shard-1/0000000000000001.log", func(b []byte) []byte { b[bytes.Index(b, []byte("xxxx"))] = 'y'; return b })
	node = brokertest.Start(t, config)
	if expectLog(t, node, want); !strings.Contains(node.Log(), "are damaged") {
		t.Fatalf("the damage is not logged:\n%s", node.Log())
	}
}

func TestTrimmedNodeRestartsFromItsSnapshot(t *testing.T) {
	config := brokertest.Config()
	node, client, want := started(t, config, 60, 50<<10)
	awaitTrim(t, client)
	powerCycle(node, &config, 1)
	node = brokertest.Start(t, config)
	expectLog(t, node, write(node.Dial(), want, 1, 10))
}

func TestFileSystemWithoutDirectIOWorksAndSaysSoOnce(t *testing.T) {
	config := brokertest.Config()
	diskOf(config).DisableDirect()
	node, _, want := started(t, config, 3, 100)
	if expectLog(t, node, want); strings.Count(node.Log(), "no direct I/O") != 1 || node.Metric("shadowlog_log_direct_io") != 0 {
		t.Fatalf("log:\n%s", node.Log())
	}
}

func TestReadyTurnsOffWhileTheTailIsArchived(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.ArchiveInterval = time.Hour
	node, _, _ := started(t, config, 1, 10)
	ready := func(want int) {
		if status, _, err := brokertest.Get(t.Context(), node.Info().HTTP, "/ready"); status != want {
			t.Errorf("/ready gave %d, %v; want %d", status, err, want)
		}
	}
	ready(http.StatusOK)
	asked := false
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, "segments/") {
			asked = true
			ready(http.StatusServiceUnavailable)
		}
		return nil
	})
	if node.Shutdown(); !asked {
		t.Fatal("nothing was uploaded")
	}
}
