package broker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/tiering"
)

const originURL = "s3://origin"

// readOnly fails the test at any write to a store.
func readOnly(t *testing.T, store remote.Store) *remotetest.Faulty {
	guarded := &remotetest.Faulty{Store: store}
	guarded.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Op == "create" || call.Op == "delete" {
			t.Errorf("%s of %s in a bucket that is only to be read", call.Op, call.Key)
		}
		return nil
	})
	return guarded
}

// replicaCluster follows a store, and has a bucket of its own.
func replicaCluster(t *testing.T, nodes int, origin remote.Store, edit func(*broker.Config)) *brokertest.Cluster {
	t.Helper()
	return brokertest.StartCluster(t, nodes, func(_ int32, config *broker.Config) {
		config.Follow = originURL
		if brokertest.UseBuckets(config, map[string]remote.Store{"origin": origin}); edit != nil {
			edit(config)
		}
	})
}

// expectReply checks the status, and that the body has these words.
func expectReply(t *testing.T, n *brokertest.Node, method, path, body string, want int, words ...string) {
	t.Helper()
	status, reply := n.Call(method, path, body)
	if status != want || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(reply, word) }) {
		t.Fatalf("%s %s %.200s gave %d %s, want %d with %q", method, path, body, status, reply, want, words)
	}
}

func get[T admin.Replica | admin.Offsets](t *testing.T, n *brokertest.Node, path string) (reply T) {
	t.Helper()
	if _, body := n.Call(http.MethodGet, path, ""); json.Unmarshal([]byte(body), &reply) != nil {
		t.Fatalf("%s gave %s", path, body)
	}
	return reply
}

// awaitValues waits until a cluster serves just these values in partition 0.
func awaitValues(t *testing.T, c *brokertest.Cluster, topic string, want ...string) {
	t.Helper()
	brokertest.Eventually(t, fmt.Sprintf("%s holds %.200q", topic, want), func() bool {
		client := leaderOf(c, topic)()
		defer func() { _ = client.Close() }()
		records, _, err := scan(client, topic, 0)
		return err == nil && slices.EqualFunc(records, want, func(r batchtest.Record, value string) bool { return r.Value == value })
	})
}

func TestReplicaServesOnlyTheTopicsOfItsFilterAndDialsNobody(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	client := brokertest.Start(t, brokertest.OriginConfig(bucket)).Dial()
	c := replicaCluster(t, 1, readOnly(t, bucket), func(c *broker.Config) {
		c.FollowTopics, c.Seeds = []string{"orders", "logs-*"}, nil
		c.Dial = func(_ context.Context, address string) (net.Conn, error) {
			t.Errorf("the replica dialled %s", address)
			return nil, remotetest.ErrDown
		}
	})
	for _, name := range []string{"orders-old", "logs", "orders", "logs-web"} {
		client.Create(name, 1)
		client.Produce(name, 0, name)
	}
	awaitValues(t, c, "orders", "orders")
	awaitValues(t, c, "logs-web", "logs-web")
	if status := get[admin.Replica](t, c.Any(), "/v1/replica"); status.Origins[0].Topics != 2 {
		t.Fatalf("got %+v", status)
	}
}

