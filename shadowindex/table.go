package shadowindex

import (
	"bytes"
	"encoding/binary"
	"iter"

	iradix "github.com/hashicorp/go-immutable-radix/v2"

	"shadowlog/internal/codec"
)

// The internal topics have the same IDs in every cluster, so applying an entry can tell them without the catalog.
var (
	OffsetsTopic      = ID{0x5c, 0x1d, 15: 1}
	TransactionsTopic = ID{0x5c, 0x1d, 15: 2}
)

// IsInternal reports whether a topic holds a coordinator's state, and so has a Table in each partition.
func IsInternal(topic ID) bool { return topic == OffsetsTopic || topic == TransactionsTopic }

// Table is the newest value of each key of an internal partition. It is part of the partition's state, so a
// coordinator never reads records to start. A Table is never changed, and the zero value is empty.
type Table struct {
	rows *iradix.Tree[Row]
	size int64
}

// Row is a value, and the offset of its record. A nil Value is no row.
type Row struct {
	Value  []byte
	Offset int64
}

// RowKey is a record's key, after a prefix that says whether it is committed or which transaction holds it.
type RowKey string

const (
	committedPrefix = "\x00"
	pendingPrefix   = "\x01"
	pendingHeader   = len(pendingPrefix) + 8
)

// CommittedKey names the row that readers see.
func CommittedKey(key []byte) RowKey { return RowKey(committedPrefix + string(key)) }

// PendingKey names the row that a producer's open transaction has written.
func PendingKey(producer int64, key []byte) RowKey {
	return RowKey(append(binary.BigEndian.AppendUint64([]byte(pendingPrefix), uint64(producer)), key...))
}

// Row returns the zero Row if there is none.
func (t Table) Row(key RowKey) (row Row) {
	if t.rows != nil {
		row, _ = t.rows.Get([]byte(key))
	}
	return row
}

// Get returns a key's committed value, or nil.
func (t Table) Get(key []byte) []byte { return t.Row(CommittedKey(key)).Value }

// Size is the bytes of all keys and values.
func (t Table) Size() int64 { return t.size }

// With returns the table in which a row is set or removed. It keeps the value.
func (t Table) With(key RowKey, row Row) Table {
	if t.rows == nil {
		t.rows = iradix.New[Row]()
	}
	var old Row
	if row.Value == nil {
		t.rows, old, _ = t.rows.Delete([]byte(key))
	} else {
		t.rows, old, _ = t.rows.Insert([]byte(key), row)
		t.size += int64(len(key) + len(row.Value))
	}
	if old.Value != nil {
		t.size -= int64(len(key) + len(old.Value))
	}
	return t
}

func (t Table) walk(prefix RowKey, visit func(key []byte, row Row) (more bool)) {
	if t.rows != nil {
		t.rows.Root().WalkPrefix([]byte(prefix), func(key []byte, row Row) bool { return !visit(key, row) })
	}
}

// Scan yields, in order, the committed keys that start with prefix and their values. Neither may be changed.
func (t Table) Scan(prefix []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		t.walk(CommittedKey(prefix), func(key []byte, row Row) bool { return yield(key[len(committedPrefix):], row.Value) })
	}
}

// Pending yields the keys that open transactions have written and that start with prefix, each after its producer.
// It looks at every pending row.
func (t Table) Pending(prefix []byte) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		t.walk(pendingPrefix, func(key []byte, _ Row) bool {
			producer, key := int64(binary.BigEndian.Uint64(key[len(pendingPrefix):])), key[pendingHeader:]
			return !bytes.HasPrefix(key, prefix) || yield(producer, key)
		})
	}
}

// WrittenBy yields the rows of one producer's open transaction.
func (t Table) WrittenBy(producer int64) iter.Seq2[[]byte, Row] {
	return func(yield func([]byte, Row) bool) {
		t.walk(PendingKey(producer, nil), func(key []byte, row Row) bool { return yield(key[pendingHeader:], row) })
	}
}

// RowChange sets or removes a row.
type RowChange struct {
	Key RowKey
	Row
}

func (t Table) asChanges() (changes []RowChange) {
	t.walk("", func(key []byte, row Row) bool { changes = append(changes, RowChange{RowKey(key), row}); return true })
	return changes
}

func (c RowChange) encode(w *codec.Writer) {
	w.Text(string(c.Key))
	if w.Bool(c.Value != nil); c.Value != nil {
		w.Bytes(c.Value)
		w.Int(c.Offset)
	}
}

func decodeRowChange(r *codec.Reader) RowChange {
	c := RowChange{Key: RowKey(r.Text())}
	r.Require(len(c.Key) > 0 && c.Key[:1] == committedPrefix || len(c.Key) >= pendingHeader && c.Key[:1] == pendingPrefix)
	if r.Bool() {
		c.Row = Row{append([]byte{}, r.Bytes()...), r.Int()}
	}
	return c
}
