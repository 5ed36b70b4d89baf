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
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/admin"
	"shadowlog/broker/directory"
	"shadowlog/broker/kafka"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/tiering"
)

// Node is a running node.
type Node struct {
	config   Config
	budget   budget
	identity identity
	disk     *vfs.Counted
	// origin is unset unless the node is a read replica.
	bucket, origin bucket
	registry       *prometheus.Registry
	directory      directory.Directory
	reader         *tiering.Reader
	kafka          *kafka.Server
	info           Info

	// started is set from the end of Start to the beginning of Stop.
	started atomic.Bool
	failed  context.Context
	fail    context.CancelCauseFunc
	closers []func() error
}

// Info says where a node can be found.
type Info struct {
	Cluster string
	// Kafka is the advertised address. Origin is empty unless the node is a read replica.
	Kafka, HTTP, Bucket, Origin string
}

// Start runs a node. Its errors are one line that says what to do.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config, disk: &vfs.Counted{FS: config.FS}, registry: prometheus.NewRegistry()}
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
	if err := n.openBuckets(ctx); err != nil {
		return err
	}
	hasIdentity, err := n.lockDataDir()
	if err != nil {
		return err
	}
	listener, err := n.listen(ctx)
	if err != nil {
		return err
	}
	// The origin is checked first, so that a wrong --follow leaves nothing behind.
	if n.origin.Metered != nil {
		if n.directory.Follower, err = n.followOrigin(ctx, n.identity.claimed); err != nil {
			return err
		}
		n.runUntilClose(n.directory.Follower.Run)
	}
	reached, err := n.joinBucket(ctx, hasIdentity)
	if err != nil {
		return err
	}
	if err := n.openReader(); err != nil {
		return err
	}
	if err := n.openGroups(ctx, reached); err != nil {
		return err
	}
	n.registerMetrics()
	return n.serveKafka(listener)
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

// listen binds both ports, and starts answering /ready. It returns the Kafka listener.
func (n *Node) listen(ctx context.Context) (net.Listener, error) {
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
	clients, err := bind("listen", n.config.Listen)
	if err != nil {
		return nil, err
	}
	http, err := bind("http-listen", n.config.HTTPListen)
	if err != nil {
		return nil, err
	}
	n.info.HTTP = http.Addr().String()
	n.onClose(admin.Serve(http, n.registry, n.Ready, n.config.Logger).Close)
	return clients, nil
}

func (n *Node) openReader() error {
	free, err := n.disk.Free(n.config.DataDir)
	if err != nil {
		return err
	}
	n.budget = newBudget(&n.config, free+vfs.Usage(n.disk, n.path(raftName))+vfs.Usage(n.disk, n.path(cacheName)))
	n.reader, err = tiering.NewReader(tiering.Options{
		FS: n.config.FS, CachePath: n.path(cacheName), CacheSize: n.budget.cache, Reserve: n.budget.reserve,
		Memory: readMemory, Logger: n.config.Logger,
	})
	if err == nil {
		n.onClose(n.reader.Close)
	}
	return err
}

func (n *Node) serveKafka(listener net.Listener) error {
	host, port, err := splitAddress(cmp.Or(n.config.Advertise, n.config.Listen))
	if port == 0 && err == nil {
		_, port, err = splitAddress(listener.Addr().String())
	}
	if isWildcard(host) && err == nil {
		host, err = os.Hostname() // as Kafka does
	}
	if err != nil {
		return fmt.Errorf("cannot tell which address to give clients (%w): set --advertise", err)
	}
	cluster := n.identity.incarnation.Cluster
	n.info.Cluster, n.info.Kafka = cluster.String(), net.JoinHostPort(host, strconv.Itoa(int(port)))
	n.kafka = kafka.Serve(listener, kafka.Options{
		Directory: &n.directory, Reader: n.reader, Cluster: cluster, NodeID: n.config.NodeID, Host: host, Port: port,
		// On a read replica, a topic made for an early consumer would hide the origin's when it arrives.
		AutoCreate: n.config.AutoCreateTopics && n.directory.Follower == nil, DefaultPartitions: n.config.DefaultPartitions,
		ProduceMemory: produceMemory * shares(len(n.directory.Shards)), Logger: n.config.Logger, Registry: n.registry,
	})
	n.onClose(func() error { n.kafka.Close(); return nil })
	return nil
}

func (n *Node) onClose(undo func() error) { n.closers = append(n.closers, undo) }

func (n *Node) runUntilClose(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	n.onClose(func() error { cancel(); running.Wait(); return nil })
}

func (n *Node) close() (err error) {
	for _, undo := range slices.Backward(n.closers) {
		err = cmp.Or(err, undo())
	}
	n.closers = nil
	return err
}

// Info says where the node can be found.
func (n *Node) Info() Info { return n.info }

// Ready reports whether clients can be served.
func (n *Node) Ready() bool {
	return n.started.Load() && n.failed.Err() == nil && n.directory.Serving()
}

// Failed is closed when the node cannot go on. The caller must then call Stop, which says why.
func (n *Node) Failed() <-chan struct{} { return n.failed.Done() }

// Stop answers the requests under way, archives what it can until ctx ends, and releases everything.
// Records that it could not archive are safe in the log, so that is a warning and not an error.
func (n *Node) Stop(ctx context.Context) error {
	if !n.started.Swap(false) {
		return nil
	}
	n.kafka.Close()
	ctx, cancel := n.untilFailure(ctx)
	defer cancel()
	if n.failed.Err() == nil {
		if err := n.flush(ctx); err != nil && n.failed.Err() == nil {
			n.config.Logger.Warn("stopped before everything was archived; the rest is on local disk, and goes at the next start", "error", err)
		}
	}
	closeErr := n.close()
	return n.advise(cmp.Or(context.Cause(n.failed), closeErr))
}

func (n *Node) flush(ctx context.Context) error {
	var flushes errgroup.Group
	for _, s := range n.directory.Shards {
		flushes.Go(func() error { return s.Flush(ctx) })
	}
	c := n.directory.Controller
	return cmp.Or(c.AwaitPublished(ctx, c.Contents().Version), flushes.Wait())
}

// advise adds what to do about the failures that can come from anywhere.
func (n *Node) advise(err error) error {
	if _, advised := errors.AsType[advice](err); advised {
		return err
	}
	switch {
	case errors.Is(err, archiver.ErrFenced):
		return fmt.Errorf("%w: send clients to the restored node, and use --follow with a new --data-dir to read from here", err)
	case errors.Is(err, archiver.ErrDiverged):
		return fmt.Errorf("%w: check --bucket, or use --restore with a new --data-dir to go on from the bucket's history", err)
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
