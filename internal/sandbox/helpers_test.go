package sandbox

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newHost(tb testing.TB, opts Options) *Host {
	h := NewHost(opts)
	tb.Cleanup(h.Close)
	return h
}

// script has the longest time limit, so that a busy machine fails no test.
func script(code string) Program {
	p := Program{Language: JavaScript, Code: []byte(code), Limits: DefaultLimits}
	p.Limits.Time = MaxLimits.Time
	return p
}

func impatient(p Program) Program {
	p.Limits.Time = 300 * time.Millisecond
	return p
}

func values(all ...string) *Input {
	in := new(Input)
	for i, v := range all {
		in.Add(Record{Topic: "in", Offset: int64(i), Value: append([]byte{}, v...)})
	}
	return in
}

// outcomesOf gives, for each input, its failure or the values of its outputs.
func outcomesOf(tb testing.TB, f *Function, in *Input) (all []string) {
	tb.Helper()
	err := f.Run(tb.Context(), in, func(i int, out []Record, failure *Failure) bool {
		if i != len(all) || failure != nil && len(out) > 0 {
			tb.Errorf("visit %d is of record %d, with %d outputs and the failure %v", len(all), i, len(out), failure)
		}
		var texts []string
		for _, r := range out {
			texts = append(texts, string(r.Value))
		}
		if failure != nil {
			texts = append(texts, failure.Error())
		}
		all = append(all, strings.Join(texts, "+"))
		return true
	})
	if err != nil || len(all) != in.Len() {
		tb.Errorf("%d of %d records were visited, with the error %v", len(all), in.Len(), err)
		return make([]string, in.Len())
	}
	return all
}

func outputsOf(tb testing.TB, f *Function, r Record) (all []Record) {
	tb.Helper()
	var in Input
	in.Add(r)
	err := f.Run(tb.Context(), &in, func(_ int, out []Record, failure *Failure) bool {
		if failure != nil {
			tb.Error(failure)
		}
		for _, r := range out {
			r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
			for i, h := range r.Headers {
				r.Headers[i].Key, r.Headers[i].Value = bytes.Clone(h.Key), bytes.Clone(h.Value)
			}
			all = append(all, r)
		}
		return true
	})
	if err != nil {
		tb.Fatal(err)
	}
	return all
}

// expect takes "..." at the end of a wanted text for any rest.
func expect(tb testing.TB, got []string, want ...string) {
	tb.Helper()
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		start, open := strings.CutSuffix(want, "...")
		return got == want || open && strings.HasPrefix(got, start)
	}) {
		tb.Errorf("got  %.200q\nwant %.200q", got, want)
	}
}

func expectRefusal(t *testing.T, p Program, reason string) {
	t.Helper()
	err := newHost(t, Options{}).Function(p, nil).Load(t.Context())
	if refusal, is := errors.AsType[*Refusal](err); !is || !strings.Contains(refusal.Reason, reason) {
		t.Errorf("got the error %v, want a refusal with %q", err, reason)
	}
}

type logLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *logLines) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}
