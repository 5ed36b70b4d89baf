//go:build integration

package oracle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

// A client speaks one protocol throughout. The versions of KIP-890 add partitions by themselves and raise the epoch at each end.
var (
	beforeKIP890 = spans{
		kmsg.InitProducerID: every, kmsg.AddPartitionsToTxn: every, kmsg.AddOffsetsToTxn: every,
		kmsg.Produce: {3, 11}, kmsg.EndTxn: upTo(4), kmsg.TxnOffsetCommit: upTo(4),
	}
	sinceKIP890 = spans{kmsg.Produce: since(12), kmsg.EndTxn: since(5), kmsg.TxnOffsetCommit: since(5)}
)

func inBothProtocols(name string, run func(*session)) []script {
	return []script{{"old " + name, beforeKIP890, run}, {"new " + name, sinceKIP890, run}}
}

var transactionScripts = slices.Concat(
	inBothProtocols("transactions", transacting), inBothProtocols("fencing", fencing),
	inBothProtocols("late requests", arrivingLate), inBothProtocols("transactional offsets", committingInTransactions),
	[]script{
		{"bad transactions", beforeKIP890, transactingBadly},
		{"isolation", spans{kmsg.Fetch: every, kmsg.ListOffsets: every}, readingInIsolation},
		{"list transactions", everyVersionOf(kmsg.ListTransactions, kmsg.DescribeTransactions), listingTransactions},
		{"pending offsets", nil, leavingOffsetsPending},
		{"abort by hand", everyVersionOf(kmsg.WriteTxnMarkers), abortingByHand},
	})

func transacting(s *session) {
	t, p := s.newTopic("t", 2), s.newProducer("p").init("init")
	both := func() *kmsg.FetchRequest { return committedOnly(fetch(from{t, 0, 0}, from{t, 1, 0})) }
	s.ask("new", p.describe())
	p.end("commit nothing", commit)
	p.end("abort nothing", abort)
	retry := p.produce(t, 0)
	p.write("the first batch", t, 0)
	s.ask("its retry", retry)
	p.write("a second batch", t, 0)
	p.write("another partition", t, 1)
	s.ask("ongoing", p.describe())
	s.ask("producers while it is open", describeProducers(t.name, 0, 1))
	s.ask("hidden while it is open", both())
	before := *p
	p.end("commit", commit)
	new(before).end("the commit's retry", commit)
	new(before).end("an abort of what was committed", abort)
	s.ask("committed", p.describe())
	s.ask("producers after the commit", describeProducers(t.name, 0, 1))

	p.write("the next transaction", t, 0)
	before = *p
	p.end("abort", abort)
	new(before).end("the abort's retry", abort)
	new(before).end("a commit of what was aborted", commit)
	s.ask("aborted", p.describe())
	s.ask("the log", both())
	p.end("commit nothing after an abort", commit)
	p.end("abort nothing after an abort", abort)
	s.ask("in the end", p.describe())
}

func fencing(s *session) {
	t, zombie := s.newTopic("t", 2), s.newProducer("p").init("")
	zombie.write("", t, 0)
	p := s.newProducer("p").init("a successor")
	s.ask("the open transaction was aborted", committedOnly(fetch(from{t, 0, 0})))
	s.ask("the successor's state", p.describe())
	s.ask("the zombie writes", zombie.produce(t, 0))
	s.ask("the zombie writes elsewhere", zombie.produce(t, 1))
	s.ask("the zombie adds a partition", zombie.addPartitions(t, 1))
	s.ask("the zombie adds offsets", zombie.addOffsets(s.name("g")))
	s.ask("the zombie commits offsets", zombie.commitOffsetRequest(s.newMember("g", ""), t, 0, 1))
	s.ask("the zombie commits", zombie.endRequest(commit))
	s.ask("the zombie aborts", zombie.endRequest(abort))
	if s.at(kmsg.InitProducerID, 3) {
		s.ask("the zombie asks for a new epoch", zombie.initRequest())
		before := *p
		p.init("the successor asks for a new epoch")
		before.init("and asks again")
		p.write("", t, 0)
		p.init("a new epoch within a transaction")
		s.ask("the state after it", p.describe())
	}
	p.write("the successor writes", t, 0)
	p.end("the successor commits", commit)
	p.write("", t, 1)
	s.ask("the first answer to a successor", s.newProducer("p").initRequest())
}