func TestSingleTopicsAreFollowedFromSeveralOriginsUnderNamesOfTheirOwn(t *testing.T) {
	t.Parallel()
	stores, origins := map[string]remote.Store{}, map[string]*brokertest.Cluster{}
	for _, region := range []string{"eu", "us"} {
		origin := brokertest.StartCluster(t, 1, nil)
		origin.Create(topic, 1)
		origin.Any().Dial().Produce(topic, 0, region)
		origin.Any().AwaitArchived()
		stores[region], origins[region] = readOnly(t, origin.Bucket), origin
	}
	stores["empty"], _ = brokertest.NewBucket()
	c := brokertest.StartCluster(t, 3, func(_ int32, config *broker.Config) { brokertest.UseBuckets(config, stores) })
	c.Create("mine", 1)
	follow := func(body string, status int, words ...string) {
		t.Helper()
		expectReply(t, c.Nodes[1], http.MethodPost, "/v1/follows", body, status, words...)
	}
	follow(`{"topic":"events","from":"s3://eu"}`, http.StatusOK)
	follow(`{"topic":"events","from":"s3://eu/"}`, http.StatusOK)
	follow(`{"topic":"events","from":"s3://us"}`, http.StatusConflict, "--as")
	follow(`{"topic":"events","from":"s3://us","as":"mine"}`, http.StatusConflict, "--as")
	follow(`{"topic":"events","from":"s3://eu","as":"twice"}`, http.StatusConflict, "already serves")
	follow(`{"topic":"absent","from":"s3://us"}`, http.StatusBadRequest, "has no topic")
	follow(`{"topic":"events","from":"s3://empty","as":"x"}`, http.StatusBadRequest, "holds no cluster")
	follow(`{"topic":"events","from":"s3://key:secret@us"}`, http.StatusBadRequest, "password")
	follow(`{"topic":"events","from":"s3://us","as":"a/b"}`, http.StatusBadRequest)
	follow(`{"topic":"events","from":"s3://us","as":"__consumer_offsets"}`, http.StatusBadRequest, "reserved")
	follow(`{"topik":"`+strings.Repeat("x", 20<<10)+`"}`, http.StatusBadRequest, "16 KiB")
	follow(`{"topic":"events","from":"s3://us","as":"events-us"}`, http.StatusOK)
	awaitValues(t, c, topic, "eu")
	awaitValues(t, c, "events-us", "us")
	if _, err := leaderOf(c, "events-us")().TryProduce("events-us", 0, batchtest.Build(batchtest.Values(1, "v"))); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("producing gave %v", err)
	}

	commitOffset(origins["us"], "theirs", topic, 1)
	commitOffset(c, "ours", "events-us", 1)
	brokertest.Eventually(t, "the origin's offset is shown", func() bool {
		offsets := get[admin.Offsets](t, c.Any(), "/v1/replica/offsets").Offsets
		return len(offsets) == 1 && offsets[0] == admin.Offset{Group: "theirs", Topic: "events-us", Offset: 1, End: 1, Committed: offsets[0].Committed}
	})
	if offsets := get[admin.Offsets](t, c.Any(), "/v1/replica/offsets?group=ours").Offsets; len(offsets) > 0 {
		t.Errorf("got %+v", offsets)
	}

	// The name is followed, and not one topic of that name.
	eu := origins["eu"].Any().Dial()
	eu.Delete(topic)
	brokertest.Eventually(t, "the topic is gone", func() bool { return len(c.Any().Dial().Partitions(topic)) == 0 })
	if err := c.Any().Dial().TryCreate(topic, 1); !errors.Is(err, kerr.TopicAlreadyExists) {
		t.Errorf("creating a followed name gave %v", err)
	}
	eu.Create(topic, 1)
	eu.Produce(topic, 0, "again")
	awaitValues(t, c, topic, "again")

	expectReply(t, c.Any(), http.MethodDelete, "/v1/follows/mine", "", http.StatusNotFound)
	expectReply(t, c.Any(), http.MethodDelete, "/v1/follows/events", "", http.StatusOK)
	c.Create(topic, 1)
	for _, id := range c.IDs() {
		c.Shutdown(id)
	}
	c.Restore(1)
	awaitValues(t, c, "events-us", "us")
	expectOffset(t, c, "ours", "events-us", 1)
}

// rangeCounter adds up the bytes that ranges ask for, by key.
type rangeCounter struct {
	remote.Store
	mu    sync.Mutex
	bytes map[string]int64
}

func (r *rangeCounter) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	r.mu.Lock()
	r.bytes[key] += n
	r.mu.Unlock()
	return r.Store.Range(ctx, key, off, n)
}

func TestHydrationCopiesASegmentOnceForAllNodesAndDropsItWithTheOrigin(t *testing.T) {
	t.Parallel()
	bucket, objects := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.Upkeep.Grace, config.Upkeep.SettleSize = 500*time.Millisecond, 1<<10
	origin, writer, want := started(t, config, 4, 20_000)
	writer.Create("unread", 1)
	writer.Produce("unread", 0, strings.Repeat("never asked for", 1000))
	origin.Shutdown()
	counted := &rangeCounter{Store: readOnly(t, bucket), bytes: map[string]int64{}}
	c := replicaCluster(t, 3, counted, func(c *broker.Config) { c.Hydrate, c.CacheSize = true, 0 })
	c.AwaitHealthy(3)
	var reading sync.WaitGroup
	for _, n := range c.Nodes {
		reading.Go(func() {
			if got, err := n.Dial().TryReadAll(topic, 0); err != nil || !slices.Equal(got, want) {
				t.Errorf("got %d records, %v", len(got), err)
			}
		})
	}
	reading.Wait()
	counted.mu.Lock()
	for key, asked := range counted.bytes {
		// Beside the copy there are only probes of a byte or two.
		if data, _ := vfs.ReadFile(objects, "/"+key); asked > int64(len(data))+20 {
			t.Errorf("%d bytes were read of %s, which has %d", asked, key, len(data))
		}
	}
	counted.mu.Unlock()
	copies := files(c.Store, "/copies", "")
	if len(copies) == 0 || len(holding(c.Store, "/", "never asked for")) > 0 {
		t.Fatalf("the copies are %v", copies)
	}

	// A node with empty caches gets past a damaged copy.
	c.Store.Damage(copies[0], func(b []byte) []byte { b[len(b)/2] ^= 1; return b })
	c.Shutdown(2)
	c.Start(2)
	expectLog(t, c.Nodes[2], want)

	brokertest.Start(t, config).Dial().Delete(topic)
	brokertest.Eventually(t, "the copies are dropped", func() bool { return len(files(c.Store, "/copies", "")) == 0 })
}

