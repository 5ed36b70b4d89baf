package transform_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/archiver/backup"
	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/internal/sandbox"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

// expectDerived compares "out" with what "in" holds, which a fault may have cut short or given a record twice.
func (r rig) expectDerived(partitions int) {
	r.t.Helper()
	inputs := r.read("in")
	r.awaitIdle(partitions)
	for partition := range int32(partitions) {
		r.expect("out", partition, capitals(values(inputs[partition]))...)
	}
}

// load writes to every partition until it is stopped.
func (r rig) load(partitions int32) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	client, done := r.client(kgo.ProducerLinger(0)), make(chan struct{})
	go func() {
		defer close(done)
		for i := int32(0); ctx.Err() == nil; i++ {
			client.TryProduce(ctx, &kgo.Record{Topic: "in", Partition: i % partitions, Value: fmt.Append(nil, "v", time.Now().UnixNano())}, nil)
			time.Sleep(time.Millisecond)
		}
	}()
	return func() {
		cancel()
		<-done
		client.Close()
	}
}

func (r rig) awaitMore() {
	r.t.Helper()
	before := len(r.read("out")[0])
	brokertest.Eventually(r.t, "the transform goes on", func() bool { return len(r.read("out")[0]) > before+20 })
}

func TestEachResultIsThereOnceThroughCrashesIsolationAndMoves(t *testing.T) {
	r := start(t, 3, 4, nil)
	r.deploy(derived(upper))
	stop := r.load(4)
	r.awaitMore()

	leader := r.Route("in", 0).Leader
	r.Isolate(leader, true)
	r.Route("in", 0)
	r.Isolate(leader, false)
	r.awaitMore()

	if err := r.Any().Dial().Reassign("in", 0, leader); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "the partition has moved", func() bool { return slices.Equal(r.Route("in", 0).Replicas, []int32{leader}) })
	r.awaitMore()

	for _, down := range []func(){func() { r.Shutdown(leader) }, func() { r.Crash(leader) }} {
		down()
		r.Start(leader)
		r.awaitMore()
	}
	stop()
	r.AwaitHealthy(3)
	for partition := range int32(4) {
		r.write(partition, "last")
	}
	r.expectDerived(4)
}

func TestARestoreGoesOnWithEachResultThereOnce(t *testing.T) {
	r := start(t, 1, 2, nil)
	r.deploy(derived(upper))
	for _, late := range []string{"", "shard-1/", "shard-2/"} {
		stop := r.load(2)
		r.awaitMore()
		r.Any().AwaitArchived()
		// One shard's records are lost, and the other's are not.
		r.Bucket.Intercept(func(_ context.Context, c remotetest.Call) error {
			if late != "" && c.Op == "create" && strings.Contains(c.Key, late) {
				return errors.New("the bucket is down")
			}
			return nil
		})
		r.awaitMore()
		r.Crash(0)
		stop()
		r.Bucket.Intercept(nil)
		r.Restore(1)
		r.write(0, "after")
		r.write(1, "after")
		r.expectDerived(2)
	}
}

func (r rig) archiveOnlyTheCatalog() {
	r.Bucket.Intercept(func(_ context.Context, c remotetest.Call) error {
		if c.Op == "create" && !strings.Contains(c.Key, "catalog") {
			return errors.New("the bucket is down")
		}
		return nil
	})
}

func (r rig) destroyAndRestore() {
	// This returns once the bucket has the catalog.
	if status, reply := r.Any().Call(http.MethodPut, "/config", `{"compatibility": "FULL"}`); status != http.StatusOK {
		r.t.Fatal(reply)
	}
	r.Crash(0)
	r.Bucket.Intercept(nil)
	r.Restore(1)
}

func TestASkipDoesNotOutliveTheResultsThatARestoreLoses(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(derived(upper))
	r.act("pause", "")
	r.write(0, "a", "b", "throw", "c")
	r.Shutdown(0)
	r.Start(0)
	r.archiveOnlyTheCatalog()
	r.act("resume", "")
	r.awaitStop(2, string(sandbox.Rejected))
	r.act("resume", `{"skip": true}`)
	r.expect("out", 0, "A", "B", "C")
	r.destroyAndRestore()
	r.awaitStop(2, string(sandbox.Rejected))
	r.expect("out", 0, "A", "B")
}

func TestANodeStopsWhileItsTransformsLoop(t *testing.T) {
	r := start(t, 1, 1, nil)
	spec := derived(`function transform(r) { console.log("looping"); for (;;); }`)
	spec.Limits.Time = sandbox.MaxLimits.Time.Milliseconds()
	r.deploy(spec)
	r.write(0, "a")
	brokertest.Eventually(t, "it loops", func() bool { return strings.Contains(r.logs(), "looping") })
	r.Shutdown(0)
	r.Start(0)
	r.deploy(derived(upper))
	r.expect("out", 0, "A")
}

func TestAStartAmongRecordsThatARestoreLosesDoesNotHideTheirSuccessors(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.write(0, "kept")
	r.Any().AwaitArchived()
	r.archiveOnlyTheCatalog()
	r.write(0, "lost", "lost")
	spec := derived(upper)
	spec.From = "end"
	r.deploy(spec)
	r.destroyAndRestore()
	r.write(0, "a", "b", "c")
	r.expect("out", 0, "A", "B", "C")
}

