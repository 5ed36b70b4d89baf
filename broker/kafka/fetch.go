package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/limit"
	"shadowlog/broker/quota"
	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// A reply holds at most this much, except for a first batch that is larger.
	maxFetchBytes = 16 << 20
	// It holds this much while memory is short.
	tightFetchBytes = 1 << 20
	// No request waits longer than this, whatever it asks for.
	maxWait = 5 * time.Minute
	// A fetch with nothing else to give waits at least this long for the bucket, as in Kafka.
	minColdWait = 500 * time.Millisecond
	// Once a fetch has records, it waits only this much longer for cold partitions. Their downloads go on.
	coldGrace    = 5 * time.Millisecond
	maxColdReads = 64
	// From this version a client can be sent to a follower (KIP-392).
	followerFetchSince = 11
	readCommitted      = 1
)

// fetching is one fetch request being answered.
type fetching struct {
	viewer
	turn     turn
	parts    []fetchPart // in the order of the request, or of its session
	maxBytes int
	bytes    int
	// rack is the client's. With anyReplica set, it understands an answer from a follower.
	rack       string
	anyReplica bool
	nodes      *directory.Map
	// coldMeter counts the bytes that come from the bucket. While it is in debt, none do.
	coldMeter quota.Meter
	throttle  int32
}

type fetchPart struct {
	wanted
	// entry is nil without a session. An omitted part has nothing new for its session.
	entry   *sessionEntry
	omitted bool

	place   directory.Place
	view    tiering.Partition
	records tiering.Records
	err     error
	// bells are those that it waits on.
	bells *wake.Bells[shadowindex.PartitionID]
	// follows is set if view is a follower's. With elsewhere set, the client is sent to the node in nearest.
	follows, elsewhere bool
	nearest            int32
	// diverged is set if the client has read records that the partition does not have. It must go back to there.
	diverged *epochEnd
	// committed is set for a consumer that reads only what is committed.
	committed bool
}

// spareParts saves a consumer of many partitions from making garbage of hundreds of bytes for each, in every fetch.
var spareParts sync.Pool

// newParts returns no parts, with room for this many.
func newParts(room int) []fetchPart {
	if spare, ok := spareParts.Get().(*[]fetchPart); ok && cap(*spare) >= room {
		return *spare
	}
	return make([]fetchPart, 0, room)
}

func releaseParts(parts []fetchPart) {
	for i := range parts {
		parts[i].records.Release()
	}
	clear(parts)
	spareParts.Put(new(parts[:0]))
}

type epochEnd struct {
	epoch int32
	end   int64
}

// isTurnedAway reports an answer that is neither records nor an error.
func (p *fetchPart) isTurnedAway() bool { return p.elsewhere || p.diverged != nil }

func (p *fetchPart) isCold() bool { return p.hasRecords() && p.FetchOffset < p.view.HotStart() }

func (p *fetchPart) hasRecords() bool {
	return p.err == nil && !p.isTurnedAway() && p.FetchOffset < p.view.Visible(p.committed)
}

func (p *fetchPart) bounds() bounds {
	if p.err != nil {
		return noBounds
	}
	return bounds{p.view.Start, p.view.Stable(), p.view.End}
}

func (p *fetchPart) request(room int, first bool) tiering.Request {
	return tiering.Request{Offset: p.FetchOffset, MaxBytes: min(int(p.PartitionMaxBytes), room), AtLeastOne: first, Committed: p.committed}
}

func (s *Server) fetch(ctx context.Context, req *request, message *kmsg.FetchRequest) reply {
	f := &fetching{viewer: viewer{Server: s}, maxBytes: min(int(message.MaxBytes), maxFetchBytes)}
	f.rack, f.anyReplica = message.Rack, req.version >= followerFetchSince
	var err error
	if f.turn, f.parts, err = s.sessions.begin(message, req.conn.session.Principal); err != nil {
		return req.reply(&kmsg.FetchResponse{ErrorCode: codeOf(err)})
	}
	req.hold(int64(len(req.frame.B) + itemMemory*(len(f.parts)+len(message.Topics)+len(message.ForgottenTopics))))
	topics := scopeOf(ctx, access.Read)
	var ref topicRef
	for i := range f.parts {
		p := &f.parts[i]
		if i == 0 || p.topic != f.parts[i-1].topic {
			ref = byNameOrID(topics, req.version, p.topic.name, p.topic.id)
		}
		p.committed = message.IsolationLevel == readCommitted
		p.place, p.err = ref.place(p.Partition)
	}
	c, quotas := req.conn, topics.Own.Quotas
	meter := s.quotas.For(quotas, quota.Fetch, c.session.User(), req.clientID)
	f.maxBytes, f.coldMeter = meter.Cap(f.maxBytes), s.quotas.For(quotas, quota.Cold, c.session.User(), req.clientID)
	if meter.Spend(0) > 0 {
		f.look(ctx, 0) // as in Kafka, a client over its quota gets no records
	} else {
		f.gather(ctx, req, message)
	}
	f.throttle = c.mute(quota.Fetch, meter.Spend(f.bytes))
	if wait := f.spendCold(); wait.Milliseconds() > int64(f.throttle) {
		f.throttle = c.mute(quota.Cold, wait)
	}
	f.turn.end(f.parts)
	return f.encode(req, listenerOf(ctx))
}

