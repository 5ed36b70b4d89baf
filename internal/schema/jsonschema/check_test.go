package jsonschema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCheckSaysWhereAndWhichKeyword(t *testing.T) {
	for _, c := range [][3]string{
		{`{'properties':{'a/b':{'items':{'type':'null'}}}}`, `{'x':[1,{}],'a/b':[null,'secret']}`,
			`the value at "/a~1b/1" fails type (schema "#/properties/a~1b/items")`},
		{`{'required':['a','b']}`, `{'a':'secret'}`, `at "" fails required "b"`},
		{`{'additionalProperties':false}`, `{'a':'secret'}`, `at "/a" fails additionalProperties`},
		{`{'propertyNames':{'maxLength':1}}`, `{'a':1,'bb':'secret'}`, `at "/bb" fails propertyNames`},
		{`{'dependencies':{'a':['b']}}`, `{'a':'secret'}`, `fails required "b" (schema "#/dependencies/a")`},
		{`{'enum':['a']}`, `'secret'`, "fails enum"},
		{`{'pattern':'^a'}`, `'secret'`, "fails pattern"},
		{`{'pattern':'^\\u00e9\\\\u0041$'}`, `'é\\u0041'`, ""},
		{`{'format':'date'}`, `'secret'`, "fails format"},
		{`{` + draft2020 + `,'format':'date'}`, `'secret'`, ""},
		{`{'maxLength':1}`, `'\ud83d\ude00'`, ""},
		{`{'const':{'a':'\n','b':[100]}}`, `{'b':[1.00e2],'\u0061':'\u000a'}`, ""},
		{`{'uniqueItems':true}`, `[{'a':1,'b':2},0,{'b':2.0,'a':1}]`, "fails uniqueItems"},
		{`{'type':'integer'}`, `1.5e1`, ""},
		{`{'type':'integer'}`, `15e-1`, "fails type"},
		{`{'maximum':9007199254740992}`, `9007199254740993`, "fails maximum"},
		{`{'exclusiveMinimum':0}`, `-0.0`, "fails exclusiveMinimum"},
		{`{'exclusiveMinimum':0}`, `1e-999`, ""},
		{`{'multipleOf':0.01}`, `19.99`, ""},
		{`{'multipleOf':0.01}`, `19.991`, "fails multipleOf"},
		{`{'multipleOf':1024}`, `1e999`, ""},
		{`{'multipleOf':3}`, `1e999`, "fails multipleOf"},
		{`{'$ref':'#/definitions/a','const':1,'definitions':{'a':{}}}`, `2`, ""},
		{`{` + draft2019 + `,'$ref':'#/$defs/a','const':1,'$defs':{'a':{}}}`, `2`, "fails const"},

		{`{}`, ``, "ends too soon"},
		{`{}`, `{} 'secret'`, "more follows"},
		{`{}`, "1\x00", "more follows"},
		{`{}`, "'secret\xff'", "not UTF-8"},
		{`{}`, `[{'secret':1,'s\u0065cret':2}]`, "duplicate key"},
		{`{}`, `[1,]`, "expected a value"},
		{`{}`, `1e999999999999999999999`, "exponent"},
		{`{}`, strings.Repeat("[", 1<<20), "nests more than"},
		{`{'items':{'$ref':'#'}}`, strings.Repeat("[", 100) + strings.Repeat("]", 100), ""},
		{`{'allOf':[{'items':{'$ref':'#'}},{'items':{'$ref':'#'}}]}`, strings.Repeat("[", 90) + strings.Repeat("]", 90), "too many steps"},
		{`{'not':{'$ref':'#/definitions/a'},'definitions':{'a':{'items':{'$ref':'#/definitions/a'},'contains':{'$ref':'#/definitions/a'}}}}`,
			strings.Repeat("[", 90) + "1" + strings.Repeat("]", 90), "too many steps"},
		{`{'pattern':'(a|b|ab){1000}c'}`, `'` + strings.Repeat("a", 1<<20) + `'`, "too many steps"},
		{`{'pattern':'^.{1,1000}$'}`, `'` + strings.Repeat("a", 1000) + `'`, ""},
		{`{'uniqueItems':true}`, `[` + repeat(100_000, strconv.Itoa) + `]`, ""},
		{`{'additionalProperties':{'type':'null'}}`, `{` + repeat(50_000, func(i int) string { return fmt.Sprintf(`'%d':null`, i) }) + `}`, ""},
	} {
		err := mustParse(t, c[0]).Check([]byte(doubled(c[1])))
		wantError(t, c[0]+" "+c[1], err, c[2])
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error quotes the payload: %v", err)
		}
	}
}

