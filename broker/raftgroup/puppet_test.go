package raftgroup

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs/memfs"
)

// Kinds of message, and verdicts, as they are on the wire.
const (
	wireAppend = iota + 1
	wireVote
	wirePreVote
	wireSnapshot
	wireTimeoutNow
)

const (
	absent = iota
	yes
	no
	later
)

// puppet plays the other members for one real replica, byte by byte.
type puppet struct {
	t          *testing.T
	from, real *node
	// The sender's replica, and the group, life and replica that it addresses.
	as, group, life, to uint64
}

func newPuppet(t *testing.T) *puppet {
	c := newCluster(t, 2)
	c.nodes[0].close()
	return &puppet{t: t, from: c.nodes[0], real: c.nodes[1], as: 1, group: 7, life: 1, to: c.nodes[1].Self().Replica}
}

func (p *puppet) send(kind, term, index, indexTerm uint64, rest func(*codec.Writer)) (verdict uint64) {
	p.t.Helper()
	var w codec.Writer
	for _, field := range []uint64{kind, p.group, p.life, p.to, p.as, term, index, indexTerm} {
		w.Uint(field)
	}
	rest(&w)
	var reply []byte
	eventually(p.t, "the node answers", func() bool {
		var err error
		reply, err = p.from.network.Call(p.t.Context(), p.real.id, 2, w.B)
		return err == nil
	})
	r := codec.NewReader(reply)
	r.Uint()
	return r.Uint()
}

// members has the puppet and the real replica as voters, so that the replica cannot win an election.
func (p *puppet) members() []byte {
	var config raft.Configuration
	for _, m := range []Member{{Node: 0, Replica: 1}, {Node: 1, Replica: p.to}} {
		config.Servers = append(config.Servers, raft.Server{ID: m.ID(), Address: raft.ServerAddress(m.ID())})
	}
	return raft.EncodeConfiguration(config)
}

// append sends one entry for each of terms. Entry 1 is the configuration.
func (p *puppet) append(term, prev, prevTerm, commit uint64, terms ...uint64) uint64 {
	p.t.Helper()
	return p.send(wireAppend, term, prev, prevTerm, func(w *codec.Writer) {
		w.Uint(commit)
		var payloads []byte
		codec.WriteList(w, terms, func(entryTerm uint64, w *codec.Writer) {
			kind, data := raft.LogCommand, []byte("command")
			if prev == 0 && payloads == nil {
				kind, data = raft.LogConfiguration, p.members()
			}
			w.Uint(entryTerm)
			w.Uint(uint64(kind))
			w.Uint(uint64(len(data)))
			payloads = append(payloads, data...)
		})
		w.Raw(payloads)
	})
}

// snapshot sends the state of an empty ledger.
func (p *puppet) snapshot(term, index, indexTerm uint64) uint64 {
	p.t.Helper()
	return p.send(wireSnapshot, term, index, indexTerm, func(w *codec.Writer) {
		w.Bytes(p.members())
		w.Uint(1)
		w.Uint(2)
		w.Uint(0)
		w.Bytes([]byte{0, 0})
	})
}

func (p *puppet) vote(term, last, lastTerm uint64) uint64 {
	return p.send(wireVote, term, last, lastTerm, func(w *codec.Writer) { w.Bool(false) })
}

func (p *puppet) bare(kind, term, last, lastTerm uint64) uint64 {
	return p.send(kind, term, last, lastTerm, func(*codec.Writer) {})
}

func (p *puppet) expect(got, want uint64) {
	p.t.Helper()
	if got != want {
		p.t.Fatalf("verdict %d, want %d", got, want)
	}
}

func (p *puppet) expectLog(first, last uint64) {
	p.t.Helper()
	if gotFirst, gotLast := p.real.Log.Bounds(); gotFirst != first || gotLast != last {
		p.t.Fatalf("the log has %d to %d, want %d to %d", gotFirst, gotLast, first, last)
	}
}

func repeat(term uint64, n int) []uint64 { return slices.Repeat([]uint64{term}, n) }

