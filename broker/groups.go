package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/controller"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/raftlog"
	"shadowlog/broker/shard"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// An idle node looks for a fence once an archive interval, within these bounds.
const (
	minFenceInterval = 100 * time.Millisecond
	maxFenceInterval = 10 * time.Second
)

func (n *Node) groupOptions(id shadowindex.ChainID, fileSize, memory int64) raftgroup.Options {
	return raftgroup.Options{
		Log:    raftlog.Options{FS: n.disk, Dir: n.path(raftName, id.String()), FileSize: fileSize, Memory: memory, Reserve: n.budget.reserve},
		NodeID: n.config.NodeID, Address: n.config.RPCListen, MustExist: uint32(id) < n.identity.groups,
		Logger: n.config.Logger.With("group", id), Fail: n.fail,
	}
}

// openGroups returns once the controller and every shard serve.
func (n *Node) openGroups(ctx context.Context, bucketReached bool) error {
	source := tiering.Source{Store: n.bucket, Incarnation: n.identity.incarnation}
	archive := archiver.New(archiver.Options{
		Store: n.bucket, Incarnation: source.Number, Memory: uploadMemory * shares(n.config.Shards),
		CheckpointEvery: n.config.CheckpointEvery, Logger: n.config.Logger,
	})
	c, err := controller.Open(controller.Options{
		Group:  n.groupOptions(shadowindex.CatalogChain, min(controllerLogFile, n.budget.logFile(n.config.Shards)), controllerMemory),
		Source: source, Archiver: archive, Shards: n.config.Shards,
		FenceInterval: min(max(n.config.ArchiveInterval, minFenceInterval), maxFenceInterval),
	})
	if err != nil {
		return err
	}
	n.directory.Controller = c
	n.onClose(c.Close)
	if err := c.Changed().Until(ctx, c.Serving); err != nil {
		return err
	}
	if err := n.openShards(ctx, source, archive); err != nil || !bucketReached {
		return err
	}
	return n.checkOwner(ctx)
}

// checkOwner finds, before any record is acknowledged, the fences of a restore that was cut short, or a data
// directory that is older than the bucket.
func (n *Node) checkOwner(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, laterContactTimeout)
	defer cancel()
	errs := make([]error, len(n.directory.Shards)+1)
	var checks sync.WaitGroup
	for i, s := range n.directory.Shards {
		checks.Go(func() { errs[i+1] = s.CheckOwner(ctx) })
	}
	errs[0] = n.directory.Controller.CheckOwner(ctx)
	checks.Wait()
	if i := slices.IndexFunc(errs, archiver.IsFatal); i >= 0 {
		return errs[i]
	}
	return nil
}

func (n *Node) openShards(ctx context.Context, source tiering.Source, archive *archiver.Archiver) error {
	count := int(n.directory.Controller.Contents().Shards)
	tier := &hotTier{limit: n.budget.hot, shards: make([]hotUse, count)}
	for i := range count {
		id := shadowindex.ChainID(i + 1)
		s, err := shard.Open(shard.Options{
			ID: id, Group: n.groupOptions(id, n.budget.logFile(count), recentMemory), Source: source, Archiver: archive,
			Catalog: n.directory.Controller, ArchiveInterval: n.config.ArchiveInterval, SealBytes: n.budget.sealBytes(count),
			ProducerExpiry: n.config.ProducerExpiry,
			Excess:         func(bytes int64, batches int) bool { return tier.excess(i, bytes, int64(batches)) },
		})
		if err != nil {
			return err
		}
		n.directory.Shards = append(n.directory.Shards, s)
		n.onClose(s.Close)
	}
	for _, s := range n.directory.Shards {
		if err := s.Changed().Until(ctx, s.Serving); err != nil {
			return err
		}
	}
	if !n.directory.Shards[0].Stats().Direct {
		n.config.Logger.Warn("this file system has no direct I/O; using buffered writes with fsync", "dir", n.config.DataDir)
	}
	if groups := uint32(count + 1); n.identity.groups != groups {
		n.identity.groups = groups
		return n.saveIdentity()
	}
	return nil
}

// hotTier shares --hot-size between the shards. A busy shard may use what the others do not.
type hotTier struct {
	limit  int64
	shards []hotUse
}

type hotUse struct{ bytes, batches atomic.Int64 }

// excess notes a shard's use, and reports whether the node is over a limit and the shard over its share of it.
func (h *hotTier) excess(shard int, bytes, batches int64) bool {
	h.shards[shard].bytes.Store(bytes)
	h.shards[shard].batches.Store(batches)
	var allBytes, allBatches int64
	for i := range h.shards {
		allBytes, allBatches = allBytes+h.shards[i].bytes.Load(), allBatches+h.shards[i].batches.Load()
	}
	count := int64(len(h.shards))
	return allBytes > h.limit && bytes*count > h.limit || allBatches > maxHotBatches && batches*count > maxHotBatches
}
