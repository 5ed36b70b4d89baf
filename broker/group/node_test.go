package group_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
)

const topic, groupID = "events", "readers"

var seat = coordinator.PartitionOf(groupID)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitCoordinator has the internal topic created.
func awaitCoordinator(t *testing.T, c *brokertest.Client) {
	t.Helper()
	brokertest.Eventually(t, "the group has a coordinator", func() bool {
		return brokertest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: groupID}).ErrorCode == 0
	})
}

func commit(c *brokertest.Client, offset int64) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group, req.Topics = 9, groupID, []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: 7, Metadata: new("note")}}},
	}
	return kerr.ErrorForCode(brokertest.Ask[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode)
}

func committed(c *brokertest.Client) (kmsg.OffsetFetchResponseTopicPartition, error) {
	req := &kmsg.OffsetFetchRequest{Version: 7, Group: groupID, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	resp := brokertest.Ask[*kmsg.OffsetFetchResponse](c, req)
	if resp.ErrorCode != 0 {
		return kmsg.OffsetFetchResponseTopicPartition{}, kerr.ErrorForCode(resp.ErrorCode)
	}
	return resp.Topics[0].Partitions[0], kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// isAt returns a try that fails the test if the coordinator answers with another offset than commit's.
func isAt(t *testing.T, want int64) func(*brokertest.Client) error {
	return func(c *brokertest.Client) error {
		t.Helper()
		got, err := committed(c)
		if err == nil && (got.Offset != want || want >= 0 && (got.LeaderEpoch != 7 || *got.Metadata != "note")) {
			t.Fatalf("got offset %d at epoch %d with %q, want offset %d", got.Offset, got.LeaderEpoch, *got.Metadata, want)
		}
		return err
	}
}

// reader is a real client in the group.
type reader struct {
	*kgo.Client
	mu    sync.Mutex
	owned map[int32]bool
}

func (r *reader) partitions() []int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.owned))
}

func newReader(t *testing.T, address string, opts ...kgo.Opt) *reader {
	t.Helper()
	r := &reader{owned: map[int32]bool{}}
	note := func(has bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, p := range changed[topic] {
				if r.owned[p] = true; !has {
					delete(r.owned, p)
				}
			}
		}
	}
	var err error
	r.Client, err = kgo.NewClient(append(opts, kgo.SeedBrokers(address), kgo.ConsumerGroup(groupID), kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.OnPartitionsAssigned(note(true)), kgo.OnPartitionsRevoked(note(false)), kgo.OnPartitionsLost(note(false)))...)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

// read returns once it has committed a number of records.
func (r *reader) read(t *testing.T, count int) (values []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	for len(values) < count {
		fetches := r.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	must(t, r.CommitUncommittedOffsets(ctx))
	return values
}

func awaitShared(t *testing.T, a, b *reader) {
	t.Helper()
	brokertest.Eventually(t, "each reader has one partition", func() bool {
		x, y := a.partitions(), b.partitions()
		return len(x) == 1 && len(y) == 1 && x[0] != y[0]
	})
}

func serverSide() kgo.Opt { return kgo.ServerSideBalancer() }

func TestRealClientsShareATopicAndGoOnFromTheirCommits(t *testing.T) {
	t.Parallel()
	for name, opt := range map[string]kgo.Opt{
		"eager": kgo.Balancers(kgo.RangeBalancer()), "cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()), "consumer": serverSide(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := brokertest.Start(t, brokertest.Config())
			c := n.Dial()
			c.Create(topic, 2)
			c.Produce(topic, 0, "old")
			c.Produce(topic, 1, "old")
			first := newReader(t, n.Info().Kafka, opt)
			first.read(t, 2)
			second := newReader(t, n.Info().Kafka, opt)
			awaitShared(t, first, second)
			listed := brokertest.Ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 5}).Groups
			if len(listed) != 1 || (listed[0].GroupType == "consumer") != (name == "consumer") {
				t.Errorf("the groups are %+v", listed)
			}
			c.Produce(topic, second.partitions()[0], "new")
			if got := second.read(t, 1); fmt.Sprint(got) != "[new]" {
				t.Errorf("the second reader got %v", got)
			}
		})
	}
}
