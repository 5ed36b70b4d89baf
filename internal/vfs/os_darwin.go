package vfs

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func bypassCache(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1)
	return err == nil
}

func (f *osFile) Allocate(size int64) error { return f.extend(size) }

func (f *osFile) Sync() error {
	f.device.synced.Store(time.Now().UnixNano())
	return f.File.Sync()
}
