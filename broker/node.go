// Package broker is a running node: it checks the data directory and the bucket, and wires the parts together.
//
// Start returns once clients can be served. Stop undoes each step of Start in reverse, after archiving the tail.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"shadowlog/archiver"
	"shadowlog/broker/admin"
	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/kafka"
	"shadowlog/broker/limit"
	"shadowlog/broker/registry"
	"shadowlog/broker/rpc"
	"shadowlog/broker/transform"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Node is a running node.
type Node struct {
	config Config
	budget budget
	memory memory
	security
	identity identity
	disk     *vfs.Counted
	// origin is unset unless the node is a read replica.
	bucket, origin bucket
	registry       *prometheus.Registry
	directory      directory.Directory
	reader         *tiering.Reader
	archiver       *archiver.Archiver
	network        *rpc.Network
	admin          *admin.Server
	kafka          *kafka.Server
	schemas        *registry.Registry
	transforms     *transform.Service
	// deriving is done once the derived transforms have ended, after life has.
	deriving sync.WaitGroup
	info     Info

	// joining is set for a new node of a cluster that exists. peers holds the other nodes' RPC addresses.
	joining bool
	peers   atomic.Pointer[map[int32]string]

	// promotion is zero unless the node has been promoted. promoter is the node that it has closed to clients for.
	promotion  shadowindex.Incarnation
	promoter   atomic.Pointer[rpc.Hello]
	promoting  sync.Mutex
	restartDue atomic.Bool
	// life ends when the node begins to stop.
	life    context.Context
	endLife context.CancelFunc

	// started is set from the end of Start to the beginning of Stop.
	started atomic.Bool
	failed  context.Context
	fail    context.CancelCauseFunc
	closers []func() error
}

// Info says where a node can be found.
type Info struct {
	Cluster string
	// Kafka and RPC are advertised addresses, and Kafka is the first of Listeners. Origin is empty unless the node is
	// a read replica.
	Kafka, HTTP, RPC, Bucket, Origin string
	Listeners                        cluster.Listeners
	KafkaTLS, HTTPTLS                bool
	// Warnings are about how open the node is.
	Warnings []string
}

// Start runs a node. Its errors are one line that says what to do.
func Start(ctx context.Context, config Config) (*Node, error) {
	n, err := startOnce(ctx, config)
	// The first start may only find that the node has been promoted, and a second that it was while it started.
	for tries := 0; errors.Is(err, ErrRestart) && tries < 2; tries++ {
		n, err = startOnce(ctx, config)
	}
	return n, err
}

func startOnce(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config, disk: &vfs.Counted{FS: config.FS}, registry: prometheus.NewRegistry()}
	n.life, n.endLife = context.WithCancel(context.Background())
	n.failed, n.fail = context.WithCancelCause(context.Background())
	ctx, cancel := n.untilFailure(ctx)
	defer cancel()
	err := n.start(ctx)
	if err = cmp.Or(context.Cause(n.failed), err); err != nil {
		_ = n.close() // the first error is the one that matters
		return nil, n.advise(err)
	}
	n.started.Store(true)
	return n, nil
}

func (n *Node) untilFailure(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(n.failed, cancel)
	return ctx, func() { stop(); cancel() }
}

func (n *Node) start(ctx context.Context) error {
	if err := n.config.check(); err != nil {
		return err
	}
	n.memory = divideMemory(&n.config)
	if err := n.openSecurity(); err != nil {
		return err
	}
	if err := n.readPromotion(); err != nil {
		return err
	}
	if err := n.openBuckets(ctx); err != nil {
		return err
	}
	hasIdentity, err := n.lockDataDir()
	if err == nil {
		hasIdentity, err = n.shedReplica(hasIdentity)
	}
	if err != nil {
		return err
	}
	listeners, err := n.listen(ctx)
	if err != nil {
		return err
	}
	// The origin is checked first, so that a wrong --follow leaves nothing behind.
	if err := n.openOrigins(ctx); err != nil {
		return err
	}
	reached, err := n.findCluster(ctx, hasIdentity)
	if err != nil {
		return err
	}
	if err := n.openReader(); err != nil {
		return err
	}
	if err := n.openGroups(ctx); err != nil {
		return err
	}
	n.registerMetrics()
	n.directory.Origins.Watch(n.directory.Controller)
	n.admin.Attach(&n.directory)
	if err := n.awaitShards(ctx, reached); err != nil {
		return err
	}
	n.warnOfMissingListeners()
	n.warnOfLockOut()
	n.schemas = registry.New(&n.directory)
	n.openTransforms()
	n.serveKafka(listeners)
	n.startServices()
	n.network.Handle(cluster.MethodPromote, n.takePromotionStep)
	n.admin.Offer(operations{n})
	n.onClose(func() error { n.admin.Withdraw(); return nil })
	n.directory.Host.SetReady()
	// A rolling restart that waits for /ready then never has two nodes behind at once.
	return n.await(ctx, catchUpTimeout, n.directory.Host.InSync)
}

