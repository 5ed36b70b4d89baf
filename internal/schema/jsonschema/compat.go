package jsonschema

import "shadowlog/internal/schema"

type comparison struct {
	checker
	sameness map[pair]bool
}

func (p *parsed) CanRead(writer schema.Schema) []string {
	c := comparison{checker{steps: 1 << 22}, map[pair]bool{}}
	if w, ok := writer.(*parsed); ok && c.same(p.root, w.root) {
		return nil
	}
	return []string{`at "#": the rules differ`}
}
