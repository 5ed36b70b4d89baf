// Package transport carries the messages of all of a node's Raft groups over package rpc.
//
// Each replica has an Endpoint, which is its raft.Transport. A message names a group, its life and a replica, and any
// other replica refuses it. Appends travel on data lanes, snapshots on the bulk lane, and heartbeats and votes on the
// control lane. Heartbeats carry the commit index, and those for one node share a message and a tick.
//
// An Endpoint also makes up for what hashicorp/raft leaves out. These invariants depend on it:
//
//   - Nothing read from the log is sent unless, after the read, this replica still leads in the same term.
//   - An entry may be sent before the leader has synced it, but no answer to it counts until then.
//   - A follower is told no commit index above the last entry that it is known to share with the leader.
//   - A follower never gives up an entry for a snapshot that covers it, nor goes back to an older snapshot.
//   - An answer leaves only if the endpoint was not halted when Raft gave it.
//
// A Transport owns the goroutine that sends heartbeats. Each Endpoint owns one that hands messages to Raft, one at a
// time. All else runs on Raft's goroutines and on rpc's readers.
package transport

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
)

const (
	// Raft rests for up to a fifth of its heartbeat timeout after each answer, and is waiting again by the next tick.
	beatEvery = 180 * time.Millisecond
	// pushDelay gives the next append a chance to carry a new commit index.
	pushDelay = time.Millisecond
)

// Member is one replica of a group. A replica that has lost its disk comes back as another member.
type Member struct {
	Node    int32
	Replica uint64
}

func (m Member) String() string { return fmt.Sprintf("%d/%016x", m.Node, m.Replica) }

// ID is the member's name in Raft, which is its address there too.
func (m Member) ID() raft.ServerID { return raft.ServerID(m.String()) }

// ParseMember reverses ID.
func ParseMember(id raft.ServerID) (Member, bool) {
	before, after, _ := strings.Cut(string(id), "/")
	node, badNode := strconv.ParseInt(before, 10, 32)
	replica, badReplica := strconv.ParseUint(after, 16, 64)
	return Member{int32(node), replica}, badNode == nil && badReplica == nil
}

// Transport is shared by the groups of one node.
type Transport struct {
	network *rpc.Network

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// now and soon ask for heartbeats from the endpoints in due.
	now, soon wake.Bell

	mu        sync.RWMutex
	endpoints map[replicaKey]*Endpoint
	due       map[*Endpoint]struct{}
}

// replicaKey is what a message is addressed to.
type replicaKey struct {
	group, life uint32
	replica     uint64
}

// New starts a node's transport.
func New(network *rpc.Network) *Transport {
	t := &Transport{
		network: network, now: wake.NewBell(), soon: wake.NewBell(),
		endpoints: map[replicaKey]*Endpoint{}, due: map[*Endpoint]struct{}{},
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	network.Receive(methodBeats, t.receiveBeats)
	network.Receive(methodMessage, t.receive)
	t.running.Go(t.beat)
	return t
}

// Close halts any endpoint that is still open.
func (t *Transport) Close() {
	t.stop()
	t.running.Wait()
}

func (t *Transport) find(key replicaKey) *Endpoint {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.endpoints[key]
}

// beat sends heartbeats. It stops ticking while this node has no follower.
func (t *Transport) beat() {
	var tick, push <-chan time.Time
	for {
		soon := t.soon
		if push != nil {
			soon = nil
		}
		select {
		case <-tick:
			t.mu.RLock()
			all := slices.Collect(maps.Values(t.endpoints))
			t.mu.RUnlock()
			if tick = nil; !t.sendBeats(all, true) {
				continue
			}
		case <-soon:
			push = time.After(pushDelay)
		case <-push:
			push = nil
			t.sendBeats(t.takeDue(), false)
		case <-t.now:
			t.sendBeats(t.takeDue(), false)
		case <-t.ctx.Done():
			return
		}
		if tick == nil {
			tick = time.After(beatEvery)
		}
	}
}

func (t *Transport) schedule(e *Endpoint, when wake.Bell) {
	if !e.scheduled.Swap(true) {
		t.mu.Lock()
		t.due[e] = struct{}{}
		t.mu.Unlock()
	}
	when.Ring()
}

func (t *Transport) takeDue() []*Endpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := slices.Collect(maps.Keys(t.due))
	clear(t.due)
	for _, e := range due {
		e.scheduled.Store(false)
	}
	return due
}
