//go:build integration

package schemas

import (
	"strings"
	"testing"

	"shadowlog/integration/harness"
)

func python(t *testing.T, node *harness.Node, commands ...string) {
	t.Helper()
	args := append([]string{"testdata/serializers.py", node.Kafka, "http://" + node.HTTP}, commands...)
	process, err := harness.Spawn(harness.Path(t, ".tools", "python", "bin", "python"), args...)
	if err != nil {
		t.Fatal(err)
	}
	if code, err := process.Wait(); code != 0 || process.Stdout() != strings.Join(commands, "\n")+"\n" {
		t.Fatalf("%v exited with code %d, error %v:\n%s%s", commands, code, err, process.Stdout(), process.Stderr())
	}
}

func TestPythonSerializersWorkOnAnOriginAndOnItsReplica(t *testing.T) {
	bucket := "file://" + t.TempDir()
	origin := harness.Start(t, "--bucket", bucket)
	for _, topic := range []string{"avro", "protobuf", "json"} {
		origin.Dial().Create(topic, 1, "confluent.key.schema.validation", "true", "confluent.value.schema.validation", "true")
	}
	python(t, origin, "produce", "consume", "inspect", "manage")
	origin.AwaitArchived()
	python(t, harness.Start(t, "--follow", bucket), "consume", "inspect", "replica")
}
