package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"shadowlog/integration/chaos/history"
	"shadowlog/internal/wake"
)

const (
	passEvery = 500 * time.Millisecond
	// The last version of Fetch that names topics.
	fetchVersion = 12
	fetchBytes   = 1 << 20
)

// passer sends its own fetches, since a consumer does not tell how far it has got past records that are gone.
type passer struct {
	load   *Load
	site   history.Site
	client *kgo.Client
}

func (l *Load) newPasser(site history.Site, seeds []string) passer {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), fetchVersion)
	return passer{l, site, NewClient(seeds, kgo.MaxVersions(versions))}
}

func (l *Load) startPasses(site history.Site) {
	s, partitions := l.newPasser(site, l.seeds(site)), allPruned()
	l.running.Go(func() {
		defer s.client.Close()
		for turn := 0; wake.Sleep(l.ctx, passEvery); turn++ {
			ctx, cancel := context.WithTimeout(l.ctx, sampleTime)
			s.pass(ctx, partitions[turn%len(partitions)])
			cancel()
		}
	})
}

// PassInFull reads each pruned partition to its end, within the patience. FindEnds comes first.
func (l *Load) PassInFull(site history.Site, seeds ...string) {
	s := l.newPasser(site, seeds)
	defer s.client.Close()
	for _, p := range allPruned() {
		ctx, cancel := context.WithTimeout(l.ctx, l.opts.Patience)
		s.finalPass(ctx, p)
		cancel()
	}
}

// finalPass wants a compacted partition to read the same twice. A slow pass may rightly see a value, and miss the
// tombstone that compaction removed meanwhile.
func (s passer) finalPass(ctx context.Context, p history.Partition) {
	topic, _ := locate(p)
	var before *history.Pass
	for wake.Sleep(ctx, probeEvery) {
		pass := s.pass(ctx, p)
		if pass == nil || pass.Reached < s.load.history.Ends[p] {
			continue
		}
		if !topic.Policy.Compacted || before != nil && slices.Equal(before.Offsets(), pass.Offsets()) {
			pass.Role = history.Final
			return
		}
		before = pass
	}
}

func (s passer) leader(ctx context.Context, topic string, partition int32) (id int32, found bool) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	if resp, err := req.RequestWith(ctx, s.client); err == nil {
		for _, p := range resp.Topics[0].Partitions {
			if p.Partition == partition {
				return p.Leader, p.Leader >= 0
			}
		}
	}
	return 0, false
}

// pass reads from a partition's start until its end or the first error. It returns nil if it could not begin.
func (s passer) pass(ctx context.Context, p history.Partition) *history.Pass {
	l := s.load
	topic, partition := locate(p)
	id, found := s.leader(ctx, topic.Name, partition)
	if !found {
		return nil
	}
	leader := s.client.Broker(int(id))
	start, found := l.findStarts(leader, s.site, id, topic)[p]
	if !found {
		return nil
	}
	pass := &history.Pass{Reader: history.Reader{Site: s.site, Role: history.Sample, From: start}, Partition: p, Reached: start}
	err := s.read(ctx, leader, pass)
	l.mu.Lock()
	pass.Name, pass.Ended = fmt.Sprintf("%s-pass-%d", s.site, len(l.history.Passes)), l.now()
	l.history.Passes = append(l.history.Passes, pass)
	l.mu.Unlock()
	if errors.Is(err, kerr.OffsetOutOfRange) && !topic.Policy.Compacted {
		// Retention may overtake a reader, and a read replica that restarts may be further back than it was.
		if start, found := l.findStarts(leader, s.site, id, topic)[p]; !found || start > pass.Reached || s.site == history.Replica {
			return pass
		}
	}
	if err != nil && classify(err) != "" {
		l.Incident(classify(err), fmt.Sprintf("%s at p%d@%d on node %d: %v", pass.Name, p, pass.Reached, id, err))
	}
	return pass
}

// read returns only an error that is in a response. Faults are bound to break connections.
func (s passer) read(ctx context.Context, from kmsg.Requestor, pass *history.Pass) error {
	topic, partition := locate(pass.Partition)
	for end := int64(-1); end < 0 || pass.Reached < end; {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, pass.Reached, fetchBytes
		req := kmsg.NewPtrFetchRequest()
		req.MinBytes, req.MaxWaitMillis = 1, 250
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		resp, _ := req.RequestWith(ctx, from)
		if resp == nil || len(resp.Topics) == 0 {
			return nil
		}
		opts := kgo.ProcessFetchPartitionOpts{Offset: pass.Reached, Topic: topic.Name, Partition: partition}
		got, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if got.Err != nil {
			return got.Err
		}
		for _, r := range got.Records {
			pass.Saw(pass.Partition, r.Offset, identify(r, pass.Partition), s.load.now())
		}
		if pass.Reached = next; end < 0 {
			end = got.HighWatermark
		}
	}
	return nil
}
