package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"shadowlog/archiver/backup"
	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func tryCopy(t *testing.T, from, to remote.Store, topics ...string) (backup.Summary, error) {
	var done, total int64
	summary, err := backup.Copy(t.Context(), backup.Options{From: readOnly(t, from), To: to, Filter: topics, Progress: func(d, of int64) { done, total = d, of }})
	if err == nil && done != total {
		t.Errorf("the progress ended at %d of %d", done, total)
	}
	return summary, err
}

func mustCopy(t *testing.T, from, to remote.Store, topics ...string) backup.Summary {
	t.Helper()
	summary, err := tryCopy(t, from, to, topics...)
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

// paged writes until the topic's index has a page.
func (k *kept) paged(t *testing.T, log []string) []string {
	before, _ := published(planOf(t, k.bucket).Cut, topic)
	brokertest.Eventually(t, "there is a new page", func() bool {
		for range 10 {
			log = write(k.Client, log, 1, 2100)
			k.AwaitArchived()
		}
		p, _ := published(planOf(t, k.bucket).Cut, topic)
		return p.Root != nil && (before.Root == nil || p.Root.End > before.Root.End)
	})
	return log
}

func TestCopyOfARunningClusterIsIncrementalAndServesADrill(t *testing.T) {
	k := startKept(t, nil)
	to, copied := brokertest.NewBucket()
	k.Create(topic, 1)
	k.Create("brief", 1)
	k.Produce("brief", 0, strings.Repeat("deleted later", 200))
	want := k.paged(t, nil)
	first := mustCopy(t, k.bucket, to)
	expectReplica(t, to, want)

	k.Delete("brief")
	want = k.paged(t, want)
	mustCopy(t, k.bucket, to)
	want = write(k.Client, want, 1, 2100)
	k.AwaitArchived()
	if last := mustCopy(t, k.bucket, to); last.Bytes > first.Bytes/4 || last.Topics != 1 || len(holding(copied, "/", "deleted later")) > 0 {
		t.Errorf("after %+v came %+v", first, last)
	}
	expectSound(t, to)
	// It has just what a first copy of it gets.
	fresh, again := brokertest.NewBucket()
	if mustCopy(t, to, fresh); len(files(again, "/", "")) != len(files(copied, "/", "")) {
		t.Errorf("it has %d objects, and needs %d", len(files(copied, "/", "")), len(files(again, "/", "")))
	}

	drill := brokertest.Start(t, restoreConfig(to))
	expectLog(t, drill, write(drill.Dial(), slices.Clone(want), 1, 5))
	expectLog(t, k.Node, write(k.Client, want, 2, 7))
	other, _, _ := deadOrigin(t)
	for name, to := range map[string]remote.Store{"restored from it": to, "holds cluster": other, "a cluster runs on it": k.bucket} {
		if _, err := tryCopy(t, fresh, to); !errors.Is(err, backup.ErrOccupied) || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want %q", err, name)
		}
	}
}

func TestCopyCutShortAtAnyWriteLeavesTheLastOneWholeAndGoesOn(t *testing.T) {
	t.Parallel()
	before, _, want := deadOrigin(t)
	after, _ := brokertest.NewBucket()
	mustCopy(t, before, after)
	origin := brokertest.Start(t, restoreConfig(after))
	origin.Dial().Create("other", 1)
	origin.Dial().Produce("other", 0, "new")
	more := write(origin.Dial(), slices.Clone(want), 1, 10)
	origin.Shutdown()
	for step, finished := int32(1), false; !finished; step++ {
		to, _ := brokertest.NewBucket()
		cutShort := func(from remote.Store) error {
			var calls atomic.Int32
			to.Intercept(func(_ context.Context, call remotetest.Call) error {
				if (call.Op == "create" || call.Op == "delete") && !call.Done && calls.Add(1) >= step {
					return remotetest.ErrDown
				}
				return nil
			})
			defer to.Intercept(nil)
			_, err := tryCopy(t, from, to)
			return err
		}
		if finished = cutShort(before) == nil; !finished {
			expectRefusal(t, restoreConfig(readOnly(t, to)), brokertest.BucketURL)
		}
		if done := mustCopy(t, before, to); !finished && done.Objects+done.Present != 7 {
			t.Fatalf("step %d: got %+v", step, done)
		}
		finished = cutShort(after) == nil && finished
		plan := planOf(t, to)
		events, _ := published(plan.Cut, topic)
		if other, _ := published(plan.Cut, "other"); events.End != int64(len(want))+other.End || (plan.Catalog.Named("other") != nil) != (other.End == 1) {
			t.Fatalf("step %d: the copy is half new", step)
		}
		if expectSound(t, to); step%2 == 0 {
			mustCopy(t, after, to)
			expectReplica(t, to, more)
			events.End = int64(len(more))
		}
		// What the interrupted copy has left must not pass for the new cluster's.
		drill := brokertest.Start(t, restoreConfig(to))
		log := write(drill.Dial(), slices.Clone(more[:events.End]), 1, 5)
		if epoch := drill.Dial().Partitions(topic)[0].LeaderEpoch; events.End > int64(len(want)) && epoch < 3<<19 {
			t.Fatalf("step %d: epoch %d is not above the source's second incarnation", step, epoch)
		}
		drill.Shutdown()
		expectReplica(t, to, log)
	}
}

