// Package topicconfig knows Kafka's rules for topic names and settings, which settings Shadowlog honours, and the few
// broker settings that clients can change. It does no I/O and starts no goroutine.
package topicconfig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/human"
)

const (
	maxMessageBytes = "max.message.bytes"
	timeAfterMax    = "message.timestamp.after.max.ms"
	timeBeforeMax   = "message.timestamp.before.max.ms"
	timeType        = "message.timestamp.type"
	logAppendTime   = "LogAppendTime"
	raftGroup       = "raft.group"
	dedicated       = "dedicated"

	cleanupPolicy       = "cleanup.policy"
	retentionMs         = "retention.ms"
	retentionBytes      = "retention.bytes"
	localRetentionMs    = "local.retention.ms"
	localRetentionBytes = "local.retention.bytes"
	deleteRetentionMs   = "delete.retention.ms"
	minCompactionLagMs  = "min.compaction.lag.ms"
	maxCompactionLagMs  = "max.compaction.lag.ms"
	minDirtyRatio       = "min.cleanable.dirty.ratio"
	segmentMs           = "segment.ms"
	segmentBytes        = "segment.bytes"

	compressionType = "compression.type"
	gzipLevel       = "compression.gzip.level"
	lz4Level        = "compression.lz4.level"
	zstdLevel       = "compression.zstd.level"

	maxNameLength  = 249
	maxValueLength = 32_000 // the oldest DescribeConfigs cannot carry a longer string
)

// Setting is one of Kafka's topic settings.
type Setting struct {
	Name string
	// Synonym is the broker setting that holds the default in Kafka, if there is one.
	Synonym string
	Default string
	Type    kmsg.ConfigType
	Support Support

	least, most int64
	choices     []string
	// pattern, if there is one, must match the normal form.
	pattern *regexp.Regexp
	inWords string
}

func find(name string) (Setting, bool) {
	i, ok := slices.BinarySearchFunc(All, name, func(s Setting, name string) int { return strings.Compare(s.Name, name) })
	if !ok {
		return Setting{}, false
	}
	return All[i], true
}

// Value is the setting's value for a topic with these configs.
func (s Setting) Value(configs map[string]string) (value string, set bool) {
	if value, set = configs[s.Name]; set {
		return value, true
	}
	return s.Default, false
}

// Names lists the settings.
func Names() []string {
	names := make([]string, len(All))
	for i, s := range All {
		names[i] = s.Name
	}
	return names
}

// CheckSetting fails for a name that is no setting's.
func CheckSetting(name string) error {
	if _, known := find(name); known {
		return nil
	}
	return fmt.Errorf("%.100q is not a topic setting%s", name, human.Hint(name, Names(), ""))
}

// Normalize checks a value, and returns it as it is stored and shown.
func Normalize(name, value string) (string, error) {
	s, ok := find(name)
	if !ok {
		return "", CheckSetting(name)
	}
	return s.normalize(value)
}

func (s Setting) normalize(value string) (string, error) {
	normal, want := s.parse(strings.TrimSpace(value))
	switch {
	case want != "":
		return "", fmt.Errorf("%s must be %s, not %.100q", s.Name, want, value)
	case s.Support == Fixed && normal != s.Default:
		return "", fmt.Errorf("%s=%.100q is not supported: the only value is %s", s.Name, value, s.Default)
	}
	return normal, nil
}

// parse returns the normal form of a value, or what it should have been.
func (s Setting) parse(value string) (normal, want string) {
	switch s.Type {
	case kmsg.ConfigTypeInt, kmsg.ConfigTypeLong:
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < s.least || n > s.most {
			return "", fmt.Sprintf("a whole number from %d to %d", s.least, s.most)
		}
		value = strconv.FormatInt(n, 10)
	case kmsg.ConfigTypeDouble:
		if f, err := strconv.ParseFloat(value, 64); err != nil || !(f >= 0 && f <= 1) {
			return "", "a number from 0 to 1"
		}
	case kmsg.ConfigTypeBoolean:
		value = strings.ToLower(value)
	case kmsg.ConfigTypeList:
		value = normalList(value)
	default:
	}
	switch {
	case s.choices != nil && !slices.Contains(s.choices, value):
		return "", strings.Join(s.choices, " or ")
	case len(value) > maxValueLength:
		return "", fmt.Sprintf("at most %d bytes", maxValueLength)
	case s.pattern != nil && !s.pattern.MatchString(value):
		return "", s.inWords
	}
	return value, ""
}

// normalList drops spaces around items, and items that repeat.
func normalList(value string) string {
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			items, seen[item] = append(items, item), true
		}
	}
	return strings.Join(items, ",")
}

// IsDedicated reports whether each partition is to have a shard of its own.
func IsDedicated(configs map[string]string) bool { return configs[raftGroup] == dedicated }

// reserved are Kafka's internal topics.
var reserved = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

// CheckName applies Kafka's rules for a topic's name.
func CheckName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || name == "." || name == "..":
		return errors.New(`a topic's name cannot be empty, "." or ".."`)
	case len(name) > maxNameLength:
		return fmt.Errorf("a topic's name has at most %d characters", maxNameLength)
	case strings.ContainsFunc(name, illegal):
		return fmt.Errorf("topic name %q has characters other than ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// CheckNewName is CheckName for a topic that a client wants to create.
func CheckNewName(name string) error {
	// A name that differs only in dots would collide with the internal topic, which could then never be made.
	if slices.Contains(reserved, strings.ReplaceAll(name, ".", "_")) {
		return fmt.Errorf("topic name %q is reserved for internal use", name)
	}
	return CheckName(name)
}
