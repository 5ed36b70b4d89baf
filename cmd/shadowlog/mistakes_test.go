package main

import (
	"encoding/binary"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
)

// inUTF16 is how PowerShell saves text.
func inUTF16(text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		b = binary.LittleEndian.AppendUint16(b, unit)
	}
	return string(b)
}

func TestMistakesNameWhatWasMeantAndHaveTheirExitCodes(t *testing.T) {
	o := startOperator(t)
	o.run("topic create orders")
	for command, phrase := range map[string]string{
		"topci list":                             `did you mean "topic"?`,
		"topics list --json":                     `did you mean "topic"?`,
		"topic lsit":                             `did you mean "list"?`,
		"topic rm orders":                        `did you mean "delete"?`,
		"topic frobnicate":                       "see 'shadowlog topic --help'",
		"completion bsah":                        `did you mean "bash"?`,
		"topic list --borkers x":                 "did you mean --brokers?",
		"topic list -json":                       "did you mean --json?",
		"start --hotsize 1GiB":                   "did you mean --hot-size?",
		"start --purge-after 7":                  "such as 500ms",
		"topic create a --set retension.ms=1d":   `did you mean "retention.ms"?`,
		"topic alter a --unset cleanup_policy":   `did you mean "cleanup.policy"?`,
		"topic create a --set retention.ms=6M":   "write a duration",
		"topic create a --set segment.bytes=1,5": "write a size",
		"topic create a --set retention.ms":      "write name=value",
		"topic create a/b":                       "other than ASCII letters",
		"topic produce orders --key a":           "records get their keys from",
		"topic describe":                         "give one topic's name",
		"topic trim orders":                      "give --before",
	} {
		o.exits(exitUsage, command, phrase)
	}
	o.exits(exitMissing, "topic consume odrers", `did you mean "orders"?`)
	o.exits(exitMissing, "topic produce order", `did you mean "orders"?`)
	o.exits(exitMissing, "node drain 7", "no such node")

	gone, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = gone.Close()
	o.exits(exitUnreachable, "topic list --brokers "+gone.Addr().String())
	o.exits(exitUnreachable, "cluster status --admin "+gone.Addr().String())

	o.node.Dial().Login(auth.Admin).AddUser("bob")
	asBob := " --user bob --password-file " + authtest.File(t, brokertest.PasswordOf("bob"))
	for _, command := range []string{"topic consume orders", "topic create other", "group describe billing", "cluster status", "user list"} {
		o.exits(exitDenied, command+asBob)
		o.exits(exitDenied, command+" --user bob")
	}
}

func TestStatusSaysWhatIsWrong(t *testing.T) {
	c, _ := startWithRecords(t)
	o, at := operator{t, c.Nodes[0]}, " --admin "+c.Nodes[0].Info().HTTP
	o.shows("The cluster is healthy.", "cluster status --wait 30s"+at)
	o.shows("Topics 1, with 1 partition in 3 shards", "cluster status"+at)
	says := func(phrase string) {
		brokertest.Eventually(t, "the status says "+phrase, func() bool {
			out, err := o.feed("", "cluster status"+at)
			return strings.Contains(out, phrase) && exitCodeOf(err) == exitUnhealthy
		})
	}
	c.Crash(2)
	says("WARNING: Node 2 is down.")
	says("WARNING: Shards with a replica that is not in sync: 1, 2, 3. Partitions in them: 1.")
	c.Crash(1)
	says("CRITICAL: Shards without a leader: 1, 2, 3.")
	o.shows("events 1 3 1 without a leader", "topic list --brokers "+c.Nodes[0].Info().Kafka)
	o.shows("the partition has no leader", "topic describe events --brokers "+c.Nodes[0].Info().Kafka)
}

func TestProfileGivesWhatFlagsAndVariablesDoNot(t *testing.T) {
	o, dir := startOperator(t), t.TempDir()
	o.run("topic create orders")
	path := filepath.Join(dir, "profiles.yaml")
	save := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save(filepath.Join(dir, "password"), brokertest.PasswordOf(auth.Admin))
	forgetVariables(t)
	t.Setenv(profilesVariable, path)
	clean := "default:\n  user: nobody\nprod:\n  brokers: [" + o.node.Info().Kafka + "]\n  admin: " + o.node.Info().HTTP + "\n  user: admin\n  password-file: password\n  tls: no\n"
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), inUTF16(clean), clean} {
		save(path, text)
		o.shows("orders", "topic list --profile prod")
		o.shows("active", "node list --profile prod")
	}
	o.shows("orders\n", "__complete topic describe --profile prod or")
	o.exits(exitUsage, "topic list", `profile "default" has no key "brokers"`)
	o.exits(exitUnreachable, "topic list --brokers "+o.node.Info().Kafka, "whether the node needs") // and not with the default's user
	o.exits(exitDenied, "topic list --profile prod --user bob")
	o.exits(exitUsage, "topic list --profile prdo", `did you mean "prod"?`)
	t.Setenv(variableOf("user"), "bob")
	o.shows("orders", "topic list --profile prod")
	t.Setenv(variableOf("profile"), "prod")
	o.exits(exitDenied, "topic list")

	save(path, "prod:\n  broker: somewhere:1\n")
	o.exits(exitUsage, "topic list", "line 2", `did you mean "brokers"?`)
	save(path, "brokers: somewhere:1\n")
	o.exits(exitUsage, "topic list", "line 1", "indented below it")
}
