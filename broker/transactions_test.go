package broker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/shadowindex"
)

// transactor sends raw requests for one transactional ID, to partition 0 of topics.
type transactor struct {
	t       *testing.T
	cluster *brokertest.Cluster
	id      string
	// old is the protocol from before KIP-890.
	old       bool
	producer  int64
	epoch     int16
	sequences map[string]int32
}

func newTransactor(t *testing.T, c *brokertest.Cluster, id string, old bool) *transactor {
	x := &transactor{t: t, cluster: c, id: id, old: old}
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: id, CoordinatorType: 1}
	brokertest.Eventually(t, "there is a coordinator", func() bool {
		return brokertest.Ask[*kmsg.FindCoordinatorResponse](c.Any().Dial(), find).ErrorCode == 0
	})
	x.expect(nil, x.atCoordinator(func(c *brokertest.Client) int16 {
		req := &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &id, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
		resp := brokertest.Ask[*kmsg.InitProducerIDResponse](c, req)
		x.producer, x.epoch, x.sequences = resp.ProducerID, resp.ProducerEpoch, map[string]int32{}
		return resp.ErrorCode
	}))
	return x
}

func (x *transactor) expect(want, got error) {
	x.t.Helper()
	if !errors.Is(got, want) {
		x.t.Fatalf("%s got %v, want %v", x.id, got, want)
	}
}

// at returns the first answer that a client would not retry.
func (x *transactor) at(topic string, partition int32, send func(*brokertest.Client) int16) (final error) {
	x.cluster.AtLeader(topic, partition, func(c *brokertest.Client) error {
		if final = kerr.ErrorForCode(send(c)); kerr.IsRetriable(final) || errors.Is(final, kerr.ConcurrentTransactions) {
			return kerr.NotCoordinator
		}
		return nil
	})
	return final
}

func (x *transactor) atCoordinator(send func(*brokertest.Client) int16) error {
	return x.at(coordinator.Transactions.Name, coordinator.PartitionOf(x.id), send)
}

func (x *transactor) add(topic string) error {
	req := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch}
	req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}}
	return x.atCoordinator(func(c *brokertest.Client) int16 {
		return brokertest.Ask[*kmsg.AddPartitionsToTxnResponse](c, req).Topics[0].Partitions[0].ErrorCode
	})
}

func (x *transactor) produce(topic, key, value string) error {
	records := []batchtest.Record{{Time: time.Now().UnixMilli(), Key: key, Value: value}}
	req := brokertest.ProduceRequest(topic, 0, batchtest.Build(records, batchtest.Producer(x.producer, x.epoch, x.sequences[topic]), batchtest.Transactional))
	if req.TransactionID = &x.id; x.old {
		req.Version = 9
	}
	err := x.at(topic, 0, func(c *brokertest.Client) int16 {
		return brokertest.Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].ErrorCode
	})
	if err == nil {
		x.sequences[topic]++
	}
	return err
}

func (x *transactor) write(topic, key, value string) {
	x.t.Helper()
	if x.old {
		x.expect(nil, x.add(topic))
	}
	x.expect(nil, x.produce(topic, key, value))
}

func (x *transactor) tryEnd(commit bool) error {
	req := &kmsg.EndTxnRequest{Version: 5, TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Commit: commit}
	if x.old {
		req.Version = 3
	}
	return x.atCoordinator(func(c *brokertest.Client) int16 {
		resp := brokertest.Ask[*kmsg.EndTxnResponse](c, req)
		if resp.ErrorCode == 0 && !x.old {
			x.producer, x.epoch, x.sequences = resp.ProducerID, resp.ProducerEpoch, map[string]int32{}
		}
		return resp.ErrorCode
	})
}

func (x *transactor) end(commit bool) { x.t.Helper(); x.expect(nil, x.tryEnd(commit)) }

// readCommitted reads up to the stable offset in small fetches, with franz-go's filter.
func readCommitted(c *brokertest.Client, topic string) (records []*kgo.Record, open bool, _ error) {
	for offset, deadline := int64(0), time.Now().Add(brokertest.Patience); time.Now().Before(deadline); {
		req := brokertest.FetchRequest(topic, 0, offset)
		req.IsolationLevel, req.Topics[0].Partitions[0].PartitionMaxBytes = 1, 700
		part := &brokertest.Ask[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
		opts := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}
		got, next := kgo.ProcessFetchPartition(opts, part, kgo.DefaultDecompressor(), nil)
		if records, offset = append(records, got.Records...), next; got.Err != nil || offset >= part.LastStableOffset {
			return records, part.LastStableOffset < part.HighWatermark, got.Err
		}
	}
	return nil, false, errors.New("the consumer is stuck")
}

