package registry_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

func TestSchemasAreFoundByIDByVersionAndByText(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.expect("GET /subjects", "", `[]`)
	c.register("a-value", `{"schema":"\"int\""}`, 1)
	c.register("a-value", avro(` "int" `), 1)
	c.register("a-value", avro(`"long"`), 2)
	c.register("a-value", avro(`"int"`), 1)
	c.register("b", avro(`"long"`), 2)
	c.register("c", offer("JSON", `{ "type": "string" }`), 3)

	first, second := `{"subject":"a-value","version":1,"id":1,"schema":"\"int\""}`, `{"subject":"a-value","version":2,"id":2,"schema":"\"long\""}`
	for request, want := range map[string]string{
		"/schemas/ids/1?subject=a-value&fetchMaxId=false": `{"schema":"\"int\""}`,
		"/schemas/ids/1?fetchMaxId=true":                  `{"schema":"\"int\"","maxId":3}`,
		"/schemas/ids/3":                                  `{"schemaType":"JSON","schema":"{\"type\":\"string\"}"}`,
		"/schemas/ids/3/schema":                           `{"type":"string"}`,
		"/schemas/ids/2/subjects":                         `["a-value","b"]`,
		"/schemas/ids/2/versions?offset=1":                `[{"subject":"b","version":1}]`,
		"/schemas/types":                                  `["JSON","PROTOBUF","AVRO"]`,
		"/schemas?subjectPrefix=a":                        "[" + first + "," + second + "]",
		"/schemas?latestOnly=true&limit=1":                "[" + second + "]",
		"/schemas?offset=9":                               `[]`,
		"/contexts":                                       `["."]`,
		"/subjects?offset=0&limit=-1&deleted=False":       `["a-value","b","c"]`,
		"/subjects?subjectPrefix=:*:":                     `["a-value","b","c"]`,
		"/subjects?offset=1&limit=1":                      `["b"]`,
		"/subjects/a-value/versions":                      `[1,2]`,
		"/subjects/:.:a-value/versions/1":                 first,
		"/subjects/a-value/versions/latest":               second,
		"/subjects/a-value/versions/-1":                   second,
		"/subjects/a-value/versions/1/schema":             `"int"`,
		"/subjects/a-value/versions/1/referencedby":       `[]`,
	} {
		c.expect("GET "+request, "", want)
	}
	c.expect("POST /subjects/a-value", avro(`"int"`), first)
	c.refused("POST /subjects/b", avro(`"int"`), 40403)
	c.refused("POST /subjects/none", avro(`"int"`), 40401)
	for request, code := range map[string]int{
		"/schemas/ids/4": 40403, "/schemas/ids/x": 40403, "/schemas/ids/4294967297": 40403, "/schemas/ids/4/versions": 40403,
		"/subjects/none/versions": 40401, "/subjects/none/versions/latest": 40401, "/subjects/b/versions/2": 40402,
		"/subjects/b/versions/0": 42202, "/subjects/b/versions/first": 42202, "/subjects/b/versions/2/referencedby": 40402,
	} {
		c.refused("GET "+request, "", code)
	}
}

