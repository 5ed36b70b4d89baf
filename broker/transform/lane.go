package transform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// A lane with nothing to read looks this often at what it leads.
	idleWait = 500 * time.Millisecond
	// Small transactions are this far apart, since each costs several syncs whatever its size.
	spacing    = 25 * time.Millisecond
	smallRound = 256 << 10

	firstPause, longestPause = 20 * time.Millisecond, 2 * time.Second
)

// lane takes a share of the input partitions that this node leads through a derived transform. While one round is being
// committed, it reads and transforms the next.
type lane struct {
	*Service
	*deployment
	number int

	client browse.Client
	writer writer
	reader browse.Reader
	// limit is the most records in a round. It halves after a failed commit, until it finds the record that is at fault.
	limit int
	// flight is the round that is being committed, or nil. The next may be read from notBefore.
	flight    *flight
	notBefore time.Time

	// mu is for those who read the rest from outside the lane, and for writing it.
	mu         sync.Mutex
	input      shadowindex.ID
	partitions map[int32]*cursor
	trouble    error
}

type flight struct {
	landed chan struct{}
	err    error
	// first is the first of its inputs. With lastResort, all that it wrote was dead letters.
	first      origin
	records    int
	lastResort bool
}

func (l *lane) run(ctx context.Context) {
	client, err := l.tunnel.Client(access.TransformCaller(l.Name), kgo.ClientID(shadowindex.TransformPrefix+l.Name), kgo.RetryTimeout(requestPatience))
	if err != nil {
		l.report(err)
		return
	}
	defer client.Close()
	l.client, l.limit = client, math.MaxInt
	l.reader = browse.Reader{Topic: l.Input, Committed: true, Bytes: roundBytes, Largest: MaxRecord}
	l.writer = writer{
		client: client, directory: l.opts.Directory, group: l.Group(),
		id: fmt.Sprint(shadowindex.TransformPrefix, l.Name, ".", l.opts.Directory.NodeID, ".", l.number),
	}
	for pause := firstPause; ctx.Err() == nil; {
		err := l.step(ctx)
		if errors.Is(err, errRefused) {
			continue // the search for the record goes on
		}
		if l.report(err); err == nil {
			pause = firstPause
		} else {
			wake.Sleep(ctx, pause)
			pause = min(2*pause, longestPause)
		}
	}
	_ = l.land() // the next lane starts from what is committed
}

func (l *lane) report(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, context.Canceled) {
		return
	} else if err != nil && (l.trouble == nil || l.trouble.Error() != err.Error()) {
		l.log("will try again: " + err.Error())
	}
	l.trouble = err
}

func (l *lane) step(ctx context.Context) error {
	wake.Sleep(ctx, time.Until(l.notBefore))
	topic := l.opts.Directory.Topics().ByName[l.Input]
	if topic == nil {
		return cmp.Or(l.land(), fmt.Errorf("there is no %s", browse.AboutTopic(l.Input)))
	} else if topic.Followed() && topic.ID != l.FloorsOf {
		// Its origin says who may read it, and the rights were checked for another topic of the name.
		return cmp.Or(l.land(), fmt.Errorf("%s is now another cluster's, or has been made again there: deploy the transform again", browse.AboutTopic(l.Input)))
	}
	unplaced := l.place(ctx, topic)
	if l.reader.Spans = l.spans(); len(l.reader.Spans) == 0 {
		err := cmp.Or(l.land(), unplaced)
		if l.rounds.put(nil); err == nil {
			wake.Sleep(ctx, idleWait)
		}
		return err
	}
	r, unread := l.read(ctx)
	err := l.transform(ctx, r)
	if err = cmp.Or(l.land(), err); err != nil || !l.launch(ctx, r) {
		l.rounds.put(r)
	}
	if errors.Is(unread, kerr.OffsetOutOfRange) && l.checkRanges() {
		unread = nil
	}
	return cmp.Or(err, unread, unplaced)
}

