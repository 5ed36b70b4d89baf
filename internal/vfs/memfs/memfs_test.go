package memfs

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"shadowlog/internal/vfs"
)

func TestPowerLossKeepsSyncedDataAndMistreatsTheRest(t *testing.T) {
	synced, unsynced := bytes.Repeat([]byte{1}, 4096), bytes.Repeat([]byte{2}, 8192)
	outcomes := map[string]int{}
	for seed := range uint64(200) {
		m := New()
		if err := vfs.ReplaceFile(m, "/f", synced); err != nil {
			t.Fatal(err)
		}
		f, _ := m.Open("/f", vfs.Write)
		if _, err := f.WriteAt(unsynced, 4096); err != nil {
			t.Fatal(err)
		}
		if err := m.Link("/f", "/g"); err != nil {
			t.Fatal(err)
		}
		// A restart in between must not make anything durable.
		m = m.Restart().PowerCycle(rand.New(rand.NewPCG(seed, 0)))
		got, err := vfs.ReadFile(m, "/f")
		switch {
		case err != nil || !bytes.HasPrefix(got, synced):
			t.Fatalf("seed %d: synced data was lost: %v", seed, err)
		case len(got) == len(synced):
			outcomes["dropped"]++
		case bytes.Equal(got[4096:], unsynced):
			outcomes["kept"]++
		default:
			outcomes["torn"]++
		}
		if _, err := m.Open("/g", vfs.Read); err != nil {
			outcomes["name lost"]++
		}
	}
	if len(outcomes) != 4 {
		t.Fatalf("want writes dropped, kept and torn, and names lost; got %v", outcomes)
	}
}

func TestFullDiskRefusesOnlyGrowth(t *testing.T) {
	m := New()
	f, _ := m.Open("/f", vfs.Create)
	if err := f.Allocate(100); err != nil {
		t.Fatal(err)
	}
	m.SetFree(0)
	if _, err := f.WriteAt(make([]byte, 100), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := f.WriteAt(make([]byte, 101), 0); !vfs.IsFull(err) {
		t.Fatalf("got %v, want a full disk", err)
	}
}
