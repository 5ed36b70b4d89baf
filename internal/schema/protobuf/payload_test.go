package protobuf

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"shadowlog/internal/schema"
)

func randomValue(r *rand.Rand, f protoreflect.FieldDescriptor, depth int) protoreflect.Value {
	n := int64(r.Uint64()) >> r.IntN(64)
	switch f.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(n > 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(f.Enum().Values().Get(r.IntN(f.Enum().Values().Len())).Number())
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return protoreflect.ValueOf(int32(n))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return protoreflect.ValueOf(uint32(n))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOf(uint64(n))
	case protoreflect.FloatKind:
		return protoreflect.ValueOf(r.Float32())
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(r.NormFloat64())
	case protoreflect.StringKind:
		return protoreflect.ValueOf(fmt.Sprint("é \"", n))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf(protowire.AppendVarint(nil, uint64(n)))
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return protoreflect.ValueOfMessage(randomMessage(r, f.Message(), depth+1))
	}
	return protoreflect.ValueOf(n)
}

func randomMessage(r *rand.Rand, desc protoreflect.MessageDescriptor, depth int) *dynamicpb.Message {
	m := dynamicpb.NewMessage(desc)
	for _, f := range all(desc.Fields()) {
		switch {
		case !isRequired(f) && (depth > 3 || r.IntN(3) == 0):
		case f.IsMap():
			for range r.IntN(3) {
				m.Mutable(f).Map().Set(randomValue(r, f.MapKey(), depth).MapKey(), randomValue(r, f.MapValue(), depth))
			}
		case f.IsList():
			for range r.IntN(3) {
				m.Mutable(f).List().Append(randomValue(r, f, depth))
			}
		default:
			m.Set(f, randomValue(r, f, depth))
		}
	}
	return m
}

func TestPayloadsAgreeWithTheLibrary(t *testing.T) {
	const seed = 1
	r := rand.New(rand.NewPCG(seed, 0))
	for _, name := range samples {
		s := parse(t, sample(t, name))
		desc := s.file.Messages().Get(0)
		for i := range 200 {
			must := func(data []byte, err error) []byte {
				t.Helper()
				if err != nil {
					t.Fatalf("%s, seed %d, round %d: %v", name, seed, i, err)
				}
				return data
			}
			want, got := randomMessage(r, desc, 0), dynamicpb.NewMessage(desc)
			payload := must(proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{0}, want))
			must(nil, proto.Unmarshal(must(s.FromJSON(nil, must(s.ToJSON(nil, payload))))[1:], got))
			if !proto.Equal(got, want) {
				t.Fatalf("%s, seed %d, round %d:\ngot  %v\nwant %v", name, seed, i, got, want)
			}
			if payload[r.IntN(len(payload))] ^= 1 << r.IntN(8); payload[0] == 0 && s.Check(payload) == nil {
				must(nil, proto.Unmarshal(payload[1:], got))
			}
		}
	}
}

func TestIndexesNameTheMessage(t *testing.T) {
	s := parse(t, sample(t, "proto3"))
	for payload, want := range map[string]string{
		"\x00": "shop.Order", "\x02\x00": "shop.Order", "\x02\x02": "shop.Other", "\x04\x00\x02": "shop.Order.Line", "\x04\x02\x00": "shop.Other.Order",
		"": "", "\x01": "", "\x02": "", "\x02\x01": "", "\x02\x06": "", "\x04\x00\x00": "", "\xfe\xff\xff\xff\x0f\x00\x02\x00": "",
	} {
		if got, err := s.Name([]byte(payload)), s.Check([]byte(payload)); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v, want %q", payload, got, err, want)
		}
	}
	wantError(t, parse(t, p3).Check([]byte{0}), "name no message")
}

func nest(levels int, wrap func([]byte) []byte) string {
	var data []byte
	for range levels {
		data = wrap(data)
	}
	return string(data)
}

