package registry

import (
	"fmt"
	"slices"
	"strings"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// view is a snapshot, and who looks at it.
type view struct {
	*snapshot
	caller access.Caller
	topics *directory.Topics
}

func (r *Registry) view(caller access.Caller) view {
	return view{r.snapshot(), caller, r.directory.Topics()}
}

// topicOf returns the topic whose ACLs guard a subject. It need not exist.
func topicOf(subject string) access.Resource {
	for _, suffix := range []string{"-key", "-value"} {
		if name, found := strings.CutSuffix(subject, suffix); found && name != "" {
			return access.Topic(name)
		}
	}
	return access.Topic(subject)
}

func (v view) mayRead(subject string) bool {
	topic := topicOf(subject)
	if !v.topics.Allows(v.caller, access.Describe, topic) && !v.topics.Allows(v.caller, access.Describe, access.Cluster) {
		return false
	} else if v.caller.Super || !v.followed || !v.topics.Inherited.Enforced {
		return true
	}
	// A replica's own ACLs give away nothing of its origin's.
	origin := access.ACLs(v.topics.Inherited.ACLs)
	return origin.Decide(v.caller, access.Describe, topic) == access.Allowed || origin.Decide(v.caller, access.Describe, access.Cluster) == access.Allowed
}

func (v view) deny(op access.Operation, subject string) error {
	topic := topicOf(subject)
	return &denial{op, topic, fmt.Sprintf("%s lacks the right %s on the TOPIC %q, which guards subject %q", v.caller.Principal, op, topic.Name, subject)}
}

func (v view) needRead(subject string) error {
	if v.mayRead(subject) {
		return nil
	}
	return v.deny(access.Describe, subject)
}

// need checks the right to change a subject. The empty subject has the defaults.
func (v view) need(op access.Operation, subject string) error {
	if err := v.needCluster(); err == nil || subject == "" {
		return err
	} else if !v.topics.Allows(v.caller, op, topicOf(subject)) {
		return v.deny(op, subject)
	}
	return nil
}

func (v view) needCluster() error {
	if v.topics.Allows(v.caller, access.Alter, access.Cluster) {
		return nil
	}
	return &denial{access.Alter, access.Cluster, fmt.Sprintf("%s lacks the right %s on the CLUSTER", v.caller.Principal, access.Alter)}
}

// readable remembers, for each ID that has been looked at, whether the caller may read it.
type readable map[int32]bool

// mayReadVersion also allows one that a readable schema refers to, without which that schema would be of no use.
func (v view) mayReadVersion(item version, seen readable) bool {
	return v.mayRead(item.Subject) ||
		slices.ContainsFunc(v.referrers()[versionKey{item.Subject, item.Version}], func(id int32) bool { return v.mayReadID(id, seen) })
}

func (v view) mayReadID(id int32, seen readable) bool {
	if v.caller.Super || !v.topics.Guarded() {
		return true
	}
	may, looked := seen[id]
	if !looked {
		seen[id] = false // so that even a damaged catalog cannot make this loop
		may = slices.ContainsFunc(v.uses()[id], func(item version) bool { return v.mayReadVersion(item, seen) })
		seen[id] = may
	}
	return may
}

func (v view) readSchema(id int32) (shadowindex.Schema, error) {
	found, err := v.schema(id)
	if err != nil || v.mayReadID(id, readable{}) {
		return found, err
	}
	d := &denial{access.Describe, access.Cluster, fmt.Sprintf("%s lacks the right %s on any TOPIC that guards schema %d", v.caller.Principal, access.Describe, id)}
	if uses := v.uses()[id]; len(uses) > 0 {
		d.resource = topicOf(uses[0].Subject)
	}
	return shadowindex.Schema{}, miss{d}
}

// readVersion does not tell a caller without the subject's right what exists.
func (v view) readVersion(subject string, number int32, deletedToo bool) (version, error) {
	found, err := v.version(subject, number, deletedToo)
	if v.mayRead(subject) || err == nil && v.mayReadVersion(found, readable{}) {
		return found, err
	}
	return version{}, miss{v.deny(access.Describe, subject)}
}
