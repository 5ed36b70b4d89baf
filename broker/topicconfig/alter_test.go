package topicconfig_test

import (
	"maps"
	"slices"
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

func FuzzAlter(f *testing.F) {
	for _, s := range slices.Concat(topicconfig.All, topicconfig.Throttles) {
		f.Add(s.Name, s.Default, int8(topicconfig.Set), s.Default)
	}
	f.Add("cleanup.policy", "compact", int8(topicconfig.Append), " delete ,compact")
	f.Add("leader.replication.throttled.replicas", "0:1,1:2", int8(topicconfig.Subtract), "1:2")
	type configs = map[string]string
	f.Fuzz(func(t *testing.T, name, first string, op int8, second string) {
		edits := []topicconfig.Edit{{Name: name, Value: first}, {Op: topicconfig.Op(op), Name: name, Value: second}}
		for _, alter := range []func(configs, []topicconfig.Edit, bool) (configs, error){topicconfig.Alter, topicconfig.AlterThrottles} {
			got, err := alter(nil, edits, false)
			if err != nil {
				continue
			}
			if again, err := alter(got, edits[1:], false); err != nil || !maps.Equal(got, again) {
				t.Fatalf("an edit that was made twice turned %q into %q, %v", got, again, err)
			}
			// Tools send back what they were shown.
			if value, set := got[name]; set {
				if again, err := alter(nil, []topicconfig.Edit{{Name: name, Value: value}}, true); err != nil || again[name] != value {
					t.Fatalf("the stored value %q became %q, %v", value, again[name], err)
				}
			}
			if limits := topicconfig.Parse(got); !limits.Recompress && limits.Compression().Codec != 0 || limits.MaxBatchBytes < 0 {
				t.Fatalf("%q gave %+v", got, limits)
			}
		}
	})
}
