//go:build integration

package oracle

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// estate is what a superuser has made for a holder.
type estate struct {
	*session
	// No holder has a right to hidden, and missing does not exist.
	mine, hidden, missing, doomed, doomedByID topic
	member                                    *member
	consumer                                  *consumer
	producer                                  *producer
}

// atNewest runs part of a script at the newest versions.
func (s *session) atNewest(part func()) {
	defer func(versions map[kmsg.Key]int16) { s.versions = versions }(s.versions)
	s.versions = s.server.newest
	part()
}

func (e *estate) build() {
	req, topics := createTopics(), map[string]*topic{"my-topic": &e.mine, "hidden": &e.hidden, "my-doomed": &e.doomed, "my-other": &e.doomedByID}
	for name := range topics {
		req.Topics = append(req.Topics, topicSpec(e.name(name), 1, 1))
	}
	e.ask("", req)
	for name, t := range topics {
		*t = e.lookUp(e.name(name))
	}
	e.ask("", produce(e.mine, 0, records("a")))
	for _, group := range []string{"my-offsets", "hidden"} {
		e.ask("", e.newMember(group, "").commit(e.mine, 0, 1))
		e.ask("", e.newMember(group, "").commit(e.hidden, 0, 0))
	}
	e.member = e.newMember("my-classic", "m", e.mine)
	e.member.join("")
	e.ask("", e.member.sync(plan{e.member: assignment(e.mine, 0)}))
	e.consumer = e.newConsumer("my-consumers", "c")
	e.consumer.send("", e.consumer.join(e.mine))
	e.producer = e.newProducer("my-transaction").init("")
	e.ask("", e.producer.addPartitions(e.doomed, 0))
	e.ask("", e.producer.addPartitions(e.hidden, 0))
	e.newProducer("hidden").init("")
}

// eachTopic sends a request for a topic that the rights are about, for one that they are not, and for such that do not exist.
func (e *estate) eachTopic(name string, request func(topic) kmsg.Request) {
	e.ask(name+", mine", request(e.mine))
	e.ask(name+", hidden", request(e.hidden))
	e.ask(name+", missing", request(e.missing))
	e.ask(name+", missing and hidden", request(e.unknownTopic()))
}

func (e *estate) names() []string {
	return []string{e.mine.name, e.hidden.name, e.missing.name, e.name("unknown"), e.name("my bad name"), e.name("a bad name")}
}

func (e *estate) describeTopics() {
	e.with(kmsg.Metadata, max(e.versions[kmsg.Metadata], 4), func() { // earlier versions create topics
		e.ask("metadata by name", edited(metadata(e.names()...), withOperations))
	})
	e.ask("metadata of all", edited(&kmsg.MetadataRequest{}, withOperations))
	if e.at(kmsg.Metadata, 12) {
		req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: e.mine.id}, {TopicID: e.hidden.id}, {TopicID: unknownID}}}
		e.ask("metadata by ID", edited(req, withOperations))
	}
	e.ask("partitions by name", describePartitions(2000, nil, e.names()...))
	e.ask("partitions of all", describePartitions(2000, nil))
	e.ask("a page of partitions", describePartitions(1, nil, e.hidden.name, e.doomed.name, e.mine.name, e.name("unknown")))
	e.ask("the last page", describePartitions(1, &kmsg.DescribeTopicPartitionsRequestCursor{Topic: e.mine.name}, e.hidden.name, e.mine.name, e.name("unknown")))
}

func (e *estate) useRecords() {
	e.eachTopic("fetch", func(t topic) kmsg.Request { return fetch(from{t, 0, 0}, from{t, 9, 0}) })
	e.ask("fetch two topics", committedOnly(fetch(from{e.hidden, 0, 0}, from{e.mine, 0, 0})))
	e.ask("fetch as a replica", edited(fetch(from{e.mine, 0, 0}), func(r *kmsg.FetchRequest) {
		if r.ReplicaID = 7; e.at(kmsg.Fetch, 15) {
			r.ReplicaState.ID = 7
		}
	}))
	e.eachTopic("list offsets", func(t topic) kmsg.Request { return listOffsets(t, 0, latest) })
	e.eachTopic("an epoch's end", func(t topic) kmsg.Request {
		return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: e.epoch}}},
		}}
	})
	e.eachTopic("describe producers", func(t topic) kmsg.Request { return describeProducers(t.name, 0, 9) })
	e.eachTopic("produce", func(t topic) kmsg.Request { return produce(t, 0, records("b")) })
	e.ask("produce with bad acks", withAcks(7, produce(e.mine, 0, records("c"))))
	e.ask("produce with a transactional ID and no transaction", edited(produce(e.hidden, 0, records("c")), func(r *kmsg.ProduceRequest) { r.TransactionID = &e.producer.name }))
	e.eachTopic("delete records", func(t topic) kmsg.Request { return deleteRecords(t, 0, 0) })
	e.idempotentProducer("an idempotent producer")
}

