// Package sandboxtest compiles transforms for tests and benchmarks. It starts no goroutine.
package sandboxtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var (
	mu    sync.Mutex
	built = map[string][]byte{}
)

// Build compiles a package of this module, such as "shadowlog/examples/mask/go", to WebAssembly, once for each process.
// The caller must not change the bytes.
func Build(tb testing.TB, pkg string) []byte {
	tb.Helper()
	mu.Lock()
	defer mu.Unlock()
	if built[pkg] == nil {
		code, err := compile(pkg, filepath.Join(tb.TempDir(), "transform.wasm"))
		if err != nil {
			tb.Fatal(err)
		}
		built[pkg] = code
	}
	return built[pkg]
}

func compile(pkg, to string) ([]byte, error) {
	cmd := exec.Command("go", "build", "-buildmode=c-shared", "-buildvcs=false", "-o", to, pkg)
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOFLAGS=", "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building %s: %w\n%s", pkg, err, out)
	}
	return os.ReadFile(to)
}
