//go:build integration

package oracle

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/brokertest"
)

var aclAPIs = everyVersionOf(kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs)

var aclScripts = []script{
	{"ACL filters", aclAPIs, filteringACLs},
	{"bad ACLs", aclAPIs, creatingBadACLs},
	{"hosts", nil, namingHosts},
}

type (
	creation  = kmsg.CreateACLsRequestCreation
	aclFilter = kmsg.DeleteACLsRequestFilter
)

const (
	anyPattern, matching = kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch
	literal, prefixed    = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
)

// grant takes ACLs as brokertest.ParseACL does, with $ for the round's prefix.
func (s *session) grant(acls ...string) *kmsg.CreateACLsRequest {
	req := brokertest.GrantRequest()
	for _, acl := range acls {
		req.Creations = append(req.Creations, brokertest.GrantRequest(strings.ReplaceAll(acl, "$", s.prefix)).Creations...)
	}
	return req
}

// aclsOf picks all of a user's. With no user it picks everyone's.
func aclsOf(user string, edits ...func(*aclFilter)) aclFilter {
	f := aclFilter{ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: anyPattern, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny}
	if user != "" {
		f.Principal = new("User:" + user)
	}
	for _, edit := range edits {
		edit(&f)
	}
	return f
}

func describeACLs(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleteACLs(filters ...aclFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}

func filteringACLs(s *session) {
	user := s.name("u")
	s.ask("create", s.grant(
		"allow $u read topic $ab", "allow $u write topic $ab", "deny $u read topic $ab 10.0.0.1", "allow $u all topic $ab*", "allow $u read topic $a*",
		"allow $u read topic $abc*", "allow $u describe topic *", "allow $u read group $ab", "allow $u alter cluster", "allow $u write transactionalid $a*",
		"allow $u read topic $ab 10.0.0.0/8", "allow $other read topic $ab", "allow * read topic $ab",
	))
	s.ask("create one again, twice", s.grant("allow $u read topic $ab", "allow $u read topic $ab"))
	of := func(pattern kmsg.ACLResourcePatternType, name *string) func(*aclFilter) {
		return func(f *aclFilter) { f.ResourcePatternType, f.ResourceName = pattern, name }
	}
	for _, pattern := range []kmsg.ACLResourcePatternType{anyPattern, matching, literal, prefixed} {
		s.ask(fmt.Sprint(pattern, " with no name"), describeACLs(aclsOf(user, of(pattern, nil))))
		for i, name := range []string{s.name("a"), s.name("ab"), s.name("abcd"), s.name("z"), "*", ""} {
			s.ask(fmt.Sprint(pattern, " with name ", i), describeACLs(aclsOf(user, of(pattern, &name))))
		}
	}
	named, denying := of(literal, new(s.name("ab"))), func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionTypeDeny }
	s.ask("any principal", describeACLs(aclsOf("", named)))
	s.ask("the wildcard principal", describeACLs(aclsOf("*", named)))
	s.ask("an empty principal", describeACLs(aclsOf("", named, func(f *aclFilter) { f.Principal = new("") })))
	s.ask("groups", describeACLs(aclsOf(user, func(f *aclFilter) { f.ResourceType = kmsg.ACLResourceTypeGroup })))
	s.ask("denials", describeACLs(aclsOf(user, denying)))
	for _, op := range []kmsg.ACLOperation{kmsg.ACLOperationAll, kmsg.ACLOperationRead, kmsg.ACLOperationDescribe} {
		s.ask(op.String(), describeACLs(aclsOf(user, func(f *aclFilter) { f.Operation = op })))
	}
	for _, host := range []string{"*", "10.0.0.1", "10.0.0.0/8", ""} {
		s.ask("host "+host, describeACLs(aclsOf(user, func(f *aclFilter) { f.Host = &host })))
	}
	for _, code := range []int8{0, 99} {
		for i, edit := range []func(*aclFilter){
			func(f *aclFilter) { f.ResourceType = kmsg.ACLResourceType(code) },
			func(f *aclFilter) { f.ResourcePatternType = kmsg.ACLResourcePatternType(code) },
			func(f *aclFilter) { f.Operation = kmsg.ACLOperation(code) },
			func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionType(code) },
		} {
			s.ask(fmt.Sprintf("describe with code %d in field %d", code, i), describeACLs(aclsOf(user, edit)))
			s.ask(fmt.Sprintf("delete with code %d in field %d", code, i), deleteACLs(aclsOf(user, edit)))
		}
	}
	s.ask("delete with no filters", deleteACLs())
	s.ask("delete nothing", deleteACLs(aclsOf(s.name("nobody"))))
	s.ask("delete with filters that overlap", deleteACLs(aclsOf(user, denying), aclsOf(user, named)))
	s.ask("delete what matches", deleteACLs(aclsOf(user, of(matching, new(s.name("ab"))))))
	s.ask("what is left", describeACLs(aclsOf(user)))
	s.ask("delete the rest", deleteACLs(aclsOf(user), aclsOf("", named)))
	s.ask("nothing is left", describeACLs(aclsOf(user)))
}

