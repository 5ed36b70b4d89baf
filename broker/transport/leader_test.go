package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"go.uber.org/goleak"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/rpc"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/shadowindex"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

var scripted = Member{Node: 1, Replica: 2}

// stage has real leaders on one node, and a follower that agrees to everything on another.
type stage struct {
	t         *testing.T
	transport *Transport

	mu       sync.Mutex
	appends  []seenAppend
	batches  []int
	refusing bool
	// lost makes heartbeats report an empty log.
	lost bool
}

type seenAppend struct {
	last, commit uint64
	size         int
}

func newStage(t *testing.T) *stage {
	s, claim := &stage{t: t}, shadowindex.NewID()
	var networks [2]*rpc.Network
	for i := range networks {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		networks[i] = rpc.Serve(listener, rpc.Options{Self: rpc.Hello{Claim: claim, Node: int32(i), Address: listener.Addr().String()}})
		t.Cleanup(networks[i].Close)
	}
	networks[0].Suggest(1, networks[1].Self().Address)
	networks[1].Receive(methodMessage, s.onMessage)
	networks[1].Receive(methodBeats, s.onBeats)
	s.transport = New(networks[0])
	t.Cleanup(s.transport.Close)
	return s
}

func (s *stage) onMessage(r *rpc.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, err := decodeMessage(r.Body)
	if err != nil {
		s.t.Error(err)
	}
	if err != nil || s.refusing {
		r.Reply(nil, errors.New("refused"))
		return
	}
	s.appends = append(s.appends, seenAppend{m.last().index, m.commit, len(r.Body)})
	r.Reply(encodeAnswers(answer{yes, m.term, m.last().index, false}), nil)
}

func (s *stage) onBeats(r *rpc.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beats, err := decodeBeats(r.Body)
	s.batches = append(s.batches, len(beats))
	var answers []answer
	for _, b := range beats {
		a := answer{yes, b.term, 1 << 40, false}
		if s.lost {
			a.last = 0
		}
		answers = append(answers, a)
	}
	r.Reply(encodeAnswers(answers...), err)
}

func (s *stage) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *stage) seen() (appends []seenAppend) {
	s.locked(func() { appends = s.appends })
	return appends
}

// leader is a lone voter, with the scripted follower as a non-voter.
type leader struct {
	*Endpoint
	onLoad atomic.Pointer[func()]
}

func (l *leader) Load(index, term uint64) (raftlog.Loan, error) {
	if hook := l.onLoad.Swap(nil); hook != nil {
		(*hook)()
	}
	return l.opts.Log.Borrow(index, term)
}

func (*leader) SnapshotIndex() uint64                         { return 0 }
func (*leader) Applied(uint64) bool                           { return true }
func (*leader) Stalled() bool                                 { return false }
func (*leader) Install(uint64, func() bool, func() bool) bool { return false }

func (s *stage) lead(group uint32) *leader {
	log, err := raftlog.Open(raftlog.Options{FS: memfs.New(), Dir: "/log", FileSize: 1 << 20})
	must(s.t, err)
	l, self := &leader{}, Member{Replica: 1}
	l.Endpoint = s.transport.NewEndpoint(Options{Group: group, Self: self, Log: log, Replica: l})
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.CommitTimeout = self.ID(), hclog.NewNullLogger(), 5*time.Millisecond
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	stable, snapshots := raft.NewInmemStore(), raft.NewDiscardSnapshotStore()
	must(s.t, raft.BootstrapCluster(config, log, stable, snapshots, l, raft.Configuration{Servers: []raft.Server{
		{ID: self.ID(), Address: l.LocalAddr()}, {ID: scripted.ID(), Address: raft.ServerAddress(scripted.ID()), Suffrage: raft.Nonvoter},
	}}))
	r, err := raft.NewRaft(config, &raft.MockFSM{}, log, stable, snapshots, l.Endpoint)
	must(s.t, err)
	l.Start(r)
	s.t.Cleanup(func() { l.Stop(); _ = r.Shutdown().Error() })
	l.awaitMatch(s.t)
	return l
}

func (l *leader) awaitMatch(t *testing.T) {
	t.Helper()
	eventually(t, "the follower has the log", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		f := l.followers[scripted]
		return f != nil && l.Established(f.term) && f.matched == l.raft.LastIndex()
	})
}

func TestBacklogIsSplitAndNoMessageCommitsPastItsEnd(t *testing.T) {
	s := newStage(t)
	l := s.lead(1)
	s.locked(func() { s.refusing = true })
	for range 10 {
		must(t, l.raft.Apply(make([]byte, 900<<10), 0).Error())
	}
	s.locked(func() { s.refusing, s.appends = false, nil })
	l.awaitMatch(t)
	clamped := 0
	for _, a := range s.seen() {
		if a.size > maxMessageBytes || a.commit > a.last {
			t.Errorf("got %+v", a)
		}
		if a.commit == a.last {
			clamped++
		}
	}
	if clamped < 5 {
		t.Fatalf("got %+v", s.seen())
	}
}

func TestAppendIsDroppedIfTheLeadershipEndsWhileItLoads(t *testing.T) {
	l := newStage(t).lead(1)
	f, err := l.follower(scripted.ID(), l.raft.CurrentTerm())
	must(t, err)
	m, _, err := l.plan(f, position{}, 2, l.opts.Log.Describe)
	must(t, err)
	depose := func() { l.StepDown(context.Background()) }
	l.onLoad.Store(&depose)
	if _, err := l.load(m, l.opts.Replica.Load); !errors.Is(err, ErrNotLeading) {
		t.Fatal(err)
	}
}

func TestIdleGroupsSendNoAppendsAndShareTheirHeartbeats(t *testing.T) {
	s := newStage(t)
	for group := range uint32(4) {
		s.lead(group)
	}
	time.Sleep(2 * beatEvery)
	s.locked(func() { s.appends, s.batches = nil, nil })
	eventually(t, "three ticks pass", func() (done bool) {
		s.locked(func() { done = len(s.batches) >= 3 })
		return done
	})
	s.locked(func() {
		if len(s.appends) > 0 || s.batches[2] != 4 {
			t.Errorf("%d appends, and heartbeats in batches of %v", len(s.appends), s.batches)
		}
		s.lost = true
	})
	eventually(t, "a follower that lost entries gets an append", func() bool { return len(s.seen()) > 0 })
}

func TestFailedAppendHasAFutureWithoutSuccess(t *testing.T) {
	s := newStage(t)
	l := s.lead(1)
	s.locked(func() { s.refusing = true })
	p, err := l.AppendEntriesPipeline(scripted.ID(), "")
	must(t, err)
	req := &raft.AppendEntriesRequest{Term: l.raft.CurrentTerm(), Entries: []*raft.Log{{Index: 1}}}
	_, err = p.AppendEntries(req, nil)
	must(t, err)
	if failed := <-p.Consumer(); failed.Error() == nil || failed.Response().Success {
		t.Fatalf("got %+v", failed.Response())
	}
	if _, err := p.AppendEntries(req, nil); err == nil {
		t.Fatal("the pipeline went on")
	}
}
