package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

// rule is what an API asks of a client.
type rule struct {
	// needs are ACLs without their first two words. Each is necessary, and together they are enough.
	needs []string
	// request is about the topic "events", the group "team" and the transactional ID "job".
	request kmsg.Request
	// hides is set for an API that leaves this name out of its answer, and does not refuse.
	hides string
	// early is set for one that is answered before a client is known.
	early bool
}

func needs(request kmsg.Request, rights ...string) rule { return rule{needs: rights, request: request} }

const (
	readTopic, writeTopic, describeEvents = "read topic events", "write topic events", "describe topic events"
	readGroup, describeGroup              = "read group team", "describe group team"
	writeJob, describeJob                 = "write transactional_id job", "describe transactional_id job"
	alterCluster, describeCluster         = "alter cluster", "describe cluster"
)

func transactionalProduce() kmsg.Request {
	req := brokertest.ProduceRequest(topic, 0, batchtest.Build(batchtest.Values(1, "v"), batchtest.Producer(7, 0, 0), batchtest.Transactional))
	req.TransactionID = new("job")
	return req
}

var partition0 = []int32{0}

// rules has every API. Those with several kinds of request have several rules.
func rules() []rule {
	return []rule{
		{request: &kmsg.ApiVersionsRequest{}, early: true},
		{request: &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, early: true},
		{request: &kmsg.SASLAuthenticateRequest{Version: 1}, early: true},
		needs(kmsg.NewPtrDescribeClusterRequest()),

		needs(brokertest.ProduceRequest(topic, 0, batchOf("v")), writeTopic),
		needs(transactionalProduce(), writeTopic, writeJob),
		needs(fetchRequest(0), readTopic),
		needs(listOffsetsRequest(0, latest), describeEvents),
		needs(epochRequest(-1, 0), describeEvents),
		needs(metadataRequest(topic), describeEvents),
		needs(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("auto")}}}, "create topic auto", "describe topic auto"),
		{request: &kmsg.MetadataRequest{Version: 12}, needs: []string{describeEvents}, hides: topic},
		needs(pageRequest(10, topic), describeEvents),
		{request: pageRequest(10), needs: []string{describeEvents}, hides: topic},
		needs(createRequest(newTopic("made", 1, 1)), "create topic made"),
		needs(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"doomed"}}, "delete topic doomed"),
		needs(growRequest(topic, 2), "alter topic events"),
		needs(trimRequest(topic, 0), "delete topic events"),
		needs(configsRequest(kmsg.ConfigResourceTypeTopic, topic), "describe_configs topic events"),
		needs(configsRequest(kmsg.ConfigResourceTypeGroupConfig, "team"), "describe_configs group team"),
		needs(configsRequest(kmsg.ConfigResourceTypeBroker, "0"), "describe_configs cluster"),
		needs(replaceRequest(topic, set("flush.ms", "1")), "alter_configs topic events"),
		needs(editRequest(topic, set("flush.ms", "1")), "alter_configs topic events"),
		needs(brokerEdit("0", set("leader.replication.throttled.rate", "1")), "alter_configs cluster"),
		needs(&kmsg.ListConfigResourcesRequest{Version: 1}, "describe_configs cluster"),
		needs(&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partition0}}}, readTopic),

		needs(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "team"}, describeGroup),
		needs(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: []string{"job"}}, describeJob),
		needs(&kmsg.JoinGroupRequest{Version: 5, Group: "team"}, readGroup),
		needs(&kmsg.SyncGroupRequest{Group: "team"}, readGroup),
		needs(&kmsg.HeartbeatRequest{Group: "team"}, readGroup),
		needs(&kmsg.LeaveGroupRequest{Group: "team"}, readGroup),
		needs(&kmsg.ConsumerGroupHeartbeatRequest{Group: "team", MemberID: "m", MemberEpoch: 5, SubscribedTopicNames: []string{topic}}, readGroup, describeEvents),
		needs(commitRequest(), readGroup, readTopic),
		needs(&kmsg.OffsetFetchRequest{Version: 7, Group: "team", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partition0}}}, describeGroup, describeEvents),
		{request: &kmsg.OffsetFetchRequest{Version: 7, Group: "team"}, needs: []string{describeGroup, describeEvents}, hides: topic},
		needs(&kmsg.OffsetDeleteRequest{Group: "team", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 9}}}}},
			"delete group team", readTopic),
		{request: &kmsg.ListGroupsRequest{}, needs: []string{describeGroup}, hides: "team"},
		needs(&kmsg.DescribeGroupsRequest{Groups: []string{"team"}}, describeGroup),
		needs(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"team"}}, describeGroup),
		needs(&kmsg.DeleteGroupsRequest{Groups: []string{"other"}}, "delete group other"),

		needs(kmsg.NewPtrInitProducerIDRequest(), "write topic any"),
		needs(initRequest(), writeJob),
		needs(&kmsg.AddPartitionsToTxnRequest{TransactionalID: "job", Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partition0}}}, writeJob, writeTopic),
		needs(&kmsg.AddOffsetsToTxnRequest{TransactionalID: "job", Group: "team"}, writeJob, readGroup),
		needs(&kmsg.TxnOffsetCommitRequest{TransactionalID: "job", Group: "team", Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}},
		}}, writeJob, readGroup, readTopic),
		needs(&kmsg.EndTxnRequest{TransactionalID: "job"}, writeJob),
		needs(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{Committed: true, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: partition0}}},
		}}, alterCluster),
		needs(&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"job"}}, describeJob),
		{request: kmsg.NewPtrListTransactionsRequest(), needs: []string{describeJob}, hides: "job"},

		needs(&kmsg.ElectLeadersRequest{Version: 1}, alterCluster),
		needs(brokertest.ReassignRequest(topic, 0, nil), alterCluster),
		needs(kmsg.NewPtrListPartitionReassignmentsRequest(), describeCluster),
		needs(quorumRequest("__cluster_metadata"), describeCluster),
		needs(&kmsg.DescribeLogDirsRequest{Version: 4}, describeCluster),
		needs(&kmsg.AlterReplicaLogDirsRequest{Version: 1, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: "/data", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: partition0}}},
		}}, alterCluster),
		needs(brokertest.AllACLsRequest(), describeCluster),
		needs(brokertest.GrantRequest("allow nobody read topic x"), alterCluster),
		needs(&kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{
			{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1, Principal: new("User:nobody")},
		}}, alterCluster),
		needs(&kmsg.DescribeUserSCRAMCredentialsRequest{}, describeCluster),
		needs(brokertest.UserRequest("made", "secret"), alterCluster),
		needs(&kmsg.DescribeClientQuotasRequest{}, "describe_configs cluster"),
		needs(brokertest.QuotaRequest("nobody", "producer_byte_rate", 1), "alter_configs cluster"),
	}
}

