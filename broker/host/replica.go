package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/raftlog"
	"shadowlog/broker/shard"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const asideSuffix = ".damaged"

// part is a replica of a shard or of the controller.
type part interface {
	Lead() *cluster.Lead
	Witness(ctx context.Context, version uint64) error
	Shorten(context.Context)
	CheckOwner(context.Context) error
	Close() error
}

// group is a Raft group, whatever it applies.
type group interface {
	Self() raftgroup.Member
	Life() uint32
	Blank() bool
	Term() uint64
	IsLeader() bool
	Leader() (node int32, ok bool)
	Following() bool
	Members() []raftgroup.MemberStatus
	Transfer(ctx context.Context, node int32) error
	Reconfigure(context.Context, []raftgroup.Want) (settled bool, _ error)
}

type replica struct {
	part
	id    shadowindex.ChainID
	group group
	log   *raftlog.Log
	shard *shard.Shard // nil for the controller
	// hasAside is set while a damaged copy may be beside it.
	hasAside    bool
	wedgedSince time.Time
	failure     atomic.Pointer[error]

	stop    func()
	tending sync.WaitGroup
}

func (r *replica) close() error {
	r.stop()
	err := r.Close()
	r.tending.Wait()
	return err
}

// isStranded reports whether a shard has lost its leader while it is being founded. Its few voters may never elect
// another, and since it has served nothing, it can count as blank and start another life.
func (r *replica) isStranded(view *cluster.View) bool {
	if g, known := view.Groups[r.id]; !known || g.Founded {
		return false
	}
	_, led := r.group.Leader()
	return !led && len(r.group.Members()) > 1
}

// findFolders lists the replicas on disk, and finishes removals that a crash cut short.
func (h *Host) findFolders() (map[shadowindex.ChainID]bool, error) {
	found := map[shadowindex.ChainID]bool{}
	entries, err := h.opts.FS.List(h.opts.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	for _, e := range entries {
		if id, ok := shadowindex.ParseChainID(e.Name); ok {
			found[id] = true
		} else if strings.HasSuffix(e.Name, ".trash") && err == nil {
			err = raftgroup.Discard(h.opts.FS, filepath.Join(h.opts.Dir, e.Name))
		}
	}
	return found, err
}

// open returns only the errors that the node cannot go on after.
func (h *Host) open(id shadowindex.ChainID) error {
	h.onDisk[id] = true
	err := h.start(id)
	if isDamage(err) && !h.alone() {
		if err = h.rebuild(id, err); err == nil {
			err = h.start(id)
		}
	}
	if vfs.IsFull(err) && (h.ready.Load() || !h.alone()) {
		if h.retryAt[id].IsZero() {
			h.opts.Logger.Error("cannot open a replica until some disk space is freed", "group", id, "error", err)
		}
		h.retryAt[id] = time.Now().Add(openRetry)
		return nil
	}
	delete(h.retryAt, id)
	return err
}

func (h *Host) start(id shadowindex.ChainID) error {
	view, r := h.View(), &replica{id: id, hasAside: true}
	g, held := view.Groups[id], 0
	for other, g := range view.Groups {
		if other != shadowindex.CatalogChain && g.Holds(h.self.Node) {
			held++
		}
	}
	opts := h.opts.Configure(id, max(held, len(h.onDisk)-1, 1))
	opts.Group.Log.Dir, opts.Group.Life = h.dir(id), g.Life
	opts.Group.Fail = func(err error) { r.failure.CompareAndSwap(nil, &err); h.work.Ring() }
	if id == shadowindex.CatalogChain {
		opts.Group.Found, opts.Group.FirstTerm, h.opts.Founder = h.opts.Founder, 1, false
		c, err := h.opts.Controller.Open(opts.Group)
		if err != nil {
			return err
		}
		r.part, r.group, r.log = c, c.Group(), c.Group().Log
	} else {
		opts.Group.Found, opts.Group.FirstTerm = g.Founder == h.self.Run && !g.Founded && h.founded[id] != g.Life, g.FirstTerm
		opts.Peers, opts.Announce = peers{h}, h.opts.Gossip.Announce
		opts.Excess = func(bytes int64, batches int) bool { return h.hot.excess(id, hotUse{bytes, int64(batches)}) }
		s, err := shard.Open(opts)
		if err != nil {
			return err
		}
		if r.part, r.group, r.log, r.shard = s, s.Group(), s.Group().Log, s; opts.Group.Found {
			h.founded[id] = g.Life
		}
	}
	ctx, cancel := context.WithCancel(h.ctx)
	r.stop = func() { cancel(); h.hot.forget(id) }
	// With no peer to be rebuilt from, going on would quietly lose what was not archived.
	if r.group.Blank() && h.alone() && (g.Founded || id == shadowindex.CatalogChain) {
		_ = r.close()
		return fmt.Errorf("%s is %w: files are missing", h.dir(id), codec.ErrDamaged)
	}
	r.tending.Go(func() { (&steward{Host: h, replica: r}).run(ctx) })
	h.set(id, r)
	return nil
}

// isDamage tells damage on this node's disk from that in the bucket, which no rebuild would mend.
func isDamage(err error) bool {
	return (errors.Is(err, codec.ErrDamaged) || errors.Is(err, archiver.ErrUnreadable)) && !errors.Is(err, tiering.ErrNoHistory)
}

// recover closes a replica that has failed, if opening it again can help.
func (h *Host) recover(r *replica, failure error) error {
	reopen := errors.Is(failure, raftgroup.ErrReopen)
	if !reopen && (!isDamage(failure) || h.alone()) {
		return failure
	}
	h.set(r.id, nil)
	if _ = r.close(); !reopen {
		return h.rebuild(r.id, failure)
	}
	h.opts.Logger.Warn("opening a replica again", "group", r.id, "error", failure)
	h.retryAt[r.id] = time.Now().Add(openRetry)
	return nil
}

func (h *Host) rebuild(id shadowindex.ChainID, damage error) error {
	h.opts.Logger.Error("a replica is damaged: it will be rebuilt, and has no vote until then", "group", id, "error", damage,
		"kept", h.dir(id)+asideSuffix)
	aside := h.dir(id) + asideSuffix
	err := raftgroup.Discard(h.opts.FS, aside)
	if err == nil {
		err = h.opts.FS.Rename(h.dir(id), aside)
	}
	if err == nil {
		err = h.opts.FS.SyncDir(h.opts.Dir)
	}
	return err
}

// keepRemains saves what is left of a shard that has been given up, since it may hold records that the bucket lacks.
func (h *Host) keepRemains(r *replica) error {
	from, to := h.dir(r.id), fmt.Sprint(h.dir(r.id), ".lost-", r.group.Life())
	if r.group.Blank() {
		from += asideSuffix
	}
	if err := h.opts.FS.Rename(from, to); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	h.opts.Logger.Warn("what was left of a lost shard is kept until you delete it", "kept", to)
	return h.opts.FS.SyncDir(h.opts.Dir)
}
