//go:build integration && linux

package versus

import (
	"maps"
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
	waiting, record := map[int32]bool{}, randomBatch(1)
	for p := range int32(partitions) {
		waiting[p] = true
	}
	c.await(name+" takes records", func() bool {
		for leader, led := range t.led() {
			client := c.dial(leader)
			led = slices.DeleteFunc(led, func(p int32) bool { return !waiting[p] })
			if resp, err := brokertest.Try[*kmsg.ProduceResponse](client, produceRequest(name, led, record)); err == nil && len(resp.Topics) > 0 {
				for _, p := range resp.Topics[0].Partitions {
					waiting[p.Partition] = p.ErrorCode != 0
				}
			}
			_ = client.Close()
		}
		return !slices.Contains(slices.Collect(maps.Values(waiting)), true)
	})
	return t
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
