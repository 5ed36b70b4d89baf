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
	// SASL is where clients of a guarded node log in.
	SASL string
}

// Start returns once the node takes requests. Settings are lines of server.properties, and override the usual ones.
func Start(t testing.TB, settings ...string) *Node {
	t.Helper()
	return start(t, "", settings)
}

// StartGuarded is Start with ACLs, and a listener for PLAIN and SCRAM. The superusers are admin, who logs in with PLAIN, and
// the anonymous clients of the other listeners, of which the node itself is one.
func StartGuarded(t testing.TB, adminPassword string, settings ...string) *Node {
	t.Helper()
	const listener, modules = "listener.name.sasl_plaintext.", ".sasl.jaas.config=org.apache.kafka.common.security."
	address := "127.0.0.1:" + harness.FreePorts(t, 1)[0]
	node := start(t, ",SASL_PLAINTEXT://"+address, append([]string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:admin;User:ANONYMOUS",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		listener + "plain" + modules + `plain.PlainLoginModule required user_admin="` + adminPassword + `";`,
		listener + "scram-sha-256" + modules + "scram.ScramLoginModule required;",
		listener + "scram-sha-512" + modules + "scram.ScramLoginModule required;",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
	}, settings...))
	node.SASL = address
	for deadline := time.Now().Add(harness.Patience); !listens(t, address); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("Kafka does not listen on %s", address)
		}
	}
	return node
}

func start(t testing.TB, moreListeners string, settings []string) *Node {
	t.Helper()
	dir, ports := t.TempDir(), harness.FreePorts(t, 2)
	broker, controller := "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1]
	listeners := "PLAINTEXT://" + broker + ",CONTROLLER://" + controller + moreListeners
	lines := append([]string{
		"listeners=" + listeners, "advertised.listeners=" + listeners,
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

func listens(t testing.TB, address string) bool {
	probe, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err == nil {
		_ = probe.Close()
	}
	return err == nil
}

// serves reports whether the node lists itself, which it does only once the controller has let it in.
func (n *Node) serves(t testing.TB) bool {
	if !listens(t, n.Kafka) {
		return false
	}
	client := brokertest.Dial(t, n.Kafka)
	defer func() { _ = client.Close() }()
	resp, err := brokertest.Try[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}})
	return err == nil && len(resp.Brokers) == 1
}
