package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/integration/chaos/ledger"
	"shadowlog/integration/chaos/load"
)

const requestTime = 3 * time.Second

var allTopics = slices.Concat(load.Topics, ledger.Topics)

// ask sends one request, and has the client's retries end soon, so that a caller's own can see what has changed.
func ask[R kmsg.Response](to kmsg.Requestor, req kmsg.Request) (R, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTime)
	defer cancel()
	resp, err := to.Request(ctx, req)
	typed, _ := resp.(R)
	if err != nil {
		err = fmt.Errorf("%s: %w", kmsg.NameForKey(req.Key()), err)
	}
	return typed, err
}

func refusal(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}

// CreateTopics creates the load's topics, and waits until every member and the replica can name their leaders.
func (c *Cluster) CreateTopics() error {
	for _, topic := range allTopics {
		wanted := kmsg.CreateTopicsRequestTopic{Topic: topic.Name, NumPartitions: topic.Partitions, ReplicationFactor: -1}
		for name, value := range topic.Configs() {
			wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
		}
		req := kmsg.NewPtrCreateTopicsRequest()
		req.Topics = append(req.Topics, wanted)
		err := c.await(func() error {
			resp, err := ask[*kmsg.CreateTopicsResponse](c.admin, req)
			if err != nil || resp.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
				return err
			}
			return refusal(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
		})
		if err != nil {
			return err
		}
	}
	return c.AwaitTopics(append(c.Members(), c.Replica)...)
}

// AwaitTopics waits until these nodes know a leader for every partition.
func (c *Cluster) AwaitTopics(nodes ...*Node) error {
	for _, n := range nodes {
		client := load.NewClient([]string{n.Kafka})
		err := c.await(func() error {
			for _, topic := range allTopics {
				partitions, err := describe(client.SeedBrokers()[0], topic.Name)
				for _, p := range partitions {
					err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
				}
				if err != nil {
					return fmt.Errorf("%s on %s: %w", topic.Name, n, err)
				}
			}
			return nil
		})
		if client.Close(); err != nil {
			return err
		}
	}
	return nil
}

func describe(from kmsg.Requestor, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	resp, err := ask[*kmsg.MetadataResponse](from, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	if err != nil {
		return nil, err
	}
	return resp.Topics[0].Partitions, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// Replicas returns the nodes that hold a partition.
func (c *Cluster) Replicas(topic string, partition int32) ([]int32, error) {
	partitions, err := describe(c.admin, topic)
	for _, p := range partitions {
		if p.Partition == partition {
			return p.Replicas, nil
		}
	}
	return nil, errors.Join(err, fmt.Errorf("%s has no partition %d", topic, partition))
}

// HandOver asks for a partition to be moved to these nodes.
func (c *Cluster) HandOver(topic string, partition int32, nodes []int32) error {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: nodes}}},
	}
	resp, err := ask[*kmsg.AlterPartitionAssignmentsResponse](c.admin, req)
	if err != nil {
		return err
	}
	if resp.ErrorCode != 0 {
		return refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	return refusal(resp.Topics[0].Partitions[0].ErrorCode, resp.Topics[0].Partitions[0].ErrorMessage)
}

func (c *Cluster) handOversDone() error {
	resp, err := ask[*kmsg.ListPartitionReassignmentsResponse](c.admin, kmsg.NewPtrListPartitionReassignmentsRequest())
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			return fmt.Errorf("%s/%d is still being handed over: %+v", topic.Topic, p.Partition, p)
		}
	}
	return refusal(resp.ErrorCode, resp.ErrorMessage)
}

// ElectLeaders asks for every partition's preferred leader, and returns how many partitions changed theirs.
func (c *Cluster) ElectLeaders() (elected int, _ error) {
	resp, err := ask[*kmsg.ElectLeadersResponse](c.admin, kmsg.NewPtrElectLeadersRequest())
	if err != nil {
		return 0, err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				elected++
			}
		}
	}
	return elected, kerr.ErrorForCode(resp.ErrorCode)
}
