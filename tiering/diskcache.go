package tiering

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"

	"shadowlog/internal/vfs"
)

// diskCache keeps pages in the slots of one file, and evicts by the clock algorithm. It starts empty, is never
// synced, and treats any failure as a miss.
type diskCache struct {
	opts Options
	file vfs.File // nil if the cache is off

	mu    sync.Mutex
	slots []slot
	byKey map[pageKey]int
	hand  int
}

type slot struct {
	key  pageKey
	used bool
	// busy counts reads and writes under way, which keep the slot from being reused.
	busy int
}

func openDiskCache(opts Options) (d *diskCache, err error) {
	d = &diskCache{opts: opts, byKey: map[pageKey]int{}}
	if opts.CacheSize >= pageSize {
		d.file, err = opts.FS.Open(opts.CachePath, vfs.Create)
	} else if err = opts.FS.Remove(opts.CachePath); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return d, err
}

func (d *diskCache) close() error {
	if d.file == nil {
		return nil
	}
	return errors.Join(d.file.Truncate(0), d.file.Close())
}

func (d *diskCache) size() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return int64(len(d.slots)) * pageSize
}

func (d *diskCache) has(key pageKey) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, ok := d.byKey[key]
	return ok
}

func (d *diskCache) forget(key pageKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byKey, key)
}

func (d *diskCache) read(key pageKey, off int64, dst []byte) bool {
	d.mu.Lock()
	i, ok := d.byKey[key]
	if ok {
		d.slots[i].used = true
		d.slots[i].busy++
	}
	d.mu.Unlock()
	if !ok {
		return false
	}
	err := vfs.ReadFull(d.file, dst, int64(i)*pageSize+off)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.slots[i].busy--; err != nil {
		delete(d.byKey, key)
	}
	return err == nil
}

func (d *diskCache) write(key pageKey, data []byte) {
	if d.file == nil {
		return
	}
	free, err := d.opts.FS.Free(filepath.Dir(d.opts.CachePath))
	// Twice the reserve, so that the cache never takes the space that producers need.
	i, ok := d.claim(err == nil && free > 2*d.opts.Reserve+pageSize)
	if !ok {
		return
	}
	_, err = d.file.WriteAt(data, int64(i)*pageSize)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.slots[i] = (slot{key: key}); err == nil {
		d.byKey[key] = i
	}
}

// claim returns a busy slot that holds no page.
func (d *diskCache) claim(mayGrow bool) (int, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if mayGrow && int64(len(d.slots)+1)*pageSize <= d.opts.CacheSize {
		d.slots = append(d.slots, slot{busy: 1})
		return len(d.slots) - 1, true
	}
	for range 2 * len(d.slots) {
		i := d.hand
		d.hand = (i + 1) % len(d.slots)
		if s := &d.slots[i]; s.used || s.busy > 0 {
			s.used = false
			continue
		}
		if key := d.slots[i].key; d.byKey[key] == i {
			delete(d.byKey, key)
		}
		d.slots[i].busy = 1
		return i, true
	}
	return 0, false
}
