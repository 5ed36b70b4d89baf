package group

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of JoinGroup that know MEMBER_ID_REQUIRED, and that a leader may be told not to assign.
const invitationSince, skipAssignmentSince = 4, 9

// Member is who a request says that it is from. In a KIP-848 group, Generation is the member's epoch.
type Member struct {
	ID         string
	Instance   *string
	Generation int32
}

func (m Member) isAnonymous() bool { return m.Generation < 0 && m.ID == "" && m.Instance == nil }

// Joined is the end of a round of joins, as one member sees it. Only the leader gets Members.
type Joined struct {
	Member, Leader         string
	Generation             int32
	ProtocolType, Protocol string
	Members                []kmsg.JoinGroupResponseMember
	SkipAssignment         bool
}

// Synced is a member's assignment.
type Synced struct {
	ProtocolType, Protocol string
	Assignment             []byte
}

// joinRequest is a JoinGroup that has been checked and copied.
type joinRequest struct {
	applicant
	version      int16
	protocolType string
	// isNew is set if the member had no ID, and has just been given one.
	isNew bool
}

func (r *joinRequest) needsInvitation() bool {
	return r.isNew && r.instance == nil && r.version >= invitationSince
}

func newJoinRequest(client Client, req *kmsg.JoinGroupRequest) (*joinRequest, error) {
	switch session := millis(req.SessionTimeoutMillis); {
	case req.Group == "":
		return nil, errNoGroupID
	case session < MinSessionTimeout || session > MaxSessionTimeout:
		return nil, kerr.InvalidSessionTimeout
	case len(req.Protocols) > maxProtocols:
		return nil, errProtocol
	}
	r := &joinRequest{
		applicant{req.MemberID, req.InstanceID, client, nil, req.SessionTimeoutMillis, req.RebalanceTimeoutMillis},
		req.Version, req.ProtocolType, req.MemberID == "",
	}
	if req.Version == 0 {
		r.rebalanceTimeout = r.sessionTimeout
	}
	if r.isNew {
		r.id = cmp.Or(text(r.instance), client.ID) + "-" + uuid.NewString()
	}
	longest := max(len(r.id), len(text(r.instance)), len(r.protocolType))
	for _, p := range req.Protocols {
		if _, repeated := r.offer.metadata(p.Name); !repeated {
			r.offer = append(r.offer, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
			longest = max(longest, len(p.Name))
		}
	}
	if longest > MaxName {
		return nil, errLongName
	}
	return r, nil
}

// Join waits for the end of the round. With MEMBER_ID_REQUIRED, it returns the ID to come back with.
func (c *Coordinator) Join(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) (Joined, error) {
	r, err := newJoinRequest(client, req)
	if err != nil {
		return Joined{Member: req.MemberID}, err
	}
	joined, err := await(ctx, c, func(w waiter[Joined]) error { return c.join(req.Group, r, w) })
	if errors.Is(err, kerr.MemberIDRequired) {
		joined.Member = r.id
	} else if err != nil {
		joined.Member = req.MemberID
	}
	return joined, err
}

func (c *Coordinator) join(id string, r *joinRequest, w waiter[Joined]) error {
	old := c.groups[id]
	switch _, isClassic := old.(*classicGroup); {
	case isClassic || old != nil && !old.isEmpty():
		return old.join(r, w)
	case !r.isNew:
		return errNoMember
	case r.protocolType == "" || len(r.offer) == 0:
		return errProtocol
	case old == nil && !c.hasRoomForGroup():
		return errNoRoom
	}
	g := c.newClassic(id)
	c.install(g)
	return g.join(r, w)
}

func (g *classicGroup) accepts(r *joinRequest) bool {
	_, shared := g.support.preferred(r.offer, len(g.members))
	return shared && r.protocolType != "" && (g.state == empty || r.protocolType == g.protocolType)
}

func (g *classicGroup) join(r *joinRequest, w waiter[Joined]) error {
	_, invited := g.invited[r.id]
	switch {
	case !g.accepts(r):
		return errProtocol
	case r.needsInvitation():
		if err := g.afford(r.weight(), len(g.members)+len(g.invited)+1); err != nil {
			return err
		}
		g.invited[r.id] = g.after(millis(r.sessionTimeout))
		g.charge(memberWeight + len(r.id))
		return kerr.MemberIDRequired
	case r.isNew && r.instance != nil && g.static[*r.instance] != nil:
		return g.replace(g.static[*r.instance], r, w)
	case r.isNew || invited && r.instance == nil:
		if err := g.afford(r.weight(), len(g.members)+1); err != nil {
			return err
		}
		g.uninvite(r.id)
		g.protocolType = r.protocolType
		if g.add(&classicMember{applicant: r.applicant, joining: w}); !g.gatherEnds.IsZero() {
			g.gatherEnds = g.after(InitialRebalanceDelay)
		}
		g.rebalance()
		return nil
	}
	m, err := g.member(r.id, r.instance)
	if err != nil {
		return err
	}
	// The answer may have been lost. A leader that joins a stable group wants to assign again.
	if m.offer.equal(r.offer) && (g.state == completing || g.state == stable && m.id != g.leader) {
		g.renew(m)
		w.answer(g.joined(m), nil)
		return nil
	}
	r.instance = m.instance
	if err := g.update(m, r, errRebalancing); err != nil {
		return err
	}
	m.joining = w
	g.rebalance()
	return nil
}

// update takes over what a member now says of itself, and fails the requests that it had waiting.
func (g *classicGroup) update(m *classicMember, r *joinRequest, superseded error) error {
	if err := g.afford(r.weight()-m.weight(), len(g.members)); err != nil {
		return err
	}
	m.joining.fail(superseded)
	m.syncing.fail(superseded)
	if g.drop(m); g.leader == m.id {
		g.leader = r.id
	}
	m.applicant = r.applicant
	g.add(m)
	return nil
}

// replace gives a static member's place to its next process, with no rebalance if the group is stable.
func (g *classicGroup) replace(m *classicMember, r *joinRequest, w waiter[Joined]) error {
	formerLeader := g.leader
	if err := g.update(m, r, errReplaced); err != nil {
		return err
	}
	if g.state != stable || g.vote() != g.protocol {
		m.joining = w
		g.rebalance()
		return nil
	}
	g.store()
	joined := g.joined(m)
	if joined.SkipAssignment = m.id == g.leader; r.version < skipAssignmentSince {
		// An older client can be kept from assigning only by not telling it that it leads.
		joined.Leader, joined.Members, joined.SkipAssignment = formerLeader, nil, false
	}
	w.answer(joined, nil)
	return nil
}

func (g *classicGroup) joined(m *classicMember) Joined {
	j := Joined{Member: m.id, Leader: g.leader, Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol}
	if m.id == g.leader {
		for _, m := range g.sorted() {
			metadata, _ := m.offer.metadata(g.protocol)
			j.Members = append(j.Members, kmsg.JoinGroupResponseMember{MemberID: m.id, InstanceID: m.instance, ProtocolMetadata: metadata})
		}
	}
	return j
}

// host returns the group that a classic member says it is in.
func (c *Coordinator) host(id string) (group, error) {
	if id == "" {
		return nil, errNoGroupID
	}
	if g := c.groups[id]; g != nil {
		return g, nil
	}
	return nil, errNoMember
}

// Sync waits for the leader's assignment.
func (c *Coordinator) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) (Synced, error) {
	return await(ctx, c, func(w waiter[Synced]) error {
		g, err := c.host(req.Group)
		if err != nil {
			return err
		}
		return g.sync(req, w)
	})
}

