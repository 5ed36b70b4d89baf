package topicconfig

import (
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	keyValidation   = "confluent.key.schema.validation"
	valueValidation = "confluent.value.schema.validation"
	keyStrategy     = "confluent.key.subject.name.strategy"
	valueStrategy   = "confluent.value.subject.name.strategy"

	strategyPackage = "io.confluent.kafka.serializers.subject."
)

// Strategy says which subject a key's or a value's schema must be a version of.
type Strategy string

// The subject is TOPIC-key or TOPIC-value, the full name of the record's type, or TOPIC-TYPE.
const (
	TopicName       Strategy = "TopicNameStrategy"
	RecordName      Strategy = "RecordNameStrategy"
	TopicRecordName Strategy = "TopicRecordNameStrategy"
)

// SchemaRule is what a topic asks of its keys, or of its values.
type SchemaRule struct {
	Required bool
	Strategy Strategy
}

// ChecksSchemas reports whether keys or values must match a registered schema.
func (l *Limits) ChecksSchemas() bool { return l.KeySchema.Required || l.ValueSchema.Required }

func strategy(name string) Setting {
	return other(kmsg.ConfigTypeString, Honoured, name, "", strategyPackage+string(TopicName)).matching(
		`(`+regexp.QuoteMeta(strategyPackage)+`)?(Topic|Record|TopicRecord)NameStrategy`,
		"TopicNameStrategy, RecordNameStrategy or TopicRecordNameStrategy")
}

func parseStrategy(value string) Strategy {
	return Strategy(strings.TrimPrefix(value, strategyPackage))
}
