package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/broker/admin"
	"shadowlog/broker/transform"
	"shadowlog/internal/human"
	"shadowlog/internal/wake"
)

const (
	// deployTimeout is a little over the node's own.
	deployTimeout = 3 * time.Minute
	followEvery   = time.Second
	// A table lists this many of a transform's stops.
	listedStops = 5
)

type transformTool struct {
	adminClient
	guard
	json bool
}

func newTransform() *cobra.Command {
	t := &transformTool{}
	cmd := newGroup("transform", "Write, deploy and watch functions that change records")
	cmd.AddCommand(newTransformInit(), newTransformTry())
	for _, sub := range []*cobra.Command{t.newDeploy(), t.newList(), t.newLogs(), t.newPause(), t.newResume(), t.newDelete()} {
		t.adminClient.addFlags(sub.Flags())
		sub.Flags().BoolVar(&t.json, "json", false, "print JSON")
		cmd.AddCommand(sub)
	}
	return cmd
}

func transformPath(name string) string { return "/v1/transforms/" + url.PathEscape(name) }

func (t *transformTool) all(ctx context.Context) (admin.Transforms, error) {
	return ask(ctx, &t.adminClient, http.MethodGet, "/v1/transforms", func(all admin.Transforms) bool { return all.Transforms != nil })
}

func (t *transformTool) find(ctx context.Context, name string) (transform.Status, error) {
	all, err := t.all(ctx)
	var names []string
	for _, s := range all.Transforms {
		if names = append(names, s.Name); s.Name == name {
			return s, nil
		}
	}
	return transform.Status{}, cmp.Or(err, exitWith(exitMissing, fmt.Errorf("there is no transform %.120q%s", name, human.Hint(name, names, "see 'shadowlog transform list'"))))
}

// change makes a request, and prints what words makes of its outcome.
func (t *transformTool) change(cmd *cobra.Command, method, path string, body []byte, words func(transform.Change) []string) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), deployTimeout)
	defer cancel()
	var c transform.Change
	if err := t.send(ctx, method, path, body, func(reply *json.Decoder) bool {
		return reply.Decode(&c) == nil && (c.Transform != nil || method == http.MethodDelete)
	}); err != nil {
		return err
	}
	if warnOfSilence(cmd, c.Silent); t.json {
		return writeJSON(cmd.OutOrStdout(), c)
	}
	for _, line := range words(c) {
		if err := say(cmd, line); err != nil {
			return err
		}
	}
	return nil
}

func warnOfSilence(cmd *cobra.Command, nodes []int32) {
	if len(nodes) > 0 {
		_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "These nodes have not answered: %s.\n", numbers(nodes))
	}
}

func (t *transformTool) newList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show each transform, how far it is, and what has stopped it", Example: "  shadowlog transform list", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := t.all(cmd.Context())
		if err != nil {
			return err
		}
		warnOfSilence(cmd, all.Silent)
		err = writeList(cmd.OutOrStdout(), t.json, "NAME\tSTATE\tLANGUAGE\tINPUT\tOUTPUT\tLAG\tIN\tOUT\tFAILED", all.Transforms, func(s transform.Status) string {
			output, lag := printable(strings.Join(s.Outputs, ",")), humanize.Comma(s.Lag)
			if s.Inline {
				output, lag = "(inline)", "-"
			}
			return strings.Join([]string{
				printable(s.Name), printable(s.State), printable(s.Language), printable(s.Input), output, lag,
				humanize.Comma(s.In), humanize.Comma(s.Out), humanize.Comma(s.DeadLettered + s.Rejected),
			}, "\t")
		})
		for _, s := range all.Transforms {
			for _, line := range troubles(s) {
				if !t.json {
					err = cmp.Or(err, say(cmd, line))
				}
			}
		}
		return err
	}
	return cmd
}

