package vfs

import "sync/atomic"

// Counted is a file system that counts syncs and bytes written.
type Counted struct {
	FS
	Syncs        atomic.Int64
	BytesWritten atomic.Int64
}

type countedFile struct {
	File
	counts *Counted
}

// Open implements FS.
func (c *Counted) Open(path string, mode Mode) (File, error) {
	f, err := c.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return countedFile{f, c}, nil
}

// SyncDir implements FS.
func (c *Counted) SyncDir(dir string) error {
	c.Syncs.Add(1)
	return c.FS.SyncDir(dir)
}

func (f countedFile) Sync() error {
	f.counts.Syncs.Add(1)
	return f.File.Sync()
}

func (f countedFile) WriteAt(p []byte, off int64) (int, error) {
	n, err := f.File.WriteAt(p, off)
	f.counts.BytesWritten.Add(int64(n))
	return n, err
}

func (f countedFile) readScattered(buffers [][]byte, off int64) int {
	if s, ok := f.File.(scatterer); ok {
		return s.readScattered(buffers, off)
	}
	return 0
}
