package topicconfig_test

import (
	"math"
	"strings"
	"testing"

	"shadowlog/broker/topicconfig"
	"shadowlog/internal/batch"
)

func TestSettingsAreSortedByName(t *testing.T) {
	for i, s := range topicconfig.All[1:] {
		if before := topicconfig.All[i].Name; before >= s.Name {
			t.Errorf("%s comes before %s", before, s.Name)
		}
	}
}

func TestEachDefaultPassesItsOwnCheck(t *testing.T) {
	for _, s := range topicconfig.All {
		if got, err := topicconfig.Normalize(s.Name, s.Default); err != nil || got != s.Default {
			t.Errorf("%s=%s became %q, %v", s.Name, s.Default, got, err)
		}
	}
}

const replicas = "leader.replication.throttled.replicas"

func TestValuesAreStoredInNormalForm(t *testing.T) {
	for _, test := range [][3]string{
		{"segment.ms", " +05 ", "5"},
		{"preallocate", "TRUE", "true"},
		{"cleanup.policy", "delete, delete", "delete"},
		{"cleanup.policy", "compact , delete", "compact,delete"},
		{"cleanup.policy", " ", ""},
		{"compression.gzip.level", "09", "9"},
		{replicas, "0:1 , 1:2", "0:1,1:2"},
		{replicas, "*", "*"},
	} {
		if got, err := topicconfig.Normalize(test[0], test[1]); err != nil || got != test[2] {
			t.Errorf("%s=%q became %q, %v; want %q", test[0], test[1], got, err, test[2])
		}
	}
}

func TestBadValueIsRefusedWithWhatWouldDo(t *testing.T) {
	for _, test := range [][3]string{
		{"nope", "1", "not a topic setting"},
		{"segment.ms", "0", "from 1 to"},
		{"segment.ms", "soon", "a whole number"},
		{"segment.bytes", "2147483648", "to 2147483647"},
		{"max.message.bytes", "67108865", "to 67108864"},
		{"compression.gzip.level", "0", "from 1 to 9"},
		{"min.cleanable.dirty.ratio", "NaN", "from 0 to 1"},
		{"preallocate", "yes", "true or false"},
		{"message.timestamp.type", "createtime", "CreateTime or LogAppendTime"},
		{"cleanup.policy", "compact,shred", "delete, compact, both, or empty"},
		{"retention.ms", "-2", "from -1 to"},
		{"compression.type", "none", "producer or uncompressed or gzip"},
		{"remote.log.copy.disable", "true", "the only value is false"},
		{replicas, "x", "partition:node"},
		{replicas, "0:" + strings.Repeat("1", 32_000), "at most 32000 bytes"},
	} {
		if _, err := topicconfig.Normalize(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%s=%.20q gave %v, want %q", test[0], test[1], err, test[2])
		}
	}
}

func TestLimitsComeFromSettingsOrDefaults(t *testing.T) {
	unchecked := topicconfig.SchemaRule{Strategy: topicconfig.TopicName}
	for want, configs := range map[topicconfig.Limits]map[string]string{
		{
			MaxBatchBytes: 1048588, MaxBefore: math.MaxInt64, MaxAfter: 3_600_000, Delete: true,
			RetentionMs: -1, RetentionBytes: -1, LocalRetentionMs: -2, LocalRetentionBytes: -2, DeleteRetentionMs: 86_400_000,
			MaxCompactionLagMs: math.MaxInt64, SegmentMs: 604_800_000, SegmentBytes: 1 << 30, MinDirtyRatio: 0.5,
			GzipLevel: -1, LZ4Level: 9, ZstdLevel: 3, KeySchema: unchecked, ValueSchema: unchecked,
		}: nil,
		{
			MaxBatchBytes: 1, LogAppendTime: true, MaxBefore: 2, MaxAfter: 3, Compact: true,
			RetentionMs: 7, RetentionBytes: 6, LocalRetentionMs: 5, LocalRetentionBytes: 4, DeleteRetentionMs: 8,
			MinCompactionLagMs: 9, MaxCompactionLagMs: 10, SegmentMs: 11, SegmentBytes: 2_000_000, MinDirtyRatio: 0.25,
			Recompress: true, Codec: batch.LZ4, GzipLevel: 2, LZ4Level: 13, ZstdLevel: 14, KeySchema: unchecked, ValueSchema: unchecked,
		}: settings(`max.message.bytes=1 message.timestamp.type=LogAppendTime message.timestamp.before.max.ms=2
			message.timestamp.after.max.ms=3 cleanup.policy=compact retention.ms=7 retention.bytes=6 local.retention.ms=5
			local.retention.bytes=4 delete.retention.ms=8 min.compaction.lag.ms=9 max.compaction.lag.ms=10 segment.ms=11
			segment.bytes=2000000 min.cleanable.dirty.ratio=0.25 flush.ms=12
			compression.type=lz4 compression.gzip.level=2 compression.lz4.level=13 compression.zstd.level=14`),
	} {
		if got := topicconfig.Parse(configs); got != want {
			t.Errorf("%v gave %+v, want %+v", configs, got, want)
		}
	}
}

func TestNamesFollowKafkasRules(t *testing.T) {
	for name, valid := range map[string]bool{
		"Az09._-": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a b": false, "a/b": false, "é": false, strings.Repeat("x", 250): false,
		"__consumer_offsets": false, "_.transaction.state": false,
	} {
		if err := topicconfig.CheckNewName(name); (err == nil) != valid {
			t.Errorf("%q gave %v", name, err)
		}
	}
}
