package browse

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/human"
)

// maxAssigned is all of a cluster's partitions. A classic group's leader can make up far more.
const maxAssigned = 200_000

// Group is a consumer group. DescribeGroups sets what follows its Protocol.
type Group struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Protocol is classic or consumer.
	Protocol    string `json:"protocol"`
	MemberCount int    `json:"member_count"`
	// Lag adds up that of the partitions for which it is known.
	Lag     int64    `json:"lag"`
	Topics  []string `json:"topics"`
	Members []Member `json:"members,omitzero"`
	Offsets []Commit `json:"offsets,omitzero"`
	Error   string   `json:"error,omitzero"`

	err     error
	readers map[Key]string
	// room counts down the assigned partitions that the groups of one call may still keep.
	room *int
}

// Member is one of a group's consumers.
type Member struct {
	ID         string `json:"id"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

// Commit is a group's place in a partition that it has committed an offset for, or is assigned. What is unknown is nil.
type Commit struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"`
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"`
	Member    string `json:"member,omitzero"`
}

// Groups lists, by name, those that the client may describe.
func (c Client) Groups(ctx context.Context) (groups []Group, _ error) {
	resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		groups = append(groups, Group{Name: g.Group, State: g.GroupState, Protocol: g.GroupType})
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(groups, func(a, b Group) bool { return a.Name == b.Name }), Refused(resp.ErrorCode, nil, "the list of groups")
}

// GroupNames is Groups for callers that can do without, if it fails.
func (c Client) GroupNames(ctx context.Context) (names []string) {
	groups, _ := c.Groups(ctx)
	for _, g := range groups {
		names = append(names, g.Name)
	}
	return names
}

// Group describes one that exists.
func (c Client) Group(ctx context.Context, name string) (Group, error) {
	groups := []Group{{Name: name}}
	c.DescribeGroups(ctx, groups)
	err := groups[0].err
	if IsMissing(err) {
		err = &Refusal{kerr.GroupIDNotFound, err.Error() + human.Hint(name, c.GroupNames(ctx), "")}
	}
	return groups[0], err
}

// DescribeGroups adds members, offsets and lag. A group that cannot be described gets an Error.
func (c Client) DescribeGroups(ctx context.Context, groups []Group) {
	byName, room := map[string]*Group{}, maxAssigned
	for i := range groups {
		g := &groups[i]
		g.Topics, g.Members, g.Offsets, g.readers, byName[g.Name] = []string{}, []Member{}, []Commit{}, map[Key]string{}, g
		g.room = &room
	}
	if len(groups) == 0 {
		return
	}
	c.addClassicMembers(ctx, c.addMembers(ctx, byName))
	maps.DeleteFunc(byName, func(_ string, g *Group) bool { return g.err != nil })
	if len(byName) > 0 {
		c.addOffsets(ctx, byName)
		c.addLag(ctx, groups)
	}
	for i := range groups {
		if g := &groups[i]; g.err != nil {
			g.Error = g.err.Error()
		}
	}
}

// fail gives each group an error, which its part of a reply then replaces.
func fail(groups map[string]*Group, err error) {
	for name, g := range groups {
		if g.err = cmp.Or(err, errors.New("the node's answer lacks the group")); IsDenied(err) {
			g.err = Refused(kerr.GroupAuthorizationFailed.Code, nil, AboutGroup(name))
		}
	}
}

func (g *Group) addMember(m Member, assigned map[string][]int32) {
	for topic, partitions := range assigned {
		if m.Partitions += len(partitions); len(partitions) > *g.room {
			g.Error = "more partitions are assigned than are shown"
			continue
		}
		*g.room -= len(partitions)
		for _, p := range partitions {
			g.readers[Key{topic, p}] = m.ID
		}
	}
	g.Members, g.MemberCount = append(g.Members, m), g.MemberCount+1
}

