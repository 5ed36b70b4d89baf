package registry_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/registry"
	"shadowlog/broker/route"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func TestRegistrationsThroughThreeNodesHaveOneOrder(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	at := func(i int) client { return client{t: t, node: cluster.Nodes[i%3]} }
	const writers = 12
	// Each writer offers a schema of its own, one that all offer, and one that no other's is compatible with.
	var own, shared, rival [writers]shown
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() {
			post := func(subject, text string, into *shown) int {
				status, reply, _ := at(i).send("POST /subjects/"+subject+"/versions", avro(text))
				if json.Unmarshal([]byte(reply), into) != nil || status != http.StatusOK && (subject != "rival" || status != http.StatusConflict) {
					t.Errorf("%s gave %d %s", subject, status, reply)
				}
				return status
			}
			post("shared", record("Shared"), &shared[i])
			post("rival", fmt.Sprintf(`{"type":"fixed","name":"F","size":%d}`, i+1), &rival[i])
			post("own", record("Own", fmt.Sprint("f", i)), &own[i])
			if status, reply, _ := at(i+1).send(fmt.Sprint("GET /schemas/ids/", own[i].ID), ""); !strings.Contains(reply, fmt.Sprintf(`f%d\"`, i)) {
				t.Errorf("another node gave %d %s for writer %d", status, reply, i)
			}
		})
	}
	group.Wait()
	ids, winners := map[int32]bool{}, 0
	for i := range writers {
		if ids[own[i].ID], ids[shared[i].ID] = true, true; rival[i].ID != 0 {
			winners++
		}
	}
	if len(ids) != writers+1 || winners != 1 {
		t.Fatalf("the IDs are %v, %v and %v", own, shared, rival)
	}
	at(0).expect("GET /subjects/own/versions", "", `[1,2,3,4,5,6,7,8,9,10,11,12]`)
	at(1).expect("GET /subjects/shared/versions", "", `[1]`)

	for i := range 9 {
		at(i).register("turns", avro(record("Turn", fmt.Sprint("f", i))), int32(writers+3+i))
		if got := at(i+1).get("GET /subjects/turns/versions/latest", ""); got.Version != int32(i+1) {
			t.Fatalf("after version %d, another node has %+v", i+1, got)
		}
	}
}

func TestANodeWithNoControllerServesWhatItKnowsAndDeniesNothing(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	cluster.Create("t", 1, "confluent.value.schema.validation", "true")
	alone, others := client{t: t, node: cluster.Nodes[2]}, client{t: t, node: cluster.Nodes[0]}
	alone.register("t-value", avro(record("R")), 1)
	cluster.Isolate(2, true)
	others.register("t-value", avro(record("R", "a")), 2)

	var group sync.WaitGroup
	for _, test := range [][3]string{
		{"GET /schemas/ids/1", "", `"schema"`},
		{"GET /subjects/t-value/versions/latest", "", `"version":1`},
		{"GET /subjects", "", `["t-value"]`},
		{"POST /subjects/t-value/versions", avro(record("R")), `{"id":1}`},
		{"GET /schemas/ids/2", "", "50003"},
		{"GET /subjects/none/versions", "", "50003"},
	} {
		group.Go(func() {
			if status, reply, _ := alone.send(test[0], test[1]); !strings.Contains(reply, test[2]) {
				t.Errorf("%s gave %d %s, want %s", test[0], status, reply, test[2])
			}
		})
	}
	alone.inside(func(r *registry.Registry, c route.Call) {
		checker := r.Checker(c.Directory.Topics().ByName["t"])
		known, unknown := checker.Check(c.Context(), nil, framed(1, 2)), checker.Check(c.Context(), nil, framed(2, 2, 2))
		if known != nil || unknown == nil || errors.Is(unknown, registry.ErrMismatch) {
			t.Errorf("the checks gave %v and %v", known, unknown)
		}
	})
	group.Wait()

	cluster.Isolate(2, false)
	alone.register("t-value", avro(record("R", "b")), 3)
}

// awaitPublished relies on no record reaching the bucket before an earlier change of the registry.
func (c client) awaitPublished() {
	c.t.Helper()
	kafka := c.node.Dial()
	_ = kafka.TryCreate("marks", 1) // it may exist
	kafka.Produce("marks", 0, "mark")
	c.node.AwaitArchived()
}

