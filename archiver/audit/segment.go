package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Reading this many bytes that are not needed costs less than another request.
const maxGap = 1 << 20

// part is one partition's extent.
type part struct {
	id shadowindex.PartitionID
	shadowindex.Extent
}

// piece is bytes of a segment, and what to do with them or with the failure to read them.
type piece struct {
	pos, size int64
	use       func([]byte, error)
}

// finding is what the reads of one part have shown.
type finding struct {
	part
	blocks []shadowindex.Block
	// err is for the whole extent, and damage for runs of blocks.
	err    error
	damage []*failure
}

// segment checks parts of one segment.
func (p *pass) segment(ctx context.Context, parts []part) {
	id, findings := parts[0].Segment, make([]finding, len(parts))
	var pieces []piece
	for i := range parts {
		f := &findings[i]
		if f.part = parts[i]; f.TableSize > 0 {
			pieces = append(pieces, piece{f.TablePos, f.TableSize, f.checkTable})
		}
		if f.Size <= maxRead || f.TableSize == 0 {
			pieces = append(pieces, piece{f.Pos, f.Size, f.checkWhole})
		}
	}
	var tailErr error
	pieces = append(pieces, piece{parts[0].SegmentSize - 1, 1, func(_ []byte, err error) { tailErr = err }})
	readPieces(ctx, p.store, id, pieces)

	// Block by block, a large extent needs little memory, and damage is narrowed to the offsets that it spoils.
	pieces = nil
	for i := range findings {
		if f := &findings[i]; f.blocks != nil && (f.Size > maxRead || kindOf(f.err) == Corrupt) {
			for _, b := range f.blocks {
				pieces = append(pieces, piece{b.Pos, b.Size, func(data []byte, err error) { f.checkBlock(b, data, err) }})
			}
		}
	}
	readPieces(ctx, p.store, id, pieces)

	onlyTail := tailErr != nil && !slices.ContainsFunc(findings, func(f finding) bool { return f.err != nil || f.damage != nil })
	for _, f := range findings {
		switch {
		case f.damage != nil:
			for _, damage := range f.damage {
				p.fail(ctx, f.id, damage)
			}
		case f.err != nil:
			p.fail(ctx, f.id, blockFailure(id, f.Block, f.err))
		case onlyTail:
			p.fail(ctx, f.id, blockFailure(id, f.Block, fmt.Errorf("the records can be read, and the end of the object cannot: %w", tailErr)))
		default:
			p.extents.Add(1)
			p.bytes.Add(f.Size)
		}
	}
}

func (f *finding) checkTable(table []byte, err error) {
	if err == nil {
		f.blocks, err = f.DecodeTable(table)
	}
	if err != nil {
		f.blocks, f.err = nil, cmp.Or(f.err, err)
	}
}

func (f *finding) checkWhole(data []byte, err error) {
	if err == nil {
		err = f.Verify(data)
	}
	f.err = cmp.Or(f.err, err)
}

func (f *finding) checkBlock(b shadowindex.Block, data []byte, err error) {
	if err == nil {
		err = b.Verify(data)
	}
	switch last := len(f.damage) - 1; {
	case err == nil:
	case last >= 0 && f.damage[last].to == b.Offset && kindOf(f.damage[last].err) == kindOf(err):
		f.damage[last].to = b.End
	default:
		f.damage = append(f.damage, blockFailure(f.Segment, b, err))
	}
}

// readPieces reads pieces that do not overlap, in order, with one request for those that lie close together.
func readPieces(ctx context.Context, store remote.Store, id shadowindex.SegmentID, pieces []piece) {
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Compare(a.pos, b.pos) })
	for len(pieces) > 0 && ctx.Err() == nil {
		n, pos, end := 1, pieces[0].pos, pieces[0].pos+pieces[0].size
		for ; n < len(pieces) && pieces[n].pos-end <= maxGap && pieces[n].pos+pieces[n].size-pos <= maxRead; n++ {
			end = max(end, pieces[n].pos+pieces[n].size)
		}
		joined := pieces[:n]
		pieces = pieces[n:]
		err := withRange(ctx, store, id, pos, end-pos, func(data []byte) error {
			for _, piece := range joined {
				piece.use(data[piece.pos-pos:][:piece.size], nil)
			}
			return nil
		})
		if errors.Is(err, remote.ErrShort) && n > 1 {
			// The pieces before the cut can still be read.
			readPieces(ctx, store, id, joined[:n/2])
			readPieces(ctx, store, id, joined[n/2:])
		} else if err != nil {
			for _, piece := range joined {
				piece.use(nil, err)
			}
		}
	}
}
