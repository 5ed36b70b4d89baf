package tiering

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// One read touches at most this many segments.
const maxExtentsAtOnce = maxAhead

// errEnough ends a walk of the index that would otherwise wait for a page.
var errEnough = errors.New("the walk has gone far enough")

// ObjectError says which object could not be read, and which offsets it holds or indexes.
type ObjectError struct {
	Key         string
	Partition   shadowindex.PartitionID
	Offset, End int64
	Err         error
}

func (e *ObjectError) Error() string {
	return fmt.Sprintf("offsets %d to %d of partition %s, in %s: %v", e.Offset, e.End-1, e.Partition, e.Key, e.Err)
}

func (e *ObjectError) Unwrap() error { return e.Err }

// piece is the consecutive blocks that a read takes from one extent.
type piece struct {
	extent shadowindex.Extent
	blocks []shadowindex.Block
}

func (c piece) pos() int64 { return c.blocks[0].Pos }

func (c piece) end() int64 { last := c.blocks[len(c.blocks)-1]; return last.Pos + last.Size }

func (r *Reader) readCold(ctx context.Context, p *Partition, req Request) (Records, error) {
	at := scanKey{p.ID, req.Offset}
	run, window := r.scans.find(at, r.cache.aheadBudget())
	v := visit{r, p, access{scan: run.isScan()}}
	pieces, size, err := v.plan(ctx, req)
	if err != nil {
		return Records{}, err
	}
	records, err := r.allocate(ctx, r.coldMemory, size, req.AtLeastOne)
	if records.Data == nil {
		return records, err
	}
	if run.isScan() && run.due <= 0 && v.readAhead(ctx, pieces[0], int64(size), window) {
		run.due = window.reach / walksPerWindow
	}
	pieces = v.prefetch(pieces)

	filled, err := v.fill(ctx, pieces, records.Data)
	next := req.Offset
	if filled > 0 {
		// Whatever stopped the read short will stop the next one, which then has nothing else to give.
		records.Data, next, err = cut(records.Data[:filled], req, p.End)
	}
	if err != nil || len(records.Data) == 0 {
		records.Release()
		return records, err
	}
	finished := sort.Search(len(pieces), func(i int) bool { return pieces[i].extent.End > next })
	r.scans.advance(at, next, run.after(max(int64(len(records.Data)), int64(finished)*chunkSize)), next < p.HotStart())
	r.ColdBytes.Add(int64(len(records.Data)))
	return records, nil
}

// plan picks the blocks for a request. The first is always taken, since only its bytes tell whether a batch of it
// fits. A read that has one waits for no more of the index.
func (v visit) plan(ctx context.Context, req Request) (pieces []piece, size int, _ error) {
	load := func(page shadowindex.Page) (shadowindex.Entries, error) {
		if size > 0 && !v.atHand(v.p.pageOf(page)) {
			return shadowindex.Entries{}, errEnough
		}
		return v.page(ctx, page)
	}
	for e, err := range v.p.Seek(load, req.Offset, shadowindex.AnyTime) {
		if size > 0 && (err != nil || e.Offset >= v.p.HotStart() || !v.atHand(v.p.tableOf(e))) {
			break
		}
		var blocks []shadowindex.Block
		if err == nil {
			blocks, err = v.blocks(ctx, e)
		}
		if err != nil && size == 0 {
			return nil, 0, err
		}
		blocks = blocksFrom(blocks, req.Offset)
		n := 0
		for ; n < len(blocks) && (size == 0 || size+int(blocks[n].Size) <= req.MaxBytes); n++ {
			size += int(blocks[n].Size)
		}
		if n > 0 {
			pieces = append(pieces, piece{e, blocks[:n]})
		}
		if err != nil || n < len(blocks) || size >= req.MaxBytes || len(pieces) == maxExtentsAtOnce {
			break
		}
	}
	if size == 0 {
		return nil, 0, v.p.gone(req.Offset)
	}
	return pieces, size, nil
}

func blocksFrom(blocks []shadowindex.Block, offset int64) []shadowindex.Block {
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].End > offset }):]
}

// prefetch starts all of a read's downloads but the first, for which the read itself waits its turn. It leaves
// out the pieces for which there is no room, since they would load one after another.
func (v visit) prefetch(pieces []piece) []piece {
	for i, c := range pieces {
		o, from := v.p.segmentOf(c.extent), c.pos()
		if i == 0 {
			from = o.floor(from, chunkSize) + maxDownload
		}
		if !v.cache.prefetch(o, from, c.end(), v.how) {
			return pieces[:max(1, i)]
		}
	}
	return pieces
}

// fill reads and checks blocks, up to the first that it cannot have.
func (v visit) fill(ctx context.Context, pieces []piece, dst []byte) (filled int, err error) {
	for _, c := range pieces {
		var n int
		n, err = v.fillPiece(ctx, c, dst[filled:])
		if filled += n; err != nil {
			break
		}
	}
	if filled > 0 {
		return filled, nil
	}
	id, first := pieces[0].extent.Segment, pieces[0].blocks[0]
	if mayBeTheCache(err) {
		// Asking for the block alone also gets one that lies just before the cut in a cut object.
		err = v.readRegion(ctx, v.p.region(pieces[0].extent.Object(), first.Pos, first.Size), dst[:first.Size], access{v.how.scan, true}, first.Verify)
	}
	if err != nil {
		return 0, &ObjectError{id.Key(), v.p.ID, first.Offset, first.End, err}
	}
	return int(first.Size), nil
}

func (v visit) fillPiece(ctx context.Context, c piece, dst []byte) (filled int, err error) {
	o := v.p.segmentOf(c.extent)
	n, err := v.cache.read(ctx, o, c.pos(), dst[:c.end()-c.pos()], v.how)
	for _, b := range c.blocks {
		if filled+int(b.Size) > n {
			break
		}
		if bad := b.Verify(dst[filled:][:b.Size]); bad != nil {
			err = bad
			break
		}
		filled += int(b.Size)
	}
	if mayBeTheCache(err) {
		v.cache.forget(o, c.pos()+int64(filled), c.end())
	}
	return filled, err
}

// cut returns the batches below end that the request asks for, and the offset after them.
func cut(data []byte, req Request, end int64) (wanted []byte, next int64, err error) {
	start, size, next := 0, 0, req.Offset
	for rest := data; len(rest) > 0; {
		var b batch.Batch
		if b, rest, err = batch.Split(rest); err != nil {
			return nil, req.Offset, err
		}
		if b.EndOffset() <= req.Offset {
			start += len(b)
			continue
		}
		if b.BaseOffset() >= end || !req.fits(size, len(b)) {
			break
		}
		size, next = size+len(b), b.EndOffset()
	}
	return data[start:][:size], next, nil
}
