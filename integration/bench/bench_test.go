package bench

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"shadowlog/integration/harness"
	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
)

var (
	rounds = flag.Int("rounds", 5, "rounds, each with a new node")
	bulkMB = flag.Int("mib", 4096, "MiB produced in bulk in each round")
)

const (
	mb             = 1e6
	bulkPartitions = 16
	bulkRecords    = 500
	sealSize       = 64 << 20 // of each shard, and there is one a core
	// ListOffsets' special timestamps.
	latest, earliestLocal = -1, -4
)

func must(b *testing.B, errs ...error) {
	b.Helper()
	if err := errors.Join(errs...); err != nil {
		b.Fatal(err)
	}
}

// diskSpeed writes a preallocated file in direct writes of 1 MiB, each one synced.
func diskSpeed(b *testing.B, dir string, mebibytes int) float64 {
	path, block := filepath.Join(dir, "disk"), buffer.Get(1<<20).B
	_, _ = rand.Read(block)
	f, err := vfs.OS{}.Open(path, vfs.Create|vfs.Direct)
	must(b, err)
	if must(b, f.Allocate(int64(mebibytes)<<20)); !f.IsDirect() {
		b.Fatalf("%s has no direct I/O: set TMPDIR to a folder on a real disk", dir)
	}
	began := time.Now()
	for i := range int64(mebibytes) {
		_, err := f.WriteAt(block, i<<20)
		must(b, err, f.Sync())
	}
	took := time.Since(began)
	must(b, f.Close(), os.Remove(path))
	return float64(mebibytes<<20) / mb / took.Seconds()
}

func peakMiB(b *testing.B, pid int) float64 { return float64(harness.PeakMemory(b, pid)) / (1 << 20) }

func cpu(node *harness.Node) float64 { return node.Metric("process_cpu_seconds_total") }

func bulk(b *testing.B, t *table, node *harness.Node, disk float64) {
	cpuBefore, began := cpu(node), time.Now()
	latencies, took := produce(b, node, workload{"bulk", bulkPartitions, bulkRecords, *bulkMB << 20 / (bulkRecords * recordSize), 0})
	// The last partial seal waits for the archive interval, so the clock stops when the full ones are uploaded.
	for node.Metric("shadowlog_unarchived_bytes") > float64(runtime.GOMAXPROCS(0))*sealSize {
		time.Sleep(10 * time.Millisecond)
	}
	logged, archived := node.Metric("shadowlog_log_written_bytes_total"), node.Metric("shadowlog_bucket_bytes_total", `op="put"`)
	written, produced := (logged+archived)/mb/time.Since(began).Seconds(), node.Metric("shadowlog_produced_bytes_total")
	t.add("Bulk: produce, MB/s", produced/mb/took.Seconds())
	t.add("Bulk: log plus archive writes, MB/s", written)
	t.add("Bulk: those writes, % of the disk's speed", 100*written/disk)
	t.addLatencies("Bulk", latencies)
	node.AwaitArchived()
	t.add("Bulk: CPU with archiving, s/GiB", (cpu(node)-cpuBefore)/(produced/(1<<30)))
	t.add("Bulk: peak memory, MiB", peakMiB(b, node.PID))
}

func reads(b *testing.B, t *table, node *harness.Node) {
	c, start := node.Dial(), make([]int64, bulkPartitions)
	hot, end := slices.Clone(start), slices.Clone(start)
	// Trimming ends within a moment of the last upload.
	time.Sleep(time.Second)
	for p := range start {
		hot[p], end[p] = c.ListOffset("bulk", int32(p), earliestLocal).Offset, c.ListOffset("bulk", int32(p), latest).Offset
	}
	read := func(name, tier string, from, to []int64) {
		cpuBefore := cpu(node)
		bytes, took := consume(b, node.Dial, "bulk", from, to)
		if got := node.Metric("shadowlog_read_bytes_total", `tier="`+tier+`"`); got < 0.99*float64(bytes) || bytes == 0 {
			b.Fatalf("only %v of %d bytes came from the %s tier", got, bytes, tier)
		}
		t.add(name+": MB/s", float64(bytes)/mb/took.Seconds())
		t.add(name+": CPU, s/GiB", (cpu(node)-cpuBefore)/(float64(bytes)/(1<<30)))
	}
	read("Hot read", "hot", hot, end)
	read("Cold read", "cold", start, hot)
}

func round(b *testing.B, t *table) {
	dir := b.TempDir()
	disk := diskSpeed(b, dir, *bulkMB)
	t.add("Disk: direct 1 MiB writes, each synced, MB/s", disk)
	node := harness.Start(b, "--data-dir", dir, "--hot-size", fmt.Sprint(*bulkMB/4, "MiB"))
	if node.Metric("shadowlog_log_direct_io", `shard="1"`) != 1 {
		b.Fatal("the log does not use direct I/O")
	}
	bulk(b, t, node, disk)
	reads(b, t, node)

	small := workload{"small", 1000, 1, 200_000, 0}
	_, took := produce(b, node, small)
	t.add("One record a request, 1,000 partitions: thousand records/s", float64(small.requests)/1000/took.Seconds())
	latencies, _ := produce(b, node, workload{"paced", 1000, 1, 30_000, 5000})
	t.addLatencies("The same at 5,000/s", latencies)
	t.add("Peak memory of the whole run, MiB", peakMiB(b, node.PID))
	node.Stop()
	must(b, os.RemoveAll(dir))
}

func BenchmarkNode(b *testing.B) {
	t := newTable()
	for range *rounds {
		round(b, t)
	}
	t.print("O_DIRECT is on, for the logs and for the disk's own figure.")
}
