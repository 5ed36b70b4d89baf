package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/broker/transform"
	"shadowlog/shadowindex"
)

const changeTimeout = 10 * time.Second

var errStarting = errors.New("this node is starting or stopping: try again, or ask another")

// Nodes is the reply to GET /v1/nodes.
type Nodes struct {
	// Self is the node that answered. Controller is the one that leads the controller, or -1.
	Self       int32  `json:"self"`
	Controller int32  `json:"controller"`
	Level      uint32 `json:"level"`
	Nodes      []Node `json:"nodes"`
}

// Node is one node, as the one that answered sees it.
type Node struct {
	ID    int32  `json:"id"`
	State string `json:"state"`
	Up    bool   `json:"up"`
	Rack  string `json:"rack"`
	Kafka string `json:"kafka"`
	RPC   string `json:"rpc"`
	// Replicas counts the groups that need it, the controller included, and InSync those in which it keeps up.
	Replicas int `json:"replicas"`
	InSync   int `json:"in_sync"`
	// Leads counts shards, and BytesPerSecond is what is produced to them and fetched from their leader.
	Leads          int    `json:"leads"`
	BytesPerSecond int64  `json:"bytes_per_second"`
	NewestLevel    uint32 `json:"newest_level"`
}

// Failure is the body of every reply under /v1 that is not 200.
type Failure struct {
	Error string `json:"error"`
}

// Reply is any JSON that the API answers with.
type Reply interface {
	Nodes | Replica | Offsets | Status | Topics | Topic | Records | Groups | Group | Transforms | TransformLogs | transform.Change | Failure
}

func reply[T Reply](w http.ResponseWriter, status int, body T) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // only a client that has gone can fail it
}

// states gives what each action on a node asks for.
var states = map[string]cluster.NodeState{"drain": cluster.Drained, "resume": cluster.Active, "decommission": cluster.Leaving}

func (s *Server) routeNodes() {
	s.route("GET /v1/nodes", access.Describe, func(c call) { reply(c.w, http.StatusOK, listNodes(c.directory)) })
	for action, state := range states {
		s.route("POST /v1/nodes/{id}/"+action, access.Alter, func(c call) {
			status, err := setState(c.Request, c.directory, state)
			if c.did("NODE "+c.PathValue("id"), "", err) != nil {
				reply(c.w, status, Failure{err.Error()})
			} else {
				reply(c.w, http.StatusOK, listNodes(c.directory))
			}
		})
	}
}

func setState(r *http.Request, d *directory.Directory, state cluster.NodeState) (status int, _ error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 32)
	if err != nil {
		return http.StatusBadRequest, fmt.Errorf("%.40q is not a node ID", r.PathValue("id"))
	}
	ctx, cancel := context.WithTimeout(r.Context(), changeTimeout)
	defer cancel()
	switch err = d.Controller.SetNodeState(ctx, int32(id), state); {
	case errors.Is(err, controller.ErrNoNode):
		return http.StatusNotFound, err
	case errors.Is(err, placement.ErrTooFewNodes):
		return http.StatusConflict, err
	}
	return http.StatusServiceUnavailable, err
}

func listNodes(d *directory.Directory) Nodes {
	m := d.Map()
	list := Nodes{Self: d.NodeID, Controller: m.Health.Shard(shadowindex.CatalogChain).Leader, Level: m.Level}
	for _, id := range m.NodeIDs() {
		n := m.Nodes[id]
		out := Node{ID: id, State: n.State.String(), Up: slices.Contains(m.Up, id), Rack: n.Rack, Kafka: n.Listeners.String(), RPC: n.RPC, NewestLevel: n.NewestLevel}
		for group, g := range m.Groups {
			heard, isShard := m.Health.Shard(group), group != shadowindex.CatalogChain
			if isShard && !g.Holds(id) {
				continue
			}
			if out.Replicas++; out.Up && heard.Leader != cluster.NoLeader && slices.Contains(heard.InSync, id) {
				out.InSync++
			}
			if isShard && heard.Leader == id {
				out.Leads, out.BytesPerSecond = out.Leads+1, out.BytesPerSecond+heard.Rate
			}
		}
		list.Nodes = append(list.Nodes, out)
	}
	return list
}
