//go:build integration

package oracle

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var timeoutScripts = []script{
	{"session timeout", nil, missingHeartbeats},
	{"rebalance timeout", nil, missingRebalances},
	{"revocation timeout", nil, keepingPartitions},
	{"old transaction timeout", spans{kmsg.Produce: {11, 11}, kmsg.EndTxn: {4, 4}}, timingOut},
	{"new transaction timeout", nil, timingOut},
}

func missingHeartbeats(s *session) {
	a := s.newMember("g", "a")
	a.session = 6000
	a.join("")
	s.ask("", a.sync(nil))
	s.awaitGroup("the member is removed", a.group, "Empty", 0)
	s.ask("its heartbeat", a.heartbeat())
	s.ask("its join", a.joinRequest())
}

func missingRebalances(s *session) {
	a, b := s.newMember("g", "a"), s.newMember("g", "b")
	a.timeout, b.timeout = 3000, 3000
	a.join("")
	s.ask("", a.sync(nil))
	b.join("b goes on without a")
	s.ask("a's heartbeat", a.heartbeat())
	s.awaitGroup("b is removed, since it never syncs", a.group, "Empty", 0)
}

func keepingPartitions(s *session) {
	t, a, b := s.newTopic("t", 2), s.newConsumer("g", "a"), s.newConsumer("g", "b")
	a.send("", edited(a.join(t), func(r *heartbeat) { r.RebalanceTimeoutMillis = 200 }))
	b.send("", b.join(t))
	a.send("a is told to give one up", a.heartbeat())
	askUntil(s, "a is removed", describeConsumers(a.group), func(r *kmsg.ConsumerGroupDescribeResponse) bool { return len(first(r.Groups).Members) < 2 })
	b.send("b gets both", b.heartbeat())
	s.ask("a's heartbeat", a.heartbeat())
}

func timingOut(s *session) {
	t, p := s.newTopic("t", 1), s.newProducer("p")
	p.timeout = 3000
	p.init("").write("", t, 0)
	askUntil(s, "it is aborted", p.describe(), func(r *kmsg.DescribeTransactionsResponse) bool {
		return first(r.TransactionStates).State == "CompleteAbort"
	})
	s.ask("the log", committedOnly(fetch(from{t, 0, 0})))
	s.ask("a batch", p.produce(t, 0))
	s.ask("add a partition", p.addPartitions(t, 0))
	s.ask("commit", p.endRequest(commit))
	s.ask("abort", p.endRequest(abort))
	s.ask("a new epoch", p.initRequest())
}
