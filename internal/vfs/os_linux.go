package vfs

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// bypassCache sets O_DIRECT after the open, so a file system that lacks it leaves a usable file.
func bypassCache(f *os.File) bool {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	if err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_SETFL, flags|unix.O_DIRECT)
	}
	return err == nil
}

func (f *osFile) Sync() error {
	f.device.synced.Store(time.Now().UnixNano())
	return f.call("fdatasync", unix.Fdatasync)
}

func (f *osFile) Allocate(size int64) error {
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return f.extend(size)
	}
	return err
}

func (f *osFile) call(op string, syscall func(fd int) error) error {
	for {
		err := syscall(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}
