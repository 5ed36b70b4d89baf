//go:build integration

package chaos

import (
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/harness"
)

var (
	seedFlag     = flag.Uint64("seed", 1, "seed for the faults and the load")
	timeFlag     = flag.Duration("time", 0, "how long to inject random faults; 0 is one tour of every kind")
	throughFlag  = flag.String("play-through", "", "a kind of anomaly that fails the run without ending it, such as 'stuck cluster'")
	logLevelFlag = flag.String("log-level", "info", "the nodes' --log-level")
)

// build returns a binary whose disk and network the harness controls.
func build(t *testing.T, flags ...string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "shadowlog")
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"build", "-tags", "disable_grpc_modules,faults", "-o", binary}, flags, []string{"./cmd/shadowlog"})...)
	cmd.Dir = harness.Path(t)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return binary
}

func TestFaultsCauseNoAnomaly(t *testing.T) {
	opts := Options{Binary: build(t), Seed: *seedFlag, Rounds: slices.Values(Tour()), Patience: time.Minute, Ledger: true, LogLevel: *logLevelFlag}
	if *timeFlag > 0 {
		opts.Rounds, opts.Time = Plan(*seedFlag), *timeFlag
	}
	opts.AwaitUpkeep, opts.PlayThrough = *timeFlag == 0, history.Kind(*throughFlag)
	result := Run(t, opts)
	if len(result.Anomalies) > 0 {
		t.Fatalf("found %q", result.Anomalies.Kinds())
	}
	for _, k := range kinds {
		if *timeFlag == 0 && result.Injected[k] == 0 {
			t.Errorf("the tour could not inject: %s", k)
		}
	}
	for _, tally := range result.Upkeep {
		if *timeFlag == 0 && tally.Count == 0 {
			t.Errorf("the tour had no %s", tally.What)
		}
	}
}
