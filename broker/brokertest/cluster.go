package brokertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/remotetest"
)

// Cluster is nodes in this process that share a bucket, on a network that a test can cut.
type Cluster struct {
	Bucket *remotetest.Faulty
	// Store is the disk that the bucket is on.
	Store *memfs.FS
	// Configs and Nodes are indexed by node ID. A node that is down is nil.
	Configs []broker.Config
	Nodes   []*Node
	// Ask is the lowest ID that Any returns.
	Ask int

	t        testing.TB
	founders int
	edit     func(id int32, c *broker.Config)
	// ports are where the nodes really listen, so that their addresses stay the same through restarts.
	mu       sync.Mutex
	ports    map[string]string
	isolated map[int32]bool
	conns    map[net.Conn][2]int32
}

func rpcName(id int32) string { return fmt.Sprintf("node-%d.test:9093", id) }

// NewCluster describes a cluster, and starts nothing. Edit, if not nil, changes each node's config.
func NewCluster(t testing.TB, founders int, edit func(id int32, c *broker.Config)) *Cluster {
	c := &Cluster{t: t, founders: founders, edit: edit, ports: map[string]string{}, isolated: map[int32]bool{}, conns: map[net.Conn][2]int32{}}
	c.Bucket, c.Store = NewBucket()
	for range founders {
		c.Describe()
	}
	return c
}

// StartCluster returns once every founder is ready.
func StartCluster(t testing.TB, founders int, edit func(id int32, c *broker.Config)) *Cluster {
	t.Helper()
	c := NewCluster(t, founders, edit)
	c.Start(c.IDs()...)
	return c
}

// IDs lists every node that has been described.
func (c *Cluster) IDs() (ids []int32) {
	for id := range c.Configs {
		ids = append(ids, int32(id))
	}
	return ids
}

// Describe adds a node with an empty disk, and returns its ID.
func (c *Cluster) Describe() int32 {
	id, config := int32(len(c.Configs)), OriginConfig(c.Bucket)
	config.NodeID, config.RPCAdvertise, config.Shards, config.BalanceInterval = id, rpcName(id), 1, 0
	config.LeaderDwell = 300 * time.Millisecond
	for founder := range int32(c.founders) {
		config.Seeds = append(config.Seeds, rpcName(founder))
	}
	config.Dial = func(ctx context.Context, address string) (net.Conn, error) { return c.dial(ctx, id, address) }
	if c.edit != nil {
		c.edit(id, &config)
	}
	c.Configs, c.Nodes = append(c.Configs, config), append(c.Nodes, nil)
	return id
}

func (c *Cluster) dial(ctx context.Context, from int32, address string) (net.Conn, error) {
	var to int32
	_, _ = fmt.Sscanf(address, "node-%d.", &to) // any other address has no port below
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ports[address] == "" || from != to && (c.isolated[from] || c.isolated[to]) {
		return nil, errors.New("no route to " + address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.ports[address])
	if err == nil {
		c.conns[conn] = [2]int32{from, to}
	}
	return conn, err
}

// Isolate cuts a node off from the others, or ends that. Clients and the bucket still reach it.
func (c *Cluster) Isolate(id int32, isolated bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated[id] = isolated
	for conn, ends := range c.conns {
		if isolated && slices.Contains(ends[:], id) {
			_ = conn.Close()
			delete(c.conns, conn)
		}
	}
}

// TryStart starts a node and waits for it. It stops with the test.
func (c *Cluster) TryStart(id int32) error {
	config := c.Configs[id]
	config.Listening = func(address net.Addr) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.ports[config.RPCAdvertise] = address.String()
	}
	n, err := TryStart(c.t, config)
	if err != nil {
		return loggedError{err, n}
	}
	n.stopWithTest()
	c.Nodes[id] = n
	return nil
}

type loggedError struct {
	error
	node *Node
}

// Start starts nodes side by side, since each may wait for the others.
func (c *Cluster) Start(ids ...int32) {
	c.t.Helper()
	var starting sync.WaitGroup
	for _, id := range ids {
		starting.Go(func() {
			if failure, failed := errors.AsType[loggedError](c.TryStart(id)); failed {
				c.t.Errorf("node %d: %v\n%s", id, failure, failure.node.Log())
			}
		})
	}
	if starting.Wait(); c.t.Failed() {
		c.t.FailNow()
	}
}

