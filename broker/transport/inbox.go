package transport

import (
	"errors"
	"slices"
	"sync"

	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
)

const (
	// A leader keeps within its window, so only the leftovers of broken pipelines can fill an inbox.
	maxInboxMessages = 4 * windowMessages
	maxInboxBytes    = 4 * windowBytes
	// Appends that have waited together are written with one sync, up to this size.
	maxJoinedBytes = 8 << 20
)

var errInboxFull = errors.New("the replica has too many messages waiting")

// letter is a message that waits for its answer.
type letter struct {
	*message
	sender  Member
	request *rpc.Request
}

// heardBeat is a heartbeat that has been answered, and that Raft has yet to see.
type heardBeat struct {
	beat
	sender Member
}

type inbox struct {
	bell wake.Bell

	mu      sync.Mutex
	letters []letter
	bytes   int
	beat    *heardBeat
	closed  bool
}

func (t *Transport) receive(r *rpc.Request) {
	m, err := decodeMessage(r.Body)
	if err != nil {
		r.Reply(nil, err)
	} else if e := t.find(m.to); e == nil {
		r.Reply(encodeAnswers(answer{}), nil)
	} else {
		e.inbox.put(letter{m, Member{r.From.Node, m.from}, r})
	}
}

func (in *inbox) put(l letter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch size := len(l.request.Body); {
	case in.closed:
		l.request.Reply(encodeAnswers(answer{}), nil)
	case len(in.letters) >= maxInboxMessages || in.bytes > maxInboxBytes:
		l.request.Reply(nil, errInboxFull)
	default:
		in.letters, in.bytes = append(in.letters, l), in.bytes+size
		in.bell.Ring()
	}
}

// putBeat replaces any heartbeat that is waiting.
func (in *inbox) putBeat(node int32, b beat) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.beat == nil || in.beat.term <= b.term {
		in.beat = &heardBeat{b, Member{node, b.from}}
	}
	in.bell.Ring()
}

// take returns the waiting heartbeat, and the next letter with the appends that continue it.
func (in *inbox) take() (*heardBeat, []letter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	n, size := 0, 0
	for ; n < len(in.letters); n++ {
		next := len(in.letters[n].request.Body)
		if n > 0 && (size+next > maxJoinedBytes || !in.letters[n].continues(in.letters[n-1])) {
			in.bell.Ring()
			break
		}
		size += next
	}
	b, taken := in.beat, slices.Clone(in.letters[:n])
	in.beat, in.letters, in.bytes = nil, slices.Delete(in.letters, 0, n), in.bytes-size
	return b, taken
}

func (l letter) continues(before letter) bool {
	return l.kind == kindAppend && before.kind == kindAppend && l.term == before.term && l.at == before.last()
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, l := range in.letters {
		l.request.Reply(encodeAnswers(answer{}), nil)
	}
	in.letters, in.closed = nil, true
}
