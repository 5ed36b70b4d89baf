package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// classicState has Kafka's name for it.
type classicState string

const (
	empty classicState = "Empty"
	// A group that is preparing waits for its members' JoinGroup, and one that is completing for the leader's SyncGroup.
	preparing  classicState = "PreparingRebalance"
	completing classicState = "CompletingRebalance"
	stable     classicState = "Stable"
)

var (
	errRebalancing = refuse(kerr.RebalanceInProgress, "the member must join again")
	errGeneration  = refuse(kerr.IllegalGeneration, "the generation is not the group's")
	errProtocol    = refuse(kerr.InconsistentGroupProtocol, "the member has no protocol in common with the group")
)

// offer is the protocols that a classic member speaks, the one that it prefers first.
type offer []kmsg.JoinGroupRequestProtocol

// metadata reports false if the protocol is not on offer.
func (o offer) metadata(name string) ([]byte, bool) {
	for _, p := range o {
		if p.Name == name {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (o offer) equal(other offer) bool {
	return slices.EqualFunc(o, other, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (o offer) weight() (n int) {
	for _, p := range o {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// support counts the members that speak each protocol.
type support map[string]int

func (s support) count(o offer, by int) {
	for _, p := range o {
		if s[p.Name] += by; s[p.Name] == 0 {
			delete(s, p.Name)
		}
	}
}

// preferred returns the first protocol on offer that all of the members speak.
func (s support) preferred(o offer, members int) (name string, found bool) {
	for _, p := range o {
		if s[p.Name] == members {
			return p.Name, true
		}
	}
	return "", false
}

// applicant is what a classic member says of itself when it joins.
type applicant struct {
	id       string
	instance *string
	client   Client
	offer    offer
	// Both timeouts are in milliseconds.
	sessionTimeout, rebalanceTimeout int32
}

func (a *applicant) weight() int {
	return memberWeight + len(a.id) + len(text(a.instance)) + len(a.client.ID) + a.offer.weight()
}

type classicMember struct {
	applicant
	assignment []byte
	expires    time.Time
	// owesSync is set from the end of a round of joins to the member's SyncGroup.
	owesSync bool
	joining  waiter[Joined]
	syncing  waiter[Synced]
}

// classicGroup has its assignment made by one of its members. One with no protocol type only holds offsets.
type classicGroup struct {
	base
	state classicState
	// since is when the state began, in milliseconds.
	since                          int64
	generation                     int32
	protocolType, protocol, leader string
	stored                         bool

	members map[string]*classicMember
	static  map[string]*classicMember
	support support
	// invited holds the IDs that MEMBER_ID_REQUIRED has given out, and when each lapses.
	invited map[string]time.Time
	// roundEnds is the deadline for joins, and after them for syncs. A first round also ends at gatherEnds, and no sooner.
	roundEnds, gatherEnds time.Time
}

func (c *Coordinator) newClassic(id string) *classicGroup {
	return &classicGroup{
		base: base{c: c, id: id}, state: empty, since: time.Now().UnixMilli(),
		members: map[string]*classicMember{}, static: map[string]*classicMember{}, support: support{}, invited: map[string]time.Time{},
	}
}

func (g *classicGroup) isEmpty() bool { return g.state == empty }

func (g *classicGroup) listing() kmsg.ListGroupsResponseGroup {
	return kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: g.protocolType, GroupState: string(g.state), GroupType: "classic"}
}

func (g *classicGroup) enter(state classicState) { g.state, g.since = state, time.Now().UnixMilli() }

func (g *classicGroup) sorted() []*classicMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *classicMember) int { return cmp.Compare(a.id, b.id) })
}

func (g *classicGroup) add(m *classicMember) {
	if g.members[m.id] = m; m.instance != nil {
		g.static[*m.instance] = m
	}
	g.leader = cmp.Or(g.leader, m.id)
	g.support.count(m.offer, 1)
	g.charge(m.weight())
	g.renew(m)
}

// drop undoes add, except for who leads.
func (g *classicGroup) drop(m *classicMember) {
	if delete(g.members, m.id); m.instance != nil {
		delete(g.static, *m.instance)
	}
	g.support.count(m.offer, -1)
	g.charge(-m.weight())
}

func (g *classicGroup) evict(m *classicMember) {
	m.joining.fail(errNoMember)
	m.syncing.fail(errNoMember)
	g.drop(m)
}

func (g *classicGroup) renew(m *classicMember) { m.expires = g.after(millis(m.sessionTimeout)) }

func (g *classicGroup) uninvite(id string) bool {
	_, invited := g.invited[id]
	if invited {
		delete(g.invited, id)
		g.charge(-memberWeight - len(id))
	}
	return invited
}

// member finds who a request says that it is from.
func (g *classicGroup) member(id string, instance *string) (*classicMember, error) {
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

func (g *classicGroup) current(who Member) (*classicMember, error) {
	m, err := g.member(who.ID, who.Instance)
	if err == nil && who.Generation != g.generation {
		return nil, errGeneration
	}
	return m, err
}

func (g *classicGroup) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, millis(m.rebalanceTimeout))
	}
	return longest
}

// rebalance begins a round of joins unless one is on, and ends it if no one is missing.
func (g *classicGroup) rebalance() {
	if g.state != preparing {
		for _, m := range g.members {
			if g.state == completing {
				m.assignment = nil
			}
			if m.owesSync = false; m.syncing != nil {
				m.syncing.fail(errRebalancing)
				g.renew(m)
			}
		}
		if g.roundEnds = g.after(g.rebalanceTimeout()); g.state == empty {
			g.gatherEnds = g.after(InitialRebalanceDelay)
		}
		g.enter(preparing)
	}
	g.endRoundIfAllJoined()
}

func (g *classicGroup) endRoundIfAllJoined() {
	if g.state != preparing || len(g.members) > 0 && (len(g.invited) > 0 || !g.gatherEnds.IsZero()) {
		return
	}
	for _, m := range g.members {
		if m.joining == nil {
			return
		}
	}
	g.endRound()
}

// endRound starts the next generation with those who have joined. Static members stay until their sessions end.
func (g *classicGroup) endRound() {
	g.roundEnds, g.gatherEnds = time.Time{}, time.Time{}
	for _, m := range g.sorted() {
		if leader := g.members[g.leader]; m.joining != nil && (leader == nil || leader.joining == nil) {
			g.leader = m.id
		} else if m.joining == nil && m.instance == nil {
			g.logRemoval(m.id, "it did not join within the rebalance timeout")
			g.evict(m)
		}
	}
	if len(g.members) == 0 {
		g.generation, g.protocol, g.leader = g.generation+1, "", ""
		g.enter(empty)
		g.store()
		return
	}
	if leader := g.members[g.leader]; leader == nil || leader.joining == nil {
		g.roundEnds = g.after(max(g.rebalanceTimeout(), time.Second))
		return
	}
	g.generation, g.protocol, g.roundEnds = g.generation+1, g.vote(), g.after(g.rebalanceTimeout())
	g.enter(completing)
	for _, m := range g.members {
		if m.owesSync = true; m.joining != nil {
			m.joining.answer(g.joined(m), nil)
			g.renew(m)
		}
	}
}

// vote returns the protocol that most members prefer, of those that all speak.
func (g *classicGroup) vote() string {
	votes := map[string]int{}
	for _, m := range g.members {
		name, _ := g.support.preferred(m.offer, len(g.members))
		votes[name]++
	}
	return winner(votes, g.protocol)
}

// winner breaks a tie in favour of one name, and then by the alphabet.
func winner(votes map[string]int, favourite string) string {
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		if votes[name] > votes[favourite] {
			favourite = name
		}
	}
	return favourite
}

