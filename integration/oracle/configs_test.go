//go:build integration

package oracle

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var configScripts = []script{
	{"describe configs", everyVersionOf(kmsg.DescribeConfigs), describingConfigs},
	{"alter configs", everyVersionOf(kmsg.AlterConfigs), alteringConfigs},
	{"alter configs incrementally", everyVersionOf(kmsg.IncrementalAlterConfigs), alteringIncrementally},
	{"config values", nil, tryingValues},
	{"list config resources", everyVersionOf(kmsg.ListConfigResources), listingResources},
}

const (
	ofTopic   = kmsg.ConfigResourceTypeTopic
	ofBroker  = kmsg.ConfigResourceTypeBroker
	ofLogger  = kmsg.ConfigResourceTypeBrokerLogger
	ofMetrics = kmsg.ConfigResourceType(16)
	ofGroup   = kmsg.ConfigResourceType(32)
	ofNothing = kmsg.ConfigResourceType(99)
)

func describeConfigs(kind kmsg.ConfigResourceType, name string, settings ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: settings}}}
}

func withSynonyms(req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsRequest {
	req.IncludeSynonyms = true
	return req
}

func describingConfigs(s *session) {
	t := s.newTopic("t", 1, "cleanup.policy", "compact,delete", "segment.ms", "3600000", "min.cleanable.dirty.ratio", "0.25", "max.message.bytes", "1048588")
	s.ask("a topic", describeConfigs(ofTopic, t.name))
	s.ask("a topic with synonyms", withSynonyms(describeConfigs(ofTopic, t.name)))
	s.ask("with documentation", edited(describeConfigs(ofTopic, t.name, "segment.ms"), func(r *kmsg.DescribeConfigsRequest) { r.IncludeDocumentation = true }))
	s.ask("some settings", describeConfigs(ofTopic, t.name, "segment.ms", "no.such"))
	s.ask("a topic, with an empty list of settings", describeConfigs(ofTopic, t.name, []string{}...))
	s.ask("an internal topic", describeConfigs(ofTopic, offsetsTopic.name, "cleanup.policy", "compression.type", "segment.bytes"))
	s.ask("unknown topic", describeConfigs(ofTopic, s.name("unknown")))
	s.ask("a bad name", describeConfigs(ofTopic, s.name("a b")))
	s.ask("the broker", describeConfigs(ofBroker, "0"))
	s.ask("what tools read of the broker", withSynonyms(describeConfigs(ofBroker, "0", "auto.create.topics.enable", "num.partitions",
		"default.replication.factor", "message.max.bytes", "log.cleanup.policy", "transaction.max.timeout.ms", "offsets.retention.minutes")))
	s.ask("the brokers' defaults", describeConfigs(ofBroker, ""))
	s.ask("another broker", describeConfigs(ofBroker, "7"))
	s.ask("a broker that is no number", describeConfigs(ofBroker, "x"))
	s.ask("a logger", describeConfigs(ofLogger, "0", "no.such"))
	s.ask("a group", describeConfigs(ofGroup, s.name("g"), "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"))
	s.ask("client metrics", describeConfigs(ofMetrics, s.name("m"), "interval.ms"))
	s.ask("an unknown kind", describeConfigs(ofNothing, "x"))
	s.ask("no resources", &kmsg.DescribeConfigsRequest{})
}

func alterConfigs(kind kmsg.ConfigResourceType, name string, configs ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for pair := range slices.Chunk(configs, 2) {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: pair[0], Value: &pair[1]})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

func alteringConfigs(s *session) {
	t := s.newTopic("t", 1, "segment.ms", "3600000").name
	dryRun := func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }
	s.ask("replace", alterConfigs(ofTopic, t, "delete.retention.ms", "5000"))
	s.ask("validate only", edited(alterConfigs(ofTopic, t, "delete.retention.ms", "6000"), dryRun))
	s.ask("unknown setting", alterConfigs(ofTopic, t, "no.such", "1"))
	s.ask("one good value and one bad", alterConfigs(ofTopic, t, "delete.retention.ms", "7000", "segment.ms", "soon"))
	s.ask("one setting twice", alterConfigs(ofTopic, t, "segment.ms", "1000", "segment.ms", "2000"))
	s.ask("a null value", edited(alterConfigs(ofTopic, t, "segment.ms", ""), func(r *kmsg.AlterConfigsRequest) { r.Resources[0].Configs[0].Value = nil }))
	// One topic twice is not here, since Kafka never answers it.
	s.ask("what was changed", describeConfigs(ofTopic, t, "segment.ms", "delete.retention.ms"))
	s.ask("unknown topic", alterConfigs(ofTopic, s.name("unknown"), "segment.ms", "1000"))
	s.ask("no name", alterConfigs(ofTopic, "", "segment.ms", "1000"))
	s.ask("the broker", edited(alterConfigs(ofBroker, "0", "log.retention.ms", "1000000"), dryRun))
	s.ask("an unknown kind", alterConfigs(ofNothing, "x"))
}

type change = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(name, value string) change { return change{Name: name, Value: &value} }

func operate(op kmsg.IncrementalAlterConfigOp, name, value string) change {
	return change{Name: name, Op: op, Value: &value}
}

func alterIncrementally(kind kmsg.ConfigResourceType, name string, changes ...change) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name, Configs: changes}}}
}

