package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
)

const (
	// A line of JSON can be several times its record.
	maxLine = 2 * batch.MaxSize
	// usualBatch is what a topic takes unless it says otherwise. A batch and a record's own fields take up to batchOverhead.
	usualBatch    = 1 << 20
	batchOverhead = 128
	leastBatch    = 512
	maxBuffered   = 32 << 20
	// The client's own limit counts from a record's timestamp, which may be old.
	deliveryLimit = time.Minute
)

type producer struct {
	*topicTool
	file, separator string
	pairs           []string
	headers         []kgo.RecordHeader
	partition       int32
	keepTimes       bool

	topic    browse.Topic
	maxBatch int
}

// produced is what `topic produce --json` prints.
type produced struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
}

func (t *topicTool) produce() *cobra.Command {
	p := &producer{topicTool: t}
	cmd := t.command("produce NAME", "Write a record for each line of input",
		"  echo hello | shadowlog topic produce orders\n  shadowlog topic produce orders --file orders.txt --key-separator =\n"+
			"  shadowlog topic consume orders --json | shadowlog topic produce orders-copy --json", oneName("topic"), p.run)
	cmd.Long = cmd.Short + ".\n\nBlank lines, a byte-order mark and Windows line ends are left out. A file is checked whole before any of it is sent.\n" +
		"With --json a line is an object with any of key, value and headers, as 'topic consume --json' prints them."
	f := cmd.Flags()
	f.StringVar(&p.file, "file", "", "read this `file` (default: standard input)")
	f.StringVar(&p.separator, "key-separator", "", "take what comes before this `text` in a line as the key")
	f.StringArrayVarP(&p.pairs, "header", "H", nil, "a `name=value` for every record; it can be repeated")
	f.Int32VarP(&p.partition, "partition", "p", 0, "the partition's `number` (default: by each key's hash, as Kafka's Java client has it)")
	f.BoolVar(&t.json, "json", false, "read lines of JSON, and print JSON")
	f.BoolVar(&p.keepTimes, "keep-timestamps", false, "with --json, give a record the timestamp of its line")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, pair := range p.pairs {
			name, value, has := strings.Cut(pair, "=")
			if p.headers = append(p.headers, kgo.RecordHeader{Key: name, Value: []byte(value)}); !has {
				return fmt.Errorf("--header %.100q has no value: write name=value", pair)
			}
		}
		switch {
		case t.json && p.separator != "":
			return errors.New("give either --json or --key-separator")
		case p.keepTimes && !t.json:
			return errors.New("--keep-timestamps needs --json")
		case t.key != "" && t.cert == "":
			return errors.New("--key is for TLS, with --cert: records get their keys from --key-separator or --json")
		}
		return nil
	}
	return cmd
}

