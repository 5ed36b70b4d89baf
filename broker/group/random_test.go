package group

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

var topicNames = []string{"a", "b", "c", "d"}

// crowd is consumers of both protocols that obey late, lose answers and die, while topics and coordinators change.
type crowd struct {
	*world
	*rand.Rand
	members []*erratic
	born    int
}

type erratic struct {
	*consumer
	// classic is set if the member speaks that protocol. It is cooperative.
	classic *classic
	// missed is set if the last answer was lost.
	rejoins, missed bool
}

func (m *erratic) owned() partitions { return ownedIn(&m.req) }

func (m *erratic) forget() {
	m.req.MemberEpoch, m.req.Topics, m.told, m.rejoins = 0, []kmsg.ConsumerGroupHeartbeatRequestTopic{}, nil, true
}

func (c *crowd) subscribe(m *erratic) {
	m.req.SubscribedTopicNames, m.req.SubscribedTopicRegex, m.rejoins = []string{}, new(""), true
	for _, name := range topicNames {
		if c.IntN(3) > 0 {
			m.req.SubscribedTopicNames = append(m.req.SubscribedTopicNames, name)
		}
	}
	if m.classic == nil && c.IntN(4) == 0 {
		m.req.SubscribedTopicRegex = new("[ab]")
	}
}

func (c *crowd) add(mayBeClassic bool) {
	c.born++
	m := &erratic{consumer: c.consumer(fmt.Sprint("m", c.born))}
	if mayBeClassic && c.IntN(3) == 0 {
		m.classic = c.classic("")
		m.classic.req.SessionTimeoutMillis = int32(ConsumerSessionTimeout.Milliseconds())
	} else if c.IntN(3) == 0 {
		m.req.InstanceID = new(m.req.MemberID)
	}
	if c.IntN(8) == 0 {
		m.req.ServerAssignor = new("range")
	}
	c.subscribe(m)
	c.members = append(c.members, m)
}

func (c *crowd) talk(m *erratic, loses bool) {
	if m.classic != nil {
		c.talkClassic(m, loses)
		return
	}
	beat, err := c.Beat(c.t.Context(), testClient, &m.req)
	if m.missed && errors.Is(err, kerr.FencedMemberEpoch) {
		m.forget()
	} else if c.is(err, nil); !loses {
		m.hear(beat)
	}
	m.missed = loses
}

func (c *crowd) talkClassic(m *erratic, loses bool) {
	if !m.rejoins {
		err := m.classic.heartbeat()
		if m.rejoins = errors.Is(err, kerr.RebalanceInProgress); !m.rejoins {
			c.is(err, nil)
		}
		return
	}
	// As a real one does, it acts on its last assignment before it joins again.
	if m.told != nil {
		m.obey()
	}
	s := kmsg.ConsumerMemberMetadata{Version: 3, Topics: m.req.SubscribedTopicNames}
	for _, t := range m.req.Topics {
		if topic := c.Topics().ByID[t.TopicID]; topic != nil {
			s.OwnedPartitions = append(s.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic.Name, Partitions: t.Partitions})
		}
	}
	m.classic.req.Protocols[0].Metadata = s.AppendTo(nil)
	if m.classic.join().isIn(); loses {
		return
	}
	var a kmsg.ConsumerMemberAssignment
	c.is(a.ReadFrom(m.classic.sync().gives(c.world, nil).Assignment), nil)
	m.told, m.rejoins = []kmsg.ConsumerGroupHeartbeatRequestTopic{}, false
	for _, t := range a.Topics {
		m.told = append(m.told, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: c.Topics().ByName[t.Topic].ID, Partitions: t.Partitions})
	}
}

// active is what a member may be reading: what it owns, and what it has been told that it may.
func (m *erratic) active() partitions {
	all := m.owned()
	maps.Copy(all, ownedIn(&kmsg.ConsumerGroupHeartbeatRequest{Topics: m.told}))
	return all
}

func (c *crowd) checkOwners() (owners map[shadowindex.PartitionID]int) {
	owners = map[shadowindex.PartitionID]int{}
	for i, m := range c.members {
		for p := range m.active() {
			if other, taken := owners[p]; taken && c.Topics().ByID[p.Topic] != nil {
				c.t.Fatalf("%v is owned by %s and %s", p, m.req.MemberID, c.members[other].req.MemberID)
			}
			owners[p] = i
		}
	}
	return owners
}

// step never removes the first member, which speaks KIP-848, so the group stays one of that kind.
func (c *crowd) step() {
	i := c.IntN(len(c.members))
	switch m, roll := c.members[i], c.IntN(100); {
	case roll < 50:
		c.talk(m, roll < 8)
		m.takeUp()
	case roll < 75 && m.told != nil:
		m.obey()
	case roll < 75:
	case roll < 82 && len(c.members) < 8:
		c.add(true)
	case roll < 86:
		c.subscribe(m)
	case roll < 90:
		name := topicNames[c.IntN(len(topicNames))]
		if t := c.Topics().ByName[name]; t == nil {
			c.setTopic(name, 1+c.IntN(8))
		} else {
			c.setTopic(name, c.IntN(2)*(len(t.Partitions)+1))
		}
	case roll < 93:
		c.failOver()
	case m.classic == nil && m.req.MemberEpoch > 0 && roll < 97:
		if m.req.InstanceID != nil {
			m.leave(awayEpoch)
			m.req.MemberID += "'"
		}
		m.forget()
	case i > 0:
		if m.classic == nil && m.req.MemberEpoch > 0 && roll%2 == 0 {
			m.leave(leaveEpoch)
		}
		c.members = slices.Delete(c.members, i, i+1)
	}
}

