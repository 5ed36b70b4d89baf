package browse

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/schema"
	"shadowlog/internal/schema/jsonschema"
)

func TestDecoderAsksSparinglyAndTriesAgainLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, registered := 0, int32(1)
		d := NewDecoder(func(id int32) (schema.Schema, schema.Type, error) {
			if asked++; id > registered {
				return nil, "", errors.New("no such schema")
			}
			s, err := jsonschema.Parse(schema.Source{Text: "{}"})
			return s, schema.JSON, err
		})
		expect := func(id int32, decodes bool, asks int) {
			t.Helper()
			if got := d.Decode(append(schema.AppendHeader(nil, id), "[]"...)); (got != nil) != decodes || asked != asks {
				t.Fatalf("ID %d: got %v after %d lookups", id, got, asked)
			}
		}
		expect(0, false, 0)
		expect(1, true, 1)
		expect(2, false, 2)
		expect(2, false, 2)
		for id := range int32(1000) {
			expect(3+id, false, min(3+int(id), 1+failureBurst))
		}
		expect(1, true, 1+failureBurst)
		registered = 2
		time.Sleep(failureLife)
		expect(2, true, 2+failureBurst)
	})
}
