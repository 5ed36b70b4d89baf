package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// The member epochs with which a heartbeat joins, leaves, and leaves while keeping a static member's place.
const joinEpoch, leaveEpoch, awayEpoch = 0, -1, -2

// partitions is a set. Where a member holds them, the values are the epochs at which it got each. It is never changed.
type partitions map[shadowindex.PartitionID]int32

func (s partitions) has(p shadowindex.PartitionID) bool { _, ok := s[p]; return ok }

func (s partitions) within(other partitions) bool {
	for p := range s {
		if !other.has(p) {
			return false
		}
	}
	return true
}

func (s partitions) same(other partitions) bool { return len(s) == len(other) && s.within(other) }

// mayHold reports whether a member that says it owns s may have any of these. With nil it has said nothing.
func (s partitions) mayHold(these partitions) bool {
	for p := range these {
		if s == nil || s.has(p) {
			return true
		}
	}
	return false
}

// byTopic returns the set in order.
func (s partitions) byTopic() (topics []kmsg.AssignmentTopicPartition) {
	for _, p := range slices.SortedFunc(maps.Keys(s), shadowindex.PartitionID.Compare) {
		if len(topics) == 0 || topics[len(topics)-1].TopicID != p.Topic {
			topics = append(topics, kmsg.AssignmentTopicPartition{TopicID: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Number)
	}
	return topics
}

// progress has the values of Kafka's records.
type progress int8

const (
	settled progress = iota
	// An unrevoked member has been told to give up partitions, and an unreleased one waits for others to.
	unrevoked
	unreleased
)

// profile is what a member says of itself. An empty string is one that it has not set.
type profile struct {
	instance, rack string
	client         Client
	// topics are sorted.
	topics          []string
	regex, assignor string
	// Both timeouts are in milliseconds.
	rebalanceTimeout, sessionTimeout int32
	// offer is nil unless the member speaks the classic protocol.
	offer offer
}

// holding is where a member stands on the way to its target.
type holding struct {
	epoch, previousEpoch int32
	progress             progress
	assigned, revoking   partitions
}

type consumerMember struct {
	id string
	profile
	holding
	target partitions
	// actBy is the deadline for the member's next step in a rebalance, or zero.
	expires, actBy time.Time
}

// consumerGroup is a group of KIP-848, whose assignment the coordinator makes.
//
// The epoch rises when members, subscriptions or topics change, and each member then gets a target. A member reaches the
// targets' epoch once it has given up what is not in its own. It gets a partition only when no other member holds it.
type consumerGroup struct {
	base
	epoch, targetEpoch int32
	// changed is when the targets were set or the last member left, in milliseconds.
	changed int64
	// topicsHash covers the subscribed topics, as they were in seen.
	topicsHash int64
	seen       *directory.Topics
	// matches has the names in seen that each member's regular expression matches.
	matches map[string][]string
	// targeted has the topics that were in those members' targets, if there is access control.
	targeted map[shadowindex.ID]bool

	members map[string]*consumerMember
	static  map[string]*consumerMember
	// held has every partition that a member is assigned or has yet to give up.
	held map[shadowindex.PartitionID]*consumerMember
}

func (c *Coordinator) newConsumer(id string) *consumerGroup {
	return &consumerGroup{
		base: base{c: c, id: id}, epoch: 1, targetEpoch: 1,
		members: map[string]*consumerMember{}, static: map[string]*consumerMember{}, held: map[shadowindex.PartitionID]*consumerMember{},
	}
}

func (g *consumerGroup) isEmpty() bool { return len(g.members) == 0 }

func (g *consumerGroup) state() string {
	switch {
	case g.isEmpty():
		return "Empty"
	case g.epoch > g.targetEpoch:
		return "Assigning"
	}
	for _, m := range g.members {
		if m.progress != settled || m.epoch != g.targetEpoch {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *consumerGroup) listing() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: consumerProtocol, GroupState: g.state(), GroupType: "consumer"}
}

func (g *consumerGroup) sorted() []*consumerMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *consumerMember) int { return cmp.Compare(a.id, b.id) })
}

// weigh counts the IDs thrice, since they are in the key of each of a member's records.
func (g *consumerGroup) weigh(id string, p *profile) int {
	n := memberWeight + 3*(len(g.id)+len(id)) + len(p.instance) + len(p.rack) + len(p.client.ID) + len(p.regex) + p.offer.weight()
	for _, name := range p.topics {
		n += len(name) + 1
	}
	return n
}

func (g *consumerGroup) add(m *consumerMember) {
	if g.members[m.id] = m; m.instance != "" {
		g.static[m.instance] = m
	}
	g.charge(g.weigh(m.id, &m.profile))
	g.hold(m, m.holding)
	g.renew(m)
}

// drop undoes add, and erases the member's records.
func (g *consumerGroup) drop(m *consumerMember) {
	delete(g.members, m.id)
	delete(g.static, m.instance)
	g.charge(-g.weigh(m.id, &m.profile))
	g.release(m)
	g.eraseMember(m)
}

func (g *consumerGroup) release(m *consumerMember) {
	for _, set := range []partitions{m.assigned, m.revoking} {
		for p := range set {
			delete(g.held, p)
		}
	}
}

