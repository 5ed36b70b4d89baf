package raftgroup

import (
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
)

// configuration has the real replica and others, all voters.
func (p *puppet) configuration(voters uint64) []byte {
	var config raft.Configuration
	for i := range voters {
		m := Member{Replica: i}
		if i == 0 {
			m = Member{Node: 1, Replica: p.to}
		}
		config.Servers = append(config.Servers, raft.Server{ID: m.ID(), Address: raft.ServerAddress(m.ID())})
	}
	return raft.EncodeConfiguration(config)
}

// appendVoters sends entry prev+1, of term 1.
func (p *puppet) appendVoters(prev, voters uint64) (verdict uint64) {
	data := p.configuration(voters)
	return p.send(wireAppend, 1, prev, min(prev, 1), func(w *codec.Writer) {
		for _, field := range []uint64{prev, 1, 1, uint64(raft.LogConfiguration), uint64(len(data))} {
			w.Uint(field)
		}
		w.Raw(data)
	})
}

// inPreVote returns once the real replica, one of three, has asked for pre-votes. Only replica 2 ever grants
// anything, and its first pre-vote waits for grant.
func inPreVote(t *testing.T) (_ *puppet, grant func()) {
	p, held := newPuppet(t), make(chan *rpc.Request, 1)
	reply := func(r *rpc.Request, verdict, term uint64) {
		r.Reply(codec.Tagged(1, func(w *codec.Writer) { w.Uint(verdict); w.Uint(term); w.Uint(0); w.Bool(false) }), nil)
	}
	var first sync.Once
	p.from.network.Receive(2, func(r *rpc.Request) {
		d := codec.NewReader(r.Body)
		switch kind, _, _, to, _, term := d.Uint(), d.Uint(), d.Uint(), d.Uint(), d.Uint(), d.Uint(); {
		case kind == wirePreVote && to == 2:
			first.Do(func() { held <- r })
		case kind == wireVote && to == 2:
			reply(r, yes, term)
		default:
			reply(r, absent, 0)
		}
	})
	p.expect(p.appendVoters(0, 3), yes)
	request := <-held
	return p, sync.OnceFunc(func() { reply(request, yes, 1) })
}

func (p *puppet) expectNoMinorityLeader() {
	p.t.Helper()
	for range 30 {
		if voters := countVoters(p.real.Members()); p.real.IsLeader() && voters > 3 || p.real.guard.failure() != nil {
			p.t.Fatalf("it is %v with two votes of %d, and its failure is %v", p.real.raft.State(), voters, p.real.guard.failure())
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestLateTimeoutNowDuringAPreVoteElectsNoMinority(t *testing.T) {
	t.Parallel()
	p, grant := inPreVote(t)
	p.expect(p.bare(wireTimeoutNow, 1, 0, 0), yes)
	p.appendVoters(1, 4)
	p.appendVoters(2, 5)
	grant()
	p.expectNoMinorityLeader()
}

func TestInstallDuringAPreVoteElectsNoMinority(t *testing.T) {
	t.Parallel()
	p, grant := inPreVote(t)
	p.real.onWrite(func(string) error {
		grant()
		time.Sleep(10 * time.Millisecond) // for the grant to arrive during the install
		return nil
	})
	p.expect(p.send(wireSnapshot, 1, 20, 1, func(w *codec.Writer) {
		w.Bytes(p.configuration(5))
		w.Uint(10)
		w.Uint(2)
		w.Uint(0)
		w.Bytes([]byte{0, 0})
	}), yes)
	p.expectNoMinorityLeader()
}

func TestFollowerWithAFullDiskMakesRoomFromASnapshot(t *testing.T) {
	c, leader := formed(t, 3)
	full := c.others(leader)[0]
	for range 200 {
		leader.commit(1, 100)
	}
	c.converge(c.nodes...)
	full.disk.SetFree(64 << 10)
	for range 150 {
		leader.commit(1, 100)
		time.Sleep(time.Millisecond) // a frame for each, to use up its files
	}
	leader.compact()
	if err := full.awaitFailure(); err == nil {
		t.Fatal("the install found room")
	}
	full.close()
	must(t, full.open())
	c.converge(c.nodes...)
}
