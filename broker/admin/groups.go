package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"shadowlog/broker/access"
	"shadowlog/internal/browse"
)

// Groups is the reply to GET /v1/groups. Total counts those that match, on all pages. They lack their members and offsets.
type Groups struct {
	Total  int            `json:"total"`
	Groups []browse.Group `json:"groups"`
}

// Group is the reply to GET /v1/group. It has one page of its Total offsets, those with most lag first.
type Group struct {
	browse.Group
	Total int `json:"total"`
}

func (s *Server) routeGroups() {
	routeView(s, "GET /v1/groups", anyone, withClient(s, listGroups))
	// A group's name may be any text, even one such as ".." that no path can hold.
	routeView(s, "GET /v1/group", anyone, withClient(s, describeGroup))
}

func listGroups(ctx context.Context, v visit) (list Groups, _ error) {
	groups, err := v.client.Groups(ctx)
	if err != nil {
		return list, err
	}
	matches, topics := v.matcher(), v.directory.Topics()
	groups = slices.DeleteFunc(groups, func(g browse.Group) bool {
		return !matches(g.Name) || !topics.Allows(v.caller, access.Describe, access.Group(g.Name))
	})
	list.Total = len(groups)
	if list.Groups, err = page(v, groups); err != nil {
		return list, err
	}
	v.client.DescribeGroups(ctx, list.Groups)
	for i := range list.Groups {
		list.Groups[i].Members, list.Groups[i].Offsets = nil, nil
	}
	return list, nil
}

func describeGroup(ctx context.Context, v visit) (g Group, err error) {
	if !v.URL.Query().Has("name") {
		return g, Invalid(errors.New("give the group's name as the parameter name"))
	}
	if g.Group, err = v.client.Group(ctx, v.URL.Query().Get("name")); err != nil {
		return g, err
	}
	slices.SortStableFunc(g.Offsets, func(a, b browse.Commit) int {
		return cmp.Compare(*cmp.Or(b.Lag, new(int64)), *cmp.Or(a.Lag, new(int64)))
	})
	g.Total, g.Members = len(g.Offsets), g.Members[:min(len(g.Members), maxPage)]
	g.Offsets, err = page(v, g.Offsets)
	return g, err
}
