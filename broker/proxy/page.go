package proxy

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/route"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/schema"
	"shadowlog/internal/wake"
)

const (
	// maxPageBytes is for keys and values once decompressed, and maxReplyBytes for their JSON. Either gives way to a first record.
	maxPageBytes  = 2 << 20
	maxReplyBytes = 4 << 20
	maxRecordSize = 4 << 20
	// pageMemory is held from a page's first batch until it is JSON.
	pageMemory    = 16 << 20
	minFetchBytes = 16 << 10
	// fetchWait is how long one node may wait for records. Several wait less, since each holds up what the others have.
	fetchWait, sharedFetchWait = 500 * time.Millisecond, 100 * time.Millisecond
	// fetchGrace is the wait for other nodes once one has given records.
	fetchGrace = time.Second
)

// source is a partition that a page reads. Its span starts after what the page has of it.
type source struct {
	browse.Span
	topic *directory.Topic
	// got and err are from the last fetch.
	got *kmsg.FetchResponseTopicPartition
	err error
}

type pageRecord struct {
	from       *source
	offset     int64
	key, value []byte
}

// page gathers the records of one reply.
type page struct {
	*request
	sources            []*source
	maxBytes, maxCount int64

	records []pageRecord
	bytes   int64
	// arena is the chunk that records are being copied to.
	arena           []byte
	full, throttled bool
	// stuck says why the page cannot go past its last record.
	stuck error
}

// fetch asks each leader once, and adds what they give. Each source is left with its own error.
func (p *page) fetch(ctx context.Context, wait time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	byLeader, nodes := map[int32][]*source{}, p.Directory.Map()
	for _, s := range p.sources {
		var leader int32
		s.got = nil
		if leader, s.err = leaderOf(nodes, s.topic, s.Partition); s.err == nil {
			byLeader[leader] = append(byLeader[leader], s)
		}
	}
	if len(byLeader) > 1 {
		wait = min(wait, sharedFetchWait)
	}
	share := int32(max(minFetchBytes, min(p.maxBytes, laneMemory/int64(max(1, len(byLeader))))))
	var asking sync.WaitGroup
	var mu sync.Mutex
	var grace *time.Timer
	for leader, sources := range byLeader {
		asking.Go(func() {
			found, throttled := p.ask(ctx, leader, sources, share, wait)
			mu.Lock()
			defer mu.Unlock()
			if p.throttled = p.throttled || throttled; found && grace == nil {
				grace = time.AfterFunc(fetchGrace, cancel)
			}
		})
	}
	if asking.Wait(); grace != nil {
		grace.Stop()
		if err := p.reserve(pageMemory); err != nil {
			return err
		}
	}
	for _, s := range p.sources {
		if s.got != nil && !p.full {
			p.gather(s)
		}
		s.got = nil
	}
	return nil
}

func (p *page) ask(ctx context.Context, leader int32, sources []*source, bytes int32, wait time.Duration) (found, throttled bool) {
	req, byKey := kmsg.NewPtrFetchRequest(), map[browse.Key]*source{}
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis, req.IsolationLevel, req.SessionEpoch = 1, bytes, int32(wait.Milliseconds()), 1, -1
	for _, s := range sources {
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != s.topic.Name {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: s.topic.Name})
		}
		part, t := kmsg.NewFetchRequestTopicPartition(), &req.Topics[len(req.Topics)-1]
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = s.Partition, s.From, bytes
		t.Partitions, byKey[browse.Key{Topic: s.topic.Name, Partition: s.Partition}] = append(t.Partitions, part), s
	}
	resp, err := req.RequestWith(ctx, p.client.Broker(int(leader)))
	if err != nil {
		err = browse.Unreached(leader, plainly(err))
	} else {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		for _, s := range sources {
			s.err = err
		}
		return false, false
	}
	for _, t := range resp.Topics {
		for i, part := range t.Partitions {
			if s := byKey[browse.Key{Topic: t.Topic, Partition: part.Partition}]; s != nil {
				s.got, found = &t.Partitions[i], found || len(part.RecordBatches) > 0
			}
		}
	}
	return found, resp.ThrottleMillis > 0
}

func (p *page) gather(s *source) {
	left := int64(-1)
	s.err = browse.Walk(s.topic.Name, &s.Span, s.got, maxRecordSize, func(w batch.Whole) error {
		size := int64(len(w.Key) + len(w.Value))
		if w.Skipped > 0 {
			p.stuck = unreadable(s, w.Offset, fmt.Errorf("it has %d bytes, and the proxy takes %d", w.Skipped, maxRecordSize))
		}
		if w.Skipped > 0 || int64(len(p.records)) == p.maxCount || p.bytes+size > p.maxBytes && len(p.records) > 0 {
			left = w.Offset
			return browse.ErrEnough
		}
		p.records, p.bytes = append(p.records, pageRecord{s, w.Offset, p.keep(w.Key), p.keep(w.Value)}), p.bytes+size
		return nil
	})
	if left >= 0 {
		s.From, s.err, p.full = left, nil, true
	} else if s.err != nil && s.got.ErrorCode == 0 {
		p.stuck, s.err, p.full = fail(codeKafka, "%v", s.err), nil, true
	}
	p.full = p.full || int64(len(p.records)) == p.maxCount
}

func (p *page) keep(data []byte) []byte {
	if data == nil {
		return nil
	}
	if p.arena == nil || cap(p.arena)-len(p.arena) < len(data) {
		p.arena = make([]byte, 0, max(len(data), 32<<10))
	}
	p.arena = append(p.arena, data...)
	return p.arena[len(p.arena)-len(data):]
}

