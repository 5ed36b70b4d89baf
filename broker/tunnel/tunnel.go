// Package tunnel lets a node be a Kafka client of its own cluster, in the name of a caller that it has identified. Requests
// go over the connections between nodes, so they need no listener or credentials, and still meet ACLs and quotas.
//
// Each of a client's connections has one goroutine, which ends when the client is closed.
package tunnel

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/browse"
	"shadowlog/internal/codec"
)

// Tunnel is one node's end.
type Tunnel struct{ network *rpc.Network }

// Answer serves one Kafka frame.
type Answer func(_ context.Context, _ access.Caller, frame []byte) ([]byte, error)

// Open has the node answer other nodes' requests, and its own.
func Open(network *rpc.Network, answer Answer) *Tunnel {
	network.Handle(cluster.MethodKafka, func(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
		caller, frame, err := decode(request)
		if err != nil {
			return nil, err
		}
		return answer(ctx, caller, frame)
	})
	return &Tunnel{network}
}

func encode(c access.Caller) []byte {
	var w codec.Writer
	host, _ := c.Host.MarshalBinary() // it never fails
	w.Text(c.Principal)
	w.Bytes(host)
	w.Bool(c.Super)
	w.Bool(c.Guest)
	return w.B
}

func decode(request []byte) (c access.Caller, frame []byte, _ error) {
	r := codec.NewReader(request)
	c.Principal = r.Text()
	r.Require(c.Host.UnmarshalBinary(r.Bytes()) == nil)
	c.Super, c.Guest = r.Bool(), r.Bool()
	frame = r.Raw(uint64(r.Len()))
	return c, frame, r.Finish()
}

// Client returns one that acts as the caller. It must be closed.
func (t *Tunnel) Client(caller access.Caller, opts ...kgo.Opt) (browse.Client, error) {
	prefix := encode(caller)
	watch := &lookout{}
	return browse.New(append([]kgo.Opt{
		kgo.SeedBrokers(cluster.InnerAddress(t.network.Self().Node)), kgo.ClientID("shadowlog"), kgo.WithHooks(watch),
		// A node that goes down after the dial looks like one that hangs up.
		kgo.AlwaysRetryEOF(),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return t.dial(ctx, address, prefix) }),
	}, opts...)...)
}

// lookout has a client ask which nodes are up when a dial fails. For a request that franz-go can split, such as OffsetFetch,
// it forgets a coordinator only once that is no longer listed.
type lookout struct{ client atomic.Pointer[kgo.Client] }

// OnNewClient implements kgo.HookNewClient.
func (l *lookout) OnNewClient(client *kgo.Client) { l.client.Store(client) }

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (l *lookout) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if client := l.client.Load(); client != nil && errors.Is(err, downError{}) {
		client.ForceMetadataRefresh()
	}
}

// downError leaves out the cause, which has addresses that a caller need not know, and may pass for the end of its own context.
type downError struct{}

func (downError) Error() string { return "the node is down or out of reach" }

// Temporary has franz-go try again for as long as it would after a hang-up.
func (downError) Temporary() bool { return true }

type conn struct {
	net.Conn
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (c *conn) Close() error {
	defer c.running.Wait()
	c.cancel()
	return c.Conn.Close()
}

func (t *Tunnel) dial(ctx context.Context, address string, prefix []byte) (net.Conn, error) {
	node, err := cluster.ParseInnerAddress(address)
	if err != nil {
		return nil, err
	}
	if node != t.network.Self().Node {
		if _, err := t.network.Connect(ctx, node, rpc.Bulk); err != nil {
			return nil, &net.OpError{Op: "dial", Err: cmp.Or[error](ctx.Err(), downError{})}
		}
	}
	near, far := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	c := &conn{Conn: near, cancel: cancel}
	c.running.Go(func() {
		defer func() { _ = far.Close() }()
		for t.relay(ctx, node, prefix, far) == nil { //nolint:revive // the client hears of an error by the closing
		}
	})
	return c, nil
}

// relay passes on one request at a time, which keeps their order.
func (t *Tunnel) relay(ctx context.Context, node int32, prefix []byte, client io.ReadWriter) error {
	var size [4]byte
	if _, err := io.ReadFull(client, size[:]); err != nil {
		return err
	}
	n := int(binary.BigEndian.Uint32(size[:]))
	request := slices.Grow(slices.Concat(prefix, size[:]), n)[:len(prefix)+len(size)+n]
	if _, err := io.ReadFull(client, request[len(request)-n:]); err != nil {
		return err
	}
	reply, err := t.network.CallBulk(ctx, node, cluster.MethodKafka, request)
	if err == nil && len(reply) > 0 {
		_, err = client.Write(reply)
	}
	return err
}