func TestAReplicaRunsOnlyItsOwnTransformsUntilItIsPromoted(t *testing.T) {
	origin := start(t, 1, 1, nil)
	origin.deploy(derived(upper))
	origin.write(0, "a")
	origin.expect("out", 0, "A")
	replica := rig{brokertest.StartCluster(t, 1, func(_ int32, c *broker.Config) {
		c.Follow = "s3://origin"
		brokertest.UseBuckets(c, map[string]remote.Store{"origin": origin.Bucket})
	}), t}
	replica.expect("out", 0, "A")
	spec := derived(upper)
	if status, reply := replica.Any().Call(http.MethodPut, "/v1/transforms/g", encode(spec)); status != http.StatusBadRequest || !strings.Contains(reply, "read-only") {
		t.Fatalf("got %d %s", status, reply)
	}
	spec.Outputs = []string{"local"}
	call[transform.Change](replica, http.MethodPut, "transforms/g", encode(spec))
	origin.write(0, "b")
	replica.expect("local", 0, "A", "B")
	origin.Shutdown(0)

	spec.Outputs = []string{"more"}
	replica.deploy(spec)
	if status, reply := replica.Any().Call(http.MethodPost, "/v1/replica/promote", ""); status != http.StatusConflict || !strings.Contains(reply, "for a transform") {
		t.Fatalf("with two transforms of one name: got %d %s", status, reply)
	}
	call[transform.Change](replica, http.MethodDelete, "transforms/f", "")
	if status, reply := replica.Any().Call(http.MethodPost, "/v1/replica/promote", ""); status != http.StatusOK || !strings.Contains(reply, "finished") {
		t.Fatal(reply)
	}
	<-replica.Nodes[0].Failed()
	_ = replica.Nodes[0].Abandon()
	replica.Start(0)
	replica.write(0, "c")
	replica.expect("out", 0, "A", "B", "C")
	replica.expect("local", 0, "A", "B", "C")
}

func TestATransformDoesNotReadAFollowedTopicThatTakesItsInputsName(t *testing.T) {
	r := besideOrigin(t)
	r.deploy(derived(upper))
	r.Any().Dial().Delete("in")
	if status, reply := r.Any().Call(http.MethodPost, "/v1/follows", farAsIn); status != http.StatusOK {
		t.Fatal(reply)
	}
	r.await("it waits", func(s transform.Status) bool { return strings.Contains(s.Trouble, "deploy the transform again") })
	r.expect("out", 0)
	r.deploy(derived(upper))
	r.expect("out", 0, "PLAIN")
}

const farAsIn = `{"topic": "far", "from": "s3://origin", "as": "in"}`

func besideOrigin(t *testing.T) rig {
	store, _ := brokertest.NewBucket()
	r := start(t, 1, 1, func(_ int32, c *broker.Config) { brokertest.UseBuckets(c, map[string]remote.Store{"origin": store}) })
	origin := brokertest.Start(t, brokertest.OriginConfig(store))
	origin.Dial().Create("far", 1)
	origin.Dial().Produce("far", 0, "plain")
	origin.Shutdown()
	return r
}

func TestACopyOfSomeTopicsKeepsOnlyTheTransformsThatHaveAllOfTheirs(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(derived(upper))
	call[transform.Change](r, http.MethodPut, "transforms/guard", encode(inline(upper)))
	r.Shutdown(0)
	copied, _ := brokertest.NewBucket()
	if _, err := backup.Copy(t.Context(), backup.Options{From: r.Bucket, To: copied, Filter: []string{"in"}, Progress: func(int64, int64) {}}); err != nil {
		t.Fatal(err)
	}
	restored := rig{brokertest.StartCluster(t, 1, func(_ int32, c *broker.Config) { brokertest.UseBucket(c, copied); c.Restore = true }), t}
	if all := call[admin.Transforms](restored, http.MethodGet, "transforms", "").Transforms; len(all) != 1 || all[0].Name != "guard" {
		t.Errorf("got %+v", all)
	}
}

func TestNoRecordGetsToTheBucketBeforeItsSchema(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Any().AwaitArchived()
	var uploads atomic.Int32
	r.Bucket.Intercept(func(_ context.Context, c remotetest.Call) error {
		if c.Op == "create" && strings.Contains(c.Key, "catalog") {
			return errors.New("the bucket is down")
		} else if c.Op == "create" && c.Done {
			uploads.Add(1)
		}
		return nil
	})
	if status, reply := r.Any().Call(http.MethodPost, "/subjects/in-value/versions", `{"schema": "\"int\""}`); status != http.StatusOK {
		t.Fatal(reply)
	}
	r.write(0, "\x00\x00\x00\x00\x01\x02")
	brokertest.Eventually(t, "its segment is uploaded", func() bool { return uploads.Load() > 0 })
	time.Sleep(200 * time.Millisecond) // for a manifest that must not come
	r.Crash(0)
	r.Bucket.Intercept(nil)
	r.Restore(1)
	if status, _ := r.Any().Call(http.MethodGet, "/schemas/ids/1", ""); status != http.StatusNotFound || len(r.read("in")[0]) > 0 {
		t.Errorf("the schema gives %d, and the topic has %d records", status, len(r.read("in")[0]))
	}
}