// gather waits for records and for the memory to hold them, and reads them.
func (f *fetching) gather(ctx context.Context, req *request, message *kmsg.FetchRequest) {
	began, wait := time.Now(), min(time.Duration(message.MaxWaitMillis)*time.Millisecond, maxWait)
	req.conn.memory.Await(limit.Answering, 2*clientPatience)
	f.poll(ctx, min(int(message.MinBytes), f.maxBytes), wait)
	f.redirect(ctx, min(wait, routeWait))
	req.conn.memory.Resume(limit.Answering)
	if f.Memory.Tight() {
		f.maxBytes = min(f.maxBytes, tightFetchBytes)
	}
	if req.take(ctx, int64(f.room())) != nil {
		return
	}
	if slices.ContainsFunc(f.parts, func(p fetchPart) bool { return !p.isCold() }) {
		wait = 0 // an error, or a record that arrives meanwhile, must not wait long for the bucket
	}
	req.conn.memory.Await(limit.Answering, handlerPatience)
	ctx, cancel := context.WithDeadline(ctx, later(began.Add(wait), time.Now().Add(minColdWait)))
	defer cancel()
	f.read(ctx)
}

// room is the most that a read can return, but for a first batch above its limit.
func (f *fetching) room() (bytes int) {
	for i := 0; i < len(f.parts) && bytes < f.maxBytes; i++ {
		if p := &f.parts[i]; p.isCold() {
			bytes += p.view.ColdSize(p.request(f.maxBytes, false))
		} else if p.hasRecords() {
			bytes += p.view.HotBytesFrom(p.FetchOffset, p.view.Visible(p.committed), max(0, int(p.PartitionMaxBytes)))
		}
	}
	return max(0, min(bytes, f.maxBytes))
}

