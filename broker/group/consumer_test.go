package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumer is a member of KIP-848. It sends every field each time.
type consumer struct {
	w   *world
	req kmsg.ConsumerGroupHeartbeatRequest
	// told is the newest assignment. The member reports it as owned only after obey.
	told []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func (w *world) consumer(id string) *consumer {
	return &consumer{w: w, req: kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: groupID, MemberID: id, RebalanceTimeoutMillis: int32(patience.Milliseconds()),
		SubscribedTopicNames: []string{"a"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}}
}

func (m *consumer) try() error {
	beat, err := m.w.Beat(m.w.t.Context(), testClient, &m.req)
	if err == nil {
		m.hear(beat)
	}
	return err
}

func (m *consumer) hear(beat Beat) {
	if m.req.MemberID, m.req.MemberEpoch = beat.Member, beat.Epoch; beat.Assignment != nil {
		m.told = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range beat.Assignment.Topics {
			m.told = append(m.told, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
}

func (m *consumer) beat() *consumer {
	m.w.t.Helper()
	m.w.is(m.try(), nil)
	return m
}

func (m *consumer) obey() *consumer { m.req.Topics = m.told; return m }

func (m *consumer) leave(epoch int32) { m.req.MemberEpoch = epoch; m.beat() }

func (m *consumer) member() Member {
	return Member{m.req.MemberID, m.req.InstanceID, m.req.MemberEpoch}
}

func (m *consumer) String() string {
	text := fmt.Sprint(m.req.MemberEpoch, ":")
	for _, t := range m.told {
		text += fmt.Sprint(m.w.Topics().ByID[t.TopicID].Name, t.Partitions)
	}
	return text
}

func converge(members ...*consumer) {
	for range 4 {
		for _, m := range members {
			m.beat().obey()
		}
	}
}

func TestAPartitionIsAssignedOnlyOnceItsOwnerHasGivenItUp(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.consumer("a").beat().obey()
		w.shows("2:a[0 1 2 3] consumer Stable", a, w.listed())
		b := w.consumer("b").beat()
		w.shows("3: 2:a[0 1] consumer Reconciling", b, a.beat(), w.listed())
		w.failOver()
		w.shows("2:a[0 1] 3:", a.beat(), b.beat())
		w.shows("3:a[0 1] 3:a[2 3] consumer Stable", a.obey().beat(), b.beat().obey(), w.listed())
		a.leave(leaveEpoch)
		w.shows("consumer Assigning 4:a[0 1 2 3]", w.listed(), b.beat())
		b.leave(leaveEpoch)
		w.shows("consumer Empty", w.listed())
		w.is(w.Delete(w.t.Context(), groupID), nil)
		w.shows("0 0", w.Table().Size(), w.weight)
	})
}

func TestAStableGroupWritesNothingEvenAfterAFailover(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		b.req.SubscribedTopicRegex = new("a.*")
		converge(a, b)
		writes := w.writes
		w.failOver()
		w.setTopic("unrelated", 1)
		converge(a, b)
		w.shows("3:a[0 1] 3:a[2 3] 0", a, b, w.writes-writes)
		beat, err := w.Beat(w.t.Context(), testClient, &kmsg.ConsumerGroupHeartbeatRequest{Group: groupID, MemberID: "a", MemberEpoch: 3, RebalanceTimeoutMillis: -1})
		w.shows("<nil> <nil> 5s 0", err, beat.Assignment, beat.Interval, w.writes-writes)
	})
}

func TestAMemberThatIsSilentOrKeepsItsPartitionsIsRemoved(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.consumer("a").beat().obey(), w.consumer("b").beat()
		a.beat()
		pass(patience - 1)
		w.shows("2:a[0 1] 3:", a.beat(), b.beat())
		pass(1)
		w.is(a.try(), kerr.UnknownMemberID)
		w.shows("4:a[0 1 2 3]", b.beat())
		pass(ConsumerSessionTimeout - 1)
		w.shows("consumer Stable", w.listed())
		pass(1)
		w.shows("consumer Empty", w.listed())
	})
}

