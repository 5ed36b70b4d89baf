package txn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/cluster"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/rpc"
	"shadowlog/broker/shard"
	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	callTimeout = 5 * time.Second
	// Markers that were refused are sent again after this long at first, and twice as long each time.
	firstRetry = 5 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// Service is a node's part in transactions: its coordinators, and the calls between them and partitions' leaders.
type Service struct {
	*coordinator.Pool[*Coordinator]
	directory *directory.Directory
	network   *rpc.Network
	logger    *slog.Logger
	hold      atomic.Pointer[hold]
}

// NewService returns a service that must be run.
func NewService(d *directory.Directory, network *rpc.Network, logger *slog.Logger) *Service {
	s := &Service{directory: d, network: network, logger: logger}
	s.Pool = coordinator.NewPool(d, coordinator.Transactions, func(j coordinator.Journal) (*Coordinator, error) { return Load(j, s, logger) }, logger)
	network.Handle(cluster.MethodAdmit, s.serveAdmit)
	network.Handle(cluster.MethodMark, s.serveMark)
	network.Handle(cluster.MethodHold, s.serveHold)
	network.Handle(cluster.MethodRelease, s.serveRelease)
	return s
}

// FirstProducerID implements Cluster.
func (s *Service) FirstProducerID() int64 { return s.directory.Controller.FirstProducerID() }

// NewProducerID implements Cluster.
func (s *Service) NewProducerID(ctx context.Context) (int64, error) {
	return s.directory.Controller.NewProducerID(ctx)
}

// Admit is Coordinator.Admit, on whichever node that is. Its errors wrap Kafka's.
func (s *Service) Admit(ctx context.Context, id string, by batch.Producer, partitions []shadowindex.PartitionID, add bool) (coordinator.Transaction, error) {
	t := coordinator.Transaction{Producer: by}
	node, err := s.Locate(s.directory, id)
	if err != nil {
		return t, err
	}
	var w codec.Writer
	w.Text(id)
	encodeProducer(&w, by)
	codec.WriteList(&w, partitions, shadowindex.PartitionID.Encode)
	w.Bool(add)
	reply, err := s.call(ctx, node.ID, cluster.MethodAdmit, w.B)
	if err == nil {
		r := codec.NewReader(reply)
		code, text := int16(r.Int32()), r.Text()
		if t.Decision, err = shadowindex.DecodeDecision(r), r.Finish(); err == nil && code != 0 {
			return t, relayed{text, kerr.ErrorForCode(code)}
		}
	}
	if err != nil {
		return t, fmt.Errorf("%w: cannot reach the transaction's coordinator: %w", kerr.CoordinatorNotAvailable, err)
	}
	return t, nil
}

// relayed is another node's refusal.
type relayed struct {
	text string
	code error
}

func (r relayed) Error() string { return r.text }
func (r relayed) Unwrap() error { return r.code }

func (s *Service) call(ctx context.Context, node int32, method rpc.Method, request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.network.CallBulk(ctx, node, method, request)
}

func (s *Service) serveAdmit(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
	r := codec.NewReader(request)
	id, by, partitions, add := r.Text(), decodeProducer(r), codec.ReadList(r, shadowindex.DecodePartitionID), r.Bool()
	if err := r.Finish(); err != nil {
		return nil, err
	}
	var d shadowindex.Decision
	c, err := s.For(id)
	if err == nil {
		d, err = c.Admit(ctx, id, by, partitions, add)
	}
	var w codec.Writer
	if code, refused := errors.AsType[*kerr.Error](err); refused {
		w.Int(int64(code.Code))
		w.Text(err.Error())
	} else if err != nil {
		return nil, err
	} else {
		w.Int(0)
		w.Text("")
	}
	d.Encode(&w)
	return w.B, nil
}

