// Package transform is for writing a Shadowlog transform in Go.
//
//	func init() { transform.Register(shout) }
//
//	func main() {}
//
//	func shout(r transform.Record) ([]transform.Record, error) {
//		r.Value = bytes.ToUpper(r.Value)
//		return []transform.Record{r}, nil
//	}
//
// Build it with Go 1.24 or later:
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o transform.wasm
//
// The package also compiles for any other system, so the function can be tested like any other.
// Settings are in os.Getenv, and what is printed goes to the transform's log. There are no files and no network.
package transform

import "time"

// Record is an input or an output. A nil key or value is null, which is not the same as empty.
//
// The next input reuses the memory of this one's key, value and headers. Copy what must outlive the call.
type Record struct {
	Key, Value []byte
	Headers    []Header
	// Time has the precision of a millisecond. An output with the zero Time gets that of its input.
	Time time.Time
	// Topic names an output's topic. It is empty in an input, and that means the default output.
	Topic string
	// Source is where an input comes from. It means nothing in an output.
	Source Source

	partition int32
	chosen    bool
}

// Header is one of a record's headers. A nil value is null.
type Header struct {
	Key   string
	Value []byte
}

// Source is the place of an input.
type Source struct {
	Topic     string
	Partition int32
	Offset    int64
}

// ToPartition returns the record, bound for that partition of its topic.
func (r Record) ToPartition(partition int32) Record {
	r.partition, r.chosen = partition, true
	return r
}

// Partition tells what ToPartition has chosen, if anything.
func (r Record) Partition() (partition int32, chosen bool) { return r.partition, r.chosen }

// Header returns the value of the last header with that key.
func (r Record) Header(key string) (value []byte, has bool) {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Key == key {
			return r.Headers[i].Value, true
		}
	}
	return nil, false
}

// Func turns a record into any number of them. With none the input is dropped, and with an error it is rejected.
type Func func(Record) ([]Record, error)

var registered Func

// Register names the transform's function. Call it from init, since main never runs.
func Register(f Func) { registered = f }