// awaitCommitted fails at once if it reads anything but the beginning of what is wanted.
func awaitCommitted(t *testing.T, dial func() *brokertest.Client, topic string, wantOpen bool, want ...string) {
	t.Helper()
	brokertest.Eventually(t, fmt.Sprintf("%s has %.200q committed", topic, want), func() bool {
		c := dial()
		defer func() { _ = c.Close() }()
		records, open, err := readCommitted(c, topic)
		for i, r := range records {
			if i >= len(want) || string(r.Value) != want[i] {
				t.Fatalf("%s has %q at offset %d, as its record number %d", topic, r.Value, r.Offset, i)
			}
		}
		return err == nil && len(records) == len(want) && open == wantOpen
	})
}

func leaderOf(c *brokertest.Cluster, topic string) func() *brokertest.Client {
	return func() *brokertest.Client { return c.Nodes[c.Route(topic, 0).Leader].Dial() }
}

func transactionalCluster(t *testing.T, nodes int, edit func(*broker.Config)) *brokertest.Cluster {
	t.Parallel()
	c := brokertest.StartCluster(t, nodes, func(_ int32, config *broker.Config) {
		if edit != nil {
			edit(config)
		}
	})
	c.Create(topic, 1)
	return c
}

func TestAbortedTransactionAcrossTheTiersStaysHiddenOnAReplicaAndAfterARestore(t *testing.T) {
	c := transactionalCluster(t, 1, nil)
	x, y, leader := newTransactor(t, c, "x", false), newTransactor(t, c, "y", true), leaderOf(c, topic)
	y.write(topic, "", "before")
	y.end(true)
	x.write(topic, "", "aborted, and cold")
	want := []string{"before"}
	for leader().ListOffset(topic, 0, earliestLocal).Offset < 4 {
		want = append(want, fmt.Sprintf("%50000d", len(want)))
		y.write(topic, "", want[len(want)-1])
	}
	y.end(true)
	replica := brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket))
	awaitCommitted(t, leader, topic, true, "before")
	awaitCommitted(t, replica.Dial, topic, true, "before")
	x.write(topic, "", "aborted, and hot")
	x.end(false)
	awaitCommitted(t, leader, topic, false, want...)
	awaitCommitted(t, replica.Dial, topic, false, want...)

	x.write(topic, "", "open at the restore")
	c.Shutdown(0)
	c.Restore(1)
	awaitCommitted(t, leader, topic, false, want...)
	x.expect(kerr.ProducerFenced, x.tryEnd(true))
	x = newTransactor(t, c, "x", false)
	x.write(topic, "", "after")
	x.end(true)
	awaitCommitted(t, leader, topic, false, append(want, "after")...)
}

func TestAbortedTransactionsComeSortedByTheirFirstOffset(t *testing.T) {
	c := transactionalCluster(t, 1, nil)
	outer, inner, client := newTransactor(t, c, "outer", false), newTransactor(t, c, "inner", false), c.Any().Dial()
	outer.write(topic, "", "first")
	inner.write(topic, "", "second")
	inner.end(false)
	awaitEnd(t, client, 3)
	outer.end(false)
	awaitEnd(t, client, 4)
	req := brokertest.FetchRequest(topic, 0, 0)
	req.IsolationLevel = 1
	got := brokertest.Ask[*kmsg.FetchResponse](client, req).Topics[0].Partitions[0].AbortedTransactions
	if len(got) != 2 || got[0].ProducerID != outer.producer || got[0].FirstOffset != 0 || got[1].ProducerID != inner.producer || got[1].FirstOffset != 1 {
		t.Fatalf("got %+v", got)
	}
}

