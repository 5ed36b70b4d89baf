package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/access"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/quota"
	"shadowlog/remote"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

func guard(t *testing.T, c broker.Config) broker.Config {
	t.Helper()
	brokertest.Guard(t, &c)
	return c
}

// guardedOrigin has a record in "events" and in "secrets". Alice may read the first, by a prefix, and bob neither.
func guardedOrigin(t *testing.T, bucket remote.Store) (*brokertest.Node, *brokertest.Client) {
	t.Helper()
	n := brokertest.Start(t, guard(t, brokertest.OriginConfig(bucket)))
	admin := n.Dial().Login("admin")
	admin.AddUser("alice")
	admin.AddUser("bob")
	admin.Grant("allow alice read topic event*", "allow alice read group team")
	admin.SetQuota("alice", quota.Fetch, 1e9)
	for _, name := range []string{topic, "secrets"} {
		admin.Create(name, 1)
		admin.Produce(name, 0, "v")
	}
	awaitPublished(t, n)
	return n, admin
}

func awaitPublished(t *testing.T, n *brokertest.Node) {
	t.Helper()
	brokertest.Eventually(t, "everything is archived", func() bool {
		metrics := webClient{user: "admin"}.expect(t, n, "GET /metrics", "", http.StatusOK)
		return strings.Count(metrics, "\nshadowlog_unarchived_bytes{") == len(noneUnarchived.FindAllString(metrics, -1))
	})
}

var noneUnarchived = regexp.MustCompile(`(?m)^shadowlog_unarchived_bytes\{.*\} 0$`)

// awaitReads waits until a client gets a record from exactly these of the topics, and is denied the others.
func awaitReads(t *testing.T, c *brokertest.Client, topics string, want ...string) {
	t.Helper()
	brokertest.Eventually(t, fmt.Sprintf("of %s it can read %v", topics, want), func() bool {
		return !slices.ContainsFunc(strings.Fields(topics), func(name string) bool {
			records, _, err := c.TryFetch(name, 0, 0)
			return slices.Contains(want, name) && len(records) == 0 || !slices.Contains(want, name) && !errors.Is(err, kerr.TopicAuthorizationFailed)
		})
	})
}

func expectACLs(t *testing.T, c *brokertest.Client, acls ...string) {
	t.Helper()
	var want []shadowindex.ACL
	for _, text := range acls {
		want = append(want, brokertest.ParseACL(text))
	}
	if got := c.ACLs(); !slices.Equal(got, access.Sorted(want)) {
		t.Errorf("the ACLs are\n%v\nwant\n%v", got, access.Sorted(want))
	}
}

func TestAReplicaEnforcesItsOriginsACLs(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	_, origin := guardedOrigin(t, bucket)
	n := brokertest.Start(t, guard(t, brokertest.ReplicaConfig(readOnly(t, bucket))))
	admin, alice, bob := n.Dial().Login("admin"), n.Dial().Login("alice"), n.Dial().Login("bob")
	admin.Create("eventual", 1)
	admin.Produce("eventual", 0, "the replica's own")
	const all = "events secrets eventual"
	awaitReads(t, alice, all, topic)
	awaitReads(t, bob, all)
	expectACLs(t, admin, "allow alice read topic event*", "allow alice read group team")
	for group, want := range map[string]bool{"team": false, "other": true} {
		code := brokertest.Ask[*kmsg.HeartbeatResponse](alice, &kmsg.HeartbeatRequest{Group: group}).ErrorCode
		if denied := code == kerr.GroupAuthorizationFailed.Code; denied != want {
			t.Errorf("group %s gives %v", group, kerr.ErrorForCode(code))
		}
	}

	admin.Grant("allow bob read topic *")
	awaitReads(t, bob, all, "eventual")
	origin.Grant("allow bob read topic secrets")
	awaitReads(t, bob, all, "eventual", "secrets")
	admin.Grant("deny bob read topic secrets")
	awaitReads(t, bob, all, "eventual")
	if err := admin.Revoke("allow alice read topic event*"); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("deleting the origin's ACL at the replica: %v", err)
	}
	if err := origin.Revoke("allow alice read topic event*"); err != nil {
		t.Fatal(err)
	}
	awaitReads(t, alice, all)
}