func TestSubjectsMayHaveOddCharacters(t *testing.T) {
	t.Parallel()
	c := start(t)
	for _, subject := range []string{"google/type/date.proto", "a//b/../c/", "100% ?#&+", "<script>\"", "主题", "x/versions/1", "a:b", strings.Repeat("x", 512)} {
		c.register(url.PathEscape(subject), avro(`"int"`), 1)
		c.expect("GET /subjects?subjectPrefix="+url.QueryEscape(subject), "", "["+quote(subject)+"]")
		c.expect("DELETE /subjects/"+url.PathEscape(subject), "", `[1]`)
	}
	for _, subject := range []string{"a\nb", "\xff", strings.Repeat("x", 513), ":.other:a", ":.:"} {
		c.refused("POST /subjects/"+url.PathEscape(subject)+"/versions", avro(`"int"`), 42208)
	}
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	c := start(t)
	const post = "POST /subjects/a/versions"
	c.refused(post, `{`, 400, "not JSON")
	c.refused(post, `[]`, 400, "array")
	c.refused(post, `{"schema":{"type":"int"}}`, 400, "schema", "object")
	c.refused(post, `{}`, 42201, "empty")
	c.refused(post, offer("XML", "<a/>"), 42201, "XML")
	c.refused(post, avro(`"nothing"`), 42201, "nothing")
	c.refused(post, offer("PROTOBUF", "message {"), 42201)
	c.refused(post, offer("JSON", `{"type":7}`), 42201)
	c.refused(post, avro(`"int"`, `"schemaTagsToAdd":[{}]`), 422, "schemaTagsToAdd")
	c.refused(post, avro(`"int"`, `"metadata":7`), 42201, "metadata")
	c.refused(post, avro(`"int"`, `"version":2`), 42201, "next version")
	c.refused(post, avro(`"int"`+strings.Repeat(" ", 1<<20)), 42209, "1048576")
	c.refused(post, avro(`"int"`, `"metadata":{"a":"`+strings.Repeat("x", 64<<10)+`"}`), 42209, "65536")
	c.refused("GET /schemas/ids/1?format=resolved", "", 422, "format=resolved")
	c.refused("GET /schemas?ruleType=ENCRYPT", "", 422, "ruleType")
	c.refused("GET /subjects?deleted=perhaps", "", 400, "deleted")
	c.refused("GET /subjects?offset=-1", "", 400, "offset")
	c.refused("PUT /config", `{"compatibility":"FULL","compatibilityGroup":"major"}`, 422, "compatibilityGroup")
	c.refused("PUT /config/a", `{"alias":"b"}`, 422, "alias")
	c.expect("GET /subjects?deleted=true", "", `[]`)
	c.expect("GET /config", "", `{"compatibilityLevel":"BACKWARD"}`)

	if status, _, _ := c.send(post, avro(`"int"`), "Content-Type", "application/x-www-form-urlencoded"); status != http.StatusUnsupportedMediaType {
		t.Errorf("a form gave %d", status)
	}
	if status, reply, _ := c.send(post, strings.Repeat(" ", 3<<20+1), "Expect", "100-continue"); status != http.StatusRequestEntityTooLarge {
		t.Errorf("a long body gave %d %s", status, reply)
	}
	for accept, want := range map[string]string{"*/*": "application/vnd.schemaregistry.v1+json", "application/json": "application/json"} {
		status, _, header := c.send(post, avro(`"int"`, `"references":null,"unheardOf":null`), "Accept", accept, "Content-Type", "application/json; charset=utf-8")
		if status != http.StatusOK || header.Get("Content-Type") != want {
			t.Errorf("%s gave %d %v", accept, status, header)
		}
	}
}

func TestDeletesAreSoftAndThenPermanentAndNoIDIsGivenTwice(t *testing.T) {
	t.Parallel()
	c := start(t)
	one, two := avro(record("R")), avro(record("R", "a"))
	c.register("s", one, 1)
	c.register("s", two, 2)
	c.register("other", one, 1)
	c.expect("PUT /config/s", `{"compatibility":"FULL"}`, "")
	c.refused("DELETE /subjects/s/versions/2?permanent=true", "", 40407)
	c.expect("DELETE /subjects/s/versions/latest", "", `2`)
	c.refused("DELETE /subjects/s/versions/2", "", 40406)
	c.refused("GET /subjects/s/versions/2", "", 40402)
	c.refused("POST /subjects/s", two, 40403)
	c.expect("POST /subjects/s?deleted=true", two, "")
	c.expect("GET /subjects/s/versions/2?deleted=true", "", "")
	c.expect("GET /schemas/ids/2", "", "")
	c.expect("GET /schemas/ids/2/subjects", "", `[]`)
	c.expect("GET /schemas/ids/2/subjects?deleted=true", "", `["s"]`)
	c.register("s", two, 2)
	c.expect("GET /subjects/s/versions", "", `[1,3]`)
	c.expect("GET /subjects/s/versions?deleted=true", "", `[1,2,3]`)
	c.expect("GET /subjects/s/versions?deletedOnly=true", "", `[2]`)
	c.expect("DELETE /subjects/s/versions/2?permanent=true", "", `2`)
	c.expect("GET /schemas/ids/2", "", "")

	c.refused("DELETE /subjects/s?permanent=true", "", 40405)
	c.expect("DELETE /subjects/s", "", `[1,3]`)
	c.refused("DELETE /subjects/s", "", 40404)
	c.refused("GET /subjects/s/versions", "", 40401)
	c.expect("GET /subjects", "", `["other"]`)
	c.expect("GET /subjects?deleted=true", "", `["other","s"]`)
	c.expect("GET /subjects?deletedOnly=true", "", `["s"]`)
	c.expect("DELETE /subjects/s?permanent=true", "", `[1,3]`)
	c.refused("DELETE /subjects/s?permanent=true", "", 40401)
	c.refused("GET /config/s", "", 40408)
	c.refused("GET /schemas/ids/2", "", 40403)
	c.expect("GET /schemas/ids/1", "", "")
	c.register("s", avro(`"string"`), 3)
}