func TestLateBatchCannotOpenATransaction(t *testing.T) {
	c := transactionalCluster(t, 1, nil)
	old, current := newTransactor(t, c, "old", true), newTransactor(t, c, "current", false)
	old.expect(kerr.InvalidTxnState, old.produce(topic, "", "never added"))
	old.expect(nil, old.add(topic))
	old.end(false)
	awaitEnd(t, c.Any().Dial(), 1)
	old.expect(kerr.InvalidTxnState, old.produce(topic, "", "late"))

	current.write(topic, "", "first")
	delayed := *current
	current.end(true)
	current.write(topic, "", "second")
	delayed.expect(kerr.InvalidProducerEpoch, delayed.produce(topic, "", "late"))
	delayed.expect(kerr.ProducerFenced, delayed.tryEnd(true))
	awaitCommitted(t, leaderOf(c, topic), topic, true, "first")
}

func TestAnsweredCommitSurvivesPowerLossBeforeItsMarkers(t *testing.T) {
	c := transactionalCluster(t, 3, nil)
	x := newTransactor(t, c, "x", false)
	// This topic's only replica is away, so it cannot get its marker.
	away := (c.Route(coordinator.Transactions.Name, coordinator.PartitionOf(x.id)).Leader + 1) % 3
	lone := kmsg.CreateTopicsRequestTopic{Topic: "lone", NumPartitions: -1, ReplicationFactor: -1}
	lone.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{away}}}
	brokertest.Ask[*kmsg.CreateTopicsResponse](c.Any().Dial(), &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{lone}})
	x.write(topic, "", "debit")
	x.write(lone.Topic, "", "credit")
	retry := *x
	c.Crash(away)
	x.end(true)
	c.Crash((away+1)%3, (away+2)%3)
	c.Start(c.IDs()...)
	awaitCommitted(t, leaderOf(c, topic), topic, false, "debit")
	awaitCommitted(t, leaderOf(c, lone.Topic), lone.Topic, false, "credit")
	retry.expect(kerr.InvalidTxnState, retry.tryEnd(false))
	if retry.end(true); retry.epoch != x.epoch {
		t.Fatalf("the retry got epoch %d, and the first try %d", retry.epoch, x.epoch)
	}
}

func TestTransactionGoesOnThroughHandOversAndATopicsDeletion(t *testing.T) {
	c := transactionalCluster(t, 3, nil)
	x, y, admin := newTransactor(t, c, "x", false), newTransactor(t, c, "y", true), c.Any().Dial()
	admin.Create("doomed", 1)
	y.write(topic, "", "aborted")
	y.end(false)
	x.write(topic, "", "one")
	x.write("doomed", "", "gone")
	admin.Delete("doomed")
	x.expect(nil, errors.Join(admin.Reassign(topic, 0, 1), admin.Reassign(coordinator.Transactions.Name, coordinator.PartitionOf(x.id), 2)))
	brokertest.Eventually(t, "both have moved", func() bool { return len(admin.Moving()) == 0 })
	awaitCommitted(t, leaderOf(c, topic), topic, true)
	x.write(topic, "", "two")
	x.end(true)
	x.write(topic, "", "three")
	x.end(true)
	awaitCommitted(t, leaderOf(c, topic), topic, false, "one", "two", "three")
}

func TestAbortedTransactionsLeaveMemoryAndThenTheBucket(t *testing.T) {
	c := transactionalCluster(t, 1, func(config *broker.Config) { config.Upkeep.Grace = 200 * time.Millisecond })
	x := newTransactor(t, c, "x", false)
	var want []string
	for i := range shadowindex.AbortsPerPage + 20 {
		x.write(topic, "", "aborted")
		if x.end(false); i%50 == 0 {
			want = append(want, fmt.Sprint(i))
			x.write(topic, "", fmt.Sprint(i))
			x.end(true)
		}
	}
	brokertest.Eventually(t, "there is a page", func() bool { return len(holding(c.Store, "/", "SLAB")) == 1 })
	awaitCommitted(t, brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket)).Dial, topic, false, want...)
	awaitCommitted(t, leaderOf(c, topic), topic, false, want...)
	x.expect(nil, deleteRecords(c.Any().Dial(), topic, 0, latest))
	brokertest.Eventually(t, "the page is deleted", func() bool { return len(holding(c.Store, "/", "SLAB")) == 0 })
}

