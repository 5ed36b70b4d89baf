package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"shadowlog/broker/admin"
	"shadowlog/broker/controller"
	"shadowlog/broker/placement"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/recovery"
	"shadowlog/broker/topicconfig"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// stepTimeout bounds a step of a long operation that only waits for the cluster, or cleans up.
const stepTimeout = 30 * time.Second

func (o operations) RestoreTopic(ctx context.Context, req admin.TopicSource, progress admin.Report) error {
	url, err := o.source(req)
	if err != nil {
		return err
	}
	d := &o.directory
	if d.Topics().ByName[req.Name()] != nil {
		return errTaken(req.Name())
	}
	store, plan, err := o.planOf(ctx, url)
	if err != nil {
		return admin.Invalid(fmt.Errorf("cannot read %s: %w", url, err))
	}
	if err := o.mayRead(plan.Ends.Catalog.Access.Enforced); err != nil {
		return err
	}
	was := plan.Catalog.Named(req.Topic)
	if was == nil || shadowindex.IsInternal(was.ID) {
		return admin.NotFound(fmt.Errorf("%s has no topic %.300q: 'shadowlog bucket inspect' lists them", url, req.Topic))
	}
	count := int32(len(was.Partitions))
	spec := controller.Spec{
		ID: shadowindex.NewID(), Name: req.Name(), Configs: was.Configs, Import: &controller.Import{},
		Request: placement.Request{Count: count, Dedicated: topicconfig.IsDedicated(was.Configs)},
	}
	create := func(dryRun bool) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
		defer cancel()
		err := d.Controller.CreateTopics(ctx, []controller.Spec{spec}, dryRun)[0]
		if err != nil && !isUndecided(err) {
			return admin.Conflict(fmt.Errorf("cannot create topic %q: %w", spec.Name, err))
		}
		return err
	}
	if err := create(true); err != nil {
		return err
	}
	t := &shadowindex.Topic{ID: spec.ID, Imported: shadowindex.Import{Incarnation: o.identity.incarnation.Number, Partitions: count}}
	transfer := recovery.NewTransfer(store, plan.Cut, o.bucket, progress.Bytes)
	partitions, err := transfer.Partitions(ctx, map[shadowindex.ID]*shadowindex.Topic{t.ID: was}, t.Imported.Incarnation, o.config.Upkeep.SettleSize)
	if err == nil {
		spec.Import.LastEpoch, err = recovery.Import(ctx, o.bucket, t, partitions, d.Controller.NextProducerID())
	}
	if err == nil {
		// The topic may yet come to exist, and then needs its objects.
		if err = create(false); isUndecided(err) {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	if err != nil {
		return errors.Join(err, transfer.Undo(ctx), remote.Delete(ctx, o.bucket, []string{t.ImportKey()}))
	}
	_ = d.AwaitServing(ctx, []shadowindex.ID{t.ID}) // clients wait for a leader themselves
	return nil
}

// isUndecided reports whether the controller may have taken a request. A full disk also refuses one that is sent again.
func isUndecided(err error) bool {
	return errors.Is(err, controller.ErrUnavailable) || errors.Is(err, raftgroup.ErrDiskFull)
}

func (n *Node) planOf(ctx context.Context, url string) (store remote.Store, plan tiering.RestorePlan, err error) {
	if store, err = n.openURL(ctx, url); err != nil {
		return nil, plan, err
	}
	source, err := tiering.Newest(ctx, store)
	if err == nil {
		plan, err = source.PlanRestore(ctx, false)
	}
	return store, plan, err
}
