package sandbox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

const (
	// transferLimit is for bytes to cross a pipe, which is no fault of the function.
	transferLimit = 30 * time.Second
	// When a caller gives up, a warm worker has this long to finish and be kept.
	cancelGrace = 100 * time.Millisecond
)

var errKilled = errors.New("the transform's worker was killed from outside: the machine may be short of memory")

// process is the parent's end of a worker. One goroutine at a time talks to it, and any may kill it.
type process struct {
	cmd      *exec.Cmd
	to, from *os.File
	answers  *bufio.Reader
	head     [frameHead]byte
	stderr   firstBytes
	ended    chan struct{} // closed once it has been waited for
	log      func([]byte)

	spoiled bool // it needs a new instance
	slow    int  // the record of the last request that it has called slow, or -1
	// meter, if set, times the request in place of the clock.
	meter *meter

	// Under the Host's lock:
	served    bool
	idleSince time.Time
}

// firstBytes keeps the start of what Go's runtime says as it dies.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxText-len(*b))]...)
	return len(p), nil
}

func startProcess(log func([]byte)) (*process, error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	requests, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer requests.Close()
	from, answers, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, to.Close())
	}
	defer answers.Close()
	widen(requests)
	widen(answers)
	p := &process{to: to, from: from, ended: make(chan struct{}), log: log}
	p.answers = bufio.NewReader(p)
	p.cmd = &exec.Cmd{
		Path: path, Args: []string{"shadowlog-transform-worker"}, Dir: "/", Stderr: &p.stderr, ExtraFiles: []*os.File{requests, answers},
		// The second processor is for the watch, while a guest spins on the first.
		Env:         []string{workerVariable + "=" + strconv.Itoa(os.Getpid()), "GOMAXPROCS=2", "GOTRACEBACK=none"},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, to.Close(), from.Close())
	}
	return p, nil
}

func (p *process) kill() { _ = p.cmd.Process.Kill() }

// wait is called once, by the goroutine that owns the worker.
func (p *process) wait() {
	_ = p.cmd.Wait()
	_, _ = p.to.Close(), p.from.Close()
	close(p.ended)
}

// bePatient keeps a busy or paused machine from using up the time of the next request.
func (p *process) bePatient(limit time.Duration) {
	used, _ := processorTime(p.cmd.Process.Pid)
	p.meter = newMeter(limit, used)
}

func (p *process) Read(b []byte) (int, error) {
	for {
		n, err := p.from.Read(b)
		if p.meter == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		} else if err := p.meter.tick(processorTime(p.cmd.Process.Pid)); err != nil {
			return n, err
		}
		_ = p.from.SetReadDeadline(time.Now().Add(meterTick))
	}
}

// ask sends a request, and reads an answer of at most the given size into buffer. After an error the worker is of no use.
func (p *process) ask(ctx context.Context, t tag, body []byte, limit time.Duration, buffer []byte, most int) (tag, []byte, error) {
	if ctx.Done() != nil {
		answered := make(chan struct{})
		defer close(answered)
		defer context.AfterFunc(ctx, func() {
			select {
			case <-answered:
			case <-time.After(cancelGrace):
				p.kill()
			}
		})()
	}
	p.slow = -1
	defer func() { p.meter = nil }()
	_ = p.to.SetWriteDeadline(time.Now().Add(transferLimit))
	if _, err := p.to.Write(appendHead(p.head[:0], t, len(body))); err != nil {
		return 0, buffer, stalled(err)
	} else if _, err := p.to.Write(body); err != nil {
		return 0, buffer, stalled(err)
	}
	if p.meter != nil {
		limit = meterTick
	}
	_ = p.from.SetReadDeadline(time.Now().Add(limit))
	for {
		t, size, err := readHead(p.answers, &p.head)
		switch {
		case err != nil:
			return 0, buffer, err
		case t != tagLog && t != tagSlow && size <= most:
			p.meter = nil
			_ = p.from.SetReadDeadline(time.Now().Add(transferLimit))
			buffer, err = readBody(p.answers, buffer, size)
			return t, buffer, stalled(err)
		case size > maxText || t == tagSlow && size != 4:
			return 0, buffer, errProtocol
		}
		if buffer, err = readBody(p.answers, buffer, size); err != nil {
			return 0, buffer, err
		} else if t == tagSlow {
			p.slow = int(le.Uint32(buffer))
		} else {
			p.log(buffer)
		}
	}
}

// prepare sends a request that has no results. The error is a *Refusal if the worker says so.
func (p *process) prepare(ctx context.Context, t tag, body []byte, limit time.Duration) error {
	p.bePatient(limit)
	switch t, reason, err := p.ask(ctx, t, body, limit, nil, maxText); {
	case err != nil || t == tagReady:
		return err
	case t == tagRefused:
		return &Refusal{bounded(reason)}
	}
	return errProtocol
}

// end kills a worker that has failed to answer, and says why it did: with a failure, or an error if that was the machine's doing.
func (p *process) end(cause error, limits Limits) (*Failure, error) {
	p.kill()
	<-p.ended
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	_, refused := errors.AsType[*Refusal](cause)
	said := func(text string) bool { return bytes.Contains(p.stderr, []byte(text)) }
	switch {
	case status.ExitStatus() == exitOutOfMemory || said("out of memory") || said("cannot allocate memory") || said("failed to allocate"):
		return limits.exceeded(OutOfMemory), nil
	case said("stack overflow"):
		return &Failure{Trapped, "stack overflow"}, nil
	case errors.Is(cause, os.ErrDeadlineExceeded):
		return limits.exceeded(TimedOut), nil
	case errors.Is(cause, errProtocol):
		return &Failure{Trapped, cause.Error()}, nil
	case errors.Is(cause, errStalled):
		return nil, cause
	case said("failed to create new OS thread"):
		return nil, errors.New("the system lets the transform's worker have no more threads")
	case status.Signal() == syscall.SIGKILL && !refused:
		return nil, errKilled // it was dead before the kill above
	}
	line, _, _ := bytes.Cut(p.stderr, []byte("\n"))
	return &Failure{Trapped, bounded(fmt.Sprintf("the worker has died (%s)", cmp.Or(string(line), p.cmd.ProcessState.String())))}, nil
}