func TestARenamedTopicKeepsItsOriginsACLs(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	_, origin := guardedOrigin(t, bucket)
	config := guard(t, brokertest.Config())
	brokertest.UseBuckets(&config, map[string]remote.Store{"far": readOnly(t, bucket)})
	n := brokertest.Start(t, config)
	// Each takes a name that the origin would decide otherwise on.
	for original, as := range map[string]string{topic: "secrets", "secrets": "events-eu"} {
		webClient{user: "admin"}.expect(t, n, "POST /v1/follows", fmt.Sprintf(`{"topic": %q, "from": "s3://far", "as": %q}`, original, as), http.StatusOK)
	}
	if _, err := n.Dial().TryLogin(brokertest.Scram("alice")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a user of the origin of single topics: %v", err)
	}
	admin := n.Dial().Login("admin")
	admin.AddUser("alice")
	alice := n.Dial().Login("alice")
	awaitReads(t, alice, "secrets events-eu", "secrets")
	expectACLs(t, admin, "allow alice read topic secrets")
	origin.Grant("deny * all topic events", "allow alice read topic secrets")
	awaitReads(t, alice, "secrets events-eu", "events-eu")
	expectACLs(t, admin, "allow alice read topic secrets", "deny * all topic secrets", "allow alice read topic events-eu")
}

func TestAReplicaOfAnOpenOriginUsesItsOwnACLs(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, _, _ := started(t, brokertest.OriginConfig(bucket), 1, 1)
	origin.AwaitArchived()
	n := brokertest.Start(t, guard(t, brokertest.ReplicaConfig(bucket)))
	admin := n.Dial().Login("admin")
	admin.AddUser("alice")
	awaitReads(t, n.Dial().Login("alice"), topic)
	admin.Grant("allow alice read topic events")
	awaitReads(t, n.Dial().Login("alice"), topic, topic)
}

func TestLeavingAuthOutOpensNeitherAReplicaNorARestore(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, _ := guardedOrigin(t, bucket)
	origin.Shutdown()
	for _, config := range []broker.Config{brokertest.ReplicaConfig(bucket), restoreConfig(bucket)} {
		n := brokertest.Start(t, config)
		awaitReads(t, n.Dial(), "events secrets")
		webClient{}.expect(t, n, "POST /v1/topics/restore", `{"topic": "secrets", "from": "s3://test-bucket", "as": "mine"}`, http.StatusForbidden)
		awaitLog(t, n, "this node has no --auth")
		n.Shutdown()
		config.Auth.Superusers = "ANONYMOUS"
		awaitReads(t, brokertest.Start(t, config).Dial(), "events secrets", topic, "secrets")
	}
}

func expectOriginsAccess(t *testing.T, n *brokertest.Node) {
	t.Helper()
	awaitReads(t, n.Dial().Login("alice"), "events secrets", topic)
	awaitReads(t, n.Dial().Login("bob"), "events secrets")
	quotas := brokertest.Ask[*kmsg.DescribeClientQuotasResponse](n.Dial().Login("admin"), &kmsg.DescribeClientQuotasRequest{}).Entries
	if len(quotas) != 1 || *quotas[0].Entity[0].Name != "alice" || quotas[0].Values[0].Key != quota.Fetch || quotas[0].Values[0].Value != 1e9 {
		t.Errorf("the quotas are %+v", quotas)
	}
}

func TestARestoreBringsBackUsersACLsAndQuotas(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, _ := guardedOrigin(t, bucket)
	_ = origin.Abandon()
	config := guard(t, restoreConfig(bucket))
	n := brokertest.Start(t, config)
	expectOriginsAccess(t, n)
	powerCycle(n, &config, 1)
	expectOriginsAccess(t, brokertest.Start(t, config))
}

func TestAPromotionKeepsBothSidesRightsAndWidensNone(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, _ := guardedOrigin(t, bucket)
	origin.Shutdown()
	config := guard(t, brokertest.ReplicaConfig(bucket))
	n := brokertest.Start(t, config)
	admin := n.Dial().Login("admin")
	admin.AddUser("carol")
	admin.Grant("allow carol read topic *")
	admin.Create("local", 1)
	admin.Produce("local", 0, "v")
	webClient{user: "admin"}.expect(t, n, "POST "+promotePath, "", http.StatusOK)
	expectFailure(t, n, broker.ErrRestart.Error())
	n = brokertest.Start(t, config)
	expectOriginsAccess(t, n)
	awaitReads(t, n.Dial().Login("carol"), "events secrets local", "local")
}

