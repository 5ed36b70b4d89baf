package transform_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/sandbox"
)

func twoLanes(_ int32, c *broker.Config) { c.Shards = 4 }

func TestResultsKeepTheirPartitionOrderKeyTimeAndHeadersAndGoToSeveralTopics(t *testing.T) {
	r := start(t, 1, 3, twoLanes)
	spec := derived(`function transform(r) {
		const n = Number(r.value.text());
		return n % 3 === 0 ? null : [r, {topic: "where", value: [r.source.topic, r.source.partition, r.source.offset].join("/")}];
	}`)
	spec.Outputs = append(spec.Outputs, "where")
	if change := r.deploy(spec); !slices.Equal(change.Created, spec.Outputs) || change.Replaced {
		t.Fatalf("got %+v", change)
	}
	client := r.client()
	defer client.Close()
	var records []*kgo.Record
	want, where := map[int32][]string{}, map[int32][]string{}
	for i := range 3000 {
		partition := int32(i / 1000)
		records = append(records, &kgo.Record{
			Topic: "in", Partition: partition, Key: []byte("k"), Value: fmt.Append(nil, i), Timestamp: time.UnixMilli(77), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}},
		})
		if i%3 != 0 {
			want[partition], where[partition] = append(want[partition], fmt.Sprint(i)), append(where[partition], fmt.Sprint("in/", partition, "/", i%1000))
		}
	}
	if err := client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for partition := range int32(3) {
		if got := r.expect("out", partition, want[partition]...)[0]; got.key != "k" || got.time != 77 || got.headers["h"] != "v" {
			t.Errorf("got %+v", got)
		}
		r.expect("where", partition, where[partition]...)
	}
	if s := r.awaitIdle(3); s.In != 3000 || s.Out != 4000 || s.State != transform.Running {
		t.Errorf("got %+v", s)
	}
}

func TestByKeyPutsAResultWhereAJavaProducerWould(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Create("out", 5)
	spec := derived(`function transform(r) { return {key: r.value, value: r.value} }`)
	spec.ByKey = true
	r.deploy(spec)
	keys, want := numbered("key", 0, 50), map[int32][]string{}
	r.write(0, keys...)
	for _, key := range keys {
		partition := int32(kgo.StickyKeyPartitioner(nil).ForTopic("out").Partition(&kgo.Record{Key: []byte(key)}, 5))
		want[partition] = append(want[partition], key)
	}
	for partition := range int32(5) {
		r.expect("out", partition, want[partition]...)
	}
}

