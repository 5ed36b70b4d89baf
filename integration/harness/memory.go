package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Memory is the bytes that a process has resident. It needs Linux.
func Memory(t testing.TB, pid int) int64 { return statusBytes(t, pid, "VmRSS:") }

// PeakMemory is the most that Memory has been.
func PeakMemory(t testing.TB, pid int) int64 { return statusBytes(t, pid, "VmHWM:") }

func statusBytes(t testing.TB, pid int, field string) int64 {
	t.Helper()
	var kib int64
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, rest, _ := strings.Cut(string(status), field); err == nil {
		_, err = fmt.Sscan(rest, &kib)
	}
	if err != nil {
		t.Fatal(err)
	}
	return kib << 10
}
