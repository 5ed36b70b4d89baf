// Package history is what clients and processes did during a run, and the checker that looks for anomalies in it.
//
// Check is a pure function. The package starts no goroutine and takes no lock.
package history

import (
	"fmt"
	"time"
)

// History is one run. Every time in it counts from Start.
type History struct {
	Start time.Time
	// Sends is indexed by producer, and then by sequence.
	Sends   [][]Send
	Readers []*Reader
	Probes  []Probe
	// Policies has the partitions that may lose records. Passes read those, and Readers all others.
	Policies map[Partition]Policy
	Passes   []*Pass
	Starts   []Start
	// Ends are the latest offsets that the healed cluster gave once the producers had stopped.
	Ends      map[Partition]int64
	Ledger    Ledger
	Exits     []Exit
	Incidents []Incident
}

// Partition numbers the partitions of all topics in one row.
type Partition uint16

// Record identifies a value. No two sends have the same.
type Record struct{ Producer, Sequence uint32 }

// Garbled stands for bytes that are no record's value.
var Garbled = Record{Producer: 1<<32 - 1}

func (r Record) String() string {
	if r == Garbled {
		return "garbled"
	}
	return fmt.Sprintf("%d/%d", r.Producer, r.Sequence)
}

// Outcome is what a producer knows of a send.
type Outcome uint8

// A record that is Pending or Unknown may be in the log, and one that is Refused may not.
const (
	Pending Outcome = iota
	Acknowledged
	Refused
	Unknown
)

func (o Outcome) String() string {
	return [...]string{"pending", "acknowledged", "refused", "unknown"}[o]
}

// Send is one record given to a producer. At is when the outcome became known.
type Send struct {
	Partition Partition
	Outcome   Outcome
	Offset    int64
	At        time.Duration
	Content
}

// Site is where a client connects.
type Site string

// The sites.
const (
	Cluster Site = "cluster"
	Replica Site = "replica"
)

// Lagging is the anomaly of a reader here that never catches up.
func (s Site) Lagging() Kind {
	if s == Replica {
		return ReplicaBehind
	}
	return StuckConsumer
}

// Role says how much a reader has to read.
type Role string

// A Tail follows every partition through the run, a Sample reads a stretch, and a Final reads all after the healing.
const (
	Tail   Role = "tail"
	Sample Role = "sample"
	Final  Role = "final"
)

// Reader is one consumer.
type Reader struct {
	Name string
	Site Site
	Role Role
	// From is the offset at which it asked to start, in each partition that it reads.
	From int64
	Runs map[Partition][]Run
}

// Run is records that were polled one after the other, at consecutive offsets.
type Run struct {
	First   int64
	At      time.Duration
	Records []Record
}

func (r Run) end() int64 { return r.First + int64(len(r.Records)) }

// Saw notes a polled record. Only a break in the offsets starts a run, so a long history costs 8 bytes a record.
func (r *Reader) Saw(p Partition, offset int64, record Record, at time.Duration) {
	if r.Runs == nil {
		r.Runs = map[Partition][]Run{}
	}
	if len(r.Runs[p]) == 0 || r.Next(p) != offset {
		r.Runs[p] = append(r.Runs[p], Run{First: offset, At: at})
	}
	last := &r.Runs[p][len(r.Runs[p])-1]
	last.Records = append(last.Records, record)
}

// Next is the offset that the reader should get next.
func (r *Reader) Next(p Partition) int64 {
	if runs := r.Runs[p]; len(runs) > 0 {
		return runs[len(runs)-1].end()
	}
	return r.From
}

func (r *Reader) each(visit func(place, Record)) {
	for _, p := range sortedKeys(r.Runs) {
		for _, run := range r.Runs[p] {
			for i, record := range run.Records {
				visit(place{p, run.First + int64(i)}, record)
			}
		}
	}
}

// Probe is one partition's answer to ListOffsets for the latest offset.
type Probe struct {
	Site      Site
	Node      int32
	Partition Partition
	Began     time.Duration
	Latest    int64
}

// Cause is why the harness expected a process to end.
type Cause string

// The causes.
const (
	Unasked        Cause = "unasked"
	Killed         Cause = "killed"
	Terminated     Cause = "terminated"
	Decommissioned Cause = "decommissioned"
	LostIdentity   Cause = "given a damaged identity"
)

// Exit is the end of a process. Code is -1 after a signal.
type Exit struct {
	Node     string
	At       time.Duration
	Cause    Cause
	Code     int
	Panicked bool
	// Said is the line of its log that best explains the exit.
	Said string
}

// Incident is an anomaly that a client or the harness met head on, such as an error or a wait that ran out.
type Incident struct {
	Kind Kind
	At   time.Duration
	What string
}

func (h *History) clock(at time.Duration) string { return h.Start.Add(at).Format("15:04:05.000") }
