package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"shadowlog/integration/chaos/cluster"
)

// strike is a fault under way.
type strike struct {
	*run
	Fault
	random *rand.Rand
	// No other fault of the round has this node.
	node *cluster.Node
	// members are those at the start of the round, and changing is the node that joins or leaves in it, if any.
	members  []*cluster.Node
	changing *cluster.Node
}

// begin prints the fault and counts it.
func (s *strike) begin(what string) {
	s.say(fmt.Sprintf("%s (%s): %s", s.Kind, s.Length, what))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.injected[s.Kind]++
}

// skip prints why a fault could not be injected. It does not count.
func (s *strike) skip(why string) { s.say(fmt.Sprintf("  no %s: %s", s.Kind, why)) }

func (s *strike) last() { time.Sleep(s.Length) }

func shuffled(random *rand.Rand, nodes []*cluster.Node) []*cluster.Node {
	nodes = slices.Clone(nodes)
	random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

func without(nodes []*cluster.Node, these ...*cluster.Node) []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *cluster.Node) bool { return slices.Contains(these, n) })
}

// aim gives each fault its node.
func (r *run) aim(round Round, random *rand.Rand) (strikes []*strike, err error) {
	members := r.cluster.Members()
	free := shuffled(random, members)
	var damaged, changing *cluster.Node
	if slices.ContainsFunc(round.Faults, func(f Fault) bool { return f.Kind.traits&destroys != 0 }) {
		if damaged, err = r.nextCasualty(free[0]); err != nil {
			return nil, err
		}
		free = without(free, damaged)
	}
	for _, f := range round.Faults {
		s := &strike{run: r, Fault: f, random: rand.New(rand.NewPCG(random.Uint64(), 0)), members: members}
		switch {
		case f.Kind.traits&destroys != 0:
			s.node = damaged
		case f.Kind.grows > 0:
			s.node = shuffled(random, r.cluster.Spares())[0]
		default:
			s.node, free = free[0], free[1:]
		}
		if f.Kind.grows != 0 {
			changing = s.node
		}
		strikes = append(strikes, s)
	}
	for _, s := range strikes {
		s.changing = changing
	}
	return strikes, nil
}

func (r *run) play(round Round, random *rand.Rand) error {
	strikes, err := r.aim(round, random)
	if err != nil {
		return err
	}
	errs := make([]error, len(strikes))
	var striking sync.WaitGroup
	for i, s := range strikes {
		striking.Go(func() {
			time.Sleep(s.After)
			errs[i] = s.Kind.inject(s)
		})
	}
	striking.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	// A node may rightly fail if its disk fills, or SIGTERM comes, while it is starting.
	if err := r.cluster.AwaitReady(append(r.cluster.Members(), r.cluster.Replica)...); err != nil {
		return err
	}
	time.Sleep(round.Rest)
	return nil
}