func (p *producer) run(cmd *cobra.Command, client browse.Client, args []string) (err error) {
	if p.topic, err = client.Find(cmd.Context(), args[0]); err != nil {
		return err
	}
	p.maxBatch = usualBatch
	settings, _ := client.Settings(cmd.Context(), args[0]) // a producer need not have the right to see them
	if i := slices.IndexFunc(settings, func(s browse.Setting) bool { return s.Name == "max.message.bytes" }); i >= 0 {
		p.maxBatch, _ = strconv.Atoi(settings[i].Value)
	}
	opts := []kgo.Opt{
		kgo.DefaultProduceTopic(args[0]), kgo.ProducerBatchMaxBytes(int32(max(leastBatch, p.maxBatch))),
		kgo.MaxBufferedBytes(max(maxBuffered, 2*p.maxBatch)),
	}
	if cmd.Flags().Changed("partition") {
		if _, err := p.topic.Only(p.partition); err != nil {
			return err
		}
		opts = append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	in, size, err := p.input(cmd)
	if err != nil {
		return err
	}
	defer in.Close()
	writer, err := p.open(opts...)
	if err != nil {
		return err
	}
	defer writer.Close()
	bar := newProgress(cmd.ErrOrStderr())
	sent, err := p.send(cmd.Context(), writer, &counted{in, bar, 0, size})
	switch bar.close(); {
	case err != nil:
		return fmt.Errorf("%w (%s written)", err, several(sent, "record"))
	case p.json:
		return writeJSON(cmd.OutOrStdout(), produced{args[0], sent})
	}
	return say(cmd, fmt.Sprintf("Wrote %s to %q.", several(sent, "record"), args[0]))
}

// input checks a file. The size is 0 for a stream.
func (p *producer) input(cmd *cobra.Command) (_ io.ReadCloser, size int64, _ error) {
	if p.file == "" || p.file == "-" {
		return io.NopCloser(cmd.InOrStdin()), 0, nil
	}
	f, err := os.Open(p.file)
	if err != nil {
		return nil, 0, misuse(fmt.Sprintf("cannot read --file %s: %v", p.file, errors.Unwrap(err)))
	} else if !isRegular(f) {
		return f, 0, nil
	}
	if err = p.each(f, func(*kgo.Record) bool { return true }); err == nil {
		size, _ = f.Seek(0, io.SeekCurrent)
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, fmt.Errorf("%s: %w (nothing was written)", p.file, err)
	}
	return f, size, nil
}

// counted moves a bar, if it knows the total.
type counted struct {
	io.Reader
	bar         *progress
	done, total int64
}

func (c *counted) Read(b []byte) (int, error) {
	n, err := c.Reader.Read(b)
	if c.done += int64(n); c.total > 0 {
		c.bar.set(c.done, c.total)
	}
	return n, err
}

// send stops reading at the first failure, and returns once each record has its outcome.
func (p *producer) send(ctx context.Context, writer browse.Client, in io.Reader) (sent int64, _ error) {
	failed, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var waiting, written atomic.Int64
	stalled := time.AfterFunc(deliveryLimit, func() {
		if waiting.Load() > 0 {
			fail(fmt.Errorf("no record was acknowledged for %s, and those under way may or may not be stored", deliveryLimit))
			writer.Close()
		}
	})
	defer stalled.Stop()
	settle := func(_ *kgo.Record, err error) {
		stalled.Reset(deliveryLimit)
		waiting.Add(-1)
		switch {
		case err == nil:
			written.Add(1)
		case errors.Is(err, kerr.PolicyViolation):
			// The client library drops the node's own words.
			fail(fmt.Errorf("topic %q takes no records: it is read-only on this read replica, or its inline transform is paused", p.topic.Name))
		case errors.Is(err, kerr.InvalidRecord):
			fail(fmt.Errorf("topic %q refuses a record (INVALID_RECORD): it lacks the key that compaction needs, or does not match the topic's schemas "+
				"(see the node's log), or is rejected by its inline transform (see 'shadowlog transform logs')", p.topic.Name))
		default:
			fail(err)
		}
	}
	unread := p.each(in, func(r *kgo.Record) bool {
		if waiting.Add(1) == 1 {
			stalled.Reset(deliveryLimit)
		}
		writer.Produce(ctx, r, settle)
		return failed.Err() == nil
	})
	flushed := writer.Flush(ctx)
	return written.Load(), cmp.Or(context.Cause(failed), flushed, unread)
}

func (p *producer) each(in io.Reader, use func(*kgo.Record) bool) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(anyLineEnd())
	number := 1
	for ; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		r, err := p.parse(bytes.Clone(lines.Bytes()))
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		} else if !use(r) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %s", number, bytesOf(maxLine))
	}
	return lines.Err()
}

// anyLineEnd also splits at a lone CR, as old Mac programs write. It never waits for the byte after one.
func anyLineEnd() bufio.SplitFunc {
	afterCR := false
	return func(data []byte, atEOF bool) (advance int, line []byte, _ error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		if end := bytes.IndexAny(data[start:], "\r\n"); end >= 0 {
			afterCR = data[start+end] == '\r'
			return start + end + 1, data[start:][:end], nil
		} else if atEOF && len(data) > 0 {
			return len(data), data[start:], nil
		}
		return 0, nil, nil
	}
}

func (p *producer) parse(line []byte) (r *kgo.Record, err error) {
	r = &kgo.Record{Value: line, Partition: p.partition, Headers: slices.Clip(p.headers)}
	if p.json {
		err = p.fromJSON(r, line)
	} else if p.separator != "" {
		var has bool
		if r.Key, r.Value, has = bytes.Cut(line, []byte(p.separator)); !has {
			err = fmt.Errorf("it has no %q after a key", p.separator)
		}
	}
	size := batchOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	if err == nil && size > p.maxBatch {
		err = fmt.Errorf("the record needs about %d bytes, and the topic's max.message.bytes is %d", size, p.maxBatch)
	}
	return r, err
}

func (p *producer) fromJSON(r *kgo.Record, line []byte) error {
	given, decoder := browse.Record{Timestamp: batch.NoTime}, json.NewDecoder(bytes.NewReader(line))
	if decoder.DisallowUnknownFields(); !utf8.Valid(line) {
		return errors.New("it is not UTF-8: save the input as that, or write bytes as {\"base64\": \"...\"}")
	}
	if err := decoder.Decode(&given); err != nil {
		return fmt.Errorf(`write an object such as {"key": "k", "value": "v"}, or leave --json out to send each line as it is (%w)`, err)
	} else if !json.Valid(line) || given.Key == nil && given.Value == nil && given.Headers == nil && given.Topic == "" {
		return errors.New("write one object a line, with a key or a value")
	}
	if r.Key, r.Value = given.Key, given.Value; p.keepTimes && given.Timestamp >= 0 {
		r.Timestamp = time.UnixMilli(given.Timestamp)
	}
	for _, h := range given.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(h.Key), Value: h.Value})
	}
	return nil
}
