package shadowindex

import (
	"encoding/binary"
	"fmt"

	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
)

// Run is Size bytes of one partition's consecutive batches.
type Run struct {
	Partition PartitionID
	Size      int
	// Offset is the first that the extent stands for. Its first batch may start before that, or after.
	Offset int64
}

// SegmentRoom bounds the size of a segment that holds these runs.
func SegmentRoom(runs []Run) int {
	room := SegmentHeaderSize + codec.Overhead + binary.MaxVarintLen64 + trailerSize
	for _, run := range runs {
		// Any two neighbouring blocks hold more than BlockSize.
		room += run.Size + maxDirectoryEntry + codec.Overhead + (2*run.Size/BlockSize+2)*maxBlockEntry
	}
	return room
}

// SegmentHeader is what comes before a segment's runs.
func SegmentHeader() []byte { return segmentFormat.Encode(func(*codec.Writer) {}) }

// FinishSegment writes a header and a footer around runs that lie end to end in buf, from SegmentHeaderSize on.
// buf needs SegmentRoom bytes. It returns the segment and each run's extent.
func FinishSegment(id SegmentID, buf []byte, runs []Run) ([]byte, []Extent, error) {
	copy(buf, SegmentHeader())
	footer, extents, err := makeFooter(id, runs, func(run Run, pos int64) ([]Block, error) {
		return splitBlocks(buf[pos:][:run.Size], pos, run.Offset)
	})
	if err != nil {
		return nil, nil, err
	}
	return append(buf[:endOf(runs)], footer...), extents, nil
}

// Outline is all that a footer depends on of a batch. Its size does not depend on Preamble.
type Outline struct {
	Size, End, MaxTime int64
	Preamble           []byte
}

// SegmentFooter is what comes after runs that are not in memory. It takes the batches of all of them, in order, and also
// returns each run's extent.
func SegmentFooter(id SegmentID, runs []Run, batches []Outline) ([]byte, []Extent, error) {
	return makeFooter(id, runs, func(run Run, pos int64) ([]Block, error) {
		c := cutter{pos: pos, offset: run.Offset}
		for ; c.pos < pos+int64(run.Size); batches = batches[1:] {
			if err := c.add(batches[0]); err != nil {
				return nil, err
			}
		}
		return c.blocks, nil
	})
}

func endOf(runs []Run) int64 {
	end := int64(SegmentHeaderSize)
	for _, run := range runs {
		end += int64(run.Size)
	}
	return end
}

func makeFooter(id SegmentID, runs []Run, blocksOf func(run Run, pos int64) ([]Block, error)) (footer []byte, _ []Extent, _ error) {
	pos, end, extents := int64(SegmentHeaderSize), endOf(runs), make([]Extent, len(runs))
	for i, run := range runs {
		blocks, err := blocksOf(run, pos)
		if err != nil {
			return nil, nil, fmt.Errorf("partition %s: %w", run.Partition, err)
		}
		table := blockTable(blocks)
		e := Extent{Block: summarize(blocks, table), Segment: id, Alone: len(runs) == 1}
		if table != nil {
			e.TablePos, e.TableSize, footer = end+int64(len(footer)), int64(len(table)), append(footer, table...)
		}
		extents[i], pos = e, pos+e.Size
	}
	directory := directoryFormat.Encode(func(w *codec.Writer) {
		w.Uint(uint64(len(runs)))
		for i, run := range runs {
			run.Partition.Encode(w)
			extents[i].encodePlace(w)
		}
	})
	footer = binary.LittleEndian.AppendUint32(append(footer, directory...), uint32(len(directory)))
	for i := range extents {
		extents[i].SegmentSize = end + int64(len(footer))
	}
	return footer, extents, nil
}

// cutter gives each offset of a run to a block, including those that compaction has removed.
type cutter struct {
	blocks      []Block
	pos, offset int64
}

func (c *cutter) add(b Outline) error {
	if b.End <= c.offset {
		return fmt.Errorf("a batch that ends at offset %d is out of order", b.End)
	}
	if len(c.blocks) == 0 || c.blocks[len(c.blocks)-1].Size+b.Size > BlockSize {
		c.blocks = append(c.blocks, Block{Offset: c.offset, MaxTime: b.MaxTime, Pos: c.pos})
	}
	last := &c.blocks[len(c.blocks)-1]
	last.End, last.MaxTime = b.End, max(last.MaxTime, b.MaxTime)
	last.Size, last.CRC = last.Size+b.Size, codec.SeededChecksum(last.CRC, b.Preamble)
	c.pos, c.offset = c.pos+b.Size, b.End
	return nil
}

func splitBlocks(data []byte, pos, offset int64) ([]Block, error) {
	c := cutter{pos: pos, offset: offset}
	for len(data) > 0 || len(c.blocks) == 0 {
		b, rest, err := batch.Split(data)
		if data = rest; err == nil {
			err = c.add(Outline{int64(len(b)), b.EndOffset(), b.MaxTime(), b.Preamble()})
		}
		if err != nil {
			return nil, err
		}
	}
	return c.blocks, nil
}
