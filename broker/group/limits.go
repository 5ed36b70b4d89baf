package group

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
)

// Kafka's broker settings. All but InitialRebalanceDelay and MaxMembers have Kafka's defaults.
const (
	// MinSessionTimeout is group.min.session.timeout.ms.
	MinSessionTimeout = 6 * time.Second
	// MaxSessionTimeout is group.max.session.timeout.ms.
	MaxSessionTimeout = 30 * time.Minute
	// InitialRebalanceDelay is group.initial.rebalance.delay.ms. It outlasts a client's retry of FindCoordinator.
	InitialRebalanceDelay = 500 * time.Millisecond
	// ConsumerSessionTimeout is group.consumer.session.timeout.ms.
	ConsumerSessionTimeout = 45 * time.Second
	// ConsumerHeartbeatInterval is group.consumer.heartbeat.interval.ms.
	ConsumerHeartbeatInterval = 5 * time.Second
	// OffsetsRetention is offsets.retention.minutes.
	OffsetsRetention = 7 * 24 * time.Hour
	// RetentionCheckInterval is offsets.retention.check.interval.ms.
	RetentionCheckInterval = 10 * time.Minute
	// MaxOffsetMetadata is offset.metadata.max.bytes.
	MaxOffsetMetadata = 4096
	// MaxMembers is group.max.size and group.consumer.max.size.
	MaxMembers = 5000
)

const (
	// MaxName is the longest ID of a group, and the longest string that Kafka's records can hold.
	MaxName = math.MaxInt16
	// MaxReply bounds what one request may read, since it can name a large group or offset any number of times.
	MaxReply = 64 << 20

	// maxGroups is for one coordinator.
	maxGroups = 20_000
	// A member's weight is about the bytes that it sent to join, and memberWeight more.
	memberWeight   = 256
	maxGroupWeight = 16 << 20
	maxTotalWeight = coordinator.MaxTableSize
	// maxCommit bounds the records of one commit, and of each batch of a removal.
	maxCommit = 8 << 20
	// maxProtocols is how many a classic member may offer.
	maxProtocols = 64
	// A regular expression has a limit on its text, and on its size once repeats are written out.
	maxRegexLength = 16 << 10
	maxRegexSize   = 64 << 10
)

// Budget is what is left of MaxReply.
type Budget int

func (b *Budget) spend(bytes int) error {
	if *b -= Budget(bytes); *b < 0 {
		return refuse(kerr.InvalidRequest, "the reply would be too large: ask for less at once")
	}
	return nil
}

func (c *Coordinator) isTableFull() bool { return c.journal.Table().Size() >= coordinator.MaxTableSize }

func (c *Coordinator) hasRoomForGroup() bool { return len(c.groups) < maxGroups && !c.isTableFull() }

var (
	errNoRoom    = refuse(kerr.GroupMaxSizeReached, "the coordinator has no room for more: delete groups that are not in use")
	errCrowded   = refuse(kerr.GroupMaxSizeReached, fmt.Sprintf("a group can have %d members", MaxMembers))
	errHeavy     = refuse(kerr.GroupMaxSizeReached, fmt.Sprintf("the subscriptions of a group can take %d MiB", maxGroupWeight>>20))
	errLongName  = refuse(kerr.InvalidRequest, fmt.Sprintf("an ID or a name is longer than %d bytes", MaxName))
	errNoGroup   = refuse(kerr.GroupIDNotFound, "there is no such group")
	errNoGroupID = refuse(kerr.InvalidGroupID, "the group ID is empty")
	errNoMember  = refuse(kerr.UnknownMemberID, "the group has no such member")
	errReplaced  = refuse(kerr.FencedInstanceID, "another member has the instance ID")
	errNotEmpty  = refuse(kerr.NonEmptyGroup, "the group has members: stop them first")
)
