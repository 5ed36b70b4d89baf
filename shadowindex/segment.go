package shadowindex

import (
	"encoding/binary"
	"fmt"

	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
)

var (
	segmentFormat   = codec.Format{Name: "segment", Magic: "SLSG", Version: 1}
	blocksFormat    = codec.Format{Name: "block table", Magic: "SLBT", Version: 1}
	directoryFormat = codec.Format{Name: "segment directory", Magic: "SLSD", Version: 1}
)

const (
	// SegmentHeaderSize is where a segment's first batch starts.
	SegmentHeaderSize = codec.Overhead
	// BlockSize is the most that a block holds, unless it is one larger batch.
	BlockSize = 128 << 10

	maxBlockEntry     = 4*binary.MaxVarintLen64 + 4
	maxDirectoryEntry = 160
	trailerSize       = 4
)

// Block is consecutive batches of one partition, under one checksum. It is the least that a reader fetches.
type Block struct {
	// The block holds offsets [Offset, End).
	Offset, End int64
	MaxTime     int64
	// Pos and Size place it in its segment.
	Pos, Size int64
	// CRC covers each batch's preamble, whose own checksum covers the rest. That guards every byte with the
	// producer's checksum, and spares the archiver a pass over the data.
	CRC uint32
}

// Verify checks the bytes that were read for the block.
func (b Block) Verify(data []byte) error {
	var crc uint32
	for len(data) > 0 {
		next, rest, err := batch.Split(data)
		if err != nil || next.Verify() != nil {
			break
		}
		crc, data = codec.SeededChecksum(crc, next.Preamble()), rest
	}
	if len(data) > 0 || crc != b.CRC {
		return fmt.Errorf("bytes %d to %d are %w: their checksum does not match", b.Pos, b.Pos+b.Size-1, codec.ErrDamaged)
	}
	return nil
}

// Extent is one partition's part of one segment. An extent of one block is that block. A longer one has a table
// of its blocks in the segment's footer, and its CRC is that of the table's body.
type Extent struct {
	Block
	Segment             SegmentID
	SegmentSize         int64
	TablePos, TableSize int64
	// Alone means that the segment holds no other extent, so it goes wherever the partition goes.
	Alone bool
}

// Settled reports whether the extent's segment is.
func (e Extent) Settled() bool { return e.Segment.Level == Settled }

// Verify checks all of the extent's batches, with no need of its table.
func (e Extent) Verify(data []byte) error {
	blocks, err := splitBlocks(data, e.Pos, e.Offset)
	if err != nil || summarize(blocks, blockTable(blocks)) != e.Block {
		return fmt.Errorf("bytes %d to %d are %w: they are not the batches that were written", e.Pos, e.Pos+e.Size-1, codec.ErrDamaged)
	}
	for _, b := range blocks {
		if err := b.Verify(data[b.Pos-e.Pos:][:b.Size]); err != nil {
			return err
		}
	}
	return nil
}

// blockTable is nil for a single block.
func blockTable(blocks []Block) []byte {
	if len(blocks) == 1 {
		return nil
	}
	return blocksFormat.Encode(func(w *codec.Writer) { codec.WriteList(w, blocks, Block.encodeTail) })
}

func summarize(blocks []Block, table []byte) Block {
	all := blocks[0]
	for _, b := range blocks[1:] {
		all.End, all.Size, all.MaxTime = b.End, all.Size+b.Size, max(all.MaxTime, b.MaxTime)
	}
	if table != nil {
		all.CRC = tableCRC(table)
	}
	return all
}

// Encode writes the ID.
func (s SegmentID) Encode(w *codec.Writer) {
	w.Uint(uint64(s.Incarnation))
	w.Uint(uint64(s.Shard))
	w.Uint(s.Attempt)
	w.Uint(uint64(s.Part))
	w.Uint(uint64(s.Level))
}

// DecodeSegmentID reverses Encode.
func DecodeSegmentID(r *codec.Reader) SegmentID {
	id, level := SegmentID{Incarnation: r.Uint32(), Shard: DecodeChainID(r), Attempt: r.Uint(), Part: r.Uint32()}, r.Uint()
	r.Require(level <= uint64(PageLevel))
	id.Level = Level(level)
	return id
}

func (b Block) encodeTail(w *codec.Writer) {
	w.Int(b.End - b.Offset)
	w.Int(b.Size)
	w.Int(b.MaxTime)
	w.Fixed32(b.CRC)
}

func decodeBlockTail(r *codec.Reader, offset, pos int64) Block {
	b := Block{Offset: offset, Pos: pos, End: offset + r.Int(), Size: r.Int(), MaxTime: r.Int(), CRC: r.Fixed32()}
	r.Require(offset >= 0 && b.End > offset && pos >= 0 && b.Size >= batch.HeaderSize && pos+b.Size > pos)
	return b
}

func (e Extent) encodePlace(w *codec.Writer) {
	w.Int(e.Offset)
	w.Int(e.Pos)
	e.encodeTail(w)
	w.Int(e.TablePos)
	w.Int(e.TableSize)
	w.Bool(e.Alone)
}

func decodePlace(r *codec.Reader, segment SegmentID, size int64) Extent {
	e := Extent{decodeBlockTail(r, r.Int(), r.Int()), segment, size, r.Int(), r.Int(), r.Bool()}
	r.Require(e.Pos+e.Size <= size && e.TablePos >= 0 && e.TableSize >= 0 && e.TableSize <= size-e.TablePos)
	r.Require(segment.Level < Settled || segment.Level == Settled && e.Alone)
	r.Require(e.TableSize <= batch.MaxSize && (e.TableSize > 0 || e.Size <= batch.MaxSize))
	return e
}

func (e Extent) encode(w *codec.Writer) {
	e.Segment.Encode(w)
	w.Int(e.SegmentSize)
	e.encodePlace(w)
}

func decodeExtent(r *codec.Reader) Extent { return decodePlace(r, DecodeSegmentID(r), r.Int()) }

// tableCRC leaves out the envelope's own checksum: a CRC over data and its CRC is the same for all data.
func tableCRC(table []byte) uint32 { return codec.Checksum(table[:max(0, len(table)-4)]) }

// DecodeTable returns the extent's blocks, given the TableSize bytes at TablePos.
func (e Extent) DecodeTable(table []byte) (blocks []Block, err error) {
	err = blocksFormat.Decode(table, func(r *codec.Reader) {
		offset, pos := e.Offset, e.Pos
		blocks = codec.ReadList(r, func(r *codec.Reader) Block {
			b := decodeBlockTail(r, offset, pos)
			offset, pos = b.End, b.Pos+b.Size
			r.Require(b.Size <= batch.MaxSize)
			return b
		})
		r.Require(offset == e.End && pos == e.Pos+e.Size && tableCRC(table) == e.CRC)
	})
	return blocks, err
}

// SegmentContents reads a whole segment's directory, which lets it be understood without any manifest.
func SegmentContents(id SegmentID, segment []byte) (map[PartitionID]Extent, error) {
	if err := segmentFormat.DecodePrefix(segment, func(*codec.Reader) {}); err != nil {
		return nil, err
	}
	end := int64(len(segment) - trailerSize)
	start := max(0, end-int64(binary.LittleEndian.Uint32(segment[end:])))
	contents := map[PartitionID]Extent{}
	return contents, directoryFormat.Decode(segment[start:end], func(r *codec.Reader) {
		r.Each(func() {
			partition := DecodePartitionID(r)
			contents[partition] = decodePlace(r, id, int64(len(segment)))
		})
	})
}
