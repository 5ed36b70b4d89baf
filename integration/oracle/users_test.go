//go:build integration

package oracle

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

var (
	userScripts  = []script{{"users", everyVersionOf(kmsg.DescribeUserSCRAMCredentials, kmsg.AlterUserSCRAMCredentials), managingUsers}}
	quotaScripts = []script{
		{"alter quotas", everyVersionOf(kmsg.AlterClientQuotas), alteringQuotas},
		{"describe quotas", everyVersionOf(kmsg.DescribeClientQuotas), describingQuotas},
	}
)

type (
	upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	removal   = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

const sha256, sha512 = 1, 2

func credential(user string, hash int8, edits ...func(*upsertion)) (u upsertion) {
	for _, u = range brokertest.UserRequest(user, brokertest.PasswordOf(user)).Upsertions {
		if u.Mechanism == hash {
			break
		}
	}
	u.Mechanism = hash
	for _, edit := range edits {
		edit(&u)
	}
	return u
}

func alterUsers(removals []removal, upsertions ...upsertion) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: removals, Upsertions: upsertions}
}

// addUsers sends a request for each hash, since Kafka takes one change of a user at a time.
func (s *session) addUsers(users ...string) {
	for _, hash := range []int8{sha256, sha512} {
		req := alterUsers(nil)
		for _, user := range users {
			req.Upsertions = append(req.Upsertions, credential(user, hash))
		}
		s.ask("", req)
	}
}

func describeUsers(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, user := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	return req
}

func managingUsers(s *session) {
	a, b, c := s.name("a"), s.name("b"), s.name("c")
	iterations := func(n int32) func(*upsertion) { return func(u *upsertion) { u.Iterations = n } }
	s.ask("add two", alterUsers(nil, credential(a, sha256), credential(b, sha512, iterations(16384))))
	s.ask("add the other hash", alterUsers(nil, credential(a, sha512)))
	s.ask("replace one", alterUsers(nil, credential(a, sha256, iterations(8192))))
	s.ask("describe some", describeUsers(a, b, c))
	s.ask("describe all", describeUsers())
	s.ask("describe an empty list", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}})
	s.ask("describe one twice", describeUsers(a, a, b))
	s.ask("describe an unknown one twice", describeUsers(c, c))
	s.ask("describe no name", describeUsers(""))

	s.ask("no changes", alterUsers(nil))
	s.ask("no name", alterUsers(nil, credential("", sha256)))
	s.ask("too few iterations", alterUsers(nil, credential(c, sha256, iterations(4095))))
	s.ask("too many iterations", alterUsers(nil, credential(c, sha256, iterations(16385))))
	s.ask("hash 0", alterUsers(nil, credential(c, 0)))
	s.ask("hash 3", alterUsers(nil, credential(c, 3)))
	s.ask("one hash twice", alterUsers(nil, credential(c, sha256), credential(c, sha256)))
	s.ask("set and delete one hash", alterUsers([]removal{{Name: b, Mechanism: sha512}}, credential(b, sha512)))
	s.ask("a bad user and a good one", alterUsers(nil, credential(c, 0), credential(b, sha256)))
	s.ask("delete an unknown user", alterUsers([]removal{{Name: c, Mechanism: sha256}}))
	s.ask("delete no name", alterUsers([]removal{{Mechanism: sha256}}))
	s.ask("delete hash 3", alterUsers([]removal{{Name: a, Mechanism: 3}}))
	s.ask("delete one hash twice", alterUsers([]removal{{Name: a, Mechanism: sha256}, {Name: a, Mechanism: sha256}}))
	s.ask("delete", alterUsers([]removal{{Name: a, Mechanism: sha256}}))
	s.ask("delete it again", alterUsers([]removal{{Name: a, Mechanism: sha256}}))
	s.ask("delete the last", alterUsers([]removal{{Name: a, Mechanism: sha512}}))
	s.ask("describe what is left", describeUsers(a, b, c))

	s.ask("both hashes at once", alterUsers(nil, credential(a, sha256), credential(a, sha512)))
	s.ask("no salt", alterUsers(nil, credential(c, sha256, func(u *upsertion) { u.Salt = nil })))
	s.ask("no salted password", alterUsers(nil, credential(c, sha512, func(u *upsertion) { u.SaltedPassword = nil })))
}

type (
	party     = kmsg.AlterClientQuotasRequestEntryEntity
	quotaOp   = kmsg.AlterClientQuotasRequestEntryOp
	component = kmsg.DescribeClientQuotasRequestComponent
)

const (
	ofUser, ofClient, ofIP    = "user", "client-id", "ip"
	produceRate, fetchRate    = "producer_byte_rate", "consumer_byte_rate"
	exactly, byDefault, anyOf = kmsg.QuotasMatchTypeExact, kmsg.QuotasMatchTypeDefault, kmsg.QuotasMatchTypeAny
)

func alterQuota(entity []party, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: entity, Ops: ops}}}
}

func rate(key string, value float64) quotaOp { return quotaOp{Key: key, Value: value} }

func describeQuotas(strict bool, components ...component) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Strict: strict, Components: components}
}

func match(kind string, how kmsg.QuotasMatchType, name *string) component {
	return component{EntityType: kind, MatchType: how, Match: name}
}

