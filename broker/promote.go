package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/admin"
	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/recovery"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// A promotion is a restore that a replica's node makes of its origin's bucket:
//
//  1. Every node closes to clients, and archives its own topics and groups.
//  2. Those are copied into the origin's bucket, which is then fenced.
//  3. The next incarnation's record names the replica. That one write decides the promotion.
//  4. Each node sees the record, now or at its next start, and starts again as a node of that incarnation.
//
// A node that has closed to clients starts again in any case, as a replica if there is no such record.
const (
	stepClose = iota + 1
	stepArchive
	stepCheck
	stepRestart
)

// A node that has closed to clients starts again once the node that asked it to has been down for this long.
const promoterPatience = 10 * time.Second

func (o operations) Promote(ctx context.Context, req admin.Promote, progress admin.Report) (err error) {
	if o.origin.Metered == nil {
		return admin.Conflict(errors.New("this node has no --follow, so there is no origin to take over"))
	}
	if !o.promoting.TryLock() {
		return admin.Conflict(errors.New("a promotion is under way"))
	}
	defer o.promoting.Unlock()
	d, r := &o.directory, recovery.Restore{Salvage: req.Incomplete, Logger: o.config.Logger}
	if r.Old, err = o.origin.newest(ctx, firstContactTimeout); err != nil {
		return o.origin.advise(err)
	}
	plan, err := r.Plan(ctx)
	if errors.Is(err, tiering.ErrIncomplete) {
		return admin.Conflict(fmt.Errorf("cannot take over %s, because %w: wait for that to arrive, or see --incomplete", o.info.Origin, err))
	}
	if err == nil {
		err = archiver.Probe(ctx, o.origin)
	}
	if err != nil {
		return o.origin.advise(err)
	}
	syncing, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := d.Controller.Sync(syncing); err != nil {
		return err
	}
	if err := recovery.CheckNames(d.Controller.View().Contents, plan.Catalog.Contents, o.info.Origin); err != nil {
		return admin.Conflict(err)
	}
	if plan.Ends.LooksAlive(time.Now()) {
		progress.Say(fmt.Sprintf("The origin looks alive: it wrote %s ago. It will be fenced and stop, and what it has not archived is lost.", time.Since(plan.Ends.Heard()).Round(time.Millisecond)))
	}
	// From here on, a caller who hangs up must not leave the origin fenced and nothing in its place.
	ctx, cancel = o.untilFailure(o.life)
	defer cancel()
	p := &promotion{Node: o.Node, Restore: r, nodes: d.Map(), progress: progress}
	var watching sync.WaitGroup
	watching.Go(func() { p.watchAbsentNodes(ctx) })
	err = p.run(ctx, plan)
	cancel()
	watching.Wait()
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	_ = p.tell(ctx, stepRestart) // a node that misses it goes by the record, or gives up on this one
	if err != nil && p.transfer != nil {
		err = errors.Join(err, p.transfer.Undo(ctx))
	}
	return err
}

// promotion is one try, on the node that was asked for it.
type promotion struct {
	*Node
	recovery.Restore
	// nodes is the cluster at the start. Those that were up take part.
	nodes    *directory.Map
	progress admin.Report
	// transfer is set while there are objects that nothing can come to refer to.
	transfer *recovery.Transfer
	returned atomic.Bool
}

// watchAbsentNodes notes a node that comes back, since it would take writes that the promotion leaves behind.
func (p *promotion) watchAbsentNodes(ctx context.Context) {
	d := &p.directory
	p.returned.Store(nil == d.Gossip.Changed().Until(ctx, func() bool {
		return slices.ContainsFunc(d.Map().Up, func(id int32) bool { return !slices.Contains(p.nodes.Up, id) })
	}))
}

// checkClosed makes sure that no node has served a client since archiveOwn.
func (p *promotion) checkClosed(ctx context.Context) error {
	if err := p.tell(ctx, stepCheck); err != nil || !p.returned.Load() {
		return err
	}
	return errors.New("a node that was down has come back")
}

