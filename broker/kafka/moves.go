package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// ElectLeaders' kinds of election.
const (
	preferredElection = 0
	uncleanElection   = 1
)

const maxElectionsAtOnce = 16

func ownPlace(topics *scope, name string, partition int32) (directory.Place, error) {
	ref := byName(topics, name)
	if _, err := ownTopic(ref); err != nil {
		return directory.Place{}, err
	}
	return ref.place(partition)
}

// everyPartition calls visit for each of the cluster's own topics, in order.
func everyPartition(topics *scope, visit func(topic string, partitions []int32)) {
	for _, name := range slices.Sorted(maps.Keys(topics.ByName)) {
		if t := topics.ByName[name]; !t.Followed() {
			visit(name, numbersOf(t))
		}
	}
}

func numbersOf(t *directory.Topic) []int32 {
	numbers := make([]int32, len(t.Partitions))
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

func (s *Server) alterReassignments(ctx context.Context, req *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	topics, err := s.syncedScope(ctx, access.Alter)
	if resp.ErrorCode, resp.ErrorMessage = describe(err); err != nil {
		for _, t := range req.Topics {
			out := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
			for _, part := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: part.Partition, ErrorCode: resp.ErrorCode})
			}
			resp.Topics = append(resp.Topics, out)
		}
		return resp
	}
	view := s.Directory.Controller.View()
	var moves []controller.Reassignment
	var outs []*kmsg.AlterPartitionAssignmentsResponseTopicPartition
	for _, t := range req.Topics {
		answers := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, part := range t.Partitions {
			place, err := ownPlace(topics, t.Topic, part.Partition)
			factor := len(view.Groups[cmp.Or(place.To, place.Shard)].Replicas)
			if err == nil && !req.AllowReplicationFactorChange && part.Replicas != nil && len(part.Replicas) != factor {
				err = refuse(kerr.InvalidReplicationFactor, fmt.Sprintf("the replication factor would change from %d to %d", factor, len(part.Replicas)))
			}
			answers[i].Partition = part.Partition
			if answers[i].ErrorCode, answers[i].ErrorMessage = describe(err); err == nil {
				moves, outs = append(moves, controller.Reassignment{ID: place.ID, Replicas: part.Replicas}), append(outs, &answers[i])
			}
		}
	}
	for i, err := range s.Directory.Controller.Reassign(ctx, moves) {
		outs[i].ErrorCode, outs[i].ErrorMessage = describe(err)
	}
	return resp
}

func without(nodes, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return slices.Contains(others, node) })
}

// reassignment covers both ways to move: a hand-over to another shard, and a shard that changes its nodes.
func reassignment(view *cluster.View, p directory.Place) (_ kmsg.ListPartitionReassignmentsResponseTopicPartition, moving bool) {
	now := view.Groups[p.Shard]
	from, to := slices.Concat(now.Settled, without(now.Leaving, now.Settled)), view.Groups[cmp.Or(p.To, p.Shard)].Replicas
	removing := without(from, to)
	return kmsg.ListPartitionReassignmentsResponseTopicPartition{
		Partition: p.ID.Number, Replicas: slices.Concat(to, removing), AddingReplicas: without(to, from), RemovingReplicas: removing,
	}, p.Moving() || now.Founded && now.Settled != nil && now.Changing()
}

func (s *Server) listReassignments(ctx context.Context, req *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	topics, err := s.syncedScope(ctx, access.Describe)
	if resp.ErrorCode, resp.ErrorMessage = describe(err); err != nil {
		return resp
	}
	view := s.Directory.Controller.View()
	list := func(topic string, partitions []int32) {
		out := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic}
		for _, number := range partitions {
			if place, err := ownPlace(topics, topic, number); err == nil {
				if part, moving := reassignment(view, place); moving {
					out.Partitions = append(out.Partitions, part)
				}
			}
		}
		if len(out.Partitions) > 0 {
			resp.Topics = append(resp.Topics, out)
		}
	}
	if req.Topics == nil {
		everyPartition(topics, list)
	}
	for _, t := range req.Topics {
		list(t.Topic, t.Partitions)
	}
	return resp
}

// electLeaders acts on whole shards, so the other partitions of a shard change leader too.
func (s *Server) electLeaders(ctx context.Context, req *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp, topics, asked := kmsg.NewPtrElectLeadersResponse(), clusterScope(ctx, access.Alter), req.Topics
	if topics.denial != nil || req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		resp.ErrorCode = codeOf(cmp.Or[error](topics.denial, kerr.InvalidRequest))
		for _, t := range req.Topics {
			out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
			for _, number := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: resp.ErrorCode})
			}
			resp.Topics = append(resp.Topics, out)
		}
		return resp
	}
	if req.Topics == nil {
		everyPartition(topics, func(topic string, partitions []int32) {
			asked = append(asked, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: partitions})
		})
	}
	outcomes := map[shadowindex.ChainID]*error{}
	var elections errgroup.Group
	elections.SetLimit(maxElectionsAtOnce)
	for _, t := range asked {
		for _, number := range t.Partitions {
			if place, err := ownPlace(topics, t.Topic, number); err == nil && outcomes[place.Shard] == nil {
				outcome := new(error)
				outcomes[place.Shard] = outcome
				elections.Go(func() error { *outcome = s.elect(ctx, place.Shard, req.ElectionType); return nil })
			}
		}
	}
	_ = elections.Wait() // each reports in its own outcome
	for _, t := range asked {
		out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			place, err := ownPlace(topics, t.Topic, number)
			if err == nil {
				err = *outcomes[place.Shard]
			}
			if req.Topics != nil || !errors.Is(err, kerr.ElectionNotNeeded) {
				code, message := describe(err)
				out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: number, ErrorCode: code, ErrorMessage: message})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (s *Server) elect(ctx context.Context, shard shadowindex.ChainID, kind int8) error {
	route := s.Directory.Map().ShardRoute(shard)
	switch {
	case route.Leader != cluster.NoLeader && (kind == uncleanElection || slices.Index(route.Replicas, route.Leader) == 0):
		return kerr.ElectionNotNeeded
	case kind == uncleanElection:
		if err := s.Directory.Controller.Abandon(ctx, []shadowindex.ChainID{shard})[0]; err != nil {
			return err
		}
	default:
		if err := s.Directory.Host.ElectPreferred(ctx, shard); err != nil {
			return refuse(kerr.PreferredLeaderNotAvailable, err.Error())
		}
	}
	return s.Directory.Gossip.Changed().Until(ctx, func() bool {
		leader := s.Directory.Gossip.Health().Shard(shard).Leader
		return leader != cluster.NoLeader && leader != route.Leader
	})
}
