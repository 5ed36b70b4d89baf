package directory

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

// Enforced reports whether the cluster denies what no ACL allows. A replica does if its origin does, or its admin API
// would give the origin's records away.
func (t *Topics) Enforced() bool { return t.Own.Enforced || t.Inherited.Enforced }

// Guarded reports whether anything at all may be denied.
func (t *Topics) Guarded() bool { return t.Enforced() || t.followsGuarded }

// Allows decides a request. A followed topic needs its origin's leave, which the replica's ACLs can only take away.
// The origin's ACLs on groups count beside the replica's, so that its consumers work unchanged.
func (t *Topics) Allows(c access.Caller, op access.Operation, r access.Resource) bool {
	if t.isReserved(op, r) {
		return c.IsTransform()
	} else if c.Super || !t.Guarded() {
		return true
	}
	own := access.ACLs(t.Own.ACLs).Decide(c, op, r)
	switch r.Type {
	case kmsg.ACLResourceTypeTopic:
		if topic := t.ByName[r.Name]; topic != nil && topic.guard != nil {
			return own != access.Denied && access.ACLs(topic.guard.ACLs).Decide(c, op, access.Topic(topic.original)) == access.Allowed
		} else if topic == nil && (op == access.Describe || op == access.Read) && (t.awaitsWhole || t.awaited[r.Name]) {
			own = max(own, access.Allowed) // the answer is "unknown", which clients retry, as they do no denial
		} else if topic == nil && op == access.Describe {
			// A consumer that is ahead of the replica must hear "unknown", which it retries.
			own = max(own, access.ACLs(t.Inherited.ACLs).Decide(c, op, r))
		}
	case kmsg.ACLResourceTypeGroup:
		own = max(own, access.ACLs(t.Inherited.ACLs).Decide(c, op, r))
	case kmsg.ACLResourceTypeCluster:
		// Whoever runs the origin chooses its users' names.
		if c.Guest && op != access.Describe && op != access.DescribeConfigs {
			return false
		}
	default:
	}
	return own == access.Allowed || !t.Enforced()
}

// isReserved reports whether a request would change a transform's progress, which no user may do.
func (t *Topics) isReserved(op access.Operation, r access.Resource) bool {
	if r.Type == kmsg.ACLResourceTypeTopic || !strings.HasPrefix(r.Name, shadowindex.TransformPrefix) {
		return false
	}
	return op == access.Read || op == access.Write || op == access.Delete && t.Transforms.Uses(r.Name)
}

// AwaitsOrigin reports whether the users and ACLs of the origin that is followed whole have yet to be read.
func (t *Topics) AwaitsOrigin() bool { return t.awaitsWhole }

// AllowsSomeTopic reports whether there could be a topic of the cluster's own on which the caller may do op.
func (t *Topics) AllowsSomeTopic(c access.Caller, op access.Operation) bool {
	return c.Super || !t.Enforced() || access.ACLs(t.Own.ACLs).AllowsSome(c, op, kmsg.ACLResourceTypeTopic)
}

// OriginACLs lists those that hold here and are an origin's. For a topic that is followed singly they are literal, and
// have the name that it has here.
func (t *Topics) OriginACLs() []shadowindex.ACL {
	acls := slices.DeleteFunc(slices.Clone(t.Inherited.ACLs), func(a shadowindex.ACL) bool {
		if other := t.ByName[a.Name]; a.Resource == kmsg.ACLResourceTypeTopic {
			return a.Pattern == access.Literal && other != nil && !t.isInherited(other)
		}
		return a.Resource != kmsg.ACLResourceTypeGroup
	})
	for name, topic := range t.ByName {
		if topic.guard != nil && !t.isInherited(topic) {
			acls = append(acls, access.ACLs(topic.guard.ACLs).Renamed(topic.original, name)...)
		}
	}
	return access.Sorted(acls)
}

func (t *Topics) isInherited(topic *Topic) bool {
	return topic.Followed() && topic.Origin == t.whole && topic.original == topic.Name
}

// Credentials returns a user's. One of the cluster's own users hides the origin's of that name.
func (t *Topics) Credentials(user string) []shadowindex.Credential {
	if own := access.CredentialsOf(t.Own.Credentials, user); len(own) > 0 {
		return own
	}
	return access.CredentialsOf(t.Inherited.Credentials, user)
}
