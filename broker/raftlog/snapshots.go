package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

var snapshotFormat = codec.Format{Name: "snapshot", Magic: "SLSN", Version: 1}

const snapshotName = "snapshot"

// ErrSuperseded means that a snapshot was not saved because there is a newer one.
var ErrSuperseded = errors.New("there is a newer snapshot")

// Snapshots implements raft.SnapshotStore. It keeps only the newest snapshot: once the log is trimmed, an older
// one is of no use.
type Snapshots struct {
	fs   vfs.FS
	path string
	// spare gives a file to write into when the disk is full. Without a snapshot, no trim could free it.
	spare func() (string, bool)

	// saving orders writers, so that Newest never waits for the disk.
	saving sync.Mutex
	mu     sync.Mutex
	newest *raft.SnapshotMeta
}

// OpenSnapshots opens the store in dir, and verifies the snapshot there.
func OpenSnapshots(fsys vfs.FS, dir string, spare func() (string, bool)) (*Snapshots, error) {
	s := &Snapshots{fs: fsys, spare: spare, path: filepath.Join(dir, snapshotName)}
	meta, _, err := s.Open("")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.newest = meta
	return s, nil
}

// Newest returns the index and size of the durable snapshot, or zeros.
func (s *Snapshots) Newest() (index uint64, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == nil {
		return 0, 0
	}
	return s.newest.Index, s.newest.Size
}

// Position returns the index and term of the durable snapshot's last entry, or zeros.
func (s *Snapshots) Position() (index, term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == nil {
		return 0, 0
	}
	return s.newest.Index, s.newest.Term
}

// List implements raft.SnapshotStore.
func (s *Snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == nil {
		return nil, nil
	}
	return []*raft.SnapshotMeta{s.newest}, nil
}

// Open implements raft.SnapshotStore. It returns the newest snapshot, which may be newer than the one listed.
func (s *Snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	raw, err := vfs.ReadFile(s.fs, s.path)
	if err != nil {
		return nil, nil, err
	}
	meta, state, err := decodeSnapshot(raw)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.path, err)
	}
	return meta, io.NopCloser(bytes.NewReader(state)), nil
}

// Create implements raft.SnapshotStore.
func (s *Snapshots) Create(_ raft.SnapshotVersion, index, term uint64, members raft.Configuration,
	membersIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &sink{store: s, meta: newMeta(index, term, members, membersIndex)}, nil
}

func newMeta(index, term uint64, members raft.Configuration, membersIndex uint64) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: fmt.Sprintf("%d-%d", term, index), Index: index, Term: term,
		Configuration: members, ConfigurationIndex: membersIndex,
	}
}

func encodeSnapshot(meta *raft.SnapshotMeta, state []byte) []byte {
	return snapshotFormat.Encode(func(w *codec.Writer) {
		w.Uint(meta.Index)
		w.Uint(meta.Term)
		codec.WriteList(w, meta.Configuration.Servers, func(s raft.Server, w *codec.Writer) {
			w.Uint(uint64(s.Suffrage))
			w.Text(string(s.ID))
			w.Text(string(s.Address))
		})
		w.Uint(meta.ConfigurationIndex)
		w.Bytes(state)
	})
}

func decodeSnapshot(raw []byte) (meta *raft.SnapshotMeta, state []byte, err error) {
	err = snapshotFormat.Decode(raw, func(r *codec.Reader) {
		meta = newMeta(r.Uint(), r.Uint(), raft.Configuration{Servers: codec.ReadList(r, func(r *codec.Reader) raft.Server {
			return raft.Server{Suffrage: raft.ServerSuffrage(r.Uint()), ID: raft.ServerID(r.Text()), Address: raft.ServerAddress(r.Text())}
		})}, r.Uint())
		state = r.Bytes()
		meta.Size = int64(len(state))
	})
	return meta, state, err
}

type sink struct {
	bytes.Buffer
	store *Snapshots
	meta  *raft.SnapshotMeta
	done  bool
}

func (k *sink) ID() string { return k.meta.ID }

func (k *sink) Cancel() error { k.done = true; return nil }

func (k *sink) Close() error {
	s := k.store
	s.saving.Lock()
	defer s.saving.Unlock()
	if k.done {
		return nil
	}
	// A slow local snapshot can finish after the leader has sent a newer one.
	if index, _ := s.Newest(); k.meta.Index < index {
		return ErrSuperseded
	}
	k.done, k.meta.Size = true, int64(k.Len())
	raw := encodeSnapshot(k.meta, k.Bytes())
	err := vfs.ReplaceFile(s.fs, s.path, raw)
	if vfs.IsFull(err) {
		if spare, ok := s.spare(); ok {
			err = vfs.ReplaceFileUsing(s.fs, s.path, spare, raw)
		}
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = k.meta
	return nil
}
