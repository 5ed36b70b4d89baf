package transform

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"
)

func applied(t *testing.T, in Record, f Func) (outputs []Record, _ error) {
	t.Cleanup(func() { Register(nil) })
	Register(f)
	err := new(codec).apply(new(codec).encode(&in), func(b []byte) { outputs = append(outputs, new(codec).decode(bytes.Clone(b))) })
	return outputs, err
}

func TestAppendingToAFieldLeavesTheOthersAlone(t *testing.T) {
	in := Record{Key: []byte("k"), Value: []byte("value"), Time: time.UnixMilli(0), Headers: []Header{{"a", nil}, {"a", []byte{}}}}
	got, err := applied(t, in, func(r Record) ([]Record, error) {
		r.Key = append(r.Key, "-and-more"...)
		return []Record{r}, nil
	})
	in.Key, in.Source.Partition = []byte("k-and-more"), -1
	if err != nil || !reflect.DeepEqual(got, []Record{in}) {
		t.Errorf("got %+v, error %v", got, err)
	}
	if value, has := in.Header("a"); !has || value == nil {
		t.Errorf("the last header is %v, %v", value, has)
	}
}

func TestErrorOrNegativePartitionRejects(t *testing.T) {
	for _, f := range []Func{
		func(r Record) ([]Record, error) { return []Record{r}, errors.New("no") },
		func(r Record) ([]Record, error) { return []Record{r.ToPartition(-1)}, nil },
	} {
		if got, err := applied(t, Record{}, f); err == nil || len(got) > 0 {
			t.Errorf("got %+v, error %v", got, err)
		}
	}
}
