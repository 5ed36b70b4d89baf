package proxy

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/internal/browse"
)

// syncTimeout is the wait for news of a topic that another node has just made.
const syncTimeout = 3 * time.Second

type brokerList struct {
	Brokers []int32 `json:"brokers"`
}

type topicView struct {
	Name       string            `json:"name"`
	Configs    map[string]string `json:"configs"`
	Partitions []partitionView   `json:"partitions"`
}

type partitionView struct {
	Partition int32         `json:"partition"`
	Leader    int32         `json:"leader"`
	Replicas  []replicaView `json:"replicas"`
}

type replicaView struct {
	Broker int32 `json:"broker"`
	Leader bool  `json:"leader"`
	InSync bool  `json:"in_sync"`
}

type offsetRange struct {
	Beginning int64 `json:"beginning_offset"`
	End       int64 `json:"end_offset"`
}

// topic returns one on which the caller has a right. Without that, the caller does not learn whether it exists.
func (r *request) topic(name string, op access.Operation) (*directory.Topic, error) {
	if err := r.need(op, access.Topic(name)); err != nil {
		return nil, err
	}
	if t := r.Directory.Topics().ByName[name]; t != nil {
		return t, nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, syncTimeout)
	defer cancel()
	err := r.Directory.Controller.Sync(ctx)
	if t := r.Directory.Topics().ByName[name]; t != nil {
		return t, nil
	} else if err != nil {
		return nil, fail(codeRetriable, "this node cannot tell whether there is a %s: %v", browse.AboutTopic(name), err)
	}
	return nil, fail(codeNoTopic, "there is no %s", browse.AboutTopic(name))
}

func placeIn(t *directory.Topic, number int32) (directory.Place, error) {
	place, exists := t.Place(number)
	if !exists {
		return place, fail(codeNoPartition, "there is no %s", browse.AboutPartition(t.Name, number))
	}
	return place, nil
}

// pathPartition returns the topic and the partition that the path names.
func (r *request) pathPartition(op access.Operation) (*directory.Topic, int32, error) {
	t, err := r.topic(r.PathValue("topic"), op)
	if err != nil {
		return nil, 0, err
	}
	number, err := strconv.ParseInt(r.PathValue("partition"), 10, 32)
	if err != nil {
		return nil, 0, fail(codeNoPartition, "%.40q is not a partition's number", r.PathValue("partition"))
	}
	_, err = placeIn(t, int32(number))
	return t, int32(number), err
}

// leaderOf fails with an error that may pass.
func leaderOf(nodes *directory.Map, t *directory.Topic, number int32) (int32, error) {
	if place, exists := t.Place(number); exists {
		if leader := nodes.Route(place).Leader; leader >= 0 {
			return leader, nil
		}
	}
	return -1, &browse.Refusal{Code: kerr.LeaderNotAvailable, Text: browse.AboutPartition(t.Name, number) + " has no leader"}
}

// locate finds a position in some partitions of a topic. With committed set, their end is the stable offset.
func (r *request) locate(ctx context.Context, t *directory.Topic, numbers []int32, at browse.Position, committed bool) ([]browse.Located, error) {
	asked, nodes := browse.Topic{Name: t.Name}, r.Directory.Map()
	for _, number := range numbers {
		leader, _ := leaderOf(nodes, t, number) // Locate waits for one
		asked.Partitions = append(asked.Partitions, browse.Partition{Number: number, Leader: leader})
	}
	return r.client.Locate(ctx, asked, at, committed)
}

func viewOf(nodes *directory.Map, t *directory.Topic, number int32) partitionView {
	place, _ := t.Place(number)
	at := nodes.Route(place)
	view := partitionView{Partition: number, Leader: at.Leader, Replicas: []replicaView{}}
	for _, node := range at.Replicas {
		view.Replicas = append(view.Replicas, replicaView{node, node == at.Leader, slices.Contains(at.InSync, node)})
	}
	return view
}

func viewsOf(nodes *directory.Map, t *directory.Topic) []partitionView {
	views := make([]partitionView, partitionCount(t))
	for i := range views {
		views[i] = viewOf(nodes, t, int32(i))
	}
	return views
}

func partitionCount(t *directory.Topic) int { return len(t.Partitions) }

func listBrokers(r *request) error {
	return reply(r, brokerList{append([]int32{}, r.Directory.Map().Up...)})
}

// visibleTopics lists, by name, those that the caller may describe and that pass a test.
func (r *request) visibleTopics(wanted func(*directory.Topic) bool) []string {
	names, topics := []string{}, r.Directory.Topics()
	for name, t := range topics.ByName {
		if wanted(t) && topics.Allows(r.Caller, access.Describe, access.Topic(name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func listTopics(r *request) error {
	return reply(r, r.visibleTopics(func(*directory.Topic) bool { return true }))
}

func showTopic(r *request) error {
	t, err := r.topic(r.PathValue("topic"), access.Describe)
	if err != nil {
		return err
	}
	view := topicView{t.Name, map[string]string{}, viewsOf(r.Directory.Map(), t)}
	if r.Directory.Topics().Allows(r.Caller, access.DescribeConfigs, access.Topic(t.Name)) {
		settings, err := r.client.Settings(r.ctx, t.Name)
		if err != nil {
			return err
		}
		for _, s := range settings {
			view.Configs[s.Name] = s.Value
		}
	}
	return reply(r, view)
}

func listPartitions(r *request) error {
	t, err := r.topic(r.PathValue("topic"), access.Describe)
	if err != nil {
		return err
	}
	return reply(r, viewsOf(r.Directory.Map(), t))
}

func showPartition(r *request) error {
	t, number, err := r.pathPartition(access.Describe)
	if err != nil {
		return err
	}
	return reply(r, viewOf(r.Directory.Map(), t, number))
}

func showOffsets(r *request) error {
	t, number, err := r.pathPartition(access.Describe)
	if err != nil {
		return err
	}
	located, err := r.locate(r.ctx, t, []int32{number}, browse.End, false)
	if err != nil {
		return err
	}
	return reply(r, offsetRange{located[0].Start, located[0].End})
}
