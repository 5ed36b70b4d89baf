package group

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// Beat is the answer to a KIP-848 heartbeat.
type Beat struct {
	Member   string
	Epoch    int32
	Interval time.Duration
	// Assignment is nil if the member knows it already.
	Assignment *kmsg.ConsumerGroupHeartbeatResponseAssignment
}

func isBlank(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }

func checkBeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	var cause string
	switch joins := req.MemberEpoch == joinEpoch; {
	case isBlank(&req.MemberID) && (req.Version > 0 || !joins):
		cause = "the member ID is empty"
	case isBlank(&req.Group):
		cause = "the group ID is empty"
	case isBlank(req.InstanceID) || isBlank(req.RackID):
		cause = "the instance ID or the rack is set but empty"
	case joins && req.RebalanceTimeoutMillis == -1:
		cause = "a member that joins must give a rebalance timeout"
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		cause = "a member that joins must give an empty list of owned partitions"
	case joins && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		cause = "a member that joins must give topics or a regular expression"
	case req.MemberEpoch == awayEpoch && req.InstanceID == nil:
		cause = "only a member with an instance ID can leave with epoch -2"
	case req.MemberEpoch < awayEpoch:
		cause = "the member epoch is below -2"
	default:
		return checkProfile(req)
	}
	return refuse(kerr.InvalidRequest, cause)
}

func checkProfile(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	switch {
	case max(len(req.MemberID), len(text(req.InstanceID)), len(text(req.RackID))) > MaxName,
		slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return len(name) > MaxName }):
		return errLongName
	case req.ServerAssignor != nil && assignors[*req.ServerAssignor] == nil:
		return refuse(kerr.UnsupportedAssignor, fmt.Sprintf("%.100q is not one of %s", *req.ServerAssignor, Assignors))
	case text(req.SubscribedTopicRegex) != "":
		_, err := compile(*req.SubscribedTopicRegex)
		return err
	}
	return nil
}

// Beat takes a heartbeat of KIP-848, with which a member also joins and leaves.
func (c *Coordinator) Beat(ctx context.Context, client Client, req *kmsg.ConsumerGroupHeartbeatRequest) (beat Beat, _ error) {
	if err := checkBeat(req); err != nil {
		return beat, err
	}
	err := c.act(ctx, func() error {
		g, err := c.consumerFor(req.Group, req.MemberEpoch == joinEpoch)
		if err == nil && req.MemberEpoch < 0 {
			beat, err = Beat{Member: req.MemberID, Epoch: req.MemberEpoch}, g.depart(req)
		} else if err == nil {
			beat, err = g.beat(client, req)
		}
		return err
	})
	return beat, err
}

func (c *Coordinator) consumerFor(id string, joins bool) (*consumerGroup, error) {
	g, err := lookUp[*consumerGroup](c, id, "consumer")
	switch old := c.groups[id]; {
	case err == nil || !joins:
		return g, err
	case old == nil && !c.hasRoomForGroup():
		return nil, errNoRoom
	case old != nil && !old.isEmpty():
		return c.upgrade(old.(*classicGroup))
	}
	g = c.newConsumer(id)
	c.install(g)
	g.storeEpoch()
	return g, nil
}

// member finds who a request says that it is from.
func (g *consumerGroup) member(id string, instance *string) (*consumerMember, error) {
	m := g.members[id]
	if instance != nil {
		if m = g.static[*instance]; m != nil && m.id != id {
			return nil, errReplaced
		}
	}
	if m == nil {
		return nil, errNoMember
	}
	return m, nil
}

func (g *consumerGroup) depart(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	m, err := g.member(req.MemberID, req.InstanceID)
	if err != nil {
		return err
	}
	if req.MemberEpoch == leaveEpoch {
		g.evict(m)
		return nil
	}
	kept := partitions{}
	for p := range m.assigned {
		kept[p] = 0
	}
	g.hold(m, holding{awayEpoch, m.epoch, settled, kept, nil})
	m.actBy = time.Time{}
	g.storeHolding(m)
	return nil
}

// with returns the profile after a heartbeat, which leaves out what has not changed.
func (p profile) with(client Client, req *kmsg.ConsumerGroupHeartbeatRequest) profile {
	for field, sent := range map[*string]*string{&p.instance: req.InstanceID, &p.rack: req.RackID, &p.regex: req.SubscribedTopicRegex, &p.assignor: req.ServerAssignor} {
		if sent != nil {
			*field = *sent
		}
	}
	if req.RebalanceTimeoutMillis != -1 {
		p.rebalanceTimeout = req.RebalanceTimeoutMillis
	}
	if req.SubscribedTopicNames != nil {
		p.topics = slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))
	}
	p.client, p.offer, p.sessionTimeout = client, nil, 0
	return p
}

func (p *profile) subscribesLike(other *profile) bool {
	return p.regex == other.regex && p.assignor == other.assignor && slices.Equal(p.topics, other.topics)
}

func (p *profile) equal(other *profile) bool {
	return p.subscribesLike(other) && p.instance == other.instance && p.rack == other.rack && p.client == other.client &&
		p.rebalanceTimeout == other.rebalanceTimeout && p.sessionTimeout == other.sessionTimeout && p.offer.equal(other.offer)
}

// ownedIn returns nil if the member has said nothing.
func ownedIn(req *kmsg.ConsumerGroupHeartbeatRequest) partitions {
	if req.Topics == nil {
		return nil
	}
	owned := partitions{}
	for _, t := range req.Topics {
		for _, number := range t.Partitions {
			owned[shadowindex.PartitionID{Topic: t.TopicID, Number: number}] = 0
		}
	}
	return owned
}

