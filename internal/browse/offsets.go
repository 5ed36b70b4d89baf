package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/human"
)

// ListOffsets' special timestamps.
const latest, earliest, earliestLocal, latestTiered = -1, -2, -4, -5

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// Offset is one partition's answer.
type Offset struct {
	Offset int64
	Err    error
}

// offsets has an answer for each listed partition of the topics.
func (c Client) offsets(ctx context.Context, topics []Topic, timestamp int64, committed bool) map[Key]Offset {
	found, requests := map[Key]Offset{}, map[int32]*kmsg.ListOffsetsRequest{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if found[Key{t.Name, p.Number}] = (Offset{Err: errNoLeader}); p.Leader < 0 {
				continue
			}
			req := requests[p.Leader]
			if req == nil {
				req = kmsg.NewPtrListOffsetsRequest()
				req.IsolationLevel, req.TimeoutMillis, requests[p.Leader] = isolation(committed), int32(Patience.Milliseconds()), req
			}
			if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != t.Name {
				req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: t.Name})
			}
			last := &req.Topics[len(req.Topics)-1]
			last.Partitions = append(last.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Number, CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, req := range requests {
		asking.Go(func() {
			resp, err := req.RequestWith(ctx, c.Broker(int(leader)))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				for _, t := range req.Topics {
					for _, p := range t.Partitions {
						found[Key{t.Topic, p.Partition}] = Offset{Err: unreachedError{leader, err}}
					}
				}
				return
			}
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					found[Key{t.Topic, p.Partition}] = Offset{p.Offset, partitionError(p.ErrorCode, t.Topic, p.Partition)}
				}
			}
		})
	}
	asking.Wait()
	return found
}

var errNoLeader = &Refusal{kerr.LeaderNotAvailable, "the partition has no leader"}

// partitionError is for a partition that another node has said exists, so one that is unknown here is only new.
func partitionError(code int16, topic string, partition int32) error {
	switch code {
	case 0:
		return nil
	case kerr.UnknownTopicOrPartition.Code:
		return errNoLeader
	}
	return Refused(code, nil, AboutPartition(topic, partition))
}

func isolation(committed bool) int8 {
	if committed {
		return 1
	}
	return 0
}

// Position is a place in each of some partitions. The zero value is their start.
type Position struct {
	kind  positionKind
	value int64
}

type positionKind int

const (
	atStart positionKind = iota
	atOffset
	beforeEnd
	atTime
)

// End is the position after the last record.
var End = Position{kind: beforeEnd}

// At is the position of an offset.
func At(offset int64) Position { return Position{atOffset, offset} }

// IsOffset reports whether the position is a number, which means something else in each partition.
func (p Position) IsOffset() bool { return p.kind == atOffset }

// String is what ParsePosition reads as the same position, whenever and wherever it is read.
func (p Position) String() string {
	if p.kind == atStart {
		return "start"
	}
	return [...]string{atOffset: "", beforeEnd: "-", atTime: "@"}[p.kind] + strconv.FormatInt(p.value, 10)
}

// PositionForms lists what ParsePosition reads.
const PositionForms = `start, end, an offset, -N for the last N, "2h ago", 2026-01-31T09:00:00Z, or @ and Unix milliseconds`

// ParsePosition takes a time with no zone to be in that of now.
func ParsePosition(text string, now time.Time) (Position, error) {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "start", "beginning", "earliest":
		return Position{}, nil
	case "end", "latest":
		return End, nil
	}
	for prefix, kind := range map[string]positionKind{"": atOffset, "-": beforeEnd, "@": atTime} {
		if digits, has := strings.CutPrefix(text, prefix); has {
			if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
				return Position{kind, int64(n)}, nil
			}
		}
	}
	at, err := human.Time(text, now)
	if err != nil {
		return Position{}, fmt.Errorf("%.60q is not a position: write %s", text, PositionForms)
	}
	return Position{atTime, max(0, at.UnixMilli())}, nil
}

// Located is a position in a partition that holds offsets [Start, End). Only one that was given as an offset can lie outside.
type Located struct {
	Partition          int32
	Offset, Start, End int64
}

// Locate finds a position in each partition that a topic lists. With committed set, the end is the stable offset.
func (c Client) Locate(ctx context.Context, t Topic, at Position, committed bool) (located []Located, _ error) {
	numbers, fresh := make([]int32, len(t.Partitions)), true
	for i, p := range t.Partitions {
		numbers[i] = p.Number
	}
	err := Persist(ctx, func() (err error) {
		if !fresh {
			if t, err = c.Topic(ctx, t.Name); err == nil {
				t, err = t.Only(numbers...)
			}
		}
		if fresh = false; err == nil {
			located, err = c.locate(ctx, t, at, committed)
		}
		return err
	})
	return located, err
}

func (c Client) locate(ctx context.Context, t Topic, at Position, committed bool) (located []Located, _ error) {
	// The end comes before the time, so that a record which arrives meanwhile lies after a time that was not found.
	starts, ends := c.offsets(ctx, []Topic{t}, earliest, committed), c.offsets(ctx, []Topic{t}, latest, committed)
	var times map[Key]Offset
	if at.kind == atTime {
		times = c.offsets(ctx, []Topic{t}, at.value, committed)
	}
	for _, p := range t.Partitions {
		key := Key{t.Name, p.Number}
		if err := cmp.Or(starts[key].Err, ends[key].Err, times[key].Err); errors.Is(err, errNoLeader) {
			return nil, &Refusal{kerr.LeaderNotAvailable, AboutPartition(t.Name, p.Number) + " has no leader"}
		} else if err != nil {
			return nil, err
		}
		l := Located{Partition: p.Number, Offset: at.value, Start: starts[key].Offset, End: max(starts[key].Offset, ends[key].Offset)}
		switch at.kind {
		case atStart:
			l.Offset = l.Start
		case beforeEnd:
			l.Offset = max(l.Start, l.End-at.value)
		case atTime:
			if l.Offset = min(times[key].Offset, l.End); l.Offset < 0 {
				l.Offset = l.End
			}
		case atOffset:
		}
		located = append(located, l)
	}
	return located, nil
}

// Check fails for an offset that the partition neither has nor is about to have.
func (l Located) Check(topic string) error {
	if l.Offset >= l.Start && l.Offset <= l.End {
		return nil
	}
	return &Refusal{kerr.OffsetOutOfRange, fmt.Sprintf("%s has no offset %d: it starts at %d, and its next record gets %d", AboutPartition(topic, l.Partition), l.Offset, l.Start, l.End)}
}
