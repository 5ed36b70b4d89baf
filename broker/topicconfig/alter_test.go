package topicconfig_test

import (
	"maps"
	"strings"
	"testing"

	"shadowlog/broker/topicconfig"
)

// settings reads "name=value" pairs with spaces between them.
func settings(text string) map[string]string {
	configs := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		configs[name] = value
	}
	return configs
}

func edit(op topicconfig.Op, name, value string) []topicconfig.Edit {
	return []topicconfig.Edit{{Op: op, Name: name, Value: value}}
}

func TestEditsApplyAndCanBeRepeated(t *testing.T) {
	const policy = "cleanup.policy"
	for _, test := range []struct {
		old     string
		edits   []topicconfig.Edit
		replace bool
		want    string
	}{
		{"segment.ms=1", edit(topicconfig.Set, "retention.ms", " 05"), false, "segment.ms=1 retention.ms=5"},
		{"segment.ms=1", edit(topicconfig.Set, "retention.ms", "5"), true, "retention.ms=5"},
		{"segment.ms=1", edit(topicconfig.Delete, "segment.ms", ""), false, ""},
		{"segment.ms=1", edit(topicconfig.Delete, "nope", ""), false, "segment.ms=1"},
		{"", edit(topicconfig.Append, policy, "compact"), false, "cleanup.policy=delete,compact"},
		{"cleanup.policy=", edit(topicconfig.Append, policy, "compact, delete"), false, "cleanup.policy=compact,delete"},
		{"cleanup.policy=compact,delete", edit(topicconfig.Subtract, policy, "other, delete"), false, "cleanup.policy=compact"},
		{"", edit(topicconfig.Subtract, policy, "delete"), false, "cleanup.policy="},
		{"", edit(topicconfig.Append, replicas, "0:1"), false, replicas + "=0:1"},
		{"raft.group=dedicated segment.ms=1", nil, true, "raft.group=dedicated"},
		{"raft.group=dedicated", edit(topicconfig.Set, "raft.group", "dedicated"), true, "raft.group=dedicated"},
	} {
		old := settings(test.old)
		once, err := topicconfig.Alter(old, test.edits, test.replace)
		twice, _ := topicconfig.Alter(once, test.edits, test.replace)
		if err != nil || !maps.Equal(once, settings(test.want)) || !maps.Equal(twice, once) || !maps.Equal(old, settings(test.old)) {
			t.Errorf("%+v gave %v, then %v, and left %v: %v", test, once, twice, old, err)
		}
	}
}

func TestBadEditIsRefused(t *testing.T) {
	old := settings("raft.group=dedicated retention.ms=10 local.retention.bytes=10 max.compaction.lag.ms=10")
	for _, test := range []struct {
		edits []topicconfig.Edit
		want  string
	}{
		{edit(topicconfig.Append, "nope", "1"), "not a topic setting"},
		{edit(topicconfig.Append, "retention.ms", "1"), "not a list"},
		{edit(topicconfig.Append, "cleanup.policy", "shred"), "delete, compact, both, or empty"},
		{edit(9, "cleanup.policy", "delete"), "operation 9"},
		{edit(topicconfig.Set, "raft.group", "shared"), "cannot be changed"},
		{edit(topicconfig.Delete, "raft.group", ""), "cannot be changed"},
		{edit(topicconfig.Set, "local.retention.ms", "11"), "more than retention.ms=10"},
		{edit(topicconfig.Set, "local.retention.ms", "-1"), "must not be -1"},
		{edit(topicconfig.Set, "retention.bytes", "9"), "more than retention.bytes=9"},
		{edit(topicconfig.Set, "min.compaction.lag.ms", "11"), "more than max.compaction.lag.ms=10"},
	} {
		if _, err := topicconfig.Alter(old, test.edits, false); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%v gave %v, want %q", test.edits, err, test.want)
		}
	}
}
