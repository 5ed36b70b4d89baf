//go:build integration && linux

package versus

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"shadowlog/integration/harness"
)

var writeDocs = flag.Bool("publish", false, "write the tables and charts into docs")

// figure is a row of the table.
type figure struct {
	name          string
	lowerIsBetter bool
}

var (
	bulkRate      = figure{"Bulk on 16 partitions, MB/s", false}
	keyedRate     = figure{"Small batches on 1,000 partitions, MB/s", false}
	narrowRate    = figure{"Small batches on 16 partitions, MB/s", false}
	tailRate      = figure{"Each of four tailing consumers, MB/s", false}
	scanRate      = figure{"Cold scan, MB/s", false}
	commits       = figure{"Transactions a second", false}
	endToEnd50    = figure{"End to end at the fixed rate, p50, ms", true}
	endToEnd99    = figure{"End to end at the fixed rate, p99, ms", true}
	produceAlone  = figure{"Live produce, p99, ms", true}
	produceDuring = figure{"The same during a cold scan, ms", true}
	bulkCost      = figure{"CPU in bulk, s/GiB", true}
	keyedCost     = figure{"CPU with small batches, s/GiB", true}
	peakMemory    = figure{"Peak memory of a node, MiB", true}
	firstRecord   = figure{"Start to first record, s", true}

	// These are measured only beside Shadowlog.
	diskLimit   = figure{"The disk alone, MB/s", false}
	storeLimit  = figure{"The bucket alone, MB/s", false}
	bulkWritten = figure{"Written in bulk, MB/s", false}
	bulkBehind  = figure{"Left to upload after bulk, s", true}

	figures = []figure{
		bulkRate, keyedRate, narrowRate, tailRate, scanRate, commits, endToEnd50, endToEnd99, produceAlone, produceDuring, bulkCost, keyedCost, peakMemory, firstRecord,
	}
)

type cell struct {
	figure
	system string
}

// results has each round's value of each cell.
type results struct {
	values map[cell][]float64
	// fixedRate is half of durable Kafka's top rate in the first round, in bytes a second.
	fixedRate float64
}

func newResults() *results { return &results{values: map[cell][]float64{}} }

func (r *results) add(f figure, s system, value float64) {
	r.values[cell{f, s.name}] = slices.Sorted(slices.Values(append(r.values[cell{f, s.name}], value)))
}

func (r *results) median(f figure, s system) float64 {
	v := r.values[cell{f, s.name}]
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}

