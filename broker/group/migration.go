package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// While consumers change protocol one by one, their group is a consumerGroup. A classic member's JoinGroup then says
// what it owns, its SyncGroup returns what it is assigned, and its generation is its epoch. It is never the leader.

// newestAssignmentVersion is that of the consumers' embedded protocol.
const newestAssignmentVersion = 3

func addNamed(set partitions, topics *directory.Topics, name string, numbers []int32) {
	for _, number := range numbers {
		if place, exists := topics.ByName[name].Place(number); exists {
			set[place.ID] = 0
		}
	}
}

// translate reads a classic consumer's subscription, and returns also what it says that it owns.
func (a *applicant) translate(topics *directory.Topics) (_ profile, owned partitions, _ error) {
	var s kmsg.ConsumerMemberMetadata
	if s.ReadFrom(a.offer[0].Metadata) != nil {
		return profile{}, nil, refuse(kerr.InconsistentGroupProtocol, "a classic member's subscription is malformed")
	}
	owned = partitions{}
	for _, t := range s.OwnedPartitions {
		addNamed(owned, topics, t.Topic, t.Partitions)
	}
	slices.Sort(s.Topics)
	return profile{
		instance: text(a.instance), rack: text(s.Rack), client: a.client, topics: slices.Compact(s.Topics),
		rebalanceTimeout: a.rebalanceTimeout, sessionTimeout: a.sessionTimeout, offer: a.offer,
	}, owned, nil
}

// cannotUpgrade has the code that Kafka uses.
func cannotUpgrade(cause string) error {
	return refuse(kerr.GroupIDNotFound, "the classic group cannot change protocol while it has members, since "+cause)
}

// upgraded returns the member as it would be in a consumerGroup, and what else it may not have given up yet.
func (m *classicMember) upgraded(topics *directory.Topics, epoch int32) (_ *consumerMember, owned partitions, _ error) {
	p, owned, err := m.translate(topics)
	var a kmsg.ConsumerMemberAssignment
	if err != nil || len(m.assignment) > 0 && a.ReadFrom(m.assignment) != nil {
		return nil, nil, cannotUpgrade("a subscription or an assignment is malformed")
	}
	if len(a.UserData) > 0 {
		return nil, nil, cannotUpgrade("its assignor sends data of its own")
	}
	assigned := partitions{}
	for _, t := range a.Topics {
		addNamed(assigned, topics, t.Topic, t.Partitions)
	}
	return &consumerMember{id: m.id, profile: p, holding: holding{epoch, epoch, settled, assigned, partitions{}}}, owned, nil
}

// upgrade turns a classic group that has members into one of KIP-848.
func (c *Coordinator) upgrade(old *classicGroup) (*consumerGroup, error) {
	if old.protocolType != consumerProtocol {
		return nil, cannotUpgrade("they are not consumers")
	}
	g, topics, weight := c.newConsumer(old.id), c.catalog.Topics(), 0
	members, owned := make([]*consumerMember, len(old.members)), make([]partitions, len(old.members))
	for i, m := range old.sorted() {
		var err error
		if members[i], owned[i], err = m.upgraded(topics, old.generation); err != nil {
			return nil, err
		}
		weight += g.weigh(m.id, &members[i].profile)
	}
	if err := g.afford(weight, len(members)); err != nil {
		return nil, err
	}
	for _, m := range old.members {
		m.joining.fail(errRebalancing)
		m.syncing.fail(errRebalancing)
	}
	claimOnce(members, owned)
	c.install(g)
	g.epoch, g.targetEpoch = max(g.epoch, old.generation), max(g.epoch, old.generation)
	g.storeEpoch()
	g.storeTargetEpoch()
	for _, m := range members {
		g.add(m)
		g.storeMember(m)
	}
	return g, nil
}

// claimOnce gives each partition to one member. In the middle of a cooperative rebalance, a member may still own one
// that is assigned to no one.
func claimOnce(members []*consumerMember, owned []partitions) {
	claimed := map[shadowindex.PartitionID]bool{}
	for _, m := range members {
		m.target = partitions{}
		for p := range m.assigned {
			if !claimed[p] {
				m.target[p], claimed[p] = m.epoch, true
			}
		}
		m.assigned = m.target
	}
	for i, m := range members {
		for p := range owned[i] {
			if !claimed[p] {
				m.revoking[p], m.progress, claimed[p] = m.epoch, unrevoked, true
			}
		}
	}
}

