package group

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// compile returns an expression that must match a whole name.
func compile(regex string) (*regexp.Regexp, error) {
	if len(regex) > maxRegexLength {
		return nil, refuse(kerr.InvalidRegularExpression, fmt.Sprintf("it is longer than %d bytes", maxRegexLength))
	}
	tree, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return nil, refuse(kerr.InvalidRegularExpression, err.Error())
	}
	if expandedSize(tree) > maxRegexSize {
		return nil, refuse(kerr.InvalidRegularExpression, fmt.Sprintf("it has more than %d terms once its repeats are written out", maxRegexSize))
	}
	// The text itself could end inside \Q, and swallow the bracket.
	re, err := regexp.Compile(`^(?:` + tree.String() + `)$`)
	if err != nil {
		return nil, refuse(kerr.InvalidRegularExpression, err.Error())
	}
	return re, nil
}

func expandedSize(tree *syntax.Regexp) int {
	size := max(1, len(tree.Rune))
	for _, sub := range tree.Sub {
		size += expandedSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(1, tree.Min, tree.Max)
	}
	return size
}

// match finds the topics of each member's regular expression.
func (g *consumerGroup) match(topics *directory.Topics) {
	if topics != g.seen {
		g.matches = nil
	}
	g.seen, g.matches, g.targeted = topics, g.matchesIn(topics, g.matches), map[shadowindex.ID]bool{}
	for _, m := range g.members {
		if topics.Guarded() && m.regex != "" {
			for p := range m.target {
				g.targeted[p.Topic] = true
			}
		}
	}
}

// visibleMatches leaves out the topics that a member may not describe. Until it is known who the member is, it keeps
// to those that the group has been given.
func (g *consumerGroup) visibleMatches(m *consumerMember) []string {
	if !g.seen.Guarded() {
		return g.matches[m.regex]
	}
	return slices.DeleteFunc(slices.Clone(g.matches[m.regex]), func(name string) bool {
		if m.client.Caller == (access.Caller{}) {
			return !g.targeted[g.seen.ByName[name].ID]
		}
		return !g.seen.Allows(m.client.Caller, access.Describe, access.Topic(name))
	})
}

func (g *consumerGroup) matchesIn(topics *directory.Topics, known map[string][]string) map[string][]string {
	matches := map[string][]string{}
	for _, m := range g.members {
		if _, done := matches[m.regex]; done || m.regex == "" {
			continue
		}
		names, done := known[m.regex]
		if !done {
			names = matching(m.regex, topics)
		}
		matches[m.regex] = names
	}
	return matches
}

func matching(regex string, topics *directory.Topics) (names []string) {
	re, err := compile(regex)
	if err != nil {
		return nil // it compiled when the member sent it
	}
	for name := range topics.ByName {
		if re.MatchString(name) {
			names = append(names, name)
		}
	}
	return names
}

// subscription returns those of a member's topics that exist, in order of name.
func (g *consumerGroup) subscription(m *consumerMember) (topics []*directory.Topic) {
	names := slices.Concat(m.topics, g.visibleMatches(m))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if t := g.seen.ByName[name]; t != nil {
			topics = append(topics, t)
		}
	}
	return topics
}

func (g *consumerGroup) names(matches map[string][]string) map[string]bool {
	all := map[string]bool{}
	for _, m := range g.members {
		for _, name := range m.topics {
			all[name] = true
		}
	}
	for _, names := range matches {
		for _, name := range names {
			all[name] = true
		}
	}
	return all
}

func (g *consumerGroup) interest() (map[string]bool, bool) {
	if topics := g.c.catalog.Topics(); topics != g.seen {
		return g.names(g.matchesIn(topics, nil)), true
	}
	return g.names(g.matches), true
}

// hashTopics is stored, so that the next coordinator can tell whether topics have changed since the last assignment.
func (g *consumerGroup) hashTopics() int64 {
	h := fnv.New64a()
	hash := func(t *directory.Topic) {
		h.Write(t.ID[:])
		h.Write(binary.BigEndian.AppendUint32(nil, uint32(len(t.Partitions))))
	}
	for _, name := range slices.Sorted(maps.Keys(g.names(g.matches))) {
		if t := g.seen.ByName[name]; t != nil {
			hash(t)
		}
	}
	// A member that gains or loses the right to a topic needs another assignment too.
	for _, m := range g.sorted() {
		if visible := g.visibleMatches(m); len(visible) < len(g.matches[m.regex]) {
			h.Write([]byte(m.id))
			for _, name := range slices.Sorted(slices.Values(visible)) {
				hash(g.seen.ByName[name])
			}
		}
	}
	return int64(h.Sum64())
}