func differs(claimed *string, actual string) bool { return claimed != nil && *claimed != actual }

func (g *classicGroup) sync(req *kmsg.SyncGroupRequest, w waiter[Synced]) error {
	m, err := g.current(Member{req.MemberID, req.InstanceID, req.Generation})
	switch {
	case err != nil:
		return err
	case differs(req.ProtocolType, g.protocolType) || differs(req.Protocol, g.protocol):
		return errProtocol
	case g.state == preparing:
		return errRebalancing
	case g.state == completing && m.id == g.leader && !g.hasRoomFor(req.GroupAssignment):
		return errNoRoom
	}
	m.syncing.fail(errRebalancing)
	m.owesSync, m.syncing = false, w
	if g.state == stable {
		g.answerSync(m)
	} else if m.id == g.leader {
		for _, m := range g.members {
			m.assignment = nil
		}
		for _, a := range req.GroupAssignment {
			if to := g.members[a.MemberID]; to != nil {
				to.assignment = bytes.Clone(a.MemberAssignment)
			}
		}
		g.enter(stable)
		g.store()
		for _, m := range g.members {
			g.answerSync(m)
		}
	}
	return nil
}

// hasRoomFor lets a group in a full table rebalance, as long as its assignment is no larger than its whole record was.
func (g *classicGroup) hasRoomFor(assignment []kmsg.SyncGroupRequestGroupAssignment) bool {
	size := 0
	for _, a := range assignment {
		size += len(a.MemberAssignment)
	}
	return !g.c.isTableFull() || size <= len(g.c.journal.Table().Get(groupKey(classicRecord, g.id)))
}

