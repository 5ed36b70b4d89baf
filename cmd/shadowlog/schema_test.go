package main

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/auth"
	"shadowlog/internal/schema"
)

const (
	avroUser  = `{"type":"record","name":"User","fields":[{"name":"name","type":"string"}%s]}`
	protoCoin = "syntax = \"proto3\";\nmessage Coin {\n  int32 cents = 1;\n}\n"
	protoSale = `syntax = "proto3"; import "coin.proto"; message Sale { Coin price = 1; }`
)

func schemaFileOf(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSchemaIsRegisteredCheckedListedAndDeleted(t *testing.T) {
	o := startOperator(t)
	first := schemaFileOf(t, "user.avsc", fmt.Sprintf(avroUser, ""))
	second := schemaFileOf(t, "user.avsc", fmt.Sprintf(avroUser, `,{"name":"age","type":"int","default":0}`))
	breaking := schemaFileOf(t, "user.avsc", fmt.Sprintf(avroUser, `,{"name":"city","type":"string"}`))
	o.shows("as version 1, with ID 1", "schema register users "+first)
	o.shows("is compatible", "schema check users "+second)
	o.shows(`{"subject":"users","version":2,"id":2,"schemaType":"AVRO"}`, "schema register users --json "+second)
	o.shows("as version 1, with ID 1", "schema register users "+first)
	o.run("schema register users2 " + first)
	o.exits(exitFailed, "schema register users "+breaking, "city")
	if out, err := o.feed("", "schema check users --version 1 "+breaking); exitCodeOf(err) != exitUnhealthy || !strings.Contains(out, "city") {
		t.Errorf("got %q, %v", out, err)
	}
	o.shows("SUBJECT VERSION ID TYPE\nusers 2 2 AVRO\nusers2 1 1 AVRO\n", "schema list")
	o.shows(`"age"`, "schema get users")
	o.shows(`{"subject":"users","version":1,"id":1,"schemaType":"AVRO","schema":`, "schema get users --version 1 --json")

	o.exits(exitUsage, "schema delete users", "2 versions", "add --yes")
	o.shows("Nothing was changed", "schema delete users --permanent --dry-run")
	o.shows("Soft-deleted version 2", "schema delete users --version 2 --yes")
	o.exits(exitMissing, "schema get users --version 2")
	o.shows(`"age"`, "schema get --id 2")
	if got := o.run("schema list users --deleted"); got != "SUBJECT VERSION ID TYPE\nusers 1 1 AVRO\nusers 2 2 AVRO (deleted)\n" {
		t.Errorf("got %q", got)
	}
	o.shows("Permanently deleted version 2", "schema delete users --version 2 --permanent --yes")
	o.exits(exitMissing, "schema get --id 2")
	o.run("schema delete users --permanent --yes")
	o.exits(exitMissing, "schema list users --deleted")
	o.exits(exitMissing, "schema delete users --yes")
}

func TestSchemaSettingsAndImport(t *testing.T) {
	o := startOperator(t)
	file := schemaFileOf(t, "a.json", `{"type":"string"}`)
	o.shows("BACKWARD\n", "schema compatibility a")
	o.shows("FULL_TRANSITIVE\n", "schema compatibility a --set full-transitive")
	o.shows(`{"compatibilityLevel":"NONE"}`, "schema compatibility --set NONE --json")
	o.shows("NONE\n", "schema compatibility a --unset")
	o.shows("NONE\n", "schema compatibility a --unset")
	o.shows("BACKWARD\n", "schema compatibility --unset")

	o.run("schema register a " + file)
	o.exits(exitFailed, "schema register b --id 70 "+file, "IMPORT")
	o.exits(exitFailed, "schema mode --set import", "--force")
	o.shows("IMPORT\n", "schema mode --set import --force")
	o.run("schema register b --id 70 --version 5 " + file)
	o.shows("b 5 70 JSON\n", "schema list")
	o.shows("READWRITE\n", "schema mode --unset")
}

func TestSchemaFilesAndSubjectsOfAnyLook(t *testing.T) {
	o := startOperator(t)
	windows, wide := "\ufeff"+strings.ReplaceAll(protoCoin, "\n", "\r\n"), []byte{}
	for _, r := range windows {
		wide = binary.LittleEndian.AppendUint16(wide, uint16(r))
	}
	for _, text := range []string{protoCoin, windows, string(wide), "// A coin.\r" + strings.ReplaceAll(protoCoin, "\n", "\r")} {
		o.shows("as version 1, with ID 1", "schema register coin", schemaFileOf(t, "COIN.PROTO", text))
	}
	for _, subject := range []string{"a/b", "..", "a/../b?c=d#e", "50% of é", "x:1", "turned\u202e"} {
		if _, err := o.feed(protoCoin, "schema register --type protobuf", subject, "-"); err != nil {
			t.Fatalf("%q: %v", subject, err)
		}
		o.shows(printable(subject)+" 1 1 PROTOBUF\n", "schema list", subject)
		o.run("schema register sale --reference", "coin.proto="+subject+":latest", schemaFileOf(t, "sale.proto", protoSale))
		o.run("schema delete sale --permanent --yes")
		o.run("schema delete --yes", subject)
	}
	var shown strings.Builder
	if err := writeSchemaText(&shown, "a\n\x1b[2J\n", true); err != nil || shown.String() != "a\n\\u001b[2J\n" {
		t.Errorf("a terminal gets %q, %v", shown.String(), err)
	}
}

func TestSchemaMistakesAreExplained(t *testing.T) {
	o := startOperator(t)
	o.exits(exitUsage, "schema register a b.txt", "--type")
	o.exits(exitUsage, "schema register a "+filepath.Join(t.TempDir(), "absent.avsc"), "absent.avsc")
	o.exits(exitUsage, "schema register a b.avsc --reference b", "name=subject:version")
	o.exits(exitUsage, "schema delete a --version 0", "from 1")
	o.exits(exitUsage, "schema get a --id 1", "either")
	o.exits(exitUsage, "schema compatibility --set backwards", `"backward"`)
	o.exits(exitFailed, "schema register a "+schemaFileOf(t, "a.json", fmt.Sprintf(avroUser, "")), "--type avro")
	o.exits(exitFailed, "schema register a "+schemaFileOf(t, "a.json", "\"\xff\""), "not UTF-8")
	o.exits(exitFailed, "schema register a "+schemaFileOf(t, "a.json", strings.Repeat(" ", 3*schema.MaxText)), "larger than")
	t.Setenv(passwordVariable, "a guess")
	o.exits(exitDenied, "schema list", "password")
}

// produceFramed makes the topic "mixed", and returns how it prints with nothing decoded.
func produceFramed(o operator) (raw string) {
	o.run("topic create mixed --partitions 1")
	o.run("schema register user", schemaFileOf(o.t, "user.avsc", fmt.Sprintf(avroUser, "")))
	o.run("schema register coin", schemaFileOf(o.t, "coin.proto", protoCoin))
	o.run("schema register sale --reference coin.proto=coin:1", schemaFileOf(o.t, "sale.proto", protoSale))
	o.run("schema register list", schemaFileOf(o.t, "list.json", `{"type":"array"}`))
	framed := func(id int32, payload string) []byte { return append(schema.AppendHeader(nil, id), payload...) }
	records := []*kgo.Record{
		{Key: framed(1, "\x06Ada"), Value: framed(3, "\x00\x0a\x03\x08\x96\x01")},
		{Value: framed(4, "[9007199254740993]")}, {Value: framed(1, "\x7fcut")}, {Value: framed(99, "unknown")}, {Value: framed(99, "again")},
	}
	if err := o.client(kgo.DefaultProduceTopic("mixed")).ProduceSync(o.t.Context(), records...).FirstErr(); err != nil {
		o.t.Fatal(err)
	}
	return o.run("topic consume mixed --raw")
}

func TestConsumeDecodesWhatHasASchemaAndStillCopiesBytes(t *testing.T) {
	o := startOperator(t)
	raw := produceFramed(o)
	want := `{"name":"Ada"}|{"price":{"cents":150}}` + "\n|[9007199254740993]\n|\x00\x00\x00\x00\x01\x7fcut\n|\x00\x00\x00\x00cunknown\n|\x00\x00\x00\x00cagain\n"
	if got := o.run("topic consume mixed --key-separator |"); got != want || strings.Contains(raw, "price") {
		t.Errorf("got %q, and raw %q", got, raw)
	}
	lines := o.run("topic consume mixed --json")
	if !strings.Contains(lines, `"decoded_value":{"schema_id":3,"type":"PROTOBUF","json":{"price":{"cents":150}}}`) {
		t.Errorf("got %s", lines)
	}
	o.run("topic create copy --partitions 1")
	o.write(lines, "copy --json")
	if got, want := o.run("topic consume copy --raw --key-separator |"), o.run("topic consume mixed --raw --key-separator |"); got != want {
		t.Errorf("the copy has %q, want %q", got, want)
	}
}

func TestConsumeAsksOnlyAnAddressThatGoesWithItsCredentials(t *testing.T) {
	o := startOperator(t)
	raw := produceFramed(o)
	var requests atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer other.Close()
	printsRaw := func(flags, note string, asked int32) {
		t.Helper()
		got, rest, _ := strings.Cut(o.run("topic consume mixed "+flags), "\n")
		if n := requests.Swap(0); !strings.Contains(got, note) || rest != raw || n != asked {
			t.Errorf("%q: got %q and %q, after %d requests", flags, got, rest, n)
		}
	}
	printsRaw("--admin "+other.URL, "not a node's HTTP listener", 1)
	t.Setenv(variableOf("admin"), "")
	printsRaw("", "give --admin", 0)

	t.Setenv(variableOf("brokers"), "")
	t.Setenv(profilesVariable, schemaFileOf(t, "profiles.yaml", fmt.Sprintf("default: {brokers: %q, admin: %q, user: %s}", o.node.Info().Kafka, o.node.Info().HTTP, auth.Admin)))
	o.shows(`"cents":150`, "topic consume mixed")
	printsRaw("--admin "+other.URL, "default profile", 0)
}
