//go:build integration

package oracle

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var classicScripts = []script{
	{"classic group", everyVersionOf(kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups, kmsg.ListGroups), rebalancing},
	{"bad joins", everyVersionOf(kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups), joiningBadly},
	{"static members", spans{kmsg.JoinGroup: since(5), kmsg.SyncGroup: since(3), kmsg.Heartbeat: since(3), kmsg.LeaveGroup: since(3)}, restartingStaticMembers},
	{"static members in a rebalance", nil, restartingInRebalances},
	{"protocol choice", nil, choosingProtocols},
}

// member is a member of a classic group, and what it last heard.
type member struct {
	s                *session
	name, group, id  string
	instance         *string
	generation       int32
	kind             string
	protocols        []string
	subscription     []byte
	session, timeout int32
}

func (s *session) newMember(group, name string, topics ...topic) *member {
	subscription := kmsg.ConsumerMemberMetadata{}
	for _, t := range topics {
		subscription.Topics = append(subscription.Topics, t.name)
	}
	return &member{
		s: s, name: name, group: s.name(group), generation: -1, kind: "consumer", protocols: []string{"range"},
		subscription: subscription.AppendTo(nil), session: 60_000, timeout: 60_000,
	}
}

// but returns a copy of the member with a change, such as a wrong generation.
func (m member) but(change func(*member)) *member {
	change(&m)
	return &m
}

func (m *member) joinRequest() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: m.kind, SessionTimeoutMillis: m.session, RebalanceTimeoutMillis: m.timeout,
	}
	for _, name := range m.protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: m.subscription})
	}
	return req
}

func (m *member) learn(resp *kmsg.JoinGroupResponse) {
	if resp.ErrorCode == 0 || resp.ErrorCode == kerr.MemberIDRequired.Code {
		m.id, m.generation, m.s.members[resp.MemberID] = resp.MemberID, resp.Generation, m.name
	}
}

// startJoin first gets an ID, if the version asks for that. What it returns waits for the rebalance.
func (m *member) startJoin(name string) (finish func()) {
	if m.id == "" && m.instance == nil && m.s.at(kmsg.JoinGroup, 4) {
		m.learn(ask[*kmsg.JoinGroupResponse](m.s, named(name, "with no ID"), m.joinRequest()))
	}
	answer := begin[*kmsg.JoinGroupResponse](m.s, name, m.joinRequest())
	return func() { m.learn(answer()) }
}

func named(step, part string) string {
	if step == "" {
		return ""
	}
	return step + ", " + part
}

func (m *member) join(name string) { m.startJoin(name)() }

func assignment(t topic, partitions ...int32) []byte {
	return (&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: partitions}}}).AppendTo(nil)
}

type plan map[*member][]byte

func (m *member) sync(assignments plan) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, ProtocolType: &m.kind, Protocol: &m.protocols[0]}
	for to, given := range assignments {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: given})
	}
	return req
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups}
}

// awaitGroup orders requests that travel on different connections.
func (s *session) awaitGroup(name, group, state string, members int) {
	askUntil(s, name, describeGroups(group), func(r *kmsg.DescribeGroupsResponse) bool {
		return first(r.Groups).State == state && len(first(r.Groups).Members) == members
	})
}

func stale(m *member)    { m.generation-- }
func ahead(m *member)    { m.generation++ }
func stranger(m *member) { m.id = "stranger" }

