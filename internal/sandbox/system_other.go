//go:build !linux

package sandbox

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func executable() (string, error) { return os.Executable() }

func widen(*os.File) {}

func processorTime(int) (used time.Duration, known bool) { return 0, false }

func giveWay() {
	now, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, now+niceness)
}

// macOS has no limit on mapped memory that a Go program can live under, so the watch is all there is.

func dataSize() int64 { return 0 }

func limitData(int64) {}
