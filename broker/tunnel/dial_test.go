package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/shadowindex"
)

// pair is nodes 0 and 1 of a cluster that knows just enough Kafka. The last that is up is the coordinator.
type pair struct {
	networks [2]*rpc.Network
	tunnel   *Tunnel
	last     atomic.Int32
}

func newPair(t *testing.T) *pair {
	p := &pair{}
	for _, node := range []int32{1, 0} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		p.networks[node] = rpc.Serve(listener, rpc.Options{Self: rpc.Hello{
			Levels: rpc.Levels{Oldest: 1, Newest: 1}, Claim: shadowindex.ID{1}, Node: node, Disk: shadowindex.NewID(), Run: shadowindex.NewID(), Address: listener.Addr().String(),
		}})
		t.Cleanup(p.networks[node].Close)
		p.tunnel = Open(p.networks[node], p.answer)
	}
	p.networks[0].Suggest(1, p.networks[1].Self().Address)
	p.last.Store(1)
	return p
}

func (p *pair) answer(_ context.Context, _ access.Caller, frame []byte) ([]byte, error) {
	header := kbin.Reader{Src: frame[4:]}
	resp := kmsg.ResponseForKey(header.Int16())
	resp.SetVersion(header.Int16())
	host := func(node int32) string {
		name, _, _ := net.SplitHostPort(cluster.InnerAddress(node))
		return name
	}
	switch resp := resp.(type) {
	case *kmsg.ApiVersionsResponse:
		for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.FindCoordinator, kmsg.OffsetFetch, kmsg.Heartbeat} {
			resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: 2})
		}
	case *kmsg.MetadataResponse:
		for node := range p.last.Load() + 1 {
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: node, Host: host(node), Port: 1})
		}
	case *kmsg.FindCoordinatorResponse:
		resp.NodeID, resp.Host, resp.Port = p.last.Load(), host(p.last.Load()), 1
	}
	reply := resp.AppendTo(append(make([]byte, 4), header.Span(4)...))
	binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
	return reply, nil
}

func TestClientLeavesACoordinatorThatIsDown(t *testing.T) {
	t.Parallel()
	for _, req := range []kmsg.Request{&kmsg.HeartbeatRequest{Group: "g"}, &kmsg.OffsetFetchRequest{Group: "g"}} {
		p := newPair(t)
		client, err := p.tunnel.Client(sample, kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }), kgo.RequestRetries(100))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		for _, when := range []string{"before", "after"} {
			if _, err := client.Request(t.Context(), req); err != nil {
				t.Errorf("%T %s the failure: %v", req, when, err)
			}
			p.networks[1].Close()
			p.last.Store(0)
		}
	}
}

func TestDialFailsForANodeThatIsDown(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.networks[1].Close()
	_, err := p.tunnel.dial(t.Context(), cluster.InnerAddress(1), nil)
	if failed, is := errors.AsType[*net.OpError](err); !is || failed.Op != "dial" || !kgo.IsRetryableBrokerErr(err) {
		t.Errorf("got %v", err)
	}
}
