//go:build integration

package clients

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// program runs to its end, and returns what it printed.
type program func(t *testing.T, args ...string) string

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	process, err := harness.Spawn(name, args...)
	if err != nil {
		t.Fatalf("%v: run scripts/install-tools.sh", err)
	}
	if code, err := process.Wait(); code != 0 {
		t.Fatalf("%s %q exited with code %d, error %v:\n%s", name, args, code, err, process.Stderr())
	}
	return process.Stdout()
}

func python(t *testing.T, file string) program {
	interpreter := harness.Path(t, ".tools", "python", "bin", "python")
	return func(t *testing.T, args ...string) string {
		return run(t, interpreter, append([]string{"testdata/" + file}, args...)...)
	}
}

func kafkaJS(t *testing.T, args ...string) string {
	return run(t, "node", append([]string{"testdata/kafkajs.js", harness.Path(t, ".tools", "kafkajs", "node_modules", "kafkajs")}, args...)...)
}

func javaProgram(t *testing.T) program {
	compiled := apache.Compile(t, "Client")
	return func(t *testing.T, args ...string) string { return compiled.Run(t, args...) }
}

func (at place) list() string { return strings.Join(at.brokers, ",") }

func parse(t *testing.T, listing string) (records []record) {
	for line := range strings.Lines(listing) {
		var r record
		if _, err := fmt.Sscan(line, &r.partition, &r.offset, &r.line); err != nil {
			t.Fatalf("the consumer printed %q", line)
		}
		records = append(records, r)
	}
	return records
}

// script takes the commands in the package comment.
type script struct {
	run      program
	protocol string
}

func (s script) produce(t *testing.T, at place, lines []string) {
	s.run(t, "produce", at.list(), at.topic, probe.File(t, lines...))
}

func (s script) transact(t *testing.T, at place, aborted, committed []string, group string) {
	s.run(t, "transact", at.list(), at.topic, probe.File(t, aborted...), probe.File(t, committed...), group)
}

func (s script) consume(t *testing.T, at place, group string, count int) []record {
	return parse(t, s.run(t, "consume", at.list(), at.topic, group, strconv.Itoa(count), s.protocol))
}

type kcat struct{}

func (kcat) run(t *testing.T, at place, args ...string) string {
	// -F keeps the developer's own kcat.conf out.
	return run(t, "kcat", append([]string{"-F", os.DevNull, "-q", "-b", at.list()}, args...)...)
}

// produce uses a transaction. kcat cannot put offsets in one, or be asked to abort it.
func (k kcat) produce(t *testing.T, at place, lines []string) {
	k.run(t, at, "-P", "-t", at.topic, "-K:", "-X", "transactional.id="+at.topic, "-l", probe.File(t, lines...))
}

func (k kcat) consume(t *testing.T, at place, group string, count int) []record {
	return parse(t, k.run(t, at, "-G", group, "-X", "auto.offset.reset=earliest", "-c", strconv.Itoa(count), "-f", `%p %o %k:%s\n`, at.topic))
}
