package jsonschema

import (
	"bytes"
	"slices"
)

// role is what a value is to the schema that holds it. A list named "required" is a set only where that is a keyword.
type role int

const (
	roleData    role = iota
	roleSchema       // A schema, or a list of them.
	roleSchemas      // An object whose values are schemas.
	roleSet
)

func roleOf(keyword string) role {
	switch keyword {
	case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
		return roleSchemas
	case "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties",
		"propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
		return roleSchema
	case "required", "type", "enum":
		return roleSet
	}
	return roleData
}

// Normalized sorts keys, and the lists of required, type and enum. Lists of schemas keep their order, as a $ref may count on it.
func (p *parsed) Normalized() string {
	var d document
	if err := d.scan([]byte(p.text)); err != nil {
		panic("jsonschema: a parsed schema is not JSON: " + err.Error())
	}
	return string(d.appendNormalized(nil, 0, roleSchema))
}

func (d *document) appendNormalized(dst []byte, at int32, as role) []byte {
	var parts [][]byte
	switch t := d.tokens[at]; t.kind {
	case kindString:
		return appendCanonicalString(dst, d.text(at))
	case kindArray:
		inner := roleData
		if as == roleSchema {
			inner = roleSchema
		}
		for item := at + 1; item < t.next; item = d.tokens[item].next {
			parts = append(parts, d.appendNormalized(nil, item, inner))
		}
		if as == roleSet {
			slices.SortFunc(parts, bytes.Compare)
		}
		return append(append(append(dst, '['), bytes.Join(parts, []byte{','})...), ']')
	case kindObject:
		keys := d.pushSortedKeys(at)
		for _, key := range keys {
			inner := roleData
			switch as {
			case roleSchema:
				inner = roleOf(string(d.text(key)))
			case roleSchemas:
				inner = roleSchema
			}
			parts = append(parts, d.appendNormalized(append(appendCanonicalString(nil, d.text(key)), ':'), key+1, inner))
		}
		d.popKeys(keys)
		return append(append(append(dst, '{'), bytes.Join(parts, []byte{','})...), '}')
	default:
		return append(dst, d.text(at)...)
	}
}
