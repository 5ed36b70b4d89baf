package audit

import (
	"errors"
	"fmt"

	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Kind says what is wrong with an object.
type Kind string

// Unreadable is any failure that says nothing of the object itself, such as a timeout or a refusal.
const (
	Missing    Kind = "missing"
	Cut        Kind = "cut"
	Corrupt    Kind = "corrupt"
	Archived   Kind = "archived"
	Unreadable Kind = "unreadable"
)

func kindOf(err error) Kind {
	switch {
	case errors.Is(err, remote.ErrNotFound):
		return Missing
	case errors.Is(err, remote.ErrShort):
		return Cut
	case errors.Is(err, remote.ErrArchived):
		return Archived
	case errors.Is(err, codec.ErrDamaged), errors.Is(err, shadowindex.ErrStale), errors.Is(err, batch.ErrInvalid), errors.Is(err, batch.ErrCorrupt):
		return Corrupt
	}
	return Unreadable
}

// Problem is an object, or part of one, that cannot be read.
type Problem struct {
	Kind Kind `json:"kind"`
	// Object is a key, or the name of a chain.
	Object string `json:"object"`
	// Records is nil for a chain or a checkpoint.
	*Records
	Detail string `json:"detail"`
}

// Records is offsets [Start, End) of a partition. They are both 0 if its index cannot be read.
type Records struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
}

func (p Problem) String() string {
	where := ""
	if r := p.Records; r != nil {
		if where = fmt.Sprintf("topic %q partition %d", r.Topic, r.Partition); r.End > r.Start {
			where += fmt.Sprintf(" offsets %d to %d", r.Start, r.End-1)
		}
		where += ", in "
	}
	return fmt.Sprintf("%s: %s%s: %s", p.Kind, where, p.Object, p.Detail)
}

// span is offsets [from, to).
type span struct{ from, to int64 }

// failure is a read that failed, of an object that holds or indexes some offsets.
type failure struct {
	object shadowindex.SegmentID
	span
	err error
}

func (f *failure) Error() string { return f.err.Error() }

func pageFailure(p shadowindex.Page, err error) *failure {
	return &failure{p.ID, span{p.Offset, p.End}, err}
}

func blockFailure(segment shadowindex.SegmentID, b shadowindex.Block, err error) *failure {
	return &failure{segment, span{b.Offset, b.End}, err}
}

// problem leaves out the offsets below the partition's start, which nobody can read.
func (f *failure) problem(topic string, partition int32, start int64) Problem {
	return Problem{kindOf(f.err), f.object.Key(), &Records{topic, partition, max(f.from, start), f.to}, f.err.Error()}
}
