package bench

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// table keeps each figure of each round, in the order of first mention.
type table struct {
	names   []string
	figures map[string][]float64
	limits  map[string]float64
}

func newTable() *table {
	return &table{figures: map[string][]float64{}, limits: map[string]float64{}}
}

func (t *table) add(name string, value float64) {
	if t.figures[name] == nil {
		t.names = append(t.names, name)
	}
	t.figures[name] = append(t.figures[name], value)
}

// addUnder adds a figure whose target is that every round stays under a limit.
func (t *table) addUnder(name string, value, limit float64) {
	t.add(name, value)
	t.limits[name] = limit
}

func (t *table) addLatencies(name string, sorted []time.Duration) {
	t.add(name+": p50, ms", sorted[len(sorted)/2].Seconds()*1000)
	t.add(name+": p99, ms", sorted[len(sorted)*99/100].Seconds()*1000)
}

func (t *table) print(note string) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(w, "\n%s\n\n\tmedian\tleast\tmost\t\n", note)
	for _, name := range t.names {
		v, target := slices.Sorted(slices.Values(t.figures[name])), ""
		if limit, has := t.limits[name]; has && v[len(v)-1] < limit {
			target = fmt.Sprintf("target under %g: met", limit)
		} else if has {
			target = fmt.Sprintf("target under %g: MISSED", limit)
		}
		_, _ = fmt.Fprintf(w, "%s\t%.4g\t%.4g\t%.4g\t%s\n", name, (v[(len(v)-1)/2]+v[len(v)/2])/2, v[0], v[len(v)-1], target)
	}
	_ = w.Flush()
}
