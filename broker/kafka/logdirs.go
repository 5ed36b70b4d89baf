package kafka

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/internal/vfs"
)

// describeLogDirs has the data directory as the only one. As with Kafka's tiered storage, sizes are of local records.
func (s *Server) describeLogDirs(ctx context.Context, req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := need(ctx, access.Describe, access.Cluster); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: codeOf(err)}
	}
	dir := kmsg.DescribeLogDirsResponseDir{Dir: s.DataDir, TotalBytes: vfs.Capacity(s.FS, s.DataDir)}
	var err error
	if dir.UsableBytes, err = s.FS.Free(s.DataDir); err != nil {
		dir.ErrorCode, dir.TotalBytes, dir.UsableBytes = kerr.KafkaStorageError.Code, -1, -1
		return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
	}
	topics, nodes, asked := s.Directory.Topics(), s.Directory.Map(), map[string][]int32{}
	for _, t := range req.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	if req.Topics == nil {
		for name, t := range topics.ByName {
			asked[name] = numbersOf(t)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		out := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
		slices.Sort(asked[name])
		for _, number := range slices.Compact(asked[name]) {
			if place, exists := topics.ByName[name].Place(number); exists && s.holds(nodes, place) {
				out.Partitions = append(out.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: number, Size: s.hotSize(place)})
			}
		}
		if len(out.Partitions) > 0 {
			dir.Topics = append(dir.Topics, out)
		}
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

func (s *Server) holds(nodes *directory.Map, place directory.Place) bool {
	return slices.Contains(nodes.Route(place).Replicas, s.NodeID)
}

func (s *Server) hotSize(place directory.Place) int64 {
	replica := s.Directory.Replica(place)
	if replica == nil {
		return 0
	}
	p, led := replica.Partition(place.ID)
	if !led {
		p, _ = replica.FollowerPartition(place.ID)
	}
	return int64(p.HotBytesFrom(p.Start, p.End, math.MaxInt))
}

// alterReplicaLogDirs has nothing to move. kafka-reassign-partitions sends it for a plan that names directories, as the
// one that it prints for going back does.
func (s *Server) alterReplicaLogDirs(ctx context.Context, req *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	resp, topics, nodes := kmsg.NewPtrAlterReplicaLogDirsResponse(), clusterScope(ctx, access.Alter), s.Directory.Map()
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, number := range t.Partitions {
				place, err := byName(topics, t.Topic).place(number)
				if dir.Dir != s.DataDir && topics.denial == nil {
					err = kerr.LogDirNotFound
				} else if err == nil && !s.holds(nodes, place) {
					err = kerr.ReplicaNotAvailable
				}
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: number, ErrorCode: codeOf(err)})
			}
			resp.Topics = append(resp.Topics, out)
		}
	}
	return resp
}
