//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/remote/remotetest"
)

const (
	sourceBytes = 48 << 20
	hotSize     = 2 << 20
)

// topic is named after the client that wrote it.
type topic struct {
	name string
	// files are by partition.
	files [][]source
	// stored is the size of the topic's batches.
	stored int64
}

func (tp *topic) readWith(t *testing.T, c client, node *harness.Node, role string) {
	t.Helper()
	for p, records := range c.consume(t, node, tp.name) {
		sameFiles(t, fmt.Sprintf("%s reading %s-%d from the %s", c.name, tp.name, p, role), records, tp.files[p])
	}
}

func TestFilesOutliveTheOriginAndItsDisk(t *testing.T) {
	store := startSeaweedFS(t)
	own, followed := remotetest.NewProxy(t, store), remotetest.NewProxy(t, store)
	disk, flags := t.TempDir(), []string{"--bucket", own.Location.String(), "--hot-size", strconv.Itoa(hotSize), "--archive-interval", "200ms"}
	origin := harness.Start(t, append(flags, "--data-dir", disk, "--shards", "2")...)
	topics := sendSources(t, origin)
	origin.AwaitArchived()
	brokertest.Eventually(t, "the hot tier is trimmed", func() bool { return origin.Metric("shadowlog_log_bytes") <= 2*hotSize })

	// Each client reads another topic on each node, so every reader meets every writer, and none finds a warm cache.
	readAll := func(node *harness.Node, role string, bucket *remotetest.Proxy, turn int) {
		for i, c := range clients {
			tp := topics[(i+turn)%len(topics)]
			ranges, bytes := bucket.Ranges.Load(), bucket.RangedBytes.Load()
			tp.readWith(t, c, node, role)
			ranges, bytes = bucket.Ranges.Load()-ranges, bucket.RangedBytes.Load()-bytes
			t.Logf("%s read topic %s from the %s: %d ranged GETs, %d bytes", c.name, tp.name, role, ranges, bytes)
			if bytes < tp.stored/2 {
				t.Errorf("only %d of the %d bytes of topic %s came from the bucket", bytes, tp.stored, tp.name)
			}
		}
	}
	readAll(origin, "origin", own, 0)
	for _, tp := range topics {
		t.Run(tp.name+" wrote idempotent batches in its codecs", func(t *testing.T) { checkBatches(t, origin.Kafka, tp.name) })
	}

	origin.Kill()
	if err := os.RemoveAll(disk); err != nil {
		t.Fatal(err)
	}
	replica := harness.Start(t, "--follow", followed.Location.String(), "--follow-interval", "100ms")
	readAll(replica, "read replica", followed, 1)
	restored := harness.Start(t, append(flags, "--restore")...)
	readAll(restored, "restored node", own, 2)

	for i, c := range clients {
		writeAfterRestore(t, c, topics[i], restored, replica)
	}
	if replica.Stop(); followed.Writes.Load() != 0 {
		t.Errorf("the read replica made %d writes to the origin's bucket", followed.Writes.Load())
	}
	if own.Writes.Load() == 0 {
		t.Error("the proxy counted none of the origin's writes")
	}
	restored.Stop()
}

func sendSources(t *testing.T, node *harness.Node) (topics []*topic) {
	piles, before := goSources(t, len(clients)*len(codecs), sourceBytes), int64(0)
	for i, c := range clients {
		tp := &topic{name: c.name, files: piles[i*len(codecs):][:len(codecs)]}
		values, records := make(partitions, len(codecs)), 0
		for p, files := range tp.files {
			values[p] = toRecords(files)
			records += len(values[p])
		}
		node.Dial().Create(tp.name, int32(len(codecs)))
		c.produce(t, node, tp.name, values)
		tp.stored = int64(node.Metric("shadowlog_produced_bytes_total")) - before
		before += tp.stored
		t.Logf("%s sent %d records, in %d bytes of batches", c.name, records, tp.stored)
		topics = append(topics, tp)
	}
	return topics
}

// checkBatches looks at what was stored, since a client that doubts the broker's features drops them in silence.
func checkBatches(t *testing.T, address, topic string) {
	const codecBits = 7
	raw := brokertest.Dial(t, address)
	for p, codec := range codecs {
		reply := brokertest.Ask[*kmsg.FetchResponse](raw, brokertest.FetchRequest(topic, int32(p), 0))
		var used []string
		var batch kmsg.RecordBatch
		for data := reply.Topics[0].Partitions[0].RecordBatches; batch.ReadFrom(data) == nil; data = data[12+batch.Length:] {
			if batch.ProducerID < 0 {
				t.Fatalf("partition %d: the batch at offset %d has no producer ID", p, batch.FirstOffset)
			}
			used = append(used, codecs[batch.Attributes&codecBits])
		}
		// Clients leave a batch uncompressed when that is smaller, so one is enough.
		if !slices.Contains(used, codec) {
			t.Errorf("partition %d: the client was told to use %s, and sent %v", p, codec, slices.Compact(used))
		}
	}
}

func writeAfterRestore(t *testing.T, c client, tp *topic, restored, replica *harness.Node) {
	values := make(partitions, len(codecs))
	for p := range values {
		added := source{fmt.Sprintf("after-restore-%d", p), "written by " + c.name + "\n\nto the restored node\n"}
		values[p] = toRecords([]source{added})
		tp.files[p] = append(tp.files[p], added)
	}
	c.produce(t, restored, tp.name, values)
	fromRestored, fromReplica := restored.Dial(), replica.Dial()
	for p := range int32(len(codecs)) {
		end := fromRestored.ListOffset(tp.name, p, latestOffset).Offset
		brokertest.Eventually(t, "the read replica has the new records", func() bool {
			return fromReplica.ListOffset(tp.name, p, latestOffset).Offset == end
		})
	}
	tp.readWith(t, c, restored, "restored node, after new writes")
	tp.readWith(t, c, replica, "read replica, after new writes")
}
