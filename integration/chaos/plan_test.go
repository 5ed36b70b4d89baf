package chaos

import (
	"reflect"
	"slices"
	"testing"

	"shadowlog/integration/chaos/cluster"
)

func firstRounds(seed uint64, n int) (rounds []Round) {
	for round := range Plan(seed) {
		if rounds = append(rounds, round); len(rounds) == n {
			break
		}
	}
	return rounds
}

// checkRounds wants every kind, and no round that would break a promise which the product relies on.
func checkRounds(t *testing.T, rounds []Round) {
	t.Helper()
	seen, size := map[*Kind]bool{}, cluster.Founders
	for _, round := range rounds {
		for i, f := range round.Faults {
			if seen[f.Kind] = true; !(Round{Faults: round.Faults[:i]}).admits(f.Kind, size) {
				t.Fatalf("%s does not belong in %v with %d nodes", f.Kind, round.Faults, size)
			}
		}
		if size += round.growth(); len(round.Faults) == 0 || size < cluster.Founders || size > cluster.MaxNodes {
			t.Fatalf("%v leaves %d nodes", round.Faults, size)
		}
	}
	if missing := slices.DeleteFunc(slices.Clone(kinds), func(k *Kind) bool { return seen[k] }); len(missing) > 0 {
		t.Fatalf("there is no %v", missing)
	}
}

func TestTourHasEveryKind(t *testing.T) { checkRounds(t, Tour()) }

func TestHundredPlannedRoundsHaveEveryKind(t *testing.T) {
	for seed := range uint64(50) {
		checkRounds(t, firstRounds(seed, 100))
	}
}

func TestSeedFixesThePlan(t *testing.T) {
	if first := firstRounds(1, 20); !reflect.DeepEqual(first, firstRounds(1, 20)) || reflect.DeepEqual(first, firstRounds(2, 20)) {
		t.Fatal("the plan does not follow from the seed")
	}
}

func TestRoundNeverDamagesTwoNodesOrSharesOne(t *testing.T) {
	for _, pair := range [][2]*Kind{{Wipe, FlippedBit}, {CutFile, Decommission}, {PowerLoss, Pause}, {Kill, AllDisksFull}, {Join, BucketHangs}} {
		if (Round{Faults: []Fault{{Kind: pair[0]}}}).admits(pair[1], 4) {
			t.Errorf("%s may overlap %s", pair[1], pair[0])
		}
	}
}