// sender returns the member whose place a heartbeat has or takes, or nil for a new one.
func (g *consumerGroup) sender(req *kmsg.ConsumerGroupHeartbeatRequest, owned partitions) (*consumerMember, error) {
	if req.MemberEpoch == joinEpoch {
		m, predecessor := g.members[req.MemberID], g.static[text(req.InstanceID)]
		switch {
		case m != nil && m.instance != text(req.InstanceID):
			return nil, refuse(kerr.InvalidRequest, "the member ID is in use with another instance ID")
		case m != nil:
			return m, nil
		case predecessor != nil && predecessor.epoch != awayEpoch && predecessor.offer == nil:
			return nil, refuse(kerr.UnreleasedInstanceID, "the member that has the instance ID has not left, and its session has not ended")
		}
		return predecessor, nil
	}
	m, err := g.member(req.MemberID, req.InstanceID)
	if err != nil {
		return nil, err
	}
	// The answer that raised the epoch may have been lost.
	missed := req.MemberEpoch == m.previousEpoch && req.MemberEpoch < m.epoch && owned != nil && owned.within(m.assigned)
	if req.MemberEpoch != m.epoch && !missed {
		return nil, refuse(kerr.FencedMemberEpoch, fmt.Sprintf("the member's epoch is %d: it must give up its partitions and join again", m.epoch))
	}
	return m, nil
}

// enrol gives a member's place, or with nil a new one, an ID and a profile. It brings the targets up to date.
func (g *consumerGroup) enrol(m *consumerMember, id string, p *profile) (*consumerMember, error) {
	weight, count := g.weigh(id, p), len(g.members)+1
	if m != nil {
		weight, count = weight-g.weigh(m.id, &m.profile), count-1
	} else if g.c.isTableFull() {
		return nil, errNoRoom
	}
	if err := g.afford(weight, count); err != nil {
		return nil, err
	}
	changed := m == nil || !p.subscribesLike(&m.profile)
	if !changed && p.client.Caller != m.client.Caller {
		if m.client.Caller = p.client.Caller; p.regex != "" {
			g.seen = nil // it may see other topics
		}
	}
	switch {
	case m == nil:
		m = &consumerMember{id: id, profile: *p}
		g.add(m)
		g.storeProfile(m)
	case m.id != id:
		g.drop(m)
		m.id, m.profile, m.epoch, m.previousEpoch = id, *p, joinEpoch, joinEpoch
		g.add(m)
		g.storeMember(m)
	case !p.equal(&m.profile):
		m.profile = *p
		g.charge(weight)
		g.storeProfile(m)
	}
	g.renew(m)
	g.retarget(changed)
	return m, nil
}

func (g *consumerGroup) beat(client Client, req *kmsg.ConsumerGroupHeartbeatRequest) (Beat, error) {
	owned, id := ownedIn(req), req.MemberID
	m, err := g.sender(req, owned)
	if err != nil {
		return Beat{}, err
	}
	if id == "" {
		id = shadowindex.NewID().String()
	}
	var p profile
	if m != nil && req.MemberEpoch != joinEpoch {
		p = m.profile
	} else if m != nil {
		p.rack = m.rack
	}
	p = p.with(client, req)
	if m, err = g.enrol(m, id, &p); err != nil {
		return Beat{}, err
	}
	before := m.assigned
	g.reconcile(m, owned)
	beat := Beat{Member: m.id, Epoch: m.epoch, Interval: ConsumerHeartbeatInterval}
	// A client sends every field after an error, when it may have missed an answer.
	isFull := req.RebalanceTimeoutMillis != -1 && owned != nil && (req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil)
	if isFull || !before.same(m.assigned) {
		beat.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range m.assigned.byTopic() {
			beat.Assignment.Topics = append(beat.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return beat, nil
}

// named leaves out topics that have been deleted.
func (g *consumerGroup) named(set partitions) (named []kmsg.AssignmentTopicPartition) {
	topics := g.c.catalog.Topics()
	for _, t := range set.byTopic() {
		if topic := topics.ByID[t.TopicID]; topic != nil {
			t.Topic = topic.Name
			named = append(named, t)
		}
	}
	return named
}

// partitionWeight is about what a held partition adds to a description.
const partitionWeight = 64

// DescribeConsumer describes a group of KIP-848.
func (c *Coordinator) DescribeConsumer(ctx context.Context, id string, budget *Budget) (kmsg.ConsumerGroupDescribeResponseGroup, error) {
	out := kmsg.NewConsumerGroupDescribeResponseGroup()
	if id == "" {
		return out, errNoGroupID
	}
	err := c.confirmed(ctx, func() error {
		g, err := lookUp[*consumerGroup](c, id, "consumer")
		if err != nil {
			return err
		}
		if err := budget.spend(g.weight + partitionWeight*len(g.held)); err != nil {
			return err
		}
		out.State, out.Epoch, out.AssignmentEpoch, out.AssignorName = g.state(), g.epoch, g.targetEpoch, g.assignor()
		for _, m := range g.sorted() {
			d := kmsg.ConsumerGroupDescribeResponseGroupMember{
				MemberID: m.id, InstanceID: nullable(m.instance), RackID: nullable(m.rack), MemberEpoch: m.epoch,
				ClientID: m.client.ID, ClientHost: m.client.Host, SubscribedTopics: m.topics, SubscribedTopicRegex: new(m.regex),
				Assignment: kmsg.Assignment{TopicPartitions: g.named(m.assigned)}, TargetAssignment: kmsg.Assignment{TopicPartitions: g.named(m.target)},
			}
			if m.offer == nil {
				d.MemberType = 1
			}
			out.Members = append(out.Members, d)
		}
		return nil
	})
	return out, err
}
