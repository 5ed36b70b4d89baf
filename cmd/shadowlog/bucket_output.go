package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"shadowlog/archiver/audit"
	"shadowlog/broker/admin"
	"shadowlog/internal/batch"
)

// printable escapes, as JSON would, every character that a terminal might act on or hide.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	var safe []byte
	for _, r := range text {
		if strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return string(safe)
}

// writeJSON writes one line. The encoder alone would let DEL, C1 controls and direction marks through.
func writeJSON[T audit.Overview | audit.Problem | audit.Totals | dumped | planned | admin.Replica | admin.Offsets | listedUser | listedACL | listedQuota | tuneReport](out io.Writer, value T) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, printable(strings.TrimSuffix(line.String(), "\n")))
	return err
}

// payload is a record's bytes: null, a string if they are UTF-8, or else {"base64": "..."}.
type payload []byte

func (p payload) MarshalJSON() ([]byte, error) {
	if p == nil {
		return []byte("null"), nil
	}
	if !utf8.Valid(p) {
		return json.Marshal(map[string][]byte{"base64": p})
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(string(p))
	return text.Bytes(), err
}

// dumped is a line of `bucket dump`.
type dumped struct {
	Topic     string         `json:"topic"`
	Partition int32          `json:"partition"`
	Offset    int64          `json:"offset"`
	Timestamp int64          `json:"timestamp"`
	Key       payload        `json:"key"`
	Value     payload        `json:"value"`
	Headers   []dumpedHeader `json:"headers,omitempty"`
}

type dumpedHeader struct {
	Key   payload `json:"key"`
	Value payload `json:"value"`
}

func newDumped(topic string, partition int32, r batch.Whole) dumped {
	d := dumped{Topic: topic, Partition: partition, Offset: r.Offset, Timestamp: r.Time, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		d.Headers = append(d.Headers, dumpedHeader{h.Key, h.Value})
	}
	return d
}

func several(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func writeOverview(out io.Writer, o audit.Overview, settings bool) error {
	text := fmt.Appendf(nil, "Cluster\t%s\nIncarnation\t%d, since %s\n", o.Cluster, o.Incarnation, o.Began.Format(time.RFC3339))
	text = append(text, "\nSHARD\tLAST MANIFEST\tPARTITIONS\tGARBAGE WAITING\n"...)
	for _, s := range o.Shards {
		garbage := several(int64(s.GarbageObjects), "object")
		if s.GarbageTrees > 0 {
			garbage += fmt.Sprintf(", and %s more", humanize.IBytes(uint64(s.GarbageTreeBytes)))
		}
		text = fmt.Appendf(text, "%d\t%d\t%d\t%s\n", s.ID, s.LastManifest, s.Partitions, garbage)
	}
	text = append(text, "\nTOPIC\tPARTITION\tSHARD\tSTART\tEND\tSIZE\tNEWEST\n"...)
	for _, t := range o.Topics {
		for _, p := range t.Partitions {
			newest := "-"
			if p.NewestTime >= 0 {
				newest = time.UnixMilli(p.NewestTime).UTC().Format("2006-01-02T15:04:05.000Z")
			}
			text = fmt.Appendf(text, "%s\t%d\t%d\t%d\t%d\t%s\t%s\n", printable(t.Name), p.Number, p.Shard, p.Start, p.End, humanize.IBytes(uint64(p.Bytes)), newest)
		}
		if settings && len(t.Configs) > 0 {
			text = append(text, "\nSETTING\tVALUE\n"...)
			for _, name := range slices.Sorted(maps.Keys(t.Configs)) {
				text = fmt.Appendf(text, "%s\t%s\n", printable(name), printable(t.Configs[name]))
			}
		}
	}
	for _, p := range o.Problems {
		text = fmt.Appendf(text, "\n%s\n", printable(p.String()))
	}
	return writeTable(out, string(text))
}

// writeTable lines up the columns of text, which tabs divide.
func writeTable(out io.Writer, text string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text)
	return cmp.Or(err, table.Flush())
}
