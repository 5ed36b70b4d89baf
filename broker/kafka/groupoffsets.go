package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/group"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// The versions from which each API has something.
const (
	// OffsetCommit and OffsetFetch name topics by ID.
	offsetTopicIDsSince = 10
	// OffsetCommit knows GROUP_ID_NOT_FOUND.
	commitMissingGroupSince = 9
	// OffsetFetch has an error for the whole group, and takes many groups.
	fetchGroupErrorSince, batchedFetchSince = 2, 8
	// TxnOffsetCommit knows TRANSACTION_ABORTABLE, adds its partition to the transaction, and has topic IDs and KIP-848's errors.
	txnCommitAbortableSince, txnCommitAddsSince, txnCommitTopicIDsSince = 4, 5, 6
)

func committedTopic(topics *scope, hasIDs bool, name string, id shadowindex.ID) topicRef {
	if hasIDs {
		return byID(topics, id)
	}
	return byName(topics, name)
}

// offset has an Err unless the partition exists.
func (t topicRef) offset(partition int32, offset int64, epoch int32, metadata *string) group.Offset {
	place, err := t.place(partition)
	if err != nil {
		return group.Offset{Err: err}
	}
	return group.Offset{Topic: place.Topic.Name, PartitionID: place.ID, Offset: offset, LeaderEpoch: epoch, Metadata: *cmp.Or(metadata, new(""))}
}

func anyExists(offsets []group.Offset) bool {
	return slices.ContainsFunc(offsets, func(o group.Offset) bool { return o.Err == nil })
}

// codesOf returns a function that gives each offset's code in turn.
func codesOf(offsets []group.Offset, shared error) func() int16 {
	return func() int16 {
		err := offsets[0].Err
		// A refusal of the whole commit comes before that of its metadata.
		if offsets = offsets[1:]; err == nil || shared != nil && errors.Is(err, kerr.OffsetMetadataTooLarge) {
			err = shared
		}
		return codeOf(err)
	}
}

func (s *Server) offsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	var offsets []group.Offset
	topics := scopeOf(ctx, access.Read).after(need(ctx, access.Read, access.Group(req.Group)))
	for _, t := range req.Topics {
		topic := committedTopic(topics, req.Version >= offsetTopicIDsSince, t.Topic, t.TopicID)
		for _, p := range t.Partitions {
			offsets = append(offsets, topic.offset(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata))
		}
	}
	var err error
	if anyExists(offsets) {
		by := group.Committer{Member: group.Member{ID: req.MemberID, Instance: req.InstanceID, Generation: req.Generation}, Version: req.Version, Retention: req.RetentionTimeMillis}
		err = s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) error { return c.Commit(ctx, req.Group, by, offsets) })
	}
	if errors.Is(err, kerr.GroupIDNotFound) && req.Version < commitMissingGroupSince {
		err = kerr.IllegalGeneration
	}
	resp, next := kmsg.NewPtrOffsetCommitResponse(), codesOf(offsets, err)
	for _, t := range req.Topics {
		out := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: next()})
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (s *Server) txnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	var offsets []group.Offset
	topics := scopeOf(ctx, access.Read).after(mayCommitInTransaction(ctx, req.TransactionalID, req.Group))
	for _, t := range req.Topics {
		topic := committedTopic(topics, req.Version >= txnCommitTopicIDsSince, t.Topic, t.TopicID)
		for _, p := range t.Partitions {
			offsets = append(offsets, topic.offset(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata))
		}
	}
	var err error
	if anyExists(offsets) {
		err = s.commitInTransaction(ctx, req, offsets)
	}
	resp, next := kmsg.NewPtrTxnOffsetCommitResponse(), codesOf(offsets, err)
	for _, t := range req.Topics {
		out := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: next()})
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (s *Server) commitInTransaction(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, offsets []group.Offset) error {
	if req.Group == "" {
		return kerr.InvalidGroupID
	}
	return s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) error {
		producer := batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		t, err := s.Transactions.Admit(ctx, req.TransactionalID, producer, offsetsPartition(req.Group), req.Version >= txnCommitAddsSince)
		switch {
		case errors.Is(err, kerr.ProducerFenced):
			return kerr.InvalidProducerEpoch
		case errors.Is(err, kerr.TransactionAbortable) && req.Version < txnCommitAbortableSince:
			return kerr.InvalidTxnState
		case kerr.IsRetriable(err), errors.Is(err, kerr.ConcurrentTransactions):
			return kerr.CoordinatorNotAvailable // the one that every version retries
		case err != nil:
			return err
		}
		by := group.Committer{Member: group.Member{ID: req.MemberID, Instance: req.InstanceID, Generation: req.Generation}, Retention: -1, Transaction: &t}
		err = c.Commit(ctx, req.Group, by, offsets)
		if req.Version < txnCommitTopicIDsSince && (errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) {
			return kerr.IllegalGeneration
		}
		return err
	})
}

