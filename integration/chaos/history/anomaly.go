package history

import (
	"fmt"
	"strings"
)

// Kind is a kind of anomaly.
type Kind string

// The kinds.
const (
	Lost           Kind = "lost record"
	Undelivered    Kind = "undelivered record"
	Duplicate      Kind = "duplicate"
	Moved          Kind = "one record at two offsets"
	Conflict       Kind = "two records at one offset"
	Reordered      Kind = "producer's order broken"
	Phantom        Kind = "record that nobody sent"
	AbortedRead    Kind = "aborted read"
	Torn           Kind = "torn transaction"
	LostCommit     Kind = "lost commit"
	Misderived     Kind = "derived topic differs from its input"
	Skipped        Kind = "poll skipped"
	Rewound        Kind = "poll went backwards"
	Truncation     Kind = "client detected truncation"
	OutOfRange     Kind = "offset out of range"
	ClientError    Kind = "error that a client cannot retry"
	StaleLatest    Kind = "stale latest offset"
	LatestPastEnd  Kind = "latest offset past the end"
	StuckConsumer  Kind = "stuck consumer"
	StuckProducer  Kind = "stuck producer"
	StuckCluster   Kind = "stuck cluster"
	ReplicaDiffers Kind = "replica differs"
	ReplicaBehind  Kind = "replica never caught up"
	BadExit        Kind = "bad exit"
	Corrupt        Kind = "fetch gave CORRUPT_MESSAGE"
	Damaged        Kind = "damaged extents"
	StartWentBack  Kind = "start offset went back"
	RemovedEarly   Kind = "record removed within its retention"
	Resurrected    Kind = "deleted key came back"
)

const maxExamples = 5

// Anomaly is every case of one kind.
type Anomaly struct {
	Count    int
	Examples []string
}

// Report is empty for a sound history.
type Report map[Kind]Anomaly

// add takes a function, since one bug can make a million cases and only a few are put into words.
func (r Report) add(kind Kind, describe func() string) {
	a := r[kind]
	if a.Count++; a.Count <= maxExamples {
		a.Examples = append(a.Examples, describe())
	}
	r[kind] = a
}

// Kinds lists what was found, sorted.
func (r Report) Kinds() []Kind { return sortedKeys(r) }

func (r Report) String() string {
	var text strings.Builder
	for _, kind := range r.Kinds() {
		fmt.Fprintf(&text, "%s: %d\n", kind, r[kind].Count)
		for _, example := range r[kind].Examples {
			fmt.Fprintf(&text, "    %s\n", example)
		}
	}
	return text.String()
}
