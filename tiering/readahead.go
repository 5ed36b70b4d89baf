package tiering

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"shadowlog/shadowindex"
)

const (
	// A client that seeks to one record also fetches the next, so it takes this many reads in a row to be a scan.
	readsBeforeScan = 2
	// A scan reads ahead this many times what it has read so far, and at least minReadAhead.
	readAheadFactor = 4
	minReadAhead    = 1 << 20
	// Walking the window costs more than a read does, so it is done this often while the scan crosses it.
	walksPerWindow = 32
	// A run is forgotten after one to two of these, or sooner if there are more than maxRuns.
	runMemory = 10 * time.Second
	maxRuns   = 16384
)

// run is reads of which each started where the one before ended. It counts a small extent as a whole chunk.
type run struct {
	reads, bytes int64
	// due is how many more bytes it reads before its window is walked again.
	due int64
	// claim is the window that it would have if it were alone.
	claim int64
}

func (r run) isScan() bool { return r.reads >= readsBeforeScan }

func (r run) after(bytes int64) run {
	return run{reads: r.reads + 1, bytes: r.bytes + bytes, due: r.due - bytes}
}

// window is how far a scan reads ahead. Ending on a multiple of stride makes each step one large request.
type window struct{ reach, stride int64 }

// scans recognises runs. Only scans read ahead, so a random read costs no more than its own chunks.
type scans struct {
	mu sync.Mutex
	// budget is for all windows together.
	budget       int64
	young, older runs
	turned       time.Time
}

// runs go by where their next reads would start.
type runs struct {
	at      map[scanKey]run
	claimed int64
}

type scanKey struct {
	partition shadowindex.PartitionID
	offset    int64
}

func (r *runs) remove(key scanKey) {
	r.claimed -= r.at[key].claim
	delete(r.at, key)
}

// find returns the run that a read goes on with, and its window.
func (s *scans) find(key scanKey, ahead int64) (run, window) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget = ahead - ahead/16 // a little is left for the reads that span many extents
	if idle := time.Since(s.turned); idle > runMemory || len(s.young.at) >= maxRuns {
		if s.older, s.young, s.turned = s.young, (runs{at: map[scanKey]run{}}), time.Now(); idle > 2*runMemory {
			s.older = runs{}
		}
	}
	found, ok := s.young.at[key]
	if !ok {
		found = s.older.at[key]
	}
	want := s.want(found)
	share := int64(float64(want) * min(1, float64(s.budget)/float64(s.young.claimed+s.older.claimed-found.claim+want)))
	// Large requests come first: with little room, a scan waits more often and pays for no more GETs.
	stride := int64(1) << (bits.Len64(uint64(max(chunkSize, min(maxDownload, found.bytes, share)))) - 1)
	return found, window{max(0, share-stride), stride}
}

func (s *scans) want(r run) int64 { return min(max(readAheadFactor*r.bytes, minReadAhead), s.budget) }

// advance notes where a run's next read would start. With nothing more in the bucket it claims no window.
func (s *scans) advance(from scanKey, offset int64, r run, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.isScan() && more {
		r.claim = s.want(r)
	}
	to := scanKey{from.partition, offset}
	for _, key := range [...]scanKey{from, to} {
		s.young.remove(key)
		s.older.remove(key)
	}
	s.young.at[to], s.young.claimed = r, s.young.claimed+r.claim
}

// readAhead starts the downloads for a read of size bytes that begins with a piece, and for the window after it.
// It waits for no page, and reports whether it has covered the window.
func (v visit) readAhead(ctx context.Context, first piece, size int64, w window) bool {
	// The pages go first, or small extents would take every connection and then wait for the next page.
	indexed := v.walk(ctx, first, size+w.reach, func(shadowindex.Extent, int64, int64) bool { return true })
	return v.walk(ctx, first, size+w.reach, func(e shadowindex.Extent, from, left int64) bool {
		o, table := v.p.segmentOf(e), v.p.tableOf(e)
		return (v.atHand(table) || v.cache.prefetch(table, table.from, table.to, v.how)) &&
			v.cache.prefetch(o, from, min(e.Pos+e.Size, o.floor(from+left+w.stride-1, w.stride)), v.how)
	}) && indexed
}

// walk gives each the extents of a window: where the window enters one, and how much of the window is left. It asks
// for a page that is not at hand and passes over it. It reports whether each has had and accepted them all.
func (v visit) walk(ctx context.Context, first piece, left int64, each func(e shadowindex.Extent, from, left int64) bool) bool {
	whole := true
	load := func(page shadowindex.Page) (shadowindex.Entries, error) {
		o := v.p.pageOf(page)
		if left <= 0 || page.Offset >= v.p.HotStart() {
			return shadowindex.Entries{}, errEnough
		}
		if v.atHand(o) {
			return v.page(ctx, page)
		}
		v.cache.prefetch(o, o.from, o.to, v.how)
		left, whole = left-max(page.Bytes, shadowindex.LeafSize*chunkSize), false
		return shadowindex.Entries{}, nil
	}
	for e, err := range v.p.Seek(load, first.blocks[0].Offset, shadowindex.AnyTime) {
		if err != nil || left <= 0 || e.Offset >= v.p.HotStart() {
			break // the read that gets to a bad page reports it
		}
		from := e.Pos
		if e.Offset == first.extent.Offset {
			from = first.pos()
		}
		if !each(e, from, left) {
			return false
		}
		left -= max(e.Pos+e.Size-from, chunkSize)
	}
	return whole
}
