package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// PeakMemory is the most bytes that a process has had resident. It needs Linux.
func PeakMemory(t testing.TB, pid int) (bytes int64) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, rest, _ := strings.Cut(string(status), "VmHWM:"); err == nil {
		_, err = fmt.Sscan(rest, &bytes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return bytes << 10
}