// Restore replaces every node with new founders, which take the bucket over.
func (c *Cluster) Restore(founders int) {
	c.t.Helper()
	c.Forget()
	c.founders, c.Configs, c.Nodes = founders, nil, nil
	for range founders {
		id := c.Describe()
		c.Configs[id].Restore = true
	}
	c.Start(c.IDs()...)
}

// Forget makes every address lead nowhere, until a node starts at it.
func (c *Cluster) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.ports)
}

// Disk is a node's disk.
func (c *Cluster) Disk(id int32) *memfs.FS { return c.Configs[id].FS.(*memfs.FS) }

// Crash cuts the power of these nodes at once.
func (c *Cluster) Crash(ids ...int32) {
	for _, id := range ids {
		c.Disk(id).Crash()
	}
	for _, id := range ids {
		_ = c.Nodes[id].Abandon()
		c.Nodes[id], c.Configs[id].FS = nil, c.Disk(id).PowerCycle(rand.New(rand.NewPCG(uint64(id), 0)))
	}
}

// Shutdown stops a node cleanly.
func (c *Cluster) Shutdown(id int32) {
	c.t.Helper()
	c.Nodes[id].Shutdown()
	c.Nodes[id] = nil
}

// Any returns a node that is up, and not isolated.
func (c *Cluster) Any() *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, n := range c.Nodes {
		if n != nil && id >= c.Ask && !c.isolated[int32(id)] {
			return n
		}
	}
	return nil
}

// List is the node's answer to GET /v1/nodes.
func (n *Node) List() (nodes admin.Nodes) {
	n.t.Helper()
	_, body, err := Get(n.t.Context(), n.Info().HTTP, "/v1/nodes")
	if err = errors.Join(err, json.Unmarshal([]byte(body), &nodes)); err != nil {
		n.t.Fatal(err)
	}
	return nodes
}

// AwaitHealthy waits until the cluster has this many nodes, each up and in sync in all that it should hold.
func (c *Cluster) AwaitHealthy(count int) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprint(count, " nodes are in sync"), func() bool {
		for _, asked := range c.Any().List().Nodes {
			if c.Nodes[asked.ID] == nil {
				return false
			}
			nodes := c.Nodes[asked.ID].List().Nodes
			if len(nodes) != count || slices.ContainsFunc(nodes, func(n admin.Node) bool { return !n.Up || n.InSync < n.Replicas }) {
				return false
			}
		}
		return true
	})
}

// Create returns once every node that is up and not isolated knows the topic, so that any of them can be asked about it.
func (c *Cluster) Create(topic string, partitions int32, configs ...string) {
	c.t.Helper()
	c.Any().Dial().Create(topic, partitions, configs...)
	for id, n := range c.Nodes {
		c.mu.Lock()
		skipped := n == nil || c.isolated[int32(id)]
		c.mu.Unlock()
		if !skipped {
			client := n.Dial()
			Eventually(c.t, "every node knows the topic", func() bool { return len(client.Partitions(topic)) > 0 })
			_ = client.Close()
		}
	}
}

// Partitions is what Metadata says of a topic.
func (c *Client) Partitions(topic string) []kmsg.MetadataResponseTopicPartition {
	c.t.Helper()
	req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return Ask[*kmsg.MetadataResponse](c, req).Topics[0].Partitions
}

// ReassignRequest moves one partition, or with nil calls that off.
func ReassignRequest(topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Version, req.Topics = 1, []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
	}
	return req
}