func TestALostAnswerIsRepeatedAndAnyOtherEpochIsFenced(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.consumer("a").beat().obey()
		w.setTopic("a", 5)
		unaware := *a
		w.shows("3:a[0 1 2 3 4] 3:a[0 1 2 3 4]", a.beat(), unaware.beat())
		for _, epoch := range []int32{1, 4} {
			a.req.MemberEpoch = epoch
			w.is(a.try(), kerr.FencedMemberEpoch)
		}
		w.shows("3:a[0 1 2 3 4]", w.consumer("a").beat())
	})
}

func TestARegularExpressionFollowsWholeNamesAsTopicsComeAndGo(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		m := w.consumer("m")
		m.req.SubscribedTopicNames, m.req.SubscribedTopicRegex = nil, new(`log|log-\d+|\Qx.y`)
		for _, name := range []string{"log-1", "log-1b", "catalog", "x.y"} {
			w.setTopic(name, 1)
		}
		w.shows("2:log-1[0]x.y[0]", m.beat().obey())
		w.setTopic("log-1", 0)
		w.setTopic("log-2", 2)
		converge(m)
		w.shows("3:x.y[0]log-2[0 1]", m)
		m.req.SubscribedTopicRegex = new("")
		converge(m)
		w.shows("4:", m)
	})
}

func TestAStaticConsumerKeepsItsPartitionsWhileItIsAway(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b, next := w.consumer("a"), w.consumer("b"), w.consumer("next")
		a.req.InstanceID, next.req.InstanceID = new("host"), new("host")
		converge(a, b)
		w.is(next.try(), kerr.UnreleasedInstanceID)
		a.leave(awayEpoch)
		w.failOver()
		w.shows("3:a[2 3] 3:a[0 1]", b.beat(), next.beat())
		w.failOver()
		a.req.MemberEpoch = 3
		w.is(a.try(), kerr.FencedInstanceID)
		next.leave(awayEpoch)
		pass(ConsumerSessionTimeout - 1)
		b.beat()
		pass(1)
		w.shows("4:a[0 1 2 3]", b.beat())
	})
}

func TestTheRangeAssignorSplitsTopicsAlike(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.setTopic("b", 4)
		members := []*consumer{w.consumer("z"), w.consumer("y"), w.consumer("x")}
		for _, m := range members {
			m.req.SubscribedTopicNames, m.req.ServerAssignor = []string{"a", "b"}, new("range")
		}
		converge(members...)
		w.shows("[4:a[3]b[3] 4:a[2]b[2] 4:a[0 1]b[0 1]]", members)
	})
}

func TestBadHeartbeatsAreRefused(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		type request = kmsg.ConsumerGroupHeartbeatRequest
		for _, test := range []struct {
			edit func(*request)
			want *kerr.Error
		}{
			{func(r *request) { r.Group = "" }, kerr.InvalidRequest},
			{func(r *request) { r.MemberID = "" }, kerr.InvalidRequest},
			{func(r *request) { r.MemberID = strings.Repeat("m", MaxName+1) }, kerr.InvalidRequest},
			{func(r *request) { r.InstanceID = new(" ") }, kerr.InvalidRequest},
			{func(r *request) { r.RebalanceTimeoutMillis = -1 }, kerr.InvalidRequest},
			{func(r *request) { r.Topics = nil }, kerr.InvalidRequest},
			{func(r *request) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
			{func(r *request) { r.MemberEpoch = awayEpoch }, kerr.InvalidRequest},
			{func(r *request) { r.MemberEpoch = -3 }, kerr.InvalidRequest},
			{func(r *request) { r.MemberEpoch = 1 }, kerr.GroupIDNotFound},
			{func(r *request) { r.ServerAssignor = new("sticky") }, kerr.UnsupportedAssignor},
			{func(r *request) { r.SubscribedTopicRegex = new("a)(b") }, kerr.InvalidRegularExpression},
			{func(r *request) { r.SubscribedTopicRegex = new(strings.Repeat("a", maxRegexLength+1)) }, kerr.InvalidRegularExpression},
			{func(r *request) { r.SubscribedTopicRegex = new(strings.Repeat("a{1000}", 100)) }, kerr.InvalidRegularExpression},
		} {
			m := w.consumer("m")
			test.edit(&m.req)
			w.is(m.try(), test.want)
		}
		w.shows("gone", w.listed())
	})
}

