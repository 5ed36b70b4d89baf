package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"shadowlog/broker/admin"
	"shadowlog/internal/wake"
)

type replicaTool struct {
	adminClient
	guard
	json    bool
	name    string
	request admin.Promote
	wait    time.Duration
}

func newReplica() *cobra.Command {
	t := &replicaTool{}
	status := &cobra.Command{Use: "status", Short: "Show each origin, and how far behind it this node is", Example: "  shadowlog replica status", Args: cobra.NoArgs, RunE: t.status}
	offsets := &cobra.Command{
		Use: "offsets", Short: "Show the offsets that groups have committed at the origins", Example: "  shadowlog replica offsets --group billing",
		Args: cobra.NoArgs, RunE: t.offsets,
	}
	for _, cmd := range []*cobra.Command{status, offsets} {
		cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
	}
	offsets.Flags().StringVar(&t.name, "group", "", "show only the group with this `name`")
	promote := &cobra.Command{
		Use: "promote", Short: "Make this read replica the origin", Example: "  shadowlog replica promote --dry-run", Args: cobra.NoArgs, RunE: t.promote,
		Long: "Make this read replica the origin. It takes over the bucket that it follows, and keeps its own topics and groups.\n" +
			"The old origin is fenced, and what it has not archived is lost. 'shadowlog restore plan' shows what will be there.",
	}
	promote.Flags().BoolVar(&t.request.Incomplete, "incomplete", false, "go on although objects are missing, and give up what lies beyond them")
	durationVar(promote.Flags(), &t.wait, "wait", 2*time.Minute, "longest wait for the node to take writes; with 0 it goes on in the background")
	t.guard.addFlags(promote)
	cmd := t.group("replica", "Watch or promote a read replica")
	cmd.AddCommand(status, offsets, promote)
	return cmd
}

func (t *replicaTool) ask(ctx context.Context) (admin.Replica, error) {
	return ask(ctx, &t.adminClient, http.MethodGet, "/v1/replica", func(r admin.Replica) bool { return r.Incarnation > 0 })
}

func ago(t time.Time) string {
	return max(0, time.Since(t)).Round(100*time.Millisecond).String() + " ago"
}

func (t *replicaTool) status(cmd *cobra.Command, _ []string) error {
	status, err := t.ask(cmd.Context())
	switch {
	case err != nil:
		return err
	case t.json:
		return writeJSON(cmd.OutOrStdout(), status)
	case len(status.Origins) == 0:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "This node follows nothing. It writes to %s, as incarnation %d of cluster %s.\n", printable(status.Bucket), status.Incarnation, status.Cluster)
		return err
	}
	text, follows, problems := "ORIGIN\tLABEL\tTOPICS\tSTATE\tLAG\tRECORDS BEHIND\tLAST WROTE\n", "", ""
	for _, o := range status.Origins {
		lag, wrote := "-", "-"
		if !o.LastWrote.IsZero() {
			lag, wrote = fmt.Sprintf("%.1fs", o.LagSeconds), ago(o.LastWrote)
		}
		text += fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%d\t%s\n", printable(o.URL), o.Label, o.Topics, o.State, lag, o.LagRecords, wrote)
		for _, name := range slices.Sorted(maps.Keys(o.Follows)) {
			follows += fmt.Sprintf("%s\t%s\t%s\n", printable(name), printable(o.Follows[name]), printable(o.URL))
		}
		if o.Error != "" {
			problems += fmt.Sprintf("\n%s: %s\n", printable(o.URL), printable(o.Error))
		}
	}
	if follows != "" {
		text += "\nTOPIC\tFOLLOWS\tFROM\n" + follows
	}
	return writeTable(cmd.OutOrStdout(), text+problems)
}

func (t *replicaTool) offsets(cmd *cobra.Command, _ []string) error {
	path := "/v1/replica/offsets?" + url.Values{"group": {t.name}}.Encode()
	list, err := ask(cmd.Context(), &t.adminClient, http.MethodGet, path, func(o admin.Offsets) bool { return o.Offsets != nil })
	if err != nil {
		return err
	}
	if t.json {
		return writeJSON(cmd.OutOrStdout(), list)
	}
	text := []byte("GROUP\tTOPIC\tPARTITION\tOFFSET\tEND\tCOMMITTED\n")
	for _, o := range list.Offsets {
		text = fmt.Appendf(text, "%s\t%s\t%d\t%d\t%d\t%s\n", printable(o.Group), printable(o.Topic), o.Partition, o.Offset, o.End, o.Committed.Format(time.RFC3339))
	}
	return writeTable(cmd.OutOrStdout(), string(text))
}

func (t *replicaTool) promote(cmd *cobra.Command, _ []string) error {
	before, err := t.ask(cmd.Context())
	if err != nil {
		return err
	}
	// A node that follows nothing says so itself.
	if i := slices.IndexFunc(before.Origins, func(o admin.Origin) bool { return o.Whole }); i >= 0 {
		o := before.Origins[i]
		if ok, err := t.allows(cmd, fmt.Sprintf("take over %s, whose cluster is %s. That one is stopped for good, and what it has not archived is lost", o.URL, o.State)); !ok {
			return err
		}
	} else if t.dryRun {
		return errors.New("this node has no --follow, so there is nothing to promote it over")
	}
	if err = operate(cmd, &t.adminClient, http.MethodPost, "/v1/replica/promote", t.request); err != nil || t.wait == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), t.wait)
	defer cancel()
	for wake.Sleep(ctx, progressEvery) {
		// The node does not answer while it starts again.
		now, err := t.ask(ctx)
		if err == nil && now.Cluster != before.Cluster && t.send(ctx, http.MethodGet, "/ready", nil, func(*json.Decoder) bool { return true }) == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "It takes writes. In each node's settings, remove follow and set bucket to %s.\n", printable(now.Bucket))
			return err
		}
	}
	return errors.New("the replica is promoted, but this node is not ready yet: its log says what it waits for")
}
