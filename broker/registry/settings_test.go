package registry_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestASubjectsConfigHidesTheDefault(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.refused("GET /config/s", "", 40408)
	c.refused("DELETE /config/s", "", 40401)
	c.refused("PUT /config", `{"compatibility":"SIDEWAYS"}`, 42203, "SIDEWAYS")
	c.refused("PUT /config", `{}`, 42203)
	c.expect("PUT /config", `{"compatibility":"full"}`, `{"compatibility":"FULL"}`)
	c.expect("GET /config/s?defaultToGlobal=true", "", `{"compatibilityLevel":"FULL"}`)
	c.expect("PUT /config/s", `{"compatibility":"NONE"}`, "")
	c.expect("PUT /config/s", `{"normalize":true}`, "")
	c.expect("GET /config/s", "", `{"compatibilityLevel":"NONE","normalize":true}`)
	c.register("s", avro(`"int"`), 1)
	c.register("s", offer("JSON", `{}`), 2)
	c.expect("DELETE /config/s", "", `{"compatibilityLevel":"NONE","normalize":true}`)
	c.refused("POST /subjects/s/versions", avro(`"long"`), 409, "FULL", "type JSON")
	c.expect("DELETE /config", "", `{"compatibilityLevel":"FULL"}`)
	c.expect("GET /config", "", `{"compatibilityLevel":"BACKWARD"}`)
}

func TestReadOnlyModesRefuseChanges(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.register("s", avro(`"int"`), 1)
	c.expect("GET /mode", "", `{"mode":"READWRITE"}`)
	c.refused("GET /mode/s", "", 40409)
	c.refused("PUT /mode", `{"mode":"OFF"}`, 42204, "OFF")
	c.expect("PUT /mode", `{"mode":"READONLY"}`, `{"mode":"READONLY"}`)
	c.expect("GET /mode/s?defaultToGlobal=true", "", `{"mode":"READONLY"}`)
	c.register("s", avro(`"int"`), 1)
	c.refused("POST /subjects/s/versions", avro(`"long"`), 42205, "READONLY")
	c.refused("DELETE /subjects/s", "", 42205, "READONLY")
	c.refused("PUT /config/s", `{"compatibility":"NONE"}`, 42205, "READONLY")
	c.expect("PUT /mode/s", `{"mode":"READWRITE"}`, "")
	c.register("s", avro(`"long"`), 2)
	c.expect("PUT /mode", `{"mode":"READONLY_OVERRIDE"}`, "")
	c.refused("POST /subjects/s/versions", avro(`"double"`), 42205, "READONLY_OVERRIDE")
	c.expect("DELETE /mode/s", "", `{"mode":"READWRITE"}`)
	c.refused("DELETE /mode/s", "", 40401)
	c.expect("DELETE /mode", "", `{"mode":"READONLY_OVERRIDE"}`)
	c.expect("DELETE /mode", "", `{"mode":"READWRITE"}`)
	c.register("s", avro(`"double"`), 3)
}

func TestImportKeepsIDsAndVersions(t *testing.T) {
	t.Parallel()
	c := start(t)
	const post = "POST /subjects/s/versions"
	c.register("old", avro(`"bytes"`), 1)
	c.refused(post, avro(`"int"`, `"id":70`), 42205, "IMPORT")
	c.refused("PUT /mode", `{"mode":"IMPORT"}`, 42205, "force")
	c.expect("PUT /mode?force=true", `{"mode":"IMPORT"}`, "")
	c.refused(post, avro(`"int"`), 42205, "needs an id")
	c.register("s", avro(`"int"`, `"id":70,"version":5`), 70)
	c.register("s", avro(`"int"`, `"id":70,"version":5,"subject":"s"`), 70)
	c.register("s", avro(`"string"`, `"id":9,"version":2`), 9)
	c.register("s", avro(`"boolean"`, `"id":10`), 10)
	c.register("t", avro(`"int"`, `"id":70`), 70)
	c.refused(post, avro(`"long"`, `"id":70`), 42205, "another schema")
	c.refused(post, avro(`"long"`, `"id":71,"version":5`), 42205, "version 5")
	c.expect("GET /subjects/s/versions", "", `[2,5,6]`)
	c.expect("PUT /mode", `{"mode":"READWRITE"}`, "")
	c.register("u", avro(`"long"`), 71)

	c.expect("PUT /mode/last", `{"mode":"IMPORT"}`, "")
	c.register("last", avro(`"float"`, `"id":2147483647,"version":2147483647`), 1<<31-1)
	c.refused("POST /subjects/last/versions", avro(`"double"`, `"id":5`), 42205, "highest version")
	c.refused("POST /subjects/v/versions", avro(`"double"`), 42205, "highest schema ID")
}

