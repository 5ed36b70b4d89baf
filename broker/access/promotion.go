package access

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// Promoted returns what a read replica with these topics of its own has once it has become its origin. A user of both
// keeps the replica's password. No ACL of the replica comes to allow more of the origin's topics than the origin did.
func Promoted(origin, replica shadowindex.Access, ownTopics []string) shadowindex.Access {
	change := Change{Put: replica}
	for _, c := range replica.Credentials {
		change.Remove.Credentials = append(change.Remove.Credentials, CredentialsOf(origin.Credentials, c.User)...)
	}
	if origin.Enforced {
		allowsTopics := func(a shadowindex.ACL) bool {
			return a.Resource == kmsg.ACLResourceTypeTopic && a.Permission == kmsg.ACLPermissionTypeAllow
		}
		change.Put.ACLs = slices.DeleteFunc(slices.Clone(replica.ACLs), allowsTopics)
		for _, name := range ownTopics {
			change.Put.ACLs = append(change.Put.ACLs, slices.DeleteFunc(ACLs(replica.ACLs).Renamed(name, name), func(a shadowindex.ACL) bool { return !allowsTopics(a) })...)
		}
	}
	return change.Apply(origin)
}
