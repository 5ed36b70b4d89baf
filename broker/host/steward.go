package host

import (
	"context"
	"errors"
	"slices"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/raftgroup"
	"shadowlog/shadowindex"
)

const (
	// A change of members is looked at this often at first, and half as often each time that nothing has moved.
	firstLook   = 2 * time.Millisecond
	lastLook    = time.Second
	stepTimeout = 5 * time.Second
	// After a transfer that failed, the next waits this many times as long as it took.
	transferRest = 4
	yieldWait    = time.Second
)

// steward has one replica, while it leads, make its group what the view says.
type steward struct {
	*Host
	*replica
	witnessed struct{ term, version uint64 }
	// shortenedFor is the last new member that a snapshot was taken for.
	shortenedFor uint64
	transferAt   time.Time
}

func (s *steward) run(ctx context.Context) {
	var look <-chan time.Time
	for delay := firstLook; ; {
		heard := s.opts.Gossip.Changed().Next()
		if look = nil; s.group.IsLeader() {
			before := s.group.Members()
			if !s.step(ctx) {
				delay = firstLook
			} else {
				if delay = min(2*delay, lastLook); !sameMembers(before, s.group.Members()) {
					delay = firstLook
					s.opts.Gossip.Announce()
				}
				look = time.After(delay)
			}
		}
		select {
		case <-heard:
		case <-look:
		case <-ctx.Done():
			return
		}
	}
}

func sameMembers(a, b []raftgroup.MemberStatus) bool {
	return slices.EqualFunc(a, b, func(a, b raftgroup.MemberStatus) bool { return a.Member == b.Member && a.Voter == b.Voter })
}

// step reports whether there is more to do.
func (s *steward) step(ctx context.Context) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	view, health := s.View(), s.opts.Gossip.Health()
	if node, wait := s.successor(s.replica, view, health); node != cluster.NoLeader && wait <= 0 && time.Now().After(s.transferAt) {
		began := time.Now()
		if err := s.group.Transfer(ctx, node); err == nil {
			return false
		}
		// A transfer holds proposals, so on an overloaded cluster one try after another would let none through.
		if !s.stopping.Load() {
			s.transferAt = time.Now().Add(transferRest * time.Since(began))
		}
	}
	g, known := view.Groups[s.id]
	if !known || !s.isCurrent(view) || g.Life != s.group.Life() {
		return false
	}
	wants := s.wants(view, health)
	if g.Founded && !g.Changing() && satisfies(s.group.Members(), wants) {
		return false
	}
	if err := s.change(ctx, view, wants); err != nil {
		s.opts.Logger.Debug("cannot change a group's members yet", "group", s.id, "error", err)
	}
	return true
}

// wants lists a shard's voters. The controller has every other node too, with no vote.
func (s *steward) wants(view *cluster.View, health *cluster.Health) (wants []raftgroup.Want) {
	voters, members := view.Groups[s.id].Replicas, s.group.Members()
	nodes := voters
	if s.id == shadowindex.CatalogChain {
		nodes = view.NodeIDs()
	}
	for _, node := range nodes {
		want, heard := raftgroup.Want{Node: node, Voter: slices.Contains(voters, node)}, health.Nodes[node]
		if told := heard.Replicas[s.id]; node == s.self.Node {
			want.Replica = s.group.Self().Replica
		} else if heard.Up && heard.Disk == view.Nodes[node].Disk && told.Life == s.group.Life() {
			want.Replica = told.ID
		}
		if want.Voter || want.Replica != 0 || slices.ContainsFunc(members, func(m raftgroup.MemberStatus) bool { return m.Node == node }) {
			wants = append(wants, want)
		}
	}
	return wants
}

func has(members []raftgroup.MemberStatus, w raftgroup.Want) (member raftgroup.MemberStatus, ok bool) {
	for _, m := range members {
		if m.Node == w.Node && (w.Replica == 0 || m.Replica == w.Replica) {
			return m, true
		}
	}
	return member, false
}

func satisfies(members []raftgroup.MemberStatus, wants []raftgroup.Want) bool {
	return len(members) == len(wants) && !slices.ContainsFunc(wants, func(w raftgroup.Want) bool {
		m, ok := has(members, w)
		return !ok || m.Voter != w.Voter
	})
}

func (s *steward) change(ctx context.Context, view *cluster.View, wants []raftgroup.Want) error {
	if term := s.group.Term(); s.witnessed.term != term || s.witnessed.version != view.Version {
		if err := s.Witness(ctx, view.Version); err != nil {
			return err
		}
		s.witnessed.term, s.witnessed.version = term, view.Version
	}
	for _, w := range wants {
		if _, ok := has(s.group.Members(), w); !ok && w.Replica != 0 && w.Replica != s.shortenedFor {
			s.shortenedFor = w.Replica
			s.Shorten(ctx)
			break
		}
	}
	if s.group.Term() != s.witnessed.term {
		return raftgroup.ErrNotLeader
	}
	exact, err := s.group.Reconfigure(ctx, wants)
	if err != nil {
		return err
	}
	g, voters := view.Groups[s.id], 0
	for _, w := range wants {
		if m, _ := has(s.group.Members(), w); m.Voter {
			voters++
		}
	}
	if exact && g.Changing() || !g.Founded && 2*voters > len(g.Replicas) {
		return s.opts.Controller.Settle(ctx, controller.Settlement{Group: s.id, Life: g.Life, Version: view.Version, Exact: exact})
	}
	return nil
}

// successor returns the node that should lead instead of this one, if any, and how long to wait before it does.
func (h *Host) successor(r *replica, view *cluster.View, health *cluster.Health) (node int32, wait time.Duration) {
	members, order := r.group.Members(), slices.Clone(view.Groups[r.id].Replicas)
	me := h.self.Node
	stopping := h.stopping.Load()
	urgent := stopping || !h.isCurrent(view) || view.Nodes[me].State != cluster.Active || health.Nodes[me].Full
	if r.shard == nil && !urgent {
		return cluster.NoLeader, 0 // no node is better than another for the controller
	}
	for _, m := range members {
		order = append(order, m.Node) // for a view that is out of date
	}
	fallback := int32(cluster.NoLeader)
	for _, node := range order {
		if node == me && !urgent && h.ready.Load() {
			break
		}
		i := slices.IndexFunc(members, func(m raftgroup.MemberStatus) bool { return m.Node == node && m.Voter && m.InSync })
		if i < 0 || node == me {
			continue
		}
		if health.MayLead(cluster.Node{ID: node, State: view.Nodes[node].State}) && !members[i].Full {
			if urgent {
				return node, 0
			}
			return node, h.opts.Dwell - time.Since(members[i].InSyncSince)
		}
		if heard := health.Nodes[node]; stopping && heard.Up && !heard.Stopping {
			fallback = node
		}
	}
	return fallback, 0
}

// ErrNoSuccessor means that the preferred node cannot take over now.
var ErrNoSuccessor = errors.New("the preferred node is down, drained or behind")

// yield hands leadership to the shard's preferred node without the usual wait.
func (h *Host) yield(ctx context.Context, r *replica) error {
	// A leader that is new needs a moment to learn who keeps up.
	wait, cancel := context.WithTimeout(ctx, yieldWait)
	defer cancel()
	var node int32
	err := h.opts.Gossip.Changed().Until(wait, func() bool {
		view := h.View()
		node, _ = h.successor(r, view, h.opts.Gossip.Health())
		return slices.Index(view.Groups[r.id].Replicas, node) == 0
	})
	if err != nil {
		return ErrNoSuccessor
	}
	return r.group.Transfer(ctx, node)
}
