package raftgroup

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

// record stands for one applied command.
type record struct {
	index, term uint64
	sum         uint32
}

// ledger is a machine that remembers every command.
type ledger struct {
	mu       sync.Mutex
	records  []record
	restores []uint64 // the first index of each
	// witness sees each record, with its place in the ledger.
	witness func(int, record)
	// beforeEncode can hold a snapshot up, and padding makes it large.
	beforeEncode func()
	padding      int
}

func (l *ledger) Apply(index, term uint64, data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(record{index, term, codec.Checksum(data)})
	return len(l.records), nil
}

func (l *ledger) add(r record) {
	l.witness(len(l.records), r)
	l.records = append(l.records, r)
}

func (l *ledger) Snapshot() func(context.Context) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	records, before, padding := slices.Clone(l.records), l.beforeEncode, l.padding
	return func(context.Context) ([]byte, error) {
		if before != nil {
			before()
		}
		var w codec.Writer
		w.Bytes(make([]byte, padding))
		codec.WriteList(&w, records, func(r record, w *codec.Writer) { w.Uint(r.index); w.Uint(r.term); w.Fixed32(r.sum) })
		return w.B, nil
	}
}

func (l *ledger) Restore(snapshot []byte, first uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records, l.restores = nil, append(l.restores, first)
	r := codec.NewReader(snapshot)
	r.Bytes()
	r.Each(func() { l.add(record{r.Uint(), r.Uint(), r.Fixed32()}) })
	return r.Finish()
}

func (l *ledger) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.records)
}

func (l *ledger) restored() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.restores)
}

// hookedDisk lets a test delay or fail writes.
type hookedDisk struct {
	vfs.FS
	hook *atomic.Pointer[func(path string) error]
}

type hookedFile struct {
	vfs.File
	disk hookedDisk
	path string
}

func (d hookedDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return hookedFile{f, d, path}, nil
}

func (f hookedFile) WriteAt(p []byte, off int64) (int, error) {
	if hook := f.disk.hook.Load(); hook != nil {
		if err := (*hook)(f.path); err != nil {
			return 0, err
		}
	}
	return f.File.WriteAt(p, off)
}

// wire is a connection whose bytes stop, in either direction, while that is cut.
type wire struct {
	net.Conn
	from  *node
	to    int32
	ctx   context.Context
	close context.CancelFunc
}

func (n *node) dial(ctx context.Context, address string) (net.Conn, error) {
	c := n.cluster
	c.mu.Lock()
	to := c.owners[address]
	c.mu.Unlock()
	if to < 0 {
		return nil, fmt.Errorf("nothing listens at %s", address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: conn, from: n, to: to}
	w.ctx, w.close = context.WithCancel(context.Background())
	return w, nil
}

func (w *wire) pass(from, to int32) error {
	c := w.from.cluster
	return c.healed.Until(w.ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return !c.cuts[[2]int32{from, to}]
	})
}

func (w *wire) Write(p []byte) (int, error) {
	if err := w.pass(w.from.id, w.to); err != nil {
		return 0, err
	}
	w.from.sent.Add(int64(len(p)))
	return w.Conn.Write(p)
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err := w.pass(w.to, w.from.id); err != nil {
		return 0, err
	}
	return n, err
}

func (w *wire) Close() error { w.close(); return w.Conn.Close() }

func (c *cluster) cut(from, to *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts[[2]int32{from.id, to.id}] = true
}

func (c *cluster) isolate(n *node) {
	for _, other := range c.nodes {
		c.cut(n, other)
		c.cut(other, n)
	}
}

func (c *cluster) heal() {
	c.mu.Lock()
	clear(c.cuts)
	c.mu.Unlock()
	c.healed.Fire()
}
