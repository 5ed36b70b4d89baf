//go:build integration

package tools

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/coordinator"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// Record N of a filled partition has the time firstTime + N seconds.
const firstTime = 1_700_000_000_000

func TestKafkasOwnToolsWork(t *testing.T) {
	s := startShell(t, harness.StartCluster(t, 3, "--archive-interval", "200ms"))
	for _, c := range []struct {
		name  string
		check func(shell)
	}{
		{"topics", checkTopics},
		{"configs", checkConfigs},
		{"get-offsets", checkGetOffsets},
		{"delete-records", checkDeleteRecords},
		{"reassign-partitions", checkReassign},
		{"consumer-groups with a classic group", func(s shell) { checkGroups(s, "Classic") }},
		{"consumer-groups with a KIP-848 group", func(s shell) { checkGroups(s, "Consumer", kgo.ServerSideBalancer()) }},
		{"console-consumer", checkOffsetsTopic},
		{"transactions", checkTransactions},
		{"log-dirs and metadata-quorum", checkCluster},
	} {
		t.Run(c.name, func(t *testing.T) {
			s.t = t
			c.check(s)
		})
	}
}

func (s shell) probe(options ...kgo.Opt) *probe.Probe {
	return probe.New(s.t, s.cluster.Addresses(), options...)
}

// fill creates a topic whose partitions have 10 and 20 records.
func (s shell) fill(topic string) {
	s.cluster.Nodes[0].Dial().Create(topic, 2)
	var records []*kgo.Record
	for p := range int32(2) {
		for n := range 10 * int64(p+1) {
			records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: fmt.Append(nil, n), Timestamp: time.UnixMilli(firstTime + 1000*n)})
		}
	}
	s.probe().Write(records...)
}

func checkTopics(s shell) {
	s.run("topics --create --topic made --partitions 2 --replication-factor 3 --config retention.ms=60000").has(`^Created topic made\.$`)
	s.run("topics --list").has(`^made$`)
	s.run("topics --describe --topic made").has(
		`^Topic: made TopicId: \S{22} PartitionCount: 2 ReplicationFactor: 3 Configs: .*retention.ms=60000`,
		`^ Topic: made Partition: 1 Leader: \d Replicas: \d,\d,\d Isr: \d,\d,\d`)
	s.run("topics --describe --topic made --unavailable-partitions").lacks(`made`)
	s.refused("topics --create --topic made").has(`TopicExistsException`)
	s.refused("topics --create --topic wide --replication-factor 4").has(`InvalidReplicationFactorException`)
	s.run("topics --alter --topic made --partitions 5")
	s.await(`PartitionCount: 5`, "topics --describe --topic made")
	s.refused("topics --alter --topic made --partitions 3").has(`InvalidPartitionsException`)
	s.run("topics --delete --topic made")
	probe.Await(s.t, "the topic is gone", func() bool { return !s.run("topics --list").matches(`^made$`) })
}

func checkConfigs(s shell) {
	s.fill("tuned")
	s.run("configs --alter --topic tuned --add-config retention.bytes=5000000,cleanup.policy=[compact,delete]").has(`^Completed updating config for topic tuned\.$`)
	s.await(`retention.bytes=5000000 sensitive=false synonyms=\{DYNAMIC_TOPIC_CONFIG:retention.bytes=5000000, DEFAULT_CONFIG:log.retention.bytes=-1\}`,
		"configs --describe --topic tuned").has(`^ cleanup.policy=compact,delete `).lacks(`segment.ms`)
	s.run("configs --describe --entity-type topics").has(`^Dynamic configs for topic tuned are:$`)
	s.run("configs --alter --topic tuned --delete-config retention.bytes")
	s.await(`^ retention.bytes=-1 `, "configs --describe --topic tuned --all").has(`^ max.message.bytes=1048588 `)
	s.refused("configs --alter --topic tuned --add-config retention.ms=soon").has(`InvalidConfigurationException.*retention.ms`)
	s.run("configs --describe --broker 1 --all").has(`^All configs for broker 1 are:$`, `^ message.max.bytes=1048588 `)
	s.run("configs --describe --broker-defaults").has(`^Default configs for brokers in the cluster are:$`)
}