func (n *Node) openBuckets(ctx context.Context) error {
	at, err := remote.Folder(n.path(bucketName))
	if n.config.Bucket != "" {
		at, err = parseBucket("bucket", n.config.Bucket)
	}
	if err == nil {
		n.bucket, err = n.openBucket(ctx, "bucket", at)
	}
	if n.info.Bucket = at.String(); err != nil || n.config.Follow == "" {
		return err
	}
	if at, err = parseBucket("follow", n.config.Follow); err != nil {
		return err
	}
	if at == n.bucket.at {
		return errors.New("--follow and --bucket name the same place: a read replica needs a --bucket of its own, or none")
	}
	n.info.Origin = at.String()
	n.origin, err = n.openBucket(ctx, "follow", at)
	return err
}

// listen binds every port, and starts answering /ready and other nodes. It returns the Kafka listeners.
func (n *Node) listen(ctx context.Context) ([]kafka.Listener, error) {
	bind := func(flag, address string) (net.Listener, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%s is taken: stop what listens there, or choose another --%s", address, flag)
		} else if err != nil {
			return nil, fmt.Errorf("cannot listen on %s (%w): choose another --%s", address, err, flag)
		}
		n.onClose(func() error { _ = listener.Close(); return nil }) // its server may have closed it
		return listener, nil
	}
	clients, err := n.listenForClients(bind)
	if err != nil {
		return nil, err
	}
	http, err := bind("http-listen", n.config.HTTPListen)
	if err != nil {
		return nil, err
	}
	nodes, err := bind("rpc-listen", n.config.RPCListen)
	if err != nil {
		return nil, err
	}
	if n.info.RPC, err = advertised("rpc-advertise", n.config.RPCAdvertise, n.config.RPCListen, nodes); err != nil {
		return nil, err
	}
	p := n.protect(httpListener, http)
	n.info.HTTP, n.info.HTTPTLS, n.admin = http.Addr().String(), p.tls != nil, admin.Serve(http, admin.Options{
		Metrics: n.registry, Ready: n.Ready, Live: func() bool { return n.failed.Err() == nil }, Profiles: n.config.Profiles, TLS: p.tls, NeedsCert: p.needsCert, Anonymous: p.anonymous, Guard: n.guard, Audit: n.audit, Logger: n.config.Logger,
	})
	n.onClose(n.admin.Close)
	nodes, dial := n.protectNodes(nodes)
	n.network = rpc.Serve(nodes, rpc.Options{
		Self: rpc.Hello{Levels: n.config.Levels, Node: n.config.NodeID, Disk: n.identity.disk, Run: shadowindex.NewID(), Address: n.info.RPC},
		Dial: dial, Logger: n.config.Logger,
	})
	n.onClose(func() error { n.network.Close(); return nil })
	if n.config.Listening != nil {
		n.config.Listening(nodes.Addr())
	}
	return clients, nil
}

func (n *Node) openReader() error {
	free, err := n.disk.Free(n.config.DataDir)
	if err != nil {
		return err
	}
	n.budget = newBudget(&n.config, n.bucket.at, free+vfs.Usage(n.disk, n.path(raftName))+vfs.Usage(n.disk, n.path(cacheName)))
	n.reader, err = tiering.NewReader(tiering.Options{
		FS: n.config.FS, CachePath: n.path(cacheName), CacheSize: n.budget.cache, Reserve: n.budget.reserve,
		Memory: n.memory.reads, MaxAge: n.config.Upkeep.PurgeAfter, Logger: n.config.Logger,
	})
	if err == nil {
		n.onClose(n.reader.Close)
	}
	return err
}

func (n *Node) serveKafka(listeners []kafka.Listener) {
	id := n.identity.incarnation.Cluster
	n.info.Cluster = id.String()
	dataDir, err := filepath.Abs(n.config.DataDir)
	if err != nil {
		dataDir = n.config.DataDir
	}
	n.kafka = kafka.Serve(listeners, kafka.Options{
		Coordinators: n.startCoordinators(), Directory: &n.directory, Reader: n.reader, Transforms: n.transforms, Schemas: n.schemas, Cluster: id, NodeID: n.config.NodeID,
		FS: n.config.FS, DataDir: dataDir, ProducerExpiry: n.config.ProducerExpiry,
		// On a read replica, a topic made for an early consumer would hide the origin's when it arrives.
		AutoCreate: n.config.AutoCreateTopics && n.info.Origin == "", DefaultPartitions: n.config.DefaultPartitions,
		ProduceMemory: n.memory.produce, Memory: limit.NewMemory(n.memory.requests), SessionMemory: int(n.memory.sessions),
		MaxConnections: n.memory.connections, IdleTimeout: n.config.IdleTimeout, Guard: n.guard, Audit: n.audit, Logger: n.config.Logger, Registry: n.registry,
	})
	n.onClose(func() error { n.kafka.Close(); return nil })
}

