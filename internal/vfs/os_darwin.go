package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func bypassCache(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1)
	return err == nil
}

func (f *osFile) Allocate(size int64) error { return f.extend(size) }
