package broker

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"shadowlog/broker/directory"
	"shadowlog/broker/rpc"
	"shadowlog/shadowindex"
)

// CallSelf runs the handler that another node's call would reach.
func (n *Node) CallSelf(ctx context.Context, method rpc.Method, request []byte) ([]byte, error) {
	return n.network.Call(ctx, n.config.NodeID, method, request)
}

// TopicID is the ID of a topic that exists.
func (n *Node) TopicID(name string) shadowindex.ID { return n.directory.Topics().ByName[name].ID }

// Registry has the node's metrics.
func (n *Node) Registry() *prometheus.Registry { return n.registry }

// ClusterID is the ID of the node's own cluster.
func (n *Node) ClusterID() shadowindex.ID { return n.identity.incarnation.Cluster }

// Directory is what the node knows of the cluster.
func (n *Node) Directory() *directory.Directory { return &n.directory }
