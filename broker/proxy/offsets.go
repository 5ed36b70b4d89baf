package proxy

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/internal/browse"
	"shadowlog/shadowindex"
)

const (
	// A cursor with no position takes the group's, or with needsReset goes by auto.offset.reset.
	needsCommitted, needsReset = -1, -2
	// autoCommitTimeout is short, since reading waits for it and the next read tries again.
	autoCommitTimeout = 2 * time.Second
)

// cursor is an instance's position in a partition.
type cursor struct {
	// next is the offset of the next record to deliver, and saved what the group is known to have of that.
	next, saved int64
	// topic tells a position in a deleted topic from one in a new topic of its name.
	topic shadowindex.ID
}

func newCursor() *cursor { return &cursor{next: needsCommitted, saved: needsCommitted} }

type offsetList struct {
	Offsets []partitionOffset `json:"offsets"`
}

type partitionOffset struct {
	partitionName
	Offset   *int64  `json:"offset"`
	Metadata *string `json:"metadata"`
}

// commit is an offset as Kafka means it: that of the next record.
type commit struct {
	offset   int64
	metadata *string
}

// readOffsets returns nil for an empty body.
func (r *request) readOffsets() (map[browse.Key]commit, error) {
	list, err := readInput[offsetList](r)
	if err != nil || list == nil || list.Offsets == nil {
		return nil, err
	}
	offsets := map[browse.Key]commit{}
	for _, o := range list.Offsets {
		key, err := r.checked(o.partitionName, access.Read)
		if err != nil {
			return nil, err
		} else if o.Offset == nil || *o.Offset < -1 || *o.Offset == math.MaxInt64 {
			return nil, invalid("%s needs an offset that a record can have", browse.AboutPartition(key.Topic, key.Partition))
		}
		offsets[key] = commit{*o.Offset, o.Metadata}
	}
	return offsets, nil
}

// send commits through a client, as the member if there is one.
func (in *instance) send(ctx context.Context, client, member *kgo.Client, offsets map[browse.Key]commit) error {
	if len(offsets) == 0 {
		return nil
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	if req.Group = in.group; member != nil {
		req.MemberID, req.Generation = member.GroupMetadata()
	}
	for _, key := range slices.SortedFunc(maps.Keys(offsets), compareKeys) {
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != key.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: key.Topic})
		}
		t, o := &req.Topics[len(req.Topics)-1], offsets[key]
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: key.Partition, Offset: o.offset, LeaderEpoch: -1, Metadata: o.metadata})
	}
	return browse.Persist(ctx, func() error {
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return browse.Refused(p.ErrorCode, nil, browse.AboutPartition(t.Topic, p.Partition)+" for "+browse.AboutGroup(in.group))
				}
			}
		}
		return nil
	})
}

// commitPositions commits those that have moved, or all. The caller holds mu.
func (in *instance) commitPositions(ctx context.Context, client, member *kgo.Client, all bool) error {
	offsets, topics := map[browse.Key]commit{}, in.directory.Topics()
	for key, c := range in.cursors {
		if c.next >= 0 && (all || c.next != c.saved) && topics.ByID[c.topic] != nil {
			offsets[key] = commit{offset: c.next}
		}
	}
	if err := in.send(ctx, client, member, offsets); err != nil {
		return err
	}
	for key, o := range offsets {
		in.cursors[key].saved = o.offset
	}
	return nil
}

// commitByItself is the automatic commit. If it fails, records are at worst delivered again.
func (in *instance) commitByItself(ctx context.Context, client, member *kgo.Client) {
	if in.autoCommit {
		ctx, cancel := context.WithTimeout(ctx, autoCommitTimeout)
		defer cancel()
		_ = in.commitPositions(ctx, client, member, false)
	}
}

func (in *instance) commitOffsets(r *request) error {
	offsets, err := r.readOffsets()
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	// Confluent's clients name the last record that they have dealt with.
	for key, o := range offsets {
		offsets[key] = commit{o.offset + 1, o.metadata}
	}
	if offsets == nil {
		err = in.commitPositions(r.ctx, r.client.Client, in.memberClient(), true)
	} else {
		err = in.send(r.ctx, r.client.Client, in.memberClient(), offsets)
	}
	if err != nil {
		return err
	}
	return reply(r, []string{})
}

