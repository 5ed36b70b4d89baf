package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/goleak"

	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const groupID = "readers"

var testClient = Client{ID: "client", Host: "/127.0.0.1"}

// world is a coordinator's journal and catalog, in memory. It outlives each tenure.
type world struct {
	*Coordinator
	t   *testing.T
	end func()

	mu     sync.Mutex
	table  shadowindex.Table
	writes int
	// While gate is set, writes wait until it is closed. With deposed they fail, as Confirm does.
	gate    chan struct{}
	tail    chan struct{}
	deposed bool
	// Refresh makes actual the known topics, unless the controller is unreachable.
	known, actual *directory.Topics
	unreachable   bool
	lastTopic     byte
}

// simulate runs a test on a fake clock, with a topic "a" of four partitions.
func simulate(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, end: func() {}, actual: &directory.Topics{ByName: map[string]*directory.Topic{}}}
		w.setTopic("a", 4)
		w.failOver()
		defer func() { w.end() }()
		test(t, w)
	})
}

// failOver starts the next coordinator from the table.
func (w *world) failOver() {
	w.t.Helper()
	w.end()
	w.set(func() { w.deposed = false })
	c, err := Load(w, w, slog.New(slog.DiscardHandler))
	w.is(err, nil)
	tenure, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.Run(tenure) })
	w.Coordinator, w.end = c, func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// setTopic creates or grows a topic, or with 0 deletes it.
func (w *world) setTopic(name string, count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := &directory.Topics{ByName: maps.Clone(w.actual.ByName), ByID: map[shadowindex.ID]*directory.Topic{}}
	w.lastTopic++
	topic := &shadowindex.Topic{ID: shadowindex.ID{w.lastTopic, 1}, Name: name, Partitions: make([]shadowindex.Placement, count)}
	if old := next.ByName[name]; old != nil {
		topic.ID = old.ID
	}
	if next.ByName[name] = (&directory.Topic{Topic: topic}); count == 0 {
		delete(next.ByName, name)
	}
	for _, t := range next.ByName {
		next.ByID[t.ID] = t
	}
	w.known, w.actual = next, next
}

func (w *world) Topics() (topics *directory.Topics) {
	w.set(func() { topics = w.known })
	return topics
}

func (w *world) Refresh(context.Context) (err error) {
	w.set(func() {
		if w.unreachable {
			err = errors.New("no controller")
		} else {
			w.known = w.actual
		}
	})
	return err
}

func (w *world) Epoch() int32 { return 0 }

func (w *world) Table() (table shadowindex.Table) {
	w.set(func() { table = w.table })
	return table
}

func (w *world) Append(pairs []batch.Pair) coordinator.Write {
	return w.AppendTo(coordinator.Transaction{Producer: batch.NoProducer}, pairs)
}

func (w *world) AppendTo(t coordinator.Transaction, pairs []batch.Pair) coordinator.Write {
	w.mu.Lock()
	defer w.mu.Unlock()
	var err error
	gate, before, done := w.gate, w.tail, make(chan struct{})
	apply := func() {
		if w.deposed {
			err = coordinator.ErrMoved
		} else {
			w.apply(t.Producer, pairs)
		}
		close(done)
	}
	if w.tail = done; gate == nil {
		apply()
	} else {
		go func() {
			if <-gate; before != nil {
				<-before
			}
			w.set(apply)
		}()
	}
	return func(context.Context) error { <-done; return err }
}

func (w *world) apply(by batch.Producer, pairs []batch.Pair) {
	w.writes++
	for _, p := range pairs {
		key := shadowindex.PendingKey(by.ID, p.Key)
		if by == batch.NoProducer {
			key = shadowindex.CommittedKey(p.Key)
		}
		if w.table = w.table.With(key, shadowindex.Row{Value: p.Value}); p.Value == nil {
			w.table = w.table.With(shadowindex.PendingKey(transaction.ID, p.Key), shadowindex.Row{})
		}
	}
}

// transaction is the only one that these tests use.
var transaction = &coordinator.Transaction{Producer: batch.Producer{ID: 7}}

func (w *world) endTransaction(commit bool) {
	w.set(func() {
		for key, row := range w.table.WrittenBy(transaction.ID) {
			if w.table = w.table.With(shadowindex.PendingKey(transaction.ID, key), shadowindex.Row{}); commit {
				w.table = w.table.With(shadowindex.CommittedKey(key), row)
			}
		}
	})
}

func (w *world) Confirm(context.Context) (err error) {
	w.set(func() {
		if w.deposed {
			err = coordinator.ErrMoved
		}
	})
	return err
}

// holdWrites keeps writes from becoming durable until release.
func (w *world) holdWrites() (release func()) {
	gate := make(chan struct{})
	w.set(func() { w.gate = gate })
	return func() {
		close(gate)
		synctest.Wait()
		w.set(func() { w.gate = nil })
	}
}

// is takes nil to mean no error.
func (w *world) is(err error, want *kerr.Error) {
	w.t.Helper()
	if want == nil && err != nil || want != nil && !errors.Is(err, want) {
		w.t.Fatalf("got %v, want %v", err, want)
	}
}

// shows compares values as they print.
func (w *world) shows(want string, got ...any) {
	w.t.Helper()
	if text := fmt.Sprintln(got...); text != want+"\n" {
		w.t.Fatalf("got %swant %s", text, want)
	}
}

// listed returns the group's type and state.
func (w *world) listed() string {
	w.t.Helper()
	groups, err := w.List(w.t.Context())
	w.is(err, nil)
	for _, g := range groups {
		if g.Group == groupID {
			return g.GroupType + " " + g.GroupState
		}
	}
	return "gone"
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// call is a request that may be waiting.
type call[R any] chan outcome[R]

func start[R any](request func() (R, error)) call[R] {
	c := make(call[R], 1)
	go func() {
		reply, err := request()
		c <- outcome[R]{reply, err}
	}()
	synctest.Wait()
	return c
}

func (c call[R]) waits() bool { return len(c) == 0 }

// gives fails the test unless the answer has come.
func (c call[R]) gives(w *world, want *kerr.Error) R {
	w.t.Helper()
	if synctest.Wait(); c.waits() {
		w.t.Fatal("the request has no answer")
	}
	o := <-c
	w.is(o.err, want)
	return o.reply
}

func budget() *Budget { return new(Budget(MaxReply)) }
