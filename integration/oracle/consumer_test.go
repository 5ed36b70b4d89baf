//go:build integration

package oracle

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var consumerScripts = []script{
	{"consumer group", everyVersionOf(kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe), reconciling},
	{"bad heartbeats", everyVersionOf(kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe), heartbeatingBadly},
	{"static consumers", everyVersionOf(kmsg.ConsumerGroupHeartbeat), restartingStaticConsumers},
	{"subscriptions", nil, subscribing},
	{"mixed group", nil, mixingProtocols},
	{"change of protocol", nil, changingProtocol},
}

type (
	heartbeat = kmsg.ConsumerGroupHeartbeatRequest
	owned     = []kmsg.ConsumerGroupHeartbeatRequestTopic
)

// consumer is a member of a KIP-848 group.
type consumer struct {
	s         *session
	group, id string
	instance  *string
	epoch     int32
}

func (s *session) newConsumer(group, id string) *consumer {
	return &consumer{s: s, group: s.name(group), id: id}
}

func (c *consumer) heartbeatAt(epoch int32) *heartbeat {
	return &heartbeat{Group: c.group, MemberID: c.id, MemberEpoch: epoch, InstanceID: c.instance, RebalanceTimeoutMillis: -1}
}

func (c *consumer) heartbeat() *heartbeat { return c.heartbeatAt(c.epoch) }

// join asks for the range assignor, which leaves the server no choice of who gets what.
func (c *consumer) join(topics ...topic) *heartbeat {
	req := c.heartbeatAt(0)
	req.RebalanceTimeoutMillis, req.ServerAssignor, req.Topics, req.SubscribedTopicNames = 60_000, new("range"), owned{}, []string{}
	for _, t := range topics {
		req.SubscribedTopicNames = append(req.SubscribedTopicNames, t.name)
	}
	return req
}

func (c *consumer) owning(t topic, partitions ...int32) *heartbeat {
	return edited(c.heartbeat(), func(r *heartbeat) { r.Topics = owned{{TopicID: t.id, Partitions: partitions}} })
}

func (c *consumer) send(name string, req *heartbeat) {
	if resp := ask[*kmsg.ConsumerGroupHeartbeatResponse](c.s, name, req); resp.ErrorCode == 0 {
		c.epoch = resp.MemberEpoch
	}
}

// awaitAssignment sends heartbeats until one brings a new assignment.
func (c *consumer) awaitAssignment(name string) {
	req := c.heartbeat()
	askUntil(c.s, name, req, func(r *kmsg.ConsumerGroupHeartbeatResponse) bool {
		c.epoch, req.MemberEpoch = r.MemberEpoch, r.MemberEpoch
		return r.Assignment != nil || r.ErrorCode != 0
	})
}

func (c *consumer) asMember() *member {
	return &member{s: c.s, group: c.group, id: c.id, generation: c.epoch, instance: c.instance}
}

func describeConsumers(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: groups}
}

func reconciling(s *session) {
	t := s.newTopic("t", 4)
	a, b := s.newConsumer("g", "a"), s.newConsumer("g", "b")
	a.send("a joins", edited(a.join(t), func(r *heartbeat) { r.RackID = new("rack") }))
	a.send("a acknowledges", a.owning(t, 0, 1, 2, 3))
	a.send("nothing new", a.heartbeat())
	s.ask("stable", edited(describeConsumers(a.group), func(r *kmsg.ConsumerGroupDescribeRequest) { r.IncludeAuthorizedOperations = true }))
	s.ask("list", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}})
	s.ask("described as a classic group", describeGroups(a.group))

	b.send("b joins", b.join(t))
	s.ask("reconciling", describeConsumers(a.group))
	a.send("a is told to give some up", a.heartbeat())
	b.send("b must wait", b.heartbeat())
	a.send("a still has them", a.owning(t, 0, 1, 2, 3))
	s.ask("a commits before it lets go", a.asMember().commit(t, 3, 1))
	before := *a
	a.send("a lets go", a.owning(t, 0, 1))
	s.ask("a did not hear the answer", before.owning(t, 0, 1))
	b.send("b gets them", b.heartbeat())
	b.send("b acknowledges", b.owning(t, 2, 3))
	s.ask("stable again", describeConsumers(a.group))

	s.ask("a commit", a.asMember().commit(t, 0, 2))
	s.ask("a commit at the last epoch, of a partition that it kept", before.asMember().commit(t, 0, 3))
	s.ask("a commit at the last epoch, of a partition that it lost", before.asMember().commit(t, 3, 4))
	s.ask("a commit at an epoch to come", a.asMember().but(ahead).commit(t, 0, 5))
	s.ask("a commit by an unknown member", a.asMember().but(stranger).commit(t, 0, 6))
	s.ask("a commit from outside", s.newMember("g", "").commit(t, 0, 7))
	s.with(kmsg.OffsetCommit, 8, func() { s.ask("a commit at a version from before epochs", a.asMember().commit(t, 0, 8)) })
	fetchAs := func(name string, m *member) {
		s.ask(name, edited(fetchOffsets(a.group, t, 0, 3), func(r *kmsg.OffsetFetchRequest) { r.Groups[0].MemberID, r.Groups[0].MemberEpoch = &m.id, m.generation }))
	}
	fetchAs("fetch offsets", a.asMember())
	fetchAs("fetch offsets at the last epoch", before.asMember())
	fetchAs("fetch offsets as an unknown member", a.asMember().but(stranger))
	s.ask("delete subscribed offsets", deleteOffsets(a.group, t, 0))
	s.ask("delete the group while it has members", deleteGroups(a.group))

	s.ask("the last epoch, with lost partitions", before.owning(t, 0, 1, 2, 3))
	s.ask("an epoch to come", a.heartbeatAt(a.epoch+1))
	a.send("a joins again after being fenced", a.join(t))
	s.ask("b leaves", b.heartbeatAt(-1))
	s.ask("assigning", describeConsumers(a.group))
	s.ask("b's heartbeat", b.heartbeat())
	a.send("a gets everything", a.heartbeat())
	s.ask("a leaves", a.heartbeatAt(-1))
	s.ask("empty", describeConsumers(a.group))
	s.ask("delete the group", deleteGroups(a.group))
	s.ask("deleted", describeConsumers(a.group))
}

