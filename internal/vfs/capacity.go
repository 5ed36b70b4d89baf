package vfs

import "golang.org/x/sys/unix"

// Capacity returns the size of the disk that holds dir, or -1 if the file system cannot tell.
func Capacity(fsys FS, dir string) int64 {
	var stat unix.Statfs_t
	if _, isOS := fsys.(OS); !isOS || unix.Statfs(dir, &stat) != nil {
		return -1
	}
	return int64(stat.Blocks * uint64(stat.Bsize))
}
