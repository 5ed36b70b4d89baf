//go:build integration

package oracle

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Each holder sends every API. Its rights are on the cluster, or on the round's resources whose names start with "my".
var (
	// These do so at every version, since a refusal's form depends on it.
	holdersAtEveryVersion = []string{"nothing", "describe topic, describe group", "read group, delete group, write transactionalid"}

	holders = []string{
		"read topic", "write topic", "create topic", "delete topic", "alter topic", "describe topic", "describeconfigs topic", "alterconfigs topic",
		"read group", "delete group", "describe group", "describeconfigs group", "alterconfigs group",
		"write transactionalid", "describe transactionalid",
		"create cluster", "delete cluster", "alter cluster", "describe cluster", "clusteraction cluster", "describeconfigs cluster",
		"alterconfigs cluster", "idempotentwrite cluster",
		"create topic, describe topic", "create topic, describeconfigs topic", "create cluster, describe topic", "delete cluster, describe topic",
		"read group, describe topic", "read group, read topic", "describe group, read topic", "delete group, describe topic", "delete group, read topic",
		"write transactionalid, describe topic", "write transactionalid, write topic", "describe transactionalid, write topic",
		"write transactionalid, describe group, read topic", "write transactionalid, read group, describe topic", "write transactionalid, read group, read topic",
		"all cluster", "all topic, all group, all transactionalid",
		// Denying Describe takes away only that.
		"all topic, all group, all transactionalid, no describe topic, no describe group, no describe transactionalid",
		"all topic, all group, no describe topic", "all cluster, all topic, all group, no describe cluster, no describe topic",
		"all topic, no read topic, no describeconfigs topic, alter cluster, no clusteraction cluster",
	}
)

func rightsScripts() (scripts []script) {
	all := spans{}
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		all[key] = every
	}
	all[kmsg.Produce] = since(3)
	for _, rights := range slices.Concat(holdersAtEveryVersion, holders) {
		s := script{"with " + rights, nil, func(s *session) { holding(s, rights) }}
		if slices.Contains(holdersAtEveryVersion, rights) {
			s.over = all
		}
		scripts = append(scripts, s)
	}
	return append(scripts,
		script{"a pattern and rights", nil, subscribingToWhatIsVisible},
		script{"a right is taken away", everyVersionOf(kmsg.Fetch), losingARight},
		script{"write to some topic", nil, writingToSomeTopic},
		script{"internal topics and rights", nil, usingInternalTopics},
	)
}

// hold goes on as a new user, who has these ACLs.
func (s *session) hold(acls ...string) {
	s.ask("", alterUsers(nil, credential(s.name("u"), sha256)))
	if len(acls) > 0 {
		s.ask("", s.grant(acls...))
	}
	s.become(s.name("u"))
}

func holding(s *session, rights string) {
	e := estate{session: s, missing: topic{s.name("my-missing"), unknownID}}
	s.atNewest(e.build)
	var acls []string
	for right := range strings.SplitSeq(rights, ", ") {
		permission := "allow $u "
		if rest, denied := strings.CutPrefix(right, "no "); denied {
			permission, right = "deny $u ", rest
		}
		if strings.HasSuffix(right, "cluster") {
			acls = append(acls, permission+right)
		} else if right != "nothing" {
			acls = append(acls, permission+right+" $my*")
		}
	}
	s.hold(acls...)
	e.describeTopics()
	e.useRecords()
	e.useGroups()
	e.useOffsets()
	e.useTransactions()
	e.useConfigs()
	e.runCluster()
	e.changeTopics()
}

