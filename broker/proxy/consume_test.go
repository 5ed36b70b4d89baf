package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/proxy"
)

func TestInstanceIsMadeOnceAndRefusesWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	_, c := start(t, 1)
	c.equal("POST /consumers/a%2Fb/", `{"name":"é <1>","fetch.min.bytes":1,"auto.commit.enable":false,"consumer.request.timeout.ms":"0"}`,
		`{"instance_id":"é <1>","base_uri":"`+c.base+`/consumers/a%2Fb/instances/%C3%A9%20%3C1%3E"}`)
	c.expect("POST /consumers/a%2Fb", `{"name":"é <1>"}`, 40902)
	c.expect("DELETE /consumers/a%2Fb/instances/%C3%A9%20%3C1%3E", "", 204)
	c.expect("DELETE /consumers/a%2Fb/instances/%C3%A9%20%3C1%3E", "", 40403)
	c.expect("POST /consumers/g/other", "", 404)
	for field, value := range map[string]string{
		"format": `"xml"`, "auto.offset.reset": `"smallest"`, "auto.commit.enable": "1", "fetch.min.bytes": "-2", "consumer.request.timeout.ms": `"soon"`,
		"isolation.level": `"read_uncommitted"`, "name": `".."`,
	} {
		c.expect("POST /consumers/g", fmt.Sprintf(`{%q:%s}`, field, value), 42204, field)
	}
	c.expect("POST /consumers/g", strings.Repeat(" ", proxy.MaxOtherBody+1), 413)

	in := c.instance("g", "")
	in.expect("GET /records", "", 40903)
	in.expect("POST /subscription", `{"topics":["a"],"topic_pattern":"b"}`, 40903)
	in.expect("POST /subscription", `{"topic_pattern":"a)|(b"}`, 422)
	in.expect("POST /subscription", `{}`, 422)
	in.expect("POST /assignments", `{"partitions":[{"topic":"events"}]}`, 422)
	in.expect("POST /assignments", `{"partitions":[{"topic":"events","partition":1}]}`, 40402)
	in.expect("POST /positions/end", first, 40903)
	in.expect("POST /offsets", `{"offsets":[{"topic":"events","partition":0}]}`, 422)
	in.assigned().expect("POST /subscription", `{"topics":["events"]}`, 40903)
	in.in("avro").expect("GET /records", "", 40601)
	in.expect("GET /records?max_bytes=many", "", 400)
	in.expect("DELETE /subscription", "", 204)
	in.subscribed().expect("POST /assignments", first, 40903)

	for range proxy.MaxInstances - 1 {
		c.instance("g", "")
	}
	c.expect("POST /consumers/g", "", 50301)
}

func TestPositionsAndOffsetsMeanWhatConfluentsDo(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	n.Dial().Produce("events", 0, "a", "b", "c", "d")
	in := c.instance("g", manual).assigned()
	in.equal("GET /assignments", "", first)
	expectValues(t, in.poll(""), "a b c d")
	in.expectCommitted(-1)
	in.equal("POST /offsets", `{"offsets":[{"topic":"events","partition":0,"offset":1,"metadata":"é"}]}`, "[]")
	in.equal("GET /offsets", first, `{"offsets":[{"topic":"events","partition":0,"offset":2,"metadata":"é"}]}`)
	expectValues(t, c.instance("g", manual).assigned().poll(""), "c d")

	in.expect("POST /positions", `{"offsets":[{"topic":"events","partition":0,"offset":3}]}`, 204)
	expectValues(t, in.poll(""), "d")
	in.expect("POST /positions/beginning", first, 204)
	expectValues(t, in.poll("max_bytes=1"), "a")
	in.expect("POST /positions/end", first, 204)
	latest := c.instance("new", "").assigned()
	expectValues(t, latest.poll("timeout=0"), "")
	n.Dial().Produce("events", 0, "e")
	expectValues(t, in.poll(""), "e")
	expectValues(t, latest.poll(""), "e")

	const beyond = `{"offsets":[{"topic":"events","partition":0,"offset":99}]}`
	in.expect("POST /positions", beyond, 204)
	expectValues(t, in.read(5, ""), "a b c d e")
	strict := c.instance("strict", `{"auto.offset.reset":"none"}`).assigned()
	strict.expect("GET /records", "", 40903, "auto.offset.reset")
	strict.expect("POST /positions", beyond, 204)
	strict.expect("GET /records", "", 40002, "offset 99")

	n.Dial().Delete("events")
	n.Dial().Create("events", 1)
	n.Dial().Produce("events", 0, "1", "2", "3", "4", "5", "6")
	expectValues(t, in.read(6, ""), "1 2 3 4 5 6")
}

