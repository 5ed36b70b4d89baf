package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/sandbox"
)

// trial runs a transform on this machine. It reads lines as `topic produce` does.
type trial struct {
	program     programFlags
	lines       producer
	topic       string
	inline      bool
	out         *bufio.Writer
	escapes     bool
	in          sandbox.Input
	read, wrote int64
	failed      int64
}

func newTransformTry() *cobra.Command {
	t := &trial{lines: producer{topicTool: &topicTool{}, maxBatch: batch.MaxSize, keepTimes: true}}
	cmd := &cobra.Command{
		Use: "test FILE", Short: "Run a transform on this machine, over a record for each line of input", Args: oneName("file"), RunE: t.run,
		Example: "  echo hello | shadowlog transform test transform.js\n" +
			"  shadowlog transform test transform.wasm --inline --env FIELD=id --file people.txt\n" +
			"  shadowlog topic consume orders --count 100 --json | shadowlog transform test transform.js --json",
	}
	cmd.Long = cmd.Short + ".\n\nFILE is a .wasm module or a .js script. It runs in the same sandbox as on a node, and needs no cluster.\n" +
		"Input is as for 'topic produce'. Outputs go to standard output, and failures and the log to standard error.\n" +
		"With --json an output has its input's offset, an empty topic for the default one, and the partition -1 if none is chosen.\n" +
		"The exit code is 1 if any record has failed."
	f := cmd.Flags()
	f.BoolVar(&t.inline, "inline", false, "fail a record unless it gives one output, for the same topic and partition")
	f.StringVar(&t.lines.file, "file", "", "read this `file` (default: standard input)")
	f.StringVar(&t.lines.separator, "key-separator", "", "take what comes before this `text` in a line as the key, and print keys the same way")
	f.BoolVar(&t.lines.json, "json", false, "read lines of JSON, and print JSON")
	f.StringVar(&t.topic, "topic", "test", "the `name` of the topic that the records seem to come from")
	f.Int32VarP(&t.lines.partition, "partition", "p", 0, "the `number` of the partition that they seem to come from")
	t.program.add(f)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case t.lines.json && t.lines.separator != "":
			return errors.New("give either --json or --key-separator")
		case t.lines.partition < 0:
			return errors.New("--partition cannot be negative")
		case t.topic == "" || len(t.topic) > 249:
			return errors.New("--topic must have from 1 to 249 characters")
		}
		return nil
	}
	return cmd
}

func (t *trial) run(cmd *cobra.Command, args []string) error {
	program, err := t.program.read(args[0])
	if err != nil {
		return err
	}
	in := cmd.InOrStdin()
	if name := t.lines.file; name != "" && name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return misuse(fmt.Sprintf("cannot read --file %s: %v", name, errors.Unwrap(err)))
		}
		defer file.Close()
		in = file
	}
	notes := cmd.ErrOrStderr()
	host := sandbox.NewHost(sandbox.Options{Parallel: 1})
	defer host.Close()
	function := host.Function(program, func(line string) { _, _ = fmt.Fprintln(notes, "log:", printable(line)) })
	if err := function.Load(cmd.Context()); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	t.out, t.escapes = bufio.NewWriter(cmd.OutOrStdout()), isTerminal(cmd.OutOrStdout())
	unread := t.lines.each(in, func(r *kgo.Record) bool {
		var unprinted error
		err = function.Run(cmd.Context(), t.input(r), func(_ int, outputs []sandbox.Record, failure *sandbox.Failure) bool {
			unprinted = t.report(notes, outputs, failure)
			return true
		})
		err = cmp.Or(err, unprinted)
		return err == nil
	})
	if err = cmp.Or(err, unread); err != nil {
		return err
	} else if t.failed > 0 {
		return fmt.Errorf("%d of %s failed", t.failed, several(t.read, "record"))
	}
	_, err = fmt.Fprintf(notes, "%s in, %d out.\n", several(t.read, "record"), t.wrote)
	return err
}

// input holds one record, so that someone who types gets an answer to each line.
func (t *trial) input(r *kgo.Record) *sandbox.Input {
	record := sandbox.Record{
		Topic: t.topic, Partition: r.Partition, Offset: t.read, Time: cmp.Or(r.Timestamp, time.Now()).UnixMilli(), Key: r.Key, Value: r.Value,
	}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, batch.Header{Key: []byte(h.Key), Value: h.Value})
	}
	t.in.Reset()
	t.in.Add(record)
	return &t.in
}

// problem is empty for a record that has passed.
func (t *trial) problem(outputs []sandbox.Record, failure *sandbox.Failure) string {
	switch {
	case failure != nil:
		return failure.Error()
	case !t.inline:
		return ""
	case len(outputs) != 1:
		return fmt.Sprintf("an inline transform must give one record, and this gave %d", len(outputs))
	case outputs[0].Topic != "":
		return "an inline transform cannot name a topic"
	case outputs[0].Partition >= 0 && outputs[0].Partition != t.lines.partition:
		return "an inline transform cannot choose another partition"
	}
	return ""
}

func (t *trial) report(notes io.Writer, outputs []sandbox.Record, failure *sandbox.Failure) error {
	t.read++
	if problem := t.problem(outputs, failure); problem != "" {
		t.failed++
		_, err := fmt.Fprintf(notes, "record %d: %s\n", t.read, printable(problem))
		return err
	}
	for _, r := range outputs {
		t.wrote++
		if !t.lines.json {
			t.print(r)
			continue
		}
		whole := batch.Whole{Record: batch.Record{Offset: t.read - 1, Time: r.Time, Key: r.Key}, Value: r.Value, Headers: r.Headers}
		if err := writeJSON(t.out, browse.NewRecord(r.Topic, r.Partition, whole)); err != nil {
			return err
		}
	}
	return t.out.Flush()
}

// print relies on out to keep its first error.
func (t *trial) print(r sandbox.Record) {
	line := string(r.Value)
	if t.lines.separator != "" {
		line = string(r.Key) + t.lines.separator + line
	}
	if r.Partition >= 0 {
		line = fmt.Sprintf("[%s/%d] %s", r.Topic, r.Partition, line)
	} else if r.Topic != "" {
		line = fmt.Sprintf("[%s] %s", r.Topic, line)
	}
	if t.escapes {
		line = printable(line)
	}
	_, _ = t.out.WriteString(line + "\n")
}