// takeUp starts on new partitions at once. A member is slow only to give them up.
func (m *erratic) takeUp() {
	active := m.active()
	m.req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, t := range active.byTopic() {
		m.req.Topics = append(m.req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
	}
}

// calm outlasts the sessions of the dead.
func (c *crowd) calm() {
	for range (ConsumerSessionTimeout + patience) / (3 * time.Second) {
		for _, m := range c.members {
			if c.talk(m, false); m.told != nil {
				m.obey()
			}
			c.checkOwners()
		}
		pass(3 * time.Second)
	}
	c.shows("consumer Stable", c.listed())
	owners := c.checkOwners()
	for name, t := range c.Topics().ByName {
		reads := func(m *erratic) bool {
			return slices.Contains(m.req.SubscribedTopicNames, name) || *m.req.SubscribedTopicRegex != "" && name <= "b"
		}
		for number := range int32(len(t.Partitions)) {
			owner, owned := owners[shadowindex.PartitionID{Topic: t.ID, Number: number}]
			if owned != slices.ContainsFunc(c.members, reads) || owned && !reads(c.members[owner]) {
				c.t.Fatalf("%s-%d: owned is %v, by member %d", name, number, owned, owner)
			}
		}
	}
}

func TestNoPartitionEverHasTwoOwnersAndEveryGroupConverges(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(_ *testing.T, w *world) {
				c := &crowd{world: w, Rand: rand.New(rand.NewPCG(seed, 0))}
				c.add(false)
				c.talk(c.members[0], false)
				c.members[0].takeUp()
				for range 3 {
					for range 200 {
						c.step()
						c.checkOwners()
					}
					c.calm()
				}
			})
		})
	}
}

func randomSubscribers(r *rand.Rand, alike bool) (subscribers []subscriber, total int) {
	subscribers = make([]subscriber, 1+r.IntN(12))
	for i := range 1 + r.IntN(6) {
		t := &directory.Topic{Topic: &shadowindex.Topic{ID: shadowindex.ID{byte(i)}, Name: fmt.Sprint(i), Partitions: make([]shadowindex.Placement, 1+r.IntN(20))}}
		total += len(t.Partitions)
		for j := range subscribers {
			if alike || j == 0 || r.IntN(2) == 0 {
				subscribers[j].topics = append(subscribers[j].topics, t)
			}
		}
	}
	return subscribers, total
}

// reassign returns how many partitions have changed hands.
func reassign(t *testing.T, subscribers []subscriber, total int) (moved int) {
	t.Helper()
	targets, all := assignUniformly(subscribers), partitions{}
	for i, target := range targets {
		for p := range target {
			for j, other := range subscribers {
				reads := slices.ContainsFunc(other.topics, func(t *directory.Topic) bool { return t.ID == p.Topic })
				if i == j && !reads || reads && len(targets[j])+1 < len(target) || all.has(p) {
					t.Fatalf("subscriber %d should not have %v, given subscriber %d: %v", i, p, j, targets)
				}
			}
			if all[p] = 0; !subscribers[i].target.has(p) {
				moved++
			}
		}
		subscribers[i].target = target
	}
	if len(all) != total {
		t.Fatalf("%d of %d partitions are assigned", len(all), total)
	}
	return moved
}

func TestTheUniformAssignorIsEvenAndMovesNoMoreThanItMust(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			alike := seed%2 == 0
			subscribers, total := randomSubscribers(rand.New(rand.NewPCG(seed, 0)), alike)
			reassign(t, subscribers, total)
			if moved := reassign(t, subscribers, total); moved > 0 {
				t.Errorf("%d partitions moved for no reason", moved)
			}
			subscribers = append(subscribers, subscriber{topics: subscribers[0].topics})
			if moved := reassign(t, subscribers, total); alike && moved != total/len(subscribers) {
				t.Errorf("%d of %d partitions moved for member number %d", moved, total, len(subscribers))
			}
			freed := len(subscribers[0].target)
			if moved := reassign(t, subscribers[1:], total); alike && moved != freed {
				t.Errorf("%d partitions moved when %d were freed", moved, freed)
			}
		})
	}
}

// The assignor runs under the coordinator's lock. Its hardest case is many new members with unlike subscriptions.
func BenchmarkUniformAssignorAsAGroupGrowsFrom20To1000(b *testing.B) {
	for name, reads := range map[string]func(member, topic int) bool{
		"alike":       func(int, int) bool { return true },
		"disjoint":    func(member, topic int) bool { return member%20 == topic%20 },
		"overlapping": func(member, topic int) bool { return (topic+member*7)%200 < 15 },
	} {
		b.Run(name, func(b *testing.B) {
			subscribers := make([]subscriber, 1000)
			for i := range 200 {
				t := &directory.Topic{Topic: &shadowindex.Topic{ID: shadowindex.ID{byte(i)}, Name: fmt.Sprint(i), Partitions: make([]shadowindex.Placement, 1+i*37%500)}}
				for j := range subscribers {
					if reads(j, i) {
						subscribers[j].topics = append(subscribers[j].topics, t)
					}
				}
			}
			for i, target := range assignUniformly(subscribers[:20]) {
				subscribers[i].target = target
			}
			for b.Loop() {
				assignUniformly(subscribers)
			}
		})
	}
}