func TestCheckGivesTheReason(t *testing.T) {
	parent := func(inner []byte) []byte { return protowire.AppendBytes([]byte("\xfa\xff\xff\xff\x0f"), inner) }
	for name, cases := range map[string][][2]string{
		"proto3": {
			{"\x48\x63", ""},                 // An open enum.
			{"\x55abcd\x5a\x02\x01\x00", ""}, // Packed or not, whatever the schema says.
			{nest(schema.MaxDepth-1, parent), ""},
			{nest(schema.MaxDepth, parent), "nests deeper"},
			{"\x78\x01", "at Order: shop.Order has no field 15"},
			{"\x00\x00", "tag"},
			{"\x0e", "tag"},
			{"\x82\x80\x80\x80\x10\x00", "tag"},
			{"\x0a\x00", "at Order.id: the wire type"},
			{"\x08\x80", "cut short"},
			{"\x08" + strings.Repeat("\xff", 9) + "\x02", "64 bits"},
			{"\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "runs past"},
			{"\x2a\x03\x0a\x01\xff", "at Order.lines.sku: a string is not UTF-8"},
			{"\x22\x03\x0a\x01\xff", "at Order.labels.key"},
			{"\x52\x03abc", "runs past"},
			{"\x0c", "group"},
		},
		"proto2": {
			{"\x08\x01\x12\x01\xff", ""},                          // Any bytes in a string.
			{"\x08\x01\xb2\x06\x01x\xb3\x06\x08\x01\xb4\x06", ""}, // Extensions that are not declared.
			{"", "at Order.id: the required field is missing"},
			{"\x08\x01\x52\x00", "at Order.before.ok: the required"},
			{"\x08\x01\x4b\x4c", "at Order.line.count: the required"},
			{"\x08\x01\x4b\x08\x01", "group"},
			{"\x08\x01\x4b\x08\x01\x5c", "group"},
			{"\x08\x01\x30\x03", "closed"},
			{"\x08\x01\x42\x02\x01\x00", "closed"},
			{"\x08\x01\xa2\x06\x00", "at Order.priority: the wire type"},
			{strings.Repeat("\xb3\x06", 1<<19), "nests deeper"},
		},
		"editions": {
			{"\x08\x01\x1a\x01\xff\x23\x08\x01\x24", ""},
			{"\x08\x01\x12\x01\xff", "not UTF-8"},
			{"", "required"},
		},
	} {
		s := parse(t, sample(t, name))
		for _, c := range cases {
			if err := s.Check([]byte("\x00" + c[0])); c[1] != "" {
				wantError(t, err, c[1])
			} else if err != nil {
				t.Errorf("%s, %q: %v", name, c[0], err)
			}
		}
	}
}

func TestJSONEncoding(t *testing.T) {
	s := parse(t, p3+`import "google/protobuf/timestamp.proto"; import "google/protobuf/any.proto";
		message M { int64 big_id = 1; google.protobuf.Timestamp at = 2; google.protobuf.Any any = 3; }`)
	const text, payload = `{"bigId":"1","at":"1970-01-01T00:00:02Z","any":{"@type":"/M","bigId":"3"}}`, "\x00\x08\x01\x12\x02\x08\x02\x1a\x08\x0a\x02/M\x12\x02\x08\x03"
	if got, err := s.ToJSON([]byte(">"), []byte(payload)); string(got) != ">"+text {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := s.FromJSON([]byte(">"), []byte(text)); string(got) != ">"+payload {
		t.Errorf("got %q, %v", got, err)
	}
	_, err := s.FromJSON(nil, []byte(`{"nope":1}`))
	wantError(t, err, "unknown field")
	_, err = s.FromJSON(nil, []byte(strings.Repeat(`{"any":`, 100_000)))
	wantError(t, err, "recursion")
	_, err = s.ToJSON(nil, []byte("\x00"+nest(1000, func(inner []byte) []byte {
		return protowire.AppendBytes([]byte{0x1a}, protowire.AppendBytes([]byte("\x0a\x02/M\x12"), inner))
	})))
	wantError(t, err, "Any nests deeper")
	_, err = parse(t, sample(t, "proto2")).FromJSON(nil, []byte(`{"id":1,"state":7}`))
	wantError(t, err, "closed")
}

func kibibyte(t testing.TB) (*parsed, []byte) {
	t.Helper()
	s := parse(t, sample(t, "proto3"))
	lines := repeat(12, `,{"sku":"SKU-%08d","title":"Stainless steel water bottle, 750 ml, blue","cents":1999,"tax":0.19}`)
	payload, err := s.FromJSON(nil, []byte(`{"id":1125899906842624,"customerName":"Zoë Example <zoe@example.com>","state":"SENT",
		"labels":{"channel":"web","region":"eu-west-1","campaign":"winter-sale"},"cash":{"currencyCode":"EUR","units":240},
		"weights":[1,2,3,4,5,6,7,8],"parent":{"id":1},"lines":[`+lines[1:]+`]}`))
	if err != nil {
		t.Fatal(err)
	}
	return s, payload
}

func TestCheckDoesNotAllocate(t *testing.T) {
	s, payload := kibibyte(t)
	old, oldPayload := parse(t, sample(t, "proto2")), []byte("\x00\x08\x01\x30\x02\x4b\x08\x01\x4c\xb2\x06\x01x")
	n := testing.AllocsPerRun(100, func() {
		if s.Check(payload) != nil || old.Check(oldPayload) != nil {
			t.Fatal("a good payload is refused")
		}
	})
	if n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCheck(b *testing.B) {
	s, payload := kibibyte(b)
	b.SetBytes(int64(len(payload)))
	b.ReportAllocs()
	for b.Loop() {
		if err := s.Check(payload); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzCheck(f *testing.F) {
	s, payload := kibibyte(f)
	schemas := []*parsed{s, parse(f, sample(f, "proto2")), parse(f, sample(f, "editions"))}
	f.Add(payload)
	f.Add([]byte("\x00\x08\x01\x30\x02\x4b\x08\x01\x4c\xb3\x06\x08\x01\xb4\x06"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, s := range schemas {
			if s.Check(payload) != nil {
				continue
			}
			m, body, _ := s.split(payload)
			if err := (proto.UnmarshalOptions{Resolver: s.types}).Unmarshal(body, dynamicpb.NewMessage(m.desc)); err != nil {
				t.Fatal(err)
			}
		}
	})
}
