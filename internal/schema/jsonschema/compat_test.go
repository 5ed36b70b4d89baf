package jsonschema

import (
	"fmt"
	"strings"
	"testing"

	"shadowlog/internal/schema"
)

// The verdicts, for a change from before to after.
const (
	neither  = 0
	backward = 1 // The new schema reads old data.
	forward  = 2 // The old schema reads new data.
	full     = backward | forward
)

func TestVerdictsInBothDirections(t *testing.T) {
	const (
		a      = `'a':{'type':'string'}`
		ab     = a + `,'b':{'type':'integer'}`
		closed = `,'additionalProperties':false}`
		list   = `{'type':'object','properties':{'next':{'$ref':'#'},'n':{'type':'%s'}}}`
		tagged = `{'type':'object','required':['k'],'properties':{'k':{'const':%d},'v':{'type':'%s'}}}`
	)
	for _, c := range []struct {
		name, before, after string
		verdict             int
	}{
		{"annotations", `{'type':'string','title':'a'}`, `{'type':'string','title':'b','description':'c','default':'d'}`, full},
		{"another draft", `{'$schema':'http://json-schema.org/draft-04/schema#','minimum':1,'exclusiveMinimum':true}`, `{'exclusiveMinimum':1}`, full},
		{"true and empty", `true`, `{}`, full},
		{"false", `false`, `{'type':'string'}`, backward},

		{"open: property added", `{'properties':{` + a + `}}`, `{'properties':{` + ab + `}}`, forward},
		{"open: property of any value added", `{'properties':{` + a + `}}`, `{'properties':{` + a + `,'b':{}}}`, full},
		{"closed: property added", `{'properties':{` + a + `}` + closed, `{'properties':{` + ab + `}` + closed, backward},
		{"closed: false property added", `{'properties':{` + a + `}` + closed, `{'properties':{` + a + `,'b':false}` + closed, full},
		{"closed: property renamed", `{'properties':{` + a + `}` + closed, `{'properties':{'b':{'type':'string'}}` + closed, neither},
		{"closed to open", `{'properties':{` + a + `}` + closed, `{'properties':{` + ab + `}}`, backward},
		{"partly open: same type added", `{'additionalProperties':{'type':'string'}}`, `{'properties':{` + a + `},'additionalProperties':{'type':'string'}}`, full},
		{"partly open: wider type added", `{'additionalProperties':{'type':'integer'}}`,
			`{'properties':{'a':{'type':'number'}},'additionalProperties':{'type':'integer'}}`, backward},
		{"partly open: other type added", `{'additionalProperties':{'type':'null'}}`, `{'properties':{` + a + `},'additionalProperties':{'type':'null'}}`, neither},
		{"partly open: widened", `{'additionalProperties':{'type':'integer'}}`, `{'additionalProperties':{'type':'number'}}`, backward},
		{"pattern covers the property", `{'patternProperties':{'^a':{'type':'string'}}` + closed,
			`{'properties':{` + a + `},'patternProperties':{'^a':{'type':'string'}}` + closed, full},
		{"pattern added to closed", `{'patternProperties':{'^s_':{'type':'string'}}` + closed,
			`{'patternProperties':{'^s_':{'type':'string'},'^i_':{'type':'integer'}}` + closed, backward},
		{"overlapping pattern added", `{'patternProperties':{'^s':{'type':'string'}}` + closed,
			`{'patternProperties':{'^s':{'type':'string'},'i$':{'type':'integer'}}` + closed, neither},
		{"pattern added to open", `{}`, `{'patternProperties':{'^s_':{'type':'string'}}}`, forward},
		{"unevaluatedProperties closes", `{` + draft2020 + `,'properties':{` + a + `},'unevaluatedProperties':false}`, `{'properties':{` + ab + `}` + closed, backward},
		{"unevaluatedProperties kept", `{` + draft2020 + `,'allOf':[{'properties':{` + a + `}}],'unevaluatedProperties':false}`,
			`{` + draft2020 + `,'title':'t','allOf':[{'properties':{` + a + `}}],'unevaluatedProperties':false}`, full},
		{"unevaluatedProperties undecided", `{` + draft2020 + `,'allOf':[{'properties':{` + a + `}}],'unevaluatedProperties':false}`,
			`{` + draft2020 + `,'allOf':[{'properties':{` + ab + `}}],'unevaluatedProperties':false}`, neither},

		{"made required", `{'properties':{` + a + `}}`, `{'properties':{` + a + `},'required':['a']}`, forward},
		{"made required with a default", `{'properties':{` + a + `}}`, `{'properties':{'a':{'type':'string','default':''}},'required':['a']}`, full},
		{"closed: required added", `{'properties':{}` + closed, `{'properties':{` + a + `},'required':['a']` + closed, neither},
		{"closed: required added with a default", `{'properties':{}` + closed, `{'properties':{'a':{'default':1}},'required':['a']` + closed, backward},
		{"open: required added with a default", `{}`, `{'properties':{'a':{'type':'string','default':''}},'required':['a']}`, forward},
		{"a default counts for nothing under not", `{'not':{'properties':{'a':{'default':1}},'required':['a']}}`, `{'not':{}}`, forward},
		{"minProperties", `{'minProperties':2}`, `{'minProperties':1}`, backward},
		{"maxProperties", `{'maxProperties':1}`, `{'maxProperties':2}`, backward},
		{"propertyNames", `{'propertyNames':{'maxLength':1}}`, `{'propertyNames':{'maxLength':2}}`, backward},
		{"propertyNames of a closed model", `{'properties':{` + a + `}` + closed, `{'propertyNames':{'maxLength':1}}`, backward},
		{"dependency added", `{}`, `{'dependencies':{'a':['b']}}`, forward},
		{"dependency extended", `{'dependencies':{'a':['b']}}`, `{` + draft2020 + `,'dependentRequired':{'a':['b','c']}}`, forward},
		{"dependency's schema", `{'dependencies':{'a':{'maxProperties':2}}}`, `{'dependencies':{'a':{'maxProperties':3}}}`, backward},
		{"dependency of a new property", `{'properties':{` + a + `}` + closed, `{'properties':{` + ab + `},'dependencies':{'b':['a']}` + closed, backward},

		{"integer to number", `{'type':'integer'}`, `{'type':'number'}`, backward},
		{"type list", `{'type':'string'}`, `{'type':['null','string']}`, backward},
		{"type changed", `{'type':'string'}`, `{'type':'integer'}`, neither},
		{"type dropped", `{'type':'string'}`, `{}`, backward},
		{"enum extended", `{'enum':['a',1]}`, `{'enum':[1.0,'b','a']}`, backward},
		{"enum changed", `{'enum':['a','b']}`, `{'enum':['a','c']}`, neither},
		{"const to enum", `{'const':{'a':1,'b':2}}`, `{'enum':[{'b':2,'a':1}]}`, full},
		{"enum to type", `{'enum':['a','bb']}`, `{'type':'string','maxLength':2}`, backward},
		{"booleans", `{'type':'boolean'}`, `{'enum':[true,false]}`, full},

		{"minLength", `{'minLength':2}`, `{'minLength':1}`, backward},
		{"maxLength", `{'maxLength':2}`, `{}`, backward},
		{"pattern added", `{'type':'string'}`, `{'type':'string','pattern':'^a'}`, forward},
		{"pattern changed", `{'pattern':'^a'}`, `{'pattern':'^a|b'}`, neither},
		{"format added", `{'type':'string'}`, `{'type':'string','format':'date'}`, forward},
		{"minimum", `{'minimum':0.5}`, `{'minimum':-1}`, backward},
		{"maximum", `{'maximum':1}`, `{'maximum':1e3}`, backward},
		{"exclusiveMinimum", `{'exclusiveMinimum':1}`, `{'minimum':1}`, backward},
		{"exclusiveMaximum", `{'exclusiveMaximum':1}`, `{'maximum':1}`, backward},
		{"bounds of integers", `{'type':'integer','exclusiveMinimum':0,'maximum':9.5}`, `{'type':'integer','minimum':1,'exclusiveMaximum':10}`, full},
		{"multipleOf a divisor", `{'multipleOf':0.3}`, `{'multipleOf':0.1}`, backward},
		{"multipleOf changed", `{'multipleOf':2}`, `{'multipleOf':3}`, neither},
		{"multipleOf one", `{'type':'integer'}`, `{'type':'number','multipleOf':1}`, full},

		{"items", `{'items':{'type':'integer'}}`, `{'items':{'type':'number'}}`, backward},
		{"minItems", `{'minItems':2}`, `{'minItems':1}`, backward},
		{"maxItems", `{'maxItems':1}`, `{'maxItems':2}`, backward},
		{"uniqueItems", `{'uniqueItems':true}`, `{}`, backward},
		{"open tuple grows", `{'items':[{'type':'string'}]}`, `{'items':[{'type':'string'},{'type':'null'}]}`, forward},
		{"closed tuple grows", `{'items':[{}],'additionalItems':false}`, `{` + draft2020 + `,'prefixItems':[{},{'type':'null'}],'items':false}`, backward},
		{"partly open tuple grows", `{'items':[{}],'additionalItems':{'type':'null'}}`, `{'items':[{},{'type':'null'}],'additionalItems':{'type':'null'}}`, full},
		{"tuple to list", `{'items':[{'type':'integer'}],'additionalItems':false}`, `{'items':{'type':'number'}}`, backward},
		{"contains", `{'contains':{'type':'integer'}}`, `{'contains':{'type':'number'}}`, backward},
		{"maxContains", `{` + draft2020 + `,'contains':{'const':1},'maxContains':1}`, `{` + draft2020 + `,'contains':{'const':1},'maxContains':2}`, backward},

		{"into anyOf", `{'type':'string'}`, `{'anyOf':[{'type':'null'},{'type':'string'}]}`, backward},
		{"type list as oneOf", `{'type':['null','string']}`, `{'oneOf':[{'type':'string'},{'type':'null'}]}`, full},
		{"anyOf extended", `{'anyOf':[{'maxLength':1},{'minLength':5}]}`, `{'anyOf':[{'minLength':5},{'pattern':'a'},{'maxLength':1}]}`, backward},
		{"oneOf reordered", `{'oneOf':[{'minimum':1},{'maximum':5}]}`, `{'oneOf':[{'maximum':5},{'minimum':1}]}`, full},
		{"oneOf made ambiguous", `{'oneOf':[{'type':'integer'}]}`, `{'oneOf':[{'type':'integer'},{'type':'number'}]}`, neither},
		{"oneOf of objects extended", `{'oneOf':[{'type':'object','required':['a']}]}`,
			`{'oneOf':[{'type':'object','required':['a']},{'type':'object','required':['b']}]}`, backward},
		{"oneOf of objects made ambiguous", `{'type':'object','required':['a']}`, `{'oneOf':[{'type':'object','required':['a']},{'type':'object'}]}`, neither},
		{"tagged branch widened", `{'oneOf':[` + fmt.Sprintf(tagged+","+tagged, 1, "integer", 2, "null") + `]}`,
			`{'oneOf':[` + fmt.Sprintf(tagged+","+tagged, 2, "null", 1, "number") + `]}`, backward},
		{"oneOf to anyOf", `{'oneOf':[{'minimum':1},{'maximum':5}]}`, `{'anyOf':[{'minimum':1},{'maximum':5}]}`, backward},
		{"allOf narrowed", `{'allOf':[{'minimum':1},{'maximum':5}]}`, `{'allOf':[{'minimum':1}]}`, backward},
		{"allOf flattened", `{'allOf':[{'properties':{` + a + `}},{'required':['a']}]}`, `{'properties':{` + a + `},'required':['a']}`, full},
		{"not narrowed", `{'not':{'type':'number'}}`, `{'not':{'type':'integer'}}`, backward},
		{"not of another type", `{'type':'string'}`, `{'not':{'type':'null'}}`, backward},
		{"then widened", `{'if':{'minimum':0},'then':{'maximum':5}}`, `{'if':{'minimum':0},'then':{'maximum':6}}`, backward},
		{"else added", `{'if':{'minimum':0},'then':{'maximum':5}}`, `{'if':{'minimum':0},'then':{'maximum':5},'else':{'minimum':-5}}`, forward},

		{"moved behind $ref", `{'properties':{` + a + `}}`, `{'properties':{'a':{'$ref':'#/definitions/s'}},'definitions':{'s':{'type':'string'}}}`, full},
		{"recursive and widened", fmt.Sprintf(list, "integer"), fmt.Sprintf(list, "number"), backward},
		{"recursion unrolled", fmt.Sprintf(list, "null"), `{'type':'object','properties':{'n':{'type':'null'},'next':` + fmt.Sprintf(list, "null") + `}}`, full},
	} {
		before, after := mustParse(t, c.before), mustParse(t, c.after)
		for direction, against := range map[int][]string{backward: after.CanRead(before), forward: before.CanRead(after)} {
			if (against == nil) != (c.verdict&direction != 0) {
				t.Errorf("%s, direction %d: the reasons are %q", c.name, direction, against)
			}
		}
	}
}

