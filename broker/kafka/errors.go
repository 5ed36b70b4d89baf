package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/registry"
	"shadowlog/broker/shard"
	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/remote"
)

// refusal is an error with its Kafka code, and a message for a person.
type refusal struct {
	code    *kerr.Error
	message string
}

func (r refusal) Error() string { return r.message }
func (r refusal) Unwrap() error { return r.code }

func refuse(code *kerr.Error, message string) error { return refusal{code, message} }

// codes gives the Kafka error for each cause that other packages report.
var codes = []struct {
	cause error
	code  *kerr.Error
}{
	{batch.ErrCorrupt, kerr.CorruptMessage},
	{batch.ErrInvalid, kerr.InvalidRecord},
	{batch.ErrTooLarge, kerr.MessageTooLarge},
	{registry.ErrCostly, kerr.MessageTooLarge},
	{shard.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{shard.ErrProducerFenced, kerr.InvalidProducerEpoch},
	{shard.ErrTransactionEnded, kerr.InvalidTxnState},
	{shard.ErrInTransaction, kerr.InvalidTxnState},
	{shard.ErrCoordinatorFenced, kerr.TransactionCoordinatorFenced},
	{shard.ErrOutOfRange, kerr.OffsetOutOfRange},
	{raftgroup.ErrNotLeader, kerr.NotLeaderForPartition},
	{controller.ErrTopicExists, kerr.TopicAlreadyExists},
	{controller.ErrTopicCollides, kerr.InvalidTopicException},
	{controller.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{controller.ErrTooManyPartitions, kerr.PolicyViolation},
	{access.ErrTooMany, kerr.PolicyViolation},
	{controller.ErrPartitionCount, kerr.InvalidPartitions},
	{controller.ErrConfig, kerr.InvalidConfig},
	{controller.ErrNotMoving, kerr.NoReassignmentInProgress},
	{controller.ErrNotLost, kerr.EligibleLeadersNotAvailable},
	{controller.ErrUnavailable, kerr.RequestTimedOut},
	{placement.ErrFactor, kerr.InvalidReplicationFactor},
	{placement.ErrAssignment, kerr.InvalidReplicaAssignment},
	{placement.ErrTooManyShards, kerr.PolicyViolation},
	{placement.ErrNotReady, kerr.NotController},
	// Stored data that is damaged or missing will not mend itself, so the application must hear of it.
	{codec.ErrDamaged, kerr.CorruptMessage},
	{remote.ErrNotFound, kerr.CorruptMessage},
	// Nor will an object in an archive class. It is not corrupt, so the application must not be led to skip it.
	{remote.ErrArchived, kerr.PolicyViolation},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{context.Canceled, kerr.RequestTimedOut},
}

// codeOf returns an error's Kafka code. What is left over, such as a full disk or an unreachable bucket, is a
// storage error, which clients retry.
func codeOf(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code.Code
		}
	}
	return kerr.KafkaStorageError.Code
}

// readFailure makes a missing object worth a retry on a read replica, since a provider replicates objects in any order.
func readFailure(place directory.Place, err error) error {
	if place.Topic.Followed() && errors.Is(err, remote.ErrNotFound) {
		return refuse(kerr.KafkaStorageError, err.Error())
	}
	return err
}

// Versions before the flexible ones cannot carry a string much longer than this.
const maxMessage = 4096

// describe returns an error's code and message.
func describe(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	return codeOf(err), new(message[:min(len(message), maxMessage)])
}

// partitionCode is codeOf for Produce and Fetch. Old versions of both do not know the storage error.
func (s *Server) partitionCode(req *request, err error, storageErrorSince int16) int16 {
	code := codeOf(err)
	if code == kerr.KafkaStorageError.Code && req.version < storageErrorSince {
		code = kerr.NotLeaderForPartition.Code
	}
	s.metrics.errors.WithLabelValues(req.api.key.Name(), kerr.TypedErrorForCode(code).Message).Inc()
	return code
}
