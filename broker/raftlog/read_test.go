package raftlog

import (
	"bytes"
	"errors"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/internal/vfs/memfs"
)

func TestLoanOutlivesItsEntryAndIsOnlyOfTheTermAskedFor(t *testing.T) {
	l := mustOpen(t, options(memfs.New()))
	fill(t, l, 20, 3000)
	onDisk, diskErr := l.Borrow(1, 1)
	recent, recentErr := l.Borrow(20, 1)
	if diskErr != nil || recentErr != nil || onDisk.disk == nil || recent.memory == nil {
		t.Fatal(diskErr, recentErr)
	}
	if err := l.Anchor(20, 2); err != nil {
		t.Fatal(err)
	}
	fill(t, l, 20, 3000)
	if !bytes.Equal(onDisk.Data, entry(1, 1, 3000).Data) || !bytes.Equal(recent.Data, entry(20, 1, 3000).Data) {
		t.Fatal("borrowed bytes changed")
	}
	onDisk.Release()
	recent.Release()
	for _, index := range []uint64{1, 20} {
		if _, err := l.Borrow(index, 1); !errors.Is(err, raft.ErrLogNotFound) {
			t.Fatalf("entry %d: %v", index, err)
		}
	}
}

func TestVouchingTwiceWritesOnce(t *testing.T) {
	l := mustOpen(t, options(memfs.New()))
	fill(t, l, 1, 10)
	if err := errors.Join(l.Vouch(), l.Vouch()); err != nil || l.Written() != 2*4096 {
		t.Fatalf("%d bytes written: %v", l.Written(), err)
	}
}
