package kafka

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sessionMemory = 64 << 20

// fetchIn asks for some partitions, numbered from 0.
func fetchIn(c *sessions, id, epoch int32, partitions int) (turn, []fetchPart, error) {
	t := kmsg.FetchRequestTopic{Partitions: make([]kmsg.FetchRequestTopicPartition, partitions)}
	for i := range t.Partitions {
		t.Partitions[i].Partition = int32(i)
	}
	return c.begin(&kmsg.FetchRequest{Version: 13, SessionID: id, SessionEpoch: epoch, Topics: []kmsg.FetchRequestTopic{t}}, "")
}

func TestFullCacheEvictsOnlyASessionThatIsIdle(t *testing.T) {
	for count, partitions := range map[int]int{maxSessions: 1, 4: sessionMemory / entryMemory / 4} {
		synctest.Test(t, func(t *testing.T) {
			c := &sessions{limit: sessionMemory}
			open := func() int32 {
				opened, parts, err := fetchIn(c, 0, openingEpoch, partitions)
				if err != nil || len(parts) != partitions {
					t.Fatalf("got %d partitions, %v", len(parts), err)
				}
				return opened.sessionID()
			}
			used, idle := open(), open()
			for range count - 2 {
				open()
			}
			time.Sleep(sessionIdle - time.Nanosecond)
			if _, _, err := fetchIn(c, used, 1, 0); err != nil || open() != 0 {
				t.Fatalf("a session was evicted early, or the cache passed its limit: %v", err)
			}
			time.Sleep(time.Nanosecond)
			if open() == 0 || c.find(used, "") == nil || c.find(idle, "") != nil || len(c.byID) != count {
				t.Fatalf("the session that was idle longest did not make way: %d are left", len(c.byID))
			}
		})
	}
}

func TestSessionThatOutgrowsTheCacheIsClosed(t *testing.T) {
	c := &sessions{limit: sessionMemory}
	opened, _, _ := fetchIn(c, 0, openingEpoch, 1)
	if _, _, err := fetchIn(c, opened.id, 1, sessionMemory/entryMemory+1); !errors.Is(err, kerr.FetchSessionIDNotFound) || c.memory != 0 || len(c.byID) != 0 {
		t.Fatalf("got %v, and %d sessions of %d bytes", err, len(c.byID), c.memory)
	}
}

func TestSessionEpochWrapsTo1(t *testing.T) {
	c := &sessions{limit: sessionMemory}
	opened, _, _ := fetchIn(c, 0, openingEpoch, 1)
	opened.epoch = math.MaxInt32
	for _, epoch := range []int32{math.MaxInt32, 1} {
		if _, _, err := fetchIn(c, opened.id, epoch, 0); err != nil {
			t.Fatalf("epoch %d: %v", epoch, err)
		}
	}
}

func TestOvertakenFetchLeavesItsSessionAlone(t *testing.T) {
	c := &sessions{limit: sessionMemory}
	slow, parts, _ := fetchIn(c, 0, openingEpoch, 1)
	_, _, _ = fetchIn(c, slow.id, 1, 2)
	slow.end(parts)
	if len(slow.order) != 2 || slow.order[0].told != noBounds {
		t.Fatalf("the session has %d partitions, and takes the client to know %v", len(slow.order), slow.order[0].told)
	}
}