func TestOnlyCommittedInputIsTransformed(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(derived(upper))
	client := r.client(kgo.TransactionalID("x"))
	defer client.Close()
	write := func(value string) {
		if err := client.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Value: []byte(value)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	end := func(how kgo.TransactionEndTry) {
		if err := client.EndTransaction(t.Context(), how); err != nil {
			t.Fatal(err)
		}
	}
	write("throw")
	end(kgo.TryAbort)
	write("a")
	end(kgo.TryCommit)
	write("b")
	r.write(0, "c")
	r.awaitIdle(1)
	r.expect("out", 0, "A")
	end(kgo.TryCommit)
	r.expect("out", 0, "A", "B", "C")
}

func TestATransformStartsWhereItIsToldAndNewCodeGoesOnFromThere(t *testing.T) {
	r := start(t, 1, 1, nil)
	padded := numbered(strings.Repeat("x", 50_000), 0, 100)
	for _, value := range padded {
		r.write(0, value)
	}
	brokertest.Eventually(t, "the start is only in the bucket", func() bool { return r.Any().Dial().ListOffset("in", 0, -4).Offset > 10 })
	spec := derived(`function transform(r) { return {value: "old" + r.source.offset} }`)
	spec.From = "7"
	r.deploy(spec)
	want := numbered("old", 7, 100)
	r.expect("out", 0, want...)

	spec.From, spec.Code = "start", []byte(`function transform(r) { return {value: "new" + r.source.offset} }`)
	if change := r.deploy(spec); !change.Continued {
		t.Fatalf("got %+v", change)
	}
	r.write(0, "a")
	r.expect("out", 0, append(want, "new100")...)

	spec.From, spec.Restart = "-2", true
	r.deploy(spec)
	r.expect("out", 0, append(want, "new100", "new99", "new100")...)
	group := r.awaitIdle(1).Group
	client := r.client()
	defer client.Close()
	if groups := client.GroupNames(t.Context()); !slices.Equal(groups, []string{group}) {
		t.Errorf("the groups are %q, and not only %s", groups, group)
	}
	call[transform.Change](r, http.MethodDelete, "transforms/f", "")
	if groups := client.GroupNames(t.Context()); len(groups) > 0 {
		t.Errorf("the groups %q are left", groups)
	}
}

var failures = []struct{ value, cause string }{
	{"throw", string(sandbox.Rejected)}, {"loop", string(sandbox.TimedOut)}, {"grow", string(sandbox.OutOfMemory)},
	{"elsewhere", transform.Misdirected}, {"partition", transform.Misdirected}, {"huge", transform.Refused},
}

func TestAFailureStopsOnlyItsPartitionUntilItIsMendedOrSkipped(t *testing.T) {
	r := start(t, 1, 2, nil)
	spec := derived(upper)
	spec.Limits.Memory = 16 << 20
	r.deploy(spec)
	var all, want []string
	for i, f := range failures {
		all = append(all, fmt.Sprint("v", i), f.value)
	}
	r.write(0, append(all, "throw", "last")...)
	for i, f := range failures {
		r.awaitStop(int64(2*i+1), f.cause)
		want = append(want, fmt.Sprint("V", i))
		r.expect("out", 0, want...)
		r.write(1, fmt.Sprint("v", i))
		r.expect("out", 1, want...)
		if skipped := r.act("resume", `{"skip": true}`).Skipped; len(skipped) != 1 || skipped[0].Offset != int64(2*i+1) {
			t.Fatalf("it skipped %+v", skipped)
		}
	}
	at := int64(len(all))
	if stop := r.awaitStop(at, string(sandbox.Rejected)); !strings.Contains(stop.Error, "cannot take throw") || !strings.Contains(r.logs(), "cannot take throw") {
		t.Errorf("got %+v, and the logs %s", stop, r.logs())
	}
	problems := call[admin.Status](r, http.MethodGet, "status", "").Problems
	if len(problems) != 1 || !problems[0].Critical || r.Any().Metric("shadowlog_transform_stopped_partitions") != 1 {
		t.Errorf("the problems are %+v", problems)
	}
	if log := r.Any().Log(); !strings.Contains(log, "a transform has stopped") || strings.Contains(log, "cannot take") {
		t.Errorf("the node's log must tell of the stop, and quote no record:\n%s", log)
	}
	r.act("resume", "")
	r.awaitStop(at, string(sandbox.Rejected))
	spec.Code = []byte(`function transform(r) { return r }`)
	r.deploy(spec)
	r.expect("out", 0, append(want, "throw", "last")...)
}

func TestEachKindOfFailureGoesToTheDeadLetterTopicWithItsCause(t *testing.T) {
	r := start(t, 1, 1, nil)
	spec := derived(upper)
	spec.DeadLetter, spec.Limits.Memory = "dead", 16<<20
	r.deploy(spec)
	var all, good, bad []string
	for i, f := range failures {
		some := numbered("v", 20*i, 20*i+20)
		all, good, bad = append(append(all, some...), f.value), append(good, capitals(some)...), append(bad, f.value)
	}
	r.write(0, append(all, "last")...)
	r.expect("out", 0, append(good, "LAST")...)
	for i, letter := range r.expect("dead", 0, bad...) {
		h := letter.headers
		if h["shadowlog.cause"] != failures[i].cause || h["shadowlog.offset"] != fmt.Sprint(21*i+20) || h["shadowlog.topic"] != "in" || h["shadowlog.error"] == "" {
			t.Errorf("got %+v", letter)
		}
	}
	if s := r.awaitIdle(1); s.DeadLettered != int64(len(bad)) || s.In != int64(len(all)+1) {
		t.Errorf("got %+v", s)
	}
}

func TestARecordThatTheDeadLetterTopicRefusesStopsItsPartition(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Create("dead", 1, "cleanup.policy", "compact") // it needs keys
	spec := derived(upper)
	spec.DeadLetter = "dead"
	r.deploy(spec)
	r.write(0, "a", "b", "throw", "c")
	r.awaitStop(2, transform.Refused)
	r.expect("out", 0, "A", "B")
}

func TestARoundThatGrowsPastItsBoundIsSplitAndLosesNothing(t *testing.T) {
	r := start(t, 1, 2, nil)
	r.write(0, numbered("a", 0, 60)...)
	r.write(1, numbered("b", 0, 60)...)
	r.deploy(derived(`const pad = " ".repeat(200000); function transform(r) { return {key: pad, value: r.value} }`))
	r.expect("out", 0, numbered("a", 0, 60)...)
	r.expect("out", 1, numbered("b", 0, 60)...)
}

func (r rig) trim(before int64) {
	req := &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 10_000}
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: "in", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}}}
	if code := brokertest.Ask[*kmsg.DeleteRecordsResponse](r.Any().Dial(), req).Topics[0].Partitions[0].ErrorCode; code != 0 {
		r.t.Fatal(kerr.ErrorForCode(code))
	}
}

func TestInputThatIsDeletedUnreadIsReportedAndNotPassedOver(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.write(0, "gone", "throw", "a")
	r.trim(1)
	r.deploy(derived(upper))
	r.awaitStop(1, string(sandbox.Rejected))
	// It has committed nothing yet.
	r.trim(2)
	r.Crash(0)
	r.Start(0)
	r.awaitStop(1, transform.Lost)
	r.act("resume", `{"skip": true}`)
	r.expect("out", 0, "A")

	r.act("pause", "")
	r.write(0, "b", "c", "d")
	r.await("the lag shows", func(s transform.Status) bool { return s.Lag == 3 && s.State == transform.Paused })
	r.trim(5)
	r.act("resume", "")
	r.awaitStop(3, transform.Lost)
	r.act("resume", `{"skip": true}`)
	r.expect("out", 0, "A", "D")
}

