package avro

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	hamba "github.com/hamba/avro/v2"
)

var everything = record("shop.Order",
	member("id", "'long'"), member("count", "'int'"), member("paid", "'boolean'"), member("weight", "'float'"), member("total", "'double'"),
	member("customer", "'string'"), member("token", "'bytes'"), member("hash", fixed("Hash", "4")), member("state", enum("State", "['NEW','SENT']")),
	member("note", "['null','string']"), member("labels", mapOf("'string'")),
	member("lines", array(record("Line", member("sku", "'string'"), member("title", "'string'"), member("cents", "'long'"), member("tax", "'double'")))),
	member("parent", "['null','Order']"))

type order struct {
	ID       int64             `avro:"id"`
	Count    int32             `avro:"count"`
	Paid     bool              `avro:"paid"`
	Weight   float32           `avro:"weight"`
	Total    float64           `avro:"total"`
	Customer string            `avro:"customer"`
	Token    []byte            `avro:"token"`
	Hash     [4]byte           `avro:"hash"`
	State    string            `avro:"state"`
	Note     *string           `avro:"note"`
	Labels   map[string]string `avro:"labels"`
	Lines    []line            `avro:"lines"`
	Parent   *order            `avro:"parent"`
}

type line struct {
	SKU   string  `avro:"sku"`
	Title string  `avro:"title"`
	Cents int64   `avro:"cents"`
	Tax   float64 `avro:"tax"`
}

func randomOrder(r *rand.Rand) *order {
	text := func() string {
		var b strings.Builder
		for range r.IntN(12) {
			b.WriteRune([]rune("ab \"\\\n\x00é€😀")[r.IntN(10)])
		}
		return b.String()
	}
	o := &order{
		ID: int64(r.Uint64()) >> r.IntN(64), Count: int32(r.Uint32()) >> r.IntN(32), Paid: r.IntN(2) == 0, Weight: r.Float32() * 1e20,
		Total: r.NormFloat64(), Customer: text(), Token: binary.AppendUvarint(nil, r.Uint64()), State: []string{"NEW", "SENT"}[r.IntN(2)],
		Labels: map[string]string{},
	}
	binary.LittleEndian.PutUint32(o.Hash[:], r.Uint32())
	for range r.IntN(6) {
		o.Labels[text()] = text()
		o.Lines = append(o.Lines, line{text(), text(), r.Int64(), r.ExpFloat64() * 1e-9})
	}
	if r.IntN(2) == 0 {
		o.Note, o.Parent = new(text()), randomOrder(r)
	}
	return o
}

