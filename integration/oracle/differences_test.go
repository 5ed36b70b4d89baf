//go:build integration

package oracle

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"shadowlog/integration/harness"
)

type difference struct{ api, step, path, kafka, shadowlog string }

func (d difference) String() string {
	return strings.Join([]string{d.api, d.step, d.path, d.kafka, d.shadowlog}, " | ")
}

// entry is a line of testdata/differences.txt.
type entry struct {
	// heading is the case in docs/compatibility.md.
	heading, line string
	pattern       *regexp.Regexp
	seen          bool
}

func readListed(t *testing.T) (listed []*entry) {
	t.Helper()
	file, err := os.ReadFile("testdata/differences.txt")
	if err != nil {
		t.Fatal(err)
	}
	heading := ""
	for line := range strings.SplitSeq(string(file), "\n") {
		if rest, is := strings.CutPrefix(line, "== "); is {
			heading = rest
		} else if line != "" && line[0] != '#' {
			pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), `\*`, "[^|]*") + "$")
			listed = append(listed, &entry{heading: heading, line: line, pattern: pattern})
		}
	}
	return listed
}

// unlisted marks the entries that occurred, and returns the differences that have none.
func (f *findings) unlisted(listed []*entry) (lines []string) {
	for d, versions := range f.differences {
		line := d.String()
		if i := slices.IndexFunc(listed, func(e *entry) bool { return e.pattern.MatchString(line) }); i >= 0 {
			listed[i].seen = true
		} else {
			lines = append(lines, fmt.Sprintf("%s    (versions %d to %d)", line, slices.Min(versions), slices.Max(versions)))
		}
	}
	return slices.Sorted(slices.Values(lines))
}

// docRows returns the rows of the tables in a section of docs/compatibility.md, and in its subsections.
func docRows(t *testing.T, section string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile(harness.Path(t, "docs", "compatibility.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, body, _ := strings.Cut(string(page), "\n## "+section+"\n")
	body, _, _ = strings.Cut(body, "\n## ")
	for line := range strings.SplitSeq(body, "\n") {
		if strings.HasPrefix(line, "|---") {
			rows = rows[:len(rows)-1] // the row above was a header
		} else if strings.HasPrefix(line, "|") {
			cells := strings.Split(strings.Trim(line, "|"), "|")
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			rows = append(rows, cells)
		}
	}
	return rows
}

func TestDocsExplainEachListedDifference(t *testing.T) {
	listed, documented := map[string]bool{}, map[string]bool{}
	for _, e := range readListed(t) {
		listed[e.heading] = true
	}
	for _, row := range docRows(t, "Differences from Kafka") {
		if documented[row[0]] = true; !listed[row[0]] {
			t.Errorf("the docs have the case %q, which differences.txt does not", row[0])
		} else if row[len(row)-1] == "" {
			t.Errorf("the docs give no reason for the case %q", row[0])
		}
	}
	for heading := range listed {
		if !documented[heading] {
			t.Errorf("differences.txt has the case %q, which the docs do not", heading)
		}
	}
}

// kafkaNames are for the APIs that kmsg calls something else.
var kafkaNames = strings.NewReplacer("AlterPartitionAssignments", "AlterPartitionReassignments", "SASL", "Sasl", "SCRAM", "Scram")

func TestDocsListTheAdvertisedAPIs(t *testing.T) {
	advertised := advertisedBy(t, harness.Start(t).Kafka)
	var want, got []string
	for _, key := range slices.Sorted(maps.Keys(advertised)) {
		name, versions := key.Name(), fmt.Sprint(advertised[key].oldest)
		name = kafkaNames.Replace(name)
		if advertised[key].newest > advertised[key].oldest {
			versions += fmt.Sprint("–", advertised[key].newest)
		}
		want = append(want, fmt.Sprintf("%s %d %s", name, key, versions))
	}
	for _, row := range docRows(t, "APIs") {
		got = append(got, strings.Join(row[:3], " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the docs list\n%s\n\nand the node advertises\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
