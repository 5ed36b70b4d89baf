package buffer

import "golang.org/x/sys/unix"

// adviseHugePages is only a hint, and the buffer works without it.
func adviseHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }

// releasePages leaves zeros, which take no memory. Whatever the runtime puts there next should not get huge pages.
func releasePages(b []byte) {
	// The kernel would round a length up to its own pages, which may be larger than Align.
	b = b[:len(b)/pageSize*pageSize]
	if len(b) >= hugePage {
		_ = unix.Madvise(b, unix.MADV_NOHUGEPAGE)
	}
	_ = unix.Madvise(b, unix.MADV_DONTNEED)
}

var pageSize = unix.Getpagesize()
