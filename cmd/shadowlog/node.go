package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/broker/admin"
	"shadowlog/internal/wake"
)

const progressEvery = 200 * time.Millisecond

type nodeTool struct {
	adminClient
	guard
	json bool
	wait time.Duration
}

func newNode() *cobra.Command {
	t := &nodeTool{}
	cmd := t.group("node", "List, drain and remove a cluster's nodes")
	list := &cobra.Command{Use: "list", Short: "Show each node, its replicas and its load", Example: "  shadowlog node list --admin a.internal:9644", Args: cobra.NoArgs, RunE: t.list}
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

func (t *nodeTool) call(ctx context.Context, method, path string) (admin.Nodes, error) {
	return ask(ctx, &t.adminClient, method, path, func(n admin.Nodes) bool { return len(n.Nodes) > 0 })
}

func (t *nodeTool) list(cmd *cobra.Command, _ []string) error {
	nodes, err := t.call(cmd.Context(), http.MethodGet, "/v1/nodes")
	if err != nil {
		return err
	}
	if t.json {
		return writeJSON(cmd.OutOrStdout(), nodes)
	}
	text := "ID\tSTATE\tRACK\tKAFKA\tRPC\tIN SYNC\tLEADS\tLOAD\n"
	for _, n := range nodes.Nodes {
		text += fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%d/%d\t%d\t%s/s\n",
			n.ID, stateOf(n, nodes.Controller), cmp.Or(n.Rack, "-"), n.Kafka, n.RPC, n.InSync, n.Replicas, n.Leads, humanize.IBytes(uint64(n.BytesPerSecond)))
	}
	return writeTable(cmd.OutOrStdout(), text)
}

func stateOf(n admin.Node, controller int32) string {
	if !n.Up {
		return n.State + ", down"
	} else if n.ID == controller {
		return n.State + ", controller"
	}
	return n.State
}

// action is a command that changes a node's state. Remains says what is left to wait for, if anything.
func (t *nodeTool) action(name, short string, remains func(admin.Node) string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID", Short: short, Example: "  shadowlog node " + name + " 2", Args: cobra.ExactArgs(1)}
	if remains != nil {
		durationVar(cmd.Flags(), &t.wait, "wait", 10*time.Minute, "longest wait for it to finish; with 0 it goes on in the background")
	}
	if name == "decommission" {
		t.guard.addFlags(cmd)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := strconv.ParseUint(args[0], 10, 31)
		if err != nil {
			return misuse(fmt.Sprintf("%q is not a node ID: see 'shadowlog node list'", args[0]))
		}
		if name == "decommission" {
			if ok, err := t.mayRemove(cmd, int32(id)); !ok {
				return err
			}
		}
		nodes, err := t.call(cmd.Context(), http.MethodPost, fmt.Sprintf("/v1/nodes/%d/%s", id, name))
		if err != nil {
			return err
		}
		return t.follow(cmd, nodes, int32(id), remains)
	}
	return cmd
}

func (t *nodeTool) mayRemove(cmd *cobra.Command, id int32) (bool, error) {
	nodes, err := t.call(cmd.Context(), http.MethodGet, "/v1/nodes")
	i := slices.IndexFunc(nodes.Nodes, func(n admin.Node) bool { return n.ID == id })
	if err != nil || i < 0 {
		return false, cmp.Or(err, exitWith(exitMissing, fmt.Errorf("no such node: %d: see 'shadowlog node list'", id)))
	}
	return t.allows(cmd, fmt.Sprintf("move the %s of node %d to other nodes, and remove it for good", several(int64(nodes.Nodes[i].Replicas), "replica"), id))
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