func (e *estate) useGroups() {
	groups := []string{e.member.group, e.consumer.group, e.name("hidden"), e.name("my-missing"), e.name("unknown"), ""}
	e.ask("find groups", findCoordinator(groupCoordinator, groups...))
	e.ask("list groups", kmsg.NewPtrListGroupsRequest())
	e.ask("describe groups", &kmsg.DescribeGroupsRequest{Groups: groups[:5], IncludeAuthorizedOperations: true})
	e.ask("describe consumers", &kmsg.ConsumerGroupDescribeRequest{Groups: groups[:5], IncludeAuthorizedOperations: true})
	e.ask("join", e.member.but(stranger).joinRequest())
	e.ask("sync", e.member.sync(nil))
	e.ask("heartbeat", e.member.heartbeat())
	e.ask("leave", e.member.leave())
	e.ask("a consumer's heartbeat", e.consumer.heartbeat())
	e.eachTopic("subscribe", func(t topic) kmsg.Request { return e.newConsumer("my-"+t.name, "c").join(t) })
	e.ask("subscribe with a bad request", edited(e.consumer.join(e.hidden), func(r *heartbeat) { r.RebalanceTimeoutMillis = -1 }))
	e.ask("delete groups", deleteGroups(groups[:5]...))
}

func (e *estate) useOffsets() {
	m := e.newMember("my-offsets", "")
	e.eachTopic("commit", func(t topic) kmsg.Request { return m.commit(t, 0, 1) })
	e.eachTopic("fetch offsets", func(t topic) kmsg.Request { return fetchOffsets(m.group, t, 0) })
	e.ask("fetch all offsets", fetchAllOffsets(m.group))
	e.ask("fetch a hidden group's offsets", fetchAllOffsets(e.name("hidden")))
	e.eachTopic("delete offsets", func(t topic) kmsg.Request { return deleteOffsets(m.group, t, 0) })
	e.ask("delete a missing group's offsets", deleteOffsets(e.name("my-missing"), e.hidden, 0))
}

func (e *estate) useTransactions() {
	p, m := e.producer, e.newMember("my-offsets", "")
	ids := []string{p.name, e.name("hidden"), e.name("my-missing"), e.name("unknown"), ""}
	e.ask("find transactions", findCoordinator(transactionCoordinator, ids...))
	e.ask("list transactions", kmsg.NewPtrListTransactionsRequest())
	e.ask("describe transactions", &kmsg.DescribeTransactionsRequest{TransactionalIDs: ids})
	e.eachTopic("add partitions", func(t topic) kmsg.Request { return p.addPartitions(t, 0) })
	e.ask("add two topics", edited(p.addPartitions(e.mine, 0), func(r *kmsg.AddPartitionsToTxnRequest) {
		r.Topics = append(r.Topics, p.addPartitions(e.hidden, 0).Topics...)
	}))
	e.eachTopic("produce in a transaction", func(t topic) kmsg.Request { return p.produce(t, 0) })
	e.ask("add offsets", p.addOffsets(m.group))
	e.ask("add a hidden group's offsets", p.addOffsets(e.name("hidden")))
	e.eachTopic("commit in a transaction", func(t topic) kmsg.Request { return p.commitOffsetRequest(m, t, 0, 1) })
	e.ask("end", p.endRequest(abort))
	e.newProducer("my-new").init("init")
	e.ask("init with a bad timeout", e.newProducer("hidden").but(func(p *producer) { p.timeout = -1 }).initRequest())
	e.eachTopic("write markers", func(t topic) kmsg.Request {
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{ProducerID: 1 << 40, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: []int32{9}}}},
		}}
	})
}

