package kafka_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

// sessionClient is a consumer with a fetch session.
type sessionClient struct {
	*brokertest.Client
	t         *testing.T
	version   int16
	topicID   [16]byte
	id, epoch int32
	edit      func(*kmsg.FetchRequest)
}

func newSessionClient(t *testing.T, c *brokertest.Client, version int16) *sessionClient {
	return &sessionClient{Client: c, t: t, version: version, topicID: describeTopic(c, topic).TopicID, edit: func(*kmsg.FetchRequest) {}}
}

// request takes partitions and their offsets, alternating.
func (s *sessionClient) request(changes ...int) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionID, req.SessionEpoch = s.version, s.id, s.epoch
	for i := 0; i < len(changes); i += 2 {
		t := brokertest.FetchRequest(topic, int32(changes[i]), int64(changes[i+1])).Topics[0]
		t.TopicID = s.topicID
		req.Topics = append(req.Topics, t)
	}
	s.edit(req)
	return req
}

// ask writes the reply's partitions as number@start,stable,end[values], or number:code.
func (s *sessionClient) ask(req *kmsg.FetchRequest) string {
	s.t.Helper()
	resp := askAt[*kmsg.FetchResponse](s.t, s.Client, s.version, req)
	hasCode(s.t, "the session", resp.ErrorCode, nil)
	s.id, s.epoch = resp.SessionID, s.epoch+1
	var parts []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				parts = append(parts, fmt.Sprint(p.Partition, ":", kerr.TypedErrorForCode(p.ErrorCode).Message))
			} else {
				parts = append(parts, fmt.Sprintf("%d@%d,%d,%d%v", p.Partition, p.LogStartOffset, p.LastStableOffset, p.HighWatermark, valuesOf(s.t, p)))
			}
		}
	}
	return strings.Join(parts, " ")
}

func (s *sessionClient) next(changes ...int) string {
	s.t.Helper()
	return s.ask(s.request(changes...))
}

func (s *sessionClient) forget(partitions ...int32) string {
	s.t.Helper()
	req := s.request()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic, TopicID: s.topicID, Partitions: partitions}}
	return s.ask(req)
}

func TestSessionRepliesHaveOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{7, 12, 18} {
		n, c := start(t, brokertest.Config(), 3)
		s := newSessionClient(t, n.Dial(), version)
		equal(t, "the first reply", s.next(0, 0, 1, 0), "0@0,0,0[] 1@0,0,0[]")
		equal(t, "sessions", n.Metric("shadowlog_kafka_fetch_sessions"), 1)
		equal(t, "with nothing new", s.next(), "")
		c.Produce(topic, 1, "a")
		equal(t, "a record", s.next(), "1@0,1,1[a]")
		equal(t, "at the same offset", s.next(), "1@0,1,1[a]")
		equal(t, "past the record", s.next(1, 1), "")
		equal(t, "an added partition", s.next(2, 0), "2@0,0,0[]")
		trim(c, topic, 0, 1)
		equal(t, "a new start", s.next(), "1@1,1,1[]")
		equal(t, "an error", s.next(0, 9), "0:OFFSET_OUT_OF_RANGE")
		equal(t, "the error again", s.next(), "0:OFFSET_OUT_OF_RANGE")
		equal(t, "the end of the error", s.next(0, 0), "0@0,0,0[]")
		c.Produce(topic, 2, "b")
		equal(t, "a forgotten partition", s.forget(2, 7), "")
		equal(t, "the same, added again", s.next(2, 0), "2@0,1,1[b]")
		equal(t, "with nothing left", s.forget(0, 1, 2), "")
		equal(t, "ID and sessions", [2]float64{float64(s.id), n.Metric("shadowlog_kafka_fetch_sessions")}, [2]float64{})
	}
}

func TestSessionWaitsForPartitionsThatTheRequestDoesNotName(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 2)
	s := newSessionClient(t, n.Dial(), 12)
	s.next(0, 0, 1, 0)
	req := s.request()
	req.MinBytes, req.MaxWaitMillis = 1, forever
	must(t, s.Send(req))
	c.Produce(topic, 1, "late")
	parts := receive[*kmsg.FetchResponse](t, s.Client, req).Topics[0].Partitions
	equal(t, "partitions", len(parts), 1)
	equal(t, "values", valuesOf(t, parts[0]), []string{"late"})
}

