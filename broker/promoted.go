package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"shadowlog/broker/raftgroup"
	"shadowlog/internal/vfs"
	"shadowlog/shadowindex"
)

// ErrRestart means that the node is to be started again with the same config, because a promotion has ended.
var ErrRestart = errors.New("the node must start again")

var errStillReplica = errors.New("it has yet to notice its promotion")

func (n *Node) isPromotedBy(inc shadowindex.Incarnation) bool {
	return inc.Promotion != nil && inc.Promotion.Replica == n.identity.incarnation.Claim
}

// acceptPromotion keeps the record, from which every later start knows that --follow names the node's own bucket.
func (n *Node) acceptPromotion(inc shadowindex.Incarnation) error {
	if err := vfs.ReplaceFile(n.disk, n.path(promotionName), inc.Encode()); err != nil {
		return fmt.Errorf("cannot note this node's promotion: %w", err)
	}
	return ErrRestart
}

// readPromotion changes the config of a node that has been promoted.
func (n *Node) readPromotion() error {
	raw, err := vfs.ReadFile(n.disk, n.path(promotionName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		n.promotion, err = shadowindex.DecodeIncarnation(raw)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", n.path(promotionName), err)
	}
	if c := &n.config; c.Follow != "" {
		c.Logger.Warn("this node has been promoted, and writes to the bucket that it followed: give that as --bucket, and no --follow")
		c.Bucket, c.Follow = c.Follow, ""
	}
	return nil
}

// shedReplica removes the logs that a promoted node had as a replica, whose contents the promotion has taken along.
// The founder gets its new identity, and any other node is left to join.
func (n *Node) shedReplica(hasIdentity bool) (stillHas bool, _ error) {
	p := n.promotion.Promotion
	if p == nil {
		return hasIdentity, nil
	}
	if hasIdentity && n.isPromotedBy(n.promotion) {
		// A wrong --bucket must not cost the node its identity.
		if n.config.Bucket == "" || n.bucket.at.String() == n.identity.bucket {
			return false, errors.New("this node has been promoted: give --bucket the URL that it followed")
		}
		hasIdentity = p.Founder == n.identity.disk
		n.identity = identity{nodeID: n.config.NodeID, disk: shadowindex.NewID()}
		_ = n.disk.Remove(n.path(closedName)) // only a replica looks at it
		err := raftgroup.Discard(n.disk, n.path(raftName))
		if err == nil && hasIdentity {
			n.identity.incarnation, n.identity.claimed, n.identity.bucket = n.promotion, true, n.bucket.at.String()
			err = n.saveIdentity()
		} else if err == nil {
			err = errors.Join(n.disk.Remove(n.path(identityName)), n.disk.SyncDir(n.config.DataDir))
		}
		if err != nil {
			return false, fmt.Errorf("cannot remove what this node had as a read replica: %w", err)
		}
	}
	if !n.identity.member {
		// The others may have changed since the flags were written.
		if n.config.Seeds = slices.Sorted(slices.Values(p.Seeds)); hasIdentity && len(p.Seeds) == 1 {
			n.config.Seeds = nil
		}
	}
	return hasIdentity, nil
}
