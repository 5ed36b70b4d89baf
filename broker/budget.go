package broker

import (
	"shadowlog/internal/vfs"
	"shadowlog/remote"
)

// budget is how a node divides its disk.
type budget struct {
	hot, cache, reserve int64
}

const (
	// A seal of small batches closes at half of this, so that its segments and their footers fit a buffer of 32 MiB.
	maxSealBytes = 62 << 20
	minSealBytes = 256 << 10
	maxLogFile   = 64 << 20
	minLogFile   = 256 << 10
	// The controller's entries are few and small.
	controllerLogFile = 4 << 20
	controllerMemory  = 256 << 10
)

func clamp(n, least, most int64) int64 { return min(max(n, least), most) }

// newBudget takes the disk that is free or that the node's logs and cache hold, so that a restart finds the same.
func newBudget(c *Config, bucket remote.Location, freeDisk int64) budget {
	or := func(size, auto int64) int64 {
		if size == Auto {
			return auto
		}
		return size
	}
	b := budget{
		hot:     or(c.HotSize, clamp(freeDisk/4, 16<<20, 16<<30)),
		cache:   or(c.CacheSize, min(freeDisk/10, 16<<30)),
		reserve: or(c.DiskReserve, clamp(freeDisk/10, 16<<20, 1<<30)),
	}
	local := c.Bucket == "" || bucket.Scheme == remote.SchemeFile && vfs.SameDisk(c.FS, c.DataDir, bucket.Path)
	if c.CacheSize == Auto && local && c.Follow == "" {
		b.cache = 0 // the bucket is on the same disk as a cache would be
	}
	return b
}

// The hot tier shrinks a file at a time, and only up to a seal, so both are small parts of a shard's share.
func (b budget) logFile(shards int) int64 {
	return clamp(b.hot/int64(shards)/8, minLogFile, maxLogFile)
}

func (b budget) sealBytes(shards int) int64 {
	return clamp(b.hot/int64(shards)/4, minSealBytes, maxSealBytes)
}