func rebalancing(s *session) {
	t := s.newTopic("t", 2)
	a, b := s.newMember("g", "a", t), s.newMember("g", "b", t)
	a.join("a joins")
	s.ask("before the assignment", describeGroups(a.group))
	s.ask("a heartbeat before the assignment", a.heartbeat())
	s.ask("a commit before the assignment", a.commit(t, 0, 1))
	a.join("a repeats its join")
	s.ask("a assigns", a.sync(plan{a: assignment(t, 0, 1)}))
	s.ask("a repeats its sync", a.sync(nil))
	s.ask("a heartbeat", a.heartbeat())
	s.ask("stable", edited(describeGroups(a.group), func(r *kmsg.DescribeGroupsRequest) { r.IncludeAuthorizedOperations = true }))
	s.ask("list", &kmsg.ListGroupsRequest{})
	s.ask("list by state and type", &kmsg.ListGroupsRequest{StatesFilter: []string{"stable", "Dead"}, TypesFilter: []string{"CLASSIC"}})
	s.ask("list another state", &kmsg.ListGroupsRequest{StatesFilter: []string{"Empty", "no such"}})
	s.ask("list another type", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer", "no such"}})

	joined := b.startJoin("b joins")
	s.awaitGroup("rebalancing", a.group, "PreparingRebalance", 2)
	s.ask("a heartbeat while rebalancing", a.heartbeat())
	s.ask("a sync while rebalancing", a.sync(nil))
	s.ask("a commit while rebalancing", a.commit(t, 0, 2))
	a.join("a joins again")
	joined()
	synced := begin[*kmsg.SyncGroupResponse](s, "b waits for its share", b.sync(nil))
	s.ask("a leaves itself out", a.sync(plan{b: assignment(t, 0, 1), a.but(stranger): assignment(t)}))
	synced()
	s.ask("two members", describeGroups(a.group))
	b.join("a follower joins unchanged")
	s.ask("which starts no rebalance", a.heartbeat())
	s.ask("a heartbeat of the last generation", a.but(stale).heartbeat())
	s.ask("a sync of the last generation", a.but(stale).sync(nil))

	joined = a.startJoin("the leader joins unchanged")
	s.awaitGroup("which starts one", a.group, "PreparingRebalance", 2)
	s.ask("b leaves", b.leave())
	joined()
	s.ask("b leaves again", b.leave())
	s.ask("b's heartbeat", b.heartbeat())
	s.ask("a leaves", a.leave())
	s.ask("empty", describeGroups(a.group))
	s.ask("list the empty group", &kmsg.ListGroupsRequest{})
	s.ask("a heartbeat to the empty group", a.heartbeat())
	s.newMember("g", "c", t).join("c joins the empty group")
}

func joiningBadly(s *session) {
	a := s.newMember("g", "a")
	for _, c := range []struct {
		name   string
		change func(*member)
	}{
		{"no group ID", func(m *member) { m.group = "" }},
		{"an unknown member of an unknown group", stranger},
	} {
		s.ask("join with "+c.name, a.but(c.change).joinRequest())
		s.ask("sync with "+c.name, a.but(c.change).sync(nil))
		s.ask("heartbeat with "+c.name, a.but(c.change).heartbeat())
		s.ask("leave with "+c.name, a.but(c.change).leave())
	}
	s.ask("too short a session", a.but(func(m *member) { m.session = 5999 }).joinRequest())
	s.ask("too long a session", a.but(func(m *member) { m.session = 1_800_001 }).joinRequest())
	s.ask("describe unknown groups", describeGroups(a.group, ""))
	s.ask("no protocol type", a.but(func(m *member) { m.kind = "" }).joinRequest())
	s.ask("no protocols", a.but(func(m *member) { m.protocols = nil }).joinRequest())

	a.join("a joins")
	s.ask("sync with another protocol", a.but(func(m *member) { m.protocols = []string{"other"} }).sync(nil))
	s.ask("sync with another protocol type", a.but(func(m *member) { m.kind = "connect" }).sync(nil))
	s.ask("a assigns nothing", a.sync(nil))
	b := s.newMember("g", "b")
	s.ask("another protocol type", b.but(func(m *member) { m.kind = "connect" }).joinRequest())
	s.ask("no protocol in common", b.but(func(m *member) { m.protocols = []string{"other"} }).joinRequest())
	s.ask("an unknown member joins", a.but(stranger).joinRequest())
	s.ask("an unknown member syncs", a.but(stranger).sync(nil))
	s.ask("an unknown member's heartbeat", a.but(stranger).heartbeat())
	s.ask("an unknown member leaves", a.but(stranger).leave())
	s.ask("a heartbeat of a generation to come", a.but(ahead).heartbeat())
	s.ask("describe one group twice", describeGroups(a.group, a.group))
	if s.at(kmsg.LeaveGroup, 3) {
		s.ask("nobody leaves", &kmsg.LeaveGroupRequest{Group: a.group})
	}
	if s.at(kmsg.JoinGroup, 4) {
		b.learn(ask[*kmsg.JoinGroupResponse](s, "b gets an ID", b.joinRequest()))
		s.ask("b's heartbeat before it joins", b.heartbeat())
		s.ask("b leaves before it joins", b.leave())
		s.ask("b joins too late", b.joinRequest())
	}
	s.ask("a's heartbeat in the end", a.heartbeat())
}

func restartingStaticMembers(s *session) {
	t := s.newTopic("t", 2)
	static := func(name, instance string) *member {
		return s.newMember("g", name, t).but(func(m *member) { m.instance = &instance })
	}
	a, b := static("a", "one"), static("b", "two")
	a.join("a joins")
	joined := b.startJoin("b joins")
	s.awaitGroup("", a.group, "PreparingRebalance", 2)
	a.join("a joins again")
	joined()
	s.ask("a assigns", a.sync(plan{a: assignment(t, 0), b: assignment(t, 1)}))
	s.ask("b syncs", b.sync(nil))

	newB := static("the new b", "two")
	newB.join("the follower restarts")
	s.ask("it gets its share back", newB.sync(nil))
	s.ask("the old follower's heartbeat", b.heartbeat())
	s.ask("the old follower's sync", b.sync(nil))
	s.ask("the old follower's join", b.joinRequest())
	s.ask("the old follower's commit", b.commit(t, 1, 1))
	s.ask("the old follower leaves", b.leave())
	newA := static("the new a", "one")
	newA.join("the leader restarts")
	s.ask("the leader gets its share back", newA.sync(nil))
	s.ask("no rebalance was needed", describeGroups(a.group))

	unknown := newA.but(func(m *member) { m.instance = new("three") })
	s.ask("an unknown instance's heartbeat", unknown.heartbeat())
	s.ask("an unknown instance's join", unknown.joinRequest())
	s.ask("a heartbeat without the instance", newA.but(func(m *member) { m.instance = nil }).heartbeat())
	s.ask("remove by instance", &kmsg.LeaveGroupRequest{Group: a.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: b.instance}, {InstanceID: unknown.instance}}})
	s.ask("which starts a rebalance", newA.heartbeat())
}

