package kafka

import (
	"container/list"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

const (
	maxSessions = 10_000
	// A partition counts as entryMemory and its topic's name.
	entryMemory = 200
	// A session makes way for another only once it has gone unused this long, as in Kafka. Otherwise a full cache
	// would evict at every fetch, and no session would last.
	sessionIdle = 2 * time.Minute

	// A request with either epoch names all of its partitions, and closes the session that it names.
	openingEpoch, closingEpoch = 0, -1
)

// topicKey is a topic as Fetch names it, by name or by ID.
type topicKey struct {
	name string
	id   shadowindex.ID
}

// wanted is what a client asks of one partition.
type wanted struct {
	topic                                                              topicKey
	Partition, CurrentLeaderEpoch, LastFetchedEpoch, PartitionMaxBytes int32
	FetchOffset                                                        int64
}

type partitionKey struct {
	topic     topicKey
	partition int32
}

// bounds are the offsets that a reply gives for a partition.
type bounds struct{ start, stable, end int64 }

var noBounds = bounds{-1, -1, -1}

// sessionEntry is a partition of a session, and what the client was last told of it.
type sessionEntry struct {
	wanted
	told      bounds
	forgotten bool
}

func (e *sessionEntry) memory() int { return entryMemory + len(e.topic.name) }

// session remembers a consumer's partitions, so that its requests and replies name only those that have changed (KIP-227).
type session struct {
	id    int32
	byIDs bool
	// owner is a principal. Another could otherwise learn its topics, or close it.
	owner string

	// A client that gave up on a request may send the next on another connection, so the rest needs mu.
	mu sync.Mutex
	// epoch is that of the next request.
	epoch   int32
	entries map[partitionKey]*sessionEntry
	order   []*sessionEntry
	memory  int

	// The cache's lock guards these.
	counted int
	usedAt  time.Time
	element *list.Element
}

// eachWanted visits a request's partitions in order.
func eachWanted(req *kmsg.FetchRequest, visit func(wanted)) {
	for _, t := range req.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			visit(wanted{topicKey{t.Topic, t.TopicID}, p.Partition, max(p.CurrentLeaderEpoch, -1), p.LastFetchedEpoch, p.PartitionMaxBytes, p.FetchOffset})
		}
	}
}

func (s *session) update(req *kmsg.FetchRequest) {
	eachWanted(req, func(w wanted) {
		key := partitionKey{w.topic, w.Partition}
		if e := s.entries[key]; e != nil {
			w.topic = e.topic // or the entry would keep a second copy of the name
			e.wanted = w
			return
		}
		e := &sessionEntry{wanted: w, told: noBounds}
		s.entries[key], s.order, s.memory = e, append(s.order, e), s.memory+e.memory()
	})
	if len(req.ForgottenTopics) == 0 || req.SessionEpoch == openingEpoch {
		return
	}
	for _, t := range req.ForgottenTopics {
		for _, number := range t.Partitions {
			if key := (partitionKey{topicKey{t.Topic, t.TopicID}, number}); s.entries[key] != nil {
				s.entries[key].forgotten, s.memory = true, s.memory-s.entries[key].memory()
				delete(s.entries, key)
			}
		}
	}
	if s.order = slices.DeleteFunc(s.order, func(e *sessionEntry) bool { return e.forgotten }); len(s.order) < cap(s.order)/4 {
		s.shrink()
	}
}

// shrink gives back the room of forgotten partitions, which a map never does by itself.
func (s *session) shrink() {
	s.order, s.entries = slices.Clone(s.order), make(map[partitionKey]*sessionEntry, len(s.order))
	for _, e := range s.order {
		s.entries[partitionKey{e.topic, e.Partition}] = e
	}
}

// turn is one request's use of a session. The zero value is that of a request with none.
type turn struct {
	*session
	next        int32
	incremental bool
}

func (t turn) sessionID() int32 {
	if t.session == nil {
		return 0
	}
	return t.id
}

// begin takes in a request's changes, and returns the turn and the session's memory.
func (s *session) begin(req *kmsg.FetchRequest) (_ turn, parts []fetchPart, memory int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case req.SessionEpoch != s.epoch:
		return turn{}, nil, 0, kerr.InvalidFetchSessionEpoch
	case s.byIDs != (req.Version >= topicIDsSince):
		return turn{}, nil, 0, kerr.FetchSessionTopicIDError
	}
	s.update(req)
	s.epoch, parts = s.epoch%math.MaxInt32+1, newParts(len(s.order))[:len(s.order)]
	for i, e := range s.order {
		parts[i].wanted, parts[i].entry = e.wanted, e
	}
	return turn{s, s.epoch, req.SessionEpoch != openingEpoch}, parts, s.memory, nil
}