func TestMessageForAnotherGroupLifeOrReplicaIsRefused(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	for _, field := range []*uint64{&p.group, &p.life, &p.to} {
		*field++
		p.expect(p.append(1, 0, 0, 0, 1), absent)
		*field--
	}
	if !p.real.Blank() || p.real.Term() != 0 {
		t.Fatal("a refused message changed the replica")
	}
	p.expect(p.append(1, 0, 0, 0, 1), yes)
}

func TestSnapshotThatTheReplicaHasPassedIsNotInstalled(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, repeat(1, 10)...), yes)
	p.expect(p.snapshot(1, 6, 1), yes)
	p.expectLog(1, 10)
	p.expect(p.snapshot(2, 20, 2), yes)
	p.expect(p.snapshot(2, 15, 2), yes)
	p.expect(p.snapshot(1, 15, 1), no)
	p.expect(p.snapshot(1, 30, 1), no)
	p.expectLog(20, 20)
	if got := p.real.machine.restored(); !slices.Equal(got, []uint64{21}) {
		t.Fatalf("restores began at %v", got)
	}
}

func TestEntriesUnderTheSnapshotAreStrippedFromAnAppend(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.snapshot(2, 20, 2), yes)
	p.expect(p.append(2, 10, 2, 12, 2, 2), yes)
	p.expect(p.append(2, 17, 2, 22, repeat(2, 5)...), yes)
	p.expectLog(20, 22)
	eventually(t, "two commands are applied", func() bool { return p.real.machine.len() == 2 })
}

func TestInstallResetsALongerDivergentLog(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, repeat(1, 30)...), yes)
	p.expect(p.snapshot(2, 10, 2), yes)
	if last := p.real.raft.LastIndex(); last != 10 {
		t.Fatalf("Raft takes %d for its last entry", last)
	}
	p.expect(p.append(2, 30, 1, 0), no)
	p.expect(p.append(2, 10, 2, 12, 2, 2), yes)
	p.real.close()
	must(t, p.real.open())
	p.expectLog(10, 12)
	if got := p.real.machine.restored(); !slices.Equal(got, []uint64{11}) {
		t.Fatalf("restores began at %v", got)
	}
}

func TestCrashAtAnyPointOfAnInstallLeavesAUsableReplica(t *testing.T) {
	t.Parallel()
	for ops, finished := 0, false; !finished; ops++ {
		p := newPuppet(t)
		p.expect(p.append(1, 0, 0, 0, repeat(1, 30)...), yes)
		p.real.disk.CrashAfter(ops)
		finished = p.snapshot(2, 10, 2) == yes
		p.real.losePower(rand.New(rand.NewPCG(uint64(ops), 0)))
		p.real.start()
		if p.real.guard.SnapshotIndex() == 0 && !finished {
			p.expectLog(1, 30)
			p.expect(p.snapshot(2, 10, 2), yes)
		}
		p.expectLog(10, 10)
		p.expect(p.append(2, 10, 2, 11, 2), yes)
		p.real.stop()
	}
}

// keepAll is a Retention that needs every entry.
type keepAll struct{ keepNothing }

func (keepAll) Needed() uint64 { return 0 }

func TestFilesEmptiedByAnInstallAreTrimmedWhateverIsNeeded(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, 1), yes)
	for prev := range uint64(100) {
		p.expect(p.append(1, prev+1, 1, 0, 1), yes)
	}
	p.expect(p.snapshot(2, 500, 2), yes)
	if p.real.trim(keepAll{}); p.real.Log.Size() != testFileSize {
		t.Fatalf("the log takes %d bytes", p.real.Log.Size())
	}
	p.expectLog(500, 500)
}

func TestSlowLocalSnapshotDoesNotUndoAnInstalledOne(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 5, repeat(1, 5)...), yes)
	eventually(t, "the commands are applied", func() bool { return p.real.machine.len() == 4 })
	began, installed, saved := make(chan struct{}), make(chan struct{}), make(chan error)
	p.real.machine.beforeEncode = func() { close(began); <-installed }
	go func() { saved <- p.real.Snapshot() }()
	<-began
	verdict := p.snapshot(1, 20, 1)
	close(installed)
	must(t, <-saved)
	p.expect(verdict, yes)
	if got := p.real.raft.Stats()["last_snapshot_index"]; got != "20" || p.real.guard.SnapshotIndex() != 20 {
		t.Fatalf("Raft's last snapshot is %s", got)
	}
}