func TestReferencesResolveAndKeepTheirTargetsAlive(t *testing.T) {
	t.Parallel()
	c := start(t)
	outer := avro(holder("Outer", "Inner"), refersTo("Inner", "inner", 1))
	c.refused("POST /subjects/outer/versions", outer, 42201, `"inner"`, "does not exist")
	c.register("inner", avro(record("Inner")), 1)
	c.register("outer", avro(holder("Outer", "Inner"), refersTo("Inner", "inner", -1)), 2)
	c.register("inner", avro(record("Inner", "a")), 3)
	c.register("outer", outer, 2)
	c.register("outer", avro(holder("Outer", "Inner"), refersTo("Inner", "inner", 2)), 4)
	if reply := c.expect("GET /schemas/ids/2", "", ""); !strings.Contains(reply, refersTo("Inner", "inner", 1)) {
		t.Errorf("got %s", reply)
	}
	c.refused("POST /subjects/json/versions", offer("JSON", `{"$ref":"a"}`, refersTo("a", "inner", 1)), 42201, "AVRO")
	c.expect("GET /subjects/inner/versions/1/referencedby", "", `[2]`)

	c.refused("DELETE /subjects/inner", "", 42206)
	c.refused("DELETE /subjects/inner/versions/1", "", 42206)
	c.expect("DELETE /subjects/outer", "", `[1,2]`)
	c.expect("GET /subjects/inner/versions/1/referencedby", "", `[]`)
	c.expect("DELETE /subjects/inner", "", `[1,2]`)
	c.refused("POST /subjects/outer/versions", outer, 42201, "deleted")
	c.refused("DELETE /subjects/inner?permanent=true", "", 42206)
	c.expect("DELETE /subjects/outer?permanent=true", "", `[1,2]`)
	c.expect("DELETE /subjects/inner?permanent=true", "", `[1,2]`)

	// The same text and reference now mean something else.
	c.register("inner", avro(record("Other")), 5)
	c.refused("POST /subjects/outer/versions", outer, 42201, "Inner")
}

func TestReferencesAreBounded(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.register("0", offer("JSON", `{}`), 1)
	link := func(to int) string {
		return offer("JSON", fmt.Sprintf(`{"$ref":"%d.json"}`, to), refersTo(fmt.Sprint(to, ".json"), fmt.Sprint(to), 1))
	}
	for i := range 32 {
		c.register(fmt.Sprint(i+1), link(i), int32(i+2))
	}
	c.refused("POST /subjects/deep/versions", link(32), 42201, "32 deep")

	list := func(count int, subject func(int) string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(`{"name":"r%d","subject":%q,"version":1}`, i, subject(i))
		}
		return offer("JSON", `{}`, `"references":[`+strings.Join(items, ",")+"]")
	}
	c.refused("POST /subjects/wide/versions", list(201, func(int) string { return "0" }), 42201, "200")
	for i := range 5 {
		c.register(fmt.Sprint("long", i), offer("JSON", `{"title":"`+strings.Repeat("x", 900<<10+i)+`"}`), int32(34+i))
	}
	c.refused("POST /subjects/long/versions", list(5, func(i int) string { return fmt.Sprint("long", i) }), 42209, "4194304")
}

