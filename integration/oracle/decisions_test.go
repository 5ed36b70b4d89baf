//go:build integration

package oracle

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

var (
	aclSeed = flag.Uint64("seed", 1, "the seed of the random ACLs")
	aclSets = flag.Int("sets", 100, "how many sets of random ACLs to compare")
)

// loneScripts have ACLs for every user and resource, so nothing runs beside them.
var loneScripts = []script{{"random ACLs", nil, decidingAtRandom}}

// These few names are prefixes of each other in many ways. None of the resources exists, so no request changes anything.
var (
	aclNames   = []string{"a", "aa", "ab", "aab", "aba", "abb", "b", "ba"}
	askedNames = append([]string{"aaa", "abab", "bb", "c"}, aclNames...)
	aclUsers   = []string{"ann", "anna"}
	aclHosts   = []string{"127.0.0.1", "127.0.0.2", "127.0.0.0/8", "127.0.0.1/32", "10.0.0.0/8", "::1", "::/0"}
	aclRights  = map[string][]string{
		"topic":           {"all", "read", "write", "write", "create", "delete", "alter", "describe", "describeconfigs", "alterconfigs"},
		"group":           {"all", "read", "write", "delete", "describe", "describeconfigs", "alterconfigs"},
		"transactionalid": {"all", "read", "write", "describe"},
		"cluster":         {"all", "create", "alter", "describe", "clusteraction", "describeconfigs", "alterconfigs", "idempotentwrite"},
	}
)

func randomACL(r *rand.Rand) string {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	kind, name := pick("topic", "topic", "topic", "group", "group", "transactionalid", "cluster"), "kafka-cluster"
	if kind != "cluster" {
		name = pick("*", pick(aclNames...), pick(aclNames...), pick(aclNames...)+"*", pick(aclNames...)+"*", pick(aclNames...)+"*")
	}
	return strings.Join([]string{pick("allow", "allow", "deny"), pick("*", aclUsers[0], aclUsers[1]), pick(aclRights[kind]...), kind, name, pick("*", "*", pick(aclHosts...))}, " ")
}

func decidingAtRandom(s *session) {
	r, conns := rand.New(rand.NewPCG(*aclSeed, 0)), map[string]*brokertest.Client{}
	s.addUsers(aclUsers...)
	for _, user := range aclUsers {
		s.become(user)
		conns[user] = s.conn
	}
	decisions := 0
	for set := range *aclSets {
		acls := make([]string, 1+r.IntN(60))
		for i := range acls {
			acls[i] = randomACL(r)
		}
		if *showAnswers && s.server.lags {
			s.t.Logf("set %d: %s", set, strings.Join(acls, ", "))
		}
		s.asAdmin(func() {
			brokertest.Ask[kmsg.Response](s.conn, edited(deleteACLs(aclsOf("")), func(r *kmsg.DeleteACLsRequest) { r.Version = 3 }))
			s.ask("", s.grant(acls...))
		})
		for _, user := range aclUsers {
			s.user, s.conn = user, conns[user]
			decisions += s.askForDecisions(fmt.Sprintf("set %d, %s", set, user))
		}
	}
	s.asAdmin(func() { s.ask("", deleteACLs(aclsOf(""))) })
	s.t.Logf("%s made %d decisions on %d sets of ACLs from -seed %d", s, decisions, *aclSets, *aclSeed)
}

// askForDecisions returns how many pairs of an operation and a resource the answers decide.
func (s *session) askForDecisions(who string) (decisions int) {
	// The bits of all operations come only with Describe, so a few are also tried.
	count := func(bits int32, with, without int) {
		if bits > 0 {
			decisions += with
		} else {
			decisions += without
		}
	}
	for _, t := range ask[*kmsg.MetadataResponse](s, who+", topics", edited(metadata(askedNames...), withOperations)).Topics {
		count(t.AuthorizedOperations, 8, 4)
	}
	s.with(kmsg.DescribeGroups, 5, func() { // later versions give no bits for a group that does not exist
		req := &kmsg.DescribeGroupsRequest{Groups: askedNames, IncludeAuthorizedOperations: true}
		for _, g := range ask[*kmsg.DescribeGroupsResponse](s, who+", groups", req).Groups {
			count(g.AuthorizedOperations, 5, 2)
		}
	})
	cluster := &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}
	count(ask[*kmsg.DescribeClusterResponse](s, who+", the cluster", cluster).ClusterAuthorizedOperations, 7, 1)

	reads, writes, trims := describeProducers(""), produce(topic{}, 0, nil), deleteRecords(topic{}, 0, 0)
	reads.Topics, writes.Topics, trims.Topics = nil, nil, nil
	for _, name := range askedNames {
		reads.Topics = append(reads.Topics, describeProducers(name, 0).Topics...)
		writes.Topics = append(writes.Topics, produce(topic{name: name}, 0, records("a")).Topics...)
		trims.Topics = append(trims.Topics, deleteRecords(topic{name: name}, 0, 0).Topics...)
	}
	s.ask(who+", read", reads)
	s.with(kmsg.Produce, 12, func() { s.ask(who+", write", writes) })
	s.ask(who+", delete", trims)
	s.ask(who+", delete groups", deleteGroups(askedNames...))
	s.ask(who+", describe transactions", &kmsg.DescribeTransactionsRequest{TransactionalIDs: askedNames})
	for _, name := range askedNames[3:7] {
		s.ask(who+", end transaction "+name, &kmsg.EndTxnRequest{TransactionalID: name})
		decisions++
	}
	s.idempotentProducer(who + ", write to some topic")
	return decisions + len(askedNames) + 1
}

func withOperations(r *kmsg.MetadataRequest) {
	r.IncludeTopicAuthorizedOperations, r.IncludeClusterAuthorizedOperations = true, true
}

func (s *session) idempotentProducer(name string) {
	resp := askUntil(s, name, kmsg.NewPtrInitProducerIDRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode != kerr.CoordinatorLoadInProgress.Code })
	if resp.ErrorCode == 0 {
		s.producers[resp.ProducerID] = "a new ID"
	}
}
