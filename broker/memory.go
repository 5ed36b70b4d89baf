package broker

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"shadowlog/broker/admin"
	"shadowlog/broker/kafka"
	"shadowlog/broker/rpc"
)

const (
	minMemory = 256 << 20
	// Memory for each shard: its newest log frames, and its share of produce requests and of uploads.
	framesMemory  = 8 << 20
	produceMemory = 16 << 20
	uploadMemory  = 32 << 20
	// Past this many shards the shares stop adding up, since the disk and the network are the limit by then.
	maxMemoryShares = 16

	usualConnections = 10_000
	// spareFiles is kept from Kafka clients: for logs, caches, the bucket, other nodes and HTTP.
	spareFiles = 1024 + rpc.MaxInbound + admin.MaxConnections
)

// memory is how a node divides --memory. What is left is for its state, and for the collector to work in.
type memory struct {
	total int64
	// requests is for all that clients have asked and not yet read, and produce the part that may wait in the shards.
	requests, produce int64
	// reads is the unit of the reader's budgets.
	reads, uploads, frames, sessions int64
	connections                      int
}

// AvailableMemory is what an Auto --memory comes to: the container's limit, or else half of the machine's memory.
func AvailableMemory() int64 {
	machine, err := memlimit.FromSystem()
	if container, unlimited := memlimit.FromCgroup(); unlimited == nil && (err != nil || container < machine) {
		return max(minMemory, int64(container))
	}
	return max(minMemory, int64(machine/2))
}

func (c *Config) checkLimits() error {
	switch {
	case c.Memory != Auto && c.Memory < minMemory:
		return fmt.Errorf("--memory is %d bytes: give at least %dMiB", c.Memory, minMemory>>20)
	case c.MaxConnections != Auto && c.MaxConnections < 1:
		return errors.New("--max-connections must be 1 or more")
	case c.IdleTimeout < time.Second:
		return errors.New("--idle-timeout must be at least 1s")
	}
	return nil
}

func shares(shards int) int64 { return clamp(int64(shards), 2, maxMemoryShares) }

func divideMemory(c *Config) memory {
	total := c.Memory
	if total == Auto {
		total = AvailableMemory()
	}
	m := memory{
		total: total, requests: min(total/4, 1<<30), produce: min(produceMemory*shares(c.Shards), total/16), reads: min(total/48, 48<<20),
		uploads: min(uploadMemory*shares(c.Shards), total/8), frames: min(framesMemory*shares(c.Shards), total/32), sessions: min(total/32, 64<<20),
		connections: c.MaxConnections,
	}
	if m.connections == Auto {
		each := int64(kafka.ConnectionMemory)
		if c.TLSCert != "" {
			each += kafka.TLSMemory
		}
		m.connections = int(min(usualConnections, total/4/each))
	}
	// Clients must not use up the files that a log needs.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && files.Cur < uint64(m.connections)+spareFiles {
		m.connections = min(m.connections, max(int(files.Cur)-spareFiles, int(files.Cur)/4))
	}
	return m
}

// recent is one shard's share of the newest log frames.
func (m memory) recent(shards int) int64 { return m.frames / int64(max(shards, 2)) }
