package proxy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/internal/browse"
)

// roundGrace is how long past a poll's timeout the cluster may take to answer.
const roundGrace = 4 * time.Second

// poll is a request for an instance's records.
type poll struct {
	*request
	in       *instance
	maxBytes int64
	deadline time.Time
}

func (in *instance) readRecords(r *request) error {
	millis, badTimeout := r.number("timeout", -1, -1)
	maxBytes, badBytes := r.number("max_bytes", -1, -1)
	switch formats := r.acceptedFormats(); {
	case cmp.Or(badTimeout, badBytes) != nil:
		return cmp.Or(badTimeout, badBytes)
	// These two would move the positions past records that nobody gets.
	case r.Method == http.MethodHead:
		r.W.Header().Set("Allow", http.MethodGet)
		return fail(http.StatusMethodNotAllowed, "records are read with GET")
	case r.Header.Get("Sec-Fetch-Site") == "cross-site" || r.Header.Get("Sec-Fetch-Site") == "same-site":
		return fail(http.StatusForbidden, "a page from another origin may not read records")
	case len(formats) > 0 && !slices.Contains(formats, in.format):
		return fail(codeOtherFormat, "this instance's format is %s: accept %s", in.format, in.format.contentType())
	case in.member == nil && len(in.assigned()) == 0:
		return fail(codeIllegalState, "this instance has neither a subscription nor an assignment")
	}
	if millis < 0 {
		millis = in.timeout.Milliseconds()
	}
	if maxBytes <= 0 || maxBytes > maxPageBytes {
		maxBytes = maxPageBytes
	}
	in.mu.Lock()
	in.commitByItself(r.ctx, r.client.Client, in.memberClient())
	in.mu.Unlock()
	p := poll{r, in, maxBytes, time.Now().Add(time.Duration(min(millis, maxPoll.Milliseconds())) * time.Millisecond)}
	if limit, _ := r.ctx.Deadline(); p.deadline.After(limit.Add(-roundGrace)) {
		p.deadline = limit.Add(-roundGrace)
	}
	return p.run()
}

func (p *poll) run() error {
	ctx, cancel := context.WithDeadline(p.ctx, p.deadline.Add(roundGrace))
	defer cancel()
	// The first round does not wait, so that idle nodes do not hold up one that has records.
	for wait := time.Duration(0); ; wait = min(fetchWait, max(0, time.Until(p.deadline))) {
		if p.in.member != nil {
			if err := p.in.member.check(); err != nil {
				return err
			}
		}
		changed, last := p.in.changed.Next(), !time.Now().Before(p.deadline) || wait > 0 && p.proxy.lanes.waiting.Load() > 0
		answered, pause, err := p.round(ctx, wait, last)
		switch {
		case answered || err != nil:
			return err
		case p.ctx.Err() != nil:
			return p.ctx.Err()
		case last:
			p.deliver(p.in.format, []byte("[]\n"))
			return nil
		case pause:
			select {
			case <-changed:
			case <-time.After(min(2*retryPause, time.Until(p.deadline))):
			case <-ctx.Done():
			}
		}
	}
}

// round fetches once, and answers if that gives enough. Pause is set if the next round should not follow at once.
func (p *poll) round(ctx context.Context, wait time.Duration, last bool) (answered, pause bool, _ error) {
	in := p.in
	in.mu.Lock()
	defer in.mu.Unlock()
	defer p.keepOnly(0)
	keys := slices.SortedFunc(maps.Keys(in.cursors), compareKeys)
	if len(keys) > maxPartitions {
		return false, false, fail(codeIllegalState, "the group has given this instance %d partitions, and it takes %d: add members", len(keys), maxPartitions)
	}
	trouble := p.position(ctx, keys)
	if trouble != nil && !mayPass(trouble) {
		return false, false, trouble
	}
	pg := p.newPage(keys)
	if err := pg.fetch(ctx, wait); err != nil {
		return false, false, err
	}
	for _, s := range pg.sources {
		switch trouble = cmp.Or(trouble, s.err); {
		case errors.Is(s.err, kerr.OffsetOutOfRange) && in.reset != "none":
			in.cursorOf(s).next, s.From = needsReset, needsReset
		case s.err != nil && !mayPass(s.err):
			return false, false, s.err
		}
	}
	if len(pg.records) == 0 && pg.stuck == nil {
		in.advance(pg) // past markers and aborted records
		return false, trouble != nil || len(pg.sources) == 0 || pg.throttled, nil
	}
	if pg.bytes < in.minBytes && !pg.full && !last {
		return false, true, nil
	}
	body, err := pg.render(in.format)
	if err == nil {
		err = p.ctx.Err()
	}
	if err == nil && p.deliver(in.format, body) {
		in.advance(pg)
	}
	in.rounds++
	return true, false, err
}

// newPage starts with another partition for each reply, since the first ones can fill it.
func (p *poll) newPage(keys []browse.Key) *page {
	pg, topics := &page{request: p.request, maxBytes: p.maxBytes, maxCount: maxRecords}, p.Directory.Topics()
	for i := range keys {
		key := keys[(i+p.in.rounds)%len(keys)]
		if c, t := p.in.cursors[key], topics.ByName[key.Topic]; c.next >= 0 && t != nil && t.ID == c.topic {
			pg.sources = append(pg.sources, &source{Span: browse.Span{Partition: key.Partition, From: c.next, Until: browse.Forever}, topic: t})
		}
	}
	return pg
}

func (in *instance) cursorOf(s *source) *cursor {
	return in.cursors[browse.Key{Topic: s.topic.Name, Partition: s.Partition}]
}

func (in *instance) advance(pg *page) {
	for _, s := range pg.sources {
		in.cursorOf(s).next = s.From
	}
}

// position gives one to each cursor that has none.
func (p *poll) position(ctx context.Context, keys []browse.Key) error {
	in, topics := p.in, p.Directory.Topics()
	keys = slices.DeleteFunc(slices.Clone(keys), func(key browse.Key) bool {
		c, t := in.cursors[key], topics.ByName[key.Topic]
		if _, exists := t.Place(key.Partition); !exists {
			return true
		}
		if c.topic != t.ID {
			*c = cursor{needsCommitted, needsCommitted, t.ID}
		}
		return c.next >= 0
	})
	fresh := slices.DeleteFunc(slices.Clone(keys), func(key browse.Key) bool { return in.cursors[key].next != needsCommitted })
	offsets, err := in.committed(ctx, p.client, fresh)
	if err != nil {
		return err
	}
	for key, o := range offsets {
		in.cursors[key].next, in.cursors[key].saved = o.offset, o.offset
	}
	keys = slices.DeleteFunc(keys, func(key browse.Key) bool { return in.cursors[key].next >= 0 })
	at := browse.End
	if in.reset == "earliest" {
		at = browse.Position{}
	} else if in.reset == "none" && len(keys) > 0 {
		return fail(codeIllegalState, "the group has no offset for %s, and auto.offset.reset is none", browse.AboutPartition(keys[0].Topic, keys[0].Partition))
	}
	offsets, err = p.ends(ctx, keys, at)
	for key, o := range offsets {
		in.cursors[key].next = o.offset
	}
	return err
}
