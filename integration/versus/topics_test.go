//go:build integration && linux

package versus

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

// ListOffsets' special timestamps.
const latest, earliestLocal = -1, -4

// topic is tiered, and keeps everything.
type topic struct {
	*cluster
	name       string
	partitions int
}

// create returns once each partition has taken a record, on all of its replicas.
func (c *cluster) create(name string, partitions int, settings ...string) topic {
	t, admin := topic{c, name, partitions}, c.dial(0)
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}
	for pair := range slices.Chunk(append([]string{"remote.storage.enable", "true", "retention.ms", "-1"}, settings...), 2) {
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	resp := brokertest.Ask[*kmsg.CreateTopicsResponse](admin, &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 25_000, Topics: []kmsg.CreateTopicsRequestTopic{spec}})
	must(c.b, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	waiting, record := []int32{}, randomBatch(1)
	for p := range int32(partitions) {
		waiting = append(waiting, p)
	}
	c.await(name+" takes records", func() bool {
		answers := t.offer(t.led(), waiting, record)
		waiting = nil
		for _, a := range answers {
			if a.ErrorCode != 0 {
				waiting = append(waiting, a.Partition)
			}
		}
		return len(waiting) == 0
	})
	return t
}

// offer sends a batch to each of some partitions, once, and has an answer for each.
func (t topic) offer(routes map[int32][]int32, partitions []int32, batch []byte) (answers []kmsg.ProduceResponseTopicPartition) {
	for leader, led := range routes {
		if led = slices.DeleteFunc(slices.Clone(led), func(p int32) bool { return !slices.Contains(partitions, p) }); len(led) == 0 {
			continue
		}
		client := t.dial(leader)
		if resp, err := brokertest.Try[*kmsg.ProduceResponse](client, produceRequest(t.name, led, batch)); err == nil && len(resp.Topics) > 0 {
			answers = append(answers, resp.Topics[0].Partitions...)
		}
		_ = client.Close()
	}
	for _, p := range partitions {
		if !slices.ContainsFunc(answers, func(a kmsg.ProduceResponseTopicPartition) bool { return a.Partition == p }) {
			answers = append(answers, kmsg.ProduceResponseTopicPartition{Partition: p, ErrorCode: kerr.LeaderNotAvailable.Code})
		}
	}
	return answers
}

// led gives each node the partitions that it leads now.
func (t topic) led() map[int32][]int32 {
	client, led := t.dial(0), map[int32][]int32{}
	defer func() { _ = client.Close() }()
	for _, p := range client.Partitions(t.name) {
		if p.Leader >= 0 {
			led[p.Leader] = append(led[p.Leader], p.Partition)
		}
	}
	return led
}

// offsets looks a special timestamp up in each partition.
func (t topic) offsets(timestamp int64) []int64 {
	offsets := make([]int64, t.partitions)
	for leader, led := range t.led() {
		client := t.dial(leader)
		for _, p := range led {
			offsets[p] = client.ListOffset(t.name, p, timestamp).Offset
		}
		_ = client.Close()
	}
	return offsets
}

func produceRequest(topic string, partitions []int32, batch []byte) *kmsg.ProduceRequest {
	req := brokertest.ProduceRequest(topic, 0, nil)
	req.Topics[0].Partitions = nil
	for _, p := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	return req
}
