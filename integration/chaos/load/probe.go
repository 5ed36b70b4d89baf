package load

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/integration/chaos/history"
	"shadowlog/internal/wake"
)

const (
	probeEvery = 200 * time.Millisecond
	// The timestamps that ask ListOffsets for either end.
	latest, earliest = -1, -2
)

// listOffsets returns the partitions for which there was an answer.
func listOffsets(ctx context.Context, from kmsg.Requestor, which int64, topics ...Topic) map[history.Partition]int64 {
	req := kmsg.NewPtrListOffsetsRequest()
	req.TimeoutMillis = 1000
	for _, topic := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic.Name}
		for partition := range topic.Partitions {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = partition, which
			asked.Partitions = append(asked.Partitions, p)
		}
		req.Topics = append(req.Topics, asked)
	}
	ends := map[history.Partition]int64{}
	if resp, _ := req.RequestWith(ctx, from); resp != nil {
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 {
					ends[number(topic.Topic, p.Partition)] = p.Offset
				}
			}
		}
	}
	return ends
}

// startProbes asks one node about every partition, so that a leader is asked even when it has been deposed.
func (l *Load) startProbes(site history.Site, node Node) {
	client := NewClient([]string{node.Kafka})
	l.running.Go(func() {
		defer client.Close()
		for wake.Sleep(l.ctx, probeEvery) {
			began := l.now()
			ends := listOffsets(l.ctx, client.SeedBrokers()[0], latest, Topics...)
			l.mu.Lock()
			for p, end := range ends {
				l.history.Probes = append(l.history.Probes, history.Probe{Site: site, Node: node.ID, Partition: p, Began: began, Latest: end})
			}
			l.mu.Unlock()
			l.findStarts(client.SeedBrokers()[0], site, node.ID, Pruned...)
		}
	})
}

func (l *Load) findStarts(from kmsg.Requestor, site history.Site, node int32, topics ...Topic) map[history.Partition]int64 {
	began := l.now()
	starts := listOffsets(l.ctx, from, earliest, topics...)
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, start := range starts {
		l.history.Starts = append(l.history.Starts, history.Start{Site: site, Node: node, Partition: p, Began: began, Ended: l.now(), Offset: start})
	}
	return starts
}

// StartsMoved reports whether every partition with retention has been seen to start above 0.
func (l *Load) StartsMoved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, policy := range l.history.Policies {
		if !policy.Compacted && !slices.ContainsFunc(l.history.Starts, func(s history.Start) bool { return s.Partition == p && s.Offset > 0 }) {
			return false
		}
	}
	return true
}

// FindEnds asks the healed cluster where each partition ends. Every send must have been answered, or given up on.
func (l *Load) FindEnds() {
	client := NewClient(l.opts.Seeds)
	defer client.Close()
	ctx, cancel := context.WithTimeout(l.ctx, l.opts.Patience)
	defer cancel()
	ends := map[history.Partition]int64{}
	for len(ends) < partitionCount && wake.Sleep(ctx, probeEvery) {
		maps.Copy(ends, listOffsets(ctx, client, latest, Topics...))
	}
	if len(ends) < partitionCount {
		l.Incident(history.StuckCluster, fmt.Sprintf("only %d of %d partitions gave their latest offset", len(ends), partitionCount))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.Ends = ends
}