// read returns nil if no span has moved. Whatever the error, the round has all that the spans have moved past.
func (l *lane) read(ctx context.Context) (r *round, _ error) {
	var full error
	l.reader.Visit = func(partition int32, w batch.Whole) error {
		if r == nil {
			// A lane that waits for records must not keep others from theirs.
			if r, full = l.rounds.get(ctx); full != nil {
				return full
			}
		}
		if r.add(l.Input, partition, w); r.in.Len() >= l.limit || r.in.Bytes() >= roundBytes {
			return browse.ErrEnough
		}
		return nil
	}
	wait := idleWait
	if l.flight != nil {
		wait = spacing // its failure must not wait to be noticed
	}
	err := l.client.Round(ctx, &l.reader, wait)
	if errors.Is(err, browse.ErrEnough) {
		err = nil
	}
	if now := l.opts.Directory.Topics().ByName[l.Input]; full != nil || now == nil || now.ID != l.input {
		l.rounds.put(r)
		return nil, full // a fetch goes by name, so this one may have been of another topic
	}
	for _, s := range l.reader.Spans {
		// Moving past markers is worth a commit too, or their deletion would look like a loss of records.
		if c := l.partitions[s.Partition]; s.From > c.next {
			if r == nil {
				if r, full = l.rounds.get(ctx); full != nil {
					return nil, full
				}
			}
			r.moves[s.Partition] = &move{cursor: c, to: s.From}
		}
	}
	return r, err
}

// launch starts a round's commit, unless it has got nowhere.
func (l *lane) launch(ctx context.Context, r *round) bool {
	if r == nil {
		return false
	}
	var offsets []offset
	for number, m := range r.moves {
		if c := m.cursor; m.to > c.next {
			offsets = append(offsets, offset{number, c.committed, m.to})
			c.committed, c.next = m.to, m.to
		}
	}
	if len(offsets) == 0 {
		return false
	}
	f, input := &flight{landed: make(chan struct{}), first: r.first, records: int(r.read), lastResort: r.deadLettered > 0}, l.input
	if l.flight = f; r.in.Bytes() < smallRound && l.limit == math.MaxInt {
		l.notBefore = time.Now().Add(spacing)
	}
	go func() {
		defer close(f.landed)
		defer l.rounds.put(r)
		if f.err = l.writer.commit(ctx, r.outputs(), topicRef{l.Input, input}, offsets); f.err != nil {
			return
		}
		r.addTo(&l.Counters, &l.Totals)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, o := range offsets {
			r.moves[o.partition].cursor.done = o.to
		}
	}()
	return true
}

// land waits for the commit that is under way. If that failed, nothing is known of any partition until it is asked again.
func (l *lane) land() error {
	f := l.flight
	if f == nil {
		return nil
	}
	<-f.landed
	if l.flight = nil; f.err == nil {
		if l.limit = 2 * min(l.limit, maxRoundRecords); l.limit > maxRoundRecords {
			l.limit = math.MaxInt
		}
		return nil
	}
	l.limit = max(1, f.records/2)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.partitions {
		c.known = false
	}
	if c := l.partitions[f.first.partition]; c != nil && f.records == 1 && errors.Is(f.err, errRefused) {
		c.fault = &fault{offset: f.first.offset, kind: Refused, text: f.err.Error(), final: f.lastResort}
	}
	return f.err
}

// share lists the lane's partitions. All lanes of a node see the same list sooner or later, which is soon enough.
func (l *lane) share(topic *directory.Topic) map[int32]bool {
	nodes, led, share := l.opts.Directory.Map(), 0, map[int32]bool{}
	for number := range int32(len(topic.Partitions)) {
		if place, _ := topic.Place(number); nodes.Route(place).Leader == l.opts.Directory.NodeID {
			if led++; led%len(l.lanes) == l.number {
				share[number] = true
			}
		}
	}
	return share
}