func TestJSONGoesThroughUnchangedButForLayout(t *testing.T) {
	s := mustParse(t, `{'type':'array'}`)
	for _, convert := range []func(dst, text []byte) ([]byte, error){s.ToJSON, s.FromJSON} {
		if got, err := convert([]byte("x"), []byte(` [1.50, "<a b>"]`)); err != nil || string(got) != `x[1.50,"<a b>"]` {
			t.Errorf("got %s, %v", got, err)
		}
		_, err := convert(nil, []byte("\x01\x02"))
		wantError(t, "binary", err, "bad JSON")
	}
	_, err := s.FromJSON(nil, []byte(`1`))
	wantError(t, "a number", err, "fails type")
}

func FuzzScan(f *testing.F) {
	for _, text := range []string{order, `[-0.0e+1,"\ud83d\ude00\ud83d\n",{"b":1,"a":{}},true,null]`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var d, again document
		err, valid := d.scan(text), json.Valid(text) && utf8.Valid(text)
		stricter := err != nil && (strings.Contains(err.Error(), "duplicate") || strings.Contains(err.Error(), "nests") || strings.Contains(err.Error(), "exponent"))
		if (err == nil) != valid && !stricter {
			t.Fatalf("got %v, and encoding/json says %v", err, valid)
		}
		if err != nil {
			return
		}
		d.pointer(int32(len(d.tokens) - 1))
		canonical := d.appendCanonical(nil, 0)
		if !json.Valid(canonical) || again.scan(canonical) == nil && !bytes.Equal(again.appendCanonical(nil, 0), canonical) {
			t.Fatalf("the canonical form %s is not stable", canonical)
		}
	})
}

var orderSchema = doubled(`{'type':'object','required':['id','at','status','customer','lines'],'additionalProperties':false,'properties':{
	'id':{'type':'string','pattern':'^ord-[0-9]{8}$'},'at':{'type':'string','format':'date-time'},'status':{'enum':['new','paid','sent']},
	'note':{'type':['string','null'],'maxLength':500},
	'customer':{'type':'object','required':['id'],'properties':{'id':{'type':'integer','minimum':1},'name':{'type':'string'},'email':{'type':'string'}}},
	'lines':{'type':'array','minItems':1,'items':{'$ref':'#/definitions/line'}}},
	'definitions':{'line':{'type':'object','required':['sku','count','price'],'properties':{'sku':{'type':'string'},'name':{'type':'string'},
		'count':{'type':'integer','minimum':1},'price':{'type':'number','minimum':0},'gift':{'type':'boolean'}}}}}`)

var order = doubled(`{'id':'ord-20260114','at':'2026-01-14T09:30:00Z','status':'paid',` +
	`'note':'Please leave the parcel with the café next door if nobody answers the bell. The entrance is round the back, past the bicycles.',` +
	`'customer':{'id':48151623,'name':'Ada Example','email':'ada@example.com'},'lines':[` + repeat(7, func(i int) string {
	return fmt.Sprintf(`{'sku':'SKU-00%d-BLUE','name':'Enamel mug with a lid, 350 ml, blue','count':%d,'price':12.95,'gift':false}`, i, i+1)
}) + `]}`)

func BenchmarkCheck(b *testing.B) {
	s, payload := mustParse(b, orderSchema), []byte(order)
	b.SetBytes(int64(len(payload)))
	b.ReportAllocs()
	for b.Loop() {
		if err := s.Check(payload); err != nil {
			b.Fatal(err)
		}
	}
}
