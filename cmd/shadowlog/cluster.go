package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"shadowlog/broker/admin"
	"shadowlog/internal/wake"
)

func newCluster() *cobra.Command {
	c := &adminClient{}
	var asJSON bool
	var wait time.Duration
	status := &cobra.Command{
		Use: "status", Short: "Show what is wrong, if anything, and the cluster's load", Args: cobra.NoArgs,
		Long:    "Show what is wrong, if anything, and the cluster's load.\n\nThe exit code is 6 if there is a problem.",
		Example: "  shadowlog cluster status\n  shadowlog cluster status --wait 1m --admin a.internal:9644",
	}
	status.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	durationVar(status.Flags(), &wait, "wait", 0, "longest wait for the node to answer and the cluster to be healthy")
	status.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var s admin.Status
		for giveUp := time.Now().Add(wait); ; {
			s, err = ask(cmd.Context(), c, http.MethodGet, "/v1/status", func(s admin.Status) bool { return len(s.Nodes) > 0 })
			hopeless := exitCodeOf(err) == exitDenied || exitCodeOf(err) == exitUsage
			if err == nil && len(s.Problems) == 0 || hopeless || time.Now().After(giveUp) || !wake.Sleep(cmd.Context(), progressEvery) {
				break
			}
		}
		if err == nil && asJSON {
			err = writeJSON(cmd.OutOrStdout(), s)
		} else if err == nil {
			err = writeTable(cmd.OutOrStdout(), statusText(s))
		}
		if err == nil && len(s.Problems) > 0 {
			return exitWith(exitUnhealthy, fmt.Errorf("the cluster has %s", several(int64(len(s.Problems)), "problem")))
		}
		return err
	}
	cmd := c.group("cluster", "See how a cluster is doing")
	cmd.AddCommand(status)
	return cmd
}

func statusText(s admin.Status) string {
	var text []byte
	for _, p := range s.Problems {
		text = fmt.Appendf(text, "%s: %s\n", map[bool]string{true: "CRITICAL", false: "WARNING"}[p.Critical], printable(p.Text))
	}
	if len(s.Problems) == 0 {
		text = append(text, "The cluster is healthy.\n"...)
	}
	text = fmt.Appendf(text, "\nCluster\t%s\nTopics\t%d, with %s in %s\n", s.Cluster, s.Topics, several(int64(s.Partitions), "partition"), several(int64(len(s.Shards)), "shard"))
	if len(s.History) > 0 {
		now := s.History[len(s.History)-1]
		text = fmt.Appendf(text, "Traffic\t%s/s in, %s/s out", bytesOf(int64(now.Produced)), bytesOf(int64(now.HotRead+now.ColdRead)))
		if now.P99 > 0 {
			text = fmt.Appendf(text, ", produce p99 %.3g ms", now.P99*1000)
		}
		text = append(text, '\n')
	}
	b := s.Bucket
	text = fmt.Appendf(text, "Bucket\t%s\nArchived\t%s, and %s more have waited %.1fs\n", printable(b.URL), bytesOf(b.Bytes), bytesOf(b.UnarchivedBytes), b.ArchiveLag)
	if !b.Folder {
		text = fmt.Appendf(text, "Bill\tabout $%.2f a month, at assumed prices\n", b.Dollars)
	}
	for _, o := range s.Origins {
		text = fmt.Appendf(text, "Follows\t%s: %s, %.1fs and %s behind\n", printable(o.URL), o.State, o.LagSeconds, several(int64(o.LagRecords), "record"))
	}
	text = append(text, "\nNODE\tSTATE\tIN SYNC\tLEADS\tLOAD\tDISK FREE\tVERSION\n"...)
	for _, n := range s.Nodes {
		free, version := "-", "-"
		if n.Vitals != nil {
			free, version = bytesOf(n.Vitals.DiskFree), printable(n.Vitals.Version)
		}
		text = fmt.Appendf(text, "%d\t%s\t%d/%d\t%d\t%s/s\t%s\t%s\n", n.ID, stateOf(n.Node, s.Controller), n.InSync, n.Replicas, n.Leads, bytesOf(n.BytesPerSecond), free, version)
	}
	return string(text)
}