func restartingInRebalances(s *session) {
	t := s.newTopic("t", 1)
	static := func(name string, topics ...topic) *member {
		return s.newMember("g", name, topics...).but(func(m *member) { m.instance = new("one") })
	}
	a, second := static("a", t), static("the second a", t)
	a.join("")
	second.join("a restart before the assignment")
	s.ask("the first one's sync", a.sync(nil))
	s.ask("", second.sync(plan{second: assignment(t, 0)}))
	third := static("the third a")
	third.join("a restart with another subscription")
	s.ask("its sync", third.sync(nil))
	s.ask("the group", describeGroups(a.group))
	fourth := static("the fourth a")
	fourth.protocols = []string{"sticky", "range"}
	fourth.join("a restart that prefers another protocol")
	s.ask("it leaves", fourth.leave())
	s.ask("empty", describeGroups(a.group))
}

func choosingProtocols(s *session) {
	wanting := func(name string, protocols ...string) *member {
		return s.newMember("g", name).but(func(m *member) { m.kind, m.protocols, m.subscription = "connect", protocols, []byte(name) })
	}
	a, b, c := wanting("a", "x", "y", "z"), wanting("b", "z", "y"), wanting("c", "w", "z", "y")
	a.join("a joins")
	joinedB := b.startJoin("b joins")
	s.awaitGroup("", a.group, "PreparingRebalance", 2)
	joinedC := c.startJoin("c joins")
	s.awaitGroup("", a.group, "PreparingRebalance", 3)
	a.join("most votes win")
	joinedB()
	joinedC()

	waiting := begin[*kmsg.SyncGroupResponse](s, "a rebalance ends a wait for the assignment", b.sync(nil))
	s.ask("the leader leaves", a.leave())
	waiting()
	s.ask("c leaves", c.leave())
	b.join("b leads")
	s.ask("b assigns", b.sync(plan{b: []byte("tasks")}))
	s.ask("a group that is not of consumers", describeGroups(a.group))
	s.ask("its offsets cannot be deleted", deleteOffsets(a.group, s.newTopic("t", 1), 0))
	s.ask("it cannot become a consumer group", s.newConsumer("g", "d").join(topic{name: s.name("t")}))
}
