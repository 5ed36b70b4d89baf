package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/coordinator"
	"shadowlog/shadowindex"
)

var anonymous = Member{Generation: -1}

func (w *world) at(topic string, number int32, offset int64) []Offset {
	return []Offset{{Topic: topic, PartitionID: shadowindex.PartitionID{Topic: w.Topics().ByName[topic].ID, Number: number}, Offset: offset}}
}

func (w *world) commitAs(by Committer, offsets []Offset) error {
	if err := w.Commit(w.t.Context(), groupID, by, offsets); err != nil {
		return err
	}
	return offsets[0].Err
}

func plain(who Member) Committer { return Committer{who, 9, -1, nil} }

func transactional(who Member) Committer { return Committer{who, 0, -1, transaction} }

// commit and offset are for a topic's partition 0.
func (w *world) commit(who Member, topic string, offset int64) error {
	return w.commitAs(plain(who), w.at(topic, 0, offset))
}

func (w *world) fetch(q Query) ([]Offset, error) { return w.Fetch(w.t.Context(), groupID, q, budget()) }

func (w *world) offset(topic string) int64 {
	w.t.Helper()
	offsets, err := w.fetch(Query{Partitions: []Offset{{Topic: topic}}})
	w.is(err, nil)
	return offsets[0].Offset
}

func TestAClassicGroupTakesCommitsOnlyFromItsGeneration(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.is(w.commit(Member{Generation: 1}, "a", 1), kerr.GroupIDNotFound)
		w.is(w.commit(anonymous, "a", 1), nil)
		a := w.classic("")
		form(a)
		w.is(w.commit(anonymous, "a", 2), kerr.UnknownMemberID)
		w.is(w.commit(Member{ID: a.ID, Generation: 2}, "a", 2), kerr.IllegalGeneration)
		w.is(w.commitAs(transactional(Member{ID: a.ID}), w.at("a", 0, 2)), kerr.IllegalGeneration)
		w.classic("").join()
		w.is(w.commit(a.Member, "a", 3), nil)
		w.is(w.commit(a.join().isIn().Member, "a", 4), kerr.RebalanceInProgress)
		w.shows("3", w.offset("a"))
	})
}

func TestAnOlderEpochCommitsOnlyWhatTheMemberHasHeldSince(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		m := w.consumer("m").beat().obey()
		before := m.member()
		w.setTopic("a", 5)
		m.beat()
		w.failOver()
		w.is(w.commitAs(plain(before), w.at("a", 3, 1)), nil)
		w.is(w.commitAs(plain(before), w.at("a", 4, 1)), kerr.StaleMemberEpoch)
		w.is(w.commitAs(plain(m.member()), w.at("a", 4, 1)), nil)
		w.is(w.commit(Member{ID: "m", Generation: 9}, "a", 1), kerr.StaleMemberEpoch)
		w.is(w.commit(anonymous, "a", 1), kerr.UnknownMemberID)
		w.is(w.commitAs(Committer{m.member(), 8, -1, nil}, w.at("a", 0, 1)), kerr.UnsupportedVersion)
		_, err := w.fetch(Query{Member: &before})
		w.is(err, kerr.StaleMemberEpoch)
	})
}

func TestAnOffsetInATransactionIsUnstableUntilItsMarker(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		for i, commit := range []bool{true, false} {
			w.is(w.commitAs(transactional(anonymous), w.at("a", 0, int64(5+i))), nil)
			w.failOver()
			offsets, err := w.fetch(Query{Partitions: []Offset{{Topic: "a"}}, Stable: true})
			w.is(err, nil)
			w.is(offsets[0].Err, kerr.UnstableOffsetCommit)
			w.shows(fmt.Sprint("-1 classic Empty ", 6*i-1), offsets[0].Offset, w.listed(), w.offset("a"))
			w.endTransaction(commit)
			w.shows("5", w.offset("a"))
		}
	})
}

func TestADeposedCoordinatorGivesNoOffsetAndNoRefusal(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.is(w.commit(anonymous, "a", 1), nil)
		w.set(func() { w.deposed = true })
		_, err := w.fetch(Query{All: true})
		w.is(err, kerr.NotCoordinator)
		w.is(w.classic("").heartbeat(), kerr.NotCoordinator)
		w.is(w.commit(anonymous, "a", 2), kerr.NotCoordinator)
	})
}

func TestOffsetsExpireAWeekAfterTheirGroupEmpties(t *testing.T) {
	for name, use := range map[string]func(*world) (stay func(), leave func()){
		"classic": func(w *world) (func(), func()) {
			m := w.classic("")
			form(m)
			return func() { w.is(m.heartbeat(), nil) }, func() { w.is(m.leave(), nil) }
		},
		"consumer": func(w *world) (func(), func()) {
			m := w.consumer("m").beat()
			return func() { m.beat() }, func() { m.leave(leaveEpoch) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, w *world) {
				w.setTopic("unread", 1)
				w.is(w.commit(anonymous, "a", 1), nil)
				w.is(w.commit(anonymous, "unread", 2), nil)
				pass(OffsetsRetention - time.Minute)
				w.shows("1 2", w.offset("a"), w.offset("unread"))
				stay, leave := use(w)
				for range 2 * RetentionCheckInterval / time.Second {
					pass(time.Second)
					stay()
				}
				w.shows("1 -1", w.offset("a"), w.offset("unread"))
				leave()
				w.failOver()
				pass(OffsetsRetention - time.Second)
				w.shows("1", w.offset("a"))
				pass(RetentionCheckInterval + time.Second)
				w.shows("-1 gone 0", w.offset("a"), w.listed(), w.Table().Size())
			})
		})
	}
}