func TestOnlyWhatWasDeliveredIsCommitted(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	n.Dial().Produce("events", 0, "10", "11", "12", "13", "not json", "15")
	for _, auto := range []bool{true, false} {
		in := c.instance(fmt.Sprint(auto), fmt.Sprintf(`{"format":"json","auto.offset.reset":"earliest","auto.commit.enable":%v}`, auto)).assigned()
		// A read that fails commits as any other does.
		expect := func(offset int) {
			t.Helper()
			if auto {
				_, _ = in.with("Break-Reply", "yes").try("GET /records?timeout=0", nil)
			} else {
				in.expect("POST /offsets", "", 200)
			}
			in.expectCommitted(offset)
		}
		in.expect("GET /records?max_bytes=5", "", 200, `"offset":1}]`)
		expect(2)
		if a, err := in.with("Break-Reply", "yes").try("GET /records", nil); err == nil {
			t.Fatalf("the reply arrived: %+v", a)
		}
		in.expect("HEAD /records", "", 405)
		in.with("Sec-Fetch-Site", "cross-site").expect("GET /records", "", 403)
		expect(2)
		in.expect("GET /records", "", 200, `[{"topic":"events","key":null,"value":12,`, `"offset":3}]`)
		for range 2 {
			in.expect("GET /records", "", 50002, "offset 4 of partition 0")
			expect(4)
		}
		in.expect("POST /positions", `{"offsets":[{"topic":"events","partition":0,"offset":5}]}`, 204)
		in.expect("GET /records", "", 200, `"value":15`)
		in.expect("DELETE ", "", 204)
		c.instance(fmt.Sprint(auto), "").expectCommitted(map[bool]int{true: 6, false: 4}[auto])
	}
}

func TestPollWaitsForItsFewestBytes(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	n.Dial().Produce("events", 0, "ab")
	in := c.instance("g", `{"auto.offset.reset":"earliest","fetch.min.bytes":4,"consumer.request.timeout.ms":20000}`).assigned()
	got := make(chan answer)
	go func() {
		a, _ := in.try("GET /records", nil)
		got <- a
	}()
	brokertest.Eventually(t, "the poll has begun", func() bool { return proxyOf(n).Busy() == 1 })
	time.Sleep(20 * time.Millisecond)
	n.Dial().Produce("events", 0, "cd")
	expectValues(t, parse[[]record](t, <-got), "ab cd")
	n.Dial().Produce("events", 0, "e")
	expectValues(t, in.poll("timeout=10"), "e")
}

func TestPatternMatchesWholeNames(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	for _, name := range []string{"log-a", "log-b", "old-log-a"} {
		n.Dial().Create(name, 1)
		n.Dial().Produce(name, 0, "x")
	}
	in := c.instance("g", automatic)
	in.equal("GET /subscription", "", `{"topics":[]}`)
	in.expect("POST /subscription", `{"topic_pattern":"log-.*|__.*"}`, 204)
	expectValues(t, in.read(2, ""), "x x")
	in.equal("GET /subscription", "", `{"topics":["log-a","log-b"]}`)
	in.equal("GET /assignments", "", `{"partitions":[{"topic":"log-a","partition":0},{"topic":"log-b","partition":0}]}`)
	in.expect("POST /subscription", `{"topics":["old-log-a","log-a"]}`, 204)
	if got := append(in.read(1, ""), in.poll("timeout=0")...); len(got) != 1 || got[0].Topic != "old-log-a" {
		t.Errorf("the new subscription gives %+v", got)
	}
	in.expect("DELETE /subscription", "", 204)
	in.equal("GET /assignments", "", `{"partitions":[]}`)
}