func (s *Server) offsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	resp, budget := kmsg.NewPtrOffsetFetchResponse(), group.Budget(s.replyRoom(group.MaxReply))
	if req.Version >= batchedFetchSince {
		for _, g := range req.Groups {
			resp.Groups = append(resp.Groups, s.fetchOffsets(ctx, req, g, &budget))
		}
		return resp
	}
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < fetchGroupErrorSince {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	g := s.fetchOffsets(ctx, req, asked, &budget)
	resp.ErrorCode = g.ErrorCode
	for _, t := range g.Topics {
		out := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (s *Server) fetchOffsets(ctx context.Context, req *kmsg.OffsetFetchRequest, g kmsg.OffsetFetchRequestGroup, budget *group.Budget) kmsg.OffsetFetchResponseGroup {
	q, topics := group.Query{All: g.Topics == nil, Stable: req.RequireStable}, scopeOf(ctx, access.Describe)
	if g.MemberID != nil || g.MemberEpoch >= 0 {
		q.Member = &group.Member{ID: *cmp.Or(g.MemberID, new("")), Generation: g.MemberEpoch}
	}
	for _, t := range g.Topics {
		o := group.Offset{Topic: t.Topic}
		if topic := topics.ByID[t.TopicID]; topic != nil {
			o.Topic = topic.Name
		} else if req.Version >= offsetTopicIDsSince {
			o.Err = kerr.UnknownTopicID
		}
		if o.Err == nil {
			o.Err = topics.check(o.Topic)
		}
		for _, o.Number = range t.Partitions {
			q.Partitions = append(q.Partitions, o)
		}
	}
	var offsets []group.Offset
	err := s.atGroup(ctx, access.Describe, g.Group, func(c *group.Coordinator) (err error) { offsets, err = c.Fetch(ctx, g.Group, q, budget); return err })
	out := kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: codeOf(err)}
	if err != nil && req.Version >= fetchGroupErrorSince {
		return out
	} else if err != nil {
		offsets = q.Partitions
		for i := range offsets {
			offsets[i].Offset, offsets[i].Err = -1, err
		}
	}
	add := func(offsets []group.Offset, name string, id shadowindex.ID) {
		t := kmsg.OffsetFetchResponseGroupTopic{Topic: name, TopicID: id}
		for _, o := range offsets {
			t.Partitions = append(t.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: o.Number, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata, ErrorCode: codeOf(o.Err),
			})
		}
		out.Topics = append(out.Topics, t)
	}
	for _, t := range g.Topics {
		add(offsets[:len(t.Partitions)], t.Topic, t.TopicID)
		offsets = offsets[len(t.Partitions):]
	}
	// What is left was not asked for by name.
	for len(offsets) > 0 {
		n := 1
		for n < len(offsets) && offsets[n].Topic == offsets[0].Topic {
			n++
		}
		if topics.has(access.Describe, access.Topic(offsets[0].Topic)) {
			add(offsets[:n], offsets[0].Topic, offsets[0].PartitionID.Topic)
		}
		offsets = offsets[n:]
	}
	return out
}

func (s *Server) offsetDelete(ctx context.Context, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	var offsets []group.Offset
	topics := scopeOf(ctx, access.Read)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			offsets = append(offsets, byName(topics, t.Topic).offset(p.Partition, -1, -1, nil))
		}
	}
	if err := s.atGroup(ctx, access.Delete, req.Group, func(c *group.Coordinator) error { return c.DeleteOffsets(ctx, req.Group, offsets) }); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: codeOf(err)}
	}
	resp, next := kmsg.NewPtrOffsetDeleteResponse(), codesOf(offsets, nil)
	for _, t := range req.Topics {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: next()})
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}
