package main

import (
	"encoding/json"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
)

const shouting = "\ufefffunction transform(r) {\r\n  if (r.value.text() === 'bad') throw new Error('no \\x1b[31m' + env.WHAT);\r\n  console.log('saw', r.value);\r\n  r.value = r.value.text().toUpperCase();\r\n  return r;\r\n}\r\n"

func (o operator) comesToShow(want, command string) {
	o.t.Helper()
	brokertest.Eventually(o.t, command+" shows "+want, func() bool { return strings.Contains(o.run(command), want) })
}

func TestADerivedTransformIsDeployedWatchedMendedAndDeleted(t *testing.T) {
	o, file := startOperator(t), transformFile(t, "shout.js", shouting)
	o.run("topic create in")
	if _, err := o.feed("a\nbad\nc\n", "topic produce in"); err != nil {
		t.Fatal(err)
	}
	deploy := "transform deploy shout " + file + " --input in --output out --env WHAT=good"
	o.shows("Nothing was changed", deploy+" --dry-run")
	o.shows("Created the topic out.\nDeployed shout from in to out.", deploy+" --from 1970-01-01T00:00:01Z")
	o.comesToShow("shout stopped javascript in out 2 1 1 0\n"+`shout has stopped at offset 1 of partition 0: rejected: Error: no \u001b[31mgood`, "transform list")
	o.shows("node 0 saw a\n", "transform logs shout")
	o.exits(exitUnhealthy, "cluster status")

	o.exits(exitUsage, "transform resume shout --skip", "1 partition", "add --yes")
	o.shows("Partition 0 goes past offset 1, to 2.", "transform resume shout --skip --yes")
	o.comesToShow("A\nC\n", "topic consume out")
	o.shows("Paused shout.", "transform pause shout")
	o.shows("It is still paused.", deploy)
	o.shows(`"state":"running"`, "transform resume shout --json")
	o.shows("--from counts only with --restart", deploy+" --from start")
	o.exits(exitUsage, deploy+" --restart", "write again", "add --yes")
	o.run(deploy + " --restart --yes --dead-letter dead")
	o.comesToShow("A\nC\nA\nC\n", "topic consume out")
	o.comesToShow("bad\n", "topic consume dead")
	var s transform.Status
	if err := json.Unmarshal([]byte(o.run("transform list --json")), &s); err != nil || s.DeadLetter != "dead" || s.Env[0] != "WHAT" {
		t.Errorf("got %+v, %v", s, err)
	}

	o.exits(exitMissing, "transform delete shuot --yes", `did you mean "shout"`)
	o.exits(exitUsage, "transform delete shout", "add --yes")
	o.shows("Deleted shout.", "transform delete shout --yes")
	o.exits(exitMissing, "transform logs shout", "there is no transform")
}

func TestAnInlineTransformsRejectionCanBeTraced(t *testing.T) {
	o, file := startOperator(t), transformFile(t, "shout.js", shouting)
	o.run("topic create in")
	o.exits(exitUsage, "transform deploy shout "+file, "give --input")
	o.exits(exitUsage, "transform deploy shout "+file+" --input in", "--output", "--inline")
	o.exits(exitUsage, "transform deploy shout "+file+" --input in --inline --dead-letter d", "has no output")
	o.exits(exitUsage, "transform deploy shout "+file+" --input in --output out --from soon", "--from", "not a position")
	o.exits(exitFailed, "transform deploy shout "+transformFile(t, "broken.js", "\nfunction (")+" --input in --inline", "SyntaxError", "2")
	o.shows("Deployed shout inline on in.", "transform deploy shout "+file+" --input in --inline")
	if _, err := o.feed("bad\n", "topic produce in"); err == nil || !strings.Contains(err.Error(), "shadowlog transform logs") {
		t.Errorf("got %v", err)
	}
	o.shows("rejected a batch for partition 0 at record 0", "transform logs shout")
	if _, err := o.feed("fine\n", "topic produce in"); err != nil || o.run("topic consume in") != "FINE\n" {
		t.Errorf("got %v", err)
	}
	o.shows("shout running javascript in (inline) - 2 1 1\n", "transform list")
	o.shows("takes no records", "transform pause shout")
	o.exits(exitUsage, "transform delete shout", "as producers send them")
}
