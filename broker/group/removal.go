package group

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
	"shadowlog/shadowindex"
)

// drained returns the table with every queued write in it. It waits with the lock held, so that no commit can come
// between the look at an offset and its tombstone. Only removals need that, and they are rare.
func (c *Coordinator) drained(ctx context.Context) (shadowindex.Table, error) {
	_ = c.lastPending(ctx) // a transaction's refusal is its own affair
	if c.last(ctx) != nil || ctx.Err() != nil {
		return shadowindex.Table{}, coordinator.ErrMoved
	}
	return c.journal.Table(), nil
}

// bury queues tombstones, in batches of a bounded size. A tombstone also removes what transactions have pending.
func (c *Coordinator) bury(keys [][]byte) {
	size := 0
	for _, key := range keys {
		if size += len(key); size > maxCommit {
			c.flush()
			size = len(key)
		}
		c.queue(key, nil)
	}
}

// Delete removes an empty group and its offsets.
func (c *Coordinator) Delete(ctx context.Context, id string) error {
	return c.confirmed(ctx, func() error {
		g := c.groups[id]
		if g == nil {
			return errNoGroup
		} else if !g.isEmpty() {
			return errNotEmpty
		}
		table, err := c.drained(ctx)
		if err != nil {
			return err
		}
		var keys [][]byte
		for key := range table.Scan(groupKey(offsetRecord, id)) {
			keys = append(keys, key)
		}
		for key := range pendingOf(table, id) {
			keys = append(keys, []byte(key))
		}
		c.bury(keys)
		c.remove(g)
		return nil
	})
}

// DeleteOffsets removes offsets of topics that no member reads, and sets Err for the others.
func (c *Coordinator) DeleteOffsets(ctx context.Context, id string, offsets []Offset) error {
	if id == "" {
		return errNoGroupID
	}
	return c.confirmed(ctx, func() error {
		g := c.groups[id]
		if g == nil {
			return errNoGroup
		}
		read, known := g.interest()
		if !known && g.listing().ProtocolType != consumerProtocol {
			return errNotEmpty
		}
		table, err := c.drained(ctx)
		if err != nil {
			return err
		}
		pending, doomed := pendingOf(table, id), map[string][]byte{}
		for i := range offsets {
			if o := &offsets[i]; o.Err == nil && (!known || read[o.Topic]) {
				o.Err = kerr.GroupSubscribedToTopic
			} else if o.Err == nil {
				if key := offsetKey(id, o); table.Get(key) != nil || pending[string(key)] {
					doomed[string(key)] = key
				}
			}
		}
		c.bury(slices.Collect(maps.Values(doomed)))
		return nil
	})
}

// sweep removes offsets that have expired or whose topics are deleted. A periodic one also removes empty groups that
// have none left. What fails is tried again by the next.
func (c *Coordinator) sweep(ctx context.Context, periodic bool) {
	deleted := c.deletedTopics(ctx)
	c.mu.Lock()
	ids := slices.Collect(maps.Keys(c.groups))
	c.mu.Unlock()
	for _, id := range ids {
		_, _ = c.locked(func() error {
			g := c.groups[id]
			if g == nil {
				return nil
			}
			if keys, unused := c.garbage(c.journal.Table(), g, deleted); len(keys) == 0 && (!unused || !periodic) {
				return nil
			}
			table, err := c.drained(ctx)
			if err != nil {
				return err
			}
			keys, unused := c.garbage(table, g, deleted)
			if c.bury(keys); unused && periodic {
				c.remove(g)
			}
			return nil
		})
	}
}

// deletedTopics returns the topics that have offsets and are certain to be gone.
func (c *Coordinator) deletedTopics(ctx context.Context) map[shadowindex.ID]bool {
	missing, topics := map[shadowindex.ID]bool{}, c.catalog.Topics()
	for key, value := range c.journal.Table().Scan([]byte{0, byte(offsetRecord)}) {
		if s, _ := decodeOffset(key, value); s.isOrphan(topics) {
			missing[s.PartitionID.Topic] = true
		}
	}
	if len(missing) == 0 || c.catalog.Refresh(ctx) != nil {
		return nil
	}
	topics = c.catalog.Topics()
	maps.DeleteFunc(missing, func(id shadowindex.ID, _ bool) bool { return topics.ByID[id] != nil })
	return missing
}

// garbage returns the keys of a group's offsets that should go, and whether the group should go with them.
func (c *Coordinator) garbage(table shadowindex.Table, g group, deleted map[shadowindex.ID]bool) (keys [][]byte, unused bool) {
	id, now := g.common().id, time.Now().UnixMilli()
	from, aging := g.retainsFrom()
	// However long a transform is idle or paused, it must not start again.
	aging = aging && !c.catalog.Topics().Transforms.Uses(id)
	read, known := g.interest()
	pending := pendingOf(table, id)
	unused = g.isEmpty() && g.common().weight == 0 && len(pending) == 0
	for key, s := range offsetsOf(table, id) {
		if s.expires == 0 {
			s.expires = max(from, s.committed) + OffsetsRetention.Milliseconds()
		}
		expired := aging && known && !read[s.Topic] && now >= s.expires
		if (expired || deleted[s.PartitionID.Topic]) && !pending[string(key)] {
			keys = append(keys, key)
		} else {
			unused = false
		}
	}
	return keys, unused
}