func heartbeatingBadly(s *session) {
	t, a := s.newTopic("t", 1), s.newConsumer("g", "a")
	joinWith := func(name string, edit func(*heartbeat)) { s.ask(name, edited(a.join(t), edit)) }
	joinWith("no group ID", func(r *heartbeat) { r.Group = "" })
	joinWith("a blank group ID", func(r *heartbeat) { r.Group = " " })
	joinWith("an empty instance ID", func(r *heartbeat) { r.InstanceID = new("") })
	joinWith("an empty rack", func(r *heartbeat) { r.RackID = new("") })
	joinWith("no rebalance timeout", func(r *heartbeat) { r.RebalanceTimeoutMillis = -1 })
	joinWith("no subscription", func(r *heartbeat) { r.SubscribedTopicNames = nil })
	joinWith("a null list of partitions", func(r *heartbeat) { r.Topics = nil })
	joinWith("partitions already", func(r *heartbeat) { r.Topics = owned{{TopicID: t.id, Partitions: []int32{0}}} })
	joinWith("an unknown assignor", func(r *heartbeat) { r.ServerAssignor = new("no such") })
	s.ask("a heartbeat to an unknown group", a.heartbeatAt(1))
	s.ask("leave an unknown group", a.heartbeatAt(-1))
	s.ask("describe unknown groups", describeConsumers(a.group, ""))
	if s.at(kmsg.ConsumerGroupHeartbeat, 1) {
		joinWith("a bad pattern", func(r *heartbeat) { r.SubscribedTopicRegex = new("(") })
	}
	resp := ask[*kmsg.ConsumerGroupHeartbeatResponse](s, "no member ID", s.newConsumer("other", "").join(t))
	if resp.MemberID != nil && *resp.MemberID != "" {
		s.members[*resp.MemberID] = "a new ID"
	}

	a.send("a joins", a.join(t))
	s.ask("an unknown member", s.newConsumer("g", "b").heartbeatAt(a.epoch))
	s.ask("an unknown member leaves", s.newConsumer("g", "b").heartbeatAt(-1))
	s.ask("an epoch and no member ID", s.newConsumer("g", "").heartbeatAt(a.epoch))
	s.ask("a pause with no instance ID", a.heartbeatAt(-2))
	s.ask("an epoch of -3", a.heartbeatAt(-3))
	s.ask("a classic heartbeat", a.asMember().heartbeat())

	s.ask("", s.newMember("offsets", "").commit(t, 0, 1))
	s.ask("describe a group that has only offsets", describeConsumers(s.name("offsets")))
	s.ask("a heartbeat to it", s.newConsumer("offsets", "a").heartbeatAt(1))
	s.ask("join it", s.newConsumer("offsets", "a").join(t))
	s.ask("its offsets stay", fetchOffsets(s.name("offsets"), t, 0))
}

