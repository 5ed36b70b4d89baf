// Package formats picks the parser for a schema's type. It keeps no state and starts no goroutine.
package formats

import (
	"fmt"

	"shadowlog/internal/schema"
	"shadowlog/internal/schema/avro"
	"shadowlog/internal/schema/jsonschema"
	"shadowlog/internal/schema/protobuf"
)

// Parse compiles a schema of any format.
func Parse(format schema.Type, source schema.Source) (schema.Schema, error) {
	if len(source.Text) > schema.MaxText {
		return nil, fmt.Errorf("the schema has %d bytes, and the limit is %d", len(source.Text), schema.MaxText)
	}
	switch format {
	case schema.Avro:
		return avro.Parse(source)
	case schema.Protobuf:
		return protobuf.Parse(source)
	case schema.JSON:
		return jsonschema.Parse(source)
	}
	return nil, fmt.Errorf("the schema type %.40q is not %s, %s or %s", format, schema.Avro, schema.Protobuf, schema.JSON)
}