func arrivingLate(s *session) {
	t, p := s.newTopic("t", 2), s.newProducer("p").init("")
	p.write("", t, 0)
	late := *p
	p.end("", commit)
	s.ask("a batch after the commit", late.produce(t, 0))
	s.ask("a batch after the commit, to a new partition", late.produce(t, 1))
	s.ask("offsets after the commit", late.commitOffsetRequest(s.newMember("g", ""), t, 0, 1))
	s.ask("no transaction was opened", p.describe())
	p.write("the next transaction", t, 1)
	s.ask("a batch within the next transaction", late.produce(t, 0))
	s.ask("a batch outside the transaction", produce(t, 1, batchOf(batchtest.Producer(p.id, p.epoch, p.sequence[1]))))
	late.end("a commit within the next transaction", commit)
	s.ask("what became of the next transaction", p.describe())
	s.ask("the log", committedOnly(fetch(from{t, 0, 0}, from{t, 1, 0})))

	q := s.newProducer("q").init("")
	q.sequence[0] = 4
	q.write("a first batch that is not at 0", t, 0)
}

func committingInTransactions(s *session) {
	t, p, outsider := s.newTopic("t", 2), s.newProducer("p").init(""), s.newMember("g", "")
	group := outsider.group
	stable := func(req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchRequest {
		req.RequireStable = true
		return req
	}
	s.ask("", outsider.commit(t, 0, 1))
	p.commitOffset("offsets", outsider, t, 0, 2)
	p.commitOffset("offsets of a partition that has none", outsider, t, 1, 2)
	s.ask("ongoing", p.describe())
	s.ask("the old offset shows", fetchOffsets(group, t, 0, 1))
	s.ask("stable offsets are refused", stable(fetchOffsets(group, t, 0, 1)))
	s.ask("all stable offsets", stable(fetchAllOffsets(group)))
	for version := int16(7); version <= 9; version++ {
		s.with(kmsg.OffsetFetch, version, func() { s.ask(fmt.Sprint("stable offsets at version ", version), stable(fetchOffsets(group, t, 0))) })
	}
	p.end("", commit)
	s.ask("after a commit", stable(fetchOffsets(group, t, 0, 1)))
	p.commitOffset("", outsider, t, 0, 3)
	p.end("", abort)
	s.ask("after an abort", stable(fetchOffsets(group, t, 0)))
	p.commitOffset("", outsider, t, 0, 4)
	s.ask("", outsider.commit(t, 0, 5))
	p.end("", commit)
	s.ask("a later plain commit wins", stable(fetchOffsets(group, t, 0)))
	p.commitOffset("", outsider, t, 0, 6)
	s.ask("delete pending offsets", deleteOffsets(group, t, 0))
	p.end("", commit)
	s.ask("they stay deleted", stable(fetchOffsets(group, t, 0)))

	p.commitOffset("unknown partition", outsider, t, 9, 1)
	p.commitOffset("unknown topic", outsider, s.unknownTopic(), 0, 1)
	s.ask("too long metadata", edited(p.commitOffsetRequest(outsider, t, 0, 1), func(r *kmsg.TxnOffsetCommitRequest) {
		r.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	}))
	s.ask("another producer's ID", p.but(func(p *producer) { p.id += 1 << 40 }).commitOffsetRequest(outsider, t, 0, 1))
	if !s.at(kmsg.TxnOffsetCommit, 3) {
		return
	}
	a, c := s.newMember("g", "a", t), s.newConsumer("new", "c")
	a.join("")
	s.ask("", a.sync(nil))
	c.send("", c.join(t))
	for kind, m := range []*member{a, c.asMember(), s.newMember("unknown", "").but(stranger).but(ahead)} {
		of := " of " + []string{"a classic group", "a consumer group", "an unknown group"}[kind]
		p.commitOffset("a member"+of, m, t, 0, 7)
		s.ask("a generation to come"+of, p.commitOffsetRequest(m.but(ahead), t, 0, 8))
		s.ask("an unknown member"+of, p.commitOffsetRequest(m.but(stranger), t, 0, 9))
		s.ask("from outside"+of, p.commitOffsetRequest(m.but(func(m *member) { m.id, m.generation = "", -1 }), t, 0, 10))
	}
}

func leavingOffsetsPending(s *session) {
	t, p, q, outsider := s.newTopic("t", 1), s.newProducer("p").init(""), s.newProducer("q").init(""), s.newMember("g", "")
	p.commitOffset("", outsider, t, 0, 1)
	q.commitOffset("", outsider, t, 0, 2)
	s.ask("a group that has only pending offsets", describeGroups(outsider.group))
	q.end("", commit)
	p.end("", commit)
	s.ask("the later write wins, not the later commit", fetchOffsets(outsider.group, t, 0))

	p.commitOffset("", outsider, t, 0, 3)
	s.ask("delete the group", deleteGroups(outsider.group))
	p.end("", commit)
	s.ask("the deleted group's offsets", fetchAllOffsets(outsider.group))

	p.commitOffset("", outsider, t, 0, 4)
	s.newProducer("p").init("")
	s.ask("a successor aborts them", edited(fetchOffsets(outsider.group, t, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true }))

	a := s.newMember("static", "a", t).but(func(m *member) { m.instance = new("one") })
	zombie := a.but(func(m *member) { m.name = "the old a" })
	zombie.join("")
	s.ask("", zombie.sync(nil))
	a.join("")
	q.commitOffset("a static member that was replaced", zombie, t, 0, 5)
}

func transactingBadly(s *session) {
	t, p := s.newTopic("t", 2), s.newProducer("p")
	s.ask("an empty ID", p.but(func(p *producer) { p.name = "" }).initRequest())
	s.ask("a timeout of 0", p.but(func(p *producer) { p.timeout = 0 }).initRequest())
	s.ask("too long a timeout", p.but(func(p *producer) { p.timeout = 900_001 }).initRequest())
	s.newProducer("q").but(func(p *producer) { p.id, p.epoch = 1<<40, 3 }).init("a producer ID under a new transactional ID")
	p.init("")
	s.ask("a batch for a partition that was not added", p.produce(t, 0))
	s.ask("offsets that were not added", p.commitOffsetRequest(s.newMember("g", ""), t, 0, 1))
	s.ask("add known and unknown partitions", p.addPartitions(t, 0, 9))
	s.ask("add an unknown topic", p.addPartitions(s.unknownTopic(), 0))
	s.ask("none was added", p.describe())
	s.ask("add a partition twice", p.addPartitions(t, 0, 0))
	s.ask("add offsets of an empty group ID", p.addOffsets(""))
	s.ask("a batch with no transactional ID", edited(p.produce(t, 0), func(r *kmsg.ProduceRequest) { r.TransactionID = nil }))
	for _, c := range []struct {
		name   string
		change func(*producer)
	}{
		{"an empty transactional ID", func(p *producer) { p.name = "" }},
		{"an unknown transactional ID", func(p *producer) { p.name += "x" }},
		{"another producer's ID", func(p *producer) { p.id += 1 << 40 }},
		{"an epoch to come", func(p *producer) { p.epoch++ }},
	} {
		wrong := p.but(c.change)
		s.ask("add a partition with "+c.name, wrong.addPartitions(t, 0))
		s.ask("add offsets with "+c.name, wrong.addOffsets(s.name("g")))
		s.ask("produce with "+c.name, wrong.produce(t, 0))
		s.ask("commit with "+c.name, wrong.endRequest(commit))
		s.with(kmsg.EndTxn, 5, func() { s.ask("commit under KIP-890 with "+c.name, wrong.endRequest(commit)) })
	}
	s.ask("in the end", p.describe())
	p.end("commit partitions that have no records", commit)
	s.ask("the log", committedOnly(fetch(from{t, 0, 0})))
}

func readingInIsolation(s *session) {
	t, p, q := s.newTopic("t", 1), s.newProducer("p").init(""), s.newProducer("q").init("")
	p.write("", t, 0) // 0
	q.write("", t, 0) // 2
	q.end("", abort)  // 4
	s.ask("behind an open transaction", committedOnly(fetch(from{t, 0, 0})))
	p.end("", abort)  // 5
	q.write("", t, 0) // 6
	q.end("", commit) // 8
	p.write("", t, 0) // 9
	s.ask("", produce(t, 0, records("plain")))
	s.ask("committed records", committedOnly(fetch(from{t, 0, 0})))
	s.ask("from an abort's marker", committedOnly(fetch(from{t, 0, 5})))
	s.ask("after the aborts", committedOnly(fetch(from{t, 0, 6})))
	s.ask("one batch", edited(committedOnly(fetch(from{t, 0, 0})), func(r *kmsg.FetchRequest) { r.MaxBytes = 1 }))
	s.ask("at the stable offset", committedOnly(fetch(from{t, 0, 9})))
	s.ask("past the stable offset", committedOnly(fetch(from{t, 0, 11})))
	s.ask("all records", fetch(from{t, 0, 0}))
	stable := func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }
	s.ask("the end", listOffsets(t, 0, latest))
	s.ask("the stable end", edited(listOffsets(t, 0, latest), stable))

	waited := begin[*kmsg.FetchResponse](s, "a commit ends a wait", edited(committedOnly(fetch(from{t, 0, 9})), func(r *kmsg.FetchRequest) {
		r.MaxWaitMillis, r.MinBytes = 600_000, 1
	}))
	p.end("", commit)
	dropEnds(waited())

	other := s.newTopic("other", 1)
	q.write("", other, 0)
	s.ask("a time in an open transaction", edited(listOffsets(other, 0, past), stable))
	s.ask("delete records of an open transaction", deleteRecords(other, 0, 1))
	s.ask("the stable offset after that", committedOnly(fetch(from{other, 0, 1})))
}

