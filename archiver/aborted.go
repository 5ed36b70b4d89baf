package archiver

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"shadowlog/internal/batch"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// spillAborts moves whole pages of aborted transactions out of memory.
func spillAborts(_ context.Context, d *draft, p *shadowindex.Partition, edit *shadowindex.Edit) error {
	if d.pages.Written == nil {
		d.pages.Written = map[shadowindex.SegmentID][]byte{}
	}
	for some := range slices.Chunk(p.Aborts.Recent, shadowindex.AbortsPerPage) {
		if len(some) == shadowindex.AbortsPerPage {
			page, raw := shadowindex.NewAbortsPage(d.pages.Name(), some)
			d.pages.Written[page.ID], edit.AbortPages = raw, append(edit.AbortPages, page)
		}
	}
	return nil
}

// abortedSet holds each producer's aborted transactions, in order.
type abortedSet map[int64][]shadowindex.Aborted

func (s abortedSet) has(b batch.Batch) bool {
	aborted := s[b.ProducerID()]
	i := sort.Search(len(aborted), func(i int) bool { return aborted[i].Marker >= b.BaseOffset() })
	return b.IsTransactional() && i < len(aborted) && aborted[i].First <= b.BaseOffset()
}

// loadAborted reads the aborted transactions that overlap a rework's pieces.
func (k *keeper) loadAborted(ctx context.Context, r *rework) error {
	if len(r.pieces) == 0 {
		return nil
	}
	aborted, err := r.Aborts.Overlapping(func(page shadowindex.Page) (aborted []shadowindex.Aborted, _ error) {
		raw, err := remote.Get(ctx, k.opts.Store, page.ID.Key())
		if err == nil {
			aborted, err = page.DecodeAborts(raw)
		}
		if isLost(err) {
			k.noteDamage(spot{object: page.ID}, fmt.Errorf("the aborted transactions of partition %s, in %s: %w", r.id, page.ID.Key(), err))
			return nil, errWorkAround
		} else if err == nil {
			k.noteDamage(spot{object: page.ID}, nil)
		}
		return aborted, err
	}, r.pieces[0].offset(), r.pieces[len(r.pieces)-1].end())
	r.aborted = abortedSet{}
	for _, a := range aborted {
		r.aborted[a.Producer] = append(r.aborted[a.Producer], a)
	}
	return err
}
