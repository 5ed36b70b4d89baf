package cluster

import (
	"sync"

	"shadowlog/shadowindex"
)

// View is a state that is never changed, so it is read without a lock.
type View struct {
	State
	byShard func() map[shadowindex.ChainID][]Placed
}

// Placed is a partition and where it is.
type Placed struct {
	ID shadowindex.PartitionID
	shadowindex.Placement
}

// NewView takes over a state.
func NewView(s State) *View {
	return &View{s, sync.OnceValue(func() map[shadowindex.ChainID][]Placed {
		byShard := map[shadowindex.ChainID][]Placed{}
		for id, p := range s.Placements() {
			if byShard[p.Shard] = append(byShard[p.Shard], Placed{id, p}); p.From != 0 {
				byShard[p.From] = append(byShard[p.From], Placed{id, p})
			}
		}
		return byShard
	})}
}

// Placed lists the partitions that a shard holds, or must keep for the shard that has taken them over.
func (v *View) Placed(shard shadowindex.ChainID) []Placed { return v.byShard()[shard] }
