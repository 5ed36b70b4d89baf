package tiering

import (
	"sync"
	"time"

	"shadowlog/shadowindex"
)

const (
	minReadAhead = 1 << 20
	maxReadAhead = 32 << 20
	// A scan is forgotten after one to two of these, or sooner if there are more than maxScans.
	scanMemory = 10 * time.Second
	maxScans   = 16384
)

// scans recognises a read that starts where an earlier one ended. Only those read ahead, so a random read costs
// no more than its own bytes.
type scans struct {
	mu           sync.Mutex
	young, older map[scanKey]int64 // to the window that the next read gets
	turned       time.Time
}

type scanKey struct {
	partition shadowindex.PartitionID
	offset    int64
}

// window returns how far to read ahead. All scans together get half of the cache, or they would evict each
// other's pages before reading them.
func (s *scans) window(partition shadowindex.PartitionID, offset, cacheSize int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := scanKey{partition, offset}
	window, others := max(s.young[key], s.older[key]), len(s.young)+len(s.older)
	delete(s.young, key)
	delete(s.older, key)
	return min(window, cacheSize/2/int64(max(1, others)))
}

// expect notes where the next read of a scan would start. Progress doubles its window.
func (s *scans) expect(partition shadowindex.PartitionID, offset, window int64, progressed bool) {
	if progressed {
		window = min(max(2*window, minReadAhead), maxReadAhead)
	}
	if window == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.young) >= maxScans || time.Since(s.turned) > scanMemory {
		s.older, s.young, s.turned = s.young, map[scanKey]int64{}, time.Now()
	}
	s.young[scanKey{partition, offset}] = window
}

// readAhead starts the downloads of about window bytes of the partition after a piece.
func (r *Reader) readAhead(p *Partition, after piece, window int64) {
	// Ending on a fixed grid makes each step forward one large request, rather than many small ones.
	grid := int64(pageSize)
	for grid < maxDownload && 4*grid <= window {
		grid *= 2
	}
	extents := p.extentsFrom(after.blocks[len(after.blocks)-1].End)
	for _, e := range extents[:min(len(extents), maxExtentsAtOnce)] {
		if window <= 0 || e.Offset >= p.HotStart() {
			return
		}
		o, from := objectOf(p, e), e.Pos
		if e.Segment == after.id {
			from = after.end()
		} else {
			r.cache.prefetch(o, e.TablePos, e.TablePos+e.TableSize)
		}
		r.cache.prefetch(o, from, min(e.Pos+e.Size, (from+window+grid-1)/grid*grid))
		window -= max(e.Pos+e.Size-from, pageSize)
	}
}
