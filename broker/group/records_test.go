package group

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

// populate stores a record of each type. Classic members are named here, since the coordinator's IDs are random.
func populate(w *world) {
	w.is(w.commitAs(Committer{anonymous, 2, 1000, nil}, w.at("a", 1, 42)), nil)
	w.is(w.commit(anonymous, "a", 43), nil)
	modern := w.consumer("modern")
	modern.req.InstanceID, modern.req.RackID, modern.req.SubscribedTopicRegex, modern.req.ServerAssignor = new("host"), new("rack"), new("a.*"), new("range")
	modern.beat().obey()
	classic := w.classic("")
	classic.ID = "classic"
	classic.join().isIn()
	modern.beat()
	w.is(w.act(w.t.Context(), func() error {
		g := w.newClassic("workers")
		g.state, g.protocolType, g.protocol, g.generation, w.groups[g.id] = stable, "connect", "default", 3, g
		g.add(&classicMember{applicant: applicant{"worker", new("host"), testClient, offer{{Name: "default", Metadata: []byte{1}}}, 6000, 7000}, assignment: []byte{2}})
		g.store()
		return nil
	}), nil)
}

func TestRecordsKeepKafkasFormatsAndLoadAsTheyWereStored(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		populate(w)
		var text []byte
		for key, value := range w.Table().Scan(nil) {
			text = fmt.Appendf(text, "%x %x\n", key, value)
		}
		golden.Check(t, "records.v1", text)
		describe := func() string {
			consumer, err := w.DescribeConsumer(t.Context(), groupID, budget())
			w.is(err, nil)
			classic, err := w.DescribeClassic(t.Context(), "workers", budget())
			w.is(err, nil)
			both := kmsg.ConsumerGroupDescribeResponse{Version: 1, Groups: []kmsg.ConsumerGroupDescribeResponseGroup{consumer}}
			return fmt.Sprintf("%x %d", (&kmsg.DescribeGroupsResponse{Version: 6, Groups: []kmsg.DescribeGroupsResponseGroup{classic}}).AppendTo(both.AppendTo(nil)), w.weight)
		}
		before := describe()
		w.failOver()
		w.shows(before, describe())
		_, err := w.DescribeClassic(t.Context(), groupID, budget())
		w.is(err, kerr.GroupIDNotFound)
		_, err = w.DescribeConsumer(t.Context(), groupID, new(Budget(10)))
		w.is(err, kerr.InvalidRequest)
	})
}

// FuzzLoad puts one bad row among good ones. It also has a member send the two as its subscription and its assignment.
func FuzzLoad(f *testing.F) {
	f.Add(groupKey(classicRecord, groupID), []byte{0, 3})
	f.Add(groupKey(epochRecord, groupID), []byte{0, 1})
	f.Add(groupKey(99, groupID), []byte{})
	f.Add(memberKey(profileRecord, groupID, "classic"), []byte{0, 0, 0, 0, 1, 1, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Add(memberKey(holdingRecord, groupID, "stranger"), []byte{0, 0})
	f.Add(memberKey(targetRecord, groupID, "modern"), []byte{0, 0, 2, 1})
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: []int32{0, 1}}}}
	f.Add(subscription(1, 2), assignment.AppendTo(nil))
	records, err := os.ReadFile("testdata/records.v1")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(records)) {
		var key, value []byte
		if _, err := fmt.Sscanf(line, "%x %x", &key, &value); err != nil {
			f.Fatal(err)
		}
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		simulate(t, func(_ *testing.T, w *world) { loadRow(w, key, value) })
		simulate(t, func(_ *testing.T, w *world) { migrate(w, key, value) })
	})
}

func loadRow(w *world, key, value []byte) {
	populate(w)
	w.end()
	w.table = w.table.With(shadowindex.CommittedKey(key), shadowindex.Row{Value: value})
	_ = slices.Collect(CommittedIn(w.table))
	_, _ = Restore(w.table, shadowindex.Table{}, func(shadowindex.PartitionID) (*shadowindex.Partition, string) { return nil, "" }, 1)
	if _, err := Load(w, w, slog.New(slog.DiscardHandler)); err == nil {
		w.failOver()
		w.listed()
		_, _ = w.DescribeConsumer(w.t.Context(), groupID, budget())
		_, _ = w.DescribeClassic(w.t.Context(), "workers", budget())
		synctest.Wait()
	}
}

// migrate changes a group's protocol, which is when a coordinator reads what classic members have sent.
// Whatever it accepts, the next coordinator must load.
func migrate(w *world, subscription, assignment []byte) {
	m := w.classic("host")
	m.req.Protocols[0].Metadata = subscription
	m.join()
	pass(InitialRebalanceDelay)
	m.isIn()
	_, err := w.Sync(w.t.Context(), &kmsg.SyncGroupRequest{
		Group: groupID, MemberID: m.ID, InstanceID: m.Instance, Generation: m.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: m.ID, MemberAssignment: assignment}},
	})
	w.is(err, nil)
	w.is(w.act(w.t.Context(), func() error { w.groups[groupID].interest(); return nil }), nil)
	modern := w.consumer("modern")
	modern.req.SubscribedTopicRegex = new(string(assignment))
	if modern.try() != nil {
		modern.req.SubscribedTopicRegex = nil
		_ = modern.try()
	}
	m.send()
	m.sync()
	w.failOver()
}
