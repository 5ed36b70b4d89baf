package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/wake"
)

const (
	consumeBytes = 8 << 20
	// With --follow, a topic has this long to appear, as on a read replica that has just started.
	topicWait = 5 * time.Second
)

type consumer struct {
	*topicTool
	from, until              position
	count                    int64
	follow, uncommitted, raw bool
	separator                string
	schemas                  schemaFinder
	keys, values             *browse.Decoder
}

func (t *topicTool) consume() *cobra.Command {
	c := &consumer{topicTool: t, from: position{text: "start"}, until: position{browse.End, "end"}}
	cmd := t.command("consume NAME", "Print a topic's records, from the hot tier or the bucket",
		"  shadowlog topic consume orders --from '2h ago'\n  shadowlog topic consume orders --partition 3 --from 1200 --count 10 --json\n"+
			"  shadowlog topic consume orders --from -5 --follow", oneName("topic"), c.run)
	cmd.Long = cmd.Short + ".\n\nIt prints a value a line, and stops at the end unless it is told to follow. Each partition is in order. It joins no group.\n" +
		"A key or a value with a registered schema's header is printed as JSON. The schema comes from --admin.\n" +
		"On a terminal, characters that are not printable are escaped."
	f := cmd.Flags()
	f.Var(&c.from, "from", "where to begin in each partition: "+browse.PositionForms)
	f.Var(&c.until, "until", "stop before this `position`")
	f.BoolVarP(&c.follow, "follow", "f", false, "wait for new records")
	f.Int64VarP(&c.count, "count", "n", 0, "stop after this `number` of records (default: no limit)")
	f.BoolVar(&c.uncommitted, "uncommitted", false, "also print the records of open and aborted transactions")
	f.StringVar(&c.separator, "key-separator", "", "print each key, and this `text` before its value")
	f.BoolVar(&t.json, "json", false, "print a line of JSON for each record, with its offset, time, key and headers")
	f.BoolVar(&c.raw, "raw", false, "do not decode what has a schema")
	c.schemas.addFlags(cmd)
	t.addPartitions(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case f.Changed("count") && c.count < 1:
			return errors.New("--count must be at least 1")
		case c.follow && f.Changed("until"):
			return errors.New("give either --follow or --until")
		case t.json && c.separator != "":
			return errors.New("give either --json or --key-separator")
		}
		return nil
	}
	return cmd
}

func isTerminal(w io.Writer) bool {
	f, is := w.(*os.File)
	return is && term.IsTerminal(int(f.Fd()))
}

func (c *consumer) spans(cmd *cobra.Command, client browse.Client, name string) (spans []browse.Span, _ error) {
	topic, err := c.find(cmd, client, name)
	for giveUp := time.Now().Add(topicWait); c.follow && browse.IsMissing(err) && time.Now().Before(giveUp) && wake.Sleep(cmd.Context(), progressEvery); {
		topic, err = c.find(cmd, client, name)
	}
	if err != nil {
		return nil, err
	}
	// An offset inside an open transaction exists, though it cannot be read yet.
	starts, err := c.from.locate(cmd, client, topic, !c.uncommitted && !c.from.IsOffset())
	if err != nil {
		return nil, err
	}
	ends, err := client.Locate(cmd.Context(), topic, c.until.Position, !c.uncommitted)
	for i, end := range ends {
		if spans = append(spans, browse.Span{Partition: end.Partition, From: starts[i].Offset, Until: min(end.Offset, end.End)}); c.follow {
			spans[i].Until = browse.Forever
		}
	}
	return spans, err
}

func (c *consumer) run(cmd *cobra.Command, client browse.Client, args []string) error {
	spans, err := c.spans(cmd, client, args[0])
	if err != nil {
		return err
	}
	c.schemas.credentials = c.credentials // They are loaded by now, so nobody is asked for a password twice.
	find := c.schemas.finder(cmd)
	c.keys, c.values = browse.NewDecoder(find), browse.NewDecoder(find)
	out, escapes, bar := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), isTerminal(cmd.OutOrStdout()), newCounter(cmd.ErrOrStderr(), "offsets")
	defer bar.close()
	reader := browse.Reader{Topic: args[0], Spans: spans, Committed: !c.uncommitted, Bytes: consumeBytes}
	reader.Visit = func(partition int32, r batch.Whole) error {
		err := c.print(out, escapes, browse.NewRecord(args[0], partition, r))
		if c.count--; c.count == 0 {
			return cmp.Or(err, browse.ErrEnough)
		}
		return err
	}
	// A bar is for an export to a file. A pipe may end on the same terminal.
	file, isFile := cmd.OutOrStdout().(*os.File)
	total, shows := reader.Left(), isFile && c.count == 0 && isRegular(file)
	return client.Read(cmd.Context(), &reader, func() error {
		if shows && total > 0 {
			bar.set(total-reader.Left(), total)
		}
		return out.Flush()
	})
}

func isRegular(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (c *consumer) decode(r *browse.Record) {
	if r.DecodedValue = c.values.Decode(r.Value); c.json || c.separator != "" {
		r.DecodedKey = c.keys.Decode(r.Key)
	}
	// `topic produce --json` must still take the line, in which a byte can become six.
	if c.json && 6*(len(r.Key)+len(r.Value)+len(textOf(nil, r.DecodedKey))+len(textOf(nil, r.DecodedValue))) > maxLine {
		r.DecodedKey, r.DecodedValue = nil, nil
	}
}

func textOf(data []byte, decoded *browse.Decoded) []byte {
	if decoded != nil {
		return decoded.JSON
	}
	return data
}

// print relies on out to keep its first error.
func (c *consumer) print(out *bufio.Writer, escapes bool, r browse.Record) error {
	if !c.raw {
		c.decode(&r)
	}
	if c.json {
		return writeJSON(out, r)
	}
	write := func(b []byte) {
		if escapes {
			b = []byte(printable(string(b)))
		}
		_, _ = out.Write(b)
	}
	if c.separator != "" {
		write(textOf(r.Key, r.DecodedKey))
		_, _ = out.WriteString(c.separator)
	}
	write(textOf(r.Value, r.DecodedValue))
	return out.WriteByte('\n')
}
