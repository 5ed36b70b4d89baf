package transport

import (
	"github.com/hashicorp/raft"

	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
)

// Messages need no envelope: the handshake settles their version, and rpc's frame has the checksum.
const (
	methodBeats   rpc.Method = 1
	methodMessage rpc.Method = 2
)

const (
	maxMessageEntries = 1024
	maxBeats          = 1024
)

type kind uint8

const (
	kindAppend kind = iota + 1
	kindVote
	kindPreVote
	kindSnapshot
	kindTimeoutNow
)

// position names a log entry.
type position struct{ index, term uint64 }

func (p position) encode(w *codec.Writer) { w.Uint(p.index); w.Uint(p.term) }

func decodePosition(r *codec.Reader) position { return position{r.Uint(), r.Uint()} }

// route opens every message. The sender's node comes from the connection.
type route struct {
	to   replicaKey
	from uint64
	term uint64
}

func (t route) encode(w *codec.Writer) {
	w.Uint(uint64(t.to.group))
	w.Uint(uint64(t.to.life))
	w.Uint(t.to.replica)
	w.Uint(t.from)
	w.Uint(t.term)
}

func decodeRoute(r *codec.Reader) route {
	return route{replicaKey{r.Uint32(), r.Uint32(), r.Uint()}, r.Uint(), r.Uint()}
}

// beat is a heartbeat.
type beat struct {
	route
	// shared is the newest committed entry that the follower is known to have.
	shared position
	// commit is the group's commit index, or 0 while a new leader does not know it yet.
	commit uint64
}

func (b beat) encode(w *codec.Writer) { b.route.encode(w); b.shared.encode(w); w.Uint(b.commit) }

func decodeBeats(raw []byte) ([]beat, error) {
	r, count := codec.NewReader(raw), 0
	beats := codec.ReadList(r, func(r *codec.Reader) beat {
		count++
		r.Require(count <= maxBeats)
		return beat{decodeRoute(r), decodePosition(r), r.Uint()}
	})
	return beats, r.Finish()
}

// message is any request but a heartbeat.
type message struct {
	kind kind
	route
	// at is the entry before those of an append, a candidate's last one, or a snapshot's last one.
	at position

	commit  uint64      // append
	entries []*raft.Log // append

	transfer bool // vote

	piece piece // snapshot
}

// piece is part of a snapshot.
type piece struct {
	members      []byte
	membersIndex uint64
	size, offset uint64
	data         []byte
}

// last is the entry that a follower has once it accepts an append.
func (m *message) last() position {
	if n := len(m.entries); n > 0 {
		return position{m.entries[n-1].Index, m.entries[n-1].Term}
	}
	return m.at
}

// encode returns the fields, then each payload as it is.
func (m *message) encode() [][]byte {
	w := &codec.Writer{B: make([]byte, 0, 64+8*len(m.entries))}
	parts := make([][]byte, 1, 2+len(m.entries))
	w.Uint(uint64(m.kind))
	m.route.encode(w)
	m.at.encode(w)
	switch m.kind {
	case kindAppend:
		w.Uint(m.commit)
		codec.WriteList(w, m.entries, func(e *raft.Log, w *codec.Writer) {
			w.Uint(e.Term)
			w.Uint(uint64(e.Type))
			w.Uint(uint64(len(e.Data)))
			parts = append(parts, e.Data)
		})
	case kindVote:
		w.Bool(m.transfer)
	case kindSnapshot:
		w.Bytes(m.piece.members)
		w.Uint(m.piece.membersIndex)
		w.Uint(m.piece.size)
		w.Uint(m.piece.offset)
		w.Uint(uint64(len(m.piece.data)))
		parts = append(parts, m.piece.data)
	}
	parts[0] = w.B
	return parts
}

// decodeMessage returns a message that points into raw. It refuses whatever would make Raft panic.
// maxSnapshot is the most that a snapshot's file can hold.
const maxSnapshot = 1<<32 - 1

func decodeMessage(raw []byte) (*message, error) {
	r := codec.NewReader(raw)
	which := r.Uint()
	r.Require(which >= uint64(kindAppend) && which <= uint64(kindTimeoutNow))
	m := &message{kind: kind(which), route: decodeRoute(r), at: decodePosition(r)}
	switch m.kind {
	case kindAppend:
		m.commit = r.Uint()
		m.entries = decodeEntries(r, m.at.index)
		r.Require(m.at.index <= m.last().index && m.commit <= m.last().index)
	case kindVote:
		m.transfer = r.Bool()
	case kindSnapshot:
		p := piece{members: r.Bytes(), membersIndex: r.Uint(), size: r.Uint(), offset: r.Uint(), data: r.Bytes()}
		r.Require(p.size <= maxSnapshot)
		r.Require(m.at.index > 0 && p.offset <= p.size && uint64(len(p.data)) <= p.size-p.offset && isConfiguration(p.members))
		m.piece = p
	}
	return m, r.Finish()
}

func decodeEntries(r *codec.Reader, after uint64) []*raft.Log {
	count := r.Uint()
	if r.Require(count <= maxMessageEntries); count > maxMessageEntries || count == 0 {
		return nil
	}
	logs, entries, sizes := make([]raft.Log, count), make([]*raft.Log, count), make([]uint64, count)
	for i := range logs {
		term, typ := r.Uint(), r.Uint()
		logs[i] = raft.Log{Index: after + 1 + uint64(i), Term: term, Type: raft.LogType(typ)}
		r.Require(typ == uint64(logs[i].Type))
		entries[i], sizes[i] = &logs[i], r.Uint()
	}
	for i, e := range entries {
		e.Data = r.Raw(sizes[i])
		r.Require(e.Type == raft.LogCommand || e.Type == raft.LogNoop || e.Type == raft.LogBarrier ||
			e.Type == raft.LogConfiguration && isConfiguration(e.Data))
	}
	return entries
}

func isConfiguration(raw []byte) (ok bool) {
	defer func() { _ = recover() }() // the library has no other way to say no
	for _, server := range raft.DecodeConfiguration(raw).Servers {
		if _, ok := ParseMember(server.ID); !ok {
			return false
		}
	}
	return true
}

type verdict uint8

const (
	// absent means that the node has no such replica running.
	absent verdict = iota
	yes
	no
	// later means that the replica could not take the message yet.
	later
	// more asks for the next piece of a snapshot.
	more
)

// answer is the reply to a message, or to one heartbeat.
type answer struct {
	verdict verdict
	term    uint64
	// last is the end of the replica's log.
	last uint64
	full bool
}

func (a answer) encode(w *codec.Writer) {
	w.Uint(uint64(a.verdict))
	w.Uint(a.term)
	w.Uint(a.last)
	w.Bool(a.full)
}

func encodeAnswers(answers ...answer) []byte {
	w := &codec.Writer{B: make([]byte, 0, 16*len(answers))}
	codec.WriteList(w, answers, answer.encode)
	return w.B
}

func decodeAnswers(raw []byte, want int) ([]answer, error) {
	r := codec.NewReader(raw)
	r.Require(r.Uint() == uint64(want))
	answers := make([]answer, want)
	for i := range answers {
		said := r.Uint()
		r.Require(said <= uint64(more))
		answers[i] = answer{verdict(said), r.Uint(), r.Uint(), r.Bool()}
	}
	return answers, r.Finish()
}
