package chaos

import (
	"fmt"
	"slices"
	"time"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
)

const replicationFactor = 3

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

// persist tries a request for the length of the fault. Other faults may well make it fail throughout.
func (s *strike) persist(request func() (what string, _ error)) error {
	for deadline := time.Now().Add(s.Length); ; time.Sleep(200 * time.Millisecond) {
		what, err := request()
		if err == nil {
			s.begin(what)
			return nil
		}
		if time.Now().After(deadline) {
			s.skip(err.Error())
			return nil
		}
	}
}

func handOver(s *strike) error {
	return s.persist(func() (string, error) {
		topic := load.Topics[0]
		if s.random.IntN(4) == 0 {
			topic = load.Topics[1]
		}
		partition := s.random.Int32N(topic.Partitions)
		from, err := s.cluster.Replicas(topic.Name, partition)
		if err != nil {
			return "", err
		}
		var to []int32
		for _, n := range shuffled(s.random, s.members) {
			to = append(to, n.ID)
		}
		// With the same nodes, nothing would move.
		if !slices.ContainsFunc(to[:replicationFactor], func(id int32) bool { return !slices.Contains(from, id) }) {
			slices.Reverse(to)
		}
		to = to[:replicationFactor]
		return fmt.Sprintf("%s/%d from %v to %v", topic.Name, partition, from, to), s.cluster.HandOver(topic.Name, partition, to)
	})
}

func elect(s *strike) error {
	return s.persist(func() (string, error) {
		elected, err := s.cluster.ElectLeaders()
		return fmt.Sprintf("%d partitions got their preferred leader", elected), err
	})
}
