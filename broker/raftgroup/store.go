package raftgroup

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

// Keys of the stable store. The first three are Raft's.
const (
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"
	replicaKey   = "Replica"
	lifeKey      = "Life"
)

const trashSuffix = ".trash"

// store is a replica's folder.
type store struct {
	log       *raftlog.Log
	stable    *raftlog.Stable
	snapshots *raftlog.Snapshots
	self      Member
	life      uint32
}

// openStore makes a replica in this order: the files, its ID, and only then entries. So an ID with no log file,
// or entries with no ID, are never the work of a crash.
func openStore(opts Options) (_ *store, err error) {
	s, disk, dir := &store{}, opts.Log.FS, opts.Log.Dir
	defer func() {
		if err != nil {
			_ = s.close()
		}
	}()
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, err
	}
	if s.stable, err = raftlog.OpenStable(disk, dir); err != nil {
		return nil, err
	}
	s.self, s.life = Member{Node: opts.NodeID, Replica: s.number(replicaKey)}, uint32(s.number(lifeKey))
	if exists, err := raftlog.Exists(disk, dir); err != nil {
		return nil, err
	} else if !exists && s.self.Replica != 0 {
		return nil, damaged(dir, "its log files are missing")
	}
	if s.log, err = raftlog.Open(opts.Log); err != nil {
		return nil, err
	}
	if s.snapshots, err = raftlog.OpenSnapshots(disk, dir, s.log.GiveSpare); err != nil {
		return nil, err
	}
	if s.self.Replica == 0 {
		err = s.name(opts)
	}
	if err == nil {
		err = s.reconcile(dir)
	}
	if err == nil && opts.Found && s.blank() {
		err = s.found(opts.FirstTerm)
	}
	return s, err
}

func damaged(dir, how string) error { return fmt.Errorf("%s is %w: %s", dir, codec.ErrDamaged, how) }

func (s *store) number(key string) uint64 {
	value, _ := s.stable.GetUint64([]byte(key)) // reads only memory
	return value
}

func (s *store) blank() bool {
	_, last := s.log.Bounds()
	snapshot, _ := s.snapshots.Position()
	return last == 0 && snapshot == 0
}

func (s *store) name(opts Options) error {
	if !s.blank() {
		return damaged(opts.Log.Dir, "it has entries, but its vote file is missing or names no replica")
	}
	for s.life = opts.Life; s.self.Replica == 0; {
		var b [8]byte
		_, _ = rand.Read(b[:]) // never fails
		s.self.Replica = binary.LittleEndian.Uint64(b[:])
	}
	return s.stable.SetAll(map[string][]byte{replicaKey: raftlog.Number(s.self.Replica), lifeKey: raftlog.Number(uint64(s.life))})
}

// reconcile finishes the install of a snapshot that a crash cut short.
func (s *store) reconcile(dir string) error {
	index, term := s.snapshots.Position()
	switch first, last := s.log.Bounds(); {
	case first > max(index, 1):
		return damaged(dir, fmt.Sprintf("files are missing (it has entries %d to %d, and a snapshot up to %d)", first, last, index))
	case index > 0 && !s.log.Has(index, term):
		// On a full disk, the files that the snapshot covers are the only room for the anchor.
		for trimmed := true; trimmed; {
			var err error
			if trimmed, err = s.log.Trim(index); err != nil {
				return err
			}
		}
		return s.log.Anchor(index, term)
	}
	return nil
}

// found differs from raft.BootstrapCluster in that it can run again after a crash between its two writes.
func (s *store) found(term uint64) error {
	if err := s.stable.SetUint64([]byte(termKey), max(term, s.number(termKey))); err != nil {
		return err
	}
	self := raft.Server{Suffrage: raft.Voter, ID: s.self.ID(), Address: raft.ServerAddress(s.self.ID())}
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self}})
	return s.log.StoreLog(&raft.Log{Index: 1, Term: term, Type: raft.LogConfiguration, Data: members})
}

// firstCommand is the lowest index from which the log has every command. An anchor stands for one that it lacks.
func (s *store) firstCommand() uint64 {
	first, _ := s.log.Bounds()
	if entry, ok := s.log.Describe(first); ok && entry.Type == raft.LogNoop {
		return first + 1
	}
	return first
}

func (s *store) close() (err error) {
	if s.stable != nil {
		err = s.stable.Close()
	}
	if s.log != nil {
		err = errors.Join(err, s.log.Close())
	}
	return err
}

// Discard removes a closed replica's folder, and what an earlier Discard left. After a crash the replica is either
// whole or gone.
func Discard(fsys vfs.FS, dir string) error {
	dir = filepath.Clean(dir)
	trash := dir + trashSuffix
	if err := emptyTrash(fsys, trash); err != nil {
		return err
	}
	if err := fsys.Rename(dir, trash); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return emptyTrash(fsys, trash)
}

func emptyTrash(fsys vfs.FS, trash string) error {
	entries, err := fsys.List(trash)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// No file may go while a power loss could still give the folder its old name back.
	if err == nil {
		err = fsys.SyncDir(filepath.Dir(trash))
	}
	for _, e := range entries {
		if err == nil && e.IsDir {
			err = emptyTrash(fsys, filepath.Join(trash, e.Name))
		} else if err == nil {
			err = fsys.Remove(filepath.Join(trash, e.Name))
		}
	}
	if err == nil {
		err = fsys.Remove(trash)
	}
	return err
}
