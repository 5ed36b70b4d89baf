package broker_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/codec"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// IDs are random, so inputs have these in their place, and mean the same in every run.
var (
	someTopic  = shadowindex.ID([]byte("the topic's ID.."))
	someOrigin = shadowindex.ID([]byte("the origin's ID."))
)

// closeForPromotion is the step after which a node rightly stops.
const closeForPromotion = 1

func fields(write func(*codec.Writer)) []byte {
	var w codec.Writer
	write(&w)
	return w.B
}

var somePartitions = fields(func(w *codec.Writer) { w.Uint(1); shadowindex.PartitionID{Topic: someTopic}.Encode(w) })

func sampleCalls() map[rpc.Method][]byte {
	return map[rpc.Method][]byte{
		cluster.MethodStatus: cluster.Status{}.Encode(),
		cluster.MethodGive:   slices.Concat([]byte{1}, somePartitions, []byte{1}),
		cluster.MethodSeal:   {1}, cluster.MethodYield: {1}, cluster.MethodCut: {1}, cluster.MethodPublished: {1, 1},
		cluster.MethodHold: {7}, cluster.MethodRelease: {7},
		cluster.MethodAdmit: fields(func(w *codec.Writer) { w.Text("writer"); w.Int(0); w.Int(0); w.Raw(somePartitions); w.Bool(true) }),
		cluster.MethodMark:  markCall(batch.Marker{Commit: true}.Batch(1)),
		cluster.MethodHydrate: fields(func(w *codec.Writer) {
			w.Text(originURL)
			someOrigin.Encode(w)
			shadowindex.SegmentID{Incarnation: 1, Shard: 1}.Encode(w)
			w.Int(100)
		}),
		cluster.MethodPromote: codec.Tagged(2, someOrigin.Encode),
	}
}

func markCall(marker []byte) []byte {
	return fields(func(w *codec.Writer) { w.Bytes(marker); shadowindex.Decision{}.Encode(w); w.Raw(somePartitions) })
}

// FuzzCalls gives one node the bodies of other nodes' calls, none of which may stop it. Requests for the controller may
// rightly remove a node, so they are fuzzed in that package.
func FuzzCalls(f *testing.F) {
	calls := sampleCalls()
	for method, request := range calls {
		f.Add(uint8(method), request)
	}
	noOffsets := batch.Marker{}.Batch(1)
	copy(noOffsets[23:], "\xff\xff\xff\xff") // the last offset's delta
	f.Add(uint8(cluster.MethodMark), markCall(noOffsets))
	bucket, _ := brokertest.NewBucket()
	origin := brokertest.Start(f, brokertest.OriginConfig(bucket))
	originID := origin.ClusterID()
	origin.Shutdown()

	config := brokertest.Config()
	config.Shards, config.Follow, config.FollowTopics, config.Hydrate = 1, originURL, []string{"theirs"}, true
	config.FollowInterval, config.ArchiveInterval = time.Hour, time.Second // what runs on its own looks like new coverage
	config.Dial = func(context.Context, string) (net.Conn, error) { return nil, errors.New("there is no other node") }
	brokertest.UseBuckets(&config, map[string]remote.Store{"origin": bucket})
	node := brokertest.Start(f, config)
	client := node.Dial()
	client.Create(topic, 1)
	client.Produce(topic, 0, "first")
	brokertest.Eventually(f, "a transaction has a coordinator", func() bool {
		brokertest.Ask[*kmsg.FindCoordinatorResponse](client, &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorKey: "writer", CoordinatorType: 1})
		req := &kmsg.InitProducerIDRequest{TransactionalID: new("writer"), TransactionTimeoutMillis: 600_000}
		return brokertest.Ask[*kmsg.InitProducerIDResponse](client, req).ErrorCode == 0
	})
	topicID := node.TopicID(topic)

	f.Fuzz(func(t *testing.T, number uint8, request []byte) {
		method := rpc.Method(number)
		request = bytes.ReplaceAll(bytes.ReplaceAll(request, someTopic[:], topicID[:]), someOrigin[:], originID[:])
		patience := 5 * time.Millisecond // some calls wait for what may never come
		if calls[method] == nil || method == cluster.MethodPromote && codec.NewReader(request).Uint() == closeForPromotion {
			return
		} else if method == cluster.MethodMark {
			batchtest.Reseal(codec.NewReader(request).Bytes())
			patience = brokertest.Patience
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, _ = node.CallSelf(ctx, method, request)
		// Only a shard that still serves gives a cut.
		ctx, cancel = context.WithTimeout(t.Context(), brokertest.Patience)
		defer cancel()
		if _, err := node.CallSelf(ctx, cluster.MethodCut, calls[cluster.MethodCut]); err != nil {
			t.Fatalf("the shard has stopped: %v\n%s", err, node.Log())
		}
		select {
		case <-node.Failed():
			t.Fatalf("the node has failed:\n%s", node.Log())
		default:
		}
	})
}