func listingTransactions(s *session) {
	t, p, q := s.newTopic("t", 1), s.newProducer("open").init(""), s.newProducer("idle").init("")
	p.write("", t, 0)
	list := func(name string, edit func(*kmsg.ListTransactionsRequest)) {
		s.ask(name, edited(kmsg.NewPtrListTransactionsRequest(), edit))
	}
	list("all", func(*kmsg.ListTransactionsRequest) {})
	list("by state", func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "Dead", "empty"} })
	list("by an unknown state", func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"no such"} })
	list("by producer", func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = []int64{q.id} })
	list("by duration", func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3_600_000 })
	list("by pattern", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new(s.name("o.*")) })
	list("by part of a name", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("open") })
	list("by a bad pattern", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("(") })
	s.ask("describe", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name, q.name, s.name("unknown"), ""}})
	s.ask("", deleteTopics(topic{name: t.name}))
	s.ask("a transaction whose topic is deleted", p.describe())
	p.end("it can be committed", commit)
}

func abortingByHand(s *session) {
	t, p := s.newTopic("t", 2), s.newProducer("p").init("")
	mark := func(name string, p *producer, outcome bool, t topic, partition int32) {
		s.ask(name, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.id, ProducerEpoch: p.epoch, Committed: outcome, CoordinatorEpoch: 1000,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: []int32{partition}}},
		}}})
	}
	p.init("")
	p.write("", t, 0)
	p.write("", t, 1)
	mark("an old epoch", p.but(func(p *producer) { p.epoch-- }), abort, t, 0)
	mark("abort", p, abort, t, 0)
	s.ask("the log", committedOnly(fetch(from{t, 0, 0})))
	s.ask("the producers", describeProducers(t.name, 0))
	mark("unknown partition", p, abort, t, 9)
	mark("unknown topic", p, abort, s.unknownTopic(), 0)
	mark("commit", p, commit, t, 1)
}