// downgrade hands the assignment back to the members, which must all be classic, when one of them joins.
func (g *consumerGroup) downgrade(joiner string) *classicGroup {
	classic := g.c.newClassic(g.id)
	g.c.install(classic)
	for _, m := range g.sorted() {
		classic.generation = max(classic.generation, m.epoch)
		classic.add(&classicMember{
			applicant:  applicant{m.id, nullable(m.instance), m.client, m.offer, m.sessionTimeout, m.rebalanceTimeout},
			assignment: g.classicAssignment(m),
		})
	}
	// The record says "stable". If the next coordinator starts from it, a leader's second try starts the rebalance again.
	if classic.members[joiner] != nil {
		classic.leader = joiner
	}
	classic.protocolType, classic.protocol = consumerProtocol, classic.vote()
	classic.enter(stable)
	classic.store()
	classic.rebalance()
	return classic
}

func (g *consumerGroup) classicAssignment(m *consumerMember) []byte {
	var s kmsg.ConsumerMemberMetadata
	_ = s.ReadFrom(m.offer[0].Metadata) // translate has read it
	a := kmsg.ConsumerMemberAssignment{Version: min(s.Version, newestAssignmentVersion)}
	for _, t := range g.named(m.assigned) {
		a.Topics = append(a.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return a.AppendTo(nil)
}

func (g *consumerGroup) join(r *joinRequest, w waiter[Joined]) error {
	spoken, classics := support{}, 0
	for _, m := range g.members {
		if m.offer != nil {
			spoken.count(m.offer, 1)
			classics++
		}
	}
	if _, shared := spoken.preferred(r.offer, classics); !shared || r.protocolType != consumerProtocol {
		return errProtocol
	}
	if classics == len(g.members) {
		return g.downgrade(r.id).join(r, w)
	}
	p, owned, err := r.translate(g.c.catalog.Topics())
	if err != nil {
		return err
	}
	if r.needsInvitation() {
		return kerr.MemberIDRequired // nothing waits for the member, so the ID need not be kept
	}
	m := g.static[p.instance]
	if !r.isNew && (r.instance != nil || g.members[r.id] != nil) {
		if m, err = g.classicMember(r.id, r.instance); err != nil {
			return err
		}
		p.instance = m.instance
	}
	if m, err = g.enrol(m, r.id, &p); err != nil {
		return err
	}
	g.reconcile(m, owned)
	m.actBy = g.after(millis(m.rebalanceTimeout))
	w.answer(Joined{Member: m.id, Generation: m.epoch, ProtocolType: consumerProtocol, Protocol: m.offer[0].Name}, nil)
	return nil
}

func (g *consumerGroup) classicMember(id string, instance *string) (*consumerMember, error) {
	m, err := g.member(id, instance)
	if err == nil && m.offer == nil {
		return nil, errNoMember
	}
	return m, err
}

func (g *consumerGroup) current(who Member) (*consumerMember, error) {
	m, err := g.classicMember(who.ID, who.Instance)
	if err == nil && who.Generation != m.epoch {
		return nil, errGeneration
	}
	return m, err
}

// summon tells a classic member to join again, and gives it until its rebalance timeout.
func (g *consumerGroup) summon(m *consumerMember) error {
	m.actBy = cmp.Or(m.actBy, g.after(millis(m.rebalanceTimeout)))
	return errRebalancing
}

func (g *consumerGroup) sync(req *kmsg.SyncGroupRequest, w waiter[Synced]) error {
	m, err := g.current(Member{req.MemberID, req.InstanceID, req.Generation})
	if err != nil {
		return err
	}
	if differs(req.ProtocolType, consumerProtocol) || differs(req.Protocol, m.offer[0].Name) {
		return errProtocol
	}
	// A member that must give something up learns of it only from this answer.
	if m.actBy = (time.Time{}); m.epoch < g.targetEpoch && m.progress != unrevoked {
		return g.summon(m)
	}
	g.renew(m)
	w.answer(Synced{consumerProtocol, m.offer[0].Name, g.classicAssignment(m)}, nil)
	return nil
}

func (g *consumerGroup) heartbeat(who Member) error {
	m, err := g.current(who)
	if err != nil {
		return err
	}
	g.renew(m)
	g.retarget(false)
	if m.epoch < g.epoch || m.progress == unrevoked || m.progress == unreleased && !g.isWaiting(m) {
		return g.summon(m)
	}
	return nil
}

// isWaiting reports whether another member still holds some of a member's target.
func (g *consumerGroup) isWaiting(m *consumerMember) bool {
	for p := range m.target {
		if holder := g.held[p]; holder != nil && holder != m {
			return true
		}
	}
	return false
}

// leave also serves tools, which remove members of either protocol with it.
func (g *consumerGroup) leave(who Member) error {
	if m := g.static[text(who.Instance)]; m != nil && who.ID == "" {
		who.ID = m.id
	}
	m, err := g.member(who.ID, who.Instance)
	if err == nil {
		g.evict(m)
	}
	return err
}
