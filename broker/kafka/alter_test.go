package kafka_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(name, value string) edit { return edit{Name: name, Value: &value} }

func with(op kmsg.IncrementalAlterConfigOp, e edit) edit { e.Op = op; return e }

func editRequest(name string, edits ...edit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, Configs: edits},
	}}
}

func replaceRequest(name string, edits ...edit) *kmsg.AlterConfigsRequest {
	r := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}
	for _, e := range edits {
		r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: e.Name, Value: e.Value})
	}
	return &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{r}}
}

func alter(c *brokertest.Client, req *kmsg.IncrementalAlterConfigsRequest) int16 {
	return brokertest.Ask[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0].ErrorCode
}

func replace(c *brokertest.Client, req *kmsg.AlterConfigsRequest) int16 {
	return brokertest.Ask[*kmsg.AlterConfigsResponse](c, req).Resources[0].ErrorCode
}

// overrides lists the settings that a topic has been given.
func overrides(c *brokertest.Client, name string) string {
	var pairs []string
	for _, config := range describeConfigs(c, configsRequest(kmsg.ConfigResourceTypeTopic, name))[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			pairs = append(pairs, config.Name+"="+*config.Value)
		}
	}
	return strings.Join(pairs, " ")
}

func TestChangedSettingsActAtOnceAndSurviveARestart(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	n, c := start(t, config, 1, "segment.ms", "9", "flush.ms", "1")
	req := editRequest(topic, set("max.message.bytes", "100"), edit{Name: "segment.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
		with(kmsg.IncrementalAlterConfigOpAppend, set("cleanup.policy", "compact")))
	req.ValidateOnly = true
	hasCode(t, "dry run", alter(c, req), nil)
	equal(t, "after a dry run", overrides(c, topic), "flush.ms=1 segment.ms=9")
	req.ValidateOnly = false
	hasCode(t, "change", alter(c, req), nil)
	hasCode(t, "a large batch", produce(c, 0, batchOf(large)).ErrorCode, kerr.MessageTooLarge)
	_, c = restart(t, n, config)
	equal(t, "after a restart", overrides(c, topic), "cleanup.policy=delete,compact flush.ms=1 max.message.bytes=100")
	hasCode(t, "subtract", alter(c, editRequest(topic, with(kmsg.IncrementalAlterConfigOpSubtract, set("cleanup.policy", "delete,compact")))), nil)
	equal(t, "with no policy", overrides(c, topic), "cleanup.policy= flush.ms=1 max.message.bytes=100")
}

func TestAlterConfigsResetsWhatItDoesNotNameExceptTheRaftGroup(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "segment.ms", "9", "raft.group", "dedicated")
	req := replaceRequest(topic, set("flush.ms", "1"))
	req.ValidateOnly = true
	hasCode(t, "dry run", replace(c, req), nil)
	equal(t, "after a dry run", overrides(c, topic), "raft.group=dedicated segment.ms=9")
	req.ValidateOnly = false
	hasCode(t, "replace", replace(c, req), nil)
	equal(t, "settings", overrides(c, topic), "flush.ms=1 raft.group=dedicated")
}

func TestEditsSentToDifferentNodesAtOnceAllHold(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	cluster.AwaitHealthy(3)
	cluster.Create(topic, 1)
	const setting = "leader.replication.throttled.replicas"
	var clients []*brokertest.Client
	for i := range int32(6) {
		clients = append(clients, cluster.Nodes[i%3].Dial())
	}
	for i, c := range clients {
		must(t, c.Send(editRequest(topic, with(kmsg.IncrementalAlterConfigOpAppend, set(setting, fmt.Sprint("0:", i))))))
	}
	for _, c := range clients {
		hasCode(t, "append", receive[*kmsg.IncrementalAlterConfigsResponse](t, c, editRequest(topic)).Resources[0].ErrorCode, nil)
	}
	hasCode(t, "a bad value, through any node", alter(clients[1], editRequest(topic, set("segment.ms", "0"))), kerr.InvalidConfig)
	equal(t, "items", strings.Count(overrides(clients[1], topic), "0:"), len(clients))
}

func TestBadAlterationGetsKafkasErrorAndChangesNothing(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	good := set("flush.ms", "1")
	for want, cases := range map[*kerr.Error][][]edit{
		kerr.InvalidRequest: {{good, good}, {good, {Name: "segment.ms"}}},
		kerr.InvalidConfig: {
			{good, set("nope", "1")}, {good, set("segment.ms", "0")}, {good, set("raft.group", "dedicated")},
			{set("retention.ms", "5"), set("local.retention.ms", "6")}, {good, set("compression.type", "brotli")},
		},
	} {
		for i, edits := range cases {
			dry := editRequest(topic, edits...)
			dry.ValidateOnly = true
			hasCode(t, fmt.Sprint("dry case ", i), alter(c, dry), want)
			hasCode(t, fmt.Sprint("incremental case ", i), alter(c, editRequest(topic, edits...)), want)
			hasCode(t, fmt.Sprint("whole case ", i), replace(c, replaceRequest(topic, edits...)), want)
		}
	}
	hasCode(t, "unknown operation", alter(c, editRequest(topic, with(4, good))), kerr.InvalidRequest)
	hasCode(t, "append to a number", alter(c, editRequest(topic, with(kmsg.IncrementalAlterConfigOpAppend, good))), kerr.InvalidConfig)
	hasCode(t, "unknown topic", alter(c, editRequest("missing", good)), kerr.UnknownTopicOrPartition)
	for _, kind := range []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger, 99} {
		req := editRequest(topic, good)
		req.Resources[0].ResourceType = kind
		hasCode(t, kind.String(), alter(c, req), kerr.InvalidRequest)
	}
	c.Create("other", 1)
	mixed := editRequest(topic, good)
	mixed.Resources = append(mixed.Resources, editRequest("other", good).Resources[0], mixed.Resources[0])
	for i, r := range brokertest.Ask[*kmsg.IncrementalAlterConfigsResponse](c, mixed).Resources {
		hasCode(t, "a topic twice, around another", r.ErrorCode, []*kerr.Error{kerr.InvalidRequest, nil, kerr.InvalidRequest}[i])
	}
	equal(t, "settings", [2]string{overrides(c, topic), overrides(c, "other")}, [2]string{"", "flush.ms=1"})
}

func TestCompactedTopicRefusesABatchWithANullKey(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "cleanup.policy", "compact,delete", "message.timestamp.type", "LogAppendTime")
	records := []batchtest.Record{{Key: "k", Tombstone: true}, {Value: "v"}}
	hasCode(t, "a null key", produce(c, 0, batchtest.Build(records)).ErrorCode, kerr.InvalidRecord)
	equal(t, "offset of a tombstone", produce(c, 0, batchtest.Build(records[:1])).BaseOffset, 0)
}
