package shadowindex

import (
	"cmp"
	"strings"

	"shadowlog/internal/codec"
)

// Registry is what the schema registry holds. Each list is sorted by its items' Compare, has no two that compare equal,
// and is never changed in place.
type Registry struct {
	// Changed is the version of the catalog that last changed it, or 0. Change names that change.
	Changed uint64
	Change  ID
	// LastID is the highest ID that a schema has ever had.
	LastID   int32
	Schemas  []Schema
	Versions []SubjectVersion
	Subjects []SubjectSettings
}

// Schema is what an ID stands for.
type Schema struct {
	ID         int32
	Type, Text string
	// Extras is a JSON object with the references, metadata and rule set, or empty.
	Extras string
}

// Compare looks at the ID.
func (s Schema) Compare(t Schema) int { return cmp.Compare(s.ID, t.ID) }

func (s Schema) encode(w *codec.Writer) {
	w.Int(int64(s.ID))
	w.Text(s.Type)
	w.Text(s.Text)
	w.Text(s.Extras)
}

func decodeSchema(r *codec.Reader) Schema { return Schema{r.Int32(), r.Text(), r.Text(), r.Text()} }

// SubjectVersion is one of a subject's schemas.
type SubjectVersion struct {
	Subject     string
	Version, ID int32
	// Deleted is a soft deletion. A permanent one removes the item.
	Deleted bool
}

// Compare looks at the subject and the version.
func (v SubjectVersion) Compare(u SubjectVersion) int {
	return cmp.Or(strings.Compare(v.Subject, u.Subject), cmp.Compare(v.Version, u.Version))
}

func (v SubjectVersion) encode(w *codec.Writer) {
	w.Text(v.Subject)
	w.Int(int64(v.Version))
	w.Int(int64(v.ID))
	w.Bool(v.Deleted)
}

func decodeSubjectVersion(r *codec.Reader) SubjectVersion {
	return SubjectVersion{r.Text(), r.Int32(), r.Int32(), r.Bool()}
}

// SubjectSettings are a subject's own. Those of the empty subject are the defaults.
type SubjectSettings struct {
	Subject string
	// Config is a JSON object, and Mode a word. Each is empty if it is not set.
	Config, Mode string
}

// Compare looks at the subject.
func (s SubjectSettings) Compare(t SubjectSettings) int { return strings.Compare(s.Subject, t.Subject) }

func (s SubjectSettings) encode(w *codec.Writer) {
	w.Text(s.Subject)
	w.Text(s.Config)
	w.Text(s.Mode)
}

func decodeSubjectSettings(r *codec.Reader) SubjectSettings {
	return SubjectSettings{r.Text(), r.Text(), r.Text()}
}

// EncodeChanges writes what turns old into g.
func (g Registry) EncodeChanges(w *codec.Writer, old Registry) {
	if w.Bool(g.Change != old.Change); g.Change == old.Change {
		return
	}
	w.Uint(g.Changed)
	g.Change.Encode(w)
	w.Int(int64(g.LastID))
	encodeListChanges(w, old.Schemas, g.Schemas, Schema.encode)
	encodeListChanges(w, old.Versions, g.Versions, SubjectVersion.encode)
	encodeListChanges(w, old.Subjects, g.Subjects, SubjectSettings.encode)
}

// DecodeChanges returns g with the changes that EncodeChanges wrote.
func (g Registry) DecodeChanges(r *codec.Reader) Registry {
	if !r.Bool() {
		return g
	}
	return Registry{
		r.Uint(), DecodeID(r), r.Int32(), decodeListChanges(r, g.Schemas, decodeSchema),
		decodeListChanges(r, g.Versions, decodeSubjectVersion), decodeListChanges(r, g.Subjects, decodeSubjectSettings),
	}
}
