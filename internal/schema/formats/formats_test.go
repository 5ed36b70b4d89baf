package formats

import (
	"strings"
	"testing"

	"shadowlog/internal/schema"
)

func TestEachTypeGoesToItsParser(t *testing.T) {
	texts := map[schema.Type]string{
		schema.Avro:     `{"type":"record","name":"A","fields":[]}`,
		schema.Protobuf: `syntax = "proto3"; message A {}`,
		schema.JSON:     `{"type":"object"}`,
	}
	for _, format := range []schema.Type{schema.Avro, schema.Protobuf, schema.JSON, "XML"} {
		for of, text := range texts {
			if _, err := Parse(format, schema.Source{Text: text}); (err == nil) != (of == format) {
				t.Errorf("%s as %s: %v", of, format, err)
			}
		}
		_, err := Parse(format, schema.Source{Text: texts[format] + strings.Repeat(" ", schema.MaxText+1)})
		if err == nil || !strings.Contains(err.Error(), "the limit is") {
			t.Errorf("a long text as %s: %v", format, err)
		}
	}
}
