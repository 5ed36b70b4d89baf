package group_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch/batchtest"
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

func TestRealClientsShareATopicAndGoOnFromTheirCommits(t *testing.T) {
	t.Parallel()
	for name, opt := range map[string]kgo.Opt{
		"eager": kgo.Balancers(kgo.RangeBalancer()), "cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()), "consumer": kgo.ServerSideBalancer(),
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

func TestAReaderOfTheNewProtocolTakesOverFromAClassicOneThatIsRunning(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	c := n.Dial()
	c.Create(topic, 2)
	c.Produce(topic, 0, "old")
	c.Produce(topic, 1, "old")
	classic := newReader(t, n.Info().Kafka)
	classic.read(t, 2)
	modern := newReader(t, n.Info().Kafka, kgo.ServerSideBalancer())
	awaitShared(t, classic, modern)
	for _, r := range []*reader{classic, modern} {
		c.Produce(topic, r.partitions()[0], "new")
		if got := r.read(t, 1); fmt.Sprint(got) != "[new]" {
			t.Errorf("a reader got %v", got)
		}
	}
	modern.Close()
	brokertest.Eventually(t, "the classic reader has both partitions", func() bool { return len(classic.partitions()) == 2 })
	if g := brokertest.Ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{groupID}}).Groups[0]; g.State != "Stable" {
		t.Errorf("the classic group is %+v", g)
	}
}

func startCluster(t *testing.T) (c *brokertest.Cluster, atCoordinator func(func(*brokertest.Client) error)) {
	t.Helper()
	c = brokertest.StartCluster(t, 3, nil)
	client := c.Any().Dial()
	client.Create(topic, 2)
	awaitCoordinator(t, client)
	return c, func(try func(*brokertest.Client) error) { t.Helper(); c.AtLeader(coordinator.Offsets.Name, seat, try) }
}

func commits(offset int64) func(*brokertest.Client) error {
	return func(c *brokertest.Client) error { return commit(c, offset) }
}

// neighbour returns the ID of another group that has the same coordinator.
func neighbour(prefix string) string {
	for i := 0; ; i++ {
		if id := fmt.Sprint(prefix, i); coordinator.PartitionOf(id) == seat {
			return id
		}
	}
}

// enrol makes a group of each protocol. What it returns fails if either member would have to join again.
func enrol(atCoordinator func(func(*brokertest.Client) error)) func(*brokertest.Client) error {
	classic := &kmsg.HeartbeatRequest{Version: 3, Group: neighbour("classic")}
	modern := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: neighbour("consumer"), MemberID: "m", RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	atCoordinator(func(c *brokertest.Client) error {
		joined := brokertest.Ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{
			Version: 5, Group: classic.Group, InstanceID: new("host"), SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
			ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "only"}},
		})
		classic.MemberID, classic.Generation = joined.MemberID, joined.Generation
		synced := brokertest.Ask[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{Group: classic.Group, MemberID: joined.MemberID, Generation: joined.Generation})
		beat := brokertest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](c, modern)
		return kerr.ErrorForCode(cmp.Or(joined.ErrorCode, synced.ErrorCode, beat.ErrorCode))
	})
	atCoordinator(func(c *brokertest.Client) error {
		beat := brokertest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](c, modern)
		modern.MemberEpoch = beat.MemberEpoch
		return kerr.ErrorForCode(beat.ErrorCode)
	})
	return func(c *brokertest.Client) error {
		beat := brokertest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](c, modern)
		if beat.ErrorCode == 0 && (beat.MemberEpoch != modern.MemberEpoch || len(beat.Assignment.Topics) != 1) {
			return fmt.Errorf("the member had epoch %d, and is told %+v", modern.MemberEpoch, beat)
		}
		return kerr.ErrorForCode(cmp.Or(beat.ErrorCode, brokertest.Ask[*kmsg.HeartbeatResponse](c, classic).ErrorCode))
	}
}

func TestGroupsOutliveAFailoverAHandOverAndAPowerCut(t *testing.T) {
	t.Parallel()
	c, atCoordinator := startCluster(t)
	atCoordinator(commits(1))
	undisturbed := enrol(atCoordinator)

	deposed := c.Route(coordinator.Offsets.Name, seat).Leader
	c.Isolate(deposed, true)
	atCoordinator(isAt(t, 1))
	atCoordinator(commits(2))
	if got, err := committed(c.Nodes[deposed].Dial()); !errors.Is(err, kerr.NotCoordinator) {
		t.Fatalf("the deposed coordinator gave %+v, %v", got, err)
	}
	atCoordinator(undisturbed)
	c.Isolate(deposed, false)
	c.AwaitHealthy(3)

	// No shard has one replica, so the partition goes to a new one.
	client := c.Any().Dial()
	must(t, client.Reassign(coordinator.Offsets.Name, seat, deposed))
	offset := int64(2)
	brokertest.Eventually(t, "the partition has moved", func() bool {
		atCoordinator(isAt(t, offset))
		offset++
		atCoordinator(commits(offset))
		return len(client.Moving()) == 0 && slices.Equal(client.Partitions(coordinator.Offsets.Name)[seat].Replicas, []int32{deposed})
	})
	atCoordinator(undisturbed)

	atCoordinator(commits(1000))
	c.Crash(c.IDs()...)
	c.Start(c.IDs()...)
	atCoordinator(isAt(t, 1000))
	atCoordinator(undisturbed)
}

