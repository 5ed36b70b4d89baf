package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
)

func tryNode(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetArgs(append([]string{"node"}, args...))
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func runNode(t *testing.T, asked *brokertest.Node, args ...string) string {
	t.Helper()
	out, err := tryNode(t, append(args, "--admin", asked.Info().HTTP)...)
	if err != nil {
		t.Fatalf("node %q: %v\n%s", args, err, out)
	}
	return out
}

func endsWith(t *testing.T, out string, line string) {
	t.Helper()
	if !strings.HasSuffix(out, line+"\n") {
		t.Errorf("got %q, want it to end with %q", out, line)
	}
}

// startWithRecords returns a healthy cluster, whose topic "events" has three replicas.
func startWithRecords(t *testing.T) (*brokertest.Cluster, *brokertest.Writer) {
	c := brokertest.StartCluster(t, 3, func(id int32, c *broker.Config) { c.Rack = fmt.Sprint("rack-", id) })
	c.AwaitHealthy(3)
	c.Create("events", 1)
	w := c.Writer("events", 0)
	w.Write(3, 10)
	c.AwaitHealthy(3)
	return c, w
}

func TestListShowsEachNodeAndWhetherItIsDown(t *testing.T) {
	c, _ := startWithRecords(t)
	rows := slices.Collect(strings.Lines(runNode(t, c.Nodes[0], "list")))
	if len(rows) != 4 || !strings.HasPrefix(rows[0], "ID") || strings.Count(strings.Join(rows, ""), "active, controller") != 1 {
		t.Fatalf("want a heading, three nodes and one controller, got %q", rows)
	}
	for id, n := range c.Nodes {
		cells := strings.Fields(strings.Replace(rows[1+id], ", controller", "", 1))
		if want := []string{fmt.Sprint(id), "active", fmt.Sprint("rack-", id), n.Info().Kafka, n.Info().RPC}; !slices.Equal(cells[:len(want)], want) {
			t.Errorf("got %q, want it to start with %q", cells, want)
		}
	}

	var nodes admin.Nodes
	t.Setenv(variableOf("admin"), "http://"+c.Nodes[1].Info().HTTP+"/")
	out, err := tryNode(t, "list", "--json")
	if err != nil || json.Unmarshal([]byte(out), &nodes) != nil || nodes.Self != 1 || len(nodes.Nodes) != 3 {
		t.Errorf("want node 1's list of three as JSON, got %q, %v", out, err)
	}

	c.Crash(2)
	brokertest.Eventually(t, "node 2 is listed as down", func() bool {
		return strings.Contains(runNode(t, c.Nodes[0], "list"), "\n2   active, down")
	})
}

func TestDrainWaitsUntilTheNodeLeadsNothingAndResumeUndoesIt(t *testing.T) {
	c, w := startWithRecords(t)
	id := c.Route("events", 0).Leader
	asked := c.Nodes[(id+1)%3]
	endsWith(t, runNode(t, asked, "drain", fmt.Sprint(id)), fmt.Sprintf("Node %d is drained.", id))
	if n := asked.List().Nodes[id]; n.State != "drained" || n.Leads != 0 {
		t.Errorf("after the drain the node is %+v", n)
	}
	w.Write(3, 10)
	endsWith(t, runNode(t, asked, "resume", fmt.Sprint(id)), fmt.Sprintf("Node %d is active.", id))
	w.Check()
}

func TestDrainThatCannotFinishSaysWhatRemains(t *testing.T) {
	c := brokertest.StartCluster(t, 1, nil)
	c.Create("events", 1)
	c.Writer("events", 0).Write(1, 10)
	_, err := tryNode(t, "drain", "0", "--wait", "1ms", "--admin", c.Any().Info().HTTP)
	failsWith(t, err, "node 0 still leads", "shadowlog node list")
	endsWith(t, runNode(t, c.Any(), "drain", "0", "--wait", "0"), "Node 0 is drained.")
}

func TestDecommissionIsRefusedUntilThereIsANodeToSpare(t *testing.T) {
	c, w := startWithRecords(t)
	_, err := tryNode(t, "decommission", "2", "--yes", "--admin", c.Nodes[0].Info().HTTP)
	failsWith(t, err, "needs 3 replicas", "only 2 would stay", "add a node first")
	if state := c.Nodes[0].List().Nodes[2].State; state != "active" {
		t.Errorf("the refusal left the node %s", state)
	}

	c.Start(c.Describe())
	c.AwaitHealthy(4)
	endsWith(t, runNode(t, c.Nodes[0], "decommission", "2", "--yes"), "Node 2 is removed.")
	if slices.ContainsFunc(c.Nodes[0].List().Nodes, func(n admin.Node) bool { return n.ID == 2 }) {
		t.Error("the node is still listed")
	}
	c.Crash(2)
	w.Write(3, 10)
	w.Check()
}

func TestBadNodeCommandsSayWhatToDo(t *testing.T) {
	node := brokertest.StartCluster(t, 1, nil).Any()
	stranger := func(status int, body string) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}))
		t.Cleanup(server.Close)
		return server
	}
	missing, page, object := stranger(http.StatusNotFound, "not found"), stranger(http.StatusOK, "<html>"), stranger(http.StatusOK, `{"status":"ok"}`)
	gone, address := stranger(http.StatusOK, ""), node.Info().HTTP
	gone.Close()
	for _, c := range []struct {
		name, admin, command string
		phrases              []string
	}{
		{"nothing listens", gone.URL, "list", []string{"cannot reach a node at " + gone.URL, "--http-listen"}},
		{"not an address", "127.0.0.1:port", "list", []string{"is not an address", "host:port"}},
		{"the Kafka port", node.Info().Kafka, "list", []string{"cannot reach a node", "--http-listen"}},
		{"a server without the path", missing.URL, "list", []string{"not a node's HTTP listener", "404"}},
		{"a server of pages", page.URL, "drain 0", []string{"not a node's HTTP listener"}},
		{"a server of other JSON", object.URL, "decommission 0", []string{"not a node's HTTP listener"}},
		{"a word for an ID", address, "drain two", []string{`"two" is not a node ID`, "shadowlog node list"}},
		{"a negative ID", address, "drain -- -1", []string{`"-1" is not a node ID`}},
		{"too large an ID", address, "resume 4294967296", []string{"is not a node ID"}},
		{"no ID", address, "decommission", []string{"1 arg"}},
		{"an unknown node", address, "decommission 7", []string{"no such node: 7"}},
		{"the last node", address, "decommission 0 --yes", []string{"node 0 is the last one"}},
		{"an unknown command", address, "remove 0", []string{`unknown command "remove"`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			out, err := tryNode(t, append([]string{"--admin", c.admin}, strings.Fields(c.command)...)...)
			if failsWith(t, err, c.phrases...); out != "" {
				t.Errorf("it also printed %q", out)
			}
		})
	}
	if state := node.List().Nodes[0].State; state != "active" {
		t.Errorf("the refusals left the node %s", state)
	}
}

func TestPageOfAnotherOriginCannotDrainANode(t *testing.T) {
	node := brokertest.StartCluster(t, 1, nil).Any()
	own := "http://" + node.Info().HTTP
	for _, c := range []struct {
		header, value, state string
		status               int
	}{
		{"Origin", "http://elsewhere.test", "active", http.StatusForbidden},
		{"Sec-Fetch-Site", "cross-site", "active", http.StatusForbidden},
		{"Origin", own, "drained", http.StatusOK},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, own+"/v1/nodes/0/drain", nil)
		if err != nil {
			t.Fatal(err)
		}
		req.Header.Set(c.header, c.value)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		if state := node.List().Nodes[0].State; resp.StatusCode != c.status || state != c.state {
			t.Errorf("with %s: %s, got %s and a node that is %s", c.header, c.value, resp.Status, state)
		}
	}
}
