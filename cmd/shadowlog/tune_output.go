package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"shadowlog/internal/tune"
)

// tuneReport is all that `tune` prints. The findings are from before any change.
type tuneReport struct {
	Folder       string         `json:"folder,omitempty"`
	Storage      *tune.Storage  `json:"storage,omitempty"`
	Speed        *tune.Speed    `json:"speed,omitempty"`
	MeasureError string         `json:"measure_error,omitempty"`
	Findings     []tune.Finding `json:"findings,omitempty"`
	Outcomes     []tune.Outcome `json:"outcomes,omitempty"`
}

func (r tuneReport) count(result tune.Result) (n int64) {
	for _, o := range r.Outcomes {
		if o.Result == result {
			n++
		}
	}
	return n
}

func (t *tuner) write(out io.Writer, r tuneReport) error {
	if t.asJSON {
		return writeJSON(out, r)
	}
	var parts []string
	if !t.undo {
		parts = append(parts, diskText(r))
	}
	if len(r.Findings) > 0 {
		parts = append(parts, findingsText(r.Findings))
	}
	if len(r.Outcomes) > 0 {
		text := tuneRow("SETTING", "FROM", "TO", "RESULT")
		for _, o := range r.Outcomes {
			text += tuneRow(o.Path, o.From, o.To, strings.TrimSuffix(string(o.Result)+": "+o.Note, ": "))
		}
		parts = append(parts, text)
	}
	return writeTable(out, strings.Join(append(parts, printable(t.summary(r))+"\n"), "\n"))
}

func tuneRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = printable(cmp.Or(cell, "-"))
	}
	return strings.Join(cells, "\t") + "\n"
}

func diskText(r tuneReport) string {
	text := tuneRow("Folder", r.Folder)
	if s := r.Storage; s != nil {
		text += tuneRow("File system", s.FileSystem) + tuneRow("Disks", cmp.Or(strings.Join(s.Disks, ", "), "none found"))
	}
	if r.MeasureError != "" {
		text += tuneRow("Not measured", r.MeasureError)
	}
	if s := r.Speed; s != nil {
		direct := "yes"
		if !s.Direct {
			direct = "no: the log's writes will go through the page cache, and still be synced"
		}
		text += tuneRow("Direct I/O", direct) +
			tuneRow("Synced 1 MiB writes", fmt.Sprintf("%.0f MB/s, over %s", s.MBPerSecond, several(int64(s.LargeWrites), "write"))) +
			tuneRow("Synced 4 KiB writes", fmt.Sprintf("p50 %.3f ms, p99 %.3f ms, over %s", float64(s.P50Micros)/1e3, float64(s.P99Micros)/1e3, several(int64(s.SmallWrites), "write")))
	}
	return text
}

func findingsText(findings []tune.Finding) string {
	table, reasons := tuneRow("CHECK", "CURRENT", "RECOMMENDED", "STATUS"), ""
	for _, f := range findings {
		name := f.Check
		if f.Subject != "" {
			name += " (" + f.Subject + ")"
		}
		table += tuneRow(name, f.Current, f.Recommended, string(f.Status))
		reasons += hangingLines(printable(name + ": " + f.Why))
	}
	return table + "\n" + reasons
}

// hangingLines wraps a paragraph, and indents all lines but its first.
func hangingLines(paragraph string) (text string) {
	const width = 100
	var line string
	for word := range strings.FieldsSeq(paragraph) {
		if line != "" && len(line)+len(word) > width {
			text, line = text+strings.TrimSuffix(line, " ")+"\n", "    "
		}
		line += word + " "
	}
	return text + strings.TrimSuffix(line, " ") + "\n"
}

func (t *tuner) summary(r tuneReport) string {
	var writes int64
	for _, f := range r.Findings {
		writes += int64(len(f.Writes))
	}
	switch changed := r.count(tune.Changed); {
	case !t.linux:
		return "Kernel settings are checked only on Linux."
	case t.undo && len(r.Outcomes) == 0:
		return "Nothing to undo: " + t.undoFile + " records no changes."
	case t.undo:
		return "Restored " + several(r.count(tune.Restored), "setting") + "."
	case writes == 0:
		return "Nothing to change."
	case !t.apply:
		return "Nothing was changed. --apply would change " + several(writes, "setting") + ", until the next reboot."
	case changed == 0:
		return "No change succeeded."
	default:
		return fmt.Sprintf("Changed %s. Changes do not survive a reboot. --undo puts back the old values, from %s.", several(changed, "setting"), t.undoFile)
	}
}
