package admin

import (
	"context"
	"math"
	"strings"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/report"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Status is the reply to GET /v1/status.
type Status struct {
	Cluster    shadowindex.ID `json:"cluster"`
	Self       int32          `json:"self"`
	Controller int32          `json:"controller"`
	// Problems has the critical ones first. A healthy cluster has none.
	Problems []Problem `json:"problems"`
	// Topics and Partitions leave out the internal ones.
	Topics     int            `json:"topics"`
	Partitions int            `json:"partitions"`
	Nodes      []NodeStatus   `json:"nodes"`
	Shards     []Shard        `json:"shards"`
	Bucket     Bucket         `json:"bucket"`
	Origins    []Origin       `json:"origins"`
	History    []report.Point `json:"history"`
}

// NodeStatus has no Vitals if the node has not answered.
type NodeStatus struct {
	Node
	Vitals *report.Vitals `json:"vitals,omitzero"`
}

// Shard has no Load unless its leader has answered.
type Shard struct {
	ID             shadowindex.ChainID `json:"id"`
	Leader         int32               `json:"leader"`
	Replicas       []int32             `json:"replicas"`
	InSync         []int32             `json:"in_sync"`
	Partitions     int                 `json:"partitions"`
	BytesPerSecond int64               `json:"bytes_per_second"`
	Load           *report.Load        `json:"load,omitzero"`
}

// Bucket is the cluster's own. Its requests are a month's at the recent rate, those to origins included.
type Bucket struct {
	URL             string  `json:"url"`
	Folder          bool    `json:"folder"`
	Bytes           int64   `json:"bytes"`
	UnarchivedBytes int64   `json:"unarchived_bytes"`
	ArchiveLag      float64 `json:"archive_lag_seconds"`
	Writes          int64   `json:"monthly_writes"`
	Reads           int64   `json:"monthly_reads"`
	Prices          Prices  `json:"prices"`
	Dollars         float64 `json:"monthly_dollars"`
}

// Prices are in dollars.
type Prices struct {
	GiBMonth      float64 `json:"gib_month"`
	MillionWrites float64 `json:"million_writes"`
	MillionReads  float64 `json:"million_reads"`
}

// assumedPrices are after S3 Standard, whichever provider has the bucket.
var assumedPrices = Prices{0.023, 5, 0.4}

const month = 30 * 24 * time.Hour

func (s *Server) routeStatus() { routeView(s, "GET /v1/status", access.Describe, status) }

func status(ctx context.Context, v visit) (Status, error) {
	d, reports := v.directory, v.Reports.Nodes(ctx)
	m, nodes := d.Map(), listNodes(d)
	s := Status{
		Cluster: d.Incarnation.Cluster, Self: nodes.Self, Controller: nodes.Controller, Shards: []Shard{}, Origins: []Origin{},
		History: report.Merge(reports, v.LatencyBounds, time.Now()),
		Bucket:  Bucket{URL: d.Bucket, Folder: strings.HasPrefix(d.Bucket, remote.SchemeFile+":"), Prices: assumedPrices},
	}
	for _, t := range d.Topics().ByID {
		if !shadowindex.IsInternal(t.ID) {
			s.Topics, s.Partitions = s.Topics+1, s.Partitions+len(t.Partitions)
		}
	}
	for _, n := range nodes.Nodes {
		out := NodeStatus{Node: n}
		if r, answered := reports[n.ID]; answered {
			out.Vitals = &r.Vitals
		}
		s.Nodes = append(s.Nodes, out)
	}
	for _, id := range m.ShardIDs() {
		route := m.ShardRoute(id)
		out := Shard{ID: id, Leader: route.Leader, Replicas: append([]int32{}, route.Replicas...), InSync: route.InSync, Partitions: len(m.Placed(id))}
		if load, answered := reports[route.Leader].Shards[id]; answered {
			out.Load, out.BytesPerSecond = &load, m.Health.Shard(id).Rate
			s.Bucket.Bytes, s.Bucket.UnarchivedBytes = s.Bucket.Bytes+load.ArchivedBytes, s.Bucket.UnarchivedBytes+load.UnarchivedBytes
			s.Bucket.ArchiveLag = max(s.Bucket.ArchiveLag, load.ArchiveLag)
		}
		s.Shards = append(s.Shards, out)
	}
	for _, o := range d.Origins.All() {
		s.Origins = append(s.Origins, describeOrigin(d, o))
	}
	s.Bucket.estimate(s.History)
	transforms, _ := v.Transforms.List(ctx)
	s.Problems = findProblems(&s, m.Health, transforms, time.Now())
	return s, nil
}

func (b *Bucket) estimate(history []report.Point) {
	var writes, reads float64
	for _, p := range history {
		writes, reads = writes+p.Writes/float64(len(history)), reads+p.Reads/float64(len(history))
	}
	b.Writes, b.Reads = int64(writes*month.Seconds()), int64(reads*month.Seconds())
	dollars := float64(b.Bytes)/(1<<30)*b.Prices.GiBMonth + float64(b.Writes)/1e6*b.Prices.MillionWrites + float64(b.Reads)/1e6*b.Prices.MillionReads
	b.Dollars = math.Round(100*dollars) / 100
}