func TestReferencesFetchNoURLAndNoFile(t *testing.T) {
	t.Parallel()
	c := start(t)
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte(`{"type":"string"}`))
	}))
	defer server.Close()
	file := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	jsonFile := file("a.json", `{"type":"string"}`)
	for _, body := range []string{
		offer("JSON", `{"$ref":"`+server.URL+`/a.json"}`),
		offer("JSON", `{"$id":"`+server.URL+`/b.json","$ref":"a.json"}`),
		offer("JSON", `{"$ref":"file://`+jsonFile+`"}`),
		offer("JSON", `{"$ref":"`+jsonFile+`"}`),
		offer("JSON", `{"$ref":"a.json"}`, refersTo("a.json", server.URL, 1)),
		offer("PROTOBUF", `syntax = "proto3"; import "`+file("a.proto", `syntax = "proto3"; message A {}`)+`"; message B { A a = 1; }`),
		offer("PROTOBUF", `syntax = "proto3"; import "`+server.URL+`/a.proto"; message B {}`),
		avro(holder("B", "A"), refersTo("A", file("a.avsc", record("A")), 1)),
	} {
		c.refused("POST /subjects/s/versions", body, 42201)
	}
	c.send("POST /subjects/meta/versions", offer("JSON", `{"$schema":"`+server.URL+`/meta"}`))

	// A URL may still be a reference's name.
	id := c.get("POST /subjects/inner/versions", offer("JSON", `{"type":"integer"}`)).ID
	c.register("s", offer("JSON", `{"$ref":"`+server.URL+`/a.json"}`, refersTo(server.URL+"/a.json", "inner", 1)), id+1)
	if requests.Load() != 0 {
		t.Errorf("the server had %d requests", requests.Load())
	}
}

func TestNormalizeIgnoresOrder(t *testing.T) {
	t.Parallel()
	c := start(t)
	one, other := offer("JSON", `{"type":"string","minLength":1,"title":"a"}`), offer("JSON", `{"title":"a","type":"string","minLength":1}`)
	c.expect("POST /subjects/s/versions?normalize=true", one, `{"id":1}`)
	c.expect("POST /subjects/s/versions?normalize=True", other, `{"id":1}`)
	c.refused("POST /subjects/s", other, 40403)
	c.expect("POST /subjects/s?normalize=true", other, "")
	c.expect("PUT /config/s", `{"normalize":true}`, `{"normalize":true}`)
	c.register("s", other, 1)
	c.register("plain", other, 2)
}

func TestProtobufGoesInAndOutAsADescriptor(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.register("s", offer("PROTOBUF", `syntax = "proto3"; package shop; message Order { int64 id = 1; }`), 1)
	serialized := c.get("GET /schemas/ids/1?format=serialized", "").Schema
	var file descriptorpb.FileDescriptorProto
	if raw, err := base64.StdEncoding.DecodeString(serialized); err != nil || proto.Unmarshal(raw, &file) != nil || file.GetMessageType()[0].GetName() != "Order" {
		t.Fatalf("got %q", serialized)
	}
	c.register("s", offer("PROTOBUF", serialized), 1)
	if got := c.get("GET /subjects/s/versions/1?format=serialized", "").Schema; got != serialized {
		t.Errorf("the version is %q", got)
	}
	if got := c.expect("GET /schemas/ids/1/schema", "", ""); !strings.Contains(got, "message Order") {
		t.Errorf("the text is %q", got)
	}
}

func TestMetadataAndRulesAreKeptAndInherited(t *testing.T) {
	t.Parallel()
	c := start(t)
	const rules = `"ruleSet":{"domainRules":[{"name":"hide"}]}`
	c.register("s", avro(`"int"`, `"metadata":{"properties":{"major":"1","a":"b"}}`, rules), 1)
	c.register("s", avro(`"int"`, `"metadata":{ "properties":{"a":"b","major":"1"}}`), 1)
	c.register("s", avro(`"int"`), 1)
	c.register("s", avro(`"long"`, `"metadata":{"properties":{"major":"2"}}`), 2)
	c.expect("GET /schemas/ids/2", "", `{"schema":"\"long\"","metadata":{"properties":{"major":"2"}},`+rules+`}`)
	if got := c.get("GET /subjects/s/metadata?key=major&value=1", ""); got.Version != 1 {
		t.Errorf("got %+v", got)
	}
	c.refused("GET /subjects/s/metadata?key=major&value=3", "", 40403)
}
