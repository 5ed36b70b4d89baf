package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/archiver/audit"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/human"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/providers"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

func newBucket() *cobra.Command {
	cmd := newGroup("bucket", "Inspect, verify, dump and copy a bucket, whether or not its cluster is running")
	cmd.AddCommand(newInspect(), newVerify(), newDump(), newCopy())
	return cmd
}

// bucketCommand opens the bucket that its argument names, and buffers its output.
func bucketCommand(name, short, example string, run func(*cobra.Command, remote.Store, *bufio.Writer) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " URL", Short: short, Example: example}
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("give one bucket URL, as for --bucket: see '%s --help'", cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		at, err := remote.Parse(args[0])
		if err != nil {
			return fmt.Errorf("cannot use the bucket URL: %w", err)
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		store, err := providers.Open(cmd.Context(), vfs.OS{}, at)
		if err == nil {
			err = run(cmd, store, out)
		}
		code := exitCodeOf(err)
		switch err = cmp.Or(err, out.Flush()); {
		case err == nil:
			return nil
		case errors.Is(err, tiering.ErrNoCluster), errors.Is(err, remote.ErrNoBucket):
			err = fmt.Errorf("cannot read %s (%w): give the URL that the cluster has as --bucket", at, err)
		case errors.Is(err, remote.ErrDenied):
			code, err = exitDenied, fmt.Errorf("cannot read %s (%w): this needs permission to get and list objects", at, err)
		case errors.Is(err, audit.ErrNoTopic):
			code, err = exitMissing, fmt.Errorf("%w: 'shadowlog bucket inspect' lists the topics", err)
		}
		return exitWith(code, errors.New(printable(err.Error())))
	}
	return cmd
}

func newInspect() *cobra.Command {
	var topic string
	var asJSON bool
	cmd := bucketCommand("inspect", "Show the cluster, shards, topics and partitions in a bucket",
		"  shadowlog bucket inspect s3://my-bucket/prod\n  shadowlog bucket inspect file:///srv/bucket --topic events --json",
		func(cmd *cobra.Command, store remote.Store, out *bufio.Writer) error {
			overview, err := audit.Inspect(cmd.Context(), store, topic)
			switch {
			case err != nil:
			case asJSON:
				err = writeJSON(out, overview)
			default:
				err = writeOverview(out, overview, topic != "")
			}
			if err == nil && len(overview.Problems) > 0 {
				return errors.New("part of the index cannot be read, so this is incomplete")
			}
			return err
		})
	cmd.Flags().StringVar(&topic, "topic", "", "show only the topic with this `name`, and its settings")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newVerify() *cobra.Command {
	var topic string
	var asJSON bool
	cmd := bucketCommand("verify", "Read every record in a bucket, and report what is missing or damaged",
		"  shadowlog bucket verify s3://my-bucket/prod\n  shadowlog bucket verify s3://my-bucket/prod --topic events",
		func(cmd *cobra.Command, store remote.Store, out *bufio.Writer) error {
			// out keeps its first error for the last flush.
			totals, err := audit.Verify(cmd.Context(), store, topic, func(p audit.Problem) {
				if asJSON {
					_ = writeJSON(out, p)
				} else {
					_, _ = fmt.Fprintln(out, printable(p.String()))
				}
				_ = out.Flush()
			})
			if err != nil {
				return err
			}
			if asJSON {
				_ = writeJSON(out, totals)
			} else {
				_, _ = fmt.Fprintf(out, "Sound: %s of records, in %s and %s of %s.\n", humanize.IBytes(uint64(totals.Bytes)),
					several(totals.Extents, "extent"), several(totals.Pages, "index page"), several(int64(totals.Partitions), "partition"))
			}
			if totals.Problems > 0 {
				return exitWith(exitUnhealthy, fmt.Errorf("found %s", several(int64(totals.Problems), "problem")))
			}
			return nil
		})
	cmd.Flags().StringVar(&topic, "topic", "", "read only the records of the topic with this `name`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each problem, and then one of totals")
	return cmd
}

func newDump() *cobra.Command {
	var s audit.Selection
	var since string
	cmd := bucketCommand("dump", "Print a topic's records as lines of JSON",
		"  shadowlog bucket dump s3://my-bucket/prod --topic events --partition 3 --offset 1200 --count 10\n"+
			"  shadowlog bucket dump s3://my-bucket/prod --topic events --time 2026-01-31T09:00:00Z",
		func(cmd *cobra.Command, store remote.Store, out *bufio.Writer) error {
			return audit.Dump(cmd.Context(), store, s, func(partition int32, r batch.Whole) error {
				return writeJSON(out, browse.NewRecord(s.Topic, partition, r))
			})
		})
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.Topic, "topic", "", "the topic's `name`")
	f.Int32Var(&s.Partition, "partition", 0, "the partition's `number` (default: each in turn)")
	f.Int64Var(&s.Offset, "offset", 0, "start at this `offset`, or at the partition's start if that is later")
	f.StringVar(&since, "time", "", "start at the first record from this `time` on: \"2h ago\", 2026-01-31T09:00:00Z, or Unix milliseconds")
	f.Int64Var(&s.Count, "count", 0, "stop after this `number` of records (default: no limit)")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		switch {
		case s.Topic == "":
			return errors.New("give --topic: 'shadowlog bucket inspect' lists the topics")
		case s.Partition < 0 || s.Offset < 0:
			return errors.New("--partition and --offset cannot be negative")
		case f.Changed("count") && s.Count < 1:
			return errors.New("--count must be at least 1")
		case f.Changed("offset") && f.Changed("time"):
			return errors.New("give either --offset or --time")
		case !f.Changed("partition"):
			s.Partition = audit.AllPartitions
		}
		if s.Time = shadowindex.AnyTime; f.Changed("time") {
			s.Time, err = parseTime(since)
		}
		return err
	}
	return cmd
}

func parseTime(text string) (millis int64, _ error) {
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		return int64(n), nil
	}
	t, err := human.Time(text, time.Now())
	if err != nil {
		return 0, fmt.Errorf("--time %.60q is not a time: %w, or Unix milliseconds", text, err)
	}
	return t.UnixMilli(), nil
}
