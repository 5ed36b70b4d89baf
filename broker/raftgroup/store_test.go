package raftgroup

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

func storeOptions(disk vfs.FS) Options {
	return Options{Log: raftlog.Options{FS: disk, Dir: testDir, FileSize: testFileSize}, Life: 3, Found: true, FirstTerm: 5}
}

func TestLostFilesAreDamageAtEveryOpen(t *testing.T) {
	t.Parallel()
	for _, suffix := range []string{".log", "vote", "snapshot"} {
		c := newCluster(t, 1)
		n := c.leader()
		for range 10 {
			n.commit(1, 50<<10)
		}
		n.compact()
		n.close()
		entries, _ := n.disk.List(testDir)
		for _, e := range entries {
			if strings.HasSuffix(e.Name, suffix) {
				must(t, n.disk.Remove(filepath.Join(testDir, e.Name)))
			}
		}
		for range 2 {
			if err := n.open(func(o *Options) { o.Found = true }); !errors.Is(err, codec.ErrDamaged) {
				t.Fatalf("without %s: %v", suffix, err)
			}
		}
	}
}

func TestCrashWhileAReplicaIsMadeIsNotDamage(t *testing.T) {
	for seed := range uint64(300) {
		rng, disk := rand.New(rand.NewPCG(seed, 0)), memfs.New()
		for range 2 {
			disk.CrashAfter(rng.IntN(40))
			if _, err := openStore(storeOptions(disk)); err != nil && !errors.Is(err, memfs.ErrCrashed) {
				t.Fatalf("seed %d: %v", seed, err)
			}
			disk = disk.PowerCycle(rng)
		}
		if s, err := openStore(storeOptions(disk)); err != nil || s.life != 3 || !s.log.Has(1, 5) {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestDiscardLeavesAReplicaWholeOrGone(t *testing.T) {
	for seed := range uint64(200) {
		rng, disk := rand.New(rand.NewPCG(seed, 0)), memfs.New()
		before, err := openStore(storeOptions(disk))
		must(t, err)
		disk.CrashAfter(rng.IntN(8))
		_ = Discard(disk, testDir)
		disk = disk.PowerCycle(rng)
		_, gone := disk.List(testDir)
		if after, err := openStore(storeOptions(disk)); err != nil || (after.self == before.self) != (gone == nil) {
			t.Fatalf("seed %d: %v", seed, err)
		}
		must(t, Discard(disk, testDir))
		if left, _ := disk.List("/"); len(left) > 0 {
			t.Fatalf("seed %d left %v", seed, left)
		}
	}
}

func TestDiscardWorksOnARealDisk(t *testing.T) {
	t.Parallel()
	opts, parent := storeOptions(vfs.OS{}), t.TempDir()
	opts.Log.Dir = filepath.Join(parent, "shard-1")
	s, err := openStore(opts)
	must(t, err)
	must(t, s.close())
	for range 2 {
		must(t, Discard(vfs.OS{}, opts.Log.Dir))
	}
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Fatalf("left %v", left)
	}
}

func TestBlankReplicaKeepsItsNameAndCanBeFounded(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 2).nodes[1]
	self := n.Self()
	n.close()
	must(t, n.open(func(o *Options) { o.Found, o.FirstTerm, o.Life = true, 40, 9 }))
	eventually(t, "it leads", n.IsLeader)
	if n.Self() != self || n.Life() != 1 || n.Term() != 41 {
		t.Fatalf("%v leads life %d in term %d", n.Self(), n.Life(), n.Term())
	}
}

func TestStoredNamesAreUnchanged(t *testing.T) {
	names := []string{termKey, voteTermKey, candidateKey, replicaKey, lifeKey, Member{Node: 3, Replica: 0xabc}.String()}
	golden.Check(t, "names.v1", []byte(strings.Join(names, "\n")))
}