func TestCopiesWhoseDeletionWasMissedAreSweptAway(t *testing.T) {
	t.Parallel()
	bucket, objects := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.Upkeep.Grace, config.Upkeep.SettleSize = 100*time.Millisecond, 1<<10
	origin, writer, want := started(t, config, 2, 2000)
	writer.Create("stays", 1)
	writer.Produce("stays", 0, strings.Repeat("kept", 500))
	origin.AwaitArchived()
	c := replicaCluster(t, 1, readOnly(t, bucket), func(c *broker.Config) { c.Hydrate = true })
	awaitValues(t, c, topic, want...)
	awaitValues(t, c, "stays", strings.Repeat("kept", 500))
	c.Shutdown(0)
	writer.Delete(topic)
	brokertest.Eventually(t, "the origin has deleted it", func() bool {
		return len(holding(objects, "/", "xxxxxxxx")) == 0 && origin.Metric("shadowlog_garbage_objects") == 0
	})
	if err := c.Bucket.Create(t.Context(), "copies/notes.txt", []byte("a stranger's")); err != nil {
		t.Fatal(err)
	}
	c.Start(0)
	brokertest.Eventually(t, "the copies are dropped", func() bool { return len(holding(c.Store, "/copies", "xxxxxxxx")) == 0 })
	if left := files(c.Store, "/copies", ""); len(left) != 2 {
		t.Fatalf("what is left is %v", left)
	}
}

func TestReplicaOfABucketThatIsReplicatedInAnyOrderNeverGivesAWrongAnswer(t *testing.T) {
	t.Parallel()
	bucket, objects := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	brokertest.Eager(&config)
	config.Upkeep.Grace = time.Hour
	origin, writer, want := started(t, config, 0, 0)
	mirror, _ := brokertest.NewBucket()
	replicate := func(path string) {
		data, _ := vfs.ReadFile(objects, path)
		if err := mirror.Create(t.Context(), path[1:], data); err != nil && !errors.Is(err, remote.ErrExists) {
			t.Fatal(err)
		}
	}
	replicate(files(objects, "/incarnations", "")[0])
	reader := brokertest.Start(t, brokertest.ReplicaConfig(readOnly(t, mirror))).Dial()
	for round := range 2 {
		for range 20 {
			want = write(writer, want, 2, 300)
			origin.AwaitArchived()
		}
		if origin.Shutdown(); round == 0 {
			config = restoreConfig(bucket)
			origin = brokertest.Start(t, config)
			writer = origin.Dial()
		}
	}
	paths, got := files(objects, "/", ""), []string{}
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	brokertest.Eventually(t, "everything has been read", func() bool {
		if len(paths) > 0 {
			replicate(paths[0])
			paths = paths[1:]
		}
		records, _, err := reader.TryFetch(topic, 0, int64(len(got)))
		if err != nil && !errors.Is(err, kerr.KafkaStorageError) && !errors.Is(err, kerr.NotLeaderForPartition) && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			t.Fatalf("at offset %d a consumer would give up or rewind: %v", len(got), err)
		}
		for _, r := range records {
			if got = append(got, r.Value); r.Value != want[len(got)-1] {
				t.Fatalf("offset %d is wrong", len(got)-1)
			}
		}
		return len(got) == len(want)
	})
}

func TestStatusTellsAnIdleOriginFromOneThatIsBehindOrDeadOrOutOfReach(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, writer, _ := started(t, brokertest.OriginConfig(bucket), 3, 10)
	seen := &remotetest.Faulty{Store: bucket}
	replica := brokertest.Start(t, brokertest.ReplicaConfig(seen))
	await := func(state tiering.Activity, records uint64, lagging bool) {
		t.Helper()
		brokertest.Eventually(t, fmt.Sprint("the origin is ", state, " with ", records, " records to come"), func() bool {
			o := get[admin.Replica](t, replica, "/v1/replica").Origins[0]
			return o.State == state && o.LagRecords == records && (o.LagSeconds > 1) == lagging && (o.LagSeconds == 0) != lagging &&
				replica.Metric("shadowlog_replica_origin_state", o.Label, fmt.Sprintf("%q", state)) == 1 &&
				replica.Metric("shadowlog_replica_lag_records") == float64(records) && (replica.Metric("shadowlog_replica_lag_seconds") > 1) == lagging
		})
	}
	await(tiering.Idle, 0, false)
	stall(bucket, 1)
	writer.Produce(topic, 0, "a", "b", "c", "d")
	await(tiering.Active, 4, true)
	bucket.Intercept(nil)
	await(tiering.Idle, 0, false)
	_ = origin.Abandon()
	await(tiering.Silent, 0, true)
	seen.Down()
	await(tiering.Unreachable, 0, true)
}

func TestFlagsThatNeedAnotherAreRefusedAlone(t *testing.T) {
	for words, edit := range map[string]func(*broker.Config){
		"needs --restore":      func(c *broker.Config) { c.RestoreIncomplete = true },
		"needs --follow":       func(c *broker.Config) { c.FollowTopics = []string{"orders"} },
		"cannot match a topic": func(c *broker.Config) { c.Follow, c.FollowTopics = originURL, []string{"orders", "logs-[a-z]+"} },
	} {
		config := brokertest.Config()
		edit(&config)
		expectRefusal(t, config, words)
	}
}
