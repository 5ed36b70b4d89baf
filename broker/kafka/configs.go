package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/topicconfig"
)

type (
	config  = kmsg.DescribeConfigsResponseResourceConfig
	synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// A few bytes of request take a few KiB of reply, or far more if a topic has long values.
const (
	maxDescribed      = 20_000
	maxDescribedBytes = 32 << 20
)

var errTooManyDescribed = refuse(kerr.InvalidRequest,
	fmt.Sprintf("a request describes at most %d resources and %d bytes of values", maxDescribed, maxDescribedBytes))

func (s *Server) describeConfigs(_ context.Context, req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	resp, bytes := kmsg.NewPtrDescribeConfigsResponse(), 0
	for i, r := range req.Resources {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		err := errTooManyDescribed
		if i < maxDescribed && bytes < maxDescribedBytes {
			out.Configs, err = s.configsOf(r, req.IncludeSynonyms)
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); len(r.ConfigNames) > 0 {
			out.Configs = slices.DeleteFunc(out.Configs, func(c config) bool { return !slices.Contains(r.ConfigNames, c.Name) })
		}
		for _, c := range out.Configs {
			bytes += len(*c.Value)
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func (s *Server) configsOf(r kmsg.DescribeConfigsRequestResource, synonyms bool) ([]config, error) {
	switch self := strconv.Itoa(int(s.NodeID)); {
	case r.ResourceType == kmsg.ConfigResourceTypeTopic:
		if err := topicconfig.CheckName(r.ResourceName); err != nil {
			return nil, refuse(kerr.InvalidTopicException, err.Error())
		}
		t := s.Directory.Topics().ByName[r.ResourceName]
		if t == nil {
			return nil, kerr.UnknownTopicOrPartition
		}
		return topicConfigs(t.Configs, synonyms), nil
	case r.ResourceType != kmsg.ConfigResourceTypeBroker:
		return nil, refuse(kerr.InvalidRequest, "only topics and brokers have configs")
	case r.ResourceName == "":
		return nil, nil // nothing is set for the whole cluster
	case r.ResourceName != self:
		return nil, refuse(kerr.InvalidRequest, fmt.Sprintf("this is broker %s, not %.100q", self, r.ResourceName))
	}
	return s.brokerConfigs(synonyms), nil
}

func topicConfigs(configs map[string]string, synonyms bool) []config {
	out := make([]config, len(topicconfig.All))
	for i, setting := range topicconfig.All {
		value, set := setting.Value(configs)
		c := config{Name: setting.Name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: setting.Type}
		if set {
			c.Source = kmsg.ConfigSourceDynamicTopicConfig
		}
		if synonyms && set {
			c.ConfigSynonyms = append(c.ConfigSynonyms, synonym{Name: c.Name, Value: c.Value, Source: c.Source})
		}
		if synonyms && setting.Synonym != "" {
			c.ConfigSynonyms = append(c.ConfigSynonyms, synonym{Name: setting.Synonym, Value: &setting.Default, Source: kmsg.ConfigSourceDefaultConfig})
		}
		out[i] = c
	}
	return out
}

func (s *Server) brokerConfigs(synonyms bool) (out []config) {
	add := func(name, value string, kind kmsg.ConfigType, source kmsg.ConfigSource) {
		c := config{Name: name, Value: &value, ReadOnly: true, Source: source, ConfigType: kind}
		if synonyms {
			c.ConfigSynonyms = []synonym{{Name: name, Value: &value, Source: source}}
		}
		out = append(out, c)
	}
	static, view := kmsg.ConfigSourceStaticBrokerConfig, s.Directory.Controller.View()
	if rack := view.Nodes[s.NodeID].Rack; rack != "" {
		add("broker.rack", rack, kmsg.ConfigTypeString, static)
	}
	add("node.id", fmt.Sprint(s.NodeID), kmsg.ConfigTypeInt, static)
	add("broker.id", fmt.Sprint(s.NodeID), kmsg.ConfigTypeInt, static)
	add("auto.create.topics.enable", fmt.Sprint(s.AutoCreate), kmsg.ConfigTypeBoolean, static)
	add("num.partitions", fmt.Sprint(s.DefaultPartitions), kmsg.ConfigTypeInt, static)
	add("default.replication.factor", fmt.Sprint(view.DefaultFactor()), kmsg.ConfigTypeInt, kmsg.ConfigSourceDefaultConfig)
	for _, setting := range topicconfig.All {
		if setting.Synonym != "" {
			add(setting.Synonym, setting.Default, setting.Type, kmsg.ConfigSourceDefaultConfig)
		}
	}
	return out
}