func TestEveryNodeDecidesAlikeAndGoesOnWithoutTheController(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, func(_ int32, c *broker.Config) { brokertest.Guard(t, c) })
	admin := c.Nodes[0].Dial().Login("admin")
	admin.AddUser("alice")
	admin.Grant("allow alice describe cluster")
	works := func(n *brokertest.Node) bool {
		status, _, _ := webClient{user: "alice"}.try(t, n, "GET /v1/nodes", "")
		return status == http.StatusOK
	}
	for _, n := range c.Nodes {
		brokertest.Eventually(t, "each node knows the user and the ACL", func() bool { return works(n) })
	}
	c.Crash(0, 1)
	expectACLs(t, c.Nodes[2].Dial().Login("alice"), "allow alice describe cluster")
}

func TestAReplicaThatStartsDuringAnOutageIsNeitherOpenNorFinalInItsRefusals(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	open, _, _ := started(t, brokertest.OriginConfig(bucket), 1, 1)
	view := readOnly(t, bucket)
	bare, guarded := brokertest.ReplicaConfig(view), guard(t, brokertest.ReplicaConfig(view))
	first, second := brokertest.Start(t, bare), brokertest.Start(t, guarded)
	second.Dial().Login("admin").AddUser("carol")
	open.Shutdown()
	brokertest.Start(t, guard(t, restoreConfig(bucket))).Dial().Login("admin").AddUser("alice")
	brokertest.Eventually(t, "the replica has stored that its origin now has access control", func() bool {
		source, err := tiering.Newest(t.Context(), file.New(bare.FS, "/data/bucket"))
		if err != nil {
			return false
		}
		catalog, err := source.Catalog(t.Context(), tiering.ToEnd)
		return err == nil && catalog.Access.Enforced
	})
	first.Shutdown()
	second.Shutdown()
	view.Down()
	if err := brokertest.Start(t, bare).Dial().TryCreate("planted", 1); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("an anonymous client got %v", err)
	}
	second = brokertest.Start(t, guarded)
	if _, err := second.Dial().TryLogin(brokertest.Scram("alice")); err == nil || errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a user of the origin got %v", err)
	}
	carol := second.Dial().Login("carol")
	_, _, err := carol.TryFetch(topic, 0, 0)
	if beat := kerr.ErrorForCode(brokertest.Ask[*kmsg.HeartbeatResponse](carol, &kmsg.HeartbeatRequest{Group: "team"}).ErrorCode); !kerr.IsRetriable(err) || !kerr.IsRetriable(beat) {
		t.Errorf("a fetch got %v, and a heartbeat %v", err, beat)
	}
	view.Intercept(func(context.Context, remotetest.Call) error { return nil })
	awaitReads(t, carol, topic)
}

func TestTheOriginCannotMakeItselfAnAdminOfItsReplica(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	guardedOrigin(t, bucket)
	config := guard(t, brokertest.ReplicaConfig(bucket))
	config.Auth.Superusers = "alice"
	n := brokertest.Start(t, config)
	admin := n.Dial().Login("admin")
	admin.Grant("allow bob all cluster")
	awaitReads(t, n.Dial().Login("alice"), "events secrets", topic)
	webClient{user: "bob"}.expect(t, n, "GET /metrics", "", http.StatusOK)
	webClient{user: "bob"}.expect(t, n, "POST /v1/nodes/0/resume", "", http.StatusForbidden)

	admin.AddUser("bob")
	own := n.Dial().Login("bob")
	webClient{user: "bob"}.expect(t, n, "POST /v1/nodes/0/resume", "", http.StatusOK)
	brokertest.Ask[kmsg.Response](admin, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "bob", Mechanism: 1}, {Name: "bob", Mechanism: 2}}})
	if connects(own) {
		t.Error("the origin's bob keeps the connection of the replica's alive")
	}
}

func TestAnOpenClusterTakesNoTopicFromAGuardedBucket(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	guardedOrigin(t, bucket)
	for superusers, want := range map[string]int{"": http.StatusConflict, "ANONYMOUS": http.StatusOK} {
		config := brokertest.Config()
		brokertest.UseBuckets(&config, map[string]remote.Store{"far": bucket})
		config.Auth.Superusers = superusers
		n := brokertest.Start(t, config)
		webClient{}.expect(t, n, "POST /v1/follows", `{"topic": "secrets", "from": "s3://far"}`, want)
		webClient{}.expect(t, n, "POST /v1/topics/restore", `{"topic": "secrets", "from": "s3://far", "as": "copy"}`, want)
	}
}
