package raftlog

import (
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/internal/vfs/memfs"
)

var (
	termKey = []byte("CurrentTerm")
	members = raft.Configuration{Servers: []raft.Server{{Suffrage: raft.Voter, ID: "0", Address: "127.0.0.1:9093"}}}
)

func TestTermNeverGoesBackAcrossCrashes(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 2))
		disk, stored := memfs.New(), uint64(0)
		for range 8 {
			disk.CrashAfter(rng.IntN(20))
			s, err := OpenStable(disk, "/")
			if err == nil {
				got, _ := s.GetUint64(termKey)
				if got != stored && got != stored+1 {
					t.Fatalf("seed %d: term %d after storing %d", seed, got, stored)
				}
				stored = got
			}
			for err == nil {
				if err = s.SetUint64(termKey, stored+1); err == nil {
					stored++
				}
			}
			if !errors.Is(err, memfs.ErrCrashed) {
				t.Fatalf("seed %d: %v", seed, err)
			}
			disk = disk.PowerCycle(rng)
		}
	}
}

func TestTermSurvivesAFullDiskAndAFlippedBit(t *testing.T) {
	for _, at := range []int{12, buffer.Align + 12} {
		disk := memfs.New()
		s, _ := OpenStable(disk, "/")
		disk.SetFree(0)
		if err := s.SetUint64(termKey, 7); err != nil {
			t.Fatal(err)
		}
		disk.Damage("/vote", func(b []byte) []byte { b[at] ^= 1; return b })
		s, err := OpenStable(disk, "/")
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := s.GetUint64(termKey); got != 7 {
			t.Fatalf("term %d", got)
		}
	}
}

func TestOnlyTheNewestSnapshotIsKeptAndItIsVerified(t *testing.T) {
	disk := memfs.New()
	s, _ := OpenSnapshots(disk, "/", nil)
	for _, index := range []uint64{5, 9, 7} {
		sink, _ := s.Create(1, index, 2, members, 1, nil)
		_, _ = sink.Write([]byte{byte(index)})
		if err := sink.Close(); errors.Is(err, ErrSuperseded) != (index == 7) {
			t.Fatalf("snapshot %d: %v", index, err)
		}
	}
	disk = disk.PowerCycle(rand.New(rand.NewPCG(1, 1)))
	s, err := OpenSnapshots(disk, "/", nil)
	if err != nil {
		t.Fatal(err)
	}
	meta, body, _ := s.Open("")
	if state, _ := io.ReadAll(body); meta.Index != 9 || state[0] != 9 || !reflect.DeepEqual(meta.Configuration, members) {
		t.Fatalf("got %+v with state %v", meta, state)
	}
	disk.Damage("/snapshot", func(b []byte) []byte { b[12] ^= 1; return b })
	if _, err := OpenSnapshots(disk, "/", nil); !errors.Is(err, codec.ErrDamaged) {
		t.Fatal(err)
	}
}

func samples() map[string][]byte {
	entries := []location{{term: 3, off: 4200, size: 17, crc: 0xabcd}, {term: 4, off: 8300, kind: raft.LogNoop}}
	return map[string][]byte{
		"file-header": fileHeader{id: fileID{2, 99}, size: 1 << 20, first: 1, next: 9, previous: entries}.encode(),
		"frame":       frame{id: fileID{2, 99}, index: 9, entries: entries}.encode(),
		"vote":        encodeStable(map[string][]byte{"CurrentTerm": {4}}),
		"snapshot":    encodeSnapshot(newMeta(8, 4, members, 1), []byte("state")),
	}
}

func TestFormatsAreUnchanged(t *testing.T) {
	for name, raw := range samples() {
		golden.Check(t, name+".v1", raw)
	}
}
