package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"shadowlog/integration/chaos/history"
)

func (r *run) summary(seed uint64, result Result) string {
	var text strings.Builder
	row := func(n int, what string) { fmt.Fprintf(&text, "%9d  %s\n", n, what) }
	fmt.Fprintf(&text, "summary of seed %d\n", seed)
	faults := 0
	for _, k := range kinds {
		if n := r.injected[k]; n > 0 {
			row(n, k.name)
			faults += n
		}
	}
	row(faults, "faults in all\n")

	outcomes := map[history.Outcome]int{}
	for _, sends := range r.history.Sends {
		for _, s := range sends {
			outcomes[s.Outcome]++
		}
	}
	row(outcomes[history.Acknowledged], "records acknowledged")
	row(outcomes[history.Refused], "records refused, as they were meant to be")
	polled := map[history.Site]int{}
	for _, reader := range r.history.Readers {
		for _, runs := range reader.Runs {
			for _, run := range runs {
				polled[reader.Site] += len(run.Records)
			}
		}
	}
	row(polled[history.Cluster], "records polled from the cluster")
	row(polled[history.Replica], "records polled from read replicas")
	row(len(r.history.Probes), "latest offsets")
	row(len(r.history.Passes), "passes over partitions with retention or compaction\n")
	clear(outcomes)
	for _, t := range slices.Concat(r.history.Ledger.Transactions...) {
		outcomes[t.Outcome]++
	}
	row(outcomes[history.Acknowledged], "transactions committed, and copied by each group")
	row(outcomes[history.Refused], "transactions aborted, abandoned or failed")
	row(outcomes[history.Unknown], "commits with no answer")
	results := 0
	for _, a := range r.history.Ledger.Audits {
		results = max(results, len(slices.Concat(slices.Collect(maps.Values(a.Derived))...)))
	}
	row(results, "results of the transform\n")
	for _, tally := range result.Upkeep {
		row(tally.Count, tally.What)
	}
	row(len(result.Anomalies), "kinds of anomaly")
	return text.String() + result.Anomalies.String()
}