func troubles(s transform.Status) (lines []string) {
	for _, stop := range s.Stops[:min(len(s.Stops), listedStops)] {
		lines = append(lines, fmt.Sprintf("%s has stopped at offset %d of partition %d: %s", s.Name, stop.Offset, stop.Partition, cmp.Or(stop.Error, stop.Cause)))
	}
	if more := s.Stopped - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("%s has also stopped in %s.", s.Name, several(int64(more), "other partition")))
	}
	if s.Stopped > 0 {
		lines = append(lines, fmt.Sprintf("Deploy code that takes the record, or add --dead-letter, or run 'shadowlog transform resume %s --skip'.", s.Name))
	}
	if s.Trouble != "" {
		lines = append(lines, s.Name+" keeps trying: "+s.Trouble)
	}
	return lines
}

func (t *transformTool) newLogs() *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME", Short: "Show what a transform has printed, and its failures", Example: "  shadowlog transform logs mask --follow", Args: cobra.ExactArgs(1)}
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Each node has its own clock.
		for shown := map[int32]time.Time{}; ; {
			logs, err := ask(cmd.Context(), &t.adminClient, http.MethodGet, transformPath(args[0])+"/logs", func(l admin.TransformLogs) bool { return l.Lines != nil })
			warnOfSilence(cmd, logs.Silent)
			newest := map[int32]time.Time{}
			for _, line := range logs.Lines {
				switch newest[line.Node] = line.Time; {
				case !line.Time.After(shown[line.Node]):
				case t.json:
					err = cmp.Or(err, writeJSON(cmd.OutOrStdout(), line))
				default:
					err = cmp.Or(err, say(cmd, fmt.Sprintf("%s  node %d  %s", line.Time.Format("2006-01-02T15:04:05.000Z"), line.Node, line.Text)))
				}
			}
			if maps.Copy(shown, newest); err != nil || !*follow || !wake.Sleep(cmd.Context(), followEvery) {
				return err
			}
		}
	}
	return cmd
}

func (t *transformTool) newPause() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pause NAME", Short: "Stop a transform where it is; an inline one then refuses every batch", Example: "  shadowlog transform pause mask", Args: cobra.ExactArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.change(cmd, http.MethodPost, transformPath(args[0])+"/pause", nil, func(c transform.Change) []string {
			if c.Transform.Inline {
				return []string{fmt.Sprintf("Paused %s. The topic %s takes no records until it is resumed.", args[0], c.Transform.Input)}
			}
			return []string{"Paused " + args[0] + "."}
		})
	}
	return cmd
}

func (t *transformTool) newResume() *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume NAME", Short: "Undo a pause, and try again the records at which it has stopped", Args: cobra.ExactArgs(1),
		Example: "  shadowlog transform resume mask\n  shadowlog transform resume mask --skip --dry-run",
	}
	skip := cmd.Flags().Bool("skip", false, "leave out the record at which each partition has stopped")
	t.guard.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *skip || t.dryRun {
			s, err := t.find(cmd.Context(), args[0])
			deed := "resume " + s.Name
			if *skip {
				deed += fmt.Sprintf(", and leave out for good what it has stopped at in %s", several(int64(s.Stopped), "partition"))
			}
			if err != nil {
				return err
			} else if ok, err := t.allows(cmd, deed); !ok {
				return err
			}
		}
		return t.change(cmd, http.MethodPost, transformPath(args[0])+"/resume", fmt.Appendf(nil, `{"skip": %t}`, *skip), func(c transform.Change) (lines []string) {
			for _, stop := range c.Skipped {
				lines = append(lines, fmt.Sprintf("Partition %d goes past offset %d, to %d.", stop.Partition, stop.Offset, stop.Next))
			}
			return append(lines, "Resumed "+args[0]+".")
		})
	}
	return cmd
}

func (t *transformTool) newDelete() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Remove a transform and its progress, and keep its topics", Example: "  shadowlog transform delete mask", Args: cobra.ExactArgs(1)}
	t.guard.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := t.find(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		deed := fmt.Sprintf("delete the transform %s, and forget how far it is in %s", s.Name, s.Input)
		if s.Inline {
			deed = fmt.Sprintf("delete the transform %s, and store records in %s as producers send them", s.Name, s.Input)
		}
		if ok, err := t.allows(cmd, deed); !ok {
			return err
		}
		return t.change(cmd, http.MethodDelete, transformPath(s.Name), nil, func(transform.Change) []string { return []string{"Deleted " + s.Name + "."} })
	}
	return cmd
}
