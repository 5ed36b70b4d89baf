package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
)

const (
	// A message is larger only if it has one entry.
	maxMessageBytes = 2 << 20
	retryPause      = 25 * time.Millisecond
	// Each try at a full disk sends the data again.
	fullDiskPause = 250 * time.Millisecond
)

// plan lists the entries after prev, up to last, that fit one message. It loads no data.
func (e *Endpoint) plan(f *follower, prev position, last uint64, describe func(uint64) (raftlog.Entry, bool)) (m *message, size int, _ error) {
	m = &message{kind: kindAppend, route: e.route(f.Member, f.term), at: prev}
	logs := make([]raft.Log, min(last-prev.index, maxMessageEntries))
	m.entries = make([]*raft.Log, 0, len(logs))
	for i := range logs {
		index := prev.index + 1 + uint64(i)
		entry, ok := describe(index)
		if !ok {
			return nil, 0, raft.ErrLogNotFound
		}
		if i > 0 && size+entry.Size > maxMessageBytes {
			break
		}
		logs[i] = raft.Log{Index: index, Term: entry.Term, Type: entry.Type}
		m.entries, size = append(m.entries, &logs[i]), size+entry.Size
	}
	return m, size, nil
}

// load gives a planned message its data and commit index. The caller must release the data.
func (e *Endpoint) load(m *message, borrow func(index, term uint64) (raftlog.Loan, error)) (release func(), _ error) {
	loans := make([]raftlog.Loan, 0, len(m.entries))
	release = func() {
		for _, loan := range loans {
			loan.Release()
		}
	}
	for _, entry := range m.entries {
		loan, err := borrow(entry.Index, entry.Term)
		if err != nil {
			release()
			return nil, err
		}
		loans, entry.Data = append(loans, loan), loan.Data
	}
	// A follower would clamp it to the end of its own log, which may not be the leader's.
	m.commit = min(e.raft.CommitIndex(), m.last().index)
	// Raft's senders outlive the leadership, and the next leader may have rewritten what they read.
	if !e.leads(m.term) {
		release()
		return nil, ErrNotLeading
	}
	return release, nil
}

// connect waits for a connection, however long the follower is away.
func (e *Endpoint) connect(f *follower, lane rpc.Lane) (*rpc.Conn, error) {
	for {
		// All groups share the dials of the control lane.
		conn, err := e.transport.network.Connect(f.ctx, f.Node, rpc.Control)
		if err == nil {
			conn, err = e.transport.network.Connect(f.ctx, f.Node, lane)
		}
		if err == nil {
			return conn, nil
		}
		if !wake.Sleep(f.ctx, retryPause) {
			return nil, ErrNotLeading
		}
	}
}

func (e *Endpoint) lane() rpc.Lane { return rpc.DataLane(e.opts.Group) }

// lastOf is the index that a follower has reached once it accepts req.
func lastOf(req *raft.AppendEntriesRequest) uint64 {
	return req.PrevLogEntry + uint64(len(req.Entries))
}

// AppendEntries implements raft.Transport. It keeps trying while the follower is away or has no room, since after
// a few errors Raft would rest for ten seconds.
func (e *Endpoint) AppendEntries(id raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	f, err := e.follower(id, req.Term)
	if err != nil {
		return err
	}
	if req.PrevLogEntry == 0 && len(req.Entries) == 0 {
		return f.awaitContact(resp)
	}
	prev, last := position{req.PrevLogEntry, req.PrevLogTerm}, lastOf(req)
	// No data is loaded until an empty append has shown that the follower is there, and agrees up to prev.
	e.mu.Lock()
	probe := f.matched == 0 || f.matched != prev.index
	e.mu.Unlock()
	for {
		until := last
		if probe {
			until = prev.index
		}
		reached, a, err := e.appendOnce(f, prev, until)
		if err != nil {
			return err
		}
		pause := retryPause
		switch probe = a.verdict != yes; a.verdict {
		case yes:
			if prev = reached; prev.index < last {
				continue
			}
			fallthrough
		case no:
			*resp = a.response()
			return nil
		case later:
			pause = fullDiskPause
		}
		if !wake.Sleep(f.ctx, pause) {
			return ErrNotLeading
		}
	}
}

