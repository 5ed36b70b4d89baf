package tiering

import (
	"errors"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/shadowindex"
)

var (
	packFormat = codec.Format{Name: "cache pack", Magic: "SLCP", Version: 1}
	keyFormat  = codec.Format{Name: "cache key", Magic: "SLCK", Version: 1}
)

// A pack's keys take one part in bytesPerKeyByte of it, which is 64 bytes for each whole chunk.
const (
	bytesPerKeyByte = 1024
	maxKeyRoom      = 64 << 20
)

// pack is one file of the disk cache: a header and keys in its first keyRoom bytes, then the keys' chunks in the same
// order. It is appended to by the process that made it, never synced, and deleted whole.
type pack struct {
	path    string
	file    vfs.File
	created time.Time
	scan    bool
	keyRoom int64
	// keysEnd and size are where the next key and the next chunk go.
	keysEnd, size int64
	// direct is open while the pack grows. Writeback of the page cache would stall the logs' syncs on the same disk.
	direct vfs.File
	// digests are of its keys, to take them out of the index when it goes.
	digests []uint64
}

func keyRoomFor(packSize int64) int64 {
	return min(buffer.RoundUp(packSize/bytesPerKeyByte), maxKeyRoom)
}

func (p *pack) header() []byte {
	return packFormat.Encode(func(w *codec.Writer) {
		w.Int(p.created.UnixMilli())
		w.Bool(p.scan)
		w.Int(p.keyRoom)
	})
}

func (k chunkKey) encode() []byte {
	return keyFormat.Encode(func(w *codec.Writer) {
		k.cluster.Encode(w)
		k.id.Encode(w)
		w.Int(k.pos)
		w.Int(k.size)
	})
}

func (p *pack) create(fsys vfs.FS) (err error) {
	if p.file, err = fsys.Open(p.path, vfs.Create); err != nil {
		return err
	}
	if p.direct, err = fsys.Open(p.path, vfs.Write|vfs.Direct); err != nil {
		return err
	}
	return p.appendKey(p.header())
}

func (p *pack) appendKey(raw []byte) error {
	_, err := p.file.WriteAt(raw, p.keysEnd)
	p.keysEnd += int64(len(raw))
	return err
}

// append takes an encoded key and its padded chunk. After an error the pack must grow no more.
func (p *pack) append(key, padded []byte) error {
	_, err := p.direct.WriteAt(padded, p.size)
	if p.size += int64(len(padded)); err != nil {
		return err
	}
	return p.appendKey(key)
}

// load opens the pack, and reports each chunk and where it lies, up to the first key that a crash has torn.
func (p *pack) load(fsys vfs.FS, found func(key chunkKey, at int64)) (err error) {
	if p.file, err = fsys.Open(p.path, vfs.Read); err != nil {
		return err
	}
	if p.size, err = p.file.Size(); err != nil {
		return err
	}
	header := make([]byte, min(p.size, buffer.Align))
	if err := vfs.ReadFull(p.file, header, 0); err != nil {
		return err
	}
	err = packFormat.DecodePrefix(header, func(r *codec.Reader) {
		p.created, p.scan, p.keyRoom = time.UnixMilli(r.Int()), r.Bool(), r.Int()
		r.Require(p.keyRoom >= buffer.Align && p.keyRoom <= min(p.size, maxKeyRoom))
	})
	if err != nil {
		return err
	}
	keys := buffer.Get(int(p.keyRoom))
	defer keys.Release()
	if err := vfs.ReadFull(p.file, keys.B, 0); err != nil {
		return err
	}
	var key chunkKey
	decode := func(r *codec.Reader) {
		key = chunkKey{shadowindex.DecodeID(r), shadowindex.DecodeSegmentID(r), r.Int(), r.Int()}
		r.Require(key.pos >= 0 && key.size > 0 && key.size <= chunkSize)
	}
	rest := after(packFormat, keys.B)
	for at := p.keyRoom; keyFormat.DecodePrefix(rest, decode) == nil && at+key.room() <= p.size; at += key.room() {
		found(key, at)
		rest = after(keyFormat, rest)
	}
	return nil
}

// after returns what follows the sound envelope that raw starts with.
func after(format codec.Format, raw []byte) []byte {
	size, _ := format.Size(raw)
	return raw[min(size, len(raw)):]
}

func (p *pack) stopGrowing() (err error) {
	if p.direct != nil {
		err, p.direct = p.direct.Close(), nil
	}
	return err
}

func (p *pack) close() error {
	if p.file == nil {
		return nil
	}
	return errors.Join(p.stopGrowing(), p.file.Close())
}
