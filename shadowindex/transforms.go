package shadowindex

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"shadowlog/internal/codec"
)

// Transform is a deployed function. It is never changed in place.
type Transform struct {
	Name string
	// Revision is new with every change. Lineage names its progress through the input, and outlasts new code.
	Revision, Lineage ID
	// Changed is the version of the catalog that has this revision first. Deployed is in Unix milliseconds.
	Changed        uint64
	Deployed       int64
	Inline, Paused bool

	// Topics go by name, so that an inline transform also guards a topic that is made again.
	Input      string
	Outputs    []string
	DeadLetter string
	// ByKey spreads the results by their keys, and not as their inputs were.
	ByKey bool
	// Floors has the first offset to read from each partition of the topic FloorsOf. Any other starts at 0.
	FloorsOf ID
	Floors   []int64
	// Skips are failures that it has been told to go past.
	Skips []Skip

	Language string
	// Code is compressed with zstd.
	Code []byte
	Env  map[string]string
	// TimeLimit is in milliseconds, and the others in bytes.
	TimeLimit, MemoryLimit, OutputLimit int64
}

// Skip has a partition that would stop at one offset go on at another.
type Skip struct {
	PartitionID
	From, To int64
}

// TransformPrefix starts the names of transforms' groups and transactional IDs.
const TransformPrefix = "__transform."

// Group is the consumer group whose offsets are its progress.
func (t *Transform) Group() string {
	return TransformPrefix + t.Name + "." + hex.EncodeToString(t.Lineage[:6])
}

// Writes lists the topics that it writes to.
func (t *Transform) Writes() []string {
	if t.DeadLetter == "" {
		return t.Outputs
	}
	return append(slices.Clip(t.Outputs), t.DeadLetter)
}

// Encode writes the transform's fields.
func (t *Transform) Encode(w *codec.Writer) {
	w.Text(t.Name)
	t.Revision.Encode(w)
	t.Lineage.Encode(w)
	w.Uint(t.Changed)
	w.Int(t.Deployed)
	w.Bool(t.Inline)
	w.Bool(t.Paused)
	w.Text(t.Input)
	codec.WriteList(w, t.Outputs, writeText)
	w.Text(t.DeadLetter)
	w.Bool(t.ByKey)
	t.FloorsOf.Encode(w)
	codec.WriteList(w, t.Floors, func(offset int64, w *codec.Writer) { w.Int(offset) })
	codec.WriteList(w, t.Skips, func(s Skip, w *codec.Writer) { s.Encode(w); w.Int(s.From); w.Int(s.To) })
	w.Text(t.Language)
	w.Bytes(t.Code)
	codec.WriteList(w, slices.Sorted(maps.Keys(t.Env)), func(name string, w *codec.Writer) {
		w.Text(name)
		w.Text(t.Env[name])
	})
	w.Int(t.TimeLimit)
	w.Int(t.MemoryLimit)
	w.Int(t.OutputLimit)
}

func writeText(text string, w *codec.Writer) { w.Text(text) }

// DecodeTransform reverses Encode.
func DecodeTransform(r *codec.Reader) *Transform {
	t := &Transform{
		Name: r.Text(), Revision: DecodeID(r), Lineage: DecodeID(r), Changed: r.Uint(), Deployed: r.Int(), Inline: r.Bool(), Paused: r.Bool(),
		Input: r.Text(), Outputs: codec.ReadList(r, (*codec.Reader).Text), DeadLetter: r.Text(), ByKey: r.Bool(),
		FloorsOf: DecodeID(r), Floors: codec.ReadList(r, (*codec.Reader).Int),
		Skips:    codec.ReadList(r, func(r *codec.Reader) Skip { return Skip{DecodePartitionID(r), r.Int(), r.Int()} }),
		Language: r.Text(), Code: slices.Clone(r.Bytes()), Env: map[string]string{},
	}
	r.Each(func() { name := r.Text(); t.Env[name] = r.Text() })
	t.TimeLimit, t.MemoryLimit, t.OutputLimit = r.Int(), r.Int(), r.Int()
	r.Require(t.Inline || len(t.Outputs) > 0)
	return t
}

// Transforms is keyed by name. It is never changed in place.
type Transforms map[string]*Transform

// RevisionOf is zero if there is no such transform.
func (all Transforms) RevisionOf(name string) ID {
	if t := all[name]; t != nil {
		return t.Revision
	}
	return ID{}
}

// InlineOn returns a topic's inline transform, or nil.
func (all Transforms) InlineOn(topic string) *Transform {
	for _, t := range all {
		if t.Inline && t.Input == topic {
			return t
		}
	}
	return nil
}

// Uses reports whether a group holds the progress of one of them.
func (all Transforms) Uses(group string) bool {
	rest, reserved := strings.CutPrefix(group, TransformPrefix)
	t := all[rest[:max(0, strings.LastIndex(rest, "."))]]
	return reserved && t != nil && t.Group() == group
}

// With returns a copy in which the name has this transform, or with nil none.
func (all Transforms) With(name string, t *Transform) Transforms {
	next := Transforms{}
	maps.Copy(next, all)
	if next[name] = t; t == nil {
		delete(next, name)
	}
	return next
}

// Sorted lists them by name.
func (all Transforms) Sorted() (list []*Transform) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, all[name])
	}
	return list
}

func (all Transforms) encodeChanges(w *codec.Writer, old Transforms) {
	codec.WriteList(w, slices.DeleteFunc(slices.Sorted(maps.Keys(old)), func(name string) bool { return all[name] != nil }), writeText)
	codec.WriteList(w, slices.DeleteFunc(all.Sorted(), func(t *Transform) bool { return t.Revision == old.RevisionOf(t.Name) }), (*Transform).Encode)
}

func (all Transforms) decodeChanges(r *codec.Reader) Transforms {
	deleted, changed := codec.ReadList(r, (*codec.Reader).Text), codec.ReadList(r, DecodeTransform)
	if len(deleted)+len(changed) == 0 {
		return all
	}
	next := Transforms{}
	maps.Copy(next, all)
	for _, name := range deleted {
		delete(next, name)
	}
	for _, t := range changed {
		r.Require(t.Revision != ID{})
		next[t.Name] = t
	}
	return next
}