// evolution has schemas of one format: wide reads the data of narrow, and narrow not that of wide. Neither reads that
// of alien, or is read by it.
type evolution struct{ kind, narrow, wide, alien string }

func TestEachLevelComparesTheRightVersionsInTheRightDirection(t *testing.T) {
	t.Parallel()
	field := func(kind string) string {
		return `{"type":"record","name":"R","fields":[` + kind + `]}`
	}
	for _, e := range []evolution{
		{
			"AVRO", field(`{"name":"a","type":"int","default":0}`), field(`{"name":"a","type":"long","default":0}`),
			field(`{"name":"a","type":"string","default":""}`),
		},
		{
			"PROTOBUF", `syntax = "proto3"; message R { int32 a = 1; }`, `syntax = "proto3"; message R { int32 a = 1; } message S {}`,
			`syntax = "proto3"; message R { string a = 1; }`,
		},
		{"JSON", `{"type":"integer"}`, `{"type":"number"}`, `{"type":"string"}`},
	} {
		t.Run(e.kind, func(t *testing.T) {
			t.Parallel()
			c := start(t)
			// The level is NONE until the history is there.
			c.expect("PUT /config", `{"compatibility":"NONE"}`, "")
			const backward, forward, full = "BACKWARD BACKWARD_TRANSITIVE ", "FORWARD FORWARD_TRANSITIVE ", "FULL FULL_TRANSITIVE "
			same := strings.Replace(e.narrow, "{", `{"doc":"x",`, 1)
			if e.kind == "PROTOBUF" {
				same = strings.Replace(e.narrow, "}", "int32 b = 2; }", 1)
			}
			for i, test := range []struct {
				history       []string
				next, passing string
			}{
				{[]string{e.narrow}, same, backward + forward + full},
				{[]string{e.narrow}, e.wide, backward},
				{[]string{e.wide}, e.narrow, forward},
				{[]string{e.narrow}, e.alien, ""},
				{[]string{e.alien, e.narrow}, same, "BACKWARD FORWARD FULL "},
				{[]string{e.wide, e.narrow}, same, "BACKWARD FULL " + forward},
			} {
				subject := fmt.Sprint("s", i)
				for _, text := range test.history {
					c.expect("POST /subjects/"+subject+"/versions", offer(e.kind, text), "")
				}
				for level := range strings.FieldsSeq(backward + forward + full + "NONE") {
					c.expect("PUT /config/"+subject, `{"compatibility":"`+level+`"}`, "")
					passes, next := strings.Contains(test.passing+"NONE ", level+" "), offer(e.kind, test.next)
					c.expect("POST /compatibility/subjects/"+subject+"/versions", next, fmt.Sprintf(`{"is_compatible":%t}`, passes))
					if !passes {
						c.refused("POST /subjects/"+subject+"/versions", next, 409, level+":", "version 1")
						continue
					}
					c.expect("POST /subjects/"+subject+"/versions", next, "")
					c.expect("DELETE /subjects/"+subject+"/versions/latest", "", "")
				}
			}
		})
	}
}

func TestCompatibilityIsTestedAgainstOneVersion(t *testing.T) {
	t.Parallel()
	c := start(t)
	const test = "POST /compatibility/subjects/s/versions"
	c.expect(test, avro(`"int"`), `{"is_compatible":true}`)
	c.expect(test+"/latest", avro(`"int"`), `{"is_compatible":true}`)
	c.refused(test+"/latest", avro(`{`), 42201)
	c.refused(test+"/1", avro(`"int"`), 40401)
	c.register("s", avro(`"int"`), 1)
	c.register("s", avro(`"double"`), 2)
	c.expect(test+"/1?verbose=true", avro(`"long"`), `{"is_compatible":true,"messages":[]}`)
	if reply := c.expect(test+"/latest?verbose=true", avro(`"long"`), ""); !strings.Contains(reply, `false,"messages":["BACKWARD: the new schema cannot read the data of version 2`) {
		t.Errorf("got %s", reply)
	}
	c.refused(test+"/3", avro(`"long"`), 40402)
	c.refused(test+"/1", avro(`{`), 42201)
	c.expect("DELETE /subjects/s/versions/2", "", "")
	c.expect(test+"/latest", avro(`"long"`), `{"is_compatible":true}`)
}
