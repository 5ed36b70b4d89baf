package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Patience is how long a process may take to start or to exit.
const Patience = time.Minute

// Process is a child process and what it has written.
type Process struct {
	PID            int
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Spawn runs a program. The caller must end it with Kill or Terminate, or see it end with Wait.
func Spawn(program string, args ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	// A developer's own settings, such as SHADOWLOG_BUCKET, must not reach a test's node.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SHADOWLOG_") })
	p.cmd.Env = slices.Concat(inherited, []string{"AWS_EC2_METADATA_DISABLED=true", "SHADOWLOG_PROFILES=" + os.DevNull})
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = &p.stdout, &p.stderr, dieWithParent()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.PID = p.cmd.Process.Pid
	go func() {
		_ = p.cmd.Wait() // Wait reads the outcome from ProcessState
		close(p.exited)
	}()
	return p, nil
}

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill is kill -9. It returns once the process is gone, and does nothing to one that has ended.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Wait returns the exit code, which is -1 after a signal. It kills a process that outlasts Patience.
func (p *Process) Wait() (int, error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-time.After(Patience):
		p.Kill()
		return -1, fmt.Errorf("the process was still running after %s", Patience)
	}
}

// Terminate sends SIGTERM, and fails unless the process then exits with code 0.
func (p *Process) Terminate() error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("send SIGTERM: %w", err)
	}
	code, err := p.Wait()
	if err == nil && code != 0 {
		err = fmt.Errorf("SIGTERM gave %s", p.cmd.ProcessState)
	}
	return err
}

// Server is a node that has said where it listens. Both addresses are host:port.
type Server struct {
	*Process
	Kafka, HTTP string
}

var welcome = regexp.MustCompile(`(?m)^\s*Kafka +(\S+)\n\s*HTTP +https?://(\S+) `)

// StartArgs is the command line of a node on free loopback ports. Later flags override earlier ones.
func StartArgs(dataDir string, args ...string) []string {
	return append([]string{"start", "--data-dir", dataDir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--rpc-listen", "127.0.0.1:0"}, args...)
}

// Launch starts a node with StartArgs, and waits until it is ready. It needs no test.
func Launch(ctx context.Context, binary, dataDir string, args ...string) (*Server, error) {
	p, err := Spawn(binary, StartArgs(dataDir, args...)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for err == nil {
		if found := welcome.FindStringSubmatch(p.Stdout()); found != nil {
			return &Server{Process: p, Kafka: found[1], HTTP: found[2]}, nil
		}
		select {
		case <-p.exited:
			err = errors.New(p.cmd.ProcessState.String())
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
	p.Kill()
	return nil, fmt.Errorf("the node did not start (%w):\n%s", err, p.Stderr())
}
