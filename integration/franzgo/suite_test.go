//go:build integration

package franzgo

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"shadowlog/integration/harness"
)

var full = flag.Bool("full", false, "send the suite's own 500,000 records through each chain of groups")

const (
	suite        = "github.com/twmb/franz-go/pkg/kgo"
	shortRecords = "10000"
	fullRecords  = "500000"
	// shownLines is how much of a failed test's output is repeated.
	shownLines = 40

	racyTest  = "Test848RegexBrokerResolves"
	racyTries = 10

	noSASL        = "there is no SASL"
	noShareGroups = "there are no share groups"
)

// maySkip has the only tests that may skip themselves.
var maySkip = map[string]string{
	"TestSCRAMAuth":                            noSASL,
	"TestSCRAMAuthBadCredentials":              noSASL,
	"TestOAuthAuth":                            noSASL,
	"TestShareGroup":                           noShareGroups,
	"TestShareGroupETL":                        noShareGroups,
	"TestShareGroupAckOnClose":                 noShareGroups,
	"TestShareGroupOffsetsAdmin":               noShareGroups,
	"TestConsumeRegexShareSkipsInternal":       noShareGroups,
	"TestIssueProduceBrokerTooOldFailsRecords": "Produce is advertised from version 0, as in Kafka",
}

// excluded tests use no broker. They point a client at a loopback port that is not theirs, and count on its being closed.
var excluded = []string{
	"TestOptValuesTxnIDAndShare", "TestOptValuesCoversEveryOption", "TestRackAwarePartitioning",
	"TestAuditFullPromiseRingBoundAndConvergence", "TestAuditFlushNotStarvedByPromiseChain", "TestAuditPurgeVsProduceUnknownTopicNoOrphan",
	"TestAuditFailedRecordSentinels", "TestAuditFlushWokenByBlockedProduceCancel", "TestAuditTxnRecheckRewindUnmarksAddedToTxn",
	"TestAuditShareLeaveWaitsForInflightMigration", "TestAuditShareMoveCollapseMarksCursorUnusable", "TestAuditShareMetadataMigrationWaitsForLeave",
	"TestUndoStagedBatchesWithInflight", "TestUndoStagedBatchesAfterFailAllRecords", "TestCreateReqSkipsPendingSeqResetWithInflight",
	"TestMergeBacklog", "TestMergeBacklogMaxDecompressed", "TestMergeBacklogDiscard", "TestMergeBacklogHeadTooBig", "TestRenumber",
	"TestMergeStagesOnFreshSink", "TestMergeSpanSwept", "TestMergeUnsupportedWaitsForInflight",
}

// mustPass guards against a run that passes because it left out the groups, the transactions or KIP-848.
func mustPass() []string {
	names := []string{"TestGroupSimple/classic", "TestGroupSimple/848", racyTest}
	for _, balancer := range []string{"range", "cooperative-sticky", "range/848", "sticky/848", "cooperative-sticky/static", "sticky/848/static"} {
		names = append(names, "TestGroupETL/"+balancer, "TestTxnEtl/"+balancer)
	}
	return names
}

// outcome is what go test said of one test. The package's own has an empty name.
type outcome struct {
	verdict string
	seconds float64
	output  []string
}

func (o *outcome) tail() string { return strings.Join(o.output[max(0, len(o.output)-shownLines):], "") }

// runSuite runs the tests that match a pattern. The outcomes say whether they passed.
func runSuite(t *testing.T, c *harness.Cluster, pattern string) map[string]*outcome {
	timeout, records := "5m", shortRecords
	if *full {
		timeout, records = "40m", fullRecords
	}
	// The suite's tests mostly wait, so more run at once than there are cores.
	cmd := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-vet=off", "-parallel=16",
		"-timeout="+timeout, "-run="+pattern, "-skip=^("+strings.Join(excluded, "|")+")$", suite)
	// A developer's own settings could name other brokers.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KGO_") })
	cmd.Env = append(cmd.Env, "KGO_SEEDS="+strings.Join(c.Addresses(), ","), fmt.Sprint("KGO_TEST_RF=", len(c.Nodes)), "KGO_LOG_LEVEL=none",
		"KGO_TEST_RECORDS="+records, "GOPROXY=off") // building this test has fetched every module that the suite needs
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Logf("go test: %v\n%s", err, &stderr)
	}
	outcomes := map[string]*outcome{}
	for events := json.NewDecoder(bytes.NewReader(out)); events.More(); {
		var event struct {
			Action, Test, Output string
			Elapsed              float64
		}
		if err := events.Decode(&event); err != nil {
			t.Fatal(err)
		}
		if outcomes[event.Test] == nil {
			outcomes[event.Test] = &outcome{verdict: "did not end"}
		}
		switch o := outcomes[event.Test]; event.Action {
		case "pass", "fail", "skip":
			o.verdict, o.seconds = event.Action, event.Elapsed
		case "output", "build-output":
			o.output = append(o.output, event.Output)
		}
	}
	return outcomes
}

// lostItsRace tells a race in the suite from a broker's fault. The test polls until it has seen two topics, and wants
// them to be its own two. But it subscribes to __consumer_offsets as well, whose records may come first from another
// node. Nothing else ends its polling before its timeout.
func lostItsRace(o *outcome) bool {
	const pollSeconds = 30
	return o != nil && o.verdict == "fail" && o.seconds < pollSeconds && strings.Contains(o.tail(), "did not consume from")
}

// runAll repeats racyTest while it loses its race. It must still pass.
func runAll(t *testing.T, c *harness.Cluster) map[string]*outcome {
	outcomes := runSuite(t, c, "")
	for try := 1; try < racyTries && lostItsRace(outcomes[racyTest]); try++ {
		t.Logf("%s met __consumer_offsets before its own topics, and runs again", racyTest)
		again := runSuite(t, c, "^"+racyTest+"$")
		if outcomes[racyTest] = again[racyTest]; again[racyTest] == nil {
			t.Fatalf("%s did not run again", racyTest)
		}
		outcomes[""] = again[""]
	}
	return outcomes
}

func checkSuite(t *testing.T, nodes int) {
	t.Parallel()
	outcomes, passed := runAll(t, harness.StartCluster(t, nodes)), 0
	for _, name := range slices.Sorted(maps.Keys(outcomes)) {
		switch o := outcomes[name]; {
		case o.verdict == "pass":
			passed++
		case o.verdict == "skip" && maySkip[name] != "":
			t.Logf("skipped, since %s: %s", maySkip[name], name)
		default:
			t.Errorf("%s %s: %s\n%s", suite, name, o.verdict, o.tail())
		}
	}
	for _, name := range mustPass() {
		if o := outcomes[name]; o == nil {
			t.Errorf("%s did not run", name)
		} else {
			t.Logf("%s: %s in %.0f s", name, o.verdict, o.seconds)
		}
	}
	t.Logf("excluded, since they use no broker and dial a port that is not theirs: %s", strings.Join(excluded, ", "))
	t.Logf("%d tests and subtests passed", passed-1)
}

func TestSuitePassesOnOneNode(t *testing.T) { checkSuite(t, 1) }

func TestSuitePassesOnThreeNodes(t *testing.T) { checkSuite(t, 3) }