func subscribingToWhatIsVisible(s *session) {
	mine := s.newTopic("t-mine", 1)
	s.newTopic("t-hidden", 1)
	s.hold("allow $u read group $g", "allow $u describe topic $t-mine")
	c := s.newConsumer("g", "c")
	join := edited(c.join(), func(r *heartbeat) { r.SubscribedTopicRegex = new(s.name("t-.*")) })
	c.send("", join)
	// Kafka resolves the pattern in the background, and so in more epochs.
	described := askUntil(s, "", describeConsumers(c.group), func(r *kmsg.ConsumerGroupDescribeResponse) bool {
		c.send("", c.heartbeat())
		return first(r.Groups).ErrorCode != 0 || len(first(first(r.Groups).Members).Assignment.TopicPartitions) > 0
	})
	s.record("the assignment", join, first(first(described.Groups).Members).Assignment)
	s.ask("subscribe to a hidden topic as well", edited(c.heartbeat(), func(r *heartbeat) { r.SubscribedTopicNames = []string{mine.name, s.name("t-hidden")} }))
}

func losingARight(s *session) {
	t := s.newTopic("t", 1)
	s.hold("allow $u read topic $t")
	opened := ask[*kmsg.FetchResponse](s, "fetch", edited(fetch(from{t, 0, 0}), func(r *kmsg.FetchRequest) { r.SessionEpoch = 0 }))
	s.asAdmin(func() { s.ask("", deleteACLs(aclsOf(s.name("u")))) })
	if s.at(kmsg.Fetch, 7) {
		s.ask("fetch in the session", edited(fetch(), func(r *kmsg.FetchRequest) { r.SessionID, r.SessionEpoch = opened.SessionID, 1 }))
	}
	s.ask("fetch again", fetch(from{t, 0, 0}))
}

func usingInternalTopics(s *session) {
	s.hold("allow $u describe topic "+transactionTopic.name, "allow $u read group $g")
	for _, t := range []topic{offsetsTopic, transactionTopic} {
		s.with(kmsg.Produce, 12, func() { s.ask("produce to "+t.name, produce(t, 0, records("a"))) })
		s.with(kmsg.Fetch, 12, func() { s.ask("fetch "+t.name, fetch(from{t, 0, 0})) })
		s.ask("grow "+t.name, grow(t.name, 99))
		s.ask("create "+t.name, createTopics(topicSpec(t.name, 1, 1)))
		s.ask("delete "+t.name, deleteTopics(t))
	}
	s.ask("create the controller's log", createTopics(topicSpec("__cluster_metadata", 1, 1)))
	s.ask("find a share coordinator", findCoordinator(shareCoordinator, "a"))
	s.ask("find an unknown kind", findCoordinator(9, "a"))
}

// writingToSomeTopic is about what lets a producer be idempotent, with no right on the cluster.
func writingToSomeTopic(s *session) {
	s.hold()
	for _, acls := range [][]string{
		{"allow $u write topic $a"}, {"allow $u all topic $a*"}, {"allow $u write topic *"}, {"allow $u read topic *"}, {"allow $u write group *"},
		{"allow $u write topic $a 127.0.0.1"}, {"allow $u write topic $a 127.0.0.2"}, {"allow $u write topic $a 127.0.0.0/8"}, {"allow $u write topic * 127.0.0.0/8"},
		{"allow $u write topic $a", "deny $u write topic $a"}, {"allow $u write topic $a", "deny $u all topic $a*"},
		{"allow $u write topic $a", "deny $u write topic $a 127.0.0.0/8"}, {"allow $u write topic $a", "deny $u write topic * 127.0.0.0/8"},
		{"allow $u write topic $a*", "deny $u write topic $a"}, {"allow $u write topic $a*", "deny $u write topic $ab*"},
		{"allow $u write topic $ab*", "deny $u write topic $a*"}, {"allow $u write topic $a*", "deny $u write topic *"},
		{"allow $u write topic *", "deny $u write topic $a*"}, {"allow $u write topic *", "deny $u write topic h*"}, {"allow $u write topic *", "deny $u write topic **"},
		{"allow $u write topic $a", "deny $u idempotentwrite cluster"}, {"allow $u idempotentwrite cluster", "deny $u write topic *"},
	} {
		s.asAdmin(func() {
			s.ask("", deleteACLs(aclsOf(s.name("u"))))
			s.ask("", s.grant(acls...))
		})
		s.idempotentProducer(strings.ReplaceAll(strings.Join(acls, ", "), "$", ""))
	}
}
