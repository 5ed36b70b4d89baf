package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	// HeaderSize is the length of an envelope's magic, version and body length.
	HeaderSize = 10
	// Overhead is what an envelope adds to its body.
	Overhead = HeaderSize + 4
)

var (
	// ErrDamaged means that stored bytes are not the ones that were written.
	ErrDamaged = errors.New("damaged")
	// ErrNewer means that a later release wrote the bytes.
	ErrNewer = errors.New("written by a newer Shadowlog")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Checksum is the CRC-32C of b.
func Checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// SeededChecksum continues the CRC-32C seed over b.
func SeededChecksum(seed uint32, b []byte) uint32 { return crc32.Update(seed, castagnoli, b) }

// Format names one kind of envelope.
type Format struct {
	Name    string
	Magic   string // four bytes
	Version uint16
}

// Encode wraps what body writes in an envelope.
func (f Format) Encode(body func(*Writer)) []byte {
	w := &Writer{B: make([]byte, 0, 256)}
	w.B = binary.LittleEndian.AppendUint16(append(w.B, f.Magic...), f.Version)
	w.Fixed32(0)
	body(w)
	binary.LittleEndian.PutUint32(w.B[6:], uint32(len(w.B)-HeaderSize))
	w.Fixed32(Checksum(w.B))
	return w.B
}

// Size returns the length of the envelope that b starts with. It needs only the first HeaderSize bytes.
func (f Format) Size(b []byte) (int, error) {
	if len(b) < HeaderSize || string(b[:4]) != f.Magic {
		return 0, fmt.Errorf("%s is %w: it does not start with %q", f.Name, ErrDamaged, f.Magic)
	}
	return Overhead + int(binary.LittleEndian.Uint32(b[6:])), nil
}

// Decode checks that b is exactly one envelope, and has body read all of its contents.
func (f Format) Decode(b []byte, body func(*Reader)) error {
	size, err := f.Size(b)
	if err != nil {
		return err
	}
	if size != len(b) {
		return fmt.Errorf("%s is %w: it has %d bytes, not %d", f.Name, ErrDamaged, len(b), size)
	}
	end := size - 4
	if Checksum(b[:end]) != binary.LittleEndian.Uint32(b[end:]) {
		return fmt.Errorf("%s is %w: its checksum does not match", f.Name, ErrDamaged)
	}
	if version := binary.LittleEndian.Uint16(b[4:]); version > f.Version {
		return fmt.Errorf("%s was %w (format version %d; this one reads up to %d): upgrade this node",
			f.Name, ErrNewer, version, f.Version)
	}
	r := NewReader(b[HeaderSize:end])
	body(r)
	if err := r.Finish(); err != nil {
		return fmt.Errorf("%s is %w: %w", f.Name, ErrDamaged, err)
	}
	return nil
}

// DecodePrefix is Decode for an envelope that other bytes may follow.
func (f Format) DecodePrefix(b []byte, body func(*Reader)) error {
	size, err := f.Size(b)
	if err != nil {
		return err
	}
	return f.Decode(b[:min(size, len(b))], body)
}
