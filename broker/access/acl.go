// Package access has Kafka's rules for ACLs, SCRAM credentials and quotas, over the lists in a catalog.
// It does no I/O and starts no goroutine.
package access

import (
	"cmp"
	"net/netip"
	"sort"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// Operation is what a caller wants to do.
type Operation = kmsg.ACLOperation

// The operations that requests need.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

const (
	// Literal is the pattern of an ACL that names one resource, or the wildcard.
	Literal = kmsg.ACLResourcePatternTypeLiteral
	// Prefixed is that of one for every name with a given start.
	Prefixed = kmsg.ACLResourcePatternTypePrefixed
	// Wildcard is every resource, as a literal name, and every host.
	Wildcard = "*"
	// UserPrefix starts every caller's principal.
	UserPrefix = "User:"
	// Anonymous is the principal of a client that has shown no credentials.
	Anonymous = UserPrefix + "ANONYMOUS"
	everyone  = UserPrefix + Wildcard
)

// Resource is something that ACLs guard.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Cluster is the one resource of its type.
var Cluster = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// Topic names a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group names a consumer group.
func Group(name string) Resource { return Resource{kmsg.ACLResourceTypeGroup, name} }

// Transaction names a transactional ID.
func Transaction(id string) Resource { return Resource{kmsg.ACLResourceTypeTransactionalId, id} }

// Caller is who asks, and from where.
type Caller struct {
	Principal string
	Host      netip.Addr
	// Super is set for one that ACLs do not bind.
	Super bool
	// Guest is set on a read replica for a user of its origin.
	Guest bool
}

// Verdict is what ACLs say of a request. Of two, the higher wins.
type Verdict uint8

// The verdicts.
const (
	Silent Verdict = iota
	Allowed
	Denied
)

// ACLs is a catalog's sorted list. Lookups search it as it is, and allocate nothing.
type ACLs []shadowindex.ACL

// Decide looks at the ACLs of a resource's name, of its prefixes and of the wildcard.
func (l ACLs) Decide(c Caller, op Operation, r Resource) Verdict {
	return max(l.verdict(c, op, r, Literal), l.blanket(c, op, r))
}

// blanket is Decide without the ACLs that name the resource alone.
func (l ACLs) blanket(c Caller, op Operation, r Resource) Verdict {
	v := l.verdict(c, op, Resource{r.Type, Wildcard}, Literal)
	// The last prefixed name up to this one is either a prefix of it, or shares a start with every one that is.
	for r.Name != "" {
		i := sort.Search(len(l), func(i int) bool { return compareResource(&l[i], r, Prefixed) > 0 }) - 1
		if i < 0 || l[i].Resource != r.Type || l[i].Pattern != Prefixed || l[i].Name == "" {
			break
		}
		shared, name := 0, l[i].Name
		for shared < min(len(name), len(r.Name)) && name[shared] == r.Name[shared] {
			shared++
		}
		if shared == len(name) {
			v, shared = max(v, l.verdict(c, op, Resource{r.Type, name}, Prefixed)), shared-1
		}
		r.Name = r.Name[:shared]
	}
	return v
}

func compareResource(a *shadowindex.ACL, r Resource, pattern kmsg.ACLResourcePatternType) int {
	if order := cmp.Or(cmp.Compare(a.Resource, r.Type), cmp.Compare(a.Pattern, pattern)); order != 0 {
		return order
	}
	return strings.Compare(a.Name, r.Name)
}

// verdict looks at the ACLs that have exactly this name and pattern.
func (l ACLs) verdict(c Caller, op Operation, r Resource, pattern kmsg.ACLResourcePatternType) (v Verdict) {
	for _, principal := range [...]string{c.Principal, everyone} {
		order := func(i int) int {
			return cmp.Or(compareResource(&l[i], r, pattern), strings.Compare(l[i].Principal, principal))
		}
		for i := sort.Search(len(l), func(i int) bool { return order(i) >= 0 }); i < len(l) && order(i) == 0; i++ {
			v = max(v, says(&l[i], c.Host, op))
		}
	}
	return v
}

func says(a *shadowindex.ACL, host netip.Addr, op Operation) Verdict {
	covers := a.Operation == op || a.Operation == kmsg.ACLOperationAll
	switch {
	case !hostMatches(a, host):
	case a.Permission != kmsg.ACLPermissionTypeAllow && covers:
		return Denied
	case a.Permission == kmsg.ACLPermissionTypeAllow && (covers || implies(a.Operation, op)):
		return Allowed
	}
	return Silent
}

// implies holds only for ACLs that allow.
func implies(granted, op Operation) bool {
	return op == Describe && (granted == Read || granted == Write || granted == Delete || granted == Alter) ||
		op == DescribeConfigs && granted == AlterConfigs
}

// hostMatches takes any spelling of an address that is denied. Kafka compares text, so only its spelling allows.
func hostMatches(a *shadowindex.ACL, host netip.Addr) bool {
	if a.Host == Wildcard {
		return true
	}
	if strings.Contains(a.Host, "/") {
		network, err := netip.ParsePrefix(a.Host)
		return err == nil && network.Contains(host)
	}
	address, err := netip.ParseAddr(a.Host)
	return err == nil && address.Unmap() == host && (a.Permission != kmsg.ACLPermissionTypeAllow || isJavaSpelling(a.Host, host))
}

// isJavaSpelling takes a spelling of host. Java writes all eight groups of an IPv6 address, with no leading zeros.
func isJavaSpelling(text string, host netip.Addr) bool {
	if host.Is4() {
		return !strings.Contains(text, ":")
	}
	spelling, raw := make([]byte, 0, 40), host.As16()
	for i := 0; i < len(raw); i += 2 {
		spelling = append(strconv.AppendUint(spelling, uint64(raw[i])<<8|uint64(raw[i+1]), 16), ':')
	}
	return text == string(spelling[:len(spelling)-1])
}

// AllowsSome reports whether a resource of a type could exist on which the caller may do op.
func (l ACLs) AllowsSome(c Caller, op Operation, kind kmsg.ACLResourceType) bool {
	for i := sort.Search(len(l), func(i int) bool { return l[i].Resource >= kind }); i < len(l) && l[i].Resource == kind; i++ {
		a, r := &l[i], Resource{kind, l[i].Name}
		if a.Principal != c.Principal && a.Principal != everyone || says(a, c.Host, op) != Allowed {
			continue
		}
		if a.Pattern == Literal && a.Name == Wildcard {
			r.Name = "" // no prefix covers every name, not even one that is spelled as the wildcard
		}
		// Denying one name leaves the others that a prefix allows.
		if l.blanket(c, op, r) != Denied && (a.Pattern == Prefixed || l.verdict(c, op, r, Literal) != Denied) {
			return true
		}
	}
	return false
}

// Covers reports whether an ACL is about a resource.
func Covers(a shadowindex.ACL, r Resource) bool {
	return a.Resource == r.Type && (a.Pattern == Prefixed && strings.HasPrefix(r.Name, a.Name) || a.Pattern == Literal && (a.Name == r.Name || a.Name == Wildcard))
}

// Renamed returns the ACLs that are about a topic, as literal ones for another name.
func (l ACLs) Renamed(topic, as string) (renamed ACLs) {
	for _, a := range l {
		if Covers(a, Topic(topic)) {
			a.Pattern, a.Name = Literal, as
			renamed = append(renamed, a)
		}
	}
	return renamed
}
