package broker_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker"
	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/quota"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/shadowindex"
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

func TestTheAuditLogHasDenialsAndActionsAndFollowsRotation(t *testing.T) {
	t.Parallel()
	config := guard(t, brokertest.Config())
	config.AuditLog = filepath.Join(t.TempDir(), "audit")
	n := brokertest.Start(t, config)
	expect := func(want ...string) {
		t.Helper()
		text, err := os.ReadFile(config.AuditLog)
		var got []string
		for line := range bytes.Lines(text) {
			var e map[string]string
			err = errors.Join(err, json.Unmarshal(line, &e))
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e["event"], e["principal"], e["host"], e["request"], e["operation"], e["name"], e["target"], e["detail"], e["reason"])), " "))
		}
		if err = errors.Join(err, os.Rename(config.AuditLog, config.AuditLog+".old")); err != nil || !slices.Equal(got, want) {
			t.Errorf("the audit log has\n%s\nwant\n%s\n%v", strings.Join(got, "\n"), strings.Join(want, "\n"), err)
		}
	}
	admin := n.Dial().Login("admin")
	admin.Create(topic, 1)
	admin.Produce(topic, 0, "not an admin action")
	admin.AddUser("alice")
	admin.Grant("allow alice read group a*")
	admin.SetQuota("alice", quota.Fetch, 1e6)
	_ = admin.TryCreate(topic, 1)
	webClient{user: "admin"}.expect(t, n, "POST /v1/nodes/0/resume", "", http.StatusOK)
	const by = "User:admin 127.0.0.1 "
	expect("action "+by+"CreateTopics TOPIC events", "action "+by+"AlterUserSCRAMCredentials USER alice set SCRAM-SHA-512 set SCRAM-SHA-256",
		"action "+by+"CreateACLs GROUP PREFIXED a ALLOW READ to User:alice from *", "action "+by+"AlterClientQuotas QUOTA user=alice consumer_byte_rate=1000000",
		"action_failed "+by+"CreateTopics TOPIC events", "action "+by+"POST /v1/nodes/{id}/resume NODE 0")

	_, _, _ = n.Dial().Login("alice").TryFetch("a\"\nb", 0, 0)
	webClient{user: "alice"}.expect(t, n, "GET /metrics", "", http.StatusForbidden)
	_, _ = n.Dial().TryLogin(plain.Auth{User: "alice", Pass: "wrong"}.AsMechanism())
	expect(`denied User:alice 127.0.0.1 Fetch READ a" b`, "denied User:alice 127.0.0.1 GET /metrics DESCRIBE kafka-cluster",
		"authentication_failed User:alice 127.0.0.1 PLAIN the password is wrong")
}

func TestNoSecretReachesALogAMetricAnErrorOrTheBucket(t *testing.T) {
	t.Parallel()
	bucket, store := brokertest.NewBucket()
	config, issuer := guard(t, brokertest.OriginConfig(bucket)), authtest.NewIssuer(t)
	config.Auth.Mechanisms = append(config.Auth.Mechanisms, auth.OAuthBearer)
	config.Auth.OIDC = auth.OIDC{Issuer: issuer.URL, Audience: "other", Keys: issuer.URL + "/keys?sig=SECRET", Claim: "sub"}
	n := brokertest.Start(t, config)
	admin, user, token := n.Dial().Login("admin"), brokertest.UserRequest("alice", "SECRET"), issuer.Token("alice")
	secrets := []string{"SECRET", brokertest.PasswordOf("admin"), token[strings.LastIndexByte(token, '.'):], string(user.Upsertions[0].SaltedPassword),
		base64.StdEncoding.EncodeToString(user.Upsertions[0].SaltedPassword)}
	var said strings.Builder
	say := func(req kmsg.Request) { said.Write(brokertest.Ask[kmsg.Response](admin, req).AppendTo(nil)) }
	say(user)
	admin.Create(topic, 1)
	say(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "ssl.key.password", Value: new("SECRET")}},
	}}})
	say(&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0"}}})
	say(&kmsg.DescribeUserSCRAMCredentialsRequest{})
	login := func(m sasl.Mechanism) { _, err := n.Dial().TryLogin(m); fmt.Fprint(&said, err) }
	issuer.Down.Store(true)
	login(oauth.Auth{Token: token}.AsMechanism())
	issuer.Down.Store(false)
	brokertest.Eventually(t, "the token is refused", func() bool {
		login(oauth.Auth{Token: token}.AsMechanism())
		return strings.Contains(said.String(), "--oidc-audience")
	})
	for _, pair := range [][2]string{{"alice", "SECRET"}, {"alice", "SECRET?"}, {"SECRET", "alice"}} {
		login(plain.Auth{User: pair[0], Pass: pair[1]}.AsMechanism())
		login(scram.Auth{User: pair[0], Pass: pair[1]}.AsSha512Mechanism())
		_, reply, _ := webClient{user: pair[0], password: pair[1]}.try(t, n, "GET /v1/nodes", "")
		said.WriteString(reply)
	}
	for _, url := range []string{"s3://key:SECRET@bucket", "azblob://c/p?sig=SECRET", "s3://b?endpoint=http://host/?X-Amz-Signature=SECRET", "https://host/b?sig=SECRET"} {
		said.WriteString(webClient{user: "admin"}.expect(t, n, "POST /v1/follows", fmt.Sprintf(`{"topic": "t", "from": %q}`, url), http.StatusBadRequest))
	}
	places := map[string]string{"the answers": said.String(), "the metrics": webClient{user: "admin"}.expect(t, n, "GET /metrics", "", http.StatusOK)}
	n.Shutdown()
	places["the log"] = n.Log()
	for name, disk := range map[string]*memfs.FS{"the bucket": store, "the disk": diskOf(config)} {
		for _, path := range files(disk, "/", "") {
			text, _ := vfs.ReadFile(disk, path)
			places[name] += string(text)
		}
	}
	for name, text := range places {
		if i := slices.IndexFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }); i >= 0 {
			t.Errorf("secret %d is in %s", i, name)
		}
	}
	if !strings.Contains(places["the bucket"], string(user.Upsertions[0].Salt)) || !strings.Contains(places["the log"], "authentication_failed") {
		t.Error("the search has not covered the credential and the audit events")
	}
}
