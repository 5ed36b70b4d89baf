package broker_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/remote"
)

// lateStore holds one upload back, and then lands it whether or not its sender still wants that.
type lateStore struct {
	remote.Store
	folder              string
	armed, held, landed atomic.Bool
	release             chan struct{}
}

func (s *lateStore) Create(ctx context.Context, key string, data []byte) error {
	if strings.Contains(key, "/shard-") && strings.Contains(key, s.folder) && s.armed.CompareAndSwap(true, false) {
		s.held.Store(true)
		defer s.landed.Store(true)
		<-s.release
		ctx = context.WithoutCancel(ctx)
	}
	return s.Store.Create(ctx, key, data)
}

func TestUploadThatADeposedLeaderFinishesLateSetsNothingBack(t *testing.T) {
	for _, folder := range []string{"segments/", "manifests/"} {
		t.Run(folder, func(t *testing.T) {
			bucket, _ := brokertest.NewBucket()
			store := &lateStore{Store: bucket, folder: folder, release: make(chan struct{})}
			c, w := loaded(t, 3, func(_ int32, config *broker.Config) { brokertest.UseBucket(config, store) })
			release := sync.OnceFunc(func() { close(store.release) })
			defer release()
			old := c.Route(topic, 0).Leader
			c.Nodes[old].AwaitArchived()
			store.armed.Store(true)
			w.Write(1, 100)
			brokertest.Eventually(t, "an upload is held", store.held.Load)
			c.Isolate(old, true)
			w.Write(5, 100)
			brokertest.Eventually(t, "the new leader has archived", func() bool {
				return c.Nodes[(old+1)%3].Metric("shadowlog_unarchived_bytes")+c.Nodes[(old+2)%3].Metric("shadowlog_unarchived_bytes") == 0
			})
			release()
			brokertest.Eventually(t, "the upload has landed", store.landed.Load)
			c.Isolate(old, false)
			w.Write(5, 100)
			c.AwaitHealthy(3)
			w.Check()
			for _, node := range c.Nodes {
				node.AwaitArchived()
			}
			expectReplica(t, bucket, w.Log)
		})
	}
}
