package broker_test

import (
	"encoding/base64"
	"net/http"
	"testing"

	"shadowlog/broker/brokertest"
)

func TestALeaderThatHasNotHeardOfAnInlineTransformTakesNoRecords(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	c.Create(topic, 1)
	produceAt(c, topic, "before")
	// This is all that a node would know if it had been cut off from the controller since.
	stale, _ := c.Any().Directory().Topics().ByName[topic].Place(0)
	code := base64.StdEncoding.EncodeToString([]byte(`function transform(r) { return r }`))
	expectReply(t, c.Any(), http.MethodPut, "/v1/transforms/f", `{"input": "`+topic+`", "inline": true, "language": "javascript", "code": "`+code+`"}`, http.StatusOK)
	for range 2 {
		leader := c.Route(topic, 0).Leader
		if c.Nodes[leader].Directory().Writable(stale) != nil {
			t.Fatalf("node %d would take a batch that has not been through the transform", leader)
		}
		c.Crash(leader)
		produceAt(c, topic, "after")
		c.Start(leader)
	}
}
