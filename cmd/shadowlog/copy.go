package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/archiver/backup"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/providers"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

func newCopy() *cobra.Command {
	var topics []string
	cmd := &cobra.Command{
		Use: "copy SRC DST", Short: "Copy a cluster into another bucket, or bring such a copy up to date",
		Long: "Copy a cluster into another bucket, as a restore would find it. SRC is only read.\n" +
			"Run it again to go on after an interruption, or to add what is new and remove what SRC has dropped.",
		Example: "  shadowlog bucket copy s3://my-bucket/prod gs://backups/prod\n  shadowlog bucket copy s3://my-bucket/prod file:///srv/orders --topics 'orders,refunds-*'",
	}
	cmd.Flags().StringSliceVar(&topics, "topics", nil, "copy only these `topics`, such as orders,logs-* (default: all)")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 2 {
			return fmt.Errorf("give two bucket URLs, as for --bucket: see '%s --help'", cmd.CommandPath())
		}
		if err := shadowindex.Filter(topics).Check(); err != nil {
			return fmt.Errorf("--topics is wrong: %w", err)
		}
		return nil
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := copyBucket(cmd, args[0], args[1], topics); err != nil {
			return errors.New(printable(err.Error()))
		}
		return nil
	}
	return cmd
}

func copyBucket(cmd *cobra.Command, src, dst string, topics []string) error {
	from, err := remote.Parse(src)
	if err != nil {
		return fmt.Errorf("cannot use the source's URL: %w", err)
	}
	to, err := remote.Parse(dst)
	if err != nil {
		return fmt.Errorf("cannot use the destination's URL: %w", err)
	}
	if from == to {
		return errors.New("the source and the destination are the same place")
	}
	ctx, bar := cmd.Context(), newProgress(cmd.ErrOrStderr())
	defer bar.close()
	opts := backup.Options{Filter: topics, Progress: bar.set}
	if opts.From, err = providers.Open(ctx, vfs.OS{}, from); err == nil {
		_, err = tiering.Newest(ctx, opts.From)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s (%w): give the URL that the cluster has as --bucket", from, err)
	}
	if to.Scheme == remote.SchemeFile {
		err = vfs.MkdirAll(vfs.OS{}, to.Path)
	}
	if err == nil {
		opts.To, err = providers.Open(ctx, vfs.OS{}, to)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", to, err)
	}
	done, err := backup.Copy(ctx, opts)
	if bar.close(); err != nil {
		return fmt.Errorf("cannot copy %s to %s: %w", from, to, err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "The copy has %s as of %s. Copied %s (%s), found %d from an earlier try, removed %d.\n",
		several(int64(done.Topics), "topic"), done.AsOf.UTC().Format(time.RFC3339), several(done.Objects, "object"), humanize.IBytes(uint64(done.Bytes)), done.Present, done.Removed)
	return err
}
