package tune

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
)

const (
	// LargeWrite is the size of a full log entry, and so the least that a measurement needs.
	LargeWrite = 1 << 20
	smallWrite = 4 << 10
	maxSamples = 10_000
)

// Speed is how fast one writer is that syncs every write.
type Speed struct {
	Direct      bool    `json:"direct_io"`
	LargeWrites int     `json:"large_writes"`
	MBPerSecond float64 `json:"mb_per_second"`
	SmallWrites int     `json:"small_writes"`
	P50Micros   int64   `json:"p50_microseconds"`
	P99Micros   int64   `json:"p99_microseconds"`
}

// NearestFolder returns dir, or else the nearest folder above it that exists, as an absolute path without links.
func NearestFolder(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for {
		found, err := filepath.EvalSymlinks(dir + "/")
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return found, err
		}
		dir = filepath.Dir(dir)
	}
}

// Measure writes to a file of at most size bytes in dir, for about limit at most.
func Measure(ctx context.Context, fsys vfs.FS, dir string, size int64, limit time.Duration) (Speed, error) {
	free, err := fsys.Free(dir)
	if err != nil {
		return Speed{}, err
	}
	// A node may be running on this disk.
	if size = min(size, free/10) / LargeWrite * LargeWrite; size <= 0 {
		return Speed{}, errors.New("the disk has under 10 MiB free")
	}
	name := filepath.Join(dir, ".shadowlog-tune-"+rand.Text())
	f, err := fsys.Open(name, vfs.Create|vfs.Direct)
	if err != nil {
		return Speed{}, err
	}
	defer f.Close()
	// Without a name, the file goes with the process, however that ends.
	if err := fsys.Remove(name); err != nil {
		return Speed{}, err
	}
	if err := f.Allocate(size); err != nil {
		return Speed{}, err
	}
	data := buffer.Get(LargeWrite)
	defer data.Release()
	_, _ = rand.Read(data.B) // storage may compress zeros

	large, err := timeWrites(ctx, f, data.B, int(size/LargeWrite), limit/2)
	if err != nil {
		return Speed{}, err
	}
	// These go over written blocks, as in a recycled log file.
	small, err := timeWrites(ctx, f, data.B[:smallWrite], min(maxSamples, len(large)*(LargeWrite/smallWrite)), limit/2)
	if err != nil {
		return Speed{}, err
	}
	var total time.Duration
	for _, took := range large {
		total += took
	}
	slices.Sort(small)
	return Speed{
		Direct: f.IsDirect(), LargeWrites: len(large), MBPerSecond: float64(len(large)) * LargeWrite / 1e6 / max(total, 1).Seconds(),
		SmallWrites: len(small), P50Micros: percentile(small, 50).Microseconds(), P99Micros: percentile(small, 99).Microseconds(),
	}, nil
}

// timeWrites makes at least one write, however short the limit.
func timeWrites(ctx context.Context, f vfs.File, data []byte, most int, limit time.Duration) (took []time.Duration, _ error) {
	for began := time.Now(); len(took) == 0 || len(took) < most && time.Since(began) < limit; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		start := time.Now()
		_, err := f.WriteAt(data, int64(len(took))*int64(len(data)))
		if err == nil {
			err = f.Sync()
		}
		if err != nil {
			return nil, fmt.Errorf("a synced write of %d KiB failed: %w", len(data)>>10, err)
		}
		took = append(took, time.Since(start))
	}
	return took, nil
}

func percentile(sorted []time.Duration, p int) time.Duration {
	return sorted[(len(sorted)*p+99)/100-1]
}
