package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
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
	describedSize     = 2 << 10
)

func (s *Server) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	resp, described, bytes := kmsg.NewPtrDescribeConfigsResponse(), 0, 0
	most, mostBytes := s.replyRoom(maxDescribed*describedSize)/describedSize, s.replyRoom(maxDescribedBytes)
	tooMany := refuse(kerr.InvalidRequest, fmt.Sprintf("a request describes at most %d resources and %d bytes of values", most, mostBytes))
	request := connOf(ctx).serving
	if err := request.take(ctx, max(0, int64(min(len(req.Resources), most)*describedSize*replyCost)-request.held)); err != nil {
		most, tooMany = 0, err
	}
	for _, r := range req.Resources {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		err := tooMany
		if described < most && bytes < mostBytes {
			out.Configs, err = s.configsOf(ctx, resource{r.ResourceType, r.ResourceName})
			described += max(1, len(out.Configs)/len(topicconfig.All)) // a broker has several topics' worth
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); len(r.ConfigNames) > 0 {
			out.Configs = slices.DeleteFunc(out.Configs, func(c config) bool { return !slices.Contains(r.ConfigNames, c.Name) })
		}
		for i := range out.Configs {
			c := &out.Configs[i]
			if c.Value != nil {
				bytes += len(*c.Value)
			}
			if !req.IncludeSynonyms {
				c.ConfigSynonyms = nil
			}
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func (s *Server) configsOf(ctx context.Context, r resource) ([]config, error) {
	may := rightsOf(ctx)
	if err := cmp.Or(may.needFor(access.DescribeConfigs, r), s.checkResource(r)); err != nil {
		return nil, err
	}
	switch r.kind {
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" {
			return throttleConfigs(s.Directory.Controller.View(), controller.AllNodes), nil
		}
		return s.brokerConfigs(), nil
	case kmsg.ConfigResourceTypeBrokerLogger:
		return s.loggerConfigs(ctx), nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return groupConfigs(), nil
	default:
	}
	if err := topicconfig.CheckName(r.name); err != nil {
		return nil, refuse(kerr.InvalidTopicException, err.Error())
	}
	t := may.ByName[r.name]
	if t == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return topicConfigs(t.Configs), nil
}

// checkResource passes any topic. Of brokers, a node answers only for itself and for the default of all.
func (s *Server) checkResource(r resource) error {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		if id, err := strconv.Atoi(r.name); (err != nil || id != int(s.NodeID)) && r != (resource{kind: kmsg.ConfigResourceTypeBroker}) {
			return refuse(kerr.InvalidRequest, fmt.Sprintf("this is broker %d, not %.100q", s.NodeID, r.name))
		}
	case kmsg.ConfigResourceTypeGroupConfig:
		if r.name == "" {
			return refuse(kerr.InvalidRequest, "a group's name cannot be empty")
		}
	default:
		return errNoSuchConfigs
	}
	return nil
}

func topicConfigs(configs map[string]string) []config {
	out := make([]config, len(topicconfig.All))
	for i, setting := range topicconfig.All {
		c := config{Name: setting.Name, Value: &topicconfig.All[i].Default, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: setting.Type}
		if setting.Synonym != "" {
			c.ConfigSynonyms = []synonym{{Name: setting.Synonym, Value: c.Value, Source: c.Source}}
		}
		out[i] = overridden(c, configs, kmsg.ConfigSourceDynamicTopicConfig)
	}
	return out
}

// listConfigResources lists, as Kafka does, only those groups and subscriptions to client metrics that have settings
// of their own. None has. Version 0 asks only for the subscriptions.
func (s *Server) listConfigResources(ctx context.Context, req *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	if resp.ErrorCode = codeOf(need(ctx, access.DescribeConfigs, access.Cluster)); resp.ErrorCode != 0 {
		return resp
	}
	if slices.ContainsFunc(req.ResourceTypes, func(kind int8) bool { return !slices.Contains(resourceKinds, kmsg.ConfigResourceType(kind)) }) {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		return resp
	}
	var brokers []string
	for _, id := range s.Directory.Map().NodeIDs() {
		brokers = append(brokers, fmt.Sprint(id))
	}
	names := map[kmsg.ConfigResourceType][]string{
		kmsg.ConfigResourceTypeBroker: brokers, kmsg.ConfigResourceTypeBrokerLogger: brokers,
		kmsg.ConfigResourceTypeTopic: slices.Sorted(maps.Keys(s.Directory.Topics().ByName)),
	}
	for _, kind := range resourceKinds {
		if req.Version > 0 && (len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind))) {
			for _, name := range names[kind] {
				resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
			}
		}
	}
	return resp
}
