package history

import (
	"strings"
	"testing"
	"time"
)

// a, b and c are acknowledged, maybe has an unknown outcome and is in the log, and refused is not.
var a, b, c, maybe, refused = Record{0, 0}, Record{0, 1}, Record{1, 0}, Record{1, 1}, Record{1, 2}

const (
	clusterTail = iota
	clusterFinal
	replicaTail
	replicaFinal
	sample
)

func acknowledged(offset int64, at time.Duration) Send {
	return Send{Outcome: Acknowledged, Offset: offset, At: at}
}

func sound() *History {
	h := &History{
		Sends: [][]Send{
			{acknowledged(0, 1*time.Second), acknowledged(1, 2*time.Second)},
			{acknowledged(2, 3*time.Second), {Outcome: Unknown}, {Outcome: Refused}, {Outcome: Unknown}},
		},
		Readers: []*Reader{
			{Site: Cluster, Role: Tail}, {Site: Cluster, Role: Final}, {Site: Replica, Role: Tail}, {Site: Replica, Role: Final},
			{Site: Cluster, Role: Sample, From: 1},
		},
		Probes: []Probe{
			{Site: Cluster, Began: 2 * time.Second, Latest: 1}, // at the same instant as an acknowledgement
			{Site: Cluster, Began: 4 * time.Second, Latest: 3},
			{Site: Replica, Began: 4 * time.Second, Latest: 0},
		},
		Ends:  map[Partition]int64{0: 4},
		Exits: []Exit{{Cause: Killed, Code: -1}, {Cause: Terminated}, {Cause: Decommissioned}, {Cause: LostIdentity, Code: 1}},
	}
	h.everyoneReads(a, b, c, maybe)
	h.Readers[sample].Saw(0, 1, b, 0)
	return h
}

func (h *History) reads(reader int, records ...Record) {
	h.Readers[reader].Runs = nil
	for offset, record := range records {
		h.Readers[reader].Saw(0, int64(offset), record, 0)
	}
}

func (h *History) everyoneReads(records ...Record) {
	for reader := range sample {
		h.reads(reader, records...)
	}
	h.Ends[0] = int64(len(records))
}

func TestSoundHistoryHasNoAnomaly(t *testing.T) {
	if report := Check(sound()); len(report) > 0 {
		t.Fatal(report)
	}
}

