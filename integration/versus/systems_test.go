//go:build integration && linux

package versus

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
)

// system is one of those that are compared.
type system struct {
	name string
	// prepare does what comes before a first start, and returns a function that starts a node.
	prepare func(b *testing.B, c *cluster) (start func(id int) *harness.Process)
}

var (
	shadowlog    = system{"Shadowlog", prepareShadowlog}
	durableKafka = system{"Kafka, durable", kafkaWith("log.flush.interval.messages=1")}
	defaultKafka = system{"Kafka, default", kafkaWith()}
	systems      = []system{shadowlog, durableKafka, defaultKafka}
)

// cluster is a system that runs. Its nodes' IDs are their places in the lists.
type cluster struct {
	b           *testing.B
	dir, bucket string
	// addresses are for clients, and internal for Raft. Only Shadowlog has web.
	addresses, internal, web []string
	processes                []*harness.Process
	// firstRecord is from the start of the processes to the first acknowledged record.
	firstRecord time.Duration
}

func (c *cluster) dataDir(id int) string { return filepath.Join(c.dir, fmt.Sprint("node-", id)) }

func prepareShadowlog(b *testing.B, c *cluster) func(int) *harness.Process {
	binary := harness.Binary(b)
	for _, port := range harness.FreePorts(b, len(c.addresses)) {
		c.web = append(c.web, "127.0.0.1:"+port)
	}
	return func(id int) *harness.Process {
		// The default, a quarter of the free disk, would keep the log from being trimmed in a short run.
		p, err := harness.Spawn(binary, harness.StartArgs(c.dataDir(id), "--node-id", fmt.Sprint(id), "--bucket", "file://"+c.bucket, "--hot-size", "1GiB",
			"--pprof", "--http-listen", c.web[id], "--listen", c.addresses[id], "--rpc-listen", c.internal[id], "--seeds", strings.Join(c.internal, ","))...)
		must(b, err)
		b.Cleanup(p.Kill)
		return p
	}
}

// kafkaFlags are those of kafka-server-start.sh.
var kafkaFlags = []string{
	"-Xms1g", "-Xmx1g", "-XX:-UseSerialGC", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=4", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

func kafkaWith(settings ...string) func(*testing.B, *cluster) func(int) *harness.Process {
	return func(b *testing.B, c *cluster) func(int) *harness.Process {
		var voters []string
		for id, address := range c.internal {
			voters = append(voters, fmt.Sprint(id, "@", address))
		}
		nodes, majority := len(c.addresses), len(c.addresses)/2+1
		shared := strings.Fields(fmt.Sprintf(`
			process.roles=broker,controller controller.listener.names=CONTROLLER controller.quorum.voters=%[1]s
			listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
			default.replication.factor=%[2]d min.insync.replicas=%[3]d offsets.topic.replication.factor=%[2]d
			transaction.state.log.replication.factor=%[2]d transaction.state.log.min.isr=%[3]d
			num.io.threads=16 num.replica.fetchers=2 socket.send.buffer.bytes=-1 socket.receive.buffer.bytes=-1 replica.socket.receive.buffer.bytes=-1
			log.segment.bytes=67108864 log.retention.check.interval.ms=1000 log.initial.task.delay.ms=1000 log.segment.delete.delay.ms=1000
			remote.log.storage.system.enable=true remote.log.manager.task.interval.ms=1000 remote.fetch.max.wait.ms=5000
			remote.log.storage.manager.class.name=FolderStorage rsm.config.dir=%[4]s
			remote.log.metadata.manager.listener.name=PLAINTEXT rlmm.config.remote.log.metadata.topic.num.partitions=3
			rlmm.config.remote.log.metadata.topic.replication.factor=%[2]d rlmm.config.remote.log.metadata.topic.min.isr=%[3]d`,
			strings.Join(voters, ","), nodes, majority, c.bucket))
		for id := range nodes {
			listeners := "listeners=PLAINTEXT://" + c.addresses[id] + ",CONTROLLER://" + c.internal[id]
			own := []string{fmt.Sprint("node.id=", id), listeners, "advertised." + listeners, "log.dirs=" + c.dataDir(id)}
			must(b, os.WriteFile(c.dataDir(id)+".properties", []byte(strings.Join(slices.Concat(shared, own, settings), "\n")), 0o600))
			apache.Program{Main: "kafka.tools.StorageTool"}.Run(b, "format", "--cluster-id", "YXBhY2hlLWthZmthLW9uZQ", "--config", c.dataDir(id)+".properties")
		}
		server := apache.Program{Main: "kafka.Kafka", Flags: kafkaFlags, ClassPath: apache.Compile(b, "FolderStorage").ClassPath}
		return func(id int) *harness.Process { return server.Start(b, c.dataDir(id)+".properties") }
	}
}

// start returns once a record has been acknowledged.
func (s system) start(b *testing.B, nodes int) *cluster {
	c, ports := &cluster{b: b, dir: b.TempDir()}, harness.FreePorts(b, 2*nodes)
	c.bucket = filepath.Join(c.dir, "bucket")
	must(b, os.Mkdir(c.bucket, 0o700))
	for id := range nodes {
		c.addresses, c.internal = append(c.addresses, "127.0.0.1:"+ports[id]), append(c.internal, "127.0.0.1:"+ports[nodes+id])
	}
	start := s.prepare(b, c)
	unix.Sync() // what the last system left to write must not count against this one
	began := time.Now()
	for id := range nodes {
		c.processes = append(c.processes, start(id))
	}
	c.await("every node is in the cluster", func() bool { return c.brokers() == nodes })
	c.create("first", 1)
	c.firstRecord = time.Since(began)
	return c
}

// patience is long, since Kafka with fsync on takes minutes to make thousands of replicas.
const patience = 5 * time.Minute

func (c *cluster) await(what string, holds func() bool) {
	c.b.Helper()
	for began := time.Now(); !holds(); time.Sleep(5*time.Millisecond + time.Since(began)/50) {
		for _, p := range c.processes {
			if p.Exited() || time.Since(began) > patience {
				c.b.Fatalf("gave up waiting until %s:\n%s", what, p.Stderr())
			}
		}
	}
}

func (c *cluster) brokers() int {
	probe, err := new(net.Dialer).DialContext(c.b.Context(), "tcp", c.addresses[0])
	if err != nil {
		return 0
	}
	_ = probe.Close()
	client := c.dial(0)
	defer func() { _ = client.Close() }()
	resp, err := brokertest.Try[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return 0
	}
	return len(resp.Brokers)
}

func (c *cluster) dial(id int32) *brokertest.Client { return brokertest.Dial(c.b, c.addresses[id]) }

// stop also frees the disk, which the end of the benchmark would do too late.
func (c *cluster) stop() {
	for _, p := range c.processes {
		if p.Kill(); c.b.Failed() {
			log := p.Stderr()
			fmt.Println(log[max(0, len(log)-16<<10):])
		}
	}
	must(c.b, os.RemoveAll(c.dir))
}
