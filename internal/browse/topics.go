package browse

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/human"
)

// Topic has its partitions in order.
type Topic struct {
	Name       string      `json:"name"`
	Internal   bool        `json:"internal"`
	Partitions []Partition `json:"partitions"`
	// Settings is nil unless a caller has added them.
	Settings []Setting `json:"settings,omitzero"`
}

// Partition has a Leader of -1 while it has none.
type Partition struct {
	Number   int32   `json:"partition"`
	Leader   int32   `json:"leader"`
	Replicas []int32 `json:"replicas"`
	InSync   []int32 `json:"in_sync"`
	// Describe sets one of these.
	Offsets *Tiers `json:"offsets,omitzero"`
	Error   string `json:"error,omitzero"`
}

// Tiers says where offsets [Start, End) are. The hot tier has those from HotStart on, and the bucket those below ArchivedEnd.
type Tiers struct {
	Start       int64 `json:"start"`
	HotStart    int64 `json:"hot_start"`
	ArchivedEnd int64 `json:"archived_end"`
	End         int64 `json:"end"`
}

// Setting is a topic's. Default is set unless the topic has a value of its own.
type Setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"`
}

// metadata takes nil for every topic. It leaves out those that are refused, and returns the first refusal.
func (c Client) metadata(ctx context.Context, names []string) (topics []Topic, refusal, _ error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range resp.Topics {
		topic := Topic{Name: *cmp.Or(t.Topic, new("")), Internal: t.IsInternal}
		if t.ErrorCode == kerr.InvalidTopicException.Code {
			t.ErrorCode = kerr.UnknownTopicOrPartition.Code
		}
		if err := Refused(t.ErrorCode, nil, AboutTopic(topic.Name)); err != nil {
			refusal = cmp.Or(refusal, err)
			continue
		}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, Partition{Number: p.Partition, Leader: p.Leader, Replicas: append([]int32{}, p.Replicas...), InSync: append([]int32{}, p.ISR...)})
		}
		slices.SortFunc(topic.Partitions, func(a, b Partition) int { return cmp.Compare(a.Number, b.Number) })
		topics = append(topics, topic)
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, refusal, nil
}

// Topics lists, by name, those that the client may describe.
func (c Client) Topics(ctx context.Context) ([]Topic, error) {
	topics, _, err := c.metadata(ctx, nil)
	return topics, err
}

// TopicNames is Topics for callers that can do without, if it fails.
func (c Client) TopicNames(ctx context.Context) (names []string) {
	topics, _ := c.Topics(ctx)
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names
}

// Topic returns one that exists.
func (c Client) Topic(ctx context.Context, name string) (Topic, error) {
	topics, refusal, err := c.metadata(ctx, []string{name})
	if len(topics) == 0 {
		return Topic{}, cmp.Or(err, refusal, errors.New("the node's answer has no topic"))
	}
	return topics[0], nil
}

// Find is Topic for a name that a person has typed.
func (c Client) Find(ctx context.Context, name string) (Topic, error) {
	topic, err := c.Topic(ctx, name)
	if IsMissing(err) {
		err = &Refusal{kerr.UnknownTopicOrPartition, err.Error() + human.Hint(name, c.TopicNames(ctx), "")}
	}
	return topic, err
}

// Only returns the topic with just these of its partitions. With none it keeps them all.
func (t Topic) Only(numbers ...int32) (Topic, error) {
	if len(numbers) == 0 {
		return t, nil
	}
	all := t.Partitions
	t.Partitions = nil
	for _, number := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		i, found := slices.BinarySearchFunc(all, number, func(p Partition, n int32) int { return cmp.Compare(p.Number, n) })
		if !found {
			return t, Refused(kerr.UnknownTopicOrPartition.Code, nil, AboutPartition(t.Name, number))
		}
		t.Partitions = append(t.Partitions, all[i])
	}
	return t, nil
}

// Settings lists a topic's, by name.
func (c Client) Settings(ctx context.Context, topic string) (settings []Setting, _ error) {
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}}
	resp, err := req.RequestWith(ctx, c)
	for i := 0; err == nil && i < len(resp.Resources); i++ {
		r := resp.Resources[i]
		for _, config := range r.Configs {
			settings = append(settings, Setting{config.Name, *cmp.Or(config.Value, new("")), config.Source != kmsg.ConfigSourceDynamicTopicConfig})
		}
		err = Refused(r.ErrorCode, r.ErrorMessage, AboutTopic(topic))
	}
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, err
}

// Describe adds the offsets of the partitions that a topic lists. It waits for no missing leader.
func (c Client) Describe(ctx context.Context, t *Topic) {
	// In this order each is at least the one before, though the partition grows meanwhile.
	var found [4]map[Key]Offset
	for i, at := range []int64{earliest, earliestLocal, latestTiered, latest} {
		found[i] = c.offsets(ctx, []Topic{*t}, at, false)
	}
	for i := range t.Partitions {
		p := &t.Partitions[i]
		key := Key{t.Name, p.Number}
		start, hot, tiered, end := found[0][key], found[1][key], found[2][key], found[3][key]
		if err := cmp.Or(start.Err, hot.Err, tiered.Err, end.Err); err != nil {
			p.Error = err.Error()
			continue
		}
		within := func(offset int64) int64 { return min(max(offset, start.Offset), end.Offset) }
		p.Offsets = &Tiers{start.Offset, within(hot.Offset), within(tiered.Offset + 1), end.Offset}
	}
}
