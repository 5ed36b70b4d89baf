package tiering

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"unsafe"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// What an entry of the index cache takes besides its slices: itself, and its places in a list and a map.
const decodedOverhead = 320

// decoded is a page or a block table.
type decoded struct {
	key     chunkKey
	entries shadowindex.Entries
	blocks  []shadowindex.Block
	aborted []shadowindex.Aborted
	in      *recency
}

func (d *decoded) size() int64 {
	return int64(decodedOverhead + uintptr(cap(d.blocks))*unsafe.Sizeof(shadowindex.Block{}) + uintptr(cap(d.aborted))*unsafe.Sizeof(shadowindex.Aborted{}) +
		uintptr(cap(d.entries.Extents))*unsafe.Sizeof(shadowindex.Extent{}) + uintptr(cap(d.entries.Pages))*unsafe.Sizeof(shadowindex.Page{}))
}

// recency lists decoded entries, least recently used first.
type recency struct {
	list.List
	bytes int64
}

// indexCache keeps the pages and block tables that were used last. Scans get the same part of it as of the disk.
type indexCache struct {
	budget int64

	mu            sync.Mutex
	byKey         map[chunkKey]*list.Element
	scanned, kept recency
}

func newIndexCache(budget int64) *indexCache {
	return &indexCache{budget: budget, byKey: map[chunkKey]*list.Element{}}
}

func (x *indexCache) get(key chunkKey, scan bool) *decoded {
	x.mu.Lock()
	defer x.mu.Unlock()
	place := x.byKey[key]
	if place == nil {
		return nil
	}
	d := place.Value.(*decoded)
	if scan || d.in == &x.kept {
		d.in.MoveToBack(place)
	} else {
		x.remove(place)
		x.insert(d, &x.kept)
	}
	return d
}

func (x *indexCache) put(d *decoded, scan bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byKey[d.key] != nil {
		return
	}
	if scan {
		x.insert(d, &x.scanned)
	} else {
		x.insert(d, &x.kept)
	}
	for x.scanned.bytes+x.kept.bytes > x.budget {
		if x.scanned.bytes > x.budget/scanPart {
			x.remove(x.scanned.Front())
		} else {
			x.remove(x.kept.Front())
		}
	}
}

func (x *indexCache) insert(d *decoded, in *recency) {
	d.in, x.byKey[d.key], in.bytes = in, in.PushBack(d), in.bytes+d.size()
}

func (x *indexCache) remove(place *list.Element) {
	d := place.Value.(*decoded)
	d.in.Remove(place)
	d.in.bytes -= d.size()
	delete(x.byKey, d.key)
}

// visit is one call's use of a partition's objects.
type visit struct {
	*Reader
	p   *Partition
	how access
}

// atHand reports whether a page or a table can be had without waiting for the bucket.
func (v visit) atHand(o region) bool {
	return o.from == o.to || v.index.get(o.key(), v.how.scan) != nil || v.cache.has(o)
}

func (v visit) page(ctx context.Context, page shadowindex.Page) (shadowindex.Entries, error) {
	d, err := v.decode(ctx, v.p.pageOf(page), func(d *decoded, raw []byte) (err error) {
		d.entries, err = page.Decode(raw)
		return err
	})
	if err != nil {
		return shadowindex.Entries{}, &ObjectError{page.ID.Key(), v.p.ID, page.Offset, page.End, err}
	}
	return d.entries, nil
}

// blocks returns those of an extent. The caller must not change them.
func (v visit) blocks(ctx context.Context, e shadowindex.Extent) ([]shadowindex.Block, error) {
	if e.TableSize == 0 {
		return []shadowindex.Block{e.Block}, nil
	}
	d, err := v.decode(ctx, v.p.tableOf(e), func(d *decoded, raw []byte) (err error) {
		d.blocks, err = e.DecodeTable(raw)
		return err
	})
	if err != nil {
		return nil, &ObjectError{e.Segment.Key(), v.p.ID, e.Offset, e.End, err}
	}
	return d.blocks, nil
}

func (v visit) decode(ctx context.Context, o region, decode func(*decoded, []byte) error) (*decoded, error) {
	if d := v.index.get(o.key(), v.how.scan); d != nil {
		return d, nil
	}
	d, raw := &decoded{key: o.key()}, buffer.Get(int(o.to-o.from))
	defer raw.Release()
	check := func(raw []byte) error { return decode(d, raw) }
	err := v.readRegion(ctx, o, raw.B, v.how, check)
	if mayBeTheCache(err) {
		err = v.readRegion(ctx, o, raw.B, access{v.how.scan, true}, check)
	}
	if err != nil {
		return nil, err
	}
	v.index.put(d, v.how.scan)
	return d, nil
}

// mayBeTheCache reports whether a read that failed is worth one more try, of just its bytes and from the bucket.
func mayBeTheCache(err error) bool {
	return errors.Is(err, codec.ErrDamaged) || errors.Is(err, errLeftDisk)
}

func (v visit) readRegion(ctx context.Context, o region, dst []byte, how access, check func([]byte) error) error {
	_, err := v.cache.read(ctx, o, o.from, dst, how)
	if err == nil {
		err = check(dst)
	}
	if mayBeTheCache(err) {
		v.cache.forget(o, o.from, o.to)
	}
	return err
}