func creatingBadACLs(s *session) {
	try := func(name string, edit func(*creation)) {
		req := s.grant("allow $u read topic $t")
		edit(&req.Creations[0])
		s.ask(name, req)
	}
	for _, code := range []int8{0, 1, 99} {
		try(fmt.Sprint("code ", code, " as the resource type"), func(c *creation) { c.ResourceType = kmsg.ACLResourceType(code) })
		try(fmt.Sprint("code ", code, " as the pattern type"), func(c *creation) { c.ResourcePatternType = kmsg.ACLResourcePatternType(code) })
		try(fmt.Sprint("code ", code, " as the operation"), func(c *creation) { c.Operation = kmsg.ACLOperation(code) })
		try(fmt.Sprint("code ", code, " as the permission"), func(c *creation) { c.PermissionType = kmsg.ACLPermissionType(code) })
	}
	try("MATCH", func(c *creation) { c.ResourcePatternType = matching })
	try("no name", func(c *creation) { c.ResourceName = "" })
	try("a name that no topic can have", func(c *creation) { c.ResourceName += " ?" })
	try("a prefixed wildcard", func(c *creation) { c.ResourceName, c.ResourcePatternType = "*", prefixed })
	try("another cluster", func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeCluster })
	try("every cluster", func(c *creation) { c.ResourceType, c.ResourceName = kmsg.ACLResourceTypeCluster, "*" })
	try("a prefixed cluster", func(c *creation) {
		c.ResourceType, c.ResourceName, c.ResourcePatternType = kmsg.ACLResourceTypeCluster, "kafka-cluster", prefixed
	})
	try("a delegation token", func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeDelegationToken })
	try("two-phase commit", func(c *creation) { c.Operation = kmsg.ACLOperationDescribeTokens + 1 })
	try("the operation after it", func(c *creation) { c.Operation = kmsg.ACLOperationDescribeTokens + 2 })
	try("an operation of another type", func(c *creation) { c.Operation = kmsg.ACLOperationClusterAction })
	for _, principal := range []string{"", "u", "*", "User:", ":u", "Group:u", "User:a:b"} {
		try("principal "+principal, func(c *creation) { c.Principal = principal })
	}
	s.ask("a bad one and a good one", edited(s.grant("allow $u read topic $a", "allow $u read topic $b"), func(r *kmsg.CreateACLsRequest) { r.Creations[0].Host = "" }))
	s.ask("none", s.grant())
	s.ask("those that were taken", describeACLs(aclsOf(s.name("u"))))
	try("a user as the resource", func(c *creation) { c.ResourceType, c.Principal = kmsg.ACLResourceTypeUser, "User:"+s.name("v") })
	try("a very long name", func(c *creation) { c.ResourceName += strings.Repeat("x", 2000) })
}

// hostForms are only ever text in an ACL. Every client is at 127.0.0.1.
var hostForms = []string{
	"*", "127.0.0.1", "127.0.0.2", "127.0.0.01", "127.1", "localhost", "127.0.0.*", "::1", "0:0:0:0:0:0:0:1", "[::1]", "::ffff:127.0.0.1",
	"127.0.0.0/8", "127.0.0.1/32", "127.0.0.0/31", "127.0.0.2/31", "127.0.0.0/32", "127.0.0.0/24", "127.0.0.9/24", "0.0.0.0/0", "10.0.0.0/8",
	"::/0", "::1/128", "2001:db8::/32", "2001:db8::1/32", "::ffff:127.0.0.0/104", "::ffff:127.0.0.1/32", "fe80::1%1/64",
	"127.0.0.0/33", "::/129", "127.0.0.0/-1", "127.0.0.0/08", "127.0.0.00/8", "127.0.0.0/", "/8", "127.0/8", "127.0.0.0/255.0.0.0", "127.0.0.0/8/8",
}

// Kafka compares an ACL's host with Java's text for the client's address. Not every machine can show that over IPv6.
func TestOnlyJavasSpellingOfAnAddressAllows(t *testing.T) {
	caller := access.Caller{Principal: "User:u", Host: netip.MustParseAddr("2001:db8::a")}
	for host, allows := range map[string]bool{"2001:db8:0:0:0:0:0:a": true, "2001:db8::a/128": true, "2001:db8::a": false, "2001:0db8:0:0:0:0:0:A": false} {
		decide := func(permission string) access.Verdict {
			return access.ACLs{brokertest.ParseACL(permission + " u read topic t " + host)}.Decide(caller, access.Read, access.Topic("t"))
		}
		if got := decide("allow"); (got == access.Allowed) != allows || decide("deny") != access.Denied {
			t.Errorf("host %s: allowing gives %v, and denying %v", host, got, decide("deny"))
		}
	}
}

func namingHosts(s *session) {
	user := s.name("u")
	s.addUsers(user)
	s.ask("", s.grant("allow $u describe topic $denied*"))
	for i, host := range hostForms {
		s.ask("create "+host, s.grant(fmt.Sprintf("allow $u describe topic $allowed%d %s", i, host), fmt.Sprintf("deny $u describe topic $denied%d %s", i, host)))
	}
	s.become(user)
	for i, host := range hostForms {
		s.ask("allow "+host, metadata(s.name(fmt.Sprint("allowed", i))))
		s.ask("deny "+host, metadata(s.name(fmt.Sprint("denied", i))))
	}
}