func TestSessionGivesEveryBusyPartitionATurn(t *testing.T) {
	t.Parallel()
	hotAndCold(t, 3, func(_ *brokertest.Node, c *brokertest.Client) {
		for i := range int32(9) {
			c.Produce(topic, i%3, "v")
		}
	}, func(t *testing.T, c *brokertest.Client) {
		s := newSessionClient(t, c, 13)
		s.edit = func(req *kmsg.FetchRequest) { req.MaxBytes, req.MaxWaitMillis = 1, forever }
		equal(t, "the first reply", s.next(0, 0, 1, 0, 2, 0), "0@0,3,3[v] 1@0,3,3[] 2@0,3,3[]")
		for i := range 5 {
			equal(t, "the next reply", s.next(i%3, i/3+1), fmt.Sprint((i+1)%3, "@0,3,3[v]"))
		}
	})
}

func TestSessionKeepsTopicsApartAsItReordersThem(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 2)
	c.Create("other", 1)
	s := newSessionClient(t, n.Dial(), 12)
	req := s.request(0, 0)
	req.Topics = append(req.Topics, brokertest.FetchRequest("other", 0, 0).Topics[0], s.request(1, 0).Topics[0])
	s.ask(req)
	c.Produce(topic, 0, "a")
	c.Produce(topic, 1, "b")
	for _, want := range []string{"events:2", "other:1 events:2"} {
		var runs []string
		for _, t := range askAt[*kmsg.FetchResponse](t, s.Client, 12, s.request()).Topics {
			runs = append(runs, fmt.Sprint(t.Topic, ":", len(t.Partitions)))
		}
		equal(t, "topics", strings.Join(runs, " "), want)
		s.epoch++
		c.Produce("other", 0, "c")
	}
}

func TestSessionTellsOfAStableOffsetThatMovesAlone(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	p := newTransactor(t, c, "t")
	p.write(0, "open")
	s := newSessionClient(t, n.Dial(), 12)
	s.edit = func(req *kmsg.FetchRequest) { req.IsolationLevel = 1 }
	equal(t, "in the transaction", s.next(0, 0), "0@0,0,1[]")
	equal(t, "with nothing new", s.next(0, 1), "")
	p.end(5)
	brokertest.Eventually(t, "the stable offset is told", func() bool { return strings.HasPrefix(s.next(), "0@0,2,2") })
}

func TestSessionByIDNeverReadsARecreatedTopic(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	byID, byName := newSessionClient(t, n.Dial(), 13), newSessionClient(t, n.Dial(), 12)
	byID.next(0, 0)
	byName.next(0, 0)
	c.Delete(topic)
	equal(t, "by name, while it is gone", byName.next(), "0:UNKNOWN_TOPIC_OR_PARTITION")
	c.Create(topic, 1)
	c.Produce(topic, 0, "new")
	equal(t, "by ID", byID.next(), "0:UNKNOWN_TOPIC_ID")
	equal(t, "by name", byName.next(), "0@0,1,1[new]")
}

func TestMisusedSessionGetsKafkasErrorAndGoesOn(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	s := newSessionClient(t, n.Dial(), 12)
	s.next(0, 0)
	send := func(what string, version int16, id, epoch int32, want *kerr.Error) int32 {
		req := s.request(0, 0)
		req.Version, req.SessionID, req.SessionEpoch = version, id, epoch
		resp := brokertest.Ask[*kmsg.FetchResponse](c, req)
		hasCode(t, what, resp.ErrorCode, want)
		equal(t, what+": has topics", len(resp.Topics) > 0, want == nil)
		return resp.SessionID
	}
	equal(t, "ID", send("no session", 12, 0, 1, kerr.FetchSessionIDNotFound), 0)
	send("an unknown session", 12, s.id^1, 1, kerr.FetchSessionIDNotFound)
	send("a later epoch", 12, s.id, 2, kerr.InvalidFetchSessionEpoch)
	send("a negative epoch", 12, s.id, -2, kerr.InvalidFetchSessionEpoch)
	send("IDs in a session of names", 13, s.id, 1, kerr.FetchSessionTopicIDError)
	equal(t, "afterwards", s.next(), "")
	send("the same epoch again", 12, s.id, 1, kerr.InvalidFetchSessionEpoch)
	renewed := send("a full request", 12, s.id, 0, nil)
	send("the session that it replaced", 12, s.id, 2, kerr.FetchSessionIDNotFound)
	equal(t, "ID", send("closing", 12, renewed, -1, nil), 0)
	equal(t, "sessions", n.Metric("shadowlog_kafka_fetch_sessions"), 0)
	empty := newSessionClient(t, c, 12)
	empty.next()
	equal(t, "a session that was opened empty", empty.next(0, 0), "0@0,0,0[]")
}