func (g *classicGroup) expire(now time.Time) {
	for id, lapses := range g.invited {
		if g.passed(lapses, now) {
			g.uninvite(id)
		}
	}
	before, late := len(g.members), g.passed(g.roundEnds, now)
	for _, m := range g.members {
		switch {
		case m.joining == nil && m.syncing == nil && g.passed(m.expires, now):
			g.logRemoval(m.id, "its session timed out")
			g.evict(m)
		case late && m.owesSync:
			g.logRemoval(m.id, "it did not sync within the rebalance timeout")
			g.evict(m)
		}
	}
	if late {
		g.roundEnds = time.Time{}
	}
	if g.passed(g.gatherEnds, now) {
		g.gatherEnds = time.Time{}
	}
	switch {
	case late && g.state == preparing:
		g.endRound()
	case len(g.members) < before:
		g.rebalance()
	default:
		g.endRoundIfAllJoined()
	}
}

func (g *classicGroup) admitCommit(by Committer, _ []shadowindex.PartitionID) error {
	if by.Generation < 0 && g.state == empty || by.isAnonymous() && by.Transaction != nil {
		return nil
	}
	m, err := g.current(by.Member)
	if err != nil || by.Transaction != nil {
		return err
	}
	if g.state == completing {
		return errRebalancing
	}
	g.renew(m)
	return nil
}

func (g *classicGroup) interest() (map[string]bool, bool) {
	topics := map[string]bool{}
	if g.state != empty && g.protocolType != consumerProtocol {
		return nil, false
	}
	for _, m := range g.members {
		metadata, chosen := m.offer.metadata(g.protocol)
		if !chosen {
			metadata = m.offer[0].Metadata
		}
		// Every version starts with the topics, and some clients get the rest wrong.
		r := kbin.Reader{Src: metadata}
		r.Int16()
		for range r.ArrayLen() {
			topics[r.String()] = true
		}
		if !r.Ok() {
			return nil, false
		}
	}
	return topics, true
}

func (g *classicGroup) retainsFrom() (int64, bool) {
	if g.state == empty && g.protocolType != "" {
		return g.since, true
	}
	return 0, g.state == empty || g.state == stable
}