func checkGetOffsets(s shell) {
	s.fill("timed")
	s.cluster.AwaitArchived()
	for at, want := range map[string][2]int{
		"latest": {10, 20}, "earliest": {0, 0}, "max-timestamp": {9, 19}, "earliest-local": {0, 0}, "latest-tiered": {9, 19},
		fmt.Sprint(firstTime + 4500): {5, 5},
	} {
		s.run("get-offsets --topic timed --time " + at).has(fmt.Sprintf(`\Atimed:0:%d\ntimed:1:%d\n\z`, want[0], want[1]))
	}
}

func checkDeleteRecords(s shell) {
	s.fill("trimmed")
	plan := probe.File(s.t, `{"version":1,"partitions":[{"topic":"trimmed","partition":0,"offset":4},{"topic":"trimmed","partition":1,"offset":-1}]}`)
	s.run("delete-records --offset-json-file", plan).has(`^partition: trimmed-0 low_watermark: 4$`, `^partition: trimmed-1 low_watermark: 20$`)
	s.run("get-offsets --topic trimmed --time earliest").has(`^trimmed:0:4$`, `^trimmed:1:20$`)
	plan = probe.File(s.t, `{"version":1,"partitions":[{"topic":"trimmed","partition":0,"offset":11}]}`)
	s.try("delete-records --offset-json-file", plan).has(`^partition: trimmed-0 error: .*OffsetOutOfRangeException`)
}

func checkReassign(s shell) {
	s.run("topics --create --topic moved --replica-assignment 0")
	s.probe().Write(&kgo.Record{Topic: "moved", Value: []byte("carried along")})
	s.run("reassign-partitions --generate --broker-list 2 --topics-to-move-json-file", probe.File(s.t, `{"version":1,"topics":[{"topic":"moved"}]}`)).has(
		`^Current partition replica assignment\n.*"replicas":\[0\]`, `^Proposed partition reassignment configuration\n.*"replicas":\[2\]`)
	plan := probe.File(s.t, `{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[2,1]}]}`)
	s.run("reassign-partitions --execute --reassignment-json-file", plan).has(`^Successfully started partition reassignment for moved-0$`)
	s.await(`^Reassignment of partition moved-0 is completed\.$`, "reassign-partitions --verify --reassignment-json-file", plan).has(`^Clearing broker-level throttles`)
	s.run("reassign-partitions --list").lacks(`moved`)
	s.await(`Partition: 0 Leader: [12] Replicas: 2,1 `, "topics --describe --topic moved")
	s.run("console-consumer --topic moved --partition 0 --offset earliest --max-messages 1").has(`^carried along$`)
}

func checkGroups(s shell, kind string, options ...kgo.Opt) {
	name := "readers-" + kind
	s.fill(name)
	member := s.probe(append(options, kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.DisableAutoCommit(), kgo.ClientID("reader"))...)
	if err := member.CommitRecords(s.t.Context(), member.Take(30)...); err != nil {
		s.t.Fatal(err)
	}
	member.Write(&kgo.Record{Topic: name, Partition: 1})
	group, row := " --group "+name, "^"+name+" "+name

	s.run("consumer-groups --list --state --type").has("^" + name + " " + kind + " Stable")
	s.run("consumer-groups --describe"+group).has(row+` 0 10 10 0 \S+ /127.0.0.1 reader ?$`, row+` 1 20 21 1 \S+ /127.0.0.1 reader ?$`)
	s.run("consumer-groups --describe --members --verbose" + group).has(`/127.0.0.1 reader 2 .*` + name + `:0,1`)
	s.run("consumer-groups --describe --state" + group).has("^" + name + ` 127.0.0.1:\d+ \(\d\) \S+ Stable 1`)
	s.try("consumer-groups --delete" + group).has(`GroupNotEmptyException`)
	s.try("consumer-groups --delete-offsets --topic " + name + group).has(`subscribed`)

	member.Close()
	s.await(` Empty 0`, "consumer-groups --describe --state"+group)
	s.run("consumer-groups --reset-offsets --all-topics --execute --shift-by -3"+group).has(row+` 0 7 ?$`, row+` 1 17 ?$`)
	s.run("consumer-groups --delete-offsets --topic " + name + ":0" + group).has(name + ` 0 Successful`)
	s.run("consumer-groups --describe"+group).has(`has no active members`, row+` 1 17 21 4 `).lacks(row + ` 0 `)
	s.run("consumer-groups --delete" + group).has(`was successful`)
	s.run("consumer-groups --list").lacks(name)
}