// end marks the parts that the reply leaves out. It moves those that got records to the back, as clients do
// themselves when they send full requests, or the first busy partition would take every reply's room.
func (t turn) end(parts []fetchPart) {
	if t.session == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.epoch != t.next {
		return // the client has gone on without this reply
	}
	t.order = t.order[:0]
	for i := range parts {
		p := &parts[i]
		p.omitted = t.incremental && p.err == nil && !p.isTurnedAway() && len(p.records.Data) == 0 && p.entry.told == p.bounds()
		if p.entry.told = p.bounds(); len(p.records.Data) == 0 {
			t.order = append(t.order, p.entry)
		}
	}
	for i := range parts {
		if p := &parts[i]; len(p.records.Data) > 0 {
			t.order = append(t.order, p.entry)
		}
	}
}

// sessions is a node's cache of them.
type sessions struct {
	// limit bounds the memory of all together.
	limit int

	mu   sync.Mutex
	byID map[int32]*session
	// byUse starts with the one that was used longest ago.
	byUse  list.List
	memory int
}

// begin returns every partition that a request is about, in the order in which they are to be read.
func (c *sessions) begin(req *kmsg.FetchRequest, principal string) (t turn, parts []fetchPart, _ error) {
	s, full := c.find(req.SessionID, principal), req.SessionEpoch == openingEpoch || req.SessionEpoch == closingEpoch
	switch {
	case !full && s == nil:
		return t, nil, kerr.FetchSessionIDNotFound
	case full && s != nil:
		c.close(s)
	}
	// Before version 7 the epoch has its default, which is closingEpoch.
	if req.SessionEpoch == closingEpoch {
		count := 0
		for _, topic := range req.Topics {
			count += len(topic.Partitions)
		}
		parts = newParts(count)
		eachWanted(req, func(w wanted) { parts = append(parts, fetchPart{wanted: w}) })
		return t, parts, nil
	}
	if full {
		s = &session{owner: principal, byIDs: req.Version >= topicIDsSince, entries: map[partitionKey]*sessionEntry{}}
	}
	t, parts, memory, err := s.begin(req)
	switch {
	case err != nil:
		return t, nil, err
	case (full || len(parts) > 0) && c.keep(s, memory, full):
		return t, parts, nil
	case full:
		return turn{}, parts, nil
	}
	if c.close(s); len(parts) > 0 {
		return turn{}, nil, kerr.FetchSessionIDNotFound // the client starts again with a full request
	}
	return turn{}, nil, nil
}

func (c *sessions) find(id int32, principal string) *session {
	if id == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.byID[id]; s != nil && s.owner == principal {
		return s
	}
	return nil
}

// keep notes a session's use and size, and reports whether the cache has it now.
func (c *sessions) keep(s *session, memory int, isNew bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !isNew && c.byID[s.id] != s {
		return false
	}
	now := time.Now()
	if s.usedAt = now; !isNew {
		c.byUse.MoveToBack(s.element)
	}
	for c.memory-s.counted+memory > c.limit || isNew && len(c.byID) >= maxSessions {
		oldest := c.byUse.Front()
		if oldest == nil || memory > c.limit || now.Sub(oldest.Value.(*session).usedAt) < sessionIdle {
			return false
		}
		c.remove(oldest.Value.(*session))
	}
	if isNew {
		if c.byID == nil {
			c.byID = map[int32]*session{}
		}
		// Random, so that a client from before a restart is unlikely to name another's.
		for s.id == 0 || c.byID[s.id] != nil {
			s.id = rand.Int32()
		}
		c.byID[s.id], s.element = s, c.byUse.PushBack(s)
	}
	c.memory, s.counted = c.memory-s.counted+memory, memory
	return true
}

func (c *sessions) close(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID[s.id] == s {
		c.remove(s)
	}
}

func (c *sessions) remove(s *session) {
	delete(c.byID, s.id)
	c.byUse.Remove(s.element)
	c.memory -= s.counted
}

func (c *sessions) count() float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return float64(len(c.byID))
}
