package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

func TestProduceAndConsumeGoOnThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	cluster.AwaitHealthy(3)
	cluster.Create("events", 3)
	doomed := cluster.Route("events", 0).Leader
	n := cluster.Nodes[(doomed+1)%3]
	c := clientOf(t, n)
	// The group's coordinator fails too.
	group := ""
	for i := 0; group == ""; i++ {
		brokertest.Eventually(t, "there is a coordinator", func() bool {
			found := brokertest.Ask[*kmsg.FindCoordinatorResponse](n.Dial(), &kmsg.FindCoordinatorRequest{CoordinatorKey: fmt.Sprint("g", i)})
			if found.ErrorCode == 0 && found.NodeID == doomed || i == 50 {
				group = fmt.Sprint("g", i)
			}
			return found.ErrorCode == 0
		})
	}
	in := c.instance(group, automatic).subscribed()
	clientOf(t, cluster.Nodes[doomed]).expect("GET "+strings.TrimPrefix(in.base, c.base)+"/records", "", 40403)

	acknowledged, seen := map[string]string{}, map[string]string{}
	write := func(round int) {
		body := fmt.Sprintf(`{"records":[{"partition":0,"value":%d},{"partition":1,"value":%[1]d},{"partition":2,"value":%[1]d}]}`, round)
		for _, o := range c.in("json").produce("/topics/events", body) {
			if o.Offset == nil || *o.Offset != int64(round) {
				t.Fatalf("round %d has the outcome %+v", round, o)
			}
			acknowledged[fmt.Sprint(o.Partition, "@", *o.Offset)] = fmt.Sprint(round)
		}
	}
	catchUp := func() {
		brokertest.Eventually(t, "everything is read", func() bool {
			for _, r := range in.poll("") {
				seen[fmt.Sprint(r.Partition, "@", r.Offset)] = string(r.Value)
			}
			return len(seen) >= len(acknowledged)
		})
	}
	write(0)
	catchUp()
	crashed := make(chan struct{})
	go func() {
		defer close(crashed)
		cluster.Crash(doomed)
	}()
	for round := 1; round < 30; round++ {
		if write(round); round == 20 {
			<-crashed
		}
	}
	if catchUp(); fmt.Sprint(seen) != fmt.Sprint(acknowledged) {
		t.Fatalf("read %v\nwrote %v", seen, acknowledged)
	}
	brokertest.Eventually(t, "it can commit", func() bool { return in.send("POST /offsets", "").status == 200 })
	in.expectCommitted(30)
}

func TestReadReplicaServesArchivedRecordsAndRefusesWrites(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin := brokertest.Start(t, brokertest.OriginConfig(bucket))
	origin.Dial().Create("events", 1)
	for _, value := range []string{"a", "b", "c"} {
		clientOf(t, origin).in("avro").produce("/topics/events", `{"value_schema":"\"string\"","records":[{"value":"`+value+`"}]}`)
		origin.AwaitArchived()
	}
	origin.Shutdown()
	c := clientOf(t, brokertest.Start(t, brokertest.ReplicaConfig(bucket)))
	brokertest.Eventually(t, "the replica has it all", func() bool {
		return strings.Contains(c.send("GET /topics/events/partitions/0/offsets", "").body, `"end_offset":3`)
	})
	c.in("avro").equal("GET /topics/events/partitions/0/messages?offset=1&count=2", "",
		`[{"topic":"events","key":null,"value":"b","partition":0,"offset":1},{"topic":"events","key":null,"value":"c","partition":0,"offset":2}]`)
	in := c.instance("g", manual).subscribed()
	if got := in.read(3, ""); len(got) != 3 || !slices.Equal(got[2].Value, []byte("\x00\x00\x00\x00\x01\x02c")) {
		t.Errorf("the instance reads %+v", got)
	}
	in.expect("POST /offsets", "", 200)
	in.expectCommitted(3)
	if o := c.produce("/topics/events", binaryBody("v"))[0]; o.Offset != nil || o.Code != 1 || !strings.Contains(o.Error, "not written: topic \"events\" is read-only") {
		t.Errorf("the outcome is %+v", o)
	}
}
