//go:build integration

package recovery

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

var (
	// A block of commands, and what the page says that they print.
	block    = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")
	cloudURL = regexp.MustCompile(`^(s3|gs|azblob)://`)
	heading  = regexp.MustCompile(`(?m)^[A-Z][A-Za-z]+(?: [A-Za-z]+)*  `)
)

// world is where a runbook is run. Buckets are folders, each start is on a new machine, and --admin is the last one.
type world struct {
	t       *testing.T
	buckets string
	// origin is the node that takes writes, and orders what its topic of that name holds.
	origin, last *harness.Node
	orders       []string
}

func (w *world) url(word string) string {
	return cloudURL.ReplaceAllString(word, "file://"+w.buckets+"/$1/")
}

func (w *world) start(args ...string) *harness.Node {
	// A node that is promoted starts again, and must keep its addresses.
	ports := harness.FreePorts(w.t, 3)
	return harness.Start(w.t, append(args, "--archive-interval", "100ms", "--follow-interval", "50ms", "--hot-size", "4MiB",
		"--listen", "127.0.0.1:"+ports[0], "--http-listen", "127.0.0.1:"+ports[1], "--rpc-listen", "127.0.0.1:"+ports[2])...)
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, buckets: t.TempDir()}
	eu := w.start("--bucket", w.url("s3://eu-bucket/prod"))
	eu.Dial().Create(orders, 1)
	eu.Dial().Produce(orders, 0, "from the EU")
	eu.Stop()
	w.origin = w.start("--bucket", w.url("s3://my-bucket/prod"))
	for _, topic := range []string{orders, "logs-web", "audit"} {
		w.origin.Dial().Create(topic, 1)
	}
	w.takesWrites(w.origin)
	p := probe.New(t, []string{w.origin.Kafka})
	defer p.Close()
	p.Commit("billing", orders, probe.Offsets{0: 1})
	w.origin.AwaitArchived()
	return w
}

func (w *world) serves(node *harness.Node, topic string, want ...string) {
	w.t.Helper()
	brokertest.Eventually(w.t, fmt.Sprintf("%s holds %q", topic, want), func() bool {
		client := node.Dial()
		defer func() { _ = client.Close() }()
		got, err := client.TryReadAll(topic, 0)
		return err == nil && slices.Equal(got, want)
	})
}

// takesWrites makes a node the origin, and checks that the one before is fenced.
func (w *world) takesWrites(node *harness.Node) {
	w.t.Helper()
	w.serves(node, orders, w.orders...)
	w.orders = append(w.orders, fmt.Sprint("order ", len(w.orders)))
	node.Dial().Produce(orders, 0, w.orders[len(w.orders)-1])
	if node.AwaitArchived(); node == w.origin {
		return
	}
	if code, err := w.origin.Wait(); code != 1 || !strings.Contains(w.origin.Stderr(), "has taken this cluster over") {
		w.t.Fatalf("the old origin exited with %d, %v", code, err)
	}
	p := probe.New(w.t, []string{node.Kafka})
	defer p.Close()
	if w.origin = node; p.Committed("billing", orders)[0] != 1 {
		w.t.Fatal("the group has lost its place")
	}
}

// run runs one command, checks its effect, and returns what it printed.
func (w *world) run(line string) string {
	w.t.Log(line)
	args := strings.Fields(strings.ReplaceAll(line, "'", ""))[1:]
	for i := range args {
		args[i] = w.url(args[i])
	}
	if args[0] == "start" {
		w.last = w.start(args[1:]...)
		if w.serves(w.last, orders, w.orders...); strings.Contains(line, "--bucket s3://my-bucket/prod ") {
			w.takesWrites(w.last)
		}
		return w.last.Stdout()
	}
	if args[0] == "topic" || args[0] == "replica" {
		args = append(args, "--admin", w.last.HTTP)
	}
	if args[1] == "unfollow" || args[1] == "promote" {
		args = append(args, "--yes") // as the reader would answer
	}
	p, err := harness.Spawn(harness.Binary(w.t), args...)
	if err != nil {
		w.t.Fatal(err)
	}
	if code, err := p.Wait(); code != 0 {
		w.t.Fatalf("it exited with %d, %v: %s%s", code, err, p.Stdout(), p.Stderr())
	}
	prints := func(pattern string) {
		if !regexp.MustCompile(pattern).MatchString(p.Stdout()) {
			w.t.Fatalf("it printed\n%s\nwant %s", p.Stdout(), pattern)
		}
	}
	switch args[0] + " " + args[1] {
	case "topic follow":
		w.serves(w.last, args[slices.Index(args, "--as")+1], "from the EU")
	case "topic unfollow":
		if len(w.last.Dial().Partitions(args[2])) > 0 {
			w.t.Fatal("the topic is still there")
		}
	case "topic restore":
		w.serves(w.last, args[slices.Index(args, "--as")+1], w.orders...)
	case "replica status":
		prints(`my-bucket/prod +\w+ +\d +(active|idle) +[\d.]+s +\d+ +\S+ ago`)
	case "replica offsets":
		prints(`billing +orders +0 +1 +1 `)
	case "replica promote":
		prints(`(?s)looks alive.*It takes writes`)
		w.takesWrites(w.last)
	case "restore plan":
		prints(fmt.Sprintf(`(?s)Groups +1 .*orders +1 +%d `, len(w.orders)))
	case "bucket copy":
		prints(`^The copy has \d topics? as of`)
	case "bucket verify":
		prints(`^Sound`)
	default:
		w.t.Fatal("nothing checks this command")
	}
	return p.Stdout()
}

func TestRunbooks(t *testing.T) {
	for _, name := range []string{"replicas.md", "recovery.md"} {
		t.Run(name, func(t *testing.T) {
			page, err := os.ReadFile(harness.Path(t, "docs", name))
			blocks := block.FindAllStringSubmatch(string(page), -1)
			if err != nil || len(blocks) == 0 {
				t.Fatalf("it has %d blocks of commands: %v", len(blocks), err)
			}
			w := newWorld(t)
			for _, b := range blocks {
				printed := ""
				for line := range strings.Lines(b[1]) {
					line, _, _ = strings.Cut(line, "#")
					printed += w.run(strings.TrimSpace(line))
				}
				for _, label := range heading.FindAllString(b[2], -1) {
					if !strings.Contains(printed, label) {
						t.Errorf("the page shows %q, and the commands printed\n%s", label, printed)
					}
				}
			}
		})
	}
}
