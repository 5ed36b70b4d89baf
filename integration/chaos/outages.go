package chaos

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"shadowlog/integration/chaos/bucket"
	"shadowlog/integration/chaos/cluster"
	"shadowlog/integration/chaos/disk"
	"shadowlog/integration/chaos/network"
)

func kill(s *strike) error {
	again := s.random.IntN(4) == 0
	if again {
		s.begin(s.node.Name + ", and again as it recovers")
	} else {
		s.begin(s.node.Name)
	}
	cluster.Kill(s.node)
	s.last()
	if again {
		if err := s.node.Start(); err != nil {
			return err
		}
		time.Sleep(between(s.random, 0, 300*time.Millisecond))
		cluster.Kill(s.node)
	}
	return s.node.Start()
}

func killReplica(s *strike) error {
	s.node = s.cluster.Replica
	return kill(s)
}

func terminate(s *strike) error {
	s.begin(s.node.Name)
	err := s.node.Terminate()
	s.last()
	return errors.Join(err, s.node.Start())
}

func pause(s *strike) error {
	s.begin(s.node.Name)
	s.node.Signal(syscall.SIGSTOP)
	s.last()
	s.node.Signal(syscall.SIGCONT)
	return nil
}

func links(from, to []*cluster.Node) (all []network.Link) {
	for _, a := range from {
		for _, b := range to {
			all = append(all, network.Link{From: a.RPC, To: b.RPC})
		}
	}
	return all
}

// sides picks whom to part: one node or two from all others, or two nodes that the others can still reach.
// A node that joins or leaves in this round is often the one.
func (s *strike) sides() (few, rest []*cluster.Node) {
	nodes := shuffled(s.random, s.members)
	if s.changing != nil && s.random.IntN(2) == 0 {
		nodes = slices.Insert(without(nodes, s.changing), 0, s.changing)
	}
	switch s.random.IntN(4) {
	case 0:
		return nodes[:1], nodes[1:2]
	case 1:
		few = nodes[:2]
	default:
		few = nodes[:1]
	}
	return few, without(s.cluster.Nodes, few...)
}

func partition(how network.Break) func(*strike) error {
	return func(s *strike) error {
		few, rest := s.sides()
		if s.random.IntN(8) == 0 {
			few, rest = s.cluster.Nodes, s.cluster.Nodes
			s.begin("every node alone")
		} else {
			s.begin(fmt.Sprintf("%s from %s", few, rest))
		}
		defer s.cluster.Network.Cut(how, slices.Concat(links(few, rest), links(rest, few))...)()
		s.last()
		return nil
	}
}

func partitionOneWay(s *strike) error {
	from, to := s.sides()
	if s.random.IntN(2) == 0 {
		from, to = to, from
	}
	s.begin(fmt.Sprintf("nothing gets from %s to %s", from, to))
	defer s.cluster.Network.Cut(network.BlackHole, links(from, to)...)()
	s.last()
	return nil
}

func failBucket(how bucket.Outage) func(*strike) error {
	return func(s *strike) error {
		s.begin("every request")
		defer s.cluster.Bucket.Fail(how)()
		s.last()
		return nil
	}
}

func (s *strike) holdSwitch(which disk.Switch, nodes ...*cluster.Node) (err error) {
	s.begin(fmt.Sprint(nodes))
	for _, n := range nodes {
		err = errors.Join(err, n.Journal.Set(which, true))
	}
	s.last()
	for _, n := range nodes {
		err = errors.Join(err, n.Journal.Set(which, false))
	}
	return err
}

func switchDisk(which disk.Switch) func(*strike) error {
	return func(s *strike) error { return s.holdSwitch(which, s.node) }
}

func fillAllDisks(s *strike) error { return s.holdSwitch(disk.Full, s.members...) }

func dropPower(s *strike) error {
	return s.losePower(func(n *cluster.Node) (disk.Loss, error) { return n.Journal.DropUnsynced(n.DataDir) })
}

func tearPower(s *strike) error {
	return s.losePower(func(n *cluster.Node) (disk.Loss, error) { return n.Journal.TearUnsynced(n.DataDir, s.random) })
}

// losePower first stalls the disks one by one. A sync is so short that a bare kill would seldom find one under way.
func (s *strike) losePower(lose func(*cluster.Node) (disk.Loss, error)) error {
	s.begin("every node, and the read replica")
	nodes := append(shuffled(s.random, s.members), s.cluster.Replica)
	var err error
	for _, n := range nodes {
		err = errors.Join(err, n.Journal.Set(disk.Stalled, true))
		time.Sleep(between(s.random, 0, 20*time.Millisecond))
	}
	time.Sleep(s.Length / 5)
	cluster.Kill(nodes...)
	var total disk.Loss
	for _, n := range nodes {
		loss, failed := lose(n)
		total = disk.Loss{Dropped: total.Dropped + loss.Dropped, Torn: total.Torn + loss.Torn, Names: total.Names + loss.Names}
		err = errors.Join(err, failed)
	}
	s.say(fmt.Sprintf("  %d writes were dropped, %d torn, and %d changes of names undone", total.Dropped, total.Torn, total.Names))
	time.Sleep(s.Length / 5)
	for _, n := range nodes {
		err = errors.Join(err, n.Start())
		time.Sleep(between(s.random, 0, s.Length/5))
	}
	return err
}