func TestCompactionKeepsTheLastCommittedValueOfEachKey(t *testing.T) {
	const compacted, seed = "compacted", 1
	c := transactionalCluster(t, 1, brokertest.Eager)
	c.Create(compacted, 1, "cleanup.policy", "compact", "segment.ms", "1", "min.cleanable.dirty.ratio", "0")
	writers := []*transactor{newTransactor(t, c, "x", false), newTransactor(t, c, "y", true), newTransactor(t, c, "z", false)}
	random, leader := rand.New(rand.NewPCG(seed, 0)), leaderOf(c, compacted)()
	committed, pending, wasCommitted := map[string]string{}, map[*transactor]map[string]string{}, map[string]bool{}
	end := func(x *transactor, commit bool) {
		for key, value := range pending[x] {
			if commit {
				committed[key], wasCommitted[value] = value, true
			}
		}
		x.end(commit)
		delete(pending, x)
	}
	read := func() (newest map[string]string, count int, open bool) {
		records, open, err := readCommitted(leader, compacted)
		writers[0].expect(nil, err)
		newest = map[string]string{}
		for _, r := range records {
			if newest[string(r.Key)] = string(r.Value); !wasCommitted[string(r.Value)] {
				t.Fatalf("seed %d: offset %d has %q, which was never committed", seed, r.Offset, r.Value)
			}
		}
		return newest, len(records), open
	}
	for step := range 600 {
		x := writers[random.IntN(len(writers))]
		key := fmt.Sprint(x.id, random.IntN(4))
		if _, written := pending[x][key]; written || pending[x] != nil && random.IntN(3) == 0 {
			end(x, random.IntN(2) == 0)
		} else {
			if pending[x] == nil {
				pending[x] = map[string]string{}
			}
			pending[x][key] = fmt.Sprint(step)
			x.write(compacted, key, fmt.Sprint(step))
		}
		if step%20 == 0 {
			c.Any().AwaitArchived()
			read()
		}
	}
	for x := range pending {
		end(x, false)
	}
	// An open transaction holds compaction back, and must not cost its key the committed value.
	brokertest.Eventually(t, "every marker is written", func() bool { _, _, open := read(); return !open })
	writers[0].write(compacted, "x0", "open")
	brokertest.Eventually(t, "only one value of each key is left", func() bool {
		newest, count, _ := read()
		if fmt.Sprint(newest) != fmt.Sprint(committed) {
			t.Fatalf("seed %d: read %v, want %v", seed, newest, committed)
		}
		all, _, err := scan(leader, compacted, 0)
		return err == nil && count == len(committed) && len(all) <= count+2 // the open record, and the marker before it
	})
}

func TestHangingTransactionCanBeFoundAndAbortedByHand(t *testing.T) {
	c := transactionalCluster(t, 1, nil)
	x, admin := newTransactor(t, c, "x", false), c.Any().Dial()
	admin.Produce(topic, 0, "plain")
	x.write(topic, "", "hanging")

	listed := brokertest.Ask[*kmsg.ListTransactionsResponse](admin, &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, StateFilters: []string{"Ongoing"}})
	state := brokertest.Ask[*kmsg.DescribeTransactionsResponse](admin, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}).TransactionStates[0]
	if len(listed.TransactionStates) != 1 || state.State != "Ongoing" || state.ProducerID != x.producer || len(state.Topics) != 1 || state.Topics[0].Topic != topic {
		t.Fatalf("listed %+v, and described %+v", listed, state)
	}
	describe := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	found := brokertest.Ask[*kmsg.DescribeProducersResponse](admin, describe).Topics[0].Partitions[0].ActiveProducers
	committedEnd := &kmsg.ListOffsetsRequest{Version: 2, IsolationLevel: 1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: latest}}},
	}}
	if end := brokertest.Ask[*kmsg.ListOffsetsResponse](admin, committedEnd).Topics[0].Partitions[0].Offset; len(found) != 1 || found[0].CurrentTxnStartOffset != 1 || end != 1 {
		t.Fatalf("the producers are %+v, and what is committed ends at %d", found, end)
	}
	mark := func(commit bool) error {
		marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: x.producer, ProducerEpoch: x.epoch, Committed: commit}
		marker.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{0}}}
		resp := brokertest.Ask[*kmsg.WriteTxnMarkersResponse](admin, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}})
		return kerr.ErrorForCode(resp.Markers[0].Topics[0].Partitions[0].ErrorCode)
	}
	x.expect(kerr.InvalidRequest, mark(true))
	x.expect(nil, mark(false))
	awaitCommitted(t, leaderOf(c, topic), topic, false, "plain")
}
