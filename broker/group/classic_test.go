package group

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const session, patience = 10 * time.Second, 30 * time.Second

// classic is a member of the classic protocol.
type classic struct {
	w *world
	Member
	req     kmsg.JoinGroupRequest
	joining call[Joined]
	joined  Joined
}

func subscription(owned ...int32) []byte {
	s := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"a"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: owned}}}
	return s.AppendTo(nil)
}

func (w *world) classic(instance string, protocols ...string) *classic {
	m := &classic{w: w, Member: Member{Instance: nullable(instance)}, req: kmsg.JoinGroupRequest{
		Version: 9, Group: groupID, ProtocolType: consumerProtocol, InstanceID: nullable(instance),
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(patience.Milliseconds()),
	}}
	if protocols == nil {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		m.req.Protocols = append(m.req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription()})
	}
	return m
}

func (m *classic) send() call[Joined] {
	req := m.req
	req.MemberID = m.ID
	m.joining = start(func() (Joined, error) { return m.w.Join(m.w.t.Context(), testClient, &req) })
	return m.joining
}

func (m *classic) join() *classic {
	m.w.t.Helper()
	if m.ID == "" && m.Instance == nil {
		m.ID = m.send().gives(m.w, kerr.MemberIDRequired).Member
	}
	m.send()
	return m
}

func (m *classic) isIn() *classic {
	m.w.t.Helper()
	m.joined = m.joining.gives(m.w, nil)
	m.ID, m.Generation = m.joined.Member, m.joined.Generation
	return m
}

// sync deals out the partitions of "a", if the member leads.
func (m *classic) sync() call[Synced] {
	req := &kmsg.SyncGroupRequest{Group: groupID, MemberID: m.ID, InstanceID: m.Instance, Generation: m.Generation}
	for i, to := range m.joined.Members {
		a := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a"}}}
		for p := i; p < 4; p += len(m.joined.Members) {
			a.Topics[0].Partitions = append(a.Topics[0].Partitions, int32(p))
		}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.MemberID, MemberAssignment: a.AppendTo(nil)})
	}
	return start(func() (Synced, error) { return m.w.Sync(m.w.t.Context(), req) })
}

func (m *classic) assigned() (numbers []int32) {
	m.w.t.Helper()
	var a kmsg.ConsumerMemberAssignment
	m.w.is(a.ReadFrom(m.sync().gives(m.w, nil).Assignment), nil)
	for _, t := range a.Topics {
		numbers = append(numbers, t.Partitions...)
	}
	return numbers
}

func (m *classic) heartbeat() error { return m.w.Heartbeat(m.w.t.Context(), groupID, m.Member) }

func (m *classic) leave() error {
	errs, err := m.w.Leave(m.w.t.Context(), groupID, []Member{m.Member})
	m.w.is(err, nil)
	return errs[0]
}

// keepAlive lets time pass while the members send heartbeats.
func keepAlive(d time.Duration, members ...*classic) {
	for ; d > 0; d -= time.Second {
		for _, m := range members {
			_ = m.heartbeat() // it counts whatever the answer
		}
		pass(time.Second)
	}
}

// form makes a stable group, which the first member leads.
func form(members ...*classic) {
	for _, m := range members {
		m.join()
	}
	pass(InitialRebalanceDelay)
	for _, m := range members {
		m.isIn().assigned()
	}
}

func TestMembersThatStartTogetherShareTheFirstGeneration(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.classic("", "sticky", "range", "other").join()
		pass(InitialRebalanceDelay - 1)
		b, c := w.classic("", "range", "sticky").join(), w.classic("", "other", "range", "sticky").join()
		w.classic("", "other").send().gives(w, kerr.InconsistentGroupProtocol)
		pass(InitialRebalanceDelay - 1)
		w.shows("true classic PreparingRebalance", a.joining.waits(), w.listed())
		pass(1)
		w.shows("1 range 3 0 true", a.isIn().Generation, a.joined.Protocol, len(a.joined.Members), len(b.isIn().joined.Members), c.isIn().joined.Leader == a.ID)
		early := b.sync()
		w.shows("true classic CompletingRebalance", early.waits(), w.listed())
		w.is(c.heartbeat(), nil)
		w.shows("4", len(a.assigned())+len(b.assigned())+len(c.assigned()))
		early.gives(w, nil)
		w.shows("classic Stable", w.listed())
	})
}

func TestJoinAndLeaveRebalanceAndARepeatedJoinDoesNot(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic(""), w.classic("")
		form(a, b)
		w.shows("1 classic Stable", b.join().isIn().Generation, w.listed())
		c := w.classic("").join()
		w.is(a.heartbeat(), kerr.RebalanceInProgress)
		a.sync().gives(w, kerr.RebalanceInProgress)
		superseded := a.join().joining
		a.join()
		superseded.gives(w, kerr.RebalanceInProgress)
		w.is(b.leave(), nil)
		w.is(a.heartbeat(), kerr.IllegalGeneration)
		w.shows("2 2", len(a.isIn().assigned()), len(c.isIn().assigned()))
		w.is(b.heartbeat(), kerr.UnknownMemberID)
		w.is(b.leave(), kerr.UnknownMemberID)
		// A cooperative member joins again with less.
		c.req.Protocols[0].Metadata = subscription(1)
		c.join()
		w.is(a.leave(), nil)
		w.shows("[0 1 2 3] 3", c.isIn().assigned(), c.Generation)
		w.is(c.leave(), nil)
		w.failOver()
		w.shows("classic Empty", w.listed())
		pass(RetentionCheckInterval)
		w.shows("gone 0", w.listed(), w.Table().Size())
	})
}

