package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/providers"
	"shadowlog/remote/remotetest"
)

// cloudReplica runs in this process, since the released binary cannot slow its bucket down.
func cloudReplica(b *testing.B, dir, bucket string, cacheSize int64) *brokertest.Node {
	c := broker.DefaultConfig()
	c.DataDir, c.Follow, c.CacheSize = dir, bucket, cacheSize
	c.Listen, c.HTTPListen, c.RPCListen = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0"
	c.OpenStore = func(ctx context.Context, fsys vfs.FS, at remote.Location) (remote.Store, error) {
		store, err := providers.Open(ctx, fsys, at)
		return remotetest.CloudProfile(store), err
	}
	return brokertest.Start(b, c)
}

// BenchmarkCloudScan has one consumer read one partition from the origin's log, and then from a slow bucket.
func BenchmarkCloudScan(b *testing.B) {
	t := newTable()
	for range *rounds {
		dir := b.TempDir()
		bucket := "file://" + filepath.Join(dir, "bucket")
		node := harness.Start(b, "--data-dir", filepath.Join(dir, "origin"), "--bucket", bucket, "--hot-size", fmt.Sprint(*bulkMB*4, "MiB"))
		produce(b, node, workload{"scan", 1, bulkRecords, *bulkMB << 20 / (bulkRecords * recordSize), 0})
		node.AwaitArchived()
		end := node.Dial().ListOffset("scan", 0, latest).Offset
		scan := func(dial func() *brokertest.Client) float64 {
			bytes, took := consume(b, dial, "scan", []int64{0}, []int64{end})
			return float64(bytes) / mb / took.Seconds()
		}
		hot := scan(node.Dial)
		if t.add("Hot, MB/s", hot); node.Metric("shadowlog_read_bytes_total", `tier="cold"`) > 0 {
			b.Fatal("some of the hot read came from the bucket")
		}
		node.Stop()
		for i, name := range []string{"Cold", "Cold with a disk cache"} {
			replica := cloudReplica(b, filepath.Join(dir, fmt.Sprint(i)), bucket, int64(i)<<30)
			cold := scan(replica.Dial)
			t.add(name+", MB/s", cold)
			t.add(name+", % of hot", 100*cold/hot)
			t.add(name+", bytes fetched for each one read", replica.Metric("shadowlog_bucket_bytes_total", `op="range"`)/replica.Metric("shadowlog_read_bytes_total"))
			replica.Shutdown()
		}
		must(b, os.RemoveAll(dir))
	}
	t.print("The bucket takes 30 ms to the first byte, and gives 90 MB/s a connection.")
}
