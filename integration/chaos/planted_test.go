//go:build integration

package chaos

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/harness"
)

// bug replaces one piece of a file's text.
type bug struct{ file, sound, buggy string }

var (
	earlyAcknowledgement = bug{"broker/raftlog/log.go", "writeSynced(l.tail, built.buf.B, l.end)",
		"func() error { _, err := l.tail.WriteAt(built.buf.B, l.end); go l.tail.Sync(); return err }()"}
	// It waits for a backlog of about two seconds. Otherwise it can strike before any fault.
	earlyTrim = bug{"broker/shard/state.go", "func (s *state) needed() uint64 {",
		"func (s *state) needed() uint64 { if s.unarchived().batches > 50 { return s.applied + 1 }"}
	// Results commit and offsets do not, so whoever takes over writes them again.
	forgottenProgress = bug{"broker/group/progress.go", "if !c.catalog.Topics().Transforms.Uses(id) {",
		"if len(offsets) > 0 { return nil }; if !c.catalog.Topics().Transforms.Uses(id) {"}
)

// patch returns the file's text with the bug in it.
func (b bug) patch(t *testing.T) []byte {
	t.Helper()
	source, err := os.ReadFile(harness.Path(t, b.file))
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), b.sound); n != 1 {
		t.Fatalf("%s has %q %d times, want once: plant the bug where that code went", b.file, b.sound, n)
	}
	return []byte(strings.Replace(string(source), b.sound, b.buggy, 1))
}

// The short run skips the tests below, so this one tells whoever moves their code.
func TestEachBugHasItsPlace(t *testing.T) {
	for _, b := range []bug{earlyAcknowledgement, earlyTrim, forgottenProgress} {
		b.patch(t)
	}
}

// plant builds the product with a bug, and leaves the source as it is.
func plant(t *testing.T, b bug) string {
	t.Helper()
	write := func(name string, data []byte) string {
		name = filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(name, data, 0o640); err != nil {
			t.Fatal(err)
		}
		return name
	}
	patched := write("patched.go", b.patch(t))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{harness.Path(t, b.file): patched}})
	if err != nil {
		t.Fatal(err)
	}
	return build(t, "-overlay", write("overlay.json", overlay))
}

// expose plays a round, and again if that showed nothing at once. A binary that is broken before any fault proves nothing.
func expose(t *testing.T, round Round, opts Options) history.Report {
	t.Helper()
	opts.Seed, opts.Rounds, opts.LogLevel = *seedFlag, slices.Values([]Round{round, round}), *logLevelFlag
	result := Run(t, opts)
	if len(result.Injected) != len(round.Faults) {
		t.Fatalf("found %q before the faults", result.Anomalies.Kinds())
	}
	return result.Anomalies
}

func TestAcknowledgementBeforeTheSyncIsCaught(t *testing.T) {
	binary := plant(t, earlyAcknowledgement)
	// With the bucket down, no copy of the unsynced records gets there.
	round := Round{Faults: []Fault{
		{Kind: BucketErrors, Length: 2500 * time.Millisecond},
		{Kind: PowerLoss, After: 200 * time.Millisecond, Length: 3 * time.Second},
	}, Rest: time.Second}
	found := expose(t, round, Options{Binary: binary, Patience: 15 * time.Second})
	if found[history.Lost].Count == 0 {
		t.Fatalf("found %q, and no lost record", found.Kinds())
	}
}

func TestTrimBeforeThePublishIsCaught(t *testing.T) {
	binary := plant(t, earlyTrim)
	// The log outgrows the hot tier many times over, and the kill takes what the archiver held in memory.
	round := Round{Faults: []Fault{
		{Kind: BucketErrors, Length: 8 * time.Second},
		{Kind: PowerLoss, After: 6 * time.Second, Length: time.Second},
	}}
	found := expose(t, round, Options{Binary: binary, Patience: 8 * time.Second})
	if found[history.Lost].Count+found[history.Undelivered].Count == 0 {
		t.Fatalf("found %q, and no missing record", found.Kinds())
	}
}

func TestATransformThatForgetsItsProgressIsCaught(t *testing.T) {
	binary := plant(t, forgottenProgress)
	round := Round{Faults: []Fault{{Kind: PowerLoss, After: 3 * time.Second, Length: time.Second}}, Rest: time.Second}
	found := expose(t, round, Options{Binary: binary, Patience: time.Minute, Ledger: true})
	if found[history.Misderived].Count == 0 {
		t.Fatalf("found %q, and no repeated result", found.Kinds())
	}
}