func (n *Node) onClose(undo func() error) { n.closers = append(n.closers, undo) }

func (n *Node) runUntilClose(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	n.onClose(func() error { cancel(); running.Wait(); return nil })
}

func (n *Node) close() (err error) {
	n.endLife()
	for _, undo := range slices.Backward(n.closers) {
		err = cmp.Or(err, undo())
	}
	n.closers = nil
	return err
}

// Info says where the node can be found.
func (n *Node) Info() Info { return n.info }

// Routes lists the HTTP routes that need a right.
func (n *Node) Routes() []string { return n.admin.Routes() }

// Ready reports whether clients can be served.
func (n *Node) Ready() bool {
	return n.started.Load() && n.failed.Err() == nil && n.promoter.Load() == nil && (n.directory.Controller.InTouch() || n.directory.Host.HasLeaders())
}

// Failed is closed when the node cannot go on. The caller must then call Stop, which says why.
func (n *Node) Failed() <-chan struct{} { return n.failed.Done() }

// Stop hands over leadership, answers the requests under way, archives what it can until ctx ends, and releases everything.
// Records that it could not archive are safe in the log, so that is a warning and not an error.
func (n *Node) Stop(ctx context.Context) error {
	if !n.started.Swap(false) {
		return nil
	}
	ctx, cancel := n.untilFailure(ctx)
	defer cancel()
	n.endLife()
	// A transaction that is left open would hold up the next leader's transforms.
	if n.deriving.Wait(); ctx.Err() == nil {
		n.directory.Host.Retire(ctx)
	}
	if n.kafka.Close(); n.failed.Err() == nil {
		if err := n.directory.Host.Flush(ctx); err != nil && n.failed.Err() == nil {
			n.config.Logger.Warn("stopped before everything was archived; the rest is on local disk, and goes at the next start", "error", err)
		} else if err == nil {
			n.leavePoint(ctx)
		}
	}
	closeErr := n.close()
	return n.advise(cmp.Or(context.Cause(n.failed), closeErr))
}

// leavePoint lets a restore have the last transactions, in case no node stays to make a later point.
func (n *Node) leavePoint(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d, led := &n.directory, time.Now()
	watching.Go(func() {
		defer cancel()
		_ = d.Gossip.Changed().Until(ctx, func() bool {
			m := d.Map()
			if !slices.ContainsFunc(append(m.ShardIDs(), shadowindex.CatalogChain), func(id shadowindex.ChainID) bool { return m.Health.Shard(id).Leader == cluster.NoLeader }) {
				led = time.Now()
			}
			return time.Since(led) > lastPointPatience
		})
	})
	if err := d.Controller.AwaitPoint(ctx); err != nil && n.failed.Err() == nil {
		n.config.Logger.Warn("stopped without a last restore point, so a restore now might lack the last transactions", "error", err)
	}
}

// advise adds what to do about the failures that can come from anywhere.
func (n *Node) advise(err error) error {
	if _, advised := errors.AsType[advice](err); advised {
		return err
	}
	switch {
	case errors.Is(err, ErrDecommissioned):
		return fmt.Errorf("%w: to add it again, start it with an empty --data-dir", err)
	case errors.Is(err, archiver.ErrFenced):
		return fmt.Errorf("%w: send clients to the cluster that took over, and use --follow with a new --data-dir and --bucket to come back as its replica", err)
	case errors.Is(err, archiver.ErrDiverged):
		return fmt.Errorf("%w: check --bucket, or use --restore with a new --data-dir to go on from the bucket's history", err)
	case errors.Is(err, codec.ErrDamaged) && len(n.config.Seeds) > 1 && !errors.Is(err, tiering.ErrNoHistory):
		return fmt.Errorf("%w: start the node with an empty --data-dir, and the others rebuild it", err)
	case errors.Is(err, codec.ErrDamaged) || errors.Is(err, archiver.ErrUnreadable):
		return fmt.Errorf("%w: use --restore --bucket %s with a new --data-dir, which loses only what was not archived", err, n.info.Bucket)
	case vfs.IsFull(err):
		return fmt.Errorf("%w: free some disk space and start again", err)
	}
	return err
}

// advice is an error that already says what to do.
type advice struct{ error }

func (a advice) Unwrap() error { return a.error }
