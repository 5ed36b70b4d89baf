package host

import (
	"context"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/shadowindex"
)

func TestOnlyACurrentViewRemovesAReplica(t *testing.T) {
	h := &Host{opts: Options{FS: memfs.New(), Dir: "/raft"}, onDisk: map[shadowindex.ChainID]bool{1: true}}
	// With the node stopping, reconcile opens nothing.
	h.ctx, h.stop = context.WithCancel(t.Context())
	h.stop()
	h.replicas.Store(&map[shadowindex.ChainID]*replica{})
	if err := vfs.MkdirAll(h.opts.FS, h.dir(1)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		currentFrom, version uint64
		kept                 bool
	}{{0, 9, true}, {9, 8, true}, {9, 9, false}} {
		h.currentFrom.Store(step.currentFrom)
		err := h.reconcile(cluster.NewView(cluster.State{Contents: shadowindex.Contents{Version: step.version}}))
		if _, missing := h.opts.FS.List(h.dir(1)); err != nil || (missing == nil) != step.kept {
			t.Fatalf("%+v: got %v, and %v", step, err, missing)
		}
	}
}