func TestCandidateThatAStaleConfigurationLacksGetsVotes(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, 1, 1), yes)
	p.real.close()
	must(t, p.real.open())
	p.as = 99
	p.expect(p.bare(wirePreVote, 2, 1, 1), no)
	p.expect(p.bare(wirePreVote, 2, 5, 1), yes)
	p.expect(p.vote(2, 5, 1), yes)
	p.as = 98
	p.expect(p.vote(2, 5, 1), no)
}

func TestCrashWhileVotingNeverGrantsAVoteToAShorterLog(t *testing.T) {
	t.Parallel()
	for ops, finished := 0, false; !finished; ops++ {
		p := newPuppet(t)
		p.expect(p.vote(1, 0, 0), yes)
		p.expect(p.append(1, 0, 0, 0, repeat(1, 5)...), yes)
		p.real.close()
		must(t, p.real.open())
		p.real.disk.CrashAfter(ops)
		p.as = 2
		finished = p.vote(2, 5, 1) == yes
		p.real.losePower(rand.New(rand.NewPCG(uint64(ops), 0)))
		p.real.start()
		p.as = 1
		p.expect(p.vote(2, 1, 1), no)
		if p.as = 3; finished {
			p.expect(p.vote(2, 5, 1), no)
		}
		p.real.stop()
	}
}

func TestStaleTimeoutNowIsIgnored(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(3, 0, 0, 0, 3), yes)
	if p.expect(p.bare(wireTimeoutNow, 2, 0, 0), no); p.real.Term() != 3 {
		t.Fatalf("term %d", p.real.Term())
	}
}

func TestFullDiskIsWaitedOutUnlessItStrikesAfterATruncation(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, repeat(1, 5)...), yes)
	must(t, p.real.Log.Vouch())
	var allowed atomic.Int32
	p.real.onWrite(func(path string) error {
		if !strings.HasSuffix(path, "vote") && allowed.Add(-1) < 0 {
			return syscall.ENOSPC
		}
		return nil
	})
	p.expect(p.append(1, 5, 1, 0, 1), later)
	p.expect(p.append(2, 3, 1, 0, 2), later)
	p.expectLog(1, 5)
	allowed.Store(1)
	p.expect(p.append(2, 3, 1, 0, 2), absent)
	if err := p.real.awaitFailure(); !errors.Is(err, ErrReopen) {
		t.Fatal(err)
	}
	p.real.hook.Store(nil)
	p.expect(p.append(2, 3, 1, 0, 2), absent)
	p.expect(p.vote(9, 9, 9), absent)
	p.real.close()
	must(t, p.real.open())
	if p.real.Term() != 2 {
		t.Fatalf("an inert replica stored term %d", p.real.Term())
	}
	p.expect(p.append(2, 3, 1, 0, 2), yes)
}

func TestVoteThatCannotBeStoredIsNotAnswered(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.real.disk.CrashAt(func(op memfs.Op) bool { return op.Path == testDir+"/vote" })
	p.expect(p.vote(1, 0, 0), absent)
}

func TestDamageToTheLastFrameOfAnIdleLogIsNoticedAfterACrash(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.expect(p.append(1, 0, 0, 0, 1, 1), yes)
	eventually(t, "the log is vouched for", func() bool { return p.real.Log.Written() == 2*4096 })
	p.real.losePower(rand.New(rand.NewPCG(1, 1)))
	p.real.disk.Damage(testDir+"/0000000000000001.log", func(b []byte) []byte { b[4096+80] ^= 1; return b })
	p.real.connect()
	if err := p.real.open(); !errors.As(err, new(*raftlog.DamageError)) {
		t.Fatal(err)
	}
}