// committed returns the offsets that the group has of these partitions, which are sorted. It waits out a transaction's commits.
func (in *instance) committed(ctx context.Context, client browse.Client, keys []browse.Key) (offsets map[browse.Key]commit, _ error) {
	if len(keys) == 0 {
		return nil, nil
	}
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group = in.group
	for _, key := range keys {
		if len(group.Topics) == 0 || group.Topics[len(group.Topics)-1].Topic != key.Topic {
			group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: key.Topic})
		}
		t := &group.Topics[len(group.Topics)-1]
		t.Partitions = append(t.Partitions, key.Partition)
	}
	err := browse.Persist(ctx, func() error {
		resp, err := (&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{group}, RequireStable: true}).RequestWith(ctx, client)
		if err != nil {
			return err
		}
		offsets = map[browse.Key]commit{}
		for _, g := range resp.Groups {
			err = cmp.Or(err, browse.Refused(g.ErrorCode, nil, browse.AboutGroup(in.group)))
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					if p.ErrorCode != 0 {
						err = cmp.Or(err, browse.Refused(p.ErrorCode, nil, browse.AboutPartition(t.Topic, p.Partition)))
					} else if p.Offset >= 0 {
						offsets[browse.Key{Topic: t.Topic, Partition: p.Partition}] = commit{p.Offset, cmp.Or(p.Metadata, new(""))}
					}
				}
			}
		}
		return err
	})
	return offsets, err
}

func (in *instance) showCommitted(r *request) error {
	keys, err := r.readPartitions(access.Describe)
	if err != nil {
		return err
	}
	offsets, err := in.committed(r.ctx, r.client, keys)
	if err != nil {
		return err
	}
	list := offsetList{[]partitionOffset{}}
	for _, key := range keys {
		if o, has := offsets[key]; has {
			list.Offsets = append(list.Offsets, partitionOffset{partitionName{key.Topic, &key.Partition}, &o.offset, o.metadata})
		}
	}
	return reply(r, list)
}

// ends finds the beginning or the stable end of partitions.
func (r *request) ends(ctx context.Context, keys []browse.Key, at browse.Position) (map[browse.Key]commit, error) {
	byTopic, offsets := map[string][]int32{}, map[browse.Key]commit{}
	for _, key := range keys {
		byTopic[key.Topic] = append(byTopic[key.Topic], key.Partition)
	}
	for name, numbers := range byTopic {
		t, err := r.topic(name, access.Read)
		if err != nil {
			return nil, err
		}
		located, err := r.locate(ctx, t, numbers, at, true)
		if err != nil {
			return nil, err
		}
		for _, l := range located {
			offsets[browse.Key{Topic: name, Partition: l.Partition}] = commit{offset: l.Offset}
		}
	}
	return offsets, nil
}

func (in *instance) seek(r *request) error {
	offsets, err := r.readOffsets()
	if err != nil {
		return err
	} else if offsets == nil {
		return invalid("the body needs offsets")
	}
	return in.moveTo(r, offsets)
}

func (in *instance) seekBeginning(r *request) error { return in.seekEdge(r, browse.Position{}) }
func (in *instance) seekEnd(r *request) error       { return in.seekEdge(r, browse.End) }

func (in *instance) seekEdge(r *request, at browse.Position) error {
	keys, err := r.readPartitions(access.Read)
	if err != nil {
		return err
	}
	// As in Kafka, none stands for all.
	if len(keys) == 0 {
		keys = in.assigned()
	}
	offsets, err := r.ends(r.ctx, keys, at)
	if err != nil {
		return err
	}
	return in.moveTo(r, offsets)
}

// moveTo sets all of the positions, or none.
func (in *instance) moveTo(r *request, offsets map[browse.Key]commit) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	topics := r.Directory.Topics()
	for key, o := range offsets {
		if about := browse.AboutPartition(key.Topic, key.Partition); in.cursors[key] == nil || topics.ByName[key.Topic] == nil {
			return fail(codeIllegalState, "%s is not assigned to this instance", about)
		} else if o.offset < 0 {
			return invalid("%s needs an offset that a record can have", about)
		}
	}
	for key, o := range offsets {
		in.cursors[key].next, in.cursors[key].topic = o.offset, topics.ByName[key.Topic].ID
	}
	return r.noContent()
}
