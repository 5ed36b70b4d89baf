package topicconfig

import (
	"math"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
)

// Support says what Shadowlog does with a setting.
type Support int

const (
	// Honoured settings act as they do in Kafka.
	Honoured Support = iota
	// Moot settings are stored and shown, and have no meaning here.
	Moot
	// Fixed settings take only their default, because no other value would be honoured.
	Fixed
)

const (
	maxLong = "9223372036854775807"
	day     = "86400000"
)

func number(kind kmsg.ConfigType, support Support, name, synonym, fallback string, least int64) Setting {
	s := Setting{Name: name, Synonym: synonym, Default: fallback, Type: kind, Support: support, least: least, most: math.MaxInt64}
	if kind == kmsg.ConfigTypeInt {
		s.most = math.MaxInt32
	}
	return s
}

func long(support Support, name, synonym, fallback string, least int64) Setting {
	return number(kmsg.ConfigTypeLong, support, name, synonym, fallback, least)
}

func integer(support Support, name, synonym, fallback string, least int64) Setting {
	return number(kmsg.ConfigTypeInt, support, name, synonym, fallback, least)
}

func other(kind kmsg.ConfigType, support Support, name, synonym, fallback string, choices ...string) Setting {
	return Setting{Name: name, Synonym: synonym, Default: fallback, Type: kind, Support: support, choices: choices}
}

func boolean(support Support, name, synonym, fallback string) Setting {
	return other(kmsg.ConfigTypeBoolean, support, name, synonym, fallback, "true", "false")
}

func (s Setting) upTo(most int64) Setting { s.most = most; return s }

func (s Setting) matching(pattern, inWords string) Setting {
	s.pattern, s.inWords = regexp.MustCompile(`^(`+pattern+`)$`), inWords
	return s
}

func replicas(name string) Setting {
	return other(kmsg.ConfigTypeList, Moot, name, "", "").matching(`|\*|\d+:\d+(,\d+:\d+)*`, "* or a list of partition:node")
}

// All lists Kafka's topic settings, Confluent's for schema validation, and raft.group, by name.
var All = []Setting{
	other(kmsg.ConfigTypeList, Honoured, cleanupPolicy, "log.cleanup.policy", "delete").
		matching(`|delete|compact|delete,compact|compact,delete`, "delete, compact, both, or empty"),
	integer(Honoured, gzipLevel, gzipLevel, "-1", -1).upTo(9).
		matching(`-1|[1-9]`, "-1, or from 1 to 9"),
	integer(Honoured, lz4Level, lz4Level, "9", 1).upTo(17),
	other(kmsg.ConfigTypeString, Honoured, compressionType, compressionType, "producer", "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
	integer(Honoured, zstdLevel, zstdLevel, "3", -131072).upTo(22),
	boolean(Honoured, keyValidation, "", "false"),
	strategy(keyStrategy),
	boolean(Honoured, valueValidation, "", "false"),
	strategy(valueStrategy),
	long(Honoured, deleteRetentionMs, "log.cleaner.delete.retention.ms", day, 0),
	boolean(Moot, "errors.deadletterqueue.group.enable", "", "false"),
	long(Moot, "file.delete.delay.ms", "log.segment.delete.delay.ms", "60000", 0),
	long(Moot, "flush.messages", "log.flush.interval.messages", maxLong, 1),
	long(Moot, "flush.ms", "", maxLong, 0),
	replicas("follower.replication.throttled.replicas"),
	integer(Moot, "index.interval.bytes", "log.index.interval.bytes", "4096", 0),
	replicas("leader.replication.throttled.replicas"),
	long(Honoured, localRetentionBytes, "log.local.retention.bytes", "-2", -2),
	long(Honoured, localRetentionMs, "log.local.retention.ms", "-2", -2),
	long(Honoured, maxCompactionLagMs, "log.cleaner.max.compaction.lag.ms", maxLong, 1),
	integer(Fixed, "max.decompressed.message.bytes", "max.decompressed.message.bytes", "268435456", 1),
	integer(Honoured, maxMessageBytes, "message.max.bytes", "1048588", 0).upTo(batch.MaxSize),
	long(Honoured, timeAfterMax, "log.message.timestamp.after.max.ms", "3600000", 0),
	long(Honoured, timeBeforeMax, "log.message.timestamp.before.max.ms", maxLong, 0),
	other(kmsg.ConfigTypeString, Honoured, timeType, "log.message.timestamp.type", "CreateTime", "CreateTime", logAppendTime),
	other(kmsg.ConfigTypeDouble, Honoured, minDirtyRatio, "log.cleaner.min.cleanable.ratio", "0.5"),
	long(Honoured, minCompactionLagMs, "log.cleaner.min.compaction.lag.ms", "0", 0),
	integer(Moot, "min.insync.replicas", "min.insync.replicas", "1", 1),
	boolean(Moot, "preallocate", "log.preallocate", "false"),
	other(kmsg.ConfigTypeString, Honoured, raftGroup, "", "shared", "shared", dedicated),
	long(Moot, "remote.copy.lag.bytes", "log.remote.copy.lag.bytes", "-1", -1),
	long(Moot, "remote.copy.lag.ms", "log.remote.copy.lag.ms", "0", -1),
	boolean(Fixed, "remote.log.copy.disable", "", "false"),
	boolean(Moot, "remote.log.delete.on.disable", "", "false"),
	boolean(Moot, "remote.storage.enable", "", "true"),
	long(Honoured, retentionBytes, "log.retention.bytes", "-1", math.MinInt64),
	long(Honoured, retentionMs, "log.retention.ms", "-1", -1),
	integer(Honoured, segmentBytes, "log.segment.bytes", "1073741824", 1<<20),
	integer(Moot, "segment.index.bytes", "log.index.size.max.bytes", "10485760", 4),
	long(Moot, "segment.jitter.ms", "", "0", 0),
	long(Honoured, segmentMs, "", "604800000", 1),
	boolean(Moot, "unclean.leader.election.enable", "unclean.leader.election.enable", "false"),
}