// appendOnce returns the zero answer if another try may get one, and an error if none can.
func (e *Endpoint) appendOnce(f *follower, prev position, last uint64) (reached position, _ answer, _ error) {
	conn, err := e.connect(f, e.lane())
	if err != nil {
		return prev, answer{}, err
	}
	m, _, err := e.plan(f, prev, last, e.opts.Log.Describe)
	if err != nil {
		return prev, answer{}, err
	}
	release, err := e.load(m, e.opts.Replica.Load)
	if err != nil {
		return prev, answer{}, err
	}
	e.sending(f, m)
	a, _ := exchange(f.ctx, conn, m, release)
	e.appended(f, prev.index, m.last().index, a)
	return m.last(), a, nil
}

func (a answer) response() raft.AppendEntriesResponse {
	return raft.AppendEntriesResponse{Term: a.term, LastLog: a.last, Success: a.verdict == yes, NoRetryBackoff: true}
}

// InstallSnapshot implements raft.Transport. Like AppendEntries, it keeps trying.
func (e *Endpoint) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, state io.Reader) error {
	f, err := e.follower(id, req.Term)
	if err != nil {
		return err
	}
	m := &message{
		kind: kindSnapshot, route: e.route(f.Member, f.term), at: position{req.LastLogIndex, req.LastLogTerm},
		piece: piece{members: req.Configuration, membersIndex: req.ConfigurationIndex, size: uint64(req.Size)},
	}
	// The first piece is empty, since the follower may be away or may not need the rest.
	for {
		a, err := e.sendPiece(f, m)
		if err != nil {
			return err
		}
		if a.verdict != more {
			*resp = raft.InstallSnapshotResponse{Term: a.term, Success: a.verdict == yes}
			return nil
		}
		p := &m.piece
		if p.offset += uint64(len(p.data)); p.offset == p.size {
			return errors.New("the follower wants more than the whole snapshot")
		}
		p.data = make([]byte, min(p.size-p.offset, maxMessageBytes))
		if _, err := io.ReadFull(state, p.data); err != nil {
			return fmt.Errorf("read the snapshot: %w", err)
		}
	}
}

func (e *Endpoint) sendPiece(f *follower, m *message) (answer, error) {
	for {
		conn, err := e.connect(f, rpc.Bulk)
		if err != nil {
			return answer{}, err
		}
		e.sending(f, m)
		a, _ := exchange(f.ctx, conn, m, func() {})
		e.appended(f, m.at.index, m.at.index, a)
		pause := retryPause
		switch a.verdict {
		case absent:
		case later:
			pause = fullDiskPause
		default:
			return a, nil
		}
		if !wake.Sleep(f.ctx, pause) {
			return answer{}, ErrNotLeading
		}
	}
}

// download is a snapshot on its way in. It grows only as pieces arrive.
type download struct {
	term   uint64
	at     position
	pieces [][]byte
	size   uint64
}

// add reports false if a piece does not continue the download. The last one may come again.
func (d *download) add(m *message) bool {
	p := m.piece
	if p.offset == 0 {
		*d = download{term: m.term, at: m.at}
	}
	if d.term != m.term || d.at != m.at {
		return false
	}
	if p.offset == d.size {
		d.pieces, d.size = append(d.pieces, bytes.Clone(p.data)), d.size+uint64(len(p.data))
	}
	return p.offset+uint64(len(p.data)) == d.size
}

func (d *download) reader() io.Reader {
	readers := make([]io.Reader, len(d.pieces))
	for i, data := range d.pieces {
		readers[i] = bytes.NewReader(data)
	}
	return io.MultiReader(readers...)
}
