package raftgroup

import "slices"

type stepKind uint8

const (
	wait stepKind = iota
	done
	yield // the leadership
	// The rest change the configuration.
	add
	promote
	demote
	remove
)

type step struct {
	kind   stepKind
	member Member
}

func ready(s MemberStatus) bool { return s.InSync && s.Live }

func countVoters(members []MemberStatus) (n int) {
	for _, s := range members {
		if s.Voter {
			n++
		}
	}
	return n
}

// memberOn finds a node's member. It has two while a wiped one is replaced, and then the one that answers counts.
func memberOn(members []MemberStatus, node int32) (_ Member, ok bool) {
	var best MemberStatus
	for _, s := range members {
		if s.Node == node && (!ok || s.Live || !best.Live && s.Voter) {
			best, ok = s, true
		}
	}
	return best.Member, ok
}

// plan chooses the leader's next step from members towards want.
func plan(self Member, members []MemberStatus, want []Want) step {
	// votes has the wanted members, and whether each should vote.
	votes := map[Member]bool{}
	var missing []Member
	complete, votersComplete := true, true
	for _, w := range want {
		member, known := Member{Node: w.Node, Replica: w.Replica}, true
		if w.Replica == 0 {
			member, known = memberOn(members, w.Node)
		}
		if !known {
			complete, votersComplete = false, votersComplete && !w.Voter
			continue
		}
		votes[member] = w.Voter
		if !slices.ContainsFunc(members, func(s MemberStatus) bool { return s.Member == member }) {
			missing = append(missing, member)
		}
	}
	for _, s := range members {
		if _, wanted := votes[s.Member]; !wanted && !s.Voter {
			return step{remove, s.Member}
		}
	}
	if len(missing) > 0 {
		return step{add, missing[0]}
	}
	for _, s := range members {
		if votes[s.Member] && !s.Voter {
			if ready(s) {
				return step{promote, s.Member}
			}
			votersComplete = false
		}
	}
	if !votersComplete {
		return step{kind: wait}
	}
	next := planDeparture(self, members, votes)
	if next.kind == done && !complete {
		next.kind = wait
	}
	return next
}

// planDeparture takes the vote from one member that should not have it.
func planDeparture(self Member, members []MemberStatus, votes map[Member]bool) step {
	var staying, leaving []MemberStatus
	for _, s := range members {
		if votes[s.Member] {
			staying = append(staying, s)
		} else if s.Voter {
			leaving = append(leaving, s)
		}
	}
	if len(leaving) == 0 {
		return step{kind: done}
	}
	sound := slices.DeleteFunc(slices.Clone(staying), func(s MemberStatus) bool { return !ready(s) })
	if len(sound) <= len(staying)/2 {
		return step{kind: wait}
	}
	// Those that lag go first, so that every configuration on the way has a sound majority too.
	others := slices.DeleteFunc(leaving, func(s MemberStatus) bool { return s.Member == self })
	if len(others) == 0 {
		return step{yield, sound[0].Member}
	}
	next := others[max(0, slices.IndexFunc(others, func(s MemberStatus) bool { return !ready(s) }))].Member
	if _, wanted := votes[next]; wanted {
		return step{demote, next}
	}
	return step{remove, next}
}
