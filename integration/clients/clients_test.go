//go:build integration

package clients

import (
	"debug/buildinfo"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

const (
	partitions = 3
	batchLines = 300

	classic = "classic"
	kip848  = "consumer"
)

// place is where a client works. Its topic has the client's name.
type place struct {
	brokers []string
	topic   string
}

type record struct {
	partition int32
	offset    int64
	line      string
}

type library interface {
	produce(t *testing.T, at place, lines []string)
	// consume reads committed records in a group, from its offsets or else from the start. Then it commits and leaves.
	consume(t *testing.T, at place, group string, count int) []record
}

type transactor interface {
	// transact does what the package comment says.
	transact(t *testing.T, at place, aborted, committed []string, group string)
}

type client struct {
	name, protocol string
	library
}

func allClients(t *testing.T) []client {
	java := javaProgram(t)
	return []client{
		{"kcat", classic, kcat{}},
		{"confluent-kafka", classic, script{python(t, "confluent.py"), classic}},
		{"confluent-kafka-848", kip848, script{python(t, "confluent.py"), kip848}},
		{"kafka-python", classic, script{python(t, "kafka_python.py"), classic}},
		{"kafkajs", classic, script{kafkaJS, classic}},
		{"sarama", classic, saramaLibrary{}},
		{"kafka-go", classic, kafkaGo{}},
		{"java", classic, script{java, classic}},
		{"java-848", kip848, script{java, kip848}},
	}
}

func lines(batch string) (lines []string) {
	for i := range batchLines {
		lines = append(lines, fmt.Sprintf("key-%d:%s-%03d", i, batch, i))
	}
	return lines
}

func TestEachClientProducesResumesInAGroupAndReadsTheBucket(t *testing.T) {
	clients, c := allClients(t), harness.StartCluster(t, 3, "--archive-interval", "200ms")
	// They run at once, whatever -parallel says, since they mostly wait for their groups to form.
	each := func(phase string, brokers []string, check func(*testing.T, client, place)) bool {
		return t.Run(phase, func(t *testing.T) {
			var running sync.WaitGroup
			for _, cl := range clients {
				running.Go(func() { t.Run(cl.name, func(t *testing.T) { check(t, cl, place{brokers, cl.name}) }) })
			}
			running.Wait()
		})
	}
	for _, cl := range clients {
		c.Nodes[0].Dial().Create(cl.name, partitions)
	}
	if !each("live", c.Addresses(), checkLive) {
		return
	}

	restored := probe.Restore(t, c)
	each("restored", []string{restored.Kafka}, func(t *testing.T, cl client, at place) {
		want := slices.Concat(lines("first"), lines("second"))
		checkRead(t, cl, at, at.topic+"-anew", want)
	})
	hot, cold := restored.Metric("shadowlog_read_bytes_total", `tier="hot"`), restored.Metric("shadowlog_read_bytes_total", `tier="cold"`)
	if hot != 0 || cold == 0 {
		t.Errorf("the restored node served %v bytes from its hot tier and %v from the bucket", hot, cold)
	}
}

func checkLive(t *testing.T, cl client, at place) {
	cl.produce(t, at, lines("first"))
	checkRead(t, cl, at, at.topic, lines("first"))

	if tx, can := cl.library.(transactor); can {
		tx.transact(t, at, lines("aborted"), lines("second"), at.topic+"-txn")
		look := probe.New(t, at.brokers)
		probe.Await(t, "the transaction's offset is committed", func() bool { return len(look.Committed(at.topic+"-txn", at.topic)) > 0 })
		if got := look.Committed(at.topic+"-txn", at.topic); !maps.Equal(got, probe.Offsets{0: 2}) {
			t.Errorf("the transactions left the offsets %v, want only 2 in partition 0", got)
		}
	} else {
		cl.produce(t, at, lines("second"))
	}
	checkRead(t, cl, at, at.topic, lines("second"))
}

// checkRead has the client consume, and compares what it read and committed with what franz-go finds.
func checkRead(t *testing.T, cl client, at place, group string, want []string) {
	t.Helper()
	records, look := cl.consume(t, at, group, len(want)), probe.New(t, at.brokers)
	stored := map[record]bool{}
	for _, r := range slices.Concat(look.ReadCommitted(at.topic, partitions)...) {
		stored[record{r.Partition, r.Offset, string(r.Key) + ":" + string(r.Value)}] = true
	}
	var got []string
	next := probe.Offsets{}
	for _, r := range records {
		if !stored[r] || r.offset < next[r.partition] {
			t.Fatalf("group %s read %+v, which is out of order or not in the topic", group, r)
		}
		got, next[r.partition] = append(got, r.line), r.offset+1
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("group %s read %d records that are not the %d wanted: %v", group, len(got), len(want), got)
	}
	committed, ends := look.Committed(group, at.topic), look.Ends(at.topic, partitions)
	for p := range int32(partitions) {
		// Some clients commit past a transaction's marker.
		if next[p] == 0 || committed[p] < next[p] || committed[p] > ends[p] {
			t.Errorf("group %s read up to %v of %v, and committed %v", group, next, ends, committed)
		}
	}
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(t.Context(), look)
	if err != nil || !slices.ContainsFunc(listed.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return g.Group == group && strings.EqualFold(g.GroupType, cl.protocol)
	}) {
		t.Errorf("no group %s of type %s is in %+v, error %v", group, cl.protocol, listed, err)
	}
}

func TestClientLibrariesStayOutOfTheBinary(t *testing.T) {
	info, err := buildinfo.ReadFile(harness.Binary(t))
	if err != nil || len(info.Deps) == 0 {
		t.Fatalf("the binary lists no modules: %v", err)
	}
	for _, module := range info.Deps {
		if strings.HasSuffix(module.Path, "/sarama") || strings.HasSuffix(module.Path, "/kafka-go") {
			t.Errorf("the binary has %s", module.Path)
		}
	}
}
