package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

var stableFormat = codec.Format{Name: "term and vote", Magic: "SLTV", Version: 1}

const (
	stableName   = "vote"
	stableCopies = 2
)

// Stable implements raft.StableStore in space that a full disk cannot take. Each change is synced to one block
// and then to another, so neither a torn write nor a flipped bit can bring back an older vote.
type Stable struct {
	mu     sync.Mutex
	file   vfs.File
	values map[string][]byte
}

// OpenStable opens or creates the store in dir.
func OpenStable(fsys vfs.FS, dir string) (*Stable, error) {
	path := filepath.Join(dir, stableName)
	raw, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		raw = make([]byte, stableCopies*buffer.Align)
		copy(raw, encodeStable(nil))
		err = vfs.ReplaceFile(fsys, path, raw)
	}
	if err != nil {
		return nil, err
	}
	s := &Stable{}
	sound := 0
	if s.values, err = decodeStable(raw); errors.Is(err, codec.ErrDamaged) && len(raw) > buffer.Align {
		s.values, err = decodeStable(raw[buffer.Align:])
		sound = 1
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if s.file, err = fsys.Open(path, vfs.Write|vfs.Direct); err != nil {
		return nil, err
	}
	// The other copy may be torn or old. Mend it before a change puts the sound one at risk.
	if err = s.file.Sync(); err == nil {
		err = s.write(s.values, 1-sound)
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func encodeStable(values map[string][]byte) []byte {
	return stableFormat.Encode(func(w *codec.Writer) {
		codec.WriteList(w, slices.Sorted(maps.Keys(values)), func(key string, w *codec.Writer) {
			w.Text(key)
			w.Bytes(values[key])
		})
	})
}

func decodeStable(raw []byte) (map[string][]byte, error) {
	values := map[string][]byte{}
	return values, stableFormat.DecodePrefix(raw, func(r *codec.Reader) {
		r.Each(func() { key := r.Text(); values[key] = r.Bytes() })
	})
}

func (s *Stable) write(values map[string][]byte, block int) error {
	raw := encodeStable(values)
	if len(raw) > buffer.Align {
		return fmt.Errorf("a term and vote of %d bytes do not fit a block", len(raw))
	}
	_, err := writeBlocks(s.file, raw, int64(block)*buffer.Align)
	return err
}

// Set implements raft.StableStore.
func (s *Stable) Set(key, value []byte) error { return s.SetAll(map[string][]byte{string(key): value}) }

// SetAll changes several keys. After a crash either all have changed, or none.
func (s *Stable) SetAll(changes map[string][]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := maps.Clone(s.values)
	for key, value := range changes {
		if !bytes.Equal(values[key], value) {
			values[key] = bytes.Clone(value)
		}
	}
	if maps.EqualFunc(values, s.values, bytes.Equal) {
		return nil
	}
	for block := range stableCopies {
		if err := s.write(values, block); err != nil {
			return err
		}
	}
	s.values = values
	return nil
}

// Get implements raft.StableStore. A missing key has an empty value.
func (s *Stable) Get(key []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[string(key)], nil
}

// SetUint64 implements raft.StableStore.
func (s *Stable) SetUint64(key []byte, value uint64) error {
	return s.Set(key, Number(value))
}

// Number is a value that GetUint64 can read.
func Number(value uint64) []byte { return binary.AppendUvarint(nil, value) }

// GetUint64 implements raft.StableStore. A missing key is 0.
func (s *Stable) GetUint64(key []byte) (uint64, error) {
	raw, err := s.Get(key)
	value, _ := binary.Uvarint(raw)
	return value, err
}

// Close closes the file.
func (s *Stable) Close() error { return s.file.Close() }