func TestAnOldClientSetsItsOwnRetention(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.is(w.commitAs(Committer{anonymous, 2, time.Hour.Milliseconds(), nil}, w.at("a", 0, 1)), nil)
		pass(time.Hour - 1)
		w.shows("1", w.offset("a"))
		pass(RetentionCheckInterval)
		w.shows("-1", w.offset("a"))
	})
}

func TestExpirySparesACommitThatIsOnItsWay(t *testing.T) {
	for name, by := range map[string]Committer{"plain": plain(anonymous), "transactional": transactional(anonymous)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, w *world) {
				w.is(w.commit(anonymous, "a", 1), nil)
				pass(OffsetsRetention - time.Second)
				release := w.holdWrites()
				committing := start(func() (int, error) { return 0, w.commitAs(by, w.at("a", 0, 2)) })
				pass(time.Minute)
				release()
				committing.gives(w, nil)
				w.endTransaction(true)
				w.shows("2", w.offset("a"))
			})
		})
	}
}

func TestAnOffsetGoesWithItsTopicAndNeverPassesToTheNext(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.is(w.commit(anonymous, "a", 1), nil)
		w.setTopic("a", 0)
		w.setTopic("a", 1)
		w.shows("-1", w.offset("a"))
		pass(0)
		w.shows("0", w.Table().Size())
	})
}

func TestACoordinatorThatHasNotHeardOfATopicKeepsItsOffsets(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		stale := w.Topics()
		w.setTopic("new", 1)
		w.is(w.commit(anonymous, "new", 1), nil)
		w.set(func() { w.known, w.unreachable = stale, true })
		w.failOver()
		_, err := w.fetch(Query{All: true})
		w.is(err, kerr.CoordinatorLoadInProgress)
		w.set(func() { w.unreachable = false })
		pass(RetentionCheckInterval)
		w.shows("1", w.offset("new"))
	})
}

func TestOnlyWhatNoMemberUsesCanBeDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.is(w.Delete(t.Context(), groupID), kerr.GroupIDNotFound)
		w.setTopic("unread", 1)
		m := w.classic("")
		form(m)
		w.is(w.commit(m.Member, "a", 1), nil)
		w.is(w.commit(m.Member, "unread", 2), nil)
		w.is(w.commitAs(transactional(m.Member), w.at("a", 1, 3)), nil)
		w.is(w.Delete(t.Context(), groupID), kerr.NonEmptyGroup)
		offsets := append(w.at("a", 0, 0), w.at("unread", 0, 0)...)
		w.is(w.DeleteOffsets(t.Context(), groupID, offsets), nil)
		w.is(offsets[0].Err, kerr.GroupSubscribedToTopic)
		w.shows("1 -1", w.offset("a"), w.offset("unread"))
		w.is(m.leave(), nil)
		w.is(w.Delete(t.Context(), groupID), nil)
		w.shows("gone 0", w.listed(), w.Table().Size())
	})
}

func TestCommitsAndRepliesAreBounded(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		large := w.at("a", 0, 1)
		large[0].Metadata = strings.Repeat("m", MaxOffsetMetadata)
		w.is(w.commitAs(plain(anonymous), large), nil)
		for len(large) <= MaxReply/MaxOffsetMetadata {
			large = append(large, large[0])
		}
		w.is(w.commitAs(plain(anonymous), large), kerr.InvalidCommitOffsetSize)
		_, err := w.fetch(Query{Partitions: large})
		w.is(err, kerr.InvalidRequest)
		large[0].Metadata += "m"
		w.is(w.commitAs(plain(anonymous), large[:1]), kerr.OffsetMetadataTooLarge)

		for i := 1; i < maxGroups; i++ {
			w.is(w.Commit(t.Context(), fmt.Sprint(i), plain(anonymous), w.at("a", 0, 1)), nil)
		}
		w.is(w.Commit(t.Context(), "one more", plain(anonymous), w.at("a", 0, 1)), kerr.InvalidCommitOffsetSize)
	})
}

func (w *world) fillTable() {
	w.set(func() {
		w.table = w.table.With(shadowindex.CommittedKey([]byte("filler")), shadowindex.Row{Value: make([]byte, coordinator.MaxTableSize)})
	})
}

func TestAClassicGroupInAFullTableRebalancesButCannotSwell(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.classic("")
		form(m)
		w.fillTable()
		m.join().isIn()
		_, err := w.Sync(t.Context(), &kmsg.SyncGroupRequest{Group: groupID, MemberID: m.ID, Generation: m.Generation, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: m.ID, MemberAssignment: make([]byte, 1000)},
		}})
		w.is(err, kerr.GroupMaxSizeReached)
		w.shows("[0 1 2 3]", m.assigned())
	})
}

func TestAFullTableTakesNoNewKey(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		m := w.consumer("m").beat()
		w.is(w.commit(m.member(), "a", 1), nil)
		w.fillTable()
		w.is(w.commit(m.member(), "a", 2), nil)
		w.is(w.commitAs(plain(m.member()), w.at("a", 1, 1)), kerr.InvalidCommitOffsetSize)
		w.is(w.consumer("second").try(), kerr.GroupMaxSizeReached)
		other := w.classic("")
		other.req.Group = "other"
		other.send().gives(w, kerr.GroupMaxSizeReached)
	})
}
