package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// consumerProtocol is the protocol type whose metadata the coordinator understands.
const consumerProtocol = "consumer"

// group is a *classicGroup or a *consumerGroup. Its methods need the coordinator's lock.
type group interface {
	common() *base
	isEmpty() bool
	listing() kmsg.ListGroupsResponseGroup
	// expire acts on the deadlines that have passed, and calls wakeAt for the others.
	expire(now time.Time)
	// erase queues a tombstone for each of the group's own records.
	erase()
	// admitCommit says whether a member may commit these partitions now.
	admitCommit(by Committer, partitions []shadowindex.PartitionID) error
	// interest returns the topics that members read. It is not known for another protocol than the consumers'.
	interest() (topics map[string]bool, known bool)
	// retainsFrom returns the earliest time from which offsets age, or false if none does at present.
	retainsFrom() (millis int64, aging bool)

	// Both kinds take the classic protocol's requests.
	join(r *joinRequest, w waiter[Joined]) error
	sync(req *kmsg.SyncGroupRequest, w waiter[Synced]) error
	heartbeat(who Member) error
	leave(who Member) error
}

// base is what both kinds of group have.
type base struct {
	c      *Coordinator
	id     string
	weight int
	timer  *time.Timer
	// due is when the timer fires, or zero.
	due time.Time
}

func (b *base) common() *base { return b }

// wakeAt has expire called by a deadline. One that only moves later, as with each heartbeat, leaves the timer alone.
func (b *base) wakeAt(deadline time.Time) {
	if deadline.IsZero() || !b.due.IsZero() && !deadline.Before(b.due) {
		return
	}
	b.stopTimer()
	b.due, b.timer = deadline, time.AfterFunc(time.Until(deadline), func() {
		_, _ = b.c.locked(func() error { // no one waits for this
			if g := b.c.groups[b.id]; g != nil && g.common() == b {
				b.stopTimer()
				g.expire(time.Now())
			}
			return nil
		})
	})
}

// after returns a deadline for which expire will be called.
func (b *base) after(d time.Duration) time.Time {
	deadline := time.Now().Add(d)
	b.wakeAt(deadline)
	return deadline
}

// passed reports whether a deadline is set and over. If it is still to come, expire will be called for it.
func (b *base) passed(deadline, now time.Time) bool {
	if deadline.After(now) {
		b.wakeAt(deadline)
		return false
	}
	return !deadline.IsZero()
}

func (b *base) stopTimer() {
	if b.timer != nil {
		b.timer.Stop()
	}
	b.timer, b.due = nil, time.Time{}
}

func (b *base) charge(weight int) { b.weight, b.c.weight = b.weight+weight, b.c.weight+weight }

// afford says whether the group may grow by a weight, and have this many members.
func (b *base) afford(weight, members int) error {
	switch {
	case members > MaxMembers:
		return errCrowded
	case weight > 0 && b.weight+weight > maxGroupWeight:
		return errHeavy
	case weight > 0 && b.c.weight+weight > maxTotalWeight:
		return errNoRoom
	}
	return nil
}

func (b *base) logRemoval(member, reason string) {
	b.c.logger.Info("removing a member from its group", "group", b.id, "member", member, "reason", reason)
}

// install makes a group the one of its ID. The records of the one before, which had the other protocol, are erased.
func (c *Coordinator) install(g group) {
	id := g.common().id
	if old := c.groups[id]; old != nil {
		c.remove(old)
	}
	c.groups[id] = g
}

func (c *Coordinator) remove(g group) {
	b := g.common()
	g.erase()
	b.stopTimer()
	b.charge(-b.weight)
	delete(c.groups, b.id)
}

// List returns every group.
func (c *Coordinator) List(ctx context.Context) (groups []kmsg.ListGroupsResponseGroup, _ error) {
	err := c.confirmed(ctx, func() error {
		for _, g := range c.groups {
			groups = append(groups, g.listing())
		}
		return nil
	})
	return groups, err
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
