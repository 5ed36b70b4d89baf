package host

import (
	"sync"

	"shadowlog/shadowindex"
)

// The index of the hot tier takes 40 bytes a batch. Past this many, archived ones go however small the log is.
const maxHotBatches = 2 << 20

// hotTier shares --hot-size between the shards. A busy shard may use what the others do not.
type hotTier struct {
	limit int64

	mu     sync.Mutex
	shards map[shadowindex.ChainID]hotUse
	total  hotUse
}

type hotUse struct{ bytes, batches int64 }

// excess notes a shard's use, and reports whether the node is over a limit and the shard over its share of it.
func (h *hotTier) excess(id shadowindex.ChainID, use hotUse) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.note(id, use)
	count := int64(len(h.shards))
	return h.total.bytes > h.limit && use.bytes*count > h.limit || h.total.batches > maxHotBatches && use.batches*count > maxHotBatches
}

func (h *hotTier) forget(id shadowindex.ChainID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.note(id, hotUse{})
	delete(h.shards, id)
}

func (h *hotTier) note(id shadowindex.ChainID, use hotUse) {
	if h.shards == nil {
		h.shards = map[shadowindex.ChainID]hotUse{}
	}
	was := h.shards[id]
	h.shards[id], h.total = use, hotUse{h.total.bytes + use.bytes - was.bytes, h.total.batches + use.batches - was.batches}
}