// spendCold returns how long the client must wait for that quota. One that also gets hot records is not held up.
func (f *fetching) spendCold() time.Duration {
	bytes, wantsCold := 0, false
	for i := range f.parts {
		if p := &f.parts[i]; p.isCold() {
			bytes, wantsCold = bytes+len(p.records.Data), true
		}
	}
	if !wantsCold {
		return 0
	}
	if wait := f.coldMeter.Spend(bytes); bytes == f.bytes {
		return wait
	}
	return 0
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// poll waits until there is something to answer with. It holds no records meanwhile.
func (f *fetching) poll(ctx context.Context, minBytes int, wait time.Duration) {
	if f.look(ctx, minBytes) || wait <= 0 {
		return
	}
	bell, timeout := wake.NewBell(), time.NewTimer(wait)
	defer timeout.Stop()
	for i := range f.parts {
		p := &f.parts[i]
		if p.bells = f.Directory.Bells(p.place); p.bells != nil {
			p.bells.Add(p.place.ID, bell)
		}
	}
	defer func() {
		for i := range f.parts {
			if p := &f.parts[i]; p.bells != nil {
				p.bells.Remove(p.place.ID, bell)
			}
		}
	}()
	for !f.look(ctx, minBytes) {
		select {
		case <-bell:
		case <-timeout.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// look takes a fresh view of each partition, and reports whether the fetch should be answered now.
func (f *fetching) look(ctx context.Context, minBytes int) (ready bool) {
	available := 0
	for i := range f.parts {
		p := &f.parts[i]
		if p.err == nil {
			f.lookAt(ctx, p)
		}
		if ready = ready || p.err != nil || p.isTurnedAway() || p.isCold(); !ready && available < minBytes {
			available += p.view.HotBytesFrom(p.FetchOffset, p.view.Visible(p.committed), min(minBytes, max(1, int(p.PartitionMaxBytes))))
		}
	}
	return ready || available >= minBytes || len(f.parts) == 0
}

func (p *fetchPart) isAheadOf(view *tiering.Partition) bool {
	return p.FetchOffset > view.End || p.LastFetchedEpoch > view.Epoch
}

func (f *fetching) lookAt(ctx context.Context, p *fetchPart) {
	p.err = f.viewInto(ctx, &p.view, p.place, p.CurrentLeaderEpoch, p.isAheadOf)
	if p.follows = false; errors.Is(p.err, kerr.NotLeaderForPartition) && f.anyReplica {
		if replica := f.Directory.Replica(p.place); replica != nil {
			if p.view, p.follows = replica.FollowerPartition(p.place.ID); p.follows {
				p.err = checkEpoch(&p.view, p.CurrentLeaderEpoch)
			}
		}
	}
	// An epoch that the partition has yet to reach has no end. The client gave none if it is negative.
	epoch, end := p.view.EpochEnd(p.LastFetchedEpoch)
	switch {
	case p.err != nil:
	case p.FetchOffset < p.view.Start:
		p.err = kerr.OffsetOutOfRange
	case p.follows && p.isAheadOf(&p.view):
	case end >= 0 && (epoch < p.LastFetchedEpoch || end < p.FetchOffset):
		p.diverged = &epochEnd{epoch, end}
	case p.isAheadOf(&p.view):
		p.err = kerr.OffsetOutOfRange
	case f.rack != "" && !p.follows && !p.place.Topic.Followed():
		if f.nodes == nil {
			f.nodes = f.Directory.MapFor(listenerOf(ctx))
		}
		p.nearest, p.elsewhere = f.nodes.Nearest(p.place, f.rack)
	}
}

// redirect prepares the answer for the partitions that only another node can serve.
func (f *fetching) redirect(ctx context.Context, wait time.Duration) {
	for i := range f.parts {
		// Only the leader can tell an offset that is out of range from one that has not got here yet.
		if p := &f.parts[i]; p.err == nil && p.follows && p.isAheadOf(&p.view) {
			p.err = kerr.NotLeaderForPartition
		}
	}
	i := slices.IndexFunc(f.parts, func(p fetchPart) bool {
		return errors.Is(p.err, kerr.NotLeaderForPartition) && !p.place.Topic.Followed()
	})
	if i >= 0 && !slices.ContainsFunc(f.parts, func(p fetchPart) bool { return p.hasRecords() }) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		f.Directory.AwaitRoute(ctx, f.parts[i].place)
	}
}

// read takes hot partitions first, so that a slow bucket cannot starve them. They leave cold ones half the room.
func (f *fetching) read(ctx context.Context) {
	var cold []*fetchPart
	for i := range f.parts {
		if p := &f.parts[i]; p.isCold() {
			cold = append(cold, p)
		}
	}
	if len(cold) > 0 && f.coldMeter.Spend(0) > 0 {
		cold = nil
	}
	// The first partition with records gets a batch of any size, or busy hot ones would starve a cold one for good.
	first := slices.IndexFunc(f.parts, func(p fetchPart) bool { return p.hasRecords() })
	coldLeads := first >= 0 && f.parts[first].isCold()
	hotRoom := f.maxBytes
	if len(cold) > 0 {
		hotRoom /= 2
	}
	for i := range f.parts {
		if p := &f.parts[i]; p.hasRecords() && !p.isCold() {
			f.readPart(ctx, p, p.request(hotRoom-f.bytes, f.bytes == 0))
			f.bytes += len(p.records.Data)
		}
	}
	if mustRead := coldLeads || f.bytes == 0; len(cold) > 0 && (mustRead || f.bytes < f.maxBytes) {
		f.readCold(ctx, cold, mustRead)
		f.trim()
	}
}

// trim drops the records whose room a first batch above its limit has taken.
func (f *fetching) trim() {
	f.bytes = 0
	for i := range f.parts {
		if records := &f.parts[i].records; f.bytes > 0 && f.bytes+len(records.Data) > f.maxBytes {
			records.Release()
		} else {
			f.bytes += len(records.Data)
		}
	}
}

// readCold reads the first cold partitions at once. A partition that got records moves to the back of its
// session, or of its client's next request, so all get a turn.
func (f *fetching) readCold(ctx context.Context, cold []*fetchPart, atLeastOne bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var grace *time.Timer
	hurry := sync.OnceFunc(func() { grace = time.AfterFunc(coldGrace, cancel) })
	if f.bytes > 0 {
		hurry()
	}
	var reads sync.WaitGroup
	for i, room := 0, f.coldMeter.Cap(f.maxBytes-f.bytes); i < min(len(cold), maxColdReads) && (room > 0 || i == 0); i++ {
		p := cold[i]
		// Waiting for cold memory while holding other records cannot deadlock, since the grace then ends the wait.
		req := p.request(room, atLeastOne && i == 0)
		room -= p.view.ColdSize(req)
		reads.Go(func() {
			if f.readPart(ctx, p, req); len(p.records.Data) > 0 {
				hurry()
			}
		})
	}
	if reads.Wait(); grace != nil {
		grace.Stop()
	}
}

func (f *fetching) readPart(ctx context.Context, p *fetchPart, req tiering.Request) {
	var err error
	// Running out of time, or meeting a trim, leaves the partition empty this once.
	if p.records, err = f.Reader.Read(ctx, &p.view, req); err != nil && ctx.Err() == nil && !errors.Is(err, hot.ErrGone) {
		p.err = readFailure(p.place, err)
		f.complain("cannot read records", slog.String("topic", p.place.Topic.Name), slog.Any("error", err))
	}
	if replica := f.Directory.Replica(p.place); replica != nil && !p.follows {
		replica.Count(p.place.ID, len(p.records.Data))
	}
}