func TestCompactionIsNoLossAndAnOversizedInputIsNoDeadLetter(t *testing.T) {
	r := start(t, 1, 1, func(_ int32, c *broker.Config) { brokertest.Eager(c) })
	c := r.Any().Dial()
	c.Delete("in")
	r.Create("in", 1, "cleanup.policy", "compact", "segment.ms", "1", "min.cleanable.dirty.ratio", "0.01")
	spec := derived(upper)
	spec.DeadLetter = "dead"
	r.deploy(spec)
	r.act("pause", "")
	write := func(key, value string) {
		if _, err := c.TryProduce("in", 0, batchtest.Build([]batchtest.Record{{Time: 1, Key: key, Value: value}}, batchtest.Compressed(kgo.ZstdCompression()))); err != nil {
			t.Fatal(err)
		}
	}
	for _, value := range []string{"a", "b", "c"} {
		write("k", value)
	}
	brokertest.Eventually(t, "it is compacted", func() bool { return len(r.read("in")[0]) == 1 })
	write("large", strings.Repeat("x", transform.MaxRecord))
	write("other", "d")
	r.act("resume", "")
	r.awaitStop(3, transform.Oversized)
	r.act("resume", `{"skip": true}`)
	r.expect("out", 0, "C", "D")
}

func TestANewPartitionIsNotKeptWaitingByAnothersBacklog(t *testing.T) {
	r := start(t, 1, 1, nil)
	c, backlog := r.Any().Dial(), batchtest.Build(batchtest.Values(1, numbered(strings.Repeat("x", 100_000), 0, 100)...), batchtest.Compressed(kgo.ZstdCompression()))
	for range 20 {
		if _, err := c.TryProduce("in", 0, backlog); err != nil {
			t.Fatal(err)
		}
	}
	// The backlog takes it at least 40 seconds.
	r.deploy(derived(`function transform(r) { for (const began = Date.now(); Date.now() < began + 20; ); return {value: String(r.source.partition)} }`))
	r.await("it has begun", func(s transform.Status) bool { return s.In > 0 })
	brokertest.Ask[*kmsg.CreatePartitionsResponse](c, &kmsg.CreatePartitionsRequest{Version: 2, TimeoutMillis: 10_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "in", Count: 2}}})
	r.write(1, "new")
	brokertest.Eventually(t, "the new partition is read", func() bool { return slices.Contains(values(r.read("out")[0]), "1") })
	if call[admin.Transforms](r, http.MethodGet, "transforms", "").Transforms[0].Lag == 0 {
		t.Error("it was read only after the backlog")
	}
}

func TestItWaitsForAMissingOutputAndReadsAnInputThatIsMadeAgainFromItsStart(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.write(0, "old", "old")
	spec := derived(upper)
	spec.From = "end"
	r.deploy(spec)
	r.Any().Dial().Delete("out")
	r.write(0, "a")
	r.await("it says what it lacks", func(s transform.Status) bool {
		return s.State == transform.Retrying && strings.Contains(s.Trouble, `"out"`)
	})
	r.Create("out", 2)
	r.expect("out", 0, "A")
	r.Any().Dial().Delete("in")
	r.Create("in", 2)
	r.write(0, "b", "c", "d", "e")
	r.write(1, "f")
	r.expect("out", 0, "A", "B", "C", "D", "E")
	r.expect("out", 1, "F")
}

func TestNoClientCanChangeATransformsProgress(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(derived(upper))
	r.write(0, "a")
	r.expect("out", 0, "A")
	group, c := r.awaitIdle(1).Group, r.Any().Dial()
	commit := &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "in", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}}
	fence := &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: new("__transform.f.0.0"), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}
	got := []int16{
		brokertest.Ask[*kmsg.OffsetCommitResponse](c, commit).Topics[0].Partitions[0].ErrorCode,
		brokertest.Ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}}).Groups[0].ErrorCode,
		brokertest.Ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{Group: group}).ErrorCode,
		brokertest.Ask[*kmsg.InitProducerIDResponse](c, fence).ErrorCode,
	}
	if denied := kerr.GroupAuthorizationFailed.Code; !slices.Equal(got, []int16{denied, denied, denied, kerr.TransactionalIDAuthorizationFailed.Code}) {
		t.Errorf("got the codes %v", got)
	}
	client := r.client()
	defer client.Close()
	if g, err := client.Group(t.Context(), group); err != nil || len(g.Offsets) != 1 {
		t.Errorf("its lag cannot be seen: %+v, %v", g, err)
	}
	r.write(0, "b", "c")
	r.expect("out", 0, "A", "B", "C")
}
