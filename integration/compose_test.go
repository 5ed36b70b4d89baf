//go:build integration

package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/remote/remotetest"
)

// service is part of what `docker compose config` prints.
type service struct {
	Entrypoint, Command []string
	Environment         map[string]string
	Restart             string
	DependsOn           map[string]struct{ Condition string } `json:"depends_on"`
	Healthcheck         struct{ Test []string }
	Volumes             []struct{ Target string }
	Ports               []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}

	disk    string
	process *harness.Process
}

// composition stands in for a Docker engine. It runs each service as a process, with other addresses and paths.
type composition struct {
	t        *testing.T
	Services map[string]*service
	// ports gives the loopback port for each "service:port".
	ports map[string]string
	spare []string
}

func readComposition(t *testing.T) *composition {
	c := &composition{t: t, ports: map[string]string{}, spare: harness.FreePorts(t, 32)}
	config := run(t, tool(t, "docker-compose", "docker-compose"), "-f", harness.Path(t, "docker-compose.yml"), "config", "--format", "json")
	if err := json.Unmarshal([]byte(config), c); err != nil {
		t.Fatal(err)
	}
	for _, s := range c.Services {
		s.disk = t.TempDir()
	}
	return c
}

func (c *composition) port(name, port string) string {
	key := name + ":" + port
	if c.ports[key] == "" {
		c.ports[key], c.spare = c.spare[0], c.spare[1:]
	}
	return c.ports[key]
}

// published is where a port of the host leads, or empty.
func (c *composition) published(name, port string) string {
	for _, p := range c.Services[name].Ports {
		if p.HostIP == "127.0.0.1" && p.Published == port {
			return "127.0.0.1:" + c.port(name, fmt.Sprint(p.Target))
		}
	}
	return ""
}

var (
	// SeaweedFS writes a gRPC port after a dot.
	hostAndPort = regexp.MustCompile(`([\w.-]+):(\d+)(?:\.(\d+))?`)
	portFlag    = regexp.MustCompile(`^(-(\w+)\.port(?:\.grpc)?=)(\d+)$`)
)

// local maps the addresses and paths in one of a service's arguments.
func (c *composition) local(name, arg string) string {
	flag, value, _ := strings.Cut(arg, "=")
	if found := portFlag.FindStringSubmatch(arg); found != nil {
		port := c.port(name, found[3])
		removeSocketLater(c.t, found[2], port)
		return found[1] + port
	}
	switch {
	case value == name || value == "0.0.0.0":
		return flag + "=127.0.0.1"
	case strings.HasPrefix(value, "/"):
		for _, volume := range c.Services[name].Volumes {
			if rest, inside := strings.CutPrefix(value, volume.Target); inside {
				return flag + "=" + c.Services[name].disk + rest
			}
		}
		c.t.Fatalf("%s keeps %s outside its volumes", name, value)
	}
	return hostAndPort.ReplaceAllStringFunc(strings.ReplaceAll(arg, "$$", "$"), func(address string) string {
		found := hostAndPort.FindStringSubmatch(address)
		host := found[1]
		if flag == "--advertise" && host == "127.0.0.1" {
			published := c.published(name, found[2])
			if published == "" {
				c.t.Fatalf("%s advertises %s, and does not publish it on the host's loopback", name, address)
			}
			return published
		}
		if host == "0.0.0.0" || host == "127.0.0.1" {
			host = name
		} else if c.Services[host] == nil {
			c.t.Fatalf("%s uses %s, which is not a service", name, address)
		}
		if address = "127.0.0.1:" + c.port(host, found[2]); found[3] != "" {
			address += "." + c.port(host, found[3])
		}
		return address
	})
}

func (c *composition) spawn(name string, command []string) *harness.Process {
	var args []string
	for _, arg := range command[1:] {
		args = append(args, c.local(name, arg))
	}
	for variable, value := range c.Services[name].Environment {
		c.t.Setenv(variable, value)
	}
	program := command[0]
	if program == imageEntrypoint {
		program = harness.Binary(c.t)
	}
	p, err := harness.Spawn(program, args...)
	if err != nil {
		c.t.Fatalf("%s: %v: %s", name, err, installAdvice)
	}
	return p
}