// addMembers returns the groups that do not have KIP-848's protocol.
func (c Client) addMembers(ctx context.Context, groups map[string]*Group) (classic map[string]*Group) {
	resp, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: slices.Collect(maps.Keys(groups))}).RequestWith(ctx, c)
	fail(groups, err)
	classic = map[string]*Group{}
	for _, found := range cmp.Or(resp, &kmsg.ConsumerGroupDescribeResponse{}).Groups {
		g := groups[found.Group]
		if g == nil {
			continue
		}
		if g.err = Refused(found.ErrorCode, found.ErrorMessage, AboutGroup(g.Name)); IsMissing(g.err) {
			classic[g.Name] = g
		} else if g.err == nil {
			g.State, g.Protocol = found.State, "consumer"
		}
		for _, m := range found.Members {
			assigned := map[string][]int32{}
			for _, t := range m.Assignment.TopicPartitions {
				assigned[t.Topic] = t.Partitions
			}
			g.addMember(Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}, assigned)
		}
	}
	return classic
}

func (c Client) addClassicMembers(ctx context.Context, groups map[string]*Group) {
	if len(groups) == 0 {
		return
	}
	resp, err := (&kmsg.DescribeGroupsRequest{Groups: slices.Collect(maps.Keys(groups))}).RequestWith(ctx, c)
	fail(groups, err)
	for _, found := range cmp.Or(resp, &kmsg.DescribeGroupsResponse{}).Groups {
		g := groups[found.Group]
		if g == nil {
			continue
		}
		if found.State == "Dead" {
			found.ErrorCode = kerr.GroupIDNotFound.Code
		}
		if g.err = Refused(found.ErrorCode, found.ErrorMessage, AboutGroup(g.Name)); g.err == nil {
			g.State, g.Protocol = found.State, "classic"
		}
		for _, m := range found.Members {
			var assignment kmsg.ConsumerMemberAssignment
			assigned := map[string][]int32{}
			if found.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					assigned[t.Topic] = t.Partitions
				}
			}
			g.addMember(Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost}, assigned)
		}
	}
}

func (c Client) addOffsets(ctx context.Context, groups map[string]*Group) {
	req := kmsg.NewPtrOffsetFetchRequest()
	for name := range groups {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: name, MemberEpoch: -1})
	}
	resp, err := req.RequestWith(ctx, c)
	fail(groups, err)
	for _, found := range cmp.Or(resp, &kmsg.OffsetFetchResponse{}).Groups {
		g := groups[found.Group]
		if g == nil {
			continue
		}
		g.err = Refused(found.ErrorCode, nil, AboutGroup(g.Name))
		for _, t := range found.Topics {
			for _, p := range t.Partitions {
				if key := (Key{t.Topic, p.Partition}); p.ErrorCode == 0 && p.Offset >= 0 {
					g.Offsets = append(g.Offsets, Commit{Topic: t.Topic, Partition: p.Partition, Offset: &p.Offset, Member: g.readers[key]})
					delete(g.readers, key)
				}
			}
		}
		for key, member := range g.readers {
			g.Offsets = append(g.Offsets, Commit{Topic: key.Topic, Partition: key.Partition, Member: member})
		}
		slices.SortFunc(g.Offsets, func(a, b Commit) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
		for _, o := range g.Offsets {
			if len(g.Topics) == 0 || g.Topics[len(g.Topics)-1] != o.Topic {
				g.Topics = append(g.Topics, o.Topic)
			}
		}
	}
}

func (c Client) addLag(ctx context.Context, groups []Group) {
	wanted, names := map[Key]bool{}, map[string]bool{}
	for _, g := range groups {
		for _, o := range g.Offsets {
			wanted[Key{o.Topic, o.Partition}], names[o.Topic] = true, true
		}
	}
	if len(names) == 0 {
		return
	}
	topics, _, err := c.metadata(ctx, slices.Collect(maps.Keys(names)))
	for i, t := range topics {
		topics[i].Partitions = slices.DeleteFunc(t.Partitions, func(p Partition) bool { return !wanted[Key{t.Name, p.Number}] })
	}
	ends := c.offsets(ctx, topics, latest, false)
	for i := range groups {
		g := &groups[i]
		g.err = cmp.Or(g.err, err)
		for j := range g.Offsets {
			o := &g.Offsets[j]
			end, found := ends[Key{o.Topic, o.Partition}]
			if !found || end.Err != nil {
				g.Error = "the lag leaves out partitions whose end is not known"
				continue
			}
			if o.End = &end.Offset; o.Offset != nil {
				o.Lag = new(max(0, end.Offset-*o.Offset))
				g.Lag += *o.Lag
			}
		}
	}
}