func TestConsumersChangeProtocolOneByOneAndBack(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a, b := w.classic("a"), w.classic("b")
		form(a, b)
		w.is(w.commit(a.Member, "a", 5), nil)
		c := w.consumer("c").beat()
		w.shows("2: consumer Reconciling", c, w.listed())
		w.failOver()
		for _, m := range []*classic{a, b} {
			w.is(m.heartbeat(), kerr.RebalanceInProgress)
			w.is(w.commit(m.Member, "a", 6), nil)
		}
		// Both are cooperative, and only one has to give something up.
		a.req.Protocols[0].Metadata, b.req.Protocols[0].Metadata = subscription(0, 2), subscription(1, 3)
		w.shows("[0 2] [1] 2:", a.join().isIn().assigned(), b.join().isIn().assigned(), c.beat())
		b.req.Protocols[0].Metadata = subscription(1)
		w.shows("[1] 2:a[3] consumer Stable", b.join().isIn().assigned(), c.beat(), w.listed())
		w.is(b.heartbeat(), nil)

		c.leave(leaveEpoch)
		w.is(b.heartbeat(), kerr.RebalanceInProgress)
		b.join()
		w.shows("classic PreparingRebalance", w.listed())
		w.failOver()
		b.join()
		w.is(a.heartbeat(), kerr.RebalanceInProgress)
		a.join()
		w.shows("[1 3] [0 2] classic Stable 6", b.isIn().assigned(), a.isIn().assigned(), w.listed(), w.offset("a"))
	})
}

func TestAGroupWhoseAssignorSendsItsOwnDataIsNotUpgraded(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.classic("").join()
		pass(InitialRebalanceDelay)
		_, err := w.Sync(t.Context(), &kmsg.SyncGroupRequest{Group: groupID, MemberID: m.isIn().ID, Generation: 1, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: m.ID, MemberAssignment: (&kmsg.ConsumerMemberAssignment{UserData: []byte("tasks")}).AppendTo(nil)},
		}})
		w.is(err, nil)
		w.is(w.consumer("c").try(), kerr.GroupIDNotFound)
		w.is(m.heartbeat(), nil)
	})
}

func TestAnUpgradeWaitsForWhatACooperativeMemberHasYetToGiveUp(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.classic("")
		form(a)
		a.req.Protocols[0].Metadata = subscription(0, 1, 2, 3)
		// The leader assigns nothing, as it does with partitions that are to move.
		a.join().isIn().joined.Members = nil
		a.sync().gives(w, nil)
		c := w.consumer("c")
		w.shows("3:", c.beat())
		a.req.Protocols[0].Metadata = subscription()
		w.shows("2 1", len(a.join().isIn().assigned()), len(c.beat().told))
	})
}

func TestAClassicMemberThatIgnoresItsSummonsIsRemoved(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		a := w.classic("")
		form(a)
		c := w.consumer("c").beat()
		keepAlive(patience, a)
		w.is(a.heartbeat(), kerr.UnknownMemberID)
		w.shows("3:a[0 1 2 3]", c.beat())
	})
}

func TestOnlyAnEmptyGroupChangesProtocolIfItsMembersAreNotConsumers(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		worker := w.classic("")
		worker.req.ProtocolType = "connect"
		form(worker)
		c := w.consumer("c")
		w.is(c.try(), kerr.GroupIDNotFound)
		w.is(worker.leave(), nil)
		c.beat()
		worker.ID = ""
		worker.send().gives(w, kerr.InconsistentGroupProtocol)
		c.leave(leaveEpoch)
		form(worker)
		pass(time.Second)
		w.failOver()
		w.shows("classic Stable", w.listed())
	})
}
