package vfs

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A disk counts as being written for this long after a sync.
const writtenFor = 100 * time.Millisecond

// device is a real disk. While it is being written, large reads go one at a time, so that a log's write finds at most one
// of them in the disk's queue.
type device struct {
	synced  atomic.Int64 // in Unix nanoseconds
	reading sync.Mutex
}

var devices sync.Map

func deviceOf(f *os.File) *device {
	var stat unix.Stat_t
	_ = unix.Fstat(int(f.Fd()), &stat) // those that fail share device 0
	found, _ := devices.LoadOrStore(stat.Dev, new(device))
	return found.(*device)
}

func (d *device) isWritten() bool {
	return time.Since(time.Unix(0, d.synced.Load())).Abs() < writtenFor
}
