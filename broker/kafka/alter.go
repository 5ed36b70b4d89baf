package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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
	errs, topics, asked := make([]error, len(alterations)), s.Directory.Topics(), map[resource]int{}
	for _, a := range alterations {
		asked[a.resource]++
	}
	var changes []controller.Configuration
	var places []int // of each change, in errs
	for i, a := range alterations {
		switch change, err := a.configuration(topics); {
		case asked[a.resource] > 1:
			errs[i] = errResourceTwice
		case stale != nil:
			errs[i] = stale
		case err != nil:
			errs[i] = err
		default:
			changes, places = append(changes, change), append(places, i)
		}
	}
	var changed []shadowindex.ID
	for i, err := range s.Directory.Controller.Configure(ctx, changes, dryRun) {
		if errs[places[i]] = err; err == nil && !dryRun {
			changed = append(changed, changes[i].ID)
		}
	}
	s.awaitLeaders(ctx, changed)
	return errs
}

// configuration checks the request's form. Values are for the controller, which has the current ones.
func (a alteration) configuration(topics *directory.Topics) (c controller.Configuration, _ error) {
	named := map[string]bool{}
	for _, e := range a.edits {
		edit := topicconfig.Edit{Op: topicconfig.Op(e.Op), Name: e.Name}
		switch {
		case named[e.Name]:
			return c, refuse(kerr.InvalidRequest, fmt.Sprintf("the request names %.100q more than once", e.Name))
		case edit.Op < topicconfig.Set || edit.Op > topicconfig.Subtract:
			return c, refuse(kerr.InvalidRequest, fmt.Sprintf("operation %d is unknown", edit.Op))
		case edit.Op == topicconfig.Delete:
		case e.Value == nil:
			return c, refuse(kerr.InvalidRequest, fmt.Sprintf("%.100q has no value", e.Name))
		default:
			edit.Value = *e.Value
		}
		c.Edits, named[e.Name] = append(c.Edits, edit), true
	}
	switch a.kind {
	case kmsg.ConfigResourceTypeTopic:
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		return c, refuse(kerr.InvalidRequest, "a node's settings cannot be changed while it runs: restart it with other flags, or change the topics' settings")
	default:
		return c, refuse(kerr.InvalidRequest, "only topics have configs that can be changed")
	}
	t, err := ownTopic(byName(topics, a.name))
	if err == nil {
		c.ID, c.Replace = t.ID, a.replace
	}
	return c, err
}