func TestCopyTakesOnlyTheTopicsAskedForAndNoTornTransaction(t *testing.T) {
	c, transfer := spanning(t, 1, nil)
	_, credits := published(planOf(t, c.Bucket).Ends, "credits")
	stall(c.Bucket, credits)
	transfer("torn")
	brokertest.Eventually(t, "one half is published", func() bool { p, _ := published(planOf(t, c.Bucket).Ends, "debits"); return p.End == 4 })
	to, copied := brokertest.NewBucket()
	if _, err := tryCopy(t, c.Bucket, to, "debits", "credtis"); err == nil || !strings.Contains(err.Error(), "credtis") || len(files(copied, "/", "")) > 0 {
		t.Fatalf("a misspelt name gave %v", err)
	}
	mustCopy(t, c.Bucket, to, "*its")
	drill := brokertest.Start(t, restoreConfig(to))
	for _, name := range []string{"debits", "credits"} {
		awaitCommitted(t, drill.Dial, name, false, "first")
	}
	if len(drill.Dial().Partitions(topic)) > 0 {
		t.Error("a topic that was not asked for has been copied")
	}
}

func TestTopicIsRestoredFromACopyBesideItsOriginalAndOutlivesBoth(t *testing.T) {
	t.Parallel()
	copyOf, copied := brokertest.NewBucket()
	c := brokertest.StartCluster(t, 1, func(_ int32, config *broker.Config) {
		brokertest.Eager(config)
		brokertest.UseBuckets(config, map[string]remote.Store{"backup": readOnly(t, copyOf)})
	})
	k := &kept{Node: c.Any(), Client: c.Any().Dial(), bucket: c.Bucket}
	k.Create(topic, 2, "max.message.bytes", "9000")
	want := k.paged(t, nil)
	x := newTransactor(t, c, "x", false)
	x.write(topic, "", "aborted")
	x.end(false)
	x.write(topic, "", "committed")
	x.end(true)
	x.write(topic, "", "open")
	want = append(want, "committed")
	awaitPoint(t, c.Bucket)
	mustCopy(t, c.Bucket, copyOf)

	restore := func(as string, status int, words ...string) {
		t.Helper()
		expectReply(t, c.Any(), http.MethodPost, "/v1/topics/restore", fmt.Sprintf(`{"topic":"events","from":"s3://backup","as":%q}`, as), status, words...)
	}
	restore("", http.StatusConflict, "--as")
	expectReply(t, c.Any(), http.MethodPost, "/v1/topics/restore", `{"topic":"absent","from":"s3://backup"}`, http.StatusNotFound)
	restore("again", http.StatusOK, "total_bytes", `"finished":true`)
	produceAt(c, "again", "after")
	k.Delete(topic)

	p, _ := published(planOf(t, copyOf).Cut, topic)
	copied.Damage("/"+p.Extents[len(p.Extents)-1].Segment.Key(), func(b []byte) []byte { return b[:20] })
	restore("broken", http.StatusOK, `"error"`, p.Extents[len(p.Extents)-1].Segment.Key())
	brokertest.Eventually(t, "only the restored topic's objects are left", func() bool {
		return len(holding(c.Store, "/", want[len(want)-2])) == 1 && k.Metric("shadowlog_garbage_objects") == 0
	})
	if len(k.Partitions("broken")) > 0 || len(k.Partitions("again")) != 2 {
		t.Error("a failed restore has left a topic, or a partition is missing")
	}
	awaitCommitted(t, leaderOf(c, "again"), "again", false, append(want, "after")...)
	c.Shutdown(0)
	c.Restore(1)
	awaitCommitted(t, leaderOf(c, "again"), "again", false, append(want, "after")...)
	expectSound(t, c.Bucket)
}
