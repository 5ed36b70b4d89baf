package apache

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

const clusterID = "YXBhY2hlLWthZmthLW9uZQ"

// loneNode lets one node hold the internal topics, and keeps it small.
var loneNode = []string{
	"node.id=0", "process.roles=broker,controller", "controller.listener.names=CONTROLLER",
	"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
	"offsets.topic.replication.factor=1", "offsets.topic.num.partitions=1",
	"transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1", "transaction.state.log.num.partitions=1",
	"share.coordinator.state.topic.replication.factor=1", "share.coordinator.state.topic.min.isr=1",
	"group.initial.rebalance.delay.ms=0", "log.cleaner.dedupe.buffer.size=4194304",
}

// Node is a Kafka cluster of one node, with ID 0, which is both broker and controller.
type Node struct {
	*harness.Process
	// Kafka is the host:port for clients.
	Kafka string
}

// Start returns once the node takes requests. Settings are lines of server.properties, and override the usual ones.
func Start(t testing.TB, settings ...string) *Node {
	t.Helper()
	dir, ports := t.TempDir(), harness.FreePorts(t, 2)
	broker, controller := "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1]
	lines := append([]string{
		"listeners=PLAINTEXT://" + broker + ",CONTROLLER://" + controller,
		"advertised.listeners=PLAINTEXT://" + broker + ",CONTROLLER://" + controller,
		"controller.quorum.voters=0@" + controller,
		"log.dirs=" + filepath.Join(dir, "data"),
	}, loneNode...)
	properties := filepath.Join(dir, "server.properties")
	if err := os.WriteFile(properties, []byte(strings.Join(append(lines, settings...), "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	Program{Main: "kafka.tools.StorageTool"}.Run(t, "format", "--cluster-id", clusterID, "--config", properties)
	node := &Node{Process: Program{Main: "kafka.Kafka"}.Start(t, properties), Kafka: broker}
	for deadline := time.Now().Add(harness.Patience); !node.serves(t); time.Sleep(50 * time.Millisecond) {
		if node.Exited() || time.Now().After(deadline) {
			t.Fatalf("Kafka did not start, and printed:\n%s", node.Stdout())
		}
	}
	return node
}

// serves reports whether the node lists itself, which it does only once the controller has let it in.
func (n *Node) serves(t testing.TB) bool {
	probe, err := new(net.Dialer).DialContext(t.Context(), "tcp", n.Kafka)
	if err != nil {
		return false
	}
	_ = probe.Close()
	client := brokertest.Dial(t, n.Kafka)
	defer func() { _ = client.Close() }()
	resp, err := brokertest.Try[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}})
	return err == nil && len(resp.Brokers) == 1
}
