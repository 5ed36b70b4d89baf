package topicconfig

import (
	"fmt"
	"strconv"
	"strings"

	"shadowlog/internal/batch"
)

// sameAsRetention is the value of a local.retention setting that defers to the topic's retention.
const sameAsRetention = -2

// Limits are the settings that Shadowlog acts on, parsed.
type Limits struct {
	MaxBatchBytes int64
	LogAppendTime bool
	// How far a record's timestamp may be from the node's clock, in milliseconds.
	MaxBefore, MaxAfter int64

	// Delete and Compact are the cleanup policy. With neither, records are kept for ever.
	Delete, Compact bool
	// A negative retention sets no limit of its own.
	RetentionMs, RetentionBytes, LocalRetentionMs, LocalRetentionBytes int64

	DeleteRetentionMs, MinCompactionLagMs, MaxCompactionLagMs int64
	// SegmentMs and SegmentBytes are how old or how large the uncompacted tail must be before it is compacted.
	SegmentMs, SegmentBytes int64
	MinDirtyRatio           float64

	// With Recompress set, batches are stored with Codec and not with their producer's.
	Recompress                     bool
	Codec                          batch.Codec
	GzipLevel, LZ4Level, ZstdLevel int64

	KeySchema, ValueSchema SchemaRule
}

var codecs = map[string]batch.Codec{"uncompressed": batch.None, "gzip": batch.Gzip, "snappy": batch.Snappy, "lz4": batch.LZ4, "zstd": batch.Zstd}

// Compression is Codec with its level.
func (l *Limits) Compression() batch.Compression { return l.With(l.Codec) }

// With gives a codec the topic's level for it.
func (l *Limits) With(codec batch.Codec) batch.Compression {
	levels := [...]int64{batch.Gzip: l.GzipLevel, batch.LZ4: l.LZ4Level, batch.Zstd: l.ZstdLevel}
	return batch.Compression{Codec: codec, Level: int(levels[codec])}
}

var defaults = func() (l Limits) {
	for _, s := range All {
		l.set(s.Name, s.Default)
	}
	return l
}()

// Parse reads configs that Normalize has passed.
func Parse(configs map[string]string) Limits {
	l := defaults
	for name, value := range configs {
		l.set(name, value)
	}
	return l
}

func (l *Limits) set(name, value string) {
	switch name {
	case timeType:
		l.LogAppendTime = value == logAppendTime
	case cleanupPolicy:
		l.Delete, l.Compact = strings.Contains(value, "delete"), strings.Contains(value, "compact")
	case compressionType:
		l.Codec, l.Recompress = codecs[value]
	case minDirtyRatio:
		l.MinDirtyRatio, _ = strconv.ParseFloat(value, 64)
	case keyValidation:
		l.KeySchema.Required = value == "true"
	case valueValidation:
		l.ValueSchema.Required = value == "true"
	case keyStrategy:
		l.KeySchema.Strategy = parseStrategy(value)
	case valueStrategy:
		l.ValueSchema.Strategy = parseStrategy(value)
	default:
		if field := l.number(name); field != nil {
			*field, _ = strconv.ParseInt(value, 10, 64)
		}
	}
}

func (l *Limits) number(name string) *int64 {
	switch name {
	case maxMessageBytes:
		return &l.MaxBatchBytes
	case timeBeforeMax:
		return &l.MaxBefore
	case timeAfterMax:
		return &l.MaxAfter
	case retentionMs:
		return &l.RetentionMs
	case retentionBytes:
		return &l.RetentionBytes
	case localRetentionMs:
		return &l.LocalRetentionMs
	case localRetentionBytes:
		return &l.LocalRetentionBytes
	case deleteRetentionMs:
		return &l.DeleteRetentionMs
	case minCompactionLagMs:
		return &l.MinCompactionLagMs
	case maxCompactionLagMs:
		return &l.MaxCompactionLagMs
	case gzipLevel:
		return &l.GzipLevel
	case lz4Level:
		return &l.LZ4Level
	case zstdLevel:
		return &l.ZstdLevel
	case segmentMs:
		return &l.SegmentMs
	case segmentBytes:
		return &l.SegmentBytes
	default:
		return nil
	}
}

// CheckTogether applies Kafka's rules that span settings, to configs that Normalize has passed.
func CheckTogether(configs map[string]string) error {
	l := Parse(configs)
	if l.MinCompactionLagMs > l.MaxCompactionLagMs {
		return fmt.Errorf("%s=%d must not be more than %s=%d",
			minCompactionLagMs, l.MinCompactionLagMs, maxCompactionLagMs, l.MaxCompactionLagMs)
	}
	if err := checkLocal(localRetentionBytes, l.LocalRetentionBytes, retentionBytes, l.RetentionBytes); err != nil {
		return err
	}
	return checkLocal(localRetentionMs, l.LocalRetentionMs, retentionMs, l.RetentionMs)
}

func checkLocal(localName string, local int64, totalName string, total int64) error {
	switch {
	case total < 0 || local == sameAsRetention:
		return nil
	case local < 0:
		return fmt.Errorf("%s must not be -1 (no limit) while %s=%d", localName, totalName, total)
	case local > total:
		return fmt.Errorf("%s=%d must not be more than %s=%d", localName, local, totalName, total)
	}
	return nil
}
