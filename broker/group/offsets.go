package group

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

const (
	offsetVersion = 4
	// expiryTag holds the time at which an old client wants its offset to expire. Kafka writes version 1 for that, which
	// has no room for the topic's ID.
	expiryTag = 10_000
	// offsetWeight is about the size of an offset's record, without its strings.
	offsetWeight = 64
)

// Offset is one partition's part of a request or of an answer.
type Offset struct {
	Topic string
	shadowindex.PartitionID
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// Err is the partition's own error. One that has it is left alone.
	Err error
}

// storedOffset has times in milliseconds. expires is 0 unless the client has set it.
type storedOffset struct {
	Offset
	committed, expires int64
}

func offsetKey(group string, o *Offset) []byte {
	return kbin.AppendInt32(kbin.AppendString(groupKey(offsetRecord, group), o.Topic), o.Number)
}

func (s *storedOffset) encode() []byte {
	v := kmsg.OffsetCommitValue{
		Version: offsetVersion, Offset: s.Offset.Offset, LeaderEpoch: s.LeaderEpoch, Metadata: s.Metadata,
		CommitTimestamp: s.committed, TopicID: s.PartitionID.Topic,
	}
	if s.expires != 0 {
		v.UnknownTags.Set(expiryTag, kbin.AppendInt64(nil, s.expires))
	}
	return v.AppendTo(nil)
}

func decodeOffset(key, value []byte) (storedOffset, error) {
	var k kmsg.OffsetCommitKey
	var v kmsg.OffsetCommitValue
	err := errors.Join(k.ReadFrom(key), v.ReadFrom(value))
	s := storedOffset{Offset{k.Topic, shadowindex.PartitionID{Topic: v.TopicID, Number: k.Partition}, v.Offset, v.LeaderEpoch, v.Metadata, nil}, v.CommitTimestamp, 0}
	v.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == expiryTag && len(field) == 8 {
			s.expires = int64(binary.BigEndian.Uint64(field))
		}
	})
	return s, err
}

// offsetsOf yields a group's committed offsets after their keys, with those of a topic together.
func offsetsOf(table shadowindex.Table, group string) iter.Seq2[[]byte, storedOffset] {
	return func(yield func([]byte, storedOffset) bool) {
		for key, value := range table.Scan(groupKey(offsetRecord, group)) {
			// Load has decoded every row that this coordinator did not write.
			if s, _ := decodeOffset(key, value); !yield(key, s) {
				return
			}
		}
	}
}

// pendingOf returns the keys of a group's offsets that open transactions have written.
func pendingOf(table shadowindex.Table, group string) map[string]bool {
	keys := map[string]bool{}
	for _, key := range table.Pending(groupKey(offsetRecord, group)) {
		keys[string(key)] = true
	}
	return keys
}

// Committer is who commits offsets, and how.
type Committer struct {
	Member
	// Version is that of the request.
	Version int16
	// Retention is in milliseconds, or -1 for the usual rules.
	Retention   int64
	Transaction *coordinator.Transaction
}

var errNoRoomForOffsets = refuse(kerr.InvalidCommitOffsetSize, "the coordinator has no room for more: delete groups that are not in use")

// Commit stores offsets, or sets their Err. In a transaction, its error may be one that a coordinator.Write has.
func (c *Coordinator) Commit(ctx context.Context, id string, by Committer, offsets []Offset) error {
	if strings.HasPrefix(id, shadowindex.TransformPrefix) {
		return c.advance(ctx, id, by, offsets)
	}
	return c.commit(ctx, id, by, offsets)
}

