package chaos

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"shadowlog/integration/chaos/cluster"
)

// Fault is one that is planned. It begins After the start of its round, and is undone when it has lasted its Length.
type Fault struct {
	Kind          *Kind
	After, Length time.Duration
}

// Round is faults that overlap, and then a Rest.
type Round struct {
	Faults []Fault
	Rest   time.Duration
}

// A round has a node for each fault, even in the smallest cluster.
const maxOverlap = cluster.Founders

// admits reports whether a fault can be added to the round, in a cluster of this size.
func (r Round) admits(k *Kind, size int) bool {
	if len(r.Faults) == maxOverlap || size+k.grows < max(cluster.Founders, k.leastNodes) || size+k.grows > cluster.MaxNodes {
		return false
	}
	return !slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Kind == k || f.Kind.clashes(k) || k.clashes(f.Kind) })
}

func (r Round) growth() (nodes int) {
	for _, f := range r.Faults {
		nodes += f.Kind.grows
	}
	return nodes
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
}

// Plan is rounds without end. It deals from a shuffled deck, so that no kind stays away for long.
func Plan(seed uint64) iter.Seq[Round] {
	return func(yield func(Round) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		var deck []*Kind
		for size := cluster.Founders; ; {
			round := Round{Rest: between(random, 0, 4*time.Second)}
			playable := func(k *Kind) bool { return round.admits(k, size) }
			if !slices.ContainsFunc(deck, playable) {
				deck = newDeck(random)
			}
			for range 1 + random.IntN(maxOverlap) {
				i := slices.IndexFunc(deck, playable)
				if i < 0 {
					break
				}
				f := Fault{Kind: deck[i], Length: between(random, 200*time.Millisecond, 4*time.Second)}
				if random.IntN(6) == 0 { // long enough for a node to be replaced
					f.Length += 5 * time.Second
				}
				if len(round.Faults) > 0 {
					f.After = between(random, 0, round.Faults[0].Length)
				}
				round.Faults, deck = append(round.Faults, f), slices.Delete(deck, i, i+1)
			}
			if size += round.growth(); !yield(round) {
				return
			}
		}
	}
}

func newDeck(random *rand.Rand) (deck []*Kind) {
	for _, k := range kinds {
		deck = append(deck, slices.Repeat([]*Kind{k}, k.cards)...)
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// Tour has every kind of fault once, in few rounds.
func Tour() []Round {
	var rounds []Round
	for _, together := range [][]*Kind{
		{Election, BucketErrors, Kill},
		{FlippedBit, OneWayPartition, KillReplica},
		{PowerLoss, BucketHangs},
		{Join, Pause},
		{HandOver, BucketLostReplies, Terminate},
		{CutFile, FullDisk, ResetPartition},
		{Drain, StalledDisk},
		{AllDisksFull},
		{PowerLossTearing},
		{Decommission, BlackHolePartition},
		{DamagedIdentity},
		{Wipe},
	} {
		round := Round{Rest: 300 * time.Millisecond}
		for i, k := range together {
			round.Faults = append(round.Faults, Fault{k, time.Duration(i) * 100 * time.Millisecond, 1500 * time.Millisecond})
		}
		rounds = append(rounds, round)
	}
	return rounds
}
