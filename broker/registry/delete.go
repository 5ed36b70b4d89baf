package registry

import (
	"context"
	"fmt"
	"slices"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

func (r *Registry) deleteSubject(q request) ([]int32, error) {
	gone, err := r.delete(q, func(s *snapshot) ([]version, error) {
		all, err := s.versions(q.subject, true)
		switch live := where(all, isLive); {
		case err != nil:
			return nil, err
		case q.permanent && len(live) > 0:
			return nil, fail(codeSubjectNotDeleted, "subject %q must be soft-deleted before it is deleted permanently", q.subject)
		case q.permanent:
			return all, nil
		case len(live) == 0:
			return nil, fail(codeSubjectDeleted, "subject %q is already soft-deleted: permanent=true removes it", q.subject)
		default:
			return live, nil
		}
	})
	return numbers(gone), err
}

func (r *Registry) deleteVersion(q request) (int32, error) {
	gone, err := r.delete(q, func(s *snapshot) ([]version, error) {
		v, err := s.version(q.subject, q.version, q.permanent || q.version != latest)
		switch {
		case err != nil:
			return nil, err
		case q.permanent && !v.Deleted:
			return nil, fail(codeVersionNotDeleted, "version %d of subject %q must be soft-deleted before it is deleted permanently", v.Version, q.subject)
		case !q.permanent && v.Deleted:
			return nil, fail(codeVersionDeleted, "version %d of subject %q is already soft-deleted: permanent=true removes it", v.Version, q.subject)
		}
		return []version{v}, nil
	})
	if err != nil {
		return 0, err
	}
	return gone[0].Version, nil
}

// delete deletes the versions that pick returns, which are in order.
func (r *Registry) delete(q request, pick func(*snapshot) ([]version, error)) (gone []version, _ error) {
	if err := r.view(q.Caller).need(access.AlterConfigs, q.subject); err != nil {
		return nil, err
	}
	var detail string
	err := r.change(q.Call, q.subject, &detail, func(_ context.Context, v view) (_ *shadowindex.Registry, err error) {
		if gone, err = pick(v.snapshot); err != nil {
			return nil, err
		}
		detail = fmt.Sprintf("permanent=%t, versions %v", q.permanent, numbers(gone))
		if err := v.checkWritable(q.subject); err != nil {
			return nil, err
		}
		next, err := v.without(gone, q.permanent)
		if q.permanent && q.version == 0 {
			next.Subjects = withSettings(next.Subjects, shadowindex.SubjectSettings{Subject: q.subject})
		}
		return &next, err
	})
	return gone, err
}

// without refuses to leave a live schema with a deleted reference, or any schema with one that leads nowhere.
func (v view) without(gone []version, permanent bool) (shadowindex.Registry, error) {
	stays := func(item version) bool { return !contains(gone, item) }
	holds := func(item version) bool { return stays(item) && (permanent || !item.Deleted) }
	next, unused := v.Registry, map[int32]bool{}
	for _, item := range gone {
		for _, id := range v.referrers()[versionKey{item.Subject, item.Version}] {
			if slices.ContainsFunc(v.uses()[id], holds) {
				return next, fail(codeReferenced, "schema %d refers to version %d of subject %q, and must be deleted in the same way first", id, item.Version, item.Subject)
			}
		}
		unused[item.ID] = !slices.ContainsFunc(v.uses()[item.ID], stays)
	}
	if permanent {
		next.Versions = where(next.Versions, stays)
		next.Schemas = where(next.Schemas, func(s shadowindex.Schema) bool { return !unused[s.ID] })
	} else {
		next.Versions = each(next.Versions, func(item version) version {
			item.Deleted = item.Deleted || !stays(item)
			return item
		})
	}
	return next, nil
}
