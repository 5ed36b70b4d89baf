package tiering

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

const (
	// A full cache has about packsWhenFull packs. Restarts and small chunks make smaller ones, up to maxPacks.
	packsWhenFull = 32
	maxPacks      = 2 * packsWhenFull
	minPackSize   = 256 << 10
	// A pack grows for one part in this many of MaxAge, so that its last chunks get most of their time too.
	growingPart = 4
	// Scans may use any free room, but displace other reads only to get one part in this many.
	scanPart = 8
)

// diskCache keeps chunks in a folder of packs, and evicts the oldest pack. It treats any failure as a miss.
// Any goroutine may call has, read and forget. The rest belongs to one.
type diskCache struct {
	opts  Options
	seed  maphash.Seed
	bytes atomic.Int64

	packs []*pack // oldest first
	last  uint64  // the newest pack's number
	// undeleted holds the paths that could not be removed, for the next sweep.
	undeleted []string

	mu sync.Mutex
	// index goes by digest, which takes a third of the memory. Readers would catch a collision as they do damage.
	index map[uint64]place
}

type place struct {
	pack *pack
	at   int64
}

func openDiskCache(opts Options) (*diskCache, error) {
	d := &diskCache{opts: opts, seed: maphash.MakeSeed(), index: map[uint64]place{}}
	entries, err := opts.FS.List(opts.CachePath)
	if err != nil {
		// A file may be in the folder's place.
		if err := opts.FS.Remove(opts.CachePath); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot open the disk cache: %w", err)
		}
	}
	for _, entry := range entries {
		if number, err := strconv.ParseUint(entry.Name, 10, 63); err == nil {
			d.last = max(d.last, number)
			d.load(filepath.Join(opts.CachePath, entry.Name))
		}
	}
	d.makeRoom(0, 0)
	return d, nil
}

func (d *diskCache) load(path string) {
	p := &pack{path: path}
	err := p.load(d.opts.FS, func(key chunkKey, at int64) { d.note(key, place{p, at}) })
	d.add(p)
	if errors.Is(err, codec.ErrNewer) {
		d.opts.Logger.Warn("dropping part of the disk cache", "path", path, "error", err)
	}
	// If the clock has gone back, the pack's age is not known.
	if age := time.Since(p.created); err != nil || d.opts.MaxAge > 0 && (age < 0 || age >= d.opts.MaxAge-d.opts.MaxAge/sweepsPerAge) {
		d.drop(p)
	}
}

func (d *diskCache) close() (err error) {
	for _, p := range d.packs {
		err = errors.Join(err, p.close())
	}
	d.packs = nil
	return err
}

func (d *diskCache) digest(key chunkKey) uint64 { return maphash.Comparable(d.seed, key) }

func (d *diskCache) find(key chunkKey) (place, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found, ok := d.index[d.digest(key)]
	return found, ok
}

func (d *diskCache) has(key chunkKey) bool {
	_, ok := d.find(key)
	return ok
}

func (d *diskCache) note(key chunkKey, at place) {
	d.mu.Lock()
	defer d.mu.Unlock()
	digest := d.digest(key)
	d.index[digest], at.pack.digests = at, append(at.pack.digests, digest)
}

func (d *diskCache) forget(key chunkKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.index, d.digest(key))
}

func (d *diskCache) read(key chunkKey, off int64, dst []byte) error {
	if found, ok := d.find(key); !ok || vfs.ReadFull(found.pack.file, dst, found.at+off) != nil {
		return errLeftDisk
	}
	return nil
}

func (d *diskCache) packSize() int64 { return max(d.opts.CacheSize/packsWhenFull, minPackSize) }

func (d *diskCache) write(key chunkKey, padded []byte, scan bool) {
	raw := key.encode()
	p := d.growing(scan, int64(len(raw)), key.room())
	if p == nil {
		p = d.create(scan, key.room())
	} else if !d.makeRoom(key.room(), 0) || p.direct == nil {
		return
	}
	if p == nil {
		return
	}
	at := p.size
	d.bytes.Add(key.room())
	if err := p.append(raw, padded); err != nil {
		_ = p.stopGrowing() // what it holds is checked when it is read
		return
	}
	d.note(key, place{p, at})
}

