package audit

import (
	"context"
	"io"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// maxRead is the most that one request gets, unless it is for one larger batch.
const maxRead = 16 << 20

// withRange reads bytes of an object, which are valid until use returns.
func withRange(ctx context.Context, store remote.Store, id shadowindex.SegmentID, pos, size int64, use func([]byte) error) error {
	data := buffer.Get(int(size))
	defer data.Release()
	ctx, cancel := remote.WithDeadline(ctx, size)
	defer cancel()
	body, err := store.Range(ctx, id.Key(), pos, size)
	if err != nil {
		return err
	}
	_, err = io.ReadFull(body, data.B)
	if body.Close(); err != nil {
		return err
	}
	return use(data.B)
}

func readPage(ctx context.Context, store remote.Store, p shadowindex.Page) (entries shadowindex.Entries, err error) {
	err = withRange(ctx, store, p.ID, 0, p.Size, func(raw []byte) (err error) {
		entries, err = p.Decode(raw)
		return err
	})
	return entries, err
}

func readBlocks(ctx context.Context, store remote.Store, e shadowindex.Extent) (blocks []shadowindex.Block, err error) {
	if e.TableSize == 0 {
		return []shadowindex.Block{e.Block}, nil
	}
	err = withRange(ctx, store, e.Segment, e.TablePos, e.TableSize, func(table []byte) (err error) {
		blocks, err = e.DecodeTable(table)
		return err
	})
	return blocks, err
}

// leading returns the first blocks that fit a limit, and at least one, and their size.
func leading(blocks []shadowindex.Block, limit int64) (_ []shadowindex.Block, size int64) {
	n := 0
	for ; n < len(blocks) && (n == 0 || size+blocks[n].Size <= limit); n++ {
		size += blocks[n].Size
	}
	return blocks[:n], size
}