func checkOffsetsTopic(s shell) {
	const group = "watched"
	s.fill("lagging")
	s.run("console-consumer --topic lagging --from-beginning --max-messages 30 --group " + group).has(`^Processed a total of 30 messages$`)
	s.run("topics --list").has(`^__consumer_offsets$`)
	s.run("topics --list --exclude-internal").lacks(`__consumer_offsets`)

	partition := coordinator.PartitionOf(group)
	read := fmt.Sprintf("console-consumer --topic __consumer_offsets --partition %d --offset earliest --max-messages %d --formatter org.apache.kafka.tools.consumer.",
		partition, s.probe().Ends("__consumer_offsets", coordinator.Partitions)[partition])
	s.run(read+"OffsetsMessageFormatter").has(
		`"data":\{"group":"watched","topic":"lagging","partition":0\}\},"value":\{"version":\d,"data":\{"offset":10,`,
		`"data":\{"group":"watched","topic":"lagging","partition":1\}\},"value":\{"version":\d,"data":\{"offset":20,`)
	s.run(read + "GroupMetadataMessageFormatter").has(
		`"data":\{"group":"watched"\}\},"value":\{"version":\d,"data":\{"protocolType":"consumer","generation":1,"protocol":"range".*"clientId":"console-consumer"`)
}

func checkTransactions(s shell) {
	s.cluster.Nodes[0].Dial().Create("ledger", 1)
	open := func(id string) int64 {
		producer := s.probe(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
		if err := producer.BeginTransaction(); err != nil {
			s.t.Fatal(err)
		}
		r := &kgo.Record{Topic: "ledger", Value: []byte("from " + id)}
		producer.Write(r)
		return r.ProducerID
	}
	stuck, look := open("stuck"), s.probe()
	look.Write(&kgo.Record{Topic: "ledger", Value: []byte("held back")})

	s.run("transactions list").has(fmt.Sprintf(`^stuck \d %d Ongoing`, stuck))
	s.run("transactions describe --transactional-id stuck").has(fmt.Sprintf(`^\d stuck %d \d+ Ongoing 600000 \d{13} \d+ ledger-0`, stuck))
	s.run("transactions describe-producers --topic ledger --partition 0").has(fmt.Sprintf(`^%d \d+ -?\d+ 0 \d{13} 0 ?$`, stuck))
	// Its coordinator knows of it, so it is open and not hanging.
	s.run("transactions find-hanging --topic ledger --max-transaction-timeout 0").has(`^Topic Partition ProducerId`).lacks(`^ledger`)
	if end := look.Ends("ledger", 1)[0]; end != 0 {
		s.t.Errorf("the last stable offset is %d with a transaction open at 0", end)
	}

	s.run("transactions abort --topic ledger --partition 0 --start-offset 0")
	s.run("transactions describe-producers --topic ledger --partition 0").has(fmt.Sprintf(`^%d .* None ?$`, stuck))
	s.run("console-consumer --topic ledger --partition 0 --offset earliest --max-messages 1 --isolation-level read_committed").has(`^held back$`)

	open("runaway")
	s.run("transactions forceTerminateTransaction --transactionalId runaway")
	probe.Await(s.t, "the transaction is aborted", func() bool { return look.Ends("ledger", 1)[0] >= 5 })
	if records := look.ReadCommitted("ledger", 1)[0]; len(records) != 1 {
		s.t.Errorf("%d records are committed, want only the one outside the transactions", len(records))
	}
}

func checkCluster(s shell) {
	s.fill("sized")
	s.await(`"partition":"sized-1","size":[1-9]`, "log-dirs --describe --topic-list sized")
	s.run("metadata-quorum describe --status").has(`^LeaderId: [012]$`, `^CurrentVoters: .*"id": 2`)
}