func startNode(t *testing.T, config broker.Config) (*brokertest.Node, *brokertest.Client) {
	t.Helper()
	n := brokertest.Start(t, config)
	c := n.Dial()
	awaitCoordinator(t, c)
	return n, c
}

// on is atCoordinator for a lone node.
func on(t *testing.T, c *brokertest.Client) func(func(*brokertest.Client) error) {
	return func(try func(*brokertest.Client) error) {
		t.Helper()
		var err error
		brokertest.Eventually(t, "the coordinator answers", func() bool { err = try(c); return !kerr.IsRetriable(err) })
		must(t, err)
	}
}

func TestOffsetsComeBackFromTheBucketAndMembersJoinAgain(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	n, c := startNode(t, brokertest.OriginConfig(bucket))
	c.Create(topic, 1)
	c.Produce(topic, 0, "0", "1", "2", "3", "4", "5")
	undisturbed := enrol(on(t, c))
	on(t, c)(commits(5))
	n.AwaitArchived()
	_ = n.Abandon()
	config := brokertest.OriginConfig(bucket)
	config.Restore = true
	_, c = startNode(t, config)
	on(t, c)(isAt(t, 5))
	if err := undisturbed(c); !errors.Is(err, kerr.UnknownMemberID) {
		t.Fatalf("a member from before the restore got %v", err)
	}
	on(t, c)(enrol(on(t, c)))
}

func TestAReadReplicaHasGroupsOfItsOwnForFollowedTopics(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, writer := startNode(t, brokertest.OriginConfig(bucket))
	writer.Create(topic, 1)
	writer.Produce(topic, 0, "one", "two")
	on(t, writer)(commits(1))
	origin.AwaitArchived()
	config := brokertest.ReplicaConfig(bucket)
	replica, c := startNode(t, config)
	r := newReader(t, replica.Info().Kafka, kgo.ServerSideBalancer())
	if got := r.read(t, 2); fmt.Sprint(got) != "[one two]" {
		t.Errorf("got %v", got)
	}
	r.Close()
	on(t, c)(commits(2))
	replica.Shutdown()
	_, c = startNode(t, config)
	on(t, c)(isAt(t, 2))
	on(t, writer)(isAt(t, 1))
}

func TestTheInternalTopicShowsCommitsAndTheirRemovalWithTheTopic(t *testing.T) {
	t.Parallel()
	_, c := startNode(t, brokertest.Config())
	c.Create(topic, 1)
	on(t, c)(commits(5))
	c.Delete(topic)
	var records []batchtest.Record
	brokertest.Eventually(t, "the offset has a tombstone", func() bool {
		records, _, _ = c.TryFetch(coordinator.Offsets.Name, seat, 0)
		return len(records) == 2
	})
	var key kmsg.OffsetCommitKey
	var value kmsg.OffsetCommitValue
	must(t, errors.Join(key.ReadFrom([]byte(records[0].Key)), value.ReadFrom([]byte(records[0].Value))))
	if key != (kmsg.OffsetCommitKey{Version: 1, Group: groupID, Topic: topic}) || value.Offset != 5 || records[1].Key != records[0].Key || records[1].Value != "" {
		t.Errorf("got %+v and %+v, then %+v", key, value, records[1])
	}
	c.Create(topic, 1)
	on(t, c)(isAt(t, -1))
}

func TestAnOffsetInATransactionStaysPendingThroughAPowerCut(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 1, nil)
	c := cluster.Any().Dial()
	c.Create(topic, 1)
	awaitCoordinator(t, c)
	var producer *kmsg.InitProducerIDResponse
	on(t, c)(func(c *brokertest.Client) error {
		brokertest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: 1, CoordinatorKey: "job"})
		producer = brokertest.Ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{TransactionalID: new("job"), TransactionTimeoutMillis: 600_000})
		return kerr.ErrorForCode(producer.ErrorCode)
	})
	send := func(version int16) func(*brokertest.Client) error {
		return func(c *brokertest.Client) error {
			return kerr.ErrorForCode(brokertest.Ask[*kmsg.TxnOffsetCommitResponse](c, &kmsg.TxnOffsetCommitRequest{
				Version: version, TransactionalID: "job", Group: groupID, ProducerID: producer.ProducerID, Generation: -1,
				Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 9, LeaderEpoch: 7, Metadata: new("note")}}}},
			}).Topics[0].Partitions[0].ErrorCode)
		}
	}
	isRefused := func(try func(*brokertest.Client) error, want error) {
		t.Helper()
		on(t, c)(func(c *brokertest.Client) error {
			if err := try(c); !errors.Is(err, want) {
				return cmp.Or(err, fmt.Errorf("no error, want %s", want.Error()))
			}
			return nil
		})
	}
	// Older versions must add the partition first.
	isRefused(send(3), kerr.InvalidTxnState)
	isRefused(send(4), kerr.TransactionAbortable)
	on(t, c)(send(5))
	cluster.Crash(0)
	cluster.Start(0)
	c = cluster.Any().Dial()
	isRefused(isAt(t, 9), kerr.UnstableOffsetCommit)
	on(t, c)(func(c *brokertest.Client) error {
		req := &kmsg.EndTxnRequest{Version: 5, TransactionalID: "job", ProducerID: producer.ProducerID, Commit: true}
		return kerr.ErrorForCode(brokertest.Ask[*kmsg.EndTxnResponse](c, req).ErrorCode)
	})
	on(t, c)(isAt(t, 9))
	isRefused(send(5), kerr.InvalidProducerEpoch)
}
