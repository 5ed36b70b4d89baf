package sandbox

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// workerVariable makes a process a worker. Its value is the parent's process ID.
	workerVariable = "SHADOWLOG_TRANSFORM_WORKER_OF"

	requestsFD, answersFD = 3, 4
	exitOutOfMemory       = 86
	niceness              = 5
	// Go's own default is 1 GB, which goja's parser and JSON.parse reach on deep input.
	maxGoStack = 64 << 20
)

// An init, and not a command, so that every program that has this package can be its own worker, a test too.
func init() {
	parent, err := strconv.Atoi(os.Getenv(workerVariable))
	if err != nil {
		return
	}
	confine()
	w := &worker{requests: bufio.NewReader(os.NewFile(requestsFD, "requests")), answers: os.NewFile(answersFD, "answers")}
	w.watch.init(parent, w)
	fmt.Fprintln(os.Stderr, w.serve())
	syscall.Exit(1)
}

func confine() {
	// A service manager signals all of a node's processes at once, and the node needs its workers until it has stopped.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// A core dump would put records on a disk before they are masked.
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	// Go opens all with close-on-exec. What lacks that was left open by whatever started the parent.
	for fd := answersFD + 1; fd < 1024; fd++ {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	giveWay()
	debug.SetMaxStack(maxGoStack)
	time.Local = time.UTC // the same result on every node
}

// engine runs the programs of one language.
type engine interface {
	compile(code []byte) error
	// start replaces the instance.
	start() error
	// call gives the function an encoded record, and the worker its outputs.
	call(record []byte) *Failure
}

// worker is the child's end of the pipes.
type worker struct {
	setup
	requests *bufio.Reader
	engine   engine
	watch    watch

	sending sync.Mutex
	answers *os.File

	results []byte // the answer so far
	budget  int64  // what the record may still put out
}

func (w *worker) serve() error {
	var head [frameHead]byte
	var body []byte
	for {
		t, size, err := readHead(w.requests, &head)
		if err != nil {
			return err
		}
		w.watch.expect(t, size)
		if body, err = readBody(w.requests, body, size); err != nil {
			return err
		}
		w.watch.begin()
		if t == tagRun {
			w.run(body)
		} else {
			err = w.prepare(t, body)
		}
		switch w.watch.end(); {
		case t == tagRun:
			w.write(w.results)
		case err != nil:
			w.send(tagRefused, bounded(err.Error()))
		default:
			w.send(tagReady, "")
		}
		if cap(body) > keptBytes || t != tagRun { // an engine may keep the code
			body = nil
		}
		if cap(w.results) > keptBytes {
			w.results = nil
		}
	}
}

func (w *worker) prepare(t tag, body []byte) (err error) {
	switch t {
	case tagLoad:
		if err = json.Unmarshal(body, &w.setup); w.Language == Wasm {
			w.engine = &wasmEngine{worker: w}
		} else {
			w.engine = &scriptEngine{worker: w}
		}
	case tagCompile:
		err = w.engine.compile(body)
		debug.FreeOSMemory()
		w.watch.settle()
	default:
		err = w.engine.start()
	}
	return err
}

func (w *worker) run(records []byte) {
	w.results = appendHead(w.results[:0], tagResults, 0)
	began, total := time.Now(), int64(0)
	for i := int32(0); len(records) > 0; i++ {
		var record []byte
		record, records, _ = cutField(records)
		w.watch.record.Store(i)
		at := len(w.results)
		w.results, w.budget = appendHead(w.results, 0, 0), w.Limits.Output
		if failure := w.engine.call(record); failure != nil {
			text := bounded(failure.Text)
			w.results = append(appendHead(w.results[:at], tag(slices.Index(outcomes, failure.Kind)), len(text)), text...)
			if failure.Kind.spoils() {
				break
			}
		} else {
			le.PutUint32(w.results[at+1:], uint32(len(w.results)-at-frameHead))
			total += w.Limits.Output - w.budget
		}
		if total >= chunkBytes || len(w.results) >= 2*chunkBytes || time.Since(began) >= timeSlice {
			break
		}
	}
	le.PutUint32(w.results[1:], uint32(len(w.results)-frameHead))
}

func (w *worker) send(t tag, body string) { w.write(append(appendHead(nil, t, len(body)), body...)) }

func (w *worker) write(frame []byte) {
	w.sending.Lock()
	defer w.sending.Unlock()
	if _, err := w.answers.Write(frame); err != nil {
		syscall.Exit(1) // the parent has gone
	}
}

// lineWriter turns what a guest prints into lines of the log.
type lineWriter struct {
	worker *worker
	line   []byte
	frame  []byte
	// cause is the line that best explains a trap: the first that tells of a panic.
	cause string
}

func (l *lineWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, ends := bytes.Cut(rest, []byte("\n"))
		l.line, rest = append(l.line, part[:min(len(part), maxText-len(l.line))]...), after
		if ends {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lineWriter) flush() {
	if len(l.line) == 0 {
		return
	}
	if l.cause == "" && (bytes.Contains(l.line, []byte("panic")) || bytes.HasPrefix(l.line, []byte("fatal error"))) {
		l.cause = string(l.line)
	}
	l.frame = append(appendHead(l.frame[:0], tagLog, len(l.line)), l.line...)
	l.worker.write(l.frame)
	l.line = l.line[:0]
}