func TestEachPlantedAnomalyIsFoundAndNothingElse(t *testing.T) {
	incident := func(kind Kind) func(*History) {
		return func(h *History) { h.Incidents = []Incident{{Kind: kind}} }
	}
	exit := func(e Exit) func(*History) { return func(h *History) { h.Exits = append(h.Exits, e) } }
	planted{
		"an acknowledged tail is gone": {func(h *History) {
			h.everyoneReads(a, b)
			h.Probes = nil
		}, []Kind{Lost, StuckConsumer, ReplicaBehind}},
		"an acknowledged record is overwritten": {func(h *History) { h.everyoneReads(a, b, maybe) }, []Kind{Lost, Conflict, ReplicaDiffers}},
		"a record that was only polled is gone": {func(h *History) {
			h.reads(clusterFinal, a, b, c)
			h.Ends[0] = 3
		}, []Kind{Lost, StuckConsumer}},
		"two records are acknowledged at one offset": {func(h *History) {
			h.Sends = append(h.Sends, []Send{acknowledged(2, 3*time.Second)})
		}, []Kind{Lost, Conflict}},
		"the final read cannot get a record": {func(h *History) { h.reads(clusterFinal, a, b) }, []Kind{Undelivered, StuckConsumer}},
		"there is no final read":             {func(h *History) { h.Readers[clusterFinal].Role = Sample }, []Kind{Undelivered}},
		"a retry is stored again":            {func(h *History) { h.everyoneReads(a, b, c, maybe, b) }, []Kind{Duplicate, Moved}},
		"a record is not where it was acknowledged": {func(h *History) {
			h.everyoneReads(a, c, b, maybe)
		}, []Kind{Moved, Conflict, ReplicaDiffers}},
		"two consumers disagree": {func(h *History) { h.reads(clusterTail, a, b, c, Record{1, 3}) }, []Kind{Conflict, Lost, ReplicaDiffers}},
		"a record overtakes another": {func(h *History) {
			h.Sends[0][0].Offset, h.Sends[0][1].Offset, h.Probes = 1, 0, nil
			h.everyoneReads(b, a, c, maybe)
			h.Readers[sample].Runs = nil
		}, []Kind{Reordered}},
		"nobody sent a record":          {func(h *History) { h.everyoneReads(a, b, c, Record{0, 2}) }, []Kind{Phantom}},
		"values are garbled":            {func(h *History) { h.everyoneReads(a, b, c, Garbled, Garbled) }, []Kind{Phantom}},
		"a record is in another topic":  {func(h *History) { h.Sends[1][1].Partition = 1 }, []Kind{Phantom}},
		"a refused record is read":      {func(h *History) { h.everyoneReads(a, b, c, refused) }, []Kind{AbortedRead}},
		"a poll skips":                  {func(h *History) { h.Readers[sample].Saw(0, 3, maybe, 0) }, []Kind{Skipped}},
		"the first poll skips":          {func(h *History) { h.Readers[sample].From = 0 }, []Kind{Skipped}},
		"a poll goes backwards":         {func(h *History) { h.Readers[replicaTail].Saw(0, 3, maybe, 0) }, []Kind{Rewound}},
		"a client detects truncation":   {incident(Truncation), []Kind{Truncation}},
		"a client is out of range":      {incident(OutOfRange), []Kind{OutOfRange}},
		"the cluster does not heal":     {incident(StuckCluster), []Kind{StuckCluster}},
		"the latest offset is stale":    {func(h *History) { h.Probes[1].Latest = 2 }, []Kind{StaleLatest}},
		"the latest offset is too high": {func(h *History) { h.Probes[2].Latest = 5 }, []Kind{LatestPastEnd}},
		"a later acknowledgement hides no stale offset": {func(h *History) {
			h.Sends[0][0].At, h.Probes[1].Latest = 3500*time.Millisecond, 2
		}, []Kind{StaleLatest}},
		"a consumer is stuck":            {func(h *History) { h.reads(clusterTail, a) }, []Kind{StuckConsumer}},
		"a consumer never starts":        {func(h *History) { h.reads(clusterTail) }, []Kind{StuckConsumer}},
		"a producer is stuck":            {func(h *History) { h.Sends[1][3].Outcome = Pending }, []Kind{StuckProducer}},
		"the replica has another record": {func(h *History) { h.reads(replicaTail, a, b, c, Record{1, 3}) }, []Kind{ReplicaDiffers}},
		"the replica has more":           {func(h *History) { h.Readers[replicaFinal].Saw(0, 4, Record{1, 3}, 0) }, []Kind{ReplicaDiffers}},
		"the replica stays behind":       {func(h *History) { h.reads(replicaFinal, a, b, c) }, []Kind{ReplicaBehind}},
		"a node exits unasked":           {exit(Exit{Cause: Unasked}), []Kind{BadExit}},
		"a node fails on SIGTERM":        {exit(Exit{Cause: Terminated, Code: 1}), []Kind{BadExit}},
		"a node panics as it is killed":  {exit(Exit{Cause: Killed, Code: -1, Panicked: true}), []Kind{BadExit}},
	}.run(t, sound)
}

func TestReportCountsEveryCaseAndShowsAFew(t *testing.T) {
	h := sound()
	h.Sends = append(h.Sends, make([]Send, 100))
	if got := Check(h)[StuckProducer]; got.Count != 100 || len(got.Examples) != maxExamples {
		t.Fatalf("got %+v", got)
	}
}

func TestTextCanBeSearchedByRecordAndPlace(t *testing.T) {
	var text strings.Builder
	if err := sound().WriteText(&text); err != nil {
		t.Fatal(err)
	}
	if got := strings.Count(text.String(), " 0/1 p0@1"); got != 6 {
		t.Fatalf("%d lines name the record, want its send and five polls:\n%s", got, &text)
	}
}