// fill makes a registry with some of everything, and expectFilled checks it.
func fill(c client) {
	c.t.Helper()
	c.register("inner", avro(record("Inner")), 1)
	c.register("t-value", avro(holder("Outer", "Inner"), refersTo("Inner", "inner", 1)), 2)
	c.register("soft", avro(`"int"`), 3)
	c.register("gone", avro(`"long"`), 4)
	c.expect("DELETE /subjects/soft", "", "")
	c.expect("DELETE /subjects/gone", "", "")
	c.expect("DELETE /subjects/gone?permanent=true", "", "")
	c.expect("PUT /config/inner", `{"compatibility":"FULL"}`, "")
}

func expectFilled(c client) {
	c.t.Helper()
	c.expect("GET /config/inner", "", `{"compatibilityLevel":"FULL"}`)
	c.expect("GET /subjects?deletedOnly=true", "", `["soft"]`)
	c.expect("GET /subjects/inner/versions/1/referencedby", "", `[2]`)
	c.register("t-value", avro(holder("Outer", "Inner"), refersTo("Inner", "inner", 1)), 2)
	c.refused("GET /schemas/ids/4", "", 40403)
}

func TestSchemasOutliveAPowerCutAndTheLossOfEveryDisk(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 1, nil)
	fill(client{t: t, node: cluster.Any()})
	cluster.Crash(0)
	cluster.Start(0)
	c := client{t: t, node: cluster.Any()}
	expectFilled(c)
	c.register("after", avro(`"float"`), 5)

	c.awaitPublished()
	cluster.Crash(0)
	cluster.Restore(1)
	c.node = cluster.Any()
	expectFilled(c)
	c.register("after", avro(`"double"`), 6)
	c.expect("GET /subjects/after/versions", "", `[1,2]`)
}

func TestAReplicaServesItsOriginsSchemasUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin := client{t: t, node: brokertest.Start(t, brokertest.OriginConfig(bucket))}
	cluster := brokertest.StartCluster(t, 1, func(_ int32, config *broker.Config) {
		config.Follow = "s3://origin"
		brokertest.UseBuckets(config, map[string]remote.Store{"origin": bucket})
	})
	c := client{t: t, node: cluster.Any()}
	fill(origin)
	origin.awaitPublished()
	expectFilled(c)
	c.expect("GET /mode", "", `{"mode":"READONLY"}`)
	for request, body := range map[string]string{
		"POST /subjects/inner/versions": avro(record("Inner", "a")), "POST /subjects/new/versions": avro(`"int"`),
		"DELETE /subjects/t-value": "", "PUT /config": `{"compatibility":"NONE"}`, "PUT /mode": `{"mode":"READWRITE"}`,
	} {
		c.refused(request, body, 42205, "read replica")
	}

	origin.node.Shutdown()
	if status, reply := c.node.Call(http.MethodPost, "/v1/replica/promote", ""); status != http.StatusOK {
		t.Fatalf("the promotion gave %d %s", status, reply)
	}
	<-c.node.Failed()
	if err := c.node.Abandon(); !errors.Is(err, broker.ErrRestart) {
		t.Fatal(err)
	}
	cluster.Start(0)
	c.node = cluster.Any()
	expectFilled(c)
	c.register("inner", avro(record("Inner", "a")), 5)
}

func TestAReplicaLooksAtTheBucketBeforeItReportsAMiss(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin := client{t: t, node: brokertest.Start(t, brokertest.OriginConfig(bucket))}
	origin.awaitPublished()
	link := &remotetest.Faulty{Store: bucket}
	config := brokertest.ReplicaConfig(link)
	config.FollowInterval = time.Hour
	c := client{t: t, node: brokertest.Start(t, config)}
	for id := range int32(3) {
		origin.register("s", avro(record("R", fmt.Sprint("f", id))), id+1)
		origin.awaitPublished()
		c.expect(fmt.Sprint("GET /schemas/ids/", id+1), "", "")
	}
	link.Down()
	c.expect("GET /subjects/s/versions", "", `[1,2,3]`)
	c.refused("GET /schemas/ids/4", "", 50003, "origin's bucket")
}