func (p *promotion) run(ctx context.Context, plan tiering.RestorePlan) error {
	p.progress.Say("Closing to clients, and archiving the replica's own topics and groups.")
	own, err := p.archiveOwn(ctx)
	if err == nil {
		p.Replica = &recovery.Replica{Cut: own.Cut, Incarnation: p.identity.incarnation, Origin: p.info.Origin}
		p.transfer = recovery.NewTransfer(p.bucket, own.Cut, p.origin, p.progress.Bytes)
		p.Replica.Partitions, err = p.transfer.Partitions(ctx, recovery.OwnTopics(own.Catalog.Contents), p.Old.Number+1, p.config.Upkeep.SettleSize)
	}
	if err == nil {
		err = p.checkClosed(ctx)
	}
	if err != nil {
		return fmt.Errorf("nothing has changed, because the replica's own topics and groups could not be brought along: %w", err)
	}
	p.progress.Say("Fencing the origin.")
	next, plan, err := p.Prepare(ctx, plan)
	if err == nil {
		err = p.checkClosed(ctx)
	}
	if err != nil {
		return fmt.Errorf("the origin may be fenced, and the replica is not promoted, so run this again: %w", err)
	}
	next.Promotion = &shadowindex.Promotion{Replica: p.identity.incarnation.Claim, Founder: p.identity.disk}
	for _, id := range p.nodes.Up {
		next.Promotion.Seeds = append(next.Promotion.Seeds, p.nodes.Nodes[id].RPC)
	}
	if err = p.claim(ctx, next); errors.Is(err, archiver.ErrClaimed) {
		return admin.Conflict(fmt.Errorf("%w, and this replica will follow that", err))
	}
	if p.transfer = nil; err != nil {
		return fmt.Errorf("the replica may or may not be promoted, so see 'shadowlog replica status': %w", err)
	}
	p.progress.Say(fmt.Sprintf("The replica is incarnation %d of cluster %s, with its records up to %s.", next.Number, next.Cluster, plan.Heard().UTC().Format(time.RFC3339)))
	return nil
}

// claim goes on until it knows the outcome, since a write that has failed may still land once the nodes serve again.
func (p *promotion) claim(ctx context.Context, next shadowindex.Incarnation) error {
	for {
		if err := archiver.Claim(ctx, p.origin, next); err == nil || errors.Is(err, archiver.ErrClaimed) || misconfigured(err) || !wake.Sleep(ctx, joinRetry) {
			return err
		}
	}
}

// archiveOwn closes the nodes to clients, and returns all that their own bucket then has.
func (p *promotion) archiveOwn(ctx context.Context) (plan tiering.RestorePlan, _ error) {
	for _, step := range []uint64{stepClose, stepArchive} {
		if err := p.tell(ctx, step); err != nil {
			return plan, err
		}
	}
	// A shard that no node here has a replica of has not been archived by any.
	m := p.directory.Map()
	for id := range m.Shards {
		if m.ShardRoute(id).Leader == cluster.NoLeader {
			return plan, fmt.Errorf("%s has no leader", id)
		}
	}
	waiting, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := p.directory.Controller.AwaitPoint(waiting); err != nil {
		return plan, err
	}
	return tiering.Source{Store: p.bucket, Incarnation: p.identity.incarnation}.PlanRestore(ctx, false)
}

func (p *promotion) tell(ctx context.Context, step uint64) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var calls errgroup.Group
	for _, node := range p.nodes.Up {
		calls.Go(func() error {
			if _, err := p.network.Call(ctx, node, cluster.MethodPromote, codec.Tagged(step, p.originCluster().Encode)); err != nil {
				return fmt.Errorf("node %d: %w", node, err)
			}
			return nil
		})
	}
	return calls.Wait()
}

// originCluster is zero unless the node follows a whole origin.
func (n *Node) originCluster() (id shadowindex.ID) {
	if whole := n.directory.Origins.Whole(); whole != nil {
		return whole.Source().Cluster
	}
	return id
}

func (n *Node) takePromotionStep(ctx context.Context, from rpc.Hello, request []byte) ([]byte, error) {
	r := codec.NewReader(request)
	step, origin, promoter := r.Uint(), shadowindex.DecodeID(r), n.promoter.Load()
	switch {
	case r.Finish() != nil || origin != n.originCluster() || n.directory.Origins.Whole() == nil:
		return nil, errors.New("it does not follow the same origin: give every node the same --follow")
	case step == stepClose && n.promoter.CompareAndSwap(nil, &from):
		n.config.Logger.Info("closing to clients for a promotion", "asked_by", from.Node)
		n.kafka.Close()
		return nil, vfs.ReplaceFile(n.disk, n.path(closedName), nil)
	case promoter == nil || promoter.Run != from.Run || n.failed.Err() != nil:
		return nil, errors.New("it has started again, or takes part in another promotion")
	case step == stepArchive:
		return nil, n.directory.Host.Flush(ctx)
	case step == stepRestart:
		n.restartDue.Store(true)
		n.directory.Gossip.Announce()
	}
	return nil, nil
}

// watchForPromotion ends the node, for it to start again, once it has been promoted or a promotion has failed.
func (n *Node) watchForPromotion(ctx context.Context) {
	d, whole := &n.directory, n.directory.Origins.Whole()
	err := d.Gossip.Changed().Until(ctx, func() bool {
		if promoter := n.promoter.Load(); promoter != nil {
			if heard := d.Gossip.Health().Nodes[promoter.Node]; heard.Run != promoter.Run && heard.Up || !heard.Up && time.Since(heard.Since) > promoterPatience {
				return true
			}
		}
		return n.restartDue.Load() || n.isPromotedBy(whole.Source().Incarnation)
	})
	if err != nil {
		return
	}
	n.promoting.Lock() // this node may still be telling the others
	defer n.promoting.Unlock()
	if source := whole.Source(); n.isPromotedBy(source.Incarnation) {
		n.fail(n.acceptPromotion(source.Incarnation))
	}
	n.fail(ErrRestart)
}
