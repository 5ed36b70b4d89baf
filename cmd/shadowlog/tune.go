package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shadowlog/broker"
	"shadowlog/internal/tune"
	"shadowlog/internal/vfs"
)

const (
	// The settings are the machine's, and root acts on this file, so it is not in a folder that a node can write.
	defaultUndoFile    = "/var/lib/shadowlog-tune/undo.json"
	defaultMeasureSize = 256 << 20
)

type tuner struct {
	kernel tune.Kernel
	linux  bool

	dataDir, undoFile                string
	apply, undo, skipMeasure, asJSON bool
	measureSize                      size
	measureTime                      time.Duration
}

func newTune() *cobra.Command { return tuneCommand(tune.At("/"), runtime.GOOS == "linux") }

func tuneCommand(kernel tune.Kernel, linux bool) *cobra.Command {
	t := &tuner{kernel: kernel, linux: linux, measureSize: defaultMeasureSize}
	cmd := &cobra.Command{
		Use: "tune", Short: "Measure the disk, and check the kernel settings that matter to a node", Args: cobra.NoArgs,
		Example: "  shadowlog tune --data-dir /srv/shadowlog",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return t.checkFlags(cmd.Flags()) },
		RunE:    func(cmd *cobra.Command, _ []string) error { return t.run(cmd) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	textFlag(f, &t.dataDir, "data-dir", broker.DefaultConfig().DataDir, "the node's `folder`, which need not exist yet")
	durationVar(f, &t.measureTime, "measure-time", 4*time.Second, "measure the disk for at most this `duration`")
	f.Var(&t.measureSize, "measure-size", "measure with a file of at most this `size`")
	f.BoolVar(&t.asJSON, "json", false, "print JSON")
	if !linux {
		cmd.Short = "Measure the disk as a node uses it"
		return cmd
	}
	cmd.Example += "\n  sudo shadowlog tune --data-dir /srv/shadowlog --apply\n  sudo shadowlog tune --undo"
	f.BoolVar(&t.skipMeasure, "skip-measure", false, "do not measure the disk")
	f.BoolVar(&t.apply, "apply", false, "make the recommended changes, which last until a reboot")
	f.BoolVar(&t.undo, "undo", false, "put back what --apply changed")
	f.StringVar(&t.undoFile, "undo-file", defaultUndoFile, "`file` in which --apply keeps the old values for --undo")
	return cmd
}

func (t *tuner) checkFlags(f *pflag.FlagSet) error {
	if t.measureSize == broker.Auto {
		t.measureSize = defaultMeasureSize
	}
	switch measuring := f.Changed("measure-time") || f.Changed("measure-size"); {
	case t.apply && t.undo:
		return errors.New("give either --apply or --undo")
	case t.undo && (measuring || t.skipMeasure || f.Changed("data-dir")):
		return errors.New("--undo measures nothing and covers every disk: it takes only --undo-file and --json")
	case t.skipMeasure && measuring:
		return errors.New("--skip-measure cannot go with --measure-time or --measure-size")
	case f.Changed("undo-file") && (t.undoFile == "" || !t.apply && !t.undo):
		return errors.New("--undo-file takes a file, and goes with --apply or --undo")
	case t.measureTime <= 0:
		return errors.New("--measure-time must be more than 0")
	case t.measureSize < tune.LargeWrite:
		return errors.New("--measure-size must be at least 1MiB")
	}
	return nil
}

func (t *tuner) run(cmd *cobra.Command) error {
	// A signal ends the measurement, but lets changes that have begun finish and be reported.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var r tuneReport
	var err error
	undoFile := tune.UndoFile{FS: vfs.OS{}, Path: t.undoFile}
	if t.undo {
		r.Outcomes, err = t.kernel.Undo(undoFile)
	} else if r, err = t.examine(ctx); err == nil && t.apply {
		r.Outcomes, err = t.kernel.Apply(r.Findings, undoFile)
	}
	if err != nil && len(r.Outcomes) == 0 {
		return errors.New(printable(err.Error()))
	}
	err = cmp.Or(err, t.write(cmd.OutOrStdout(), r))
	switch failed := r.count(tune.Failed); {
	case err != nil:
		return err
	case failed > 0:
		return fmt.Errorf("could not write %s", several(failed, "setting"))
	case r.MeasureError != "":
		return errors.New("could not measure the disk")
	}
	return nil
}

func (t *tuner) examine(ctx context.Context) (r tuneReport, err error) {
	if r.Folder, err = tune.NearestFolder(t.dataDir); err != nil {
		return r, fmt.Errorf("cannot use --data-dir: %w", err)
	}
	if !t.skipMeasure {
		if speed, err := tune.Measure(ctx, vfs.OS{}, r.Folder, int64(t.measureSize), t.measureTime); err != nil {
			r.MeasureError = err.Error()
		} else {
			r.Speed = &speed
		}
	}
	if t.linux {
		storage := t.kernel.Storage(r.Folder)
		r.Storage, r.Findings = &storage, t.kernel.Check(storage)
	}
	if ctx.Err() != nil {
		return r, errors.New("interrupted, with nothing changed")
	}
	return r, nil
}
