package probe

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"shadowlog/integration/harness"
)

// Patience allows for several JVMs that start at once on a small machine.
const Patience = 2 * time.Minute

// Await polls gently until a condition holds. It gives up at once if one of the programs exits.
func Await(t testing.TB, what string, holds func() bool, programs ...*harness.Process) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(100 * time.Millisecond) {
		for _, program := range programs {
			if program.Exited() {
				t.Fatalf("process %d exited before %s, and printed:\n%s", program.PID, what, program.Stdout())
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// File writes lines to a new file, and returns its path.
func File(t testing.TB, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Restore kills a cluster once its records are archived, and starts a node with an empty disk from its bucket.
// Whatever that node serves of the past can have come from nowhere else.
func Restore(t testing.TB, c *harness.Cluster) *harness.Node {
	t.Helper()
	c.AwaitArchived()
	archived := time.Now()
	Await(t, "a restore point has every transaction", func() bool {
		return c.Up()[0].Metric("shadowlog_restore_point_age_seconds") < time.Since(archived).Seconds()-0.1
	})
	c.Destroy()
	node := harness.Start(t, "--bucket", c.Bucket, "--restore")
	node.AwaitReady()
	return node
}
