package tiering

import (
	"context"
	"fmt"
	"sort"

	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

// One read, and one read-ahead, each touch at most this many segments.
const maxExtentsAtOnce = 32

// ObjectError says which object could not be read, and which offsets it holds.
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

func objectOf(p *Partition, e shadowindex.Extent) object {
	return object{store: p.Store, id: e.Segment, size: e.SegmentSize}
}

// piece is the consecutive blocks that a read takes from one extent.
type piece struct {
	object
	blocks []shadowindex.Block
}

func (c piece) end() int64 { last := c.blocks[len(c.blocks)-1]; return last.Pos + last.Size }

// readVerified reads bytes and checks them. Bad ones are read again from the bucket, since the cache may be at fault.
func (r *Reader) readVerified(ctx context.Context, o object, pos int64, dst []byte, verify func([]byte) error) (err error) {
	for range 2 {
		if err = r.cache.read(ctx, o, pos, dst); err != nil {
			break
		}
		if err = verify(dst); err == nil {
			break
		}
		r.cache.forget(o, pos, pos+int64(len(dst)))
	}
	return err
}

func (r *Reader) blocks(ctx context.Context, p *Partition, e shadowindex.Extent) (blocks []shadowindex.Block, err error) {
	if e.TableSize == 0 {
		return []shadowindex.Block{e.Block}, nil
	}
	table := buffer.Get(int(e.TableSize))
	defer table.Release()
	err = r.readVerified(ctx, objectOf(p, e), e.TablePos, table.B, func(raw []byte) (err error) {
		blocks, err = e.DecodeTable(raw)
		return err
	})
	if err != nil {
		return nil, &ObjectError{e.Segment.Key(), p.ID, e.Offset, e.End, err}
	}
	return blocks, nil
}

// planCold picks the blocks for a request. The first is always taken, since only
// its bytes tell whether a batch of it fits.
func (r *Reader) planCold(ctx context.Context, p *Partition, req Request) (pieces []piece, size int, err error) {
	extents := p.extentsFrom(req.Offset)
	if len(extents) == 0 {
		return nil, 0, fmt.Errorf("offset %d of partition %s: %w", req.Offset, p.ID, hot.ErrGone)
	}
	for _, e := range extents[:min(len(extents), maxExtentsAtOnce)] {
		// A read that has something does not wait for a table. Read-ahead fetches it for the next one.
		if size > 0 && !r.cache.has(objectOf(p, e), e.TablePos, e.TablePos+e.TableSize) {
			break
		}
		blocks, err := r.blocks(ctx, p, e)
		if err != nil && size == 0 {
			return nil, 0, err
		}
		blocks = blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].End > req.Offset }):]
		n := 0
		for ; n < len(blocks) && (size == 0 || size+int(blocks[n].Size) <= req.MaxBytes); n++ {
			size += int(blocks[n].Size)
		}
		if n == 0 {
			break
		}
		pieces = append(pieces, piece{objectOf(p, e), blocks[:n]})
		if n < len(blocks) {
			break
		}
	}
	return pieces, size, nil
}

func (r *Reader) readCold(ctx context.Context, p *Partition, req Request) (Records, error) {
	pieces, size, err := r.planCold(ctx, p, req)
	if err != nil {
		return Records{}, err
	}
	records, err := r.allocate(ctx, r.coldMemory, size, req.AtLeastOne)
	if records.Data == nil {
		return records, err
	}
	for _, c := range pieces {
		r.cache.prefetch(c.object, c.blocks[0].Pos, c.end())
	}
	window := r.scans.window(p.ID, req.Offset, r.cache.capacity())
	r.readAhead(p, pieces[len(pieces)-1], window)

	filled, err := r.fill(ctx, p, pieces, records.Data)
	next := req.Offset
	if filled > 0 {
		// Whatever stopped the read short will stop the next one, which then has nothing else to give.
		records.Data, next, err = cut(records.Data[:filled], req)
	}
	r.scans.expect(p.ID, next, window, next > req.Offset)
	if err != nil || len(records.Data) == 0 {
		records.Release()
	}
	r.ColdBytes.Add(int64(len(records.Data)))
	return records, err
}

func (r *Reader) fill(ctx context.Context, p *Partition, pieces []piece, dst []byte) (filled int, _ error) {
	for _, c := range pieces {
		for _, b := range c.blocks {
			if err := r.readVerified(ctx, c.object, b.Pos, dst[filled:][:b.Size], b.Verify); err != nil {
				return filled, &ObjectError{c.id.Key(), p.ID, b.Offset, b.End, err}
			}
			filled += int(b.Size)
		}
	}
	return filled, nil
}

// cut returns the batches that the request asks for, and the offset after them.
func cut(data []byte, req Request) (wanted []byte, next int64, err error) {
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
		if !req.fits(size, len(b)) {
			break
		}
		size, next = size+len(b), b.EndOffset()
	}
	return data[start:][:size], next, nil
}
