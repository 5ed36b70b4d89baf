package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/archiver/audit"
	"shadowlog/broker/admin"
	"shadowlog/broker/transform"
	"shadowlog/internal/browse"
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

// printed is what --json can give.
type printed interface {
	admin.Reply | audit.Overview | audit.Problem | audit.Totals | browse.Record | browse.Topic | browse.Group | transform.Status | transform.Line |
		schemaVersion | schemaVerdict | schemaSetting |
		planned | listedUser | listedACL | listedQuota | listedTopic | moved | produced | tuneReport | build
}

// writeJSON writes one line. The encoder alone would let DEL, C1 controls and direction marks through.
func writeJSON[T printed](out io.Writer, value T) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, printable(strings.TrimSuffix(line.String(), "\n")))
	return err
}

// writeList writes a line of JSON for each item, or a table with a row for each.
func writeList[T printed](out io.Writer, asJSON bool, heading string, items []T, row func(T) string) error {
	text := []byte(heading + "\n")
	for _, item := range items {
		if !asJSON {
			text = append(append(text, row(item)...), '\n')
		} else if err := writeJSON(out, item); err != nil {
			return err
		}
	}
	if asJSON {
		return nil
	}
	return writeTable(out, string(text))
}

func say(cmd *cobra.Command, line string) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), printable(line))
	return err
}

func several(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func bytesOf(n int64) string { return humanize.IBytes(uint64(max(0, n))) }

// numbers writes a list of nodes.
func numbers(list []int32) string {
	return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ","), "-")
}

// writeTable lines up the columns of text, which tabs divide.
func writeTable(out io.Writer, text string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text)
	return cmp.Or(err, table.Flush())
}
