package admin

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
	"shadowlog/broker/group"
	"shadowlog/broker/origins"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Replica is the reply to GET /v1/replica.
type Replica struct {
	// Cluster and Incarnation are the node's own.
	Cluster     shadowindex.ID `json:"cluster"`
	Incarnation uint32         `json:"incarnation"`
	Bucket      string         `json:"bucket"`
	Origins     []Origin       `json:"origins"`
}

// Origin is one that the node follows.
type Origin struct {
	URL string `json:"url"`
	// Label is the origin's in metrics. Whole is set for that of --follow.
	Label       string           `json:"label"`
	Whole       bool             `json:"whole"`
	Cluster     shadowindex.ID   `json:"cluster,omitzero"`
	Incarnation uint32           `json:"incarnation,omitzero"`
	State       tiering.Activity `json:"state"`
	Error       string           `json:"error,omitzero"`
	LagSeconds  float64          `json:"lag_seconds"`
	LagRecords  uint64           `json:"lag_records"`
	LastWrote   time.Time        `json:"last_wrote,omitzero"`
	// Topics counts those that are served, and Follows gives the origin's name for each that is followed singly.
	Topics  int               `json:"topics"`
	Follows map[string]string `json:"follows"`
}

// Offsets is the reply to GET /v1/replica/offsets.
type Offsets struct {
	Offsets []Offset `json:"offsets"`
}

// Offset is one that a group has committed at an origin, for a topic that is served here.
type Offset struct {
	Group string `json:"group"`
	// Topic is its name here.
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	End       int64     `json:"end"`
	Committed time.Time `json:"committed"`
}

func (s *Server) routeReplica() {
	s.route("GET /v1/replica", access.Describe, func(c call) {
		d := c.directory
		status := Replica{d.Incarnation.Cluster, d.Incarnation.Number, d.Bucket, []Origin{}}
		for _, o := range d.Origins.All() {
			status.Origins = append(status.Origins, describeOrigin(d, o))
		}
		reply(c.w, http.StatusOK, status)
	})
	s.route("GET /v1/replica/offsets", access.Describe, func(c call) {
		topics, list := c.directory.Topics(), originOffsets(c.directory, c.URL.Query().Get("group"))
		list.Offsets = slices.DeleteFunc(list.Offsets, func(o Offset) bool {
			return !topics.Allows(c.caller, access.Describe, access.Group(o.Group)) || !topics.Allows(c.caller, access.Describe, access.Topic(o.Topic))
		})
		reply(c.w, http.StatusOK, list)
	})
}

func describeOrigin(d *directory.Directory, o *origins.Origin) Origin {
	status, source := o.Status(time.Now()), o.Source()
	out := Origin{
		URL: o.URL, Label: o.Label(), Whole: o == d.Origins.Whole(), Cluster: source.Cluster, Incarnation: source.Number, State: status.Activity,
		LagSeconds: status.Lag.Seconds(), LagRecords: status.Records, LastWrote: status.Heard.UTC(), Follows: map[string]string{},
	}
	if status.Err != nil {
		out.Error = status.Err.Error()
	}
	for _, t := range d.Topics().ByID {
		if t.Origin == o {
			out.Topics++
		}
	}
	for name, from := range d.Controller.View().Follows {
		if from.URL == o.URL {
			out.Follows[name] = from.Topic
		}
	}
	return out
}

// originOffsets lists one group's or, with no name, those of all.
func originOffsets(d *directory.Directory, name string) Offsets {
	topics, offsets := d.Topics(), []Offset{}
	for _, o := range d.Origins.All() {
		for number := range int32(coordinator.Partitions) {
			table, _ := o.Table(shadowindex.PartitionID{Topic: shadowindex.OffsetsTopic, Number: number})
			for c := range group.CommittedIn(table) {
				if t := topics.ByID[c.PartitionID.Topic]; t != nil && t.Origin == o && (name == "" || name == c.Group) {
					p, _ := o.Partition(c.PartitionID)
					offsets = append(offsets, Offset{c.Group, t.Name, c.Number, c.Offset.Offset, p.End, time.UnixMilli(c.Time).UTC()})
				}
			}
		}
	}
	slices.SortFunc(offsets, func(a, b Offset) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return Offsets{offsets}
}