func (e *estate) useConfigs() {
	const setting = "max.message.bytes"
	dry := func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }
	e.eachTopic("describe configs", func(t topic) kmsg.Request { return describeConfigs(ofTopic, t.name, setting) })
	e.eachTopic("alter configs", func(t topic) kmsg.Request { return edited(alterConfigs(ofTopic, t.name, setting, "1000"), dry) })
	e.eachTopic("alter incrementally", func(t topic) kmsg.Request {
		return validateOnly(alterIncrementally(ofTopic, t.name, set(setting, "1000")))
	})
	e.ask("alter one setting twice", alterIncrementally(ofTopic, e.hidden.name, set(setting, "1"), set(setting, "2")))
	for _, r := range []struct {
		step, name string
		kind       kmsg.ConfigResourceType
	}{{"the broker", "0", ofBroker}, {"all brokers", "", ofBroker}, {"another broker", "7", ofBroker}, {"the logger", "0", ofLogger}, {"a group", e.member.group, ofGroup}} {
		e.ask("describe "+r.step, describeConfigs(r.kind, r.name, "unknown"))
		e.ask("alter "+r.step, validateOnly(alterIncrementally(r.kind, r.name)))
	}
	e.ask("describe client metrics", describeConfigs(ofMetrics, "", "unknown"))
	e.ask("describe an unknown kind", describeConfigs(ofNothing, "a"))
	e.ask("alter an unknown kind", alterIncrementally(ofNothing, "a"))
	e.ask("list config resources", &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(ofTopic)}})
}

func (e *estate) runCluster() {
	other := e.name("other")
	e.ask("describe the cluster", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
	e.ask("describe a quorum", describeQuorum("other", 0))
	dirs := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: e.doomedByID.name, Partitions: []int32{0}}}}
	e.ask("describe log dirs", dirs)
	e.ask("move to a log dir", &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: "/unknown", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: e.mine.name, Partitions: []int32{0}}}},
	}})
	e.ask("elect", elect(0, e.mine.name, 0))
	e.ask("reassign", reassign(e.mine.name, 0))
	e.ask("list reassignments", kmsg.NewPtrListPartitionReassignmentsRequest())
	e.ask("create ACLs", e.grant("allow $other read topic $t"))
	e.ask("describe ACLs", describeACLs(aclsOf(other)))
	e.ask("delete ACLs", deleteACLs(aclsOf(other)))
	e.ask("alter users", alterUsers([]removal{{Name: e.name("unknown"), Mechanism: sha256}}, credential(other, sha256)))
	e.ask("describe users", describeUsers(other, e.name("u")))
	// Kafka fails inside, and sends no answer, if it refuses a null list.
	e.ask("describe all users", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}})
	e.ask("alter quotas", alterQuota([]party{{Type: ofUser, Name: &other}}, rate(produceRate, 1000)))
	e.ask("describe quotas", describeQuotas(false, match(ofUser, exactly, &other)))
}

func (e *estate) changeTopics() {
	specs := createTopics(topicSpec(e.name("my-new"), 1, 1), topicSpec(e.name("twice"), 1, 1), topicSpec(e.name("twice"), 1, 1))
	for _, name := range slices.Delete(e.names(), 2, 4) {
		specs.Topics = append(specs.Topics, topicSpec(name, 1, 1))
	}
	e.ask("create topics", specs)
	e.eachTopic("create partitions", func(t topic) kmsg.Request {
		return edited(grow(t.name, 2), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true })
	})
	e.ask("delete by name", deleteTopics(topic{name: e.doomed.name}, topic{name: e.missing.name}, topic{name: e.name("unknown")}))
	if e.at(kmsg.DeleteTopics, 6) {
		e.ask("delete by ID", deleteTopics(topic{id: e.doomedByID.id}, topic{id: e.hidden.id}, topic{id: unknownID}))
	}
	e.ask("delete a hidden topic", deleteTopics(topic{name: e.hidden.name}))
	// Kafka calls a topic unknown until it has made it.
	auto := edited(metadata(e.name("my-auto"), e.name("auto"), e.name("my bad name")), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true })
	askUntil(e.session, "create on first use", edited(auto, withOperations), func(r *kmsg.MetadataResponse) bool {
		return !slices.ContainsFunc(r.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.ErrorCode == kerr.UnknownTopicOrPartition.Code || t.ErrorCode == kerr.LeaderNotAvailable.Code
		})
	})
	e.asAdmin(func() { e.atNewest(func() { e.ask("the topics in the end", &kmsg.MetadataRequest{}) }) })
}
