package buffer

import "golang.org/x/sys/unix"

// adviseHugePages is only a hint, and the buffer works without it.
func adviseHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
