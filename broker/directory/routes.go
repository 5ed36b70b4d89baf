package directory

import (
	"context"
	"encoding/binary"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// Route tells clients where a partition is. Its slices are shared.
type Route struct {
	// Leader is cluster.NoLeader if there is none. Epoch is -1 if this node has never heard of one.
	Leader, Epoch             int32
	Replicas, InSync, Offline []int32
}

// Map is the cluster at one instant, for one request.
type Map struct {
	*cluster.View
	Health *cluster.Health
	// Up lists the nodes that are up, in order.
	Up []int32

	listener  string
	directory *Directory
	routes    map[shadowindex.ChainID]Route
}

// Map returns what this node knows now.
func (d *Directory) Map() *Map { return d.MapFor("") }

// MapFor is Map for a client on a listener. As in Kafka, a node that lacks the listener is offline to that client,
// though it still leads and is in sync.
func (d *Directory) MapFor(listener string) *Map {
	m := &Map{View: d.Controller.View(), Health: d.Gossip.Health(), listener: listener, directory: d, routes: map[shadowindex.ChainID]Route{}}
	m.Up = slices.DeleteFunc(m.NodeIDs(), func(id int32) bool { return id != d.NodeID && !m.Health.Nodes[id].Up })
	return m
}

// Address is a node's address on the map's listener, or "".
func (m *Map) Address(node int32) string {
	n, exists := m.Nodes[node]
	if exists && m.listener == cluster.InnerListener {
		return cluster.InnerAddress(node)
	}
	return n.Listeners.Address(m.listener)
}

func (m *Map) hides(node int32) bool { return m.listener != "" && m.Address(node) == "" }

// Reachable returns a leader, or cluster.NoLeader if it lacks the map's listener.
func (m *Map) Reachable(leader int32) int32 {
	if m.hides(leader) {
		return cluster.NoLeader
	}
	return leader
}

// mayServe reports whether clients should be sent to a node that does not lead.
func (m *Map) mayServe(node int32) bool { return m.Health.MayLead(m.Nodes[node]) && !m.hides(node) }

// Route says where a partition is.
func (m *Map) Route(p Place) Route {
	if p.Topic.Followed() {
		return m.followedRoute(p)
	}
	route := m.ShardRoute(p.Shard)
	if term := m.Health.Shard(p.Shard).Term; term > 0 {
		route.Epoch = p.Epoch(term)
	}
	return route
}

// ShardRoute is Route with no epoch.
func (m *Map) ShardRoute(id shadowindex.ChainID) Route {
	route, known := m.routes[id]
	if known {
		return route
	}
	g, heard := m.Groups[id], m.Health.Shard(id)
	route = Route{Leader: heard.Leader, Epoch: -1, Replicas: slices.Concat(g.Replicas, g.Leaving), InSync: []int32{}}
	for _, node := range route.Replicas {
		up := slices.Contains(m.Up, node)
		if !up || m.hides(node) {
			route.Offline = append(route.Offline, node)
		}
		if up && slices.Contains(heard.InSync, node) {
			route.InSync = append(route.InSync, node)
		}
	}
	if !slices.Contains(m.Up, route.Leader) {
		route.Leader = cluster.NoLeader // a client would have no address for it
	}
	m.routes[id] = route
	return route
}

// followedRoute spreads followed partitions over the nodes, any of which can serve them.
func (m *Map) followedRoute(p Place) Route {
	serving := slices.DeleteFunc(slices.Clone(m.Up), func(id int32) bool { return !m.mayServe(id) })
	if len(serving) == 0 {
		serving = []int32{m.directory.NodeID}
	}
	node := serving[(binary.BigEndian.Uint32(p.ID.Topic[:])+uint32(p.ID.Number))%uint32(len(serving)):][:1]
	route := Route{Leader: cluster.NoLeader, Epoch: -1, Replicas: node, InSync: node}
	if view, served := p.Topic.Origin.Partition(p.ID); served {
		route.Leader, route.Epoch = node[0], view.Epoch
	}
	return route
}

// Nearest returns an in-sync replica in a rack, if the leader is not in it.
func (m *Map) Nearest(p Place, rack string) (node int32, ok bool) {
	route := m.Route(p)
	near := slices.DeleteFunc(slices.Clone(route.InSync), func(id int32) bool { return m.Nodes[id].Rack != rack || !m.mayServe(id) })
	if len(near) == 0 || m.Nodes[route.Leader].Rack == rack {
		return 0, false
	}
	return near[int(p.ID.Number)%len(near)], true
}

// AwaitRoute waits, until ctx ends, for a partition to take produce here or to have a leader elsewhere. Clients
// back off far longer than a hand-over takes, so that is quicker than refusing them. It returns the newest place.
func (d *Directory) AwaitRoute(ctx context.Context, p Place) Place {
	_ = d.Gossip.Changed().Until(ctx, func() bool {
		newest, exists := d.Topics().ByID[p.ID.Topic].Place(p.ID.Number)
		if !exists {
			return true
		}
		p = newest
		health := d.Gossip.Health()
		leader, next := health.Shard(p.Shard).Leader, p.To != 0 && health.Shard(p.To).Leader == d.NodeID
		return d.Writable(p) != nil || leader != cluster.NoLeader && leader != d.NodeID && !next
	})
	return p
}

// AwaitServing blocks until the leaders of these topics' shards have opened their partitions.
func (d *Directory) AwaitServing(ctx context.Context, ids []shadowindex.ID) error {
	view, shards := d.Controller.View(), map[shadowindex.ChainID]bool{}
	for _, id := range ids {
		if t := view.Topics[id]; t != nil {
			for _, p := range t.Partitions {
				shards[p.Shard] = true
			}
		}
	}
	return d.Gossip.Changed().Until(ctx, func() bool {
		now, health := d.Controller.View(), d.Gossip.Health()
		for id := range shards {
			_, exists := now.Shards[id]
			if heard := health.Shard(id); exists && (heard.Leader == cluster.NoLeader || heard.Version < view.Version) {
				return false
			}
		}
		return true
	})
}