// growing returns the pack that can take a key and a chunk of these sizes, or nil.
func (d *diskCache) growing(scan bool, key, chunk int64) *pack {
	i := slices.IndexFunc(d.packs, func(p *pack) bool { return p.direct != nil && p.scan == scan })
	if i < 0 {
		return nil
	}
	p := d.packs[i]
	young := d.opts.MaxAge == 0 || time.Since(p.created) < d.opts.MaxAge/growingPart
	if young && p.keysEnd+key <= p.keyRoom && p.size+chunk <= d.packSize() {
		return p
	}
	_ = p.stopGrowing() // what it holds is checked when it is read
	return nil
}

// create returns a new pack with room for its first chunk, or nil.
func (d *diskCache) create(scan bool, chunk int64) *pack {
	keyRoom := keyRoomFor(d.packSize())
	if !d.makeRoom(keyRoom+chunk, 1) {
		return nil
	}
	_ = d.opts.FS.Mkdir(d.opts.CachePath) // if it is neither there nor made, the pack fails too
	d.last++
	path := filepath.Join(d.opts.CachePath, fmt.Sprintf("%016d", d.last))
	p := &pack{path: path, created: time.Now(), scan: scan, keyRoom: keyRoom, size: keyRoom}
	if d.add(p); p.create(d.opts.FS) != nil {
		d.drop(p)
		return nil
	}
	return p
}

func (d *diskCache) add(p *pack) {
	d.packs = append(d.packs, p)
	d.bytes.Add(p.size)
}

// makeRoom drops packs until this many more bytes and packs fit, and reports whether they do.
func (d *diskCache) makeRoom(bytes int64, packs int) bool {
	limit := d.opts.CacheSize
	free, err := d.opts.FS.Free(filepath.Dir(d.opts.CachePath))
	if err == nil {
		// Twice the reserve, so that the cache never takes the space that producers need.
		limit = min(limit, d.bytes.Load()+min(free-2*d.opts.Reserve, limit))
	}
	for d.bytes.Load()+bytes > limit || len(d.packs)+packs > maxPacks {
		if len(d.packs) == 0 {
			return false
		}
		d.drop(d.victim())
	}
	return err == nil
}

func (d *diskCache) victim() *pack {
	var scanned int64
	for _, p := range d.packs {
		if p.scan {
			scanned += p.size
		}
	}
	scan := scanned > d.bytes.Load()/scanPart
	return d.packs[max(0, slices.IndexFunc(d.packs, func(p *pack) bool { return p.scan == scan }))]
}

func (d *diskCache) drop(p *pack) {
	d.mu.Lock()
	for _, digest := range p.digests {
		if d.index[digest].pack == p {
			delete(d.index, digest)
		}
	}
	d.mu.Unlock()
	d.packs = slices.DeleteFunc(d.packs, func(other *pack) bool { return other == p })
	d.bytes.Add(-p.size)
	_ = p.close() // its bytes are no longer wanted
	if err := d.remove(p.path); err != nil && len(d.undeleted) < maxPacks {
		d.opts.Logger.Warn("cannot delete part of the disk cache; trying again", "error", err)
		d.undeleted = append(d.undeleted, p.path)
	}
}

func (d *diskCache) remove(path string) error {
	if err := d.opts.FS.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// sweep drops the packs that were made before cutoff, and gives way if something else is filling the disk.
func (d *diskCache) sweep(cutoff time.Time) {
	d.undeleted = slices.DeleteFunc(d.undeleted, func(path string) bool { return d.remove(path) == nil })
	for _, p := range slices.Clone(d.packs) {
		if p.created.Before(cutoff) {
			d.drop(p)
		}
	}
	if len(d.packs) > 0 {
		d.makeRoom(0, 0)
	}
}