func commitRequest() *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: "team", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}},
	}}
}

func initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: new("job"), TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}
}

// codesIn returns every error code of an answer.
func codesIn(v reflect.Value) (codes []int16) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, codesIn(v.Index(i))...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" && value.Int() != 0 {
				codes = append(codes, int16(value.Int()))
			}
			codes = append(codes, codesIn(value)...)
		}
	default:
	}
	return codes
}

func (r rule) refuses(c *brokertest.Client) bool {
	resp := brokertest.Ask[kmsg.Response](c, r.request)
	if r.hides != "" {
		return !bytes.Contains(resp.AppendTo(nil), []byte(r.hides))
	}
	return slices.ContainsFunc(codesIn(reflect.ValueOf(resp)), func(code int16) bool {
		return strings.HasSuffix(kerr.TypedErrorForCode(code).Message, "_AUTHORIZATION_FAILED")
	})
}

// guarded runs a node with access control, and returns its superuser's connection.
func guarded(t *testing.T, users ...string) (*brokertest.Node, *brokertest.Client) {
	t.Helper()
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	n := brokertest.Start(t, config)
	admin := n.Dial().Login("admin")
	admin.Create(topic, 1)
	for _, user := range users {
		admin.AddUser(user)
	}
	return n, admin
}

func until(t *testing.T, c *brokertest.Client, req kmsg.Request) {
	t.Helper()
	brokertest.Eventually(t, kmsg.NameForKey(req.Key())+" works", func() bool { return codesIn(reflect.ValueOf(brokertest.Ask[kmsg.Response](c, req))) == nil })
}

func TestEveryAPIHasARule(t *testing.T) {
	t.Parallel()
	for _, api := range advertised(brokertest.Start(t, brokertest.Config()).Dial()) {
		if !slices.ContainsFunc(rules(), func(r rule) bool { return r.request.Key() == api.ApiKey }) {
			t.Errorf("%s is advertised, and rules does not say who may use it", kmsg.NameForKey(api.ApiKey))
		}
	}
}

func TestEveryAPIRefusesAClientWithNoCredentialsOrWrongOnes(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t)
	for _, r := range rules() {
		name := kmsg.NameForKey(r.request.Key())
		if _, err := brokertest.Try[kmsg.Response](n.Dial(), r.request); (err == nil) != r.early {
			t.Errorf("%s with no credentials: %v", name, err)
		}
	}
	// The requests are sent at once, as by a client that does not look at the answers.
	var clients []*brokertest.Client
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}
	login := &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00admin\x00wrong")}
	for _, r := range rules() {
		c := n.Dial()
		must(t, errors.Join(c.Send(handshake), c.Send(login), c.Send(r.request)))
		clients = append(clients, c)
	}
	for i, c := range clients {
		hasCode(t, "handshake", receive[*kmsg.SASLHandshakeResponse](t, c, handshake).ErrorCode, nil)
		hasCode(t, "login", receive[*kmsg.SASLAuthenticateResponse](t, c, login).ErrorCode, kerr.SaslAuthenticationFailed)
		equal(t, "bytes of reply to "+kmsg.NameForKey(rules()[i].request.Key()), len(awaitClose(t, c)), 0)
	}
	equal(t, "topics", topicNames(admin, &kmsg.MetadataRequest{Version: 12}), []string{topic})
	equal(t, "records", admin.ReadAll(topic, 0), nil)
	_, err := n.Dial().TryLogin(plain.Auth{User: "admin", Pass: brokertest.PasswordOf("admin")}.AsMechanism())
	must(t, err)
}