func members(n *brokertest.Node, group string) int {
	return len(brokertest.Ask[*kmsg.DescribeGroupsResponse](n.Dial(), &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups[0].Members)
}

func fill(n *brokertest.Node, partitions int32, values ...string) {
	k := n.Dial()
	for p := range partitions {
		k.Produce("events", p, values...)
	}
}

func TestInstancesShareAGroupAndHandOverMidway(t *testing.T) {
	t.Parallel()
	n, c := start(t, 4)
	fill(n, 4, "a", "b", "c", "d", "e")
	seen := map[string]int{}
	note := func(records []record) {
		for _, r := range records {
			seen[fmt.Sprint(r.Partition, string(r.Value))]++
		}
	}
	one := c.instance("g", automatic).subscribed()
	note(one.read(3, "max_bytes=3"))
	two := c.instance("g", automatic).subscribed()
	brokertest.Eventually(t, "each has half", func() bool { return one.partitions() == 2 && two.partitions() == 2 })
	note(one.read(2, "max_bytes=2"))
	note(two.read(2, "max_bytes=2"))
	one.expect("DELETE ", "", 204)
	note(two.read(13, ""))
	for key, times := range seen {
		if times != 1 || len(seen) != 20 {
			t.Fatalf("%s was read %d times, among %v", key, times, seen)
		}
	}
}

func TestInstanceSharesAGroupWithKafkaClients(t *testing.T) {
	t.Parallel()
	for name, opt := range map[string]kgo.Opt{
		"eager": kgo.Balancers(kgo.RangeBalancer()), "cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()), "KIP-848": kgo.ServerSideBalancer(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, c := start(t, 2)
			in := c.instance("g", automatic).subscribed()
			k := kafkaClient(t, n, opt, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("events"), kgo.HeartbeatInterval(100*time.Millisecond))
			brokertest.Eventually(t, "the instance has one partition", func() bool { return in.partitions() == 1 })
			c.produce("/topics/events", `{"records":[{"partition":0,"value":"YQ=="},{"partition":1,"value":"YQ=="}]}`)
			ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
			defer cancel()
			theirs, ours := k.PollFetches(ctx).Records(), in.read(1, "")
			if len(theirs) != 1 || len(ours) != 1 || theirs[0].Partition == ours[0].Partition || string(theirs[0].Value) != "a" {
				t.Fatalf("the Kafka client has %+v, and the instance %+v", theirs, ours)
			}
			if err := k.CommitUncommittedOffsets(ctx); err != nil {
				t.Fatal(err)
			}
			k.Close()
			brokertest.Eventually(t, "the instance has both", func() bool { return in.partitions() == 2 })
			fill(n, 2, "b")
			expectValues(t, in.read(2, ""), "b b")
			brokertest.Eventually(t, "it can commit", func() bool { return in.send("POST /offsets", "").status == http.StatusOK })
			in.expectCommitted(2)
		})
	}
}

func TestIdleInstanceLeavesWithoutCommittingItsLastReply(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	n.Dial().Produce("events", 0, "a", "b")
	idle := c.instance("g", automatic).subscribed()
	expectValues(t, idle.read(2, "max_bytes=1"), "a b")
	used := c.instance("g", "")
	proxyOf(n).Age(4 * time.Minute)
	used.partitions()
	proxyOf(n).Age(2 * time.Minute)
	brokertest.Eventually(t, "the member has left", func() bool { return members(n, "g") == 0 })
	idle.expect("GET /records", "", 40403)
	used.expectCommitted(1)
}

func TestLongPollsMakeWayForOtherRequests(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.Memory = 256 << 20
	n := brokertest.Start(t, config)
	n.Dial().Create("events", 1)
	n.Dial().Create("other", 1)
	c := clientOf(t, n)
	var instances []client
	for range proxy.MinLanes {
		instances = append(instances, c.instance("g", manual).assigned())
	}
	var polls sync.WaitGroup
	for _, in := range instances {
		polls.Go(func() {
			if a, err := in.try("GET /records?timeout=20000", nil); err != nil || a.body != "[]" && a.code() != 40403 {
				t.Errorf("a poll gives %+v, %v", a, err)
			}
		})
	}
	brokertest.Eventually(t, "every lane is taken", func() bool { return proxyOf(n).Busy() == proxy.MinLanes })
	c.produce("/topics/other", binaryBody("v"))
	for _, in := range instances {
		in.expect("DELETE ", "", 204)
	}
	polls.Wait()
}

// It runs alone, so that every goroutine that is left is this node's.
func TestStopEndsInstancesAndRequestsInFlight(t *testing.T) {
	before := goleak.IgnoreCurrent()
	n, c := start(t, 1)
	c.produce("/topics/events", binaryBody("a"))
	in := c.instance("g", automatic).subscribed()
	in.read(1, "")
	c.instance("joining", automatic).subscribed()
	slow := brokertest.Dial(t, n.Info().HTTP)
	_, _ = fmt.Fprint(slow, "POST /topics/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
	got := make(chan answer)
	go func() {
		a, _ := in.try("GET /records?timeout=20000", nil)
		got <- a
	}()
	brokertest.Eventually(t, "the poll has begun", func() bool { return proxyOf(n).Busy() == 1 })
	n.Shutdown()
	if a := <-got; a.status == http.StatusOK {
		t.Errorf("the poll ran to its end: %+v", a)
	}
	c.http.CloseIdleConnections()
	goleak.VerifyNone(t, before)
}
