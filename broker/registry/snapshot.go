package registry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"shadowlog/shadowindex"
)

type version = shadowindex.SubjectVersion

// latest stands for a subject's last version.
const latest = -1

// reference names a version that a schema uses.
type reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// extras are what makes a schema, beside its type and text. The registry does not act on metadata or rules: clients do.
type extras struct {
	References []reference     `json:"references,omitempty"`
	Metadata   json.RawMessage `json:"metadata,omitempty"`
	RuleSet    json.RawMessage `json:"ruleSet,omitempty"`
}

func extrasOf(s shadowindex.Schema) (e extras, _ error) {
	if s.Extras == "" {
		return e, nil
	} else if err := json.Unmarshal([]byte(s.Extras), &e); err != nil {
		return e, fmt.Errorf("the references of schema %d are damaged: %w", s.ID, err)
	}
	return e, nil
}

// stored returns a struct as the catalog has it: a JSON object, or nothing for an empty one.
func stored[T extras | config](object T) (string, error) {
	text, err := json.Marshal(object)
	if string(text) == "{}" {
		return "", nil
	}
	return string(text), err
}

type versionKey struct {
	subject string
	number  int32
}

// snapshot is the registry at one instant, with indexes that are made when they are first needed.
type snapshot struct {
	shadowindex.Registry
	followed bool

	uses      func() map[int32][]version
	referrers func() map[versionKey][]int32
	digests   sync.Map // a schema's ID to its digest
	// claimed is set while one of this node's changes is on its way to replace the snapshot.
	claimed atomic.Bool
}

func (r *Registry) snapshot() *snapshot {
	old := r.current.Load()
	state, followed := r.directory.Registry()
	if old != nil && old.Change == state.Change && old.followed == followed {
		return old
	}
	s := &snapshot{Registry: state, followed: followed}
	s.uses, s.referrers = sync.OnceValue(s.indexUses), sync.OnceValue(s.indexReferrers)
	r.current.CompareAndSwap(old, s)
	return s
}

func (s *snapshot) indexUses() map[int32][]version {
	uses := make(map[int32][]version, len(s.Schemas))
	for _, v := range s.Versions {
		uses[v.ID] = append(uses[v.ID], v)
	}
	return uses
}

func (s *snapshot) indexReferrers() map[versionKey][]int32 {
	referrers := map[versionKey][]int32{}
	for _, item := range s.Schemas {
		e, _ := extrasOf(item) // reading that schema reports it
		for _, ref := range e.References {
			if key := (versionKey{ref.Subject, ref.Version}); !slices.Contains(last(referrers[key]), item.ID) {
				referrers[key] = append(referrers[key], item.ID)
			}
		}
	}
	return referrers
}

// last returns a list of the last item, if there is one.
func last[T any](list []T) []T { return list[max(len(list)-1, 0):] }

// where returns a new list of the items that pass. It is not nil, which JSON would show as null.
func where[T any](list []T, keep func(T) bool) []T {
	kept := []T{}
	for _, item := range list {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// with returns a copy of a sorted list that has the item, in place of any that compares equal.
func with[T shadowindex.Item[T]](list []T, item T) []T {
	i, found := slices.BinarySearchFunc(list, item, T.Compare)
	rest := list[i:]
	if found {
		rest = rest[1:]
	}
	return slices.Concat(list[:i], []T{item}, rest)
}

func contains(sorted []version, v version) bool {
	_, found := slices.BinarySearchFunc(sorted, v, version.Compare)
	return found
}

func isLive(v version) bool { return !v.Deleted }

func (s *snapshot) schema(id int32) (shadowindex.Schema, error) {
	i, found := slices.BinarySearchFunc(s.Schemas, id, func(item shadowindex.Schema, id int32) int { return cmp.Compare(item.ID, id) })
	if !found {
		return shadowindex.Schema{}, noSchema(id)
	}
	return s.Schemas[i], nil
}

// history returns a subject's versions, the soft-deleted ones too.
func (s *snapshot) history(subject string) []version {
	from := s.Versions[sort.Search(len(s.Versions), func(i int) bool { return s.Versions[i].Subject >= subject }):]
	return from[:sort.Search(len(from), func(i int) bool { return from[i].Subject != subject })]
}

// versions fails if the subject has none to show.
func (s *snapshot) versions(subject string, deletedToo bool) ([]version, error) {
	all := s.history(subject)
	if !deletedToo {
		all = where(all, isLive)
	}
	if len(all) == 0 {
		return nil, noSubject(subject)
	}
	return all, nil
}

func (s *snapshot) version(subject string, number int32, deletedToo bool) (version, error) {
	all, err := s.versions(subject, deletedToo)
	if err != nil {
		return version{}, err
	} else if number == latest {
		return all[len(all)-1], nil
	} else if i, found := slices.BinarySearchFunc(all, version{Subject: subject, Version: number}, version.Compare); found {
		return all[i], nil
	}
	return version{}, noVersion(number)
}

// checkGrowth refuses a change that adds to what is past a limit.
func checkGrowth(old, next shadowindex.Registry) error {
	for _, l := range []struct {
		what            string
		old, next, most int
	}{
		{"schemas", len(old.Schemas), len(next.Schemas), maxSchemas},
		{"versions", len(old.Versions), len(next.Versions), maxVersions},
		{"subjects with settings", len(old.Subjects), len(next.Subjects), maxSettings},
		{"bytes of schemas and subjects", size(old), size(next), maxBytes},
	} {
		if l.next > l.most && l.next > l.old {
			return fail(codeNotPermitted, "the registry holds at most %d %s: delete some permanently", l.most, l.what)
		}
	}
	return nil
}

// size leaves out the settings, so that a full registry's mode can still be changed to one that allows deletes.
func size(g shadowindex.Registry) (bytes int) {
	for _, s := range g.Schemas {
		bytes += len(s.Text) + len(s.Extras)
	}
	for _, v := range g.Versions {
		bytes += len(v.Subject)
	}
	return bytes
}