func validateOnly(req *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsRequest {
	req.ValidateOnly = true
	return req
}

func alteringIncrementally(s *session) {
	const remove, add, subtract = kmsg.IncrementalAlterConfigOpDelete, kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
	t := s.newTopic("t", 1, "segment.ms", "3600000").name
	alter := func(name string, changes ...change) {
		s.ask(name, alterIncrementally(ofTopic, t, changes...))
		s.ask("after "+name, describeConfigs(ofTopic, t, "segment.ms", "delete.retention.ms", "cleanup.policy"))
	}
	alter("set", set("delete.retention.ms", "5000"))
	alter("set with spaces", set("delete.retention.ms", " 6000 "))
	alter("delete", change{Name: "segment.ms", Op: remove})
	alter("append to a default", operate(add, "cleanup.policy", "compact"))
	alter("append what is there", operate(add, "cleanup.policy", "compact"))
	alter("subtract", operate(subtract, "cleanup.policy", "delete"))
	alter("subtract the last", operate(subtract, "cleanup.policy", "compact"))
	alter("append to a number", operate(add, "segment.ms", "1"))
	alter("one good value and one bad", set("delete.retention.ms", "7000"), set("segment.ms", "soon"))
	alter("one setting twice", set("segment.ms", "1000"), set("segment.ms", "2000"))
	alter("a null value", change{Name: "segment.ms"})
	alter("an unknown operation", operate(9, "segment.ms", "1000"))
	alter("set an unknown setting", set("no.such", "1"))
	alter("delete an unknown setting", change{Name: "no.such", Op: remove})
	s.ask("validate only", validateOnly(alterIncrementally(ofTopic, t, set("segment.ms", "1000"))))
	alter("no changes")
	s.ask("one topic twice", edited(alterIncrementally(ofTopic, t), func(r *kmsg.IncrementalAlterConfigsRequest) { r.Resources = append(r.Resources, r.Resources[0]) }))
	s.ask("unknown topic", alterIncrementally(ofTopic, s.name("unknown"), set("segment.ms", "1000")))
	s.ask("the broker", validateOnly(alterIncrementally(ofBroker, "0", set("log.retention.ms", "1000000"))))
	s.ask("a replication throttle", validateOnly(alterIncrementally(ofBroker, "0", set("leader.replication.throttled.rate", "1000000"))))
	s.ask("clear a replication throttle", alterIncrementally(ofBroker, "0", change{Name: "leader.replication.throttled.rate", Op: remove}))
	s.ask("a group", validateOnly(alterIncrementally(ofGroup, s.name("g"), set("consumer.session.timeout.ms", "50000"))))
	s.ask("an unknown kind", alterIncrementally(ofNothing, "x"))
}

// values lie on both sides of each setting's limits.
var values = [][]string{
	{"cleanup.policy", "", "compact, delete", "compact,compact", "Compact", "none"},
	{"compression.type", "uncompressed", "gzip", "snappy", "lz4", "zstd", "none", "GZIP"},
	{"compression.gzip.level", "-1", "0", "9", "10"},
	{"compression.lz4.level", "0", "1", "17", "18"},
	{"compression.zstd.level", "-131073", "-131072", "22", "23"},
	{"delete.retention.ms", "-1", "0"},
	{"file.delete.delay.ms", "-1", "0"},
	{"flush.messages", "0", "1"},
	{"flush.ms", "-1", "0"},
	{"index.interval.bytes", "-1", "0", "2147483648"},
	{"leader.replication.throttled.replicas", "*", "0:1,1:2", "x"},
	{"local.retention.bytes", "-3", "-2", "1"},
	{"local.retention.ms", "-3", "-2", "1"},
	{"max.compaction.lag.ms", "0", "1"},
	{"max.decompressed.message.bytes", "0", "1000000"},
	{"max.message.bytes", "-1", "0", "67108864", "2147483647"},
	{"message.format.version", "3.0"},
	{"message.timestamp.after.max.ms", "-1", "0"},
	{"message.timestamp.before.max.ms", "-1", "0"},
	{"message.timestamp.type", "LogAppendTime", "logappendtime"},
	{"min.cleanable.dirty.ratio", "-0.1", "0", "1", "1.1", "1e-1", "half"},
	{"min.compaction.lag.ms", "-1", "0"},
	{"min.insync.replicas", "0", "1", "5"},
	{"preallocate", "TRUE", "1"},
	{"remote.log.copy.disable", "true"},
	{"remote.storage.enable", "true", "false"},
	{"retention.bytes", "-2", "0", "1.5"},
	{"retention.ms", "-2", "-1", "0", "+5", "", "9223372036854775808"},
	{"segment.bytes", "1048575", "1048576", "2147483648"},
	{"segment.index.bytes", "3", "4", "1024"},
	{"segment.jitter.ms", "-1", "0"},
	{"segment.ms", "0", "1"},
	{"unclean.leader.election.enable", "true", "yes"},
}

func tryingValues(s *session) {
	t := s.newTopic("t", 1).name
	for _, setting := range values {
		for _, value := range setting[1:] {
			s.ask(setting[0]+"="+value, validateOnly(alterIncrementally(ofTopic, t, set(setting[0], value))))
		}
	}
	s.ask("crossed compaction lags", validateOnly(alterIncrementally(ofTopic, t, set("min.compaction.lag.ms", "9"), set("max.compaction.lag.ms", "5"))))
	s.ask("local retention above retention", validateOnly(alterIncrementally(ofTopic, t, set("local.retention.ms", "9"), set("retention.ms", "5"))))
}

func listingResources(s *session) {
	s.newTopic("t", 1)
	list := func(name string, kinds ...int8) { s.ask(name, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds}) }
	list("every kind")
	list("topics", int8(ofTopic))
	list("brokers", int8(ofBroker))
	list("loggers", int8(ofLogger))
	list("groups and client metrics", int8(ofGroup), int8(ofMetrics))
	list("an unknown kind", int8(ofNothing))
}
