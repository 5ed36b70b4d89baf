package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

// resource is something that has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

var resourceKinds = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeClientMetrics,
	kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic,
}

// guarded returns what ACLs know the resource as.
func (r resource) guarded() access.Resource {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		return access.Topic(r.name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return access.Group(r.name)
	default:
		return access.Cluster
	}
}

var errNoSuchConfigs = refuse(kerr.InvalidRequest, "only topics, brokers, their loggers and groups have configs")

// needFor refuses a kind of resource that Kafka does not have, whatever the rights.
func (r rights) needFor(op access.Operation, on resource) error {
	if !slices.Contains(resourceKinds, on.kind) {
		return errNoSuchConfigs
	}
	return r.need(op, on.guarded())
}

// alteration is one resource's part of either request that changes configs.
type alteration struct {
	resource
	edits []kmsg.IncrementalAlterConfigsRequestResourceConfig
	// replace puts the settings that are not named back to their defaults.
	replace bool
}

func (s *Server) alterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true}
		for _, c := range r.Configs {
			edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value}
			alterations[i].edits = append(alterations[i].edits, edit)
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range s.alter(ctx, alterations, req.ValidateOnly) {
		out := kmsg.AlterConfigsResponseResource{ResourceType: alterations[i].kind, ResourceName: alterations[i].name}
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

func (s *Server) incrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, edits: r.Configs}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range s.alter(ctx, alterations, req.ValidateOnly) {
		out := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: alterations[i].kind, ResourceName: alterations[i].name}
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

var errResourceTwice = refuse(kerr.InvalidRequest, "the request names the resource more than once")

// alter returns an error, or nil, for each alteration, once the topics' leaders act on the new settings.
func (s *Server) alter(ctx context.Context, alterations []alteration, dryRun bool) []error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	stale := s.Directory.Controller.Sync(ctx)
	errs, topics, asked := make([]error, len(alterations)), scopeOf(ctx, access.AlterConfigs), map[resource]int{}
	for _, a := range alterations {
		asked[a.resource]++
	}
	var changes []controller.Configuration
	var places []int // of each change, in errs
	for i, a := range alterations {
		edits, err := a.checkedEdits()
		if err == nil {
			err = topics.needFor(access.AlterConfigs, a.resource)
		}
		switch {
		case asked[a.resource] > 1:
			errs[i] = errResourceTwice
		case stale != nil:
			errs[i] = stale
		case err != nil:
			errs[i] = err
		case a.kind != kmsg.ConfigResourceTypeTopic:
			errs[i] = s.alterOther(ctx, a, edits, dryRun)
		default:
			var t *directory.Topic
			if t, errs[i] = ownTopic(byName(topics, a.name)); t != nil {
				changes, places = append(changes, controller.Configuration{ID: t.ID, Edits: edits, Replace: a.replace}), append(places, i)
			}
		}
	}
	var changed []shadowindex.ID
	for i, err := range s.Directory.Controller.Configure(ctx, changes, dryRun) {
		if errs[places[i]] = err; err == nil && !dryRun {
			changed = append(changed, changes[i].ID)
		}
	}
	for i, a := range alterations {
		if !dryRun {
			connOf(ctx).audit(a.guarded().Type.String()+" "+a.name, describeEdits(a.edits), errs[i])
		}
	}
	s.awaitLeaders(ctx, changed)
	return errs
}

// checkedEdits checks the request's form. Values are for the controller, which has the current ones.
func (a alteration) checkedEdits() (edits []topicconfig.Edit, _ error) {
	named := map[string]bool{}
	for _, e := range a.edits {
		edit := topicconfig.Edit{Op: topicconfig.Op(e.Op), Name: e.Name}
		switch {
		case named[e.Name]:
			return nil, refuse(kerr.InvalidRequest, fmt.Sprintf("the request names %.100q more than once", e.Name))
		case edit.Op < topicconfig.Set || edit.Op > topicconfig.Subtract:
			return nil, refuse(kerr.InvalidRequest, fmt.Sprintf("operation %d is unknown", edit.Op))
		case edit.Op == topicconfig.Delete:
		case e.Value == nil:
			return nil, refuse(kerr.InvalidRequest, fmt.Sprintf("%.100q has no value", e.Name))
		default:
			edit.Value = *e.Value
		}
		edits, named[e.Name] = append(edits, edit), true
	}
	return edits, nil
}

// alterOther is for every resource but a topic. Deleting a setting that is not set succeeds, as in Kafka.
func (s *Server) alterOther(ctx context.Context, a alteration, edits []topicconfig.Edit, dryRun bool) error {
	switch err := s.checkResource(a.resource); {
	case err != nil:
		return err
	case a.kind == kmsg.ConfigResourceTypeBroker:
	case !slices.ContainsFunc(edits, func(e topicconfig.Edit) bool { return e.Op != topicconfig.Delete }):
		return nil
	case a.kind == kmsg.ConfigResourceTypeGroupConfig:
		return refuse(kerr.InvalidConfig, "a group cannot have settings of its own")
	default:
		return refuse(kerr.InvalidRequest, "a node's log level cannot be changed while it runs: restart it with another --log-level")
	}
	// Kafka's code for a bad broker setting is not that for a topic's.
	if _, err := topicconfig.AlterThrottles(nil, edits, false); err != nil {
		return refuse(kerr.InvalidRequest, err.Error())
	}
	change := controller.Throttling{Node: s.NodeID, Edits: edits, Replace: a.replace}
	if a.name == "" {
		change.Node = controller.AllNodes
	}
	return s.Directory.Controller.Throttle(ctx, change, dryRun)
}
