package proxy_test

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/quota"
)

func TestInlineTransformChangesOrRefusesRecords(t *testing.T) {
	t.Parallel()
	n, c := start(t, 2)
	code := base64.StdEncoding.EncodeToString([]byte(`function transform(r) {
		if (r.value.text() == "bad") throw "no good"
		return {...r, value: r.value.text().toUpperCase()} }`))
	if status, reply := n.Call("PUT", "/v1/transforms/shout", `{"input":"events","inline":true,"language":"javascript","code":"`+code+`"}`); status != 200 {
		t.Fatal(reply)
	}
	got := c.produce("/topics/events/partitions/0", binaryBody("a", "bad", "c"))
	for i, code := range []int{2, 1, 2} {
		if o := got[i]; o.Offset != nil || o.Code != code || !strings.Contains(o.Error, []string{"", "no good", "records[1]"}[code]) {
			t.Errorf("record %d has the outcome %+v", i, o)
		}
	}
	if o := c.produce("/topics/events/partitions/0", binaryBody("a", "c"))[1]; o.Offset == nil || *o.Offset != 1 {
		t.Errorf("the next request has the outcome %+v", o)
	}
	expectValues(t, c.instance("g", manual).assigned().read(2, ""), "A C")
}

func TestBaseURIHasTheListenersScheme(t *testing.T) {
	t.Parallel()
	ca, config := authtest.NewAuthority(t), brokertest.Config()
	cert := ca.Issue("node")
	config.TLSCert, config.TLSKey = cert.Path, cert.KeyPath
	n := brokertest.Start(t, config)
	n.Dial().Secure(ca.Client()).Create("events", 1)
	c := clientOf(t, n)
	c.base, c.http.Transport.(*http.Transport).TLSClientConfig = "https://"+n.Info().HTTP, ca.Client()
	c.produce("/topics/events", binaryBody("a"))
	in := c.instance("g", `{"name":"i","auto.offset.reset":"earliest"}`)
	if in.base != c.base+"/consumers/g/instances/i" {
		t.Fatalf("the URI is %s", in.base)
	}
	expectValues(t, in.subscribed().read(1, ""), "a")
}

func TestDeletedUserCannotUseItsInstance(t *testing.T) {
	t.Parallel()
	root, c := guarded(t)
	root.Grant("allow alice all topic events", "allow alice read group g")
	in := c.as("alice").instance("g", automatic).subscribed()
	expectValues(t, in.read(1, ""), "secret")
	req := &kmsg.AlterUserSCRAMCredentialsRequest{}
	for _, u := range brokertest.UserRequest("alice", "any").Upsertions {
		req.Deletions = append(req.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: u.Name, Mechanism: u.Mechanism})
	}
	if r := brokertest.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](root, req).Results[0]; r.ErrorCode != 0 {
		t.Fatalf("got %+v", r)
	}
	in.expect("GET /records", "", 401)
	c.as("alice").expect("POST /topics/events", binaryBody("v"), 401)
}

func TestQuotasHoldAndLoseNoRecord(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	n.Dial().SetQuota("ANONYMOUS", quota.Produce, 1<<20)
	n.Dial().SetQuota("ANONYMOUS", quota.Fetch, 1<<20)
	// Each round is past what a quota saves up. The first is enough, unless the machine is slow.
	body, in, written := binaryBody(slices.Repeat([]string{strings.Repeat("v", 100<<10)}, 14)...), c.instance("g", manual).assigned(), 0
	brokertest.Eventually(t, "both quotas have made the client wait", func() bool {
		for i, o := range c.produce("/topics/events", body) {
			if o.Offset == nil || *o.Offset != int64(written+i) {
				t.Fatalf("record %d has the outcome %+v", written+i, o)
			}
		}
		for _, r := range in.read(14, "timeout=100") {
			if written++; r.Offset != int64(written-1) {
				t.Fatalf("read offset %d; want %d", r.Offset, written-1)
			}
		}
		const metric = "shadowlog_kafka_throttled_seconds_total"
		return n.Metric(metric, quota.Produce) > 0 && n.Metric(metric, quota.Fetch) > 0
	})
}