// Reassign starts to move a partition, or with no replicas calls that off.
func (c *Client) Reassign(topic string, partition int32, replicas ...int32) error {
	c.t.Helper()
	resp := Ask[*kmsg.AlterPartitionAssignmentsResponse](c, ReassignRequest(topic, partition, replicas))
	if resp.ErrorCode != 0 {
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// Moving lists the partitions that are being reassigned.
func (c *Client) Moving() (moving []kmsg.ListPartitionReassignmentsResponseTopicPartition) {
	c.t.Helper()
	resp := Ask[*kmsg.ListPartitionReassignmentsResponse](c, kmsg.NewPtrListPartitionReassignmentsRequest())
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		c.t.Fatal(err)
	}
	for _, t := range resp.Topics {
		moving = append(moving, t.Partitions...)
	}
	return moving
}

// Act drains, resumes or decommissions a node, through this one.
func (n *Node) Act(action string, id int32) (status int, body string) {
	n.t.Helper()
	return n.Call(http.MethodPost, fmt.Sprint("/v1/nodes/", id, "/", action), "")
}

// Route waits until a partition has a leader that is up.
func (c *Cluster) Route(topic string, partition int32) (route kmsg.MetadataResponseTopicPartition) {
	c.t.Helper()
	client := c.Any().Dial()
	defer func() { _ = client.Close() }()
	Eventually(c.t, "the partition has a leader", func() bool {
		parts := client.Partitions(topic)
		if int(partition) >= len(parts) {
			return false
		}
		route = parts[partition]
		c.mu.Lock()
		defer c.mu.Unlock()
		return route.Leader >= 0 && c.Nodes[route.Leader] != nil && !c.isolated[route.Leader]
	})
	return route
}

// AtLeader calls try on a partition's leader until it gives no retriable error.
func (c *Cluster) AtLeader(topic string, partition int32, try func(*Client) error) {
	c.t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(5 * time.Millisecond) {
		client := c.Nodes[c.Route(topic, partition).Leader].Dial()
		err := try(client)
		if _ = client.Close(); err == nil {
			return
		}
		if !kerr.IsRetriable(err) || time.Now().After(deadline) {
			c.t.Fatalf("%s-%d: %v", topic, partition, err)
		}
	}
}

// Writer is an idempotent producer for one partition, which remembers what was acknowledged.
type Writer struct {
	Log []string

	cluster   *Cluster
	topic     string
	partition int32
	id        int64
}

// Writer returns the only writer of an empty partition.
func (c *Cluster) Writer(topic string, partition int32) *Writer {
	c.t.Helper()
	w := &Writer{cluster: c, topic: topic, partition: partition}
	Eventually(c.t, "a producer ID is given", func() bool {
		resp := Ask[*kmsg.InitProducerIDResponse](c.Any().Dial(), kmsg.NewPtrInitProducerIDRequest())
		w.id = resp.ProducerID
		return resp.ErrorCode == 0
	})
	return w
}

// Batch is the batch that holds the record at an offset.
func (w *Writer) Batch(offset int) []byte {
	return batchtest.Build(batchtest.Values(1, w.Log[offset]), batchtest.Producer(w.id, 0, int32(offset)))
}

// Write appends n records of this size, a batch each, and checks their offsets.
func (w *Writer) Write(n, size int) {
	w.cluster.t.Helper()
	for range n {
		want := len(w.Log)
		w.Log = append(w.Log, fmt.Sprintf("%d:%*s", want, size, w.topic))
		w.Send(want)
	}
}

// Send sends the record at an offset, perhaps again, and checks that it is given that offset.
func (w *Writer) Send(want int) {
	w.cluster.t.Helper()
	w.cluster.AtLeader(w.topic, w.partition, func(c *Client) error {
		offset, err := c.TryProduce(w.topic, w.partition, w.Batch(want))
		if err == nil && offset != int64(want) {
			return fmt.Errorf("record %d was given offset %d", want, offset)
		}
		return err
	})
}

// Check reads the partition from its leader, and compares it with what was written.
func (w *Writer) Check() {
	w.cluster.t.Helper()
	w.cluster.AtLeader(w.topic, w.partition, func(c *Client) error {
		// Only a leader answers ListOffsets, and a follower's log may be short.
		if err := kerr.ErrorForCode(c.ListOffset(w.topic, w.partition, -1).ErrorCode); err != nil {
			return err
		}
		got, err := c.TryReadAll(w.topic, w.partition)
		if err == nil && !slices.Equal(got, w.Log) {
			return fmt.Errorf("it has %d records that differ from the %d written", len(got), len(w.Log))
		}
		return err
	})
}