func TestReasonsNameThePath(t *testing.T) {
	writer := mustParse(t, `{'properties':{'user':{'properties':{'age':{'type':'number'},'gone':{}},'additionalProperties':false}}}`)
	reader := mustParse(t, `{'properties':{'new':{'type':'null'},
		'user':{'properties':{'age':{'type':'integer'}},'required':['age'],'additionalProperties':false}}}`)
	want := `at "#/properties/new": the reader adds the property "new", which the writer's open content model lets have any value
at "#/properties/user": the reader requires the property "age" and has no default for it, and the writer may leave it out
at "#/properties/user/properties/age": the writer allows the type number, and the reader does not
at "#/properties/user": the writer allows the property "gone", and the reader's content model does not`
	if got := strings.Join(reader.CanRead(writer), "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestAChangeInAReferenceIsSeen(t *testing.T) {
	using := func(kind string) schema.Schema {
		return mustParse(t, `{'items':{'$ref':'n.json'}}`, reference("n.json", `{'type':'`+kind+`'}`))
	}
	if against := using("number").CanRead(using("integer")); against != nil {
		t.Error(against)
	}
	if against := using("integer").CanRead(using("number")); len(against) != 1 || !strings.Contains(against[0], `"n.json#"`) {
		t.Error(against)
	}
}

func TestAComparisonThatWouldNotEndIsRefused(t *testing.T) {
	// The reader's rule is met only at the last of 40 choices, so each of the others doubles the work.
	writer := mustParse(t, `{'type':'string','allOf':[`+strings.Repeat(`{'anyOf':[{'minLength':1},{'minLength':2}]},`, 40)+
		`{'anyOf':[{'maxLength':8},{'maxLength':9}]}]}`)
	if against := mustParse(t, `{'maxLength':10}`).CanRead(writer); len(against) != 1 || against[0] != tooComplex[0] {
		t.Error(against)
	}
}

func TestLargeSchemasCanBeCompared(t *testing.T) {
	events := func(count int, kind string) schema.Schema {
		branches := make([]string, count)
		for i := range branches {
			branches[i] = fmt.Sprintf(`{'type':'object','required':['k'],'properties':{'k':{'const':%d},'v':{'type':'%s'}}}`, i, kind)
		}
		return mustParse(t, `{'oneOf':[`+strings.Join(branches, ",")+`]}`)
	}
	if against := events(101, "number").CanRead(events(100, "integer")); against != nil {
		t.Error(against)
	}
}