func unreadable(s *source, offset int64, why error) error {
	return fail(codeKafka, "offset %d of %s cannot be given: %v", offset, browse.AboutPartition(s.topic.Name, s.Partition), why)
}

// render returns as many records as fit and can be decoded, and moves the sources back to the others. It fails if it
// is stuck at the first, so that the records before a bad one are delivered and then the error is.
func (p *page) render(f format) ([]byte, error) {
	d := decoder{format: f, page: p}
	out, count := append(make([]byte, 0, p.bytes*4/3+int64(len(p.records))*96+3), '['), 0
	for ; count < len(p.records); count++ {
		record := &p.records[count]
		longer, err := d.appendRecord(out, record)
		if err != nil {
			p.stuck = unreadable(record.from, record.offset, err)
		}
		if err != nil || len(longer) > maxReplyBytes && count > 0 {
			break
		}
		out = longer
	}
	for _, record := range p.records[count:] {
		record.from.From = min(record.from.From, record.offset)
	}
	if p.records, p.arena = nil, nil; count == 0 && p.stuck != nil {
		return nil, p.stuck
	}
	p.keepOnly(int64(cap(out)))
	return append(out, ']', '\n'), nil
}

// deliver reports whether the whole reply has left for a client that is still there.
func (r *request) deliver(f format, body []byte) bool {
	// A client may hang up as soon as it has the reply, so this looks first.
	present := r.Context().Err() == nil
	route.SetHeaders(r.W, f.contentType())
	r.W.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, err := r.W.Write(body)
	return err == nil && http.NewResponseController(r.W).Flush() == nil && present
}

// decoder turns a page's keys and values into JSON.
type decoder struct {
	format  format
	page    *page
	schemas map[int32]schema.Schema
	held    int
}

// maxHeldSchemas is the memory of the schemas that a decoder keeps, besides its newest.
const maxHeldSchemas = 4 << 20

func (d *decoder) appendRecord(out []byte, r *pageRecord) (_ []byte, err error) {
	if len(out) > 1 {
		out = append(out, ',')
	}
	// A topic's name needs no escapes.
	out = append(append(append(out, `{"topic":"`...), r.from.topic.Name...), `","key":`...)
	if out, err = d.append(out, r.key); err != nil {
		return nil, fmt.Errorf("its key is not %s: %w", d.format, err)
	}
	if out, err = d.append(append(out, `,"value":`...), r.value); err != nil {
		return nil, fmt.Errorf("its value is not %s: %w", d.format, err)
	}
	out = strconv.AppendInt(append(out, `,"partition":`...), int64(r.from.Partition), 10)
	return append(strconv.AppendInt(append(out, `,"offset":`...), r.offset, 10), '}'), nil
}

func (d *decoder) append(out, data []byte) ([]byte, error) {
	switch {
	case data == nil:
		return append(out, "null"...), nil
	case d.format == binaryFormat:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), data), '"'), nil
	case d.format == jsonFormat && (!json.Valid(data) || !utf8.Valid(data)):
		return nil, errors.New("it is not one JSON value in UTF-8")
	case d.format == jsonFormat:
		return append(out, data...), nil
	}
	id, payload, err := schema.Split(data)
	if err != nil {
		return nil, err
	}
	if d.schemas[id] == nil {
		parsed, kind, err := d.page.proxy.opts.Registry.Parsed(d.page.ctx, id)
		if err != nil {
			return nil, err
		} else if kind != schemaTypes[d.format] {
			return nil, fmt.Errorf("schema %d is of the type %s", id, kind)
		}
		// The registry bounds its own cache, and this must not hold much more.
		if len(d.schemas) == 0 || d.held > maxHeldSchemas {
			d.schemas, d.held = map[int32]schema.Schema{}, 0
		}
		d.schemas[id], d.held = parsed, d.held+parsed.Size()
	}
	return d.schemas[id].ToJSON(out, payload)
}

// readMessages reads a partition from an offset, with no group. It waits for no new record.
func readMessages(r *request) error {
	t, number, err := r.pathPartition(access.Read)
	offset, badOffset := r.number("offset", -1, 0)
	count, badCount := r.number("count", 1, 1)
	if err = cmp.Or(err, badOffset, badCount); err != nil {
		return err
	} else if offset < 0 {
		return fail(http.StatusBadRequest, "the parameter offset is missing")
	}
	located, err := r.locate(r.ctx, t, []int32{number}, browse.At(offset), true)
	if err != nil {
		return err
	}
	s := &source{Span: browse.Span{Partition: number, From: offset, Until: located[0].End}, topic: t}
	if offset > s.Until {
		// It may lie in a transaction that is open.
		if located, err = r.locate(r.ctx, t, []int32{number}, browse.At(offset), false); err != nil {
			return err
		}
	}
	if err := located[0].Check(t.Name); err != nil {
		return err
	}
	p := &page{request: r, sources: []*source{s}, maxBytes: maxPageBytes, maxCount: min(count, maxRecords)}
	for err == nil && s.From < s.Until && !p.full {
		switch err = p.fetch(r.ctx, fetchWait); {
		case err != nil:
		case r.ctx.Err() != nil:
			err = cmp.Or(s.err, r.ctx.Err())
		case p.throttled:
			err = browse.ErrThrottled
		case s.err != nil && (len(p.records) > 0 || !mayPass(s.err) || !wake.Sleep(r.ctx, retryPause)):
			err = s.err
		}
	}
	if err != nil && len(p.records) == 0 {
		return err
	}
	f := append(r.acceptedFormats(), binaryFormat)[0]
	body, err := p.render(f)
	if err == nil {
		r.deliver(f, body)
	}
	return err
}