// Mark implements Cluster.
func (s *Service) Mark(ctx context.Context, m batch.Marker, d shadowindex.Decision, partitions []shadowindex.PartitionID) error {
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		if partitions = s.tryMark(ctx, m, d, partitions); len(partitions) == 0 {
			return nil
		}
		if !wake.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// tryMark returns the partitions that still lack the marker.
func (s *Service) tryMark(ctx context.Context, m batch.Marker, d shadowindex.Decision, partitions []shadowindex.PartitionID) []shadowindex.PartitionID {
	byLeader := s.leadersOf(ctx, partitions)
	left := byLeader[cluster.NoLeader]
	delete(byLeader, cluster.NoLeader)
	var mu sync.Mutex
	var calls sync.WaitGroup
	for node, ids := range byLeader {
		calls.Go(func() {
			var w codec.Writer
			w.Bytes(m.Batch(time.Now().UnixMilli()))
			d.Encode(&w)
			codec.WriteList(&w, ids, shadowindex.PartitionID.Encode)
			if reply, err := s.call(ctx, node, cluster.MethodMark, w.B); err == nil {
				r := codec.NewReader(reply)
				if refused := codec.ReadList(r, shadowindex.DecodePartitionID); r.Finish() == nil {
					ids = refused
				}
			}
			mu.Lock()
			defer mu.Unlock()
			left = append(left, ids...)
		})
	}
	calls.Wait()
	return left
}

// leadersOf leaves out deleted partitions. One that this node does not know may also be newer than its view.
func (s *Service) leadersOf(ctx context.Context, partitions []shadowindex.PartitionID) map[int32][]shadowindex.PartitionID {
	topics, current := s.directory.Topics(), false
	if slices.ContainsFunc(partitions, func(id shadowindex.PartitionID) bool { _, ok := topics.ByID[id.Topic].Place(id.Number); return !ok }) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		current = s.directory.Controller.Sync(ctx) == nil
		topics = s.directory.Topics()
	}
	nodes, byLeader := s.directory.Map(), map[int32][]shadowindex.PartitionID{}
	for _, id := range partitions {
		if place, exists := topics.ByID[id.Topic].Place(id.Number); exists {
			leader := nodes.Route(place).Leader
			byLeader[leader] = append(byLeader[leader], id)
		} else if !current {
			byLeader[cluster.NoLeader] = append(byLeader[cluster.NoLeader], id)
		}
	}
	return byLeader
}

func (s *Service) serveMark(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
	r := codec.NewReader(request)
	marker, d, partitions := batch.Batch(slices.Clone(r.Bytes())), shadowindex.DecodeDecision(r), codec.ReadList(r, shadowindex.DecodePartitionID)
	if err := errors.Join(r.Finish(), marker.Verify()); err != nil {
		return nil, err
	}
	// A shard takes its batches as checked, and one with no offsets would stop every replica that applies it.
	if _, ok := marker.Marker(); !ok || marker.Span() != 1 {
		return nil, fmt.Errorf("%w: it is not one transaction marker", batch.ErrInvalid)
	}
	var left []shadowindex.PartitionID
	for i, err := range s.WriteMarker(ctx, marker, d, partitions) {
		if errors.Is(err, shard.ErrProducerFenced) {
			// Only a restore or an abort by hand gets a partition ahead of its coordinator, and no retry would help.
			s.logger.Warn("a partition has a newer epoch of a producer than its coordinator", "partition", partitions[i], "producer", marker.ProducerID())
		} else if err != nil {
			left = append(left, partitions[i])
		}
	}
	var w codec.Writer
	codec.WriteList(&w, left, shadowindex.PartitionID.Encode)
	return w.B, nil
}

// WriteMarker appends a marker to partitions that this node leads, and returns an error or nil for each.
func (s *Service) WriteMarker(ctx context.Context, marker batch.Batch, d shadowindex.Decision, partitions []shadowindex.PartitionID) []error {
	results, topics := make([]shard.Result, len(partitions)), s.directory.Topics()
	done := make(chan struct{})
	appends := shard.NewAppends(1, func() { close(done) })
	for i, id := range partitions {
		var leader *shard.Shard
		if place, exists := topics.ByID[id.Topic].Place(id.Number); exists {
			leader = s.directory.Writable(place)
		}
		if leader == nil {
			results[i].Err = raftgroup.ErrNotLeader
		} else {
			appends.Add(leader, shard.Batch{Partition: id, Condition: shard.Condition{Decision: d}, Data: marker, Result: &results[i]})
		}
	}
	appends.Submit()
	select {
	case <-done:
	case <-ctx.Done():
		return slices.Repeat([]error{context.Cause(ctx)}, len(partitions))
	}
	errs := make([]error, len(results))
	for i := range results {
		errs[i] = results[i].Err
	}
	return errs
}
