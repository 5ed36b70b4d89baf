// Package report gathers what only each node knows of itself, for the console and `shadowlog cluster status`.
//
// A Service has one goroutine, in Run, which samples the node's traffic.
package report

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/rpc"
	"shadowlog/shadowindex"
)

// A node that takes longer than this is left out.
const patience = 2 * time.Second

// Options configure a Service.
type Options struct {
	Directory *directory.Directory
	Network   *rpc.Network
	Vitals    func() Vitals
	// Counts gives totals since the node's start.
	Counts func() Counts
}

// Vitals are a node's.
type Vitals struct {
	Version   string    `json:"version"`
	Started   time.Time `json:"started"`
	DiskFree  int64     `json:"disk_free_bytes"`
	DiskTotal int64     `json:"disk_total_bytes"`
	// Damaged counts the extents and pages that can be neither read nor repaired.
	Damaged int64 `json:"damaged_extents"`
	// Expires is that of the certificate which does so first, if there is any.
	Expires         time.Time `json:"certificate_expires,omitzero"`
	ArchiveInterval float64   `json:"archive_interval_seconds"`
}

// Load is a shard as its leader sees it.
type Load struct {
	HotBytes        int64   `json:"hot_bytes"`
	ArchivedBytes   int64   `json:"archived_bytes"`
	UnarchivedBytes int64   `json:"unarchived_bytes"`
	ArchiveLag      float64 `json:"archive_lag_seconds"`
}

// Usage adds up some of a topic's partitions. Its offsets are in the bucket alone, there and in the hot tier, or only hot.
type Usage struct {
	Partitions    int   `json:"partitions_counted"`
	Archived      int64 `json:"archived_offsets"`
	Both          int64 `json:"both_offsets"`
	Hot           int64 `json:"hot_offsets"`
	ArchivedBytes int64 `json:"archived_bytes"`
}

func (u *Usage) add(more Usage) {
	*u = Usage{u.Partitions + more.Partitions, u.Archived + more.Archived, u.Both + more.Both, u.Hot + more.Hot, u.ArchivedBytes + more.ArchivedBytes}
}

// Report is one node's answer.
type Report struct {
	Vitals  Vitals
	Shards  map[shadowindex.ChainID]Load
	Samples []Sample
	// Topics is in the order of the question.
	Topics []Usage
}

// question asks for the usage of topics or, with none, for the rest of a Report.
type question struct{ Topics []shadowindex.ID }

// Service answers for its node, and asks the others.
type Service struct {
	Options
	history history
}

// New returns a service that must be run.
func New(opts Options) *Service {
	s := &Service{Options: opts}
	opts.Network.Handle(cluster.MethodReport, func(_ context.Context, from rpc.Hello, request []byte) ([]byte, error) {
		var q question
		if err := json.Unmarshal(request, &q); err != nil {
			return nil, err
		}
		if len(q.Topics) > 0 {
			return json.Marshal(Report{Topics: s.usage(q.Topics, from.Node == s.Directory.NodeID)})
		}
		return json.Marshal(Report{Vitals: s.Vitals(), Shards: s.loads(), Samples: s.history.all()})
	})
	return s
}

func (s *Service) loads() map[shadowindex.ChainID]Load {
	loads := map[shadowindex.ChainID]Load{}
	for id, shard := range s.Directory.Host.Shards() {
		if stats := shard.Stats(); stats.Leads {
			load := Load{HotBytes: stats.LogBytes, ArchivedBytes: shard.ArchivedBytes(), UnarchivedBytes: stats.UnarchivedBytes}
			if !stats.OldestUnarchived.IsZero() {
				load.ArchiveLag = max(0, time.Since(stats.OldestUnarchived).Seconds())
			}
			loads[id] = load
		}
	}
	return loads
}

// usage covers the partitions that this node leads. Every node has the followed ones, so only the asker counts those.
func (s *Service) usage(ids []shadowindex.ID, asker bool) []Usage {
	topics, usage := s.Directory.Topics(), make([]Usage, len(ids))
	for i, id := range ids {
		t := topics.ByID[id]
		for number := int32(0); t != nil && (asker || !t.Followed()) && int(number) < len(t.Partitions); number++ {
			place, _ := t.Place(number)
			if p, leads := s.Directory.Partition(place); leads {
				hot, archived := p.HotStart(), max(p.HotStart(), p.ArchivedEnd())
				usage[i].add(Usage{1, hot - p.Start, archived - hot, p.End - archived, p.Summary().Bytes})
			}
		}
	}
	return usage
}

func (s *Service) ask(ctx context.Context, q question) map[int32]Report {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, _ := json.Marshal(q) // it has only IDs
	reports := map[int32]Report{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range s.Directory.Map().Up {
		asking.Go(func() {
			var r Report
			if reply, err := s.Network.Call(ctx, node, cluster.MethodReport, request); err == nil && json.Unmarshal(reply, &r) == nil {
				mu.Lock()
				defer mu.Unlock()
				reports[node] = r
			}
		})
	}
	asking.Wait()
	return reports
}

// Nodes has the report of each node that answers.
func (s *Service) Nodes(ctx context.Context) map[int32]Report { return s.ask(ctx, question{}) }

// Topics has the usage of each, over the partitions whose leaders answer.
func (s *Service) Topics(ctx context.Context, ids []shadowindex.ID) []Usage {
	usage := make([]Usage, len(ids))
	if len(ids) == 0 {
		return usage
	}
	for _, r := range s.ask(ctx, question{ids}) {
		for i, part := range r.Topics[:min(len(ids), len(r.Topics))] {
			usage[i].add(part)
		}
	}
	return usage
}