func hambaSchema(t testing.TB) hamba.Schema {
	t.Helper()
	s, err := hamba.ParseWithCache(parse(t, everything).Text(), "", &hamba.SchemaCache{})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPayloadsAgreeWithAnotherLibrary(t *testing.T) {
	const seed = 1
	r, ours, theirs := rand.New(rand.NewPCG(seed, 0)), parse(t, everything), hambaSchema(t)
	apis := []hamba.API{hamba.Config{BlockLength: 2}.Freeze(), hamba.Config{DisableBlockSizeHeader: true}.Freeze()}
	for i := range 400 {
		must := func(data []byte, err error) []byte {
			t.Helper()
			if err != nil {
				t.Fatalf("seed %d, round %d: %v", seed, i, err)
			}
			return data
		}
		payload := must(apis[i%2].Marshal(theirs, randomOrder(r)))
		text := must(ours.ToJSON(nil, payload))
		var want, got order
		var seen struct{ ID int64 }
		must(nil, hamba.Unmarshal(theirs, payload, &want))
		must(nil, hamba.Unmarshal(theirs, must(ours.FromJSON(nil, text)), &got))
		must(nil, json.Unmarshal(text, &seen))
		if !reflect.DeepEqual(got, want) || seen.ID != want.ID {
			t.Fatalf("seed %d, round %d: %s\ngot  %+v\nwant %+v", seed, i, text, got, want)
		}
		if ours.Check(payload[:r.IntN(len(payload))]) == nil {
			t.Fatalf("seed %d, round %d: a part of a payload passes", seed, i)
		}
		if payload[r.IntN(len(payload))] ^= 1 << r.IntN(8); ours.Check(payload) == nil {
			must(nil, hamba.Unmarshal(theirs, payload, &order{}))
		}
	}
}

func TestJSONEncoding(t *testing.T) {
	for _, c := range [][3]string{
		{"'null'", "", "null"},
		{"'long'", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "-9223372036854775808"},
		{"'float'", "\xcd\xcc\xcc\x3d", "0.1"},
		{"'float'", "\x00\x00\x80\xff", "'-Infinity'"},
		{"'bytes'", "\x00a\x9b\xff", `'\u0000a\u009bÿ'`},
		{array("'bytes'"), "\x02\x02a\x00", "['a']"},
		{array("'null'"), "\x04\x00", "[null,null]"},
		{mapOf("'boolean'"), "\x02\x02k\x01\x00", "{'k':true}"},
		{"['null','string']", "\x00", "null"},
		{"['null','string']", "\x02\x02a", "{'string':'a'}"},
		{"['null',{'type':'int','logicalType':'date'}]", "\x02\x02", "{'int':1}"},
		{"['null'," + record("n.R", intA) + "]", "\x02\x03", "{'n.R':{'a':-2}}"},
	} {
		s := parse(t, c[0])
		if got, err := s.ToJSON([]byte(">"), []byte(c[1])); err != nil || string(got) != ">"+q(c[2]) {
			t.Errorf("%s: got %s, %v, want %s", c[0], got, err, c[2])
		}
		if got, err := s.FromJSON([]byte(">"), []byte(q(c[2]))); err != nil || string(got) != ">"+c[1] {
			t.Errorf("%s: got %q, %v, want %q", c[0], got, err, c[1])
		}
	}
}

func TestFromJSONFillsInDefaults(t *testing.T) {
	s := parse(t, record("R", member("u", "['null','string'],'default':'x'"), member("n", "'long','default':9007199254740993"),
		member("r", record("S", member("i", "'int','default':1"), member("j", "['int','null']"))+",'default':{'j':2}")))
	payload, err := s.FromJSON(nil, []byte("{}"))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := s.ToJSON(nil, payload); string(got) != q("{'u':{'string':'x'},'n':9007199254740993,'r':{'i':1,'j':{'int':2}}}") {
		t.Errorf("got %s, %v", got, err)
	}
	for _, c := range [][2]string{
		{"{'u':'x'}", "at u: a union"},
		{"{'u':{'int':1}}", "no branch 'int'"},
		{"{'r':{}}", "at r.j: the field is missing"},
		{"{'n':'1'}", "at n: long needs a number, not a string"},
		{"{'x':1}", "has no field 'x'"},
		{"{} {}", "text follows"},
		{strings.Repeat("[", 1<<20), "nests too deep"},
	} {
		_, err := s.FromJSON(nil, []byte(q(c[0])))
		wantError(t, err, c[1])
	}
}

func TestBadPayloadsAreRefusedWithTheReason(t *testing.T) {
	const huge = "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"
	for _, c := range [][3]string{
		{"'int'", "", "ends early"},
		{"'int'", "\x80", "ends early"},
		{"'int'", "\x00\x00", "bytes follow"},
		{"'int'", "\x80\x80\x80\x80\x10", "more than 32 bits"},
		{"'int'", "\x80\x80\x80\x80\x80\x00", "more than 32 bits"},
		{"'long'", strings.Repeat("\xff", 9) + "\x02", "more than 64 bits"},
		{"'boolean'", "\x02", "neither 0 nor 1"},
		{"'double'", "1234567", "ends early"},
		{"'string'", "\x02\xff", "not UTF-8"},
		{"'string'", "\x01", "a length"},
		{"'string'", huge, "a length"},
		{enum("E", "['A']"), "\x02", "no symbol"},
		{"['null','int']", "\x04", "no branch"},
		{"['null','int']", "\x01", "no branch"},
		{array("'int'"), "\x02\x00", "ends early"},
		{array("'int'"), "\x01\x04\x00\x00", "block"},
		{array("'int'"), "\x01" + huge, "a length"},
		{array("'null'"), huge + "\x00", "claims more"},
		{array("'null'"), "\xff" + huge[1:] + "\x00\x00", "claims more"},
		{array(array("'null'")), "\x80\x01" + strings.Repeat("\x80\x10\x00", 64) + "\x00", "claims more"},
		{mapOf("'null'"), "\x02\x02\xff\x00", "not UTF-8"},
		{record("R", member("l", array(record("S", member("b", "'boolean'"))))), "\x04\x00\x07\x00", "at l[1].b: a boolean"},
		{record("R", member("r", "'R'")), "", "nests deeper"},
		{linkedList("'null'"), strings.Repeat("\x02", 1<<20), "next.….next"},
		{doubling(60, ""), "", "claims more"},
	} {
		s := parse(t, c[0])
		wantError(t, s.Check([]byte(c[1])), c[2])
		_, err := s.ToJSON(nil, []byte(c[1]))
		wantError(t, err, c[2])
	}
}

func TestConversionsDoNotExpandWithoutBound(t *testing.T) {
	long := strings.Repeat("x", 500_000)
	_, err := parse(t, array(record("R", member(long, "'null'")))).ToJSON(nil, []byte("\x80\x10\x00"))
	wantError(t, err, "its JSON is longer")
	_, err = parse(t, array(record("R", member("s", "'string','default':'"+long+"'")))).FromJSON(nil, []byte("["+strings.Repeat("{},", 5000)+"{}]"))
	wantError(t, err, "expand")
	_, err = parse(t, doubling(40, ",'default':{}")).FromJSON(nil, []byte("{}"))
	wantError(t, err, "claims more")
}

func kibibyte(t testing.TB) []byte {
	t.Helper()
	o := order{ID: 1 << 50, Customer: "Zoë Example <zoe@example.com>", Token: make([]byte, 32), State: "SENT", Note: new("Leave it at the door")}
	o.Labels = map[string]string{"channel": "web", "region": "eu-west-1", "campaign": "winter-sale"}
	for i := range 14 {
		o.Lines = append(o.Lines, line{fmt.Sprintf("SKU-%08d", i), "Stainless steel water bottle, 750 ml, blue", 1999, 0.19})
	}
	payload, err := hamba.Marshal(hambaSchema(t), o)
	if err != nil {
		t.Fatal(err)
	}
	return payload
}

func TestCheckDoesNotAllocate(t *testing.T) {
	s, payload := parse(t, everything), kibibyte(t)
	var err error
	if n := testing.AllocsPerRun(100, func() { err = s.Check(payload) }); n != 0 || err != nil {
		t.Errorf("%v allocations, error %v", n, err)
	}
}

func BenchmarkCheck(b *testing.B) {
	s, payload := parse(b, everything), kibibyte(b)
	b.SetBytes(int64(len(payload)))
	b.ReportAllocs()
	for b.Loop() {
		if err := s.Check(payload); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzCheck(f *testing.F) {
	s := parse(f, everything)
	f.Add(kibibyte(f))
	f.Add(make([]byte, 25))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if s.Check(payload) != nil {
			return
		}
		text, err := s.ToJSON(nil, payload)
		if err != nil || !json.Valid(text) {
			t.Fatalf("%s: %v", text, err)
		}
		back, err := s.FromJSON(nil, text)
		if err != nil {
			wantError(t, err, "is there twice") // A map may repeat a key on the wire.
			return
		}
		if again, err := s.ToJSON(nil, back); !bytes.Equal(again, text) {
			t.Fatalf("%s became %s: %v", text, again, err)
		}
	})
}
