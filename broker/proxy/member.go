package proxy

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/internal/browse"
	"shadowlog/shadowindex"
)

const (
	maxPartitions = 10_000
	maxPattern    = 1024

	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	// discoveryInterval is how soon a member hears of new topics and partitions.
	discoveryInterval = 5 * time.Second
	leaveTimeout      = 3 * time.Second
)

// member is an instance's place in its group. Its client joins, assigns and heartbeats, and never fetches.
type member struct {
	subscription
	pattern *regexp.Regexp
	client  browse.Client
	hangUp  context.CancelFunc
	// failure is why it last failed to join, until it is reported or has joined.
	failure atomic.Pointer[error]
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (m *member) OnGroupManageError(err error) { m.failure.Store(&err) }

// check returns an error that joining again is not likely to mend.
func (m *member) check() error {
	m.client.PollFetches(nil) //nolint:staticcheck // with no context it only empties its queue of errors
	if err := m.failure.Swap(nil); err != nil && !mayPass(*err) {
		return *err
	}
	return nil
}

type subscription struct {
	Topics  []string `json:"topics"`
	Pattern *string  `json:"topic_pattern"`
}

type topicList struct {
	Topics []string `json:"topics"`
}

type partitionList struct {
	Partitions []partitionName `json:"partitions"`
}

type partitionName struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`
}

var errExclusive = fail(codeIllegalState, "Subscription to topics, partitions and pattern are mutually exclusive")

// compile returns nil for a list of topics. As in Kafka, a pattern must match a whole name.
func (s *subscription) compile() (*regexp.Regexp, error) {
	switch {
	case s == nil || s.Topics == nil && s.Pattern == nil:
		return nil, invalid("the body needs topics or topic_pattern")
	case s.Pattern == nil:
		return nil, nil
	case len(s.Topics) > 0:
		return nil, errExclusive
	case len(*s.Pattern) > maxPattern:
		return nil, invalid("topic_pattern has more than %d bytes", maxPattern)
	}
	// By itself first, or "a)|(b" would get out of the brackets.
	_, err := regexp.Compile(*s.Pattern)
	whole, wrapped := regexp.Compile("^(?:" + *s.Pattern + ")$")
	if err = cmp.Or(err, wrapped); err != nil {
		return nil, invalid("topic_pattern: %v", err)
	}
	return whole, nil
}

// topics lists what the member subscribes to.
func (m *member) topics(r *request) []string {
	if m.pattern == nil {
		return m.Topics
	}
	return r.visibleTopics(func(t *directory.Topic) bool { return !shadowindex.IsInternal(t.ID) && m.pattern.MatchString(t.Name) })
}

func (in *instance) subscribe(r *request) error {
	asked, err := readInput[subscription](r)
	if err != nil {
		return err
	}
	m := &member{}
	if m.pattern, err = asked.compile(); err != nil {
		return err
	}
	m.subscription = subscription{slices.Compact(slices.Sorted(slices.Values(asked.Topics))), asked.Pattern}
	partitions := 0
	for _, name := range m.topics(r) {
		if err := r.need(access.Read, access.Topic(name)); err != nil {
			return err
		}
		if name == "" || len(name) > maxName {
			return invalid("%.40q cannot be a topic's name", name)
		}
		// A topic may be made later.
		if partitions++; r.Directory.Topics().ByName[name] != nil {
			partitions += partitionCount(r.Directory.Topics().ByName[name]) - 1
		}
	}
	switch old := in.member; {
	case partitions > maxPartitions:
		return invalid("the topics have %d partitions, and an instance takes %d", partitions, maxPartitions)
	case old == nil && len(in.assigned()) > 0:
		return errExclusive
	case old != nil && slices.Equal(old.Topics, m.Topics) && (old.Pattern == nil) == (m.Pattern == nil) && (m.Pattern == nil || *old.Pattern == *m.Pattern):
		return r.noContent()
	}
	if in.release(r); m.pattern != nil || len(m.Topics) > 0 {
		if err := in.join(r, m); err != nil {
			return err
		}
	}
	return r.noContent()
}

func (in *instance) join(r *request, m *member) (err error) {
	ctx, hangUp := context.WithCancel(r.proxy.life)
	opts := []kgo.Opt{
		kgo.WithHooks(m), kgo.MetadataMaxAge(discoveryInterval),
		kgo.ConsumerGroup(in.group), kgo.DisableAutoCommit(), kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval),
		// Each Kafka client offers one of these unless told otherwise.
		kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.CooperativeStickyBalancer(), kgo.StickyBalancer()),
		// With no offsets the client fetches nothing.
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			m.failure.Store(nil)
			in.move(added, true)
		}),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
			in.mu.Lock()
			defer in.mu.Unlock()
			in.commitByItself(ctx, client, client)
			in.moveLocked(revoked, false)
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { in.move(lost, false) }),
	}
	if m.pattern != nil {
		opts = append(opts, kgo.ConsumeRegex(), kgo.ConsumeTopics(m.pattern.String()))
	} else {
		opts = append(opts, kgo.ConsumeTopics(m.Topics...))
	}
	if m.client, err = newClient(ctx, r.proxy.opts.Tunnel, r.Caller, opts...); err != nil {
		hangUp()
		return err
	}
	m.hangUp, in.member = hangUp, m
	return nil
}

// move adds partitions to the instance, or takes them away.
func (in *instance) move(partitions map[string][]int32, add bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.moveLocked(partitions, add)
}

func (in *instance) moveLocked(partitions map[string][]int32, add bool) {
	for topic, numbers := range partitions {
		for _, number := range numbers {
			if key := (browse.Key{Topic: topic, Partition: number}); !add {
				delete(in.cursors, key)
			} else if in.cursors[key] == nil {
				in.cursors[key] = newCursor()
			}
		}
	}
	in.changed.Fire()
}

// release gives up every partition, after an automatic commit.
func (in *instance) release(r *request) {
	in.mu.Lock()
	in.commitByItself(r.ctx, r.client.Client, in.memberClient())
	clear(in.cursors)
	in.mu.Unlock()
	in.leave()
}

// leave ends the membership, if there is one. Its callbacks take mu.
func (in *instance) leave() {
	if m := in.member; m != nil {
		ctx, cancel := context.WithTimeout(m.client.Context(), leaveTimeout)
		defer cancel()
		_ = m.client.LeaveGroupContext(ctx) // or else its session runs out
		m.hangUp()
		m.client.Close()
		in.member = nil
		in.mu.Lock()
		defer in.mu.Unlock()
		clear(in.cursors)
	}
}

func (in *instance) memberClient() *kgo.Client {
	if in.member == nil {
		return nil
	}
	return in.member.client.Client
}

func (in *instance) showSubscription(r *request) error {
	list := topicList{[]string{}}
	if in.member != nil {
		list.Topics = append(list.Topics, in.member.topics(r)...)
	}
	return reply(r, list)
}

func (in *instance) unsubscribe(r *request) error {
	in.release(r)
	return r.noContent()
}

// checked returns a partition that exists, in a topic on which the caller has a right.
func (r *request) checked(p partitionName, op access.Operation) (key browse.Key, _ error) {
	if p.Topic == "" || p.Partition == nil {
		return key, invalid("each entry needs a topic and a partition")
	}
	t, err := r.topic(p.Topic, op)
	if err == nil {
		_, err = placeIn(t, *p.Partition)
	}
	return browse.Key{Topic: p.Topic, Partition: *p.Partition}, err
}

// readPartitions reads a body that lists partitions.
func (r *request) readPartitions(op access.Operation) ([]browse.Key, error) {
	list, err := readInput[partitionList](r)
	if err != nil {
		return nil, err
	} else if list == nil || list.Partitions == nil {
		return nil, invalid("the body needs partitions")
	}
	keys := make([]browse.Key, len(list.Partitions))
	for i, p := range list.Partitions {
		if keys[i], err = r.checked(p, op); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(keys, compareKeys)
	return slices.Compact(keys), nil
}

func compareKeys(a, b browse.Key) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func (in *instance) assign(r *request) error {
	keys, err := r.readPartitions(access.Read)
	if err != nil {
		return err
	} else if in.member != nil {
		return errExclusive
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.commitByItself(r.ctx, r.client.Client, nil)
	old := in.cursors
	in.cursors = map[browse.Key]*cursor{}
	for _, key := range keys {
		in.cursors[key] = cmp.Or(old[key], newCursor())
	}
	return r.noContent()
}

func (in *instance) assigned() []browse.Key {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.SortedFunc(maps.Keys(in.cursors), compareKeys)
}

func (in *instance) showAssignment(r *request) error {
	list := partitionList{[]partitionName{}}
	for _, key := range in.assigned() {
		list.Partitions = append(list.Partitions, partitionName{key.Topic, &key.Partition})
	}
	return reply(r, list)
}