func (g *consumerGroup) hold(m *consumerMember, h holding) {
	g.release(m)
	m.holding = h
	for _, set := range []partitions{m.assigned, m.revoking} {
		for p := range set {
			g.held[p] = m
		}
	}
}

func (g *consumerGroup) renew(m *consumerMember) {
	if m.offer != nil {
		m.expires = g.after(millis(m.sessionTimeout))
	} else {
		m.expires = g.after(ConsumerSessionTimeout)
	}
}

// evict leaves the next assignment to the next heartbeat.
func (g *consumerGroup) evict(m *consumerMember) {
	g.drop(m)
	g.epoch, g.seen = g.epoch+1, nil
	if g.storeEpoch(); g.isEmpty() {
		g.targetEpoch, g.changed = g.epoch, time.Now().UnixMilli()
		g.storeTargetEpoch()
	}
}

func (g *consumerGroup) expire(now time.Time) {
	for _, m := range g.members {
		if g.passed(m.expires, now) {
			g.logRemoval(m.id, "its session timed out")
			g.evict(m)
		} else if g.passed(m.actBy, now) {
			g.logRemoval(m.id, "it did not do its part of a rebalance within the timeout")
			g.evict(m)
		}
	}
}

// retarget brings the epoch and the targets up to date. With changed, members or their subscriptions are not as they were.
func (g *consumerGroup) retarget(changed bool) {
	if topics := g.c.catalog.Topics(); changed || topics != g.seen {
		g.match(topics)
		// An epoch that has no targets yet covers this change too.
		if hash := g.hashTopics(); changed || hash != g.topicsHash {
			if changed || g.epoch == g.targetEpoch {
				g.epoch++
			}
			g.topicsHash = hash
			g.storeEpoch()
		}
	}
	if g.epoch == g.targetEpoch {
		return
	}
	members := g.sorted()
	subscribers := make([]subscriber, len(members))
	for i, m := range members {
		subscribers[i] = subscriber{cmp.Or(m.instance, m.id), g.subscription(m), m.target}
	}
	for i, target := range assignors[g.assignor()](subscribers) {
		if m := members[i]; m.target == nil || !target.same(m.target) {
			m.target = target
			g.storeTarget(m)
		}
	}
	g.targetEpoch, g.changed = g.epoch, time.Now().UnixMilli()
	g.storeTargetEpoch()
}

// assignor returns the one that most members ask for.
func (g *consumerGroup) assignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if m.assignor != "" {
			votes[m.assignor]++
		}
	}
	return winner(votes, defaultAssignor)
}

// reconcile takes a member as far towards its target as is safe, given what it says that it owns.
func (g *consumerGroup) reconcile(m *consumerMember, owned partitions) {
	if m.progress == settled && m.epoch == g.targetEpoch || m.progress == unrevoked && owned.mayHold(m.revoking) {
		return
	}
	next := holding{m.epoch, m.previousEpoch, settled, partitions{}, partitions{}}
	for p, since := range m.assigned {
		if m.target.has(p) {
			next.assigned[p] = since
		} else {
			next.revoking[p] = since
		}
	}
	if m.actBy = (time.Time{}); owned.mayHold(next.revoking) {
		next.progress, m.actBy = unrevoked, g.after(millis(m.rebalanceTimeout))
	} else {
		if next.revoking = nil; m.epoch != g.targetEpoch {
			next.epoch, next.previousEpoch = g.targetEpoch, m.epoch
		}
		for p := range m.target {
			if holder := g.held[p]; holder != nil && holder != m {
				next.progress = unreleased
			} else if !next.assigned.has(p) {
				next.assigned[p] = next.epoch
			}
		}
	}
	if next.epoch != m.epoch || next.progress != m.progress || !next.assigned.same(m.assigned) {
		g.hold(m, next)
		g.storeHolding(m)
	}
}

// epochCommitSince is the version of OffsetCommit that can carry a member epoch.
const epochCommitSince = 9

var errStale = refuse(kerr.StaleMemberEpoch, "the epoch is not the member's")

func (g *consumerGroup) admitCommit(by Committer, committed []shadowindex.PartitionID) error {
	if by.Generation < 0 && g.isEmpty() || by.isAnonymous() && by.Transaction != nil {
		return nil
	}
	m, stale := g.members[by.ID], errStale
	switch {
	case m == nil:
		return errNoMember
	case m.offer != nil:
		stale = errGeneration
	case by.Transaction == nil && by.Version < epochCommitSince:
		return refuse(kerr.UnsupportedVersion, "a member of a KIP-848 group must commit with version 9 or later")
	}
	if by.Generation == m.epoch {
		return nil
	}
	if by.Generation > m.epoch {
		return stale
	}
	// A commit may cross the heartbeat that raises the epoch. It is good for what the member has held since (KIP-1251).
	for _, p := range committed {
		if g.held[p] != m || by.Generation < max(m.assigned[p], m.revoking[p]) {
			return stale
		}
	}
	return nil
}

func (g *consumerGroup) retainsFrom() (int64, bool) {
	if g.isEmpty() {
		return g.changed, true
	}
	return 0, true
}
