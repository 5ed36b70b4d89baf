package registry

import (
	"encoding/json"
	"slices"

	"shadowlog/broker/access"
)

func (r *Registry) listSubjects(q request) ([]string, error) {
	return read(q.Context(), r, q.Caller, newest, func(v view) ([]string, error) {
		subjects := []string{}
		v.histories(q.prefix, func(history []version) {
			if live := slices.ContainsFunc(history, isLive); q.shows(version{Deleted: !live}) {
				subjects = append(subjects, history[0].Subject)
			}
		})
		return page(q, subjects), nil
	})
}

// readSubject is read, for what needs the right to the request's whole subject.
func readSubject[T any](r *Registry, q request, answer func(view) (T, error)) (T, error) {
	return read(q.Context(), r, q.Caller, newest, func(v view) (none T, _ error) {
		if q.subject != "" {
			if err := v.needRead(q.subject); err != nil {
				return none, err
			}
		}
		return answer(v)
	})
}

func numbers(versions []version) []int32 {
	return each(versions, func(v version) int32 { return v.Version })
}

func (r *Registry) listVersions(q request) ([]int32, error) {
	return readSubject(r, q, func(v view) ([]int32, error) {
		all, err := v.versions(q.subject, q.deleted || q.deletedOnly)
		return numbers(page(q, where(all, q.shows))), err
	})
}

func (r *Registry) getVersion(q request) (shown, error) {
	return read(q.Context(), r, q.Caller, q.need(), func(v view) (shown, error) {
		found, err := v.readVersion(q.subject, q.version, q.deleted)
		if err != nil {
			return shown{}, err
		}
		return r.show(q.Context(), v.snapshot, found, q.serialized)
	})
}

func (r *Registry) getVersionText(q request) (bareText, error) {
	out, err := r.getVersion(q)
	return bareText(out.Text), err
}

// listReferrers gives the IDs of the schemas that refer to a version.
func (r *Registry) listReferrers(q request) ([]int32, error) {
	return readSubject(r, q, func(v view) ([]int32, error) {
		found, err := v.version(q.subject, q.version, true)
		seen := readable{}
		return page(q, where(v.referrers()[versionKey{found.Subject, found.Version}], func(id int32) bool {
			return slices.ContainsFunc(v.uses()[id], q.shows) && v.mayReadID(id, seen)
		})), err
	})
}

// getByMetadata gives the last version whose metadata has each of the request's properties.
func (r *Registry) getByMetadata(q request) (shown, error) {
	if len(q.keys) != len(q.values) {
		return shown{}, fail(codeBadRequest, "each parameter key needs a parameter value")
	}
	return readSubject(r, q, func(v view) (shown, error) {
		all, err := v.versions(q.subject, q.deleted)
		if err != nil {
			return shown{}, err
		}
		for _, item := range slices.Backward(all) {
			if out, err := v.show(item); err == nil && q.hasProperties(out.Metadata) {
				return r.show(q.Context(), v.snapshot, item, q.serialized)
			}
		}
		return shown{}, miss{fail(codeNoSchema, "Schema not found: no version of subject %q has that metadata", q.subject)}
	})
}

func (q request) hasProperties(raw json.RawMessage) bool {
	var metadata struct{ Properties map[string]string }
	_ = json.Unmarshal(raw, &metadata) // what is not a text matches nothing
	for i, key := range q.keys {
		if value, has := metadata.Properties[key]; !has || value != q.values[i] {
			return false
		}
	}
	return true
}

func (r *Registry) lookUp(q request) (shown, error) {
	_, found, err := r.find(q, q.offer)
	return found, err
}

// find returns the version of the request's subject that an offer is. It takes the offer only from a caller who may read
// some version: a Protobuf serializer looks up each file that its own imports.
func (r *Registry) find(q request, take func() (offer, error)) (offer, shown, error) {
	var o offer
	taken := false
	found, err := read(q.Context(), r, q.Caller, known, func(v view) (_ shown, err error) {
		all, absent := v.versions(q.subject, q.deleted)
		notFound := error(miss{fail(codeNoSchema, "Schema not found")})
		if seen := (readable{}); !v.mayRead(q.subject) {
			notFound = miss{v.deny(access.Describe, q.subject)}
			if all = where(all, func(item version) bool { return v.mayReadVersion(item, seen) }); len(all) == 0 {
				return shown{}, notFound
			}
		}
		if !taken {
			if o, err = take(); err != nil {
				return shown{}, err
			}
			taken = true
		}
		if absent != nil {
			return shown{}, absent
		}
		var item version
		err = r.withCandidate(q.Context(), v, q.subject, o, func(c candidate) error {
			var found bool
			if item, found = c.among(v.snapshot, all); !found {
				return notFound
			}
			return nil
		})
		if err != nil {
			return shown{}, err
		}
		return r.show(q.Context(), v.snapshot, item, q.serialized)
	})
	return o, found, err
}
