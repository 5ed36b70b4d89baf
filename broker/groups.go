package broker

import (
	"context"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/controller"
	"shadowlog/broker/gossip"
	"shadowlog/broker/host"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/raftlog"
	"shadowlog/broker/shard"
	"shadowlog/broker/transport"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// An idle node looks for a fence once an archive interval, within these bounds.
	minFenceInterval = 100 * time.Millisecond
	maxFenceInterval = 10 * time.Second
	// A node with peers serves after this long even if some shard has no leader, or it is still catching up.
	leadersTimeout = 3 * time.Second
	catchUpTimeout = 10 * time.Second
	// A cluster shows in its bucket that it is alive every second archive interval, within these bounds.
	minPulseEvery = time.Second
	maxPulseEvery = time.Minute
	// A stopping node gives up on a restore point once a group has had no leader for this long.
	lastPointPatience = time.Second
)

// openGroups returns once the node is a member of its cluster, with a current view and its replicas open.
func (n *Node) openGroups(ctx context.Context) error {
	d, source := &n.directory, tiering.Source{Store: n.bucket, Incarnation: n.identity.incarnation}
	archive := archiver.New(archiver.Options{
		Store: n.bucket, Incarnation: source.Number, Memory: n.memory.uploads,
		Upkeep: n.config.Upkeep, Loads: max(1, n.memory.uploads/uploadMemory/2), CheckpointEvery: n.config.CheckpointEvery, Logger: n.config.Logger,
		Spared: func(ctx context.Context, id shadowindex.ChainID) (uint64, error) { return d.Controller.Spared(ctx, id) },
	})
	n.archiver = archive
	d.NodeID, d.Incarnation, d.Bucket, d.Gossip = n.config.NodeID, source.Incarnation, n.info.Bucket, gossip.New(n.network)
	d.Controller = controller.New(controller.Options{
		Self: n.self(), Founders: int32(len(n.config.Seeds)), Guards: n.guard.Authenticates() || n.followsGuarded(),
		Network: n.network, Observer: d.Gossip, Source: source, Archiver: archive,
		FenceInterval:   min(max(n.config.ArchiveInterval, minFenceInterval), maxFenceInterval),
		ArchiveInterval: n.config.ArchiveInterval, PulseEvery: min(max(2*n.config.ArchiveInterval, minPulseEvery), maxPulseEvery),
		BalanceInterval: n.config.BalanceInterval, ReplaceAfter: n.config.ReplaceAfter, Announce: d.Gossip.Announce, Logger: n.config.Logger,
	})
	raft := transport.New(n.network)
	n.onClose(func() error { raft.Close(); return nil })
	n.network.SetClaim(source.Claim)
	n.setPeers(n.identity.peers)
	// A new node leaves nothing on its disk, and says nothing to the others, until it is let in.
	if n.joining {
		if _, err := n.register(ctx); err != nil {
			return err
		}
	}
	var err error
	d.Host, err = host.Open(host.Options{
		Network: n.network, Gossip: d.Gossip, Controller: d.Controller, FS: n.disk, Dir: n.path(raftName), Founder: !n.identity.member,
		Peers: n.peerIDs, HotSize: n.budget.hot, Dwell: n.config.LeaderDwell, Logger: n.config.Logger, Fail: n.fail,
		Configure: func(id shadowindex.ChainID, shards int) shard.Options {
			return shard.Options{
				ID: id, Group: n.groupOptions(raft, id, shards), Source: source, Archiver: archive, Controller: d.Controller,
				ArchiveInterval: n.config.ArchiveInterval, SealBytes: min(n.budget.sealBytes(shards), n.memory.uploads), ProducerExpiry: n.config.ProducerExpiry,
				Reader: n.reader, RetentionEvery: n.config.Upkeep.SurveyEvery, PurgeAfter: n.config.Upkeep.PurgeAfter,
			}
		},
	})
	if err != nil {
		return err
	}
	n.onClose(d.Host.Close)
	n.runUntilClose(func(ctx context.Context) { d.Gossip.Run(ctx, d.Host) })
	if d.Origins.Whole() != nil {
		n.runUntilClose(n.watchForPromotion)
		n.runUntilClose(n.inheritEnforcement)
	}
	version, err := n.register(ctx)
	if err == nil {
		err = d.Controller.Changed().Until(ctx, func() bool { return d.Controller.View().Version >= version })
	}
	if err == nil {
		d.Host.Follow(version)
		n.runUntilClose(n.trackPeers)
		n.runUntilClose(n.stayRegistered)
	}
	return err
}

func (n *Node) groupOptions(raft *transport.Transport, id shadowindex.ChainID, shards int) raftgroup.Options {
	log := raftlog.Options{FS: n.disk, FileSize: n.budget.logFile(shards), Memory: n.memory.recent(shards), Reserve: n.budget.reserve}
	if id == shadowindex.CatalogChain {
		log.FileSize, log.Memory = min(controllerLogFile, n.budget.logFile(n.config.Shards)), controllerMemory
	}
	return raftgroup.Options{Log: log, Transport: raft, Group: uint32(id), NodeID: n.config.NodeID, Logger: n.config.Logger.With("group", id)}
}

// awaitShards returns once this node's shards have leaders, and it has made sure that the bucket is still theirs.
func (n *Node) awaitShards(ctx context.Context, bucketReached bool) error {
	d, complaints := &n.directory, quietAtFirst()
	err := d.Gossip.Changed().Until(ctx, func() bool {
		view := d.Controller.View()
		if view.Founders > 1 && complaints.Allow() {
			n.config.Logger.Warn("waiting for the other seeds to join", "joined", len(view.Nodes), "seeds", view.Founders)
		}
		return view.Founders == 0
	})
	if err == nil {
		err = n.await(ctx, leadersTimeout, d.Host.HasLeaders)
	}
	for _, s := range d.Host.Shards() {
		if !s.Stats().Direct {
			n.config.Logger.Warn("this file system has no direct I/O; using buffered writes with fsync", "dir", n.config.DataDir)
			break
		}
	}
	if err != nil || !bucketReached {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, laterContactTimeout)
	defer cancel()
	return d.Host.CheckOwner(ctx)
}

// await waits for something that a lone node is sure to reach, and that one with peers may have to go without.
func (n *Node) await(ctx context.Context, timeout time.Duration, reached func() bool) error {
	giveUp := time.Now().Add(timeout)
	return n.directory.Gossip.Changed().Until(ctx, func() bool { return reached() || len(n.peerIDs()) > 0 && time.Now().After(giveUp) })
}