const imageEntrypoint = "/shadowlog"

func (c *composition) start(name string) {
	s := c.Services[name]
	if s.Entrypoint == nil {
		s.Entrypoint = []string{imageEntrypoint}
	}
	p := c.spawn(name, slices.Concat(s.Entrypoint, s.Command))
	s.process = p
	c.t.Cleanup(func() {
		if p.Kill(); c.t.Failed() {
			c.t.Logf("output of %s:\n%s%s", name, p.Stdout(), p.Stderr())
		}
	})
}

func succeeds(p *harness.Process) bool {
	code, _ := p.Wait()
	return code == 0
}

func (c *composition) meets(name, condition string) bool {
	switch s := c.Services[name]; {
	case s.process == nil:
		return false
	case condition == "service_completed_successfully":
		return s.process.Exited() && succeeds(s.process)
	case condition == "service_healthy":
		return succeeds(c.spawn(name, s.Healthcheck.Test[1:]))
	}
	return true
}

// up follows depends_on and the restart policies, until every service with a health check passes it.
func (c *composition) up() {
	for deadline, done := time.Now().Add(2*harness.Patience), false; !done; time.Sleep(200 * time.Millisecond) {
		if done = true; time.Now().After(deadline) {
			c.t.Fatal("the services did not become healthy")
		}
		for _, name := range slices.Sorted(maps.Keys(c.Services)) {
			s := c.Services[name]
			due := s.process == nil
			for other, needs := range s.DependsOn {
				due = due && c.meets(other, needs.Condition)
			}
			if s.process != nil && s.process.Exited() && s.Restart != "" && !succeeds(s.process) {
				c.t.Logf("%s is restarted after: %s", name, s.process.Stderr())
				due = true
			}
			if due {
				c.start(name)
			}
			done = done && (s.Healthcheck.Test == nil || c.meets(name, "service_healthy"))
		}
	}
}

func TestComposeFileRunsThreeRacksAndAReadReplica(t *testing.T) {
	remotetest.IsolateAWS(t)
	t.Setenv("PATH", filepath.Dir(tool(t, "seaweedfs", "weed"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("TMPDIR", t.TempDir()) // `weed shell` keeps a history there
	c := readComposition(t)
	c.up()

	origin, replica := c.published("node-1", "19091"), brokertest.Dial(t, c.published("replica", "9092"))
	client := brokertest.Dial(t, origin)
	brokertest.Eventually(t, "the nodes are in three racks", func() bool {
		racks := map[string]bool{}
		for _, b := range brokertest.Ask[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{Version: 12}).Brokers {
			racks[*cmp.Or(b.Rack, new(""))] = true
		}
		return len(racks) == 3 && !racks[""]
	})
	for address, want := range map[string]string{origin: c.published("node-2", "19092"), c.local("node-1", "node-1:9092"): c.local("node-1", "node-2:9092")} {
		b := brokertest.Ask[*kmsg.MetadataResponse](brokertest.Dial(t, address), &kmsg.MetadataRequest{Version: 12}).Brokers[1]
		if got := fmt.Sprint(b.Host, ":", b.Port); got != want {
			t.Errorf("a client of %s is told that node 2 is at %s, want %s", address, got, want)
		}
	}
	l := startLoad(t, eager, 4, gentle, origin)
	l.await(250)
	l.finish()
	for _, route := range client.Partitions(loadTopic) {
		if len(route.Replicas) != 3 {
			t.Errorf("partition %d has replicas %v, want three", route.Partition, route.Replicas)
		}
		brokertest.Eventually(t, "the read replica has every record", func() bool {
			return replica.ListOffset(loadTopic, route.Partition, latestOffset).Offset == l.sent.Load()
		})
		l.checkPartition("read replica", replica, route.Partition)
	}
	if !succeeds(c.spawn("bucket", slices.Concat(c.Services["bucket"].Entrypoint, c.Services["bucket"].Command))) {
		t.Error("a second `up` fails, now that the bucket exists")
	}
}
