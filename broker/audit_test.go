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
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/quota"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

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
