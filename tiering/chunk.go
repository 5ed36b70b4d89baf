package tiering

import (
	"container/list"
	"context"
	"io"
	"iter"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Segments are cached in aligned chunks, so that small partitions that share a segment share a request too.
// A bucket sends one in a fiftieth of the time that it takes to answer at all.
const chunkSize = 64 << 10

// region is bytes [from, to) of an object, cut into chunks from its start.
type region struct {
	store    remote.Store
	copies   Copies
	cluster  shadowindex.ID
	object   shadowindex.Object
	from, to int64
}

func (p *Partition) region(o shadowindex.Object, pos, size int64) region {
	return region{p.Store, p.Copies, p.Cluster, o, pos, pos + size}
}

func (p *Partition) segmentOf(e shadowindex.Extent) region {
	return p.region(e.Object(), 0, e.SegmentSize)
}

func (p *Partition) tableOf(e shadowindex.Extent) region {
	return p.region(e.Object(), e.TablePos, e.TableSize)
}

func (p *Partition) pageOf(page shadowindex.Page) region {
	return p.region(page.Object(), 0, page.Size)
}

func (o region) open(ctx context.Context, pos, n int64) (io.ReadCloser, error) {
	if o.copies != nil {
		return o.copies.Range(ctx, o.object, pos, n)
	}
	return o.store.Range(ctx, o.object.ID.Key(), pos, n)
}

// chunkKey names bytes of an object, which never change.
type chunkKey struct {
	cluster   shadowindex.ID
	id        shadowindex.SegmentID
	pos, size int64
}

func (k chunkKey) end() int64 { return k.pos + k.size }

// room is what the chunk takes, in memory or on disk.
func (k chunkKey) room() int64 { return buffer.RoundUp(k.size) }

func (o region) key() chunkKey { return chunkKey{o.cluster, o.object.ID, o.from, o.to - o.from} }

// floor rounds a position down to a multiple of step from the region's start.
func (o region) floor(pos, step int64) int64 { return pos - (pos-o.from)%step }

func (o region) chunkAt(pos int64) chunkKey {
	pos = o.floor(pos, chunkSize)
	return chunkKey{o.cluster, o.object.ID, pos, min(chunkSize, o.to-pos)}
}

// chunks yields those that hold bytes [from, to).
func (o region) chunks(from, to int64) iter.Seq[chunkKey] {
	return func(yield func(chunkKey) bool) {
		for pos := o.floor(from, chunkSize); pos < to; pos += chunkSize {
			if !yield(o.chunkAt(pos)) {
				return
			}
		}
	}
}

// chunk is in memory, or on its way there. buf and err are set before ready is closed. The cache's lock guards the rest.
type chunk struct {
	key   chunkKey
	ready chan struct{}
	buf   *buffer.Buffer
	err   error

	arrived time.Time
	// refs counts its readers, and its place in the cache.
	refs int
	// shelf is nil until it arrives, and after it is evicted.
	shelf *shelf
	place *list.Element
}

func (c *chunk) unref() {
	if c.refs--; c.refs == 0 {
		c.buf.Release()
	}
}

// shelf holds chunks in the order in which they were put on it.
type shelf struct {
	chunks list.List
	bytes  int64
}

func (s *shelf) put(c *chunk) {
	if c.shelf == s {
		s.chunks.MoveToBack(c.place)
		return
	}
	c.unshelve()
	c.shelf, c.place, s.bytes = s, s.chunks.PushBack(c), s.bytes+c.key.room()
}

func (s *shelf) oldest() *chunk { return s.chunks.Front().Value.(*chunk) }

func (c *chunk) unshelve() {
	if s := c.shelf; s != nil {
		s.chunks.Remove(c.place)
		c.shelf, c.place, s.bytes = nil, nil, s.bytes-c.key.room()
	}
}