// short has two or three digits that count.
func short(v float64) string {
	for decimals, least := range []float64{10, 1} {
		if v >= least {
			return strconv.FormatFloat(v, 'f', decimals, 64)
		}
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}

// table has the best of each row in bold.
func (r *results) table() string {
	text := "| |"
	for _, s := range systems {
		text += " " + s.name + " |"
	}
	text += "\n|---|---|---|---|\n"
	for _, f := range figures {
		text += "| " + f.name + " |"
		for _, s := range systems {
			v, median, mark := r.values[cell{f, s.name}], r.median(f, s), "**"
			if slices.ContainsFunc(systems, func(other system) bool { m := r.median(f, other); return m != median && m < median == f.lowerIsBetter }) {
				mark = ""
			}
			if text += " " + mark + short(median) + mark; len(v) > 1 {
				text += fmt.Sprintf(" (%s–%s)", short(v[0]), short(v[len(v)-1]))
			}
			text += " |"
		}
		text += "\n"
	}
	return text
}

// targets holds medians to what the project aims at.
func (r *results) targets() string {
	text, ours := "| Shadowlog's | Ratio | Aim | |\n|---|---|---|---|\n", func(f figure) float64 { return r.median(f, shadowlog) }
	row := func(what string, ratio, aim float64, atMost bool) {
		bound, verdict := map[bool]string{true: "at most", false: "at least"}[atMost], "met"
		if ratio != aim && ratio < aim != atMost {
			verdict = "**missed**"
		}
		text += fmt.Sprintf("| %s | %.2f | %s %g | %s |\n", what, ratio, bound, aim, verdict)
	}
	against := func(what string, f figure, s system, aim float64) {
		row(what+", against "+s.name, ours(f)/r.median(f, s), aim, f.lowerIsBetter)
	}
	against("Small batches on 1,000 partitions", keyedRate, durableKafka, 5)
	against("The same", keyedRate, defaultKafka, 1)
	row("The same, against its own on 16", ours(keyedRate)/ours(narrowRate), 0.7, false)
	against("Bulk", bulkRate, durableKafka, 1.5)
	row(fmt.Sprintf("Or all that it writes then, against the disk's %s MB/s", short(ours(diskLimit))), ours(bulkWritten)/ours(diskLimit), 0.85, false)
	against("p99 end to end", endToEnd99, durableKafka, 0.2)
	row("p99 produce during a cold scan, against its own without", ours(produceDuring)/ours(produceAlone), 2, true)
	against("Cold scan", scanRate, durableKafka, 2)
	row(fmt.Sprintf("Or against the %s MB/s at which the bucket can be read", short(ours(storeLimit))), ours(scanRate)/ours(storeLimit), 0.85, false)
	against("CPU in bulk", bulkCost, durableKafka, 0.5)
	against("CPU with small batches", keyedCost, durableKafka, 0.5)
	against("Peak memory", peakMemory, durableKafka, 0.25)
	return text
}

// chart has a group of bars for each figure, each group on a scale of its own.
func (r *results) chart() string {
	const width, columns, groupHeight, barHeight, longest = 400, 2, 78, 14, 270
	colours, half := []string{"#0072b2", "#d55e00", "#999999"}, (len(figures)+1)/columns
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n"+
		`<rect width="100%%" height="100%%" fill="white"/>`+"\n", columns*width, 40+half*groupHeight)
	bar := func(x, y int, length float64, colour, label string) {
		svg += fmt.Sprintf(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d">%s</text>`+"\n",
			x, y, length, barHeight, colour, float64(x)+length+5, y+barHeight-3, label)
	}
	for i, s := range systems {
		bar(10+140*i, 8, barHeight, colours[i], s.name)
	}
	for i, f := range figures {
		x, y, most := 10+i/half*width, 48+i%half*groupHeight, 0.0
		svg += fmt.Sprintf(`<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan> (%s)</text>`+"\n", x, y, f.name, map[bool]string{true: "less is better", false: "more is better"}[f.lowerIsBetter])
		for _, s := range systems {
			most = max(most, r.median(f, s))
		}
		for j, s := range systems {
			bar(x, y+6+j*(barHeight+2), longest*r.median(f, s)/most, colours[j], short(r.median(f, s)))
		}
	}
	return svg + "</svg>\n"
}

// report needs every system and workload, and otherwise leaves it at the lines that each run has printed.
func (r *results) report(b *testing.B, name string) {
	if *only != "" || *workloads != "" {
		return
	}
	if *writeDocs {
		must(b, os.WriteFile(harness.Path(b, "docs", name+".svg"), []byte(r.chart()), 0o644))
	}
	basis := fmt.Sprintf("Each figure is the median of %d rounds, with their range", *rounds)
	if *rounds == 1 {
		basis = "These are from a single round, so small differences mean nothing"
	}
	publish(b, name, fmt.Sprintf("%s. The best of a row is bold. A load warms up for %s and counts for %s.\n"+
		"The fixed rate is %s MB/s. When bulk ends, Shadowlog has %s seconds of it left to upload.\n\n%s\n![The medians above, as bars](%s.svg)\n\n%s",
		basis, *warmUp, *measure, short(r.fixedRate/mb), short(r.median(bulkBehind, shadowlog)), r.table(), name, r.targets()))
}

// publish prints text, and with -publish also puts it between two marks in docs/performance.md.
func publish(b *testing.B, name, text string) {
	if fmt.Print("\n", text, "\n"); !*writeDocs {
		return
	}
	path, opening, closing := harness.Path(b, "docs", "performance.md"), "<!-- "+name+" -->\n", "<!-- end -->\n"
	page, err := os.ReadFile(path)
	before, rest, _ := strings.Cut(string(page), opening)
	_, after, marked := strings.Cut(rest, closing)
	if must(b, err); !marked {
		b.Fatalf("%s has no place marked %s", path, opening)
	}
	must(b, os.WriteFile(path, []byte(before+opening+text+closing+after), 0o644))
}
