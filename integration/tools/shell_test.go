//go:build integration

package tools

import (
	"encoding/json"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// classes are what Kafka's scripts run, such as kafka-topics.sh.
var classes = map[string]string{
	"acls":                "AclCommand",
	"topics":              "TopicCommand",
	"configs":             "ConfigCommand",
	"consumer-groups":     "consumer.group.ConsumerGroupCommand",
	"get-offsets":         "GetOffsetShell",
	"delete-records":      "DeleteRecordsCommand",
	"reassign-partitions": "reassign.ReassignPartitionsCommand",
	"transactions":        "TransactionsCommand",
	"console-consumer":    "consumer.ConsoleConsumer",
	"log-dirs":            "LogDirsCommand",
	"metadata-quorum":     "MetadataQuorumCommand",
}

// shell runs tools against a cluster, in one JVM. See integration/java/Tools.java.
type shell struct {
	t       *testing.T
	cluster *harness.Cluster
	conn    net.Conn
	answers *json.Decoder
}

func startShell(t *testing.T, c *harness.Cluster) shell {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	apache.Compile(t, "Tools").Start(t, port)
	_ = listener.SetDeadline(time.Now().Add(probe.Patience))
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return shell{t, c, conn, json.NewDecoder(conn)}
}

// result is what a tool printed, with one space for each run of blanks.
type result struct {
	t       *testing.T
	command string
	Code    int
	Output  string
}

var blanks = regexp.MustCompile(`[ \t]+`)

// try runs a command such as "topics --list". More arguments follow it as they are.
func (s shell) try(command string, more ...string) result {
	s.t.Helper()
	words, r := strings.Fields(command), result{t: s.t, command: command}
	call := append([]string{"org.apache.kafka.tools." + classes[words[0]], "--bootstrap-server", s.cluster.Nodes[0].Kafka}, words[1:]...)
	_ = s.conn.SetDeadline(time.Now().Add(probe.Patience))
	if err := json.NewEncoder(s.conn).Encode(append(call, more...)); err != nil {
		s.t.Fatalf("%s: %v", command, err)
	}
	if err := s.answers.Decode(&r); err != nil {
		s.t.Fatalf("%s: %v", command, err)
	}
	r.Output = blanks.ReplaceAllString(r.Output, " ")
	s.t.Logf("%s %s: exit code %d\n%s", command, strings.Join(more, " "), r.Code, r.Output)
	return r
}

// run is for a command that must succeed. Some tools print a failure and exit with 0.
func (s shell) run(command string, more ...string) result {
	s.t.Helper()
	r := s.try(command, more...)
	if r.Code != 0 || strings.Contains(r.Output, "Exception") {
		s.t.Fatalf("%s failed", command)
	}
	return r
}

// refused is for a command that must fail.
func (s shell) refused(command string) result {
	s.t.Helper()
	r := s.try(command)
	if r.Code == 0 {
		s.t.Errorf("%s exited with code 0", command)
	}
	return r
}

// await repeats a command until it prints the pattern, for a change that takes effect after its reply.
func (s shell) await(pattern, command string, more ...string) (r result) {
	s.t.Helper()
	probe.Await(s.t, command+" prints "+pattern, func() bool {
		r = s.run(command, more...)
		return r.matches(pattern)
	})
	return r
}

func (r result) matches(pattern string) bool {
	return regexp.MustCompile("(?m)" + pattern).MatchString(r.Output)
}

// has takes regular expressions, in which ^ and $ are the ends of a line.
func (r result) has(patterns ...string) result {
	r.t.Helper()
	for _, pattern := range patterns {
		if !r.matches(pattern) {
			r.t.Errorf("%s did not print %s", r.command, pattern)
		}
	}
	return r
}

func (r result) lacks(pattern string) {
	r.t.Helper()
	if r.matches(pattern) {
		r.t.Errorf("%s printed %s", r.command, pattern)
	}
}
