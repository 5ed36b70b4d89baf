package topicconfig_test

import (
	"strings"
	"testing"

	"shadowlog/broker/topicconfig"
)

func TestSchemaRulesTakeClassNamesAndTheirLastParts(t *testing.T) {
	if l := topicconfig.Parse(nil); l.ChecksSchemas() || l.KeySchema.Strategy != topicconfig.TopicName || l.ValueSchema.Strategy != topicconfig.TopicName {
		t.Errorf("the defaults are %+v and %+v", l.KeySchema, l.ValueSchema)
	}
	configs, err := topicconfig.Alter(nil, []topicconfig.Edit{
		{Name: "confluent.key.schema.validation", Value: "TRUE"},
		{Name: "confluent.key.subject.name.strategy", Value: "RecordNameStrategy"},
		{Name: "confluent.value.subject.name.strategy", Value: "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy"},
	}, false)
	l := topicconfig.Parse(configs)
	key, value := topicconfig.SchemaRule{Required: true, Strategy: topicconfig.RecordName}, topicconfig.SchemaRule{Strategy: topicconfig.TopicRecordName}
	if err != nil || !l.ChecksSchemas() || l.KeySchema != key || l.ValueSchema != value {
		t.Errorf("got %+v and %+v, %v", l.KeySchema, l.ValueSchema, err)
	}
	if _, err := topicconfig.Normalize("confluent.key.subject.name.strategy", "com.example.TopicNameStrategy"); err == nil || !strings.Contains(err.Error(), "RecordNameStrategy") {
		t.Errorf("another class gave %v", err)
	}
}