func (c *Coordinator) commit(ctx context.Context, id string, by Committer, offsets []Offset) error {
	pairs, committed, err := c.offsetRecords(id, by.Retention, offsets)
	if err != nil {
		return err
	}
	write := coordinator.Write(written)
	err = c.act(ctx, func() error {
		switch g := c.groups[id]; {
		case g != nil:
			if err := g.admitCommit(by, committed); err != nil {
				return err
			}
		case by.Generation >= 0:
			return errNoGroup
		case !c.hasRoomForGroup():
			return errNoRoomForOffsets
		default:
			c.groups[id] = c.newClassic(id)
		}
		if len(pairs) > 0 && by.Transaction != nil {
			write = c.journal.AppendTo(*by.Transaction, pairs)
			c.lastPending = write
		} else {
			c.queued = append(c.queued, pairs...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err = write(ctx); err != nil && ctx.Err() != nil {
		return coordinator.ErrMoved
	}
	return err
}

func (c *Coordinator) offsetRecords(id string, retention int64, offsets []Offset) (pairs []batch.Pair, committed []shadowindex.PartitionID, _ error) {
	s, size, table := storedOffset{committed: time.Now().UnixMilli()}, 0, c.journal.Table()
	if retention != -1 {
		s.expires = s.committed + min(retention, 1<<62)
	}
	for i := range offsets {
		o := &offsets[i]
		if o.Err == nil && len(o.Metadata) > MaxOffsetMetadata {
			o.Err = kerr.OffsetMetadataTooLarge
		}
		if o.Err != nil {
			continue
		}
		if size += offsetWeight + len(id) + len(o.Topic) + len(o.Metadata); size > maxCommit {
			return nil, nil, refuse(kerr.InvalidCommitOffsetSize, fmt.Sprintf("one commit can take %d MiB", maxCommit>>20))
		}
		key := offsetKey(id, o)
		if table.Size() >= coordinator.MaxTableSize && table.Get(key) == nil {
			o.Err = errNoRoomForOffsets
			continue
		}
		s.Offset = *o
		pairs, committed = append(pairs, batch.Pair{Key: key, Value: s.encode()}), append(committed, o.PartitionID)
	}
	return pairs, committed, nil
}

// Query asks for a group's offsets.
type Query struct {
	// Member is checked only by a KIP-848 group, and only if it is set.
	Member *Member
	// Partitions name their topics. With All they are ignored.
	Partitions []Offset
	All        bool
	// Stable refuses an offset that an open transaction may change.
	Stable bool
}

// Fetch returns the partitions in the order of the query. One that has no offset gets -1.
func (c *Coordinator) Fetch(ctx context.Context, id string, q Query, budget *Budget) ([]Offset, error) {
	err := c.act(ctx, func() error {
		if g, ok := c.groups[id].(*consumerGroup); ok && q.Member != nil {
			if m := g.members[q.Member.ID]; m == nil {
				return errNoMember
			} else if m.epoch != q.Member.Generation {
				return errStale
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	table := c.journal.Table()
	offsets, err := q.read(table, id, budget)
	if err != nil {
		return nil, err
	}
	topics, err := c.topicsFor(ctx, offsets)
	if err != nil {
		return nil, err
	}
	if q.All {
		offsets = slices.DeleteFunc(offsets, func(o Offset) bool { return o.isOrphan(topics) })
	}
	var pending map[string]bool
	if q.Stable {
		pending = pendingOf(table, id)
	}
	for i := range offsets {
		o := &offsets[i]
		if o.Err == nil && len(pending) > 0 && pending[string(offsetKey(id, o))] {
			o.Err = kerr.UnstableOffsetCommit
		}
		if o.Err != nil || o.isOrphan(topics) {
			o.Offset, o.LeaderEpoch, o.Metadata = -1, -1, ""
		}
	}
	return offsets, c.journal.Confirm(ctx)
}

// read leaves the topic's ID zero where there is no offset.
func (q *Query) read(table shadowindex.Table, id string, budget *Budget) (offsets []Offset, _ error) {
	if q.All {
		for _, s := range offsetsOf(table, id) {
			if err := budget.spend(offsetWeight + len(s.Topic) + len(s.Metadata)); err != nil {
				return nil, err
			}
			offsets = append(offsets, s.Offset)
		}
		return offsets, nil
	}
	for _, o := range q.Partitions {
		o.PartitionID.Topic, o.Offset, o.LeaderEpoch = shadowindex.ID{}, -1, -1
		if o.Err == nil && len(o.Topic) <= MaxName {
			key := offsetKey(id, &o)
			if value := table.Get(key); value != nil {
				s, _ := decodeOffset(key, value)
				o = s.Offset
			}
		}
		if err := budget.spend(offsetWeight + len(id) + len(o.Topic) + len(o.Metadata)); err != nil {
			return nil, err
		}
		offsets = append(offsets, o)
	}
	return offsets, nil
}

// isOrphan reports whether the offset was committed for a topic that is gone, even if another has its name now.
func (o *Offset) isOrphan(topics *directory.Topics) bool {
	return o.PartitionID.Topic != shadowindex.ID{} && topics.ByID[o.PartitionID.Topic] == nil
}

// topicsFor returns topics by which the offsets can be judged. One that this node does not know may only be new.
func (c *Coordinator) topicsFor(ctx context.Context, offsets []Offset) (*directory.Topics, error) {
	topics := c.catalog.Topics()
	if !slices.ContainsFunc(offsets, func(o Offset) bool { return o.isOrphan(topics) }) {
		return topics, nil
	}
	if err := c.catalog.Refresh(ctx); err != nil {
		return nil, fmt.Errorf("%w: cannot tell whether a topic has been deleted: %w", kerr.CoordinatorLoadInProgress, err)
	}
	c.topicGone.Ring()
	return c.catalog.Topics(), nil
}