func TestEveryAPINeedsItsRightsAndNoMore(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	admin.Create("doomed", 1)
	for _, req := range []kmsg.Request{
		&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "team"}, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "job"},
		commitRequest(), initRequest(), &kmsg.ListGroupsRequest{}, kmsg.NewPtrListTransactionsRequest(),
	} {
		until(t, admin, req)
	}
	alice := n.Dial().Login("alice")
	with := func(acls []string, check func()) {
		admin.Grant(acls...)
		check()
		for _, acl := range acls {
			must(t, admin.Revoke(acl))
		}
	}
	allow := func(rights []string) (acls []string) {
		for _, right := range rights {
			acls = append(acls, "allow alice "+right)
		}
		return acls
	}
	for _, r := range slices.DeleteFunc(rules(), func(r rule) bool { return r.early }) {
		name := fmt.Sprint(kmsg.NameForKey(r.request.Key()), r.needs)
		for i, right := range r.needs {
			with(allow(slices.Delete(slices.Clone(r.needs), i, i+1)), func() { equal(t, name+" is refused without "+right, r.refuses(alice), true) })
			with(append(allow(r.needs), "deny * "+right), func() { equal(t, name+" is refused with a denial of "+right, r.refuses(alice), true) })
		}
		with(allow(r.needs), func() { equal(t, name+" is refused with its rights", r.refuses(alice), false) })
	}
	equal(t, "records, of which one produce had the right", admin.ReadAll(topic, 0), []string{"v"})
}

func TestATopicIsAsGuardedByIDAsByName(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	alice, id := n.Dial().Login("alice"), describeTopic(admin, topic).TopicID
	produce, fetch := brokertest.ProduceRequest("", 0, batchOf("v")), brokertest.FetchRequest("", 0, 0)
	produce.Version, produce.Topics[0].TopicID, fetch.Version, fetch.Topics[0].TopicID = 13, id, 13, id
	for _, req := range []kmsg.Request{
		produce, fetch, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}},
		&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}},
	} {
		resp := brokertest.Ask[kmsg.Response](alice, req)
		equal(t, kmsg.NameForKey(req.Key()), codesIn(reflect.ValueOf(resp)), []int16{kerr.TopicAuthorizationFailed.Code})
		equal(t, "it gives the name away", bytes.Contains(resp.AppendTo(nil), []byte(topic)), false)
	}
}

func TestAFetchSessionIsItsOwnersAndFollowsItsRights(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice", "bob")
	admin.Grant("allow alice read topic events", "allow bob read topic events")
	alice, opening := n.Dial().Login("alice"), fetchRequest(0)
	opening.SessionEpoch = 0
	next := &kmsg.FetchRequest{Version: 12, SessionID: brokertest.Ask[*kmsg.FetchResponse](alice, opening).SessionID, SessionEpoch: 1, MaxBytes: 1 << 20}
	hasCode(t, "another user", brokertest.Ask[*kmsg.FetchResponse](n.Dial().Login("bob"), next).ErrorCode, kerr.FetchSessionIDNotFound)
	admin.Produce(topic, 0, "v")
	must(t, admin.Revoke("allow alice read topic events"))
	part := fetch(alice, next)[0]
	hasCode(t, "after the right is gone", part.ErrorCode, kerr.TopicAuthorizationFailed)
	equal(t, "bytes of records", len(part.RecordBatches), 0)
}

func TestARegularExpressionMatchesOnlyTheTopicsThatItsMemberMayDescribe(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	admin.Create("eventual", 1)
	admin.Grant("allow alice read group team", "allow alice read topic events")
	alice := n.Dial().Login("alice")
	until(t, alice, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "team"})
	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "team", MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicRegex: new("event.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	expect := func(names ...string) {
		t.Helper()
		brokertest.Eventually(t, fmt.Sprint("the member has ", names), func() bool {
			resp := brokertest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](alice, beat)
			if resp.ErrorCode != 0 {
				return false
			}
			beat.MemberEpoch, beat.Topics = resp.MemberEpoch, beat.Topics[:0]
			for _, assigned := range resp.Assignment.Topics {
				beat.Topics = append(beat.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: assigned.TopicID, Partitions: assigned.Partitions})
			}
			return len(beat.Topics) == len(names) && !slices.ContainsFunc(names, func(name string) bool {
				return !slices.ContainsFunc(beat.Topics, func(owned kmsg.ConsumerGroupHeartbeatRequestTopic) bool {
					return owned.TopicID == describeTopic(admin, name).TopicID
				})
			})
		})
	}
	expect(topic)
	admin.Grant("allow alice read topic eventual")
	expect(topic, "eventual")
	must(t, admin.Revoke("allow alice read topic events"))
	expect("eventual")
}
