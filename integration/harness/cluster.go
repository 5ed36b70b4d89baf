package harness

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/remote"
)

// Cluster is nodes that share a folder as their bucket. Each has its own rack, and keeps its disk and its addresses
// through restarts.
type Cluster struct {
	Bucket string
	// Nodes and Flags are indexed by node ID. A node is its latest process, which may have exited.
	Nodes []*Node
	Flags [][]string

	t      testing.TB
	seeds  []string
	shared []string
	ports  []string
}

const (
	maxNodes     = 8
	portsPerNode = 3
)

// Rack names a node's rack.
func Rack(id int32) string { return fmt.Sprint("rack-", id) }

// StartCluster returns once every founder is in sync. A lone founder is given no --seeds. Args go to every node.
func StartCluster(t testing.TB, founders int, args ...string) *Cluster {
	t.Helper()
	return StartClusterOn(t, remote.Location{Scheme: remote.SchemeFile, Path: t.TempDir()}.String(), founders, args...)
}

// Destroy kills every node, and deletes their disks.
func (c *Cluster) Destroy() {
	c.t.Helper()
	var killing sync.WaitGroup
	for _, node := range c.Nodes {
		killing.Go(node.Kill)
	}
	killing.Wait()
	for _, flags := range c.Flags {
		if err := os.RemoveAll(flags[slices.Index(flags, "--data-dir")+1]); err != nil {
			c.t.Fatal(err)
		}
	}
}

// StartClusterOn is StartCluster for a bucket that exists.
func StartClusterOn(t testing.TB, bucket string, founders int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{Bucket: bucket, t: t, shared: args, ports: FreePorts(t, maxNodes*portsPerNode)}
	for id := range founders {
		c.seeds = append(c.seeds, "127.0.0.1:"+c.ports[id*portsPerNode])
	}
	c.Grow(founders)
	return c
}

// Grow starts more nodes with empty disks, and waits until the whole cluster is in sync.
func (c *Cluster) Grow(count int) {
	c.t.Helper()
	var ids []int32
	for range count {
		id := int32(len(c.Nodes))
		address := func(i int32) string { return "127.0.0.1:" + c.ports[id*portsPerNode+i] }
		flags := []string{
			"--node-id", fmt.Sprint(id), "--rack", Rack(id), "--data-dir", c.t.TempDir(), "--bucket", c.Bucket,
			"--rpc-listen", address(0), "--listen", address(1), "--http-listen", address(2),
		}
		if id > 0 || len(c.seeds) > 1 {
			flags = append(flags, "--seeds", strings.Join(c.seeds, ","))
		}
		ids, c.Nodes, c.Flags = append(ids, id), append(c.Nodes, nil), append(c.Flags, append(flags, c.shared...))
	}
	c.Start(ids...)
	c.AwaitInSync()
}

// StartAll is Start for nodes that wait for each other. It returns once each one's /ready says so.
func StartAll(t testing.TB, args ...[]string) []*Node {
	t.Helper()
	binary, unusedDisk := Binary(t), t.TempDir()
	nodes, errs := make([]*Node, len(args)), make([]error, len(args))
	var starting sync.WaitGroup
	for i := range args {
		starting.Go(func() {
			var server *Server
			if server, errs[i] = Launch(t.Context(), binary, fmt.Sprint(unusedDisk, "/", i), args[i]...); errs[i] == nil {
				nodes[i] = adopt(t, server)
			}
		})
	}
	if starting.Wait(); errors.Join(errs...) != nil {
		t.Fatal(errors.Join(errs...))
	}
	for _, node := range nodes {
		node.AwaitReady()
	}
	return nodes
}

// Start starts nodes that are down, and waits until they are ready.
func (c *Cluster) Start(ids ...int32) {
	c.t.Helper()
	var args [][]string
	for _, id := range ids {
		args = append(args, c.Flags[id])
	}
	for i, node := range StartAll(c.t, args...) {
		c.Nodes[ids[i]] = node
	}
}

// Up lists the nodes that are running.
func (c *Cluster) Up() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n.Exited() })
}

// Addresses are the running nodes' Kafka addresses.
func (c *Cluster) Addresses() (addresses []string) {
	for _, node := range c.Up() {
		addresses = append(addresses, node.Kafka)
	}
	return addresses
}

// Metric adds a metric up over the running nodes.
func (c *Cluster) Metric(name string, labels ...string) (sum float64) {
	c.t.Helper()
	for _, node := range c.Up() {
		sum += node.Metric(name, labels...)
	}
	return sum
}

// AwaitInSync waits until the running nodes agree that they are the cluster, and that each holds all that it should.
func (c *Cluster) AwaitInSync() {
	c.t.Helper()
	brokertest.Eventually(c.t, "every node is in sync", func() bool {
		up := c.Up()
		return !slices.ContainsFunc(up, func(asked *Node) bool {
			nodes := asked.List().Nodes
			return len(nodes) != len(up) || slices.ContainsFunc(nodes, func(n admin.Node) bool { return !n.Up || n.InSync < n.Replicas })
		})
	})
}

// AwaitArchived waits until every acknowledged record is in a published manifest.
func (c *Cluster) AwaitArchived() {
	c.t.Helper()
	for _, node := range c.Up() {
		node.AwaitArchived()
	}
}

// Routes returns a topic's partitions once each has a leader that is running.
func (c *Cluster) Routes(topic string) (routes []kmsg.MetadataResponseTopicPartition) {
	c.t.Helper()
	client := c.Up()[0].Dial()
	defer func() { _ = client.Close() }()
	brokertest.Eventually(c.t, "every partition of "+topic+" has a leader", func() bool {
		routes = client.Partitions(topic)
		return len(routes) > 0 && !slices.ContainsFunc(routes, func(r kmsg.MetadataResponseTopicPartition) bool {
			return r.Leader < 0 || c.Nodes[r.Leader].Exited()
		})
	})
	return routes
}

// Reassign moves a partition with AlterPartitionReassignments. It returns once the move is no longer listed, and
// Metadata shows just these replicas, in sync, with one of them leading.
func (c *Cluster) Reassign(topic string, partition int32, replicas ...int32) {
	c.t.Helper()
	client, req := c.Up()[0].Dial(), kmsg.NewPtrAlterPartitionAssignmentsRequest()
	defer func() { _ = client.Close() }()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
	}
	resp := brokertest.Ask[*kmsg.AlterPartitionAssignmentsResponse](client, req)
	err := kerr.ErrorForCode(resp.ErrorCode)
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	if err != nil {
		c.t.Fatalf("move %s-%d to %v: %v", topic, partition, replicas, err)
	}
	sorted := func(ids []int32) []int32 { return slices.Sorted(slices.Values(ids)) }
	brokertest.Eventually(c.t, "the partition has moved", func() bool {
		time.Sleep(10 * time.Millisecond) // leaves the CPU to the move
		moves := brokertest.Ask[*kmsg.ListPartitionReassignmentsResponse](client, kmsg.NewPtrListPartitionReassignmentsRequest())
		route, want := client.Partitions(topic)[partition], sorted(replicas)
		return moves.ErrorCode == 0 && len(moves.Topics) == 0 && slices.Contains(want, route.Leader) &&
			slices.Equal(sorted(route.Replicas), want) && slices.Equal(sorted(route.ISR), want)
	})
}
