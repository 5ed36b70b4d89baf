//go:build integration && linux

package versus

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/buffer"
	"shadowlog/internal/tune"
	"shadowlog/internal/vfs"
)

// cpu is the seconds that the nodes have used, in the kernel too.
func (c *cluster) cpu() (seconds float64) {
	const ticksPerSecond, firstTime = 100, 11
	for _, p := range c.processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
		must(c.b, err)
		_, rest, _ := strings.Cut(string(stat), ") ")
		var user, kernel float64
		_, err = fmt.Sscan(strings.Join(strings.Fields(rest)[firstTime:], " "), &user, &kernel)
		must(c.b, err)
		seconds += (user + kernel) / ticksPerSecond
	}
	return seconds
}

// peakMiB is that of the node that has had most resident. It leaves out the page cache, which Kafka also needs.
func (c *cluster) peakMiB() (most float64) {
	for _, p := range c.processes {
		most = max(most, float64(harness.PeakMemory(c.b, p.PID))/(1<<20))
	}
	return most
}

// chill takes the bucket out of the page cache, so that a cold read goes to the disk for either system.
func (c *cluster) chill() {
	unix.Sync()
	// Files come and go meanwhile.
	_ = filepath.WalkDir(c.bucket, func(path string, _ fs.DirEntry, _ error) error {
		if f, err := os.Open(path); err == nil {
			_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
			_ = f.Close()
		}
		return nil
	})
}

// written is the bytes that the nodes have sent to the disk, or to the page cache on their way there.
func (c *cluster) written() (bytes float64) {
	for _, p := range c.processes {
		counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID))
		must(c.b, err)
		_, rest, _ := strings.Cut(string(counts), "\nwrite_bytes:")
		var n float64
		_, err = fmt.Sscan(rest, &n)
		must(c.b, err)
		bytes += n
	}
	return bytes
}

// diskLimit is the bytes a second of one writer that syncs each MiB.
func (c *cluster) diskLimit() float64 {
	speed, err := tune.Measure(c.b.Context(), vfs.OS{}, c.dir, gib, 4*time.Second)
	must(c.b, err)
	return speed.MBPerSecond * mb
}

// storeLimit is the bytes a second at which four readers get the bucket's files from the disk, doing nothing with them.
func (c *cluster) storeLimit() float64 {
	const enough = 2 * gib
	var reading errgroup.Group
	var bytes atomic.Int64
	reading.SetLimit(4)
	began := time.Now()
	_ = filepath.WalkDir(c.bucket, func(path string, _ fs.DirEntry, _ error) error {
		if bytes.Load() >= enough {
			return fs.SkipAll
		}
		reading.Go(func() error {
			f, err := vfs.OS{}.Open(path, vfs.Read|vfs.Direct)
			if err != nil {
				return nil //nolint:nilerr // files come and go
			}
			block := buffer.Get(1 << 20)
			defer block.Release()
			var n int
			for at := int64(0); err == nil; at += int64(n) {
				n, err = f.ReadAt(block.B, at)
				bytes.Add(int64(n))
			}
			return f.Close()
		})
		return nil
	})
	must(c.b, reading.Wait())
	return float64(bytes.Load()) / time.Since(began).Seconds()
}

// unarchived is the bytes that Shadowlog has yet to put in the bucket. Each node has a replica of every shard.
func (c *cluster) unarchived() (bytes float64) {
	for _, address := range c.web {
		bytes += brokertest.Metric(c.b, address, "shadowlog_unarchived_bytes") / float64(len(c.web))
	}
	return bytes
}

var profiles = flag.String("profiles", "", "a folder for profiles of Shadowlog's first node under each workload")

// workload runs one, if it is wanted. With -profiles it saves a profile of the CPU from its start, and then one of the heap.
func (c *cluster) workload(name string, run func()) {
	if !wanted(name) {
		return
	}
	var saving errgroup.Group
	if *profiles != "" && c.web != nil {
		saving.Go(func() error {
			return errors.Join(c.save(fmt.Sprint("profile?seconds=", int(measure.Seconds())), name+".cpu"), c.save("heap", name+".heap"))
		})
	}
	run()
	must(c.b, saving.Wait())
}

func (c *cluster) save(profile, name string) error {
	req, err := http.NewRequestWithContext(c.b.Context(), http.MethodGet, "http://"+c.web[0]+"/debug/pprof/"+profile, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return errors.Join(err, os.WriteFile(filepath.Join(*profiles, name), data, 0o600))
}