func (g *classicGroup) answerSync(m *classicMember) {
	if m.syncing != nil {
		m.syncing.answer(Synced{g.protocolType, g.protocol, m.assignment}, nil)
		g.renew(m)
	}
}

// Heartbeat keeps a classic member's session alive, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(ctx context.Context, id string, who Member) error {
	return c.act(ctx, func() error {
		g, err := c.host(id)
		if err != nil {
			return err
		}
		return g.heartbeat(who)
	})
}

func (g *classicGroup) heartbeat(who Member) error {
	m, err := g.current(who)
	if err != nil {
		return err
	}
	if g.renew(m); g.state == preparing {
		return errRebalancing
	}
	return nil
}

// Leave removes members, and returns an error or nil for each. An instance ID alone is enough to name one.
func (c *Coordinator) Leave(ctx context.Context, id string, members []Member) ([]error, error) {
	if id == "" {
		return nil, errNoGroupID
	}
	errs := make([]error, len(members))
	return errs, c.confirmed(ctx, func() error {
		for i, who := range members {
			g, err := c.host(id)
			if errs[i] = err; err == nil {
				errs[i] = g.leave(who)
			}
		}
		return nil
	})
}

func (g *classicGroup) leave(who Member) error {
	if g.uninvite(who.ID) {
		g.endRoundIfAllJoined()
		return nil
	}
	if m := g.static[text(who.Instance)]; m != nil && who.ID == "" && who.Instance != nil {
		who.ID = m.id
	}
	m, err := g.member(who.ID, who.Instance)
	if err == nil {
		g.evict(m)
		g.rebalance()
	}
	return err
}

// lookUp finds a group of one kind.
func lookUp[G group](c *Coordinator, id, kind string) (G, error) {
	g, ok := c.groups[id].(G)
	switch {
	case c.groups[id] == nil:
		return g, errNoGroup
	case !ok:
		return g, refuse(kerr.GroupIDNotFound, fmt.Sprintf("the group is not a %s group", kind))
	}
	return g, nil
}

// DescribeClassic describes a classic group.
func (c *Coordinator) DescribeClassic(ctx context.Context, id string, budget *Budget) (kmsg.DescribeGroupsResponseGroup, error) {
	out := kmsg.NewDescribeGroupsResponseGroup()
	err := c.confirmed(ctx, func() error {
		g, err := lookUp[*classicGroup](c, id, "classic")
		if err != nil {
			return err
		}
		if err := budget.spend(len(g.protocolType) + len(g.protocol) + g.weight); err != nil {
			return err
		}
		out.State, out.ProtocolType = string(g.state), g.protocolType
		for _, m := range g.sorted() {
			d := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host}
			if d.MemberAssignment = m.assignment; g.state == stable {
				d.ProtocolMetadata, _ = m.offer.metadata(g.protocol)
				out.Protocol = g.protocol
			}
			out.Members, err = append(out.Members, d), budget.spend(len(d.MemberAssignment))
		}
		return err
	})
	return out, err
}
