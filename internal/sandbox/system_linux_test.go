package sandbox

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

func TestWorkerIsConfined(t *testing.T) {
	t.Parallel()
	f := newHost(t, Options{}).Function(script(evaluator), nil)
	if err := f.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	worker := f.processes()[0]
	pid := worker.cmd.Process.Pid
	if group, _ := unix.Getpgid(pid); group != pid {
		t.Errorf("worker %d is in group %d", pid, group)
	}
	for _, c := range [][2]string{{"limits", `core file size +0 +0 `}, {"limits", `data size +\d+ `}, {"oom_score_adj", `^1000`}} {
		if text := procFile(pid, c[0]); !regexp.MustCompile(c[1]).MatchString(text) {
			t.Errorf("%s lacks %q: %s", c[0], c[1], text)
		}
	}
	ours, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		id, _ := strconv.Atoi(filepath.Base(thread))
		if got, err := unix.Getpriority(unix.PRIO_PROCESS, id); err == nil && got != max(1, ours-niceness) {
			t.Errorf("a thread has the priority %d, and the parent %d", got, ours)
		}
	}
	if err := worker.cmd.Process.Signal(unix.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if expect(t, outcomesOf(t, f, values("return null")), ""); f.processes()[0] != worker {
		t.Error("the worker has not outlived SIGTERM")
	}
}

func TestSpinningWorkerEndsWithItsParent(t *testing.T) {
	t.Parallel()
	const role = "SANDBOX_TEST_PARENT"
	if os.Getenv(role) != "" {
		// It prints its last byte, and spins.
		code := slices.Concat(store(100, 41), store(104, 2), store(42, '\n'), i32(1, 100, 1, 108), call(fnExtra), []byte{0x1a}, forever())
		p := module{onBad: code, from: "wasi_snapshot_preview1", name: "fd_write", params: []byte{0x7f, 0x7f, 0x7f, 0x7f}}.program()
		var f *Function
		f = newHost(t, Options{}).Function(p, func(string) {
			time.Sleep(3 * watchEvery) // past the worker's last write, which would also tell it
			fmt.Println(f.processes()[0].cmd.Process.Pid)
		})
		outcomesOf(t, f, values("bad!"))
		return
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), role+"=yes")
	out, err := parent.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	} else if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	_, _ = parent.Process.Kill(), parent.Wait()
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatal(err)
	}
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(watchEvery) {
		if stat := procFile(pid, "stat"); stat == "" || strings.Contains(stat, ") Z ") {
			return
		} else if time.Now().After(giveUp) {
			t.Fatalf("the worker lives on, and killing it gives %v", unix.Kill(pid, unix.SIGKILL))
		}
	}
}

func TestWorkerThatIsKeptFromTheProcessorGetsMoreTime(t *testing.T) {
	t.Parallel()
	var f *Function
	p := impatient(script(`function transform(r) { console.log("began"); for (const end = Date.now() + 100; Date.now() < end;); return r }`))
	f = newHost(t, Options{}).Function(p, func(string) {
		worker := f.processes()[0].cmd.Process
		_ = worker.Signal(unix.SIGSTOP)
		time.Sleep(p.Limits.Time + 2*timeGrace)
		_ = worker.Signal(unix.SIGCONT)
	})
	expect(t, outcomesOf(t, f, values("a")), "a")
}

// cpuTime is of this process and the function's workers.
func cpuTime(f *Function) (total time.Duration) {
	pids := []int{os.Getpid()}
	for _, p := range f.processes() {
		pids = append(pids, p.cmd.Process.Pid)
	}
	for _, pid := range pids {
		used, _ := processorTime(pid)
		total += used
	}
	return total
}

// BenchmarkRecord has one record of 1 KiB as its operation.
func BenchmarkRecord(b *testing.B) {
	value := `{"ssn":"123-45-6789","name":"Ada","note":"` + strings.Repeat("x", 980) + `"}`
	for _, c := range []struct {
		name    string
		program Program
	}{
		{"go-passthrough", goModule(b, "examples/passthrough")}, {"go-mask", goModule(b, "examples/mask/go")},
		{"js-passthrough", script("function transform(r) { return r }")}, {"js-mask", maskScript(b)},
	} {
		f := newHost(b, Options{}).Function(c.program, nil)
		for _, count := range []int{1000, 16, 1} {
			b.Run(fmt.Sprintf("%s/batch=%d", c.name, count), func(b *testing.B) {
				in := values(slices.Repeat([]string{value}, count)...)
				outcomesOf(b, f, in)
				b.ReportAllocs()
				b.ResetTimer()
				began, done := cpuTime(f), 0
				for done < b.N {
					if err := f.Run(b.Context(), in, func(_ int, out []Record, _ *Failure) bool { done++; return len(out) == 1 }); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(cpuTime(f)-began)/float64(done), "cpu-ns/op")
			})
		}
	}
}
