package chaos

import (
	"fmt"
	"slices"
	"time"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/ledger"
	"shadowlog/integration/chaos/load"
)

const (
	replicationFactor = 3
	retryEvery        = 100 * time.Millisecond
)

// join may bring back the ID of a node that was decommissioned, a founder's too.
func join(s *strike) error {
	s.begin(s.node.Name)
	if err := s.node.Wipe(); err != nil {
		return err
	}
	s.cluster.SetMember(s.node, true)
	return s.node.Start()
}

func decommission(s *strike) error {
	s.begin(s.node.Name)
	s.node.Expect(history.Decommissioned)
	if err := s.cluster.Command(s.node, "decommission"); err != nil {
		return err
	}
	s.cluster.SetMember(s.node, false)
	return s.node.AwaitExit()
}

func drain(s *strike) error {
	s.begin(s.node.Name)
	if err := s.cluster.Command(s.node, "drain"); err != nil {
		return err
	}
	s.last()
	return s.cluster.Command(s.node, "resume")
}

// reassign tries to give some partition the nodes that choose picks, for the length of the fault. Other faults may
// well make that fail throughout.
func (s *strike) reassign(choose func(from []int32) []int32) (done bool) {
	topic := load.Topics[0]
	if n := s.random.IntN(2 * len(load.Topics)); n < len(load.Topics) {
		topic = load.Topics[n]
	}
	name, partition := topic.Name, s.random.Int32N(topic.Partitions)
	if s.ledger != nil && s.random.IntN(2) == 0 {
		name, partition = ledger.AnyPartition(s.random)
	}
	for deadline := time.Now().Add(s.Length); ; time.Sleep(retryEvery) {
		from, err := s.cluster.Replicas(name, partition)
		if err == nil && len(from) < replicationFactor {
			err = fmt.Errorf("%s/%d has only the replicas %v", name, partition, from)
		}
		if err == nil {
			to := choose(from)
			if err = s.cluster.HandOver(name, partition, to); err == nil {
				s.begin(fmt.Sprintf("%s/%d from %v to %v", name, partition, from, to))
				return true
			}
		}
		if time.Now().After(deadline) {
			s.skip(err.Error())
			return false
		}
	}
}

func handOver(s *strike) error {
	s.reassign(func(from []int32) (to []int32) {
		for _, n := range shuffled(s.random, s.members) {
			to = append(to, n.ID)
		}
		// With the same nodes, nothing would move.
		if !slices.ContainsFunc(to[:replicationFactor], func(id int32) bool { return !slices.Contains(from, id) }) {
			slices.Reverse(to)
		}
		return to[:replicationFactor]
	})
	return nil
}

// elect first prefers another leader for a partition. Otherwise there would seldom be anything to elect.
func elect(s *strike) error {
	if !s.reassign(func(from []int32) []int32 { return slices.Concat(from[1:replicationFactor], from[:1]) }) {
		return nil
	}
	for deadline := time.Now().Add(s.Length); time.Now().Before(deadline); time.Sleep(retryEvery) {
		if elected, _ := s.cluster.ElectLeaders(); elected > 0 { // other faults may make it fail
			s.say(fmt.Sprintf("  %d partitions got their preferred leader", elected))
		}
	}
	return nil
}