func restartingStaticConsumers(s *session) {
	t := s.newTopic("t", 2)
	a, again := s.newConsumer("g", "a"), s.newConsumer("g", "the new a")
	a.instance, again.instance = new("one"), new("one")
	a.send("a joins", a.join(t))
	s.ask("the instance is taken", again.join(t))
	s.ask("a heartbeat under another's instance", again.heartbeatAt(a.epoch))
	s.ask("an unknown instance", edited(a.heartbeat(), func(r *heartbeat) { r.InstanceID = new("two") }))
	s.ask("a pauses", a.heartbeatAt(-2))
	s.ask("paused", describeConsumers(a.group))
	again.send("it restarts", again.join(t))
	s.ask("the old member's heartbeat", a.heartbeat())
	s.ask("the old member's commit", a.asMember().commit(t, 0, 1))
	s.ask("restarted", describeConsumers(a.group))
	s.ask("remove by instance", &kmsg.LeaveGroupRequest{Group: a.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: a.instance}, {InstanceID: new("two")}}})
	s.ask("removed", describeConsumers(a.group))
}

func subscribing(s *session) {
	one, a := s.newTopic("t1", 1), s.newConsumer("g", "a")
	a.send("a topic that is still to come", edited(a.join(topic{name: s.name("later")}), func(r *heartbeat) { r.ServerAssignor = nil }))
	later := s.newTopic("later", 1)
	a.awaitAssignment("it comes")
	s.ask("", grow(later.name, 2))
	a.awaitAssignment("it grows")
	s.ask("the default assignor", describeConsumers(a.group))
	a.send("another subscription", edited(a.heartbeat(), func(r *heartbeat) { r.SubscribedTopicNames = []string{one.name} }))
	a.send("a lets go", edited(a.heartbeat(), func(r *heartbeat) { r.Topics = owned{} }))
	s.ask("", deleteTopics(topic{name: one.name}))
	a.awaitAssignment("the topic is deleted")

	s.newTopic("t2", 1)
	s.newTopic("t22", 1)
	b := s.newConsumer("patterns", "b")
	b.send("a pattern", edited(b.join(), func(r *heartbeat) { r.SubscribedTopicRegex = new(s.name("t.")) }))
	askUntil(s, "it matches whole names", describeConsumers(b.group), func(r *kmsg.ConsumerGroupDescribeResponse) bool {
		b.send("", b.heartbeat())
		return len(first(first(r.Groups).Members).Assignment.TopicPartitions) > 0
	})
}

// lastID sorts after any ID that a server makes up, which may be random base64. The range assignor goes by that order.
const lastID = "~z"

func changingProtocol(s *session) {
	t := s.newTopic("t", 2)
	old := s.newMember("g", "old", t)
	old.join("")
	s.ask("", old.sync(plan{old: assignment(t, 0, 1)}))
	s.ask("a classic group described as a consumer group", describeConsumers(old.group))
	z := s.newConsumer("g", lastID)
	z.send("a consumer joins a classic group", z.join(t))
	s.ask("both kinds of member", describeConsumers(old.group))
	s.ask("the classic member's heartbeat", old.heartbeat())
	old.join("the classic member joins again")
	s.ask("the classic member's share", old.sync(nil))
	s.ask("the classic member commits", old.commit(t, 0, 1))
	z.send("the consumer's share", z.heartbeat())
	s.ask("the consumer leaves", z.heartbeatAt(-1))
	s.ask("a classic group again", &kmsg.ListGroupsRequest{})

	c := s.newConsumer("new", "c")
	c.send("", c.join(t))
	s.newMember("new", "a classic member", t).join("a classic member joins a consumer group")

	d := s.newConsumer("emptied", "d")
	d.send("", d.join(t))
	s.ask("", d.heartbeatAt(-1))
	s.newMember("emptied", "e", t).join("a classic member joins an empty consumer group")
}

func mixingProtocols(s *session) {
	t, z := s.newTopic("t", 2), s.newConsumer("g", lastID)
	z.send("", z.join(t))
	old := s.newMember("g", "old", t)
	s.ask("another protocol type", old.but(func(m *member) { m.kind = "connect" }).joinRequest())
	old.join("a classic member joins")
	s.ask("its share is not free yet", old.sync(nil))
	z.send("the consumer is told to give it up", z.heartbeat())
	z.send("the consumer lets go", z.owning(t, 1))
	s.ask("the classic member is told to join again", old.heartbeat())
	old.join("it joins again")
	s.ask("it gets its share", old.sync(nil))
	s.ask("a heartbeat", old.heartbeat())
	s.ask("a heartbeat of the last generation", old.but(stale).heartbeat())
	s.ask("a commit of a generation to come", old.but(ahead).commit(t, 0, 1))
	s.ask("an unknown classic member", old.but(stranger).heartbeat())
	s.ask("the group", describeConsumers(z.group))
	s.ask("the classic member leaves", old.leave())
	z.send("the consumer gets both", z.heartbeat())
}
