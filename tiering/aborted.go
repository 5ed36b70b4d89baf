package tiering

import (
	"context"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// aborted returns the aborted transactions that overlap batches which were read from an offset. It must use the view
// that they came from, since compaction removes a transaction's entry and its marker together.
func (r *Reader) aborted(ctx context.Context, p *Partition, from int64, data []byte) ([]shadowindex.Aborted, error) {
	if len(p.Aborts.Pages)+len(p.Aborts.Recent)+len(p.Aborted) == 0 {
		return nil, nil
	}
	to := from
	for len(data) > 0 {
		b, rest, err := batch.Split(data)
		if err != nil {
			return nil, err
		}
		to, data = b.EndOffset(), rest
	}
	found, err := p.Aborts.Overlapping(func(page shadowindex.Page) ([]shadowindex.Aborted, error) {
		d, err := visit{Reader: r, p: p}.decode(ctx, p.pageOf(page), func(d *decoded, raw []byte) (err error) {
			d.aborted, err = page.DecodeAborts(raw)
			return err
		})
		if err != nil {
			return nil, &ObjectError{page.ID.Key(), p.ID, page.Offset, page.End, err}
		}
		return d.aborted, nil
	}, from, to)
	if err != nil {
		return nil, err
	}
	unarchived, _ := shadowindex.Aborts{Recent: p.Aborted}.Overlapping(nil, from, to) // no page is loaded
	return append(found, unarchived...), nil
}