func TestASilentMemberIsRemovedAtItsSessionTimeout(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic(""), w.classic("")
		form(a, b)
		keepAlive(session-time.Second, b)
		w.is(b.heartbeat(), nil)
		pass(time.Second)
		w.is(b.heartbeat(), kerr.RebalanceInProgress)
		w.shows("[0 1 2 3]", b.join().isIn().assigned())
		pass(session)
		w.shows("classic Empty 0", w.listed(), w.weight)
	})
}

func TestMembersThatStallARebalanceAreRemovedAtItsTimeout(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.classic("")
		form(a)
		b, c := w.classic("").join(), w.classic("").join()
		keepAlive(patience-time.Second, a)
		w.shows("true", b.joining.waits())
		pass(time.Second)
		w.is(a.heartbeat(), kerr.UnknownMemberID)
		if b.isIn(); c.isIn().joined.Leader == c.ID {
			b, c = c, b
		}
		// The leader never syncs.
		waiting := c.sync()
		keepAlive(patience, b)
		waiting.gives(w, kerr.RebalanceInProgress)
		w.is(b.heartbeat(), kerr.UnknownMemberID)
		w.shows("[0 1 2 3]", c.join().isIn().assigned())
	})
}

func TestARoundWaitsForAnInvitedMemberUntilItsIDLapses(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		late := w.classic("")
		late.ID = late.send().gives(w, kerr.MemberIDRequired).Member
		old := w.classic("")
		old.req.Version = 3
		old.send()
		pass(session - 1)
		w.shows("true", old.joining.waits())
		pass(1)
		w.shows("[0 1 2 3]", old.isIn().assigned())
		late.send().gives(w, kerr.UnknownMemberID)
	})
}

func TestAStaticMemberComesBackWithNoRebalanceAndFencesItsPast(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic("a"), w.classic("b")
		form(a, b)
		again := w.classic("a").join().isIn()
		w.shows("1 true true [0 2]", again.Generation, again.joined.SkipAssignment, again.joined.Leader == again.ID, again.assigned())
		w.failOver()
		w.is(a.heartbeat(), kerr.FencedInstanceID)
		w.is(w.commit(a.Member, "a", 1), kerr.FencedInstanceID)
		old := w.classic("a")
		old.req.Version = 8
		w.shows("false 0 [0 2]", old.join().isIn().joined.Leader == old.ID, len(old.joined.Members), old.assigned())
		w.is(b.heartbeat(), nil)

		b.ID = ""
		w.is(b.leave(), nil)
		w.is(old.heartbeat(), kerr.RebalanceInProgress)
	})
}

func TestAStaticMemberThatMissesARoundKeepsItsShare(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic("a"), w.classic("b")
		a.req.SessionTimeoutMillis = int32(time.Hour.Milliseconds() / 2)
		form(a, b)
		c := w.classic("c").join()
		b.join()
		pass(patience)
		w.shows("3 true", len(b.isIn().joined.Members), c.isIn().joined.Leader == b.ID)
	})
}

func TestClassicMembersOutliveTheirCoordinator(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic("a"), w.classic("b")
		form(a, b)
		pass(session - time.Second)
		w.failOver()
		pass(session - time.Second)
		w.is(a.heartbeat(), nil)
		w.shows("[1 3] classic Stable", b.assigned(), w.listed())
		waiting := w.classic("").join().joining
		w.failOver()
		waiting.gives(w, kerr.NotCoordinator)
	})
}

func TestNoAssignmentIsGivenOutBeforeItIsDurable(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic("").join(), w.classic("").join()
		pass(InitialRebalanceDelay)
		follower, release := b.isIn().sync(), w.holdWrites()
		leader := a.isIn().sync()
		w.shows("true true", leader.waits(), follower.waits())
		w.set(func() { w.deposed = true })
		release()
		leader.gives(w, kerr.NotCoordinator)
		follower.gives(w, kerr.NotCoordinator)
	})
}

func TestBadJoinsAreRefused(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		form(w.classic("first"))
		for _, test := range []struct {
			edit func(*classic)
			want *kerr.Error
		}{
			{func(m *classic) { m.req.Group = "" }, kerr.InvalidGroupID},
			{func(m *classic) { m.req.SessionTimeoutMillis = 5999 }, kerr.InvalidSessionTimeout},
			{func(m *classic) { m.req.SessionTimeoutMillis = 1800001 }, kerr.InvalidSessionTimeout},
			{func(m *classic) { m.req.ProtocolType = "connect" }, kerr.InconsistentGroupProtocol},
			{func(m *classic) { m.req.Group, m.req.Protocols = "new", nil }, kerr.InconsistentGroupProtocol},
			{func(m *classic) { m.req.Group, m.ID = "new", "stranger" }, kerr.UnknownMemberID},
			{func(m *classic) { m.ID = "stranger" }, kerr.UnknownMemberID},
			{func(m *classic) { m.req.InstanceID = new(strings.Repeat("i", MaxName)) }, kerr.InvalidRequest},
			{func(m *classic) { m.req.Protocols[0].Metadata = make([]byte, maxGroupWeight) }, kerr.GroupMaxSizeReached},
		} {
			m := w.classic("")
			test.edit(m)
			m.send().gives(w, test.want)
		}
		for range MaxMembers - 1 {
			w.classic("").send().gives(w, kerr.MemberIDRequired)
		}
		w.classic("").send().gives(w, kerr.GroupMaxSizeReached)
		w.shows("1 classic Stable", len(w.groups), w.listed())
	})
}
