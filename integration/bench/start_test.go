package bench

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/archiver"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/providers"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

const historyTopic, historyPartitions = "history", 16

// realHistory has a node write 100 MiB.
func realHistory(b *testing.B, at remote.Location) {
	node := harness.Start(b, "--bucket", at.String())
	produce(b, node, workload{historyTopic, historyPartitions, bulkRecords, 100 << 20 / (bulkRecords * recordSize), 0})
	node.Stop()
}

// synthetic is an index of full pages over extents of 32 MiB. Each partition's first extent and the pages on the
// way to it are objects. Every other entry has true offsets and sizes, and names an object that is not there.
type synthetic struct {
	objects map[string][]byte
	last    shadowindex.SegmentID
	first   shadowindex.Extent
}

const extentBytes, extentRecords = 32 << 20, 32 << 10

func (s *synthetic) name(level shadowindex.Level) shadowindex.SegmentID {
	s.last.Part, s.last.Level = s.last.Part+1, level
	return s.last
}

func (s *synthetic) page(first, width, extents int64, height uint8) shadowindex.Page {
	id, end := s.name(shadowindex.PageLevel), min(first+width, extents)
	if first > 0 {
		return shadowindex.Page{ID: id, Height: height, Offset: first * extentRecords, End: end * extentRecords, Bytes: (end - first) * extentBytes, Size: 20 << 10}
	}
	var entries shadowindex.Entries
	for n := int64(0); n < end && height > 0; n += width / shadowindex.BranchSize {
		entries.Pages = append(entries.Pages, s.page(n, width/shadowindex.BranchSize, extents, height-1))
	}
	for n := int64(0); n < end && height == 0; n++ {
		e := s.first
		if n > 0 {
			e.Segment, e.Offset, e.End, e.Size, e.SegmentSize = s.name(shadowindex.Settled), n*extentRecords, (n+1)*extentRecords, extentBytes, extentBytes+e.SegmentSize
		}
		entries.Extents = append(entries.Extents, e)
	}
	page, raw := shadowindex.NewPage(id, entries)
	s.objects[id.Key()] = raw
	return page
}

func (s *synthetic) partition(b *testing.B, id shadowindex.PartitionID, bytes int64) shadowindex.Change {
	var data []byte
	for offset := range int64(1024) {
		one := batch.Batch(batchtest.Build(batchtest.Values(1, strings.Repeat("x", recordSize))))
		one.Stamp(offset, 0)
		data = append(data, one...)
	}
	runs, name := []shadowindex.Run{{Partition: id, Size: len(data)}}, s.name(shadowindex.Settled)
	buf := make([]byte, shadowindex.SegmentRoom(runs))
	copy(buf[shadowindex.SegmentHeaderSize:], data)
	segment, first, err := shadowindex.FinishSegment(name, buf, runs)
	must(b, err)
	s.objects[name.Key()], s.first = segment, first[0]
	extents, width, height := bytes/extentBytes+1, int64(shadowindex.LeafSize), uint8(0)
	for ; width < extents; height++ {
		width *= shadowindex.BranchSize
	}
	p := shadowindex.Partition{End: extents * extentRecords, Epochs: shadowindex.Epochs{{}}}
	p.Root = new(s.page(0, width, extents, height))
	return p.AsChange(id)
}

// syntheticHistory writes the index of 1 PiB. Each chain has the most manifests that can follow a checkpoint of its size.
func syntheticHistory(b *testing.B, at remote.Location) {
	const shards, manifests = 4, 63
	s := &synthetic{objects: map[string][]byte{}, last: shadowindex.SegmentID{Incarnation: 1, Shard: 1}}
	topic := &shadowindex.Topic{ID: shadowindex.NewID(), Name: historyTopic}
	contents := shadowindex.Contents{Version: 1, LastShard: shards, Shards: map[shadowindex.ChainID]shadowindex.ShardSpec{}, Topics: map[shadowindex.ID]*shadowindex.Topic{topic.ID: topic}}
	changes := map[shadowindex.ChainID][]shadowindex.Change{}
	for number := range int32(historyPartitions) {
		shard := shadowindex.ChainID(1 + number%shards)
		contents.Shards[shard], topic.Partitions = shadowindex.ShardSpec{}, append(topic.Partitions, shadowindex.Placement{Shard: shard})
		changes[shard] = append(changes[shard], s.partition(b, shadowindex.PartitionID{Topic: topic.ID, Number: number}, 1<<50/historyPartitions))
	}
	publish := func(state shadowindex.State, manifest []byte) {
		must(b, state.Apply(manifest))
		s.objects[shadowindex.ManifestKey(1, state.Head().Chain, state.Head().Number)] = manifest
	}
	for catalog := new(shadowindex.Catalog); catalog.Head().Number < manifests; {
		publish(catalog, catalog.Manifest(contents, shadowindex.Vitals{}))
	}
	for id, first := range changes {
		for shard := shadowindex.NewShard(id); shard.Head().Number < manifests; first = nil {
			publish(shard, shadowindex.Delta{CatalogVersion: 1, Changes: first}.Manifest(shard.Head(), 1))
		}
	}
	s.objects[shadowindex.IncarnationKey(1)] = shadowindex.Incarnation{Number: 1, Cluster: shadowindex.NewID()}.Encode()
	store, err := providers.Open(b.Context(), vfs.OS{}, at)
	must(b, err)
	must(b, archiver.Put(b.Context(), store, s.objects))
}

// BenchmarkReplicaAndRestoreStart times new processes, from their launch to a client's first record.
func BenchmarkReplicaAndRestoreStart(b *testing.B) {
	onlyByName(b)
	t := newTable()
	for range *rounds {
		for i, fill := range []func(*testing.B, remote.Location){realHistory, syntheticHistory} {
			size, at := []string{"100 MiB", "1 PiB"}[i], remotetest.FakeS3(b, nil)
			fill(b, at)
			// The scrub would rightly report the segments that are not there.
			url, flags := behindCloud(b, at).Location.String(), []string{"--scrub-rate", "0"}

			began := time.Now()
			replica := harness.Start(b, append(flags, "--follow", url)...)
			records, _, err := replica.Dial().TryFetch(historyTopic, 0, 0)
			if t.addUnder("New replica's first record, "+size+", s", time.Since(began).Seconds(), 10); len(records) == 0 {
				must(b, err, errors.New("the replica gave no record"))
			}
			end := replica.Dial().ListOffset(historyTopic, 0, latest).Offset
			replica.Kill()

			began = time.Now()
			c := harness.StartClusterOn(b, url, 3, slices.Concat(flags, []string{"--restore"})...)
			producer, r := probe.New(b, c.Addresses()), &kgo.Record{Topic: historyTopic}
			producer.Write(r)
			if t.addUnder("Three restored nodes' first write, "+size+", s", time.Since(began).Seconds(), 10); r.Offset != end {
				b.Fatalf("the first write got offset %d, not %d", r.Offset, end)
			}
			producer.Close()
			c.Destroy()
		}
	}
	t.print("The bucket takes 30 ms to the first byte, and gives 90 MB/s a connection.")
}