func alteringQuotas(s *session) {
	name := new(s.name("a"))
	user, some := []party{{Type: ofUser, Name: name}}, rate(produceRate, 1000)
	try := func(step string, req *kmsg.AlterClientQuotasRequest) {
		s.ask(step, req)
		s.ask(step+", described", describeQuotas(false, match(ofUser, exactly, name)))
	}
	try("set two", alterQuota(user, some, rate(fetchRate, 2000)))
	try("validate only", edited(alterQuota(user, rate(produceRate, 5)), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }))
	try("no changes", alterQuota(user))
	try("remove one", alterQuota(user, quotaOp{Key: fetchRate, Remove: true}))
	try("remove it again", alterQuota(user, quotaOp{Key: fetchRate, Remove: true}))
	try("one key twice", alterQuota(user, rate(produceRate, 1), rate(produceRate, 2)))
	try("a good key and an unknown one", alterQuota(user, rate(produceRate, 3), rate("unknown", 1)))
	try("one entity twice", edited(alterQuota(user, some), func(r *kmsg.AlterClientQuotasRequest) { r.Entries = append(r.Entries, r.Entries[0]) }))
	try("remove the last", alterQuota(user, quotaOp{Key: produceRate, Remove: true}))

	check := func(step string, entity []party, ops ...quotaOp) {
		s.ask(step, edited(alterQuota(entity, ops...), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }))
	}
	check("zero", user, rate(produceRate, 0))
	check("negative", user, rate(produceRate, -1))
	check("a fraction", user, rate(produceRate, 1.5))
	check("the largest", user, rate(produceRate, math.MaxInt64))
	check("too large", user, rate(produceRate, 1e19))
	check("infinite", user, rate(produceRate, math.Inf(1)))
	check("not a number", user, rate(produceRate, math.NaN()))
	check("remove an unknown key", user, quotaOp{Key: "unknown", Remove: true})
	check("the default user", []party{{Type: ofUser}}, some)
	check("both defaults", []party{{Type: ofUser}, {Type: ofClient}}, some)
	check("no entity", nil, some)
	check("an empty name", []party{{Type: ofUser, Name: new("")}}, some)
	check("an unknown type", []party{{Type: "unknown", Name: name}}, some)
	check("one type twice", []party{user[0], user[0]}, some)
	check("a user and an address", []party{user[0], {Type: ofIP}}, some)
	check("a byte rate for an address", []party{{Type: ofIP}}, some)
	check("other quotas, of request time", user, rate("request_percentage", 50))
	check("other quotas, of mutations", user, rate("controller_mutation_rate", 50))
	check("other quotas, of connections", []party{{Type: ofIP}}, rate("connection_creation_rate", 50))
	check("other quotas, of cold reads", user, rate("cold_read_byte_rate", 50))
	s.ask("no entries", &kmsg.AlterClientQuotasRequest{})
}

func describingQuotas(s *session) {
	a, b := new(s.name("a")), new(s.name("b"))
	// Each has one of this round's names, so that it holds no other round back.
	for i, entity := range [][]party{
		{{Type: ofUser, Name: a}}, {{Type: ofUser, Name: b}}, {{Type: ofClient, Name: a}},
		{{Type: ofUser, Name: a}, {Type: ofClient, Name: b}}, {{Type: ofUser, Name: a}, {Type: ofClient}}, {{Type: ofClient, Name: b}, {Type: ofUser}},
	} {
		s.ask("", alterQuota(entity, rate(produceRate, float64(1000+i))))
	}
	type half struct {
		name       string
		components []component
	}
	halves := func(kind string, name *string) []half {
		return []half{
			{"no " + kind, nil}, {"one " + kind, []component{match(kind, exactly, name)}},
			{"the default " + kind, []component{match(kind, byDefault, nil)}}, {"any " + kind, []component{match(kind, anyOf, nil)}},
		}
	}
	for _, user := range halves(ofUser, a) {
		for _, client := range halves(ofClient, b) {
			both := slices.Concat(user.components, client.components)
			s.ask(user.name+" and "+client.name, describeQuotas(false, both...))
			s.ask(user.name+" and "+client.name+", strictly", describeQuotas(true, both...))
		}
	}
	s.ask("any address", describeQuotas(false, match(ofIP, anyOf, nil)))
	s.ask("an address and a user", describeQuotas(false, match(ofIP, anyOf, nil), match(ofUser, anyOf, nil)))
	s.ask("an empty name", describeQuotas(false, match(ofUser, exactly, new(""))))
	s.ask("exactly no name", describeQuotas(false, match(ofUser, exactly, nil)))
	s.ask("a default with a name", describeQuotas(false, match(ofUser, byDefault, a)))
	s.ask("any with a name", describeQuotas(false, match(ofUser, anyOf, a)))
	s.ask("an unknown match", describeQuotas(false, match(ofUser, 9, nil)))
	s.ask("an unknown type", describeQuotas(false, match("unknown", anyOf, nil)))
	s.ask("an empty type", describeQuotas(false, match("", anyOf, nil)))
	s.ask("one type twice", describeQuotas(false, match(ofUser, anyOf, nil), match(ofUser, anyOf, nil)))
}
