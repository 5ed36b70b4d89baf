package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"shadowlog/broker/access"
)

const (
	// Anyone can cause a refusal, so each kind is written only this often. Actions that succeed are always written.
	refusalsPerSecond = 100
	refusalBurst      = 1000
	maxAuditedText    = 2048
)

// Audit writes who was refused, and who changed what.
type Audit struct {
	logger *slog.Logger
	file   *auditFile

	failures, denials, refused refusals
	actions                    prometheus.Counter
}

// refusals is one kind of event.
type refusals struct {
	name    string
	count   prometheus.Counter
	limit   *rate.Limiter
	skipped atomic.Int64
}

// OpenAudit appends lines of JSON to a file. With no path, events go to the node's log.
func OpenAudit(path string, logger *slog.Logger, registry prometheus.Registerer) (*Audit, error) {
	events := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: "shadowlog_audit_events_total", Help: "Events for the audit log, written or not."}, []string{"event"})
	a := &Audit{logger: logger, actions: events.WithLabelValues("action")}
	for name, r := range map[string]*refusals{"authentication_failed": &a.failures, "denied": &a.denials, "action_failed": &a.refused} {
		r.name, r.count, r.limit = name, events.WithLabelValues(name), rate.NewLimiter(refusalsPerSecond, refusalBurst)
	}
	if path == "" {
		return a, nil
	}
	a.file = &auditFile{path: path, logger: logger}
	a.logger = slog.New(slog.NewJSONHandler(a.file, nil))
	return a, a.file.open()
}

// Close closes the file.
func (a *Audit) Close() error {
	if a.file == nil {
		return nil
	}
	return a.file.current.Close()
}

func clipped(key, text string) slog.Attr {
	return slog.String(key, text[:min(len(text), maxAuditedText)])
}

func (a *Audit) write(level slog.Level, event string, c access.Caller, request string, details ...slog.Attr) {
	attrs := []slog.Attr{slog.String("event", event), clipped("principal", c.Principal), slog.String("host", c.Host.String()), slog.String("request", request)}
	a.logger.LogAttrs(context.Background(), level, "audit", append(attrs, details...)...)
}

func (a *Audit) refusal(r *refusals, c access.Caller, request string, details ...slog.Attr) {
	if r.count.Inc(); !r.limit.Allow() {
		r.skipped.Add(1)
		return
	}
	if skipped := r.skipped.Swap(0); skipped > 0 {
		details = append(details, slog.Int64("skipped_before", skipped))
	}
	a.write(slog.LevelWarn, r.name, c, request, details...)
}

// Failed notes that a client was not let in, if err is a Failure.
func (a *Audit) Failed(host netip.Addr, request string, err error) {
	if f, failed := errors.AsType[*Failure](err); failed {
		c := access.Caller{Host: host}
		if f.User != "" {
			c.Principal = access.UserPrefix + f.User
		}
		a.refusal(&a.failures, c, request, slog.String("reason", f.Reason))
	}
}

// Denied notes that a caller lacks a right.
func (a *Audit) Denied(c access.Caller, request string, op access.Operation, r access.Resource) {
	a.refusal(&a.denials, c, request, slog.String("operation", op.String()), slog.String("resource", r.Type.String()), clipped("name", r.Name))
}

// Did notes an admin action and how it ended. Without access control it notes nothing, unless there is a file for it.
func (a *Audit) Did(enforced bool, c access.Caller, request, target, detail string, err error) {
	details := []slog.Attr{clipped("target", target)}
	if detail != "" {
		details = append(details, clipped("detail", detail))
	}
	switch {
	case !enforced && a.file == nil:
	case err != nil:
		a.refusal(&a.refused, c, request, append(details, clipped("error", err.Error()))...)
	default:
		a.actions.Inc()
		a.write(slog.LevelInfo, "action", c, request, details...)
	}
}

// auditFile opens its path anew once the file has been moved away, as log rotation does.
type auditFile struct {
	path   string
	logger *slog.Logger

	mu      sync.Mutex
	current *os.File
	opened  os.FileInfo
}

func (f *auditFile) open() error {
	next, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("cannot write to --audit-log: %w", err)
	}
	if f.current != nil {
		_ = f.current.Close() // each write has had its own error
	}
	f.current = next
	f.opened, err = next.Stat()
	return err
}

// Write puts a line that the file does not take in the node's log, so that it is not lost.
func (f *auditFile) Write(line []byte) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now, missing := os.Stat(f.path); missing != nil || !os.SameFile(now, f.opened) {
		err = f.open()
	}
	if err == nil {
		n, err = f.current.Write(line)
	}
	if err != nil {
		f.logger.Error("cannot write to the audit log", "error", err, "line", string(line))
	}
	return n, err
}
