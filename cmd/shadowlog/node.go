package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/internal/wake"
)

const (
	adminVariable = variablePrefix + "ADMIN"
	adminTimeout  = 20 * time.Second
	progressEvery = 200 * time.Millisecond
	maxAdminReply = 4 << 20
)

// nodeTool talks to any one node's HTTP listener.
type nodeTool struct {
	address string
	json    bool
	wait    time.Duration
}

func newNode() *cobra.Command {
	t := &nodeTool{}
	cmd := &cobra.Command{Use: "node", Short: "List, drain and remove a cluster's nodes", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.PersistentFlags().StringVar(&t.address, "admin", cmp.Or(os.Getenv(adminVariable), broker.DefaultConfig().HTTPListen),
		"any node's --http-listen `address`, or "+adminVariable)
	list := &cobra.Command{Use: "list", Short: "Show each node, its replicas and its load", Args: cobra.NoArgs, RunE: t.list}
	list.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd.AddCommand(list,
		t.action("drain", "Move leadership off a node, until it is resumed", func(n admin.Node) string { return count(n.Leads, "leads %d shards") }),
		t.action("resume", "Undo a drain, or a decommission that has not finished", nil),
		t.action("decommission", "Move every replica off a node, and remove it", func(n admin.Node) string { return count(n.Replicas, "holds %d replicas") }),
	)
	return cmd
}

// count is empty for none.
func count(n int, format string) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(format, n)
}

func (t *nodeTool) call(ctx context.Context, method, path string) (nodes admin.Nodes, _ error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+strings.TrimSuffix(strings.TrimPrefix(t.address, "http://"), "/")+path, nil)
	if err != nil {
		return nodes, fmt.Errorf("--admin %q is not an address: write host:port", t.address)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nodes, fmt.Errorf("cannot reach a node at %s (%w): give --admin the --http-listen address of one that is up", t.address, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	body, failure := json.NewDecoder(io.LimitReader(resp.Body, maxAdminReply)), admin.Failure{}
	switch {
	case resp.StatusCode == http.StatusOK && body.Decode(&nodes) == nil && len(nodes.Nodes) > 0:
		return nodes, nil
	case body.Decode(&failure) == nil && failure.Error != "":
		return nodes, errors.New(failure.Error)
	}
	return nodes, fmt.Errorf("%s is not a node's HTTP listener (it answered %s): check --admin", t.address, resp.Status)
}

func (t *nodeTool) list(cmd *cobra.Command, _ []string) error {
	nodes, err := t.call(cmd.Context(), http.MethodGet, "/v1/nodes")
	if err != nil {
		return err
	}
	if t.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(nodes)
	}
	text := "ID\tSTATE\tRACK\tKAFKA\tRPC\tIN SYNC\tLEADS\tLOAD\n"
	for _, n := range nodes.Nodes {
		if !n.Up {
			n.State += ", down"
		} else if n.ID == nodes.Controller {
			n.State += ", controller"
		}
		text += fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%d/%d\t%d\t%s/s\n",
			n.ID, n.State, cmp.Or(n.Rack, "-"), n.Kafka, n.RPC, n.InSync, n.Replicas, n.Leads, humanize.IBytes(uint64(n.BytesPerSecond)))
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err = io.WriteString(table, text)
	return cmp.Or(err, table.Flush())
}

// action is a command that changes a node's state. Remains says what is left to wait for, if anything.
func (t *nodeTool) action(name, short string, remains func(admin.Node) string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID", Short: short, Example: "  shadowlog node " + name + " 2", Args: cobra.ExactArgs(1)}
	if remains != nil {
		cmd.Flags().DurationVar(&t.wait, "wait", 10*time.Minute, "longest wait for it to finish; with 0 it goes on in the background")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := strconv.ParseUint(args[0], 10, 31)
		if err != nil {
			return fmt.Errorf("%q is not a node ID: see 'shadowlog node list'", args[0])
		}
		nodes, err := t.call(cmd.Context(), http.MethodPost, fmt.Sprintf("/v1/nodes/%d/%s", id, name))
		if err != nil {
			return err
		}
		return t.follow(cmd, nodes, int32(id), remains)
	}
	return cmd
}

func (t *nodeTool) follow(cmd *cobra.Command, nodes admin.Nodes, id int32, remains func(admin.Node) string) error {
	say := func(format string, text string) {
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "Node %d "+format+".\n", id, text)
	}
	for said, giveUp := "", time.Now().Add(t.wait); ; {
		i := slices.IndexFunc(nodes.Nodes, func(n admin.Node) bool { return n.ID == id })
		if i < 0 {
			say("is %s", "removed")
			return nil
		}
		if remains == nil || t.wait == 0 || remains(nodes.Nodes[i]) == "" {
			say("is %s", nodes.Nodes[i].State)
			return nil
		}
		if left := remains(nodes.Nodes[i]); time.Now().After(giveUp) {
			return fmt.Errorf("node %d still %s, and the cluster goes on trying: 'shadowlog node list' shows whether other nodes can take over", id, left)
		} else if left != said {
			said = left
			say("still %s", left)
		}
		if !wake.Sleep(cmd.Context(), progressEvery) {
			return context.Cause(cmd.Context())
		}
		next, err := t.call(cmd.Context(), http.MethodGet, "/v1/nodes")
		if errors.Is(err, syscall.ECONNREFUSED) && nodes.Self == id {
			say("has %s", "stopped. Ask another node whether it is removed")
			return nil
		} else if err != nil {
			return err
		}
		nodes = next
	}
}
