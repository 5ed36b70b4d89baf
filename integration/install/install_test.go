//go:build integration && linux

package install

import (
	"debug/elf"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

func run(t *testing.T, dir string, words ...string) string {
	t.Helper()
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", words, err, out)
	}
	return string(out)
}

func has(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("got %q, want %q in that", got, want)
	}
}

// mainJob writes to an origin, reads from a replica, and restores. The origin is also given originArgs.
func mainJob(t *testing.T, binary string, originArgs ...string) {
	dir, bucket := t.TempDir(), "file://"+t.TempDir()
	t.Setenv("SHADOWLOG_BINARY", binary)
	t.Setenv("SHADOWLOG_PROFILES", os.DevNull)
	t.Chdir(dir)
	tool := func(n *harness.Node, words string) string {
		return run(t, dir, append([]string{binary, "topic"}, strings.Fields(words+" --brokers "+n.Kafka)...)...)
	}
	if err := os.WriteFile("lines", []byte("one\ntwo\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	origin := harness.Start(t, append(originArgs, "--bucket", bucket, "--archive-interval", "100ms")...)
	tool(origin, "create orders")
	tool(origin, "produce orders --file lines")
	if status, page, err := brokertest.Get(t.Context(), origin.HTTP, "/console/app.js"); status != http.StatusOK || page == "" {
		t.Fatalf("the console gave %d, %v", status, err)
	}
	has(t, tool(harness.Start(t, "--follow", bucket), "consume orders --follow --count 2"), "one\ntwo\n")
	origin.Kill()
	restored := harness.Start(t, "--bucket", bucket, "--restore")
	tool(restored, "produce orders --file lines")
	has(t, tool(restored, "consume orders"), "one\ntwo\none\ntwo\n")
}

func TestPackagesRunTheMainJob(t *testing.T) {
	dist := t.TempDir()
	run(t, harness.Path(t), "make", "dist", "DIST="+dist, "VERSION=1.2.3", "PLATFORMS=linux/"+runtime.GOARCH)
	has(t, run(t, dist, "sha256sum", "--check", "SHA256SUMS"), ".deb: OK")

	t.Run("tarball", func(t *testing.T) {
		name, dir := "shadowlog-1.2.3-linux-"+runtime.GOARCH, t.TempDir()
		run(t, dir, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
		binary := filepath.Join(dir, name, "shadowlog")
		has(t, run(t, dir, binary, "version"), "shadowlog v1.2.3 ")
		file, err := elf.Open(binary)
		if err != nil || file.Section(".interp") != nil {
			t.Fatalf("the binary is not static: %v", err)
		}
		_ = file.Close()
		mainJob(t, binary)
	})
	// It is unpacked and not installed, which would change the machine.
	t.Run("deb", func(t *testing.T) {
		root := t.TempDir()
		run(t, root, "dpkg-deb", "--extract", filepath.Join(dist, "shadowlog_1.2.3_"+runtime.GOARCH+".deb"), root)
		unit := run(t, root, "cat", "usr/lib/systemd/system/shadowlog.service")
		start := regexp.MustCompile(`(?m)^ExecStart=(\S+) start --config (\S+)$`).FindStringSubmatch(unit)
		if start == nil {
			t.Fatalf("the unit is\n%s", unit)
		}
		mainJob(t, root+start[1], "--config", root+start[2])
	})
}

func TestGoInstallInACloneRunsTheMainJob(t *testing.T) {
	origin, clone, bin := harness.Checkout(t), t.TempDir(), t.TempDir()
	for _, words := range []string{"init", "add .", "-c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -m source", "tag v0.4.0"} {
		run(t, origin, append([]string{"git"}, strings.Fields(words)...)...)
	}
	run(t, clone, "git", "clone", "file://"+origin, ".")
	// These are Go's defaults, in place of make's settings and the machine's.
	run(t, clone, "env", "-u", "CGO_ENABLED", "GOFLAGS=-buildvcs=auto", "GOBIN="+bin, "go", "install", "./cmd/shadowlog")
	has(t, run(t, bin, filepath.Join(bin, "shadowlog"), "version"), "shadowlog v0.4.0 ")
	mainJob(t, filepath.Join(bin, "shadowlog"))
}
