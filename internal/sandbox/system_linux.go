package sandbox

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// executable is this very program, even if an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// widen lets a whole request into a pipe at once. It works without that, with more switches.
func widen(pipe *os.File) { _, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 2*chunkBytes) }

// giveWay puts a worker after the node for the processor, and before it for the OOM killer.
func giveWay() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	// RLIMIT_CORE does not stop a dump into a pipe, as to systemd-coredump.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Priority is by thread, and the call gives 20 less the nice value. The second pass is for threads made during the first.
	now, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	for range 2 {
		threads, _ := os.ReadDir("/proc/self/task")
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			_ = unix.Setpriority(unix.PRIO_PROCESS, id, 20-now+niceness)
		}
	}
}

// processorTime names the process's clock as clock_getcpuclockid does.
func processorTime(pid int) (used time.Duration, known bool) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now)
	return time.Duration(now.Nano()), err == nil
}

// dataSize is what counts against RLIMIT_DATA, and the main stack.
func dataSize() int64 {
	text, _ := os.ReadFile("/proc/self/statm")
	var pages int64
	if fields := strings.Fields(string(text)); len(fields) > 5 {
		pages, _ = strconv.ParseInt(fields[5], 10, 64)
	}
	return pages * int64(os.Getpagesize())
}

func limitData(size int64) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_DATA, &limit) == nil {
		limit.Cur = min(uint64(size), limit.Max)
		_ = unix.Setrlimit(unix.RLIMIT_DATA, &limit)
	}
}
