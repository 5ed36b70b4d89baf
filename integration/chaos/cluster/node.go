package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"shadowlog/integration/chaos/disk"
	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/inject"
)

// Node is a place for a node: its addresses and folders stay, while processes come and go. Only one goroutine at a
// time may call its methods.
type Node struct {
	ID               int32
	Name             string
	Kafka, HTTP, RPC string
	DataDir          string
	Journal          disk.Journal

	cluster *Cluster
	flags   []string
	process *process
}

type process struct {
	cmd    *exec.Cmd
	cause  atomic.Pointer[history.Cause]
	exited chan struct{}
}

func (n *Node) String() string { return n.Name }

// Wipe empties the disk of a node that is not running.
func (n *Node) Wipe() error { return errors.Join(os.RemoveAll(n.DataDir), n.Journal.Reset()) }

// Start runs a process, and does not wait for it to be ready.
func (n *Node) Start() error { return n.StartExpecting(history.Unasked) }

// StartExpecting is Start for a process that is meant to end by itself.
func (n *Node) StartExpecting(cause history.Cause) error {
	if n.Running() {
		return fmt.Errorf("%s is running already", n)
	}
	log, err := os.OpenFile(filepath.Join(n.cluster.opts.Dir, n.Name+".log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	n.note(log, "starting")
	logStart, _ := log.Seek(0, io.SeekCurrent)
	p := &process{exited: make(chan struct{}), cmd: exec.Command(n.cluster.opts.Binary, slices.Concat([]string{
		"start", "--data-dir", n.DataDir, "--node-id", fmt.Sprint(n.ID), "--listen", n.Kafka, "--http-listen", n.HTTP, "--rpc-listen", n.RPC,
	}, n.flags, n.cluster.seedFlags(n))...)}
	// A developer's own settings, such as SHADOWLOG_BUCKET, must not reach the node.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SHADOWLOG_") })
	p.cmd.Env = slices.Concat(inherited, []string{inject.JournalVariable + "=" + string(n.Journal), inject.RelayVariable + "=" + n.cluster.Network.Address()})
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, dieWithParent()
	p.cause.Store(&cause)
	if err := p.cmd.Start(); err != nil {
		return errors.Join(err, log.Close())
	}
	n.process = p
	go func() {
		defer close(p.exited)
		defer log.Close()
		_ = p.cmd.Wait() // the outcome is in ProcessState
		exit := history.Exit{Node: n.Name, At: time.Since(n.cluster.opts.Start), Cause: *p.cause.Load(), Code: p.cmd.ProcessState.ExitCode()}
		exit.Said, exit.Panicked = lastWords(io.NewSectionReader(log, logStart, 1<<62))
		n.note(log, fmt.Sprintf("%s, %s", exit.Cause, p.cmd.ProcessState))
		n.cluster.exited(exit)
	}()
	return nil
}

func (n *Node) note(log io.Writer, text string) {
	_, _ = fmt.Fprintf(log, "==== %s %s: %s\n", time.Now().Format("15:04:05.000"), n.Name, text)
}

var panicked = regexp.MustCompile(`^panic: |^fatal error: |http: panic serving`)

// lastWords returns the line that tells of a panic, or else the last one.
func lastWords(log io.Reader) (said string, _ bool) {
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadString('\n')
		if line = strings.TrimSpace(line); line != "" {
			said = line
		}
		if found := panicked.MatchString(line); found || err != nil {
			return said, found
		}
	}
}

// Running reports whether there is a process.
func (n *Node) Running() bool {
	if n.process == nil {
		return false
	}
	select {
	case <-n.process.exited:
		return false
	default:
		return true
	}
}

// Expect says why the process may end from now on.
func (n *Node) Expect(cause history.Cause) { n.process.cause.Store(&cause) }

// Signal does nothing to a process that has ended.
func (n *Node) Signal(signal syscall.Signal) { _ = n.process.cmd.Process.Signal(signal) }

// Kill is kill -9 for all these nodes at once. It returns when they are gone.
func Kill(nodes ...*Node) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !n.Running() })
	for _, n := range nodes {
		n.Expect(history.Killed)
		n.Signal(syscall.SIGKILL)
	}
	for _, n := range nodes {
		<-n.process.exited
	}
}

// Terminate sends SIGTERM, and waits as AwaitExit does.
func (n *Node) Terminate() error {
	n.Expect(history.Terminated)
	n.Signal(syscall.SIGTERM)
	return n.AwaitExit()
}

// AwaitExit ends a process that outlasts the patience with SIGQUIT, which puts its stacks in its log.
func (n *Node) AwaitExit() error {
	select {
	case <-n.process.exited:
		return nil
	case <-time.After(n.cluster.Patience):
	}
	cause := *n.process.cause.Load()
	n.Signal(syscall.SIGQUIT)
	<-n.process.exited
	return fmt.Errorf("%w: %s was %s, and still ran after %s", ErrStuck, n, cause, n.cluster.Patience)
}
