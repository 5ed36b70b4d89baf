package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/quota"
	"shadowlog/shadowindex"
)

// entityTypes are Kafka's names for the two halves of an entity.
var entityTypes = [...]string{"user", "client-id"}

// entity is a quota's user and client ID.
type entity [len(entityTypes)]shadowindex.Party

func (e entity) String() string {
	var parts []string
	for i, p := range e {
		if p.Scope != shadowindex.Unnamed {
			parts = append(parts, entityTypes[i]+"="+cmp.Or(p.Name, "<default>"))
		}
	}
	return strings.Join(parts, ",")
}

// quotaFilter has, for each half, nil or what it must be.
type quotaFilter [len(entityTypes)]*kmsg.DescribeClientQuotasRequestComponent

func newQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) (f quotaFilter, matchesNone bool, _ error) {
	for i, c := range components {
		switch half := slices.Index(entityTypes[:], c.EntityType); {
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return f, false, refuse(kerr.InvalidRequest, "a filter has a name if, and only if, its match is exact")
		case c.EntityType == "" || half >= 0 && f[half] != nil || c.EntityType == "ip" && len(components) > 1:
			return f, false, refuse(kerr.InvalidRequest, "a filter has user, client-id or both, each once, or else ip")
		case c.EntityType == "ip":
			return f, true, nil // Kafka's tool asks for these too
		case half < 0:
			return f, false, refuse(kerr.UnsupportedVersion, fmt.Sprintf("entity type %.100q is unknown", c.EntityType))
		default:
			f[half] = &components[i]
		}
	}
	return f, false, nil
}

func (f quotaFilter) picks(e entity, strict bool) bool {
	for half, c := range f {
		switch p := e[half]; {
		case c == nil && strict && p.Scope != shadowindex.Unnamed:
			return false
		case c == nil:
		case p.Scope == shadowindex.Unnamed, c.MatchType == kmsg.QuotasMatchTypeDefault && p.Scope != shadowindex.Default,
			c.Match != nil && p != shadowindex.Party{Scope: shadowindex.Named, Name: *c.Match}:
			return false
		}
	}
	return true
}

func describeQuotas(ctx context.Context, req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	resp, may := kmsg.NewPtrDescribeClientQuotasResponse(), rightsOf(ctx)
	filter, matchesNone, err := newQuotaFilter(req.Components)
	if resp.ErrorCode, resp.ErrorMessage = describe(cmp.Or(may.need(access.DescribeConfigs, access.Cluster), err)); resp.ErrorCode != 0 {
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	var last entity
	for _, q := range may.Own.Quotas {
		e := entity{q.User, q.Client}
		if matchesNone || !filter.picks(e, req.Strict) {
			continue
		}
		if e != last {
			last, resp.Entries = e, append(resp.Entries, kmsg.DescribeClientQuotasResponseEntry{Entity: e.described()})
		}
		out := &resp.Entries[len(resp.Entries)-1]
		out.Values = append(out.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: q.Key, Value: q.Value})
	}
	return resp
}

func (e entity) described() (halves []kmsg.DescribeClientQuotasResponseEntryEntity) {
	for i, p := range e {
		switch p.Scope {
		case shadowindex.Named:
			halves = append(halves, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityTypes[i], Name: &p.Name})
		case shadowindex.Default:
			halves = append(halves, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityTypes[i]})
		case shadowindex.Unnamed:
		}
	}
	return halves
}

func newEntity(halves []kmsg.AlterClientQuotasRequestEntryEntity) (e entity, _ error) {
	for _, h := range halves {
		switch half := slices.Index(entityTypes[:], h.Type); {
		case half < 0 || e[half].Scope != shadowindex.Unnamed:
			return e, refuse(kerr.InvalidRequest, "a quota is for a user, a client-id or both, each named once")
		case h.Name == nil:
			e[half].Scope = shadowindex.Default
		case *h.Name == "" || len(*h.Name) > access.MaxName:
			return e, refuse(kerr.InvalidRequest, fmt.Sprintf("a name has 1 to %d bytes", access.MaxName))
		default:
			e[half] = shadowindex.Party{Scope: shadowindex.Named, Name: *h.Name}
		}
	}
	if e == (entity{}) {
		return e, refuse(kerr.InvalidRequest, "the quota names neither a user nor a client-id")
	}
	return e, nil
}

// change returns an entry's edits, and what the audit log says of them.
func (e entity) change(ops []kmsg.AlterClientQuotasRequestEntryOp) (put, remove []shadowindex.Quota, text string, _ error) {
	named := map[string]int{}
	for _, op := range ops {
		q, known := shadowindex.Quota{User: e[0], Client: e[1], Key: op.Key}, slices.Contains(quota.Keys, op.Key)
		switch named[op.Key]++; {
		case !known && op.Remove: // it is not set, so this succeeds as in Kafka
		case !known:
			return nil, nil, "", refuse(kerr.InvalidRequest, fmt.Sprintf("%.100q is not one of the quotas here: %s", op.Key, strings.Join(quota.Keys, ", ")))
		case named[op.Key] > 1:
			return nil, nil, "", refuse(kerr.InvalidRequest, fmt.Sprintf("the request names %s more than once", op.Key))
		case op.Remove:
			remove, text = append(remove, q), text+" deleted "+op.Key
		case !(op.Value >= 1 && op.Value <= math.MaxInt64) || op.Value != math.Trunc(op.Value):
			return nil, nil, "", refuse(kerr.InvalidRequest, op.Key+" must be a whole number of bytes a second, and at least 1")
		default:
			q.Value = op.Value
			put, text = append(put, q), fmt.Sprintf("%s %s=%.0f", text, op.Key, op.Value)
		}
	}
	return put, remove, strings.TrimSpace(text), nil
}

func (s *Server) alterQuotas(ctx context.Context, req *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	type edit struct {
		entity
		text string
		err  error
	}
	refusal := need(ctx, access.AlterConfigs, access.Cluster)
	edits, named := make([]edit, len(req.Entries)), map[entity]bool{}
	var change access.Change
	for i, entry := range req.Entries {
		e, err := newEntity(entry.Entity)
		put, remove, text, badOp := e.change(entry.Ops)
		if named[e] {
			err = cmp.Or(err, refuse(kerr.InvalidRequest, "the request names the entity more than once"))
		}
		if edits[i], named[e] = (edit{e, text, cmp.Or(refusal, err, badOp)}), true; edits[i].err == nil {
			change.Put.Quotas, change.Remove.Quotas = append(change.Put.Quotas, put...), append(change.Remove.Quotas, remove...)
		}
	}
	if len(change.Put.Quotas)+len(change.Remove.Quotas) > 0 && !req.ValidateOnly {
		refusal = s.changeAccess(ctx, change)
	}
	resp := &kmsg.AlterClientQuotasResponse{Entries: make([]kmsg.AlterClientQuotasResponseEntry, len(edits))}
	for i, e := range edits {
		out, err := &resp.Entries[i], cmp.Or(e.err, refusal)
		out.ErrorCode, out.ErrorMessage = describe(err)
		for _, half := range req.Entries[i].Entity {
			out.Entity = append(out.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: half.Type, Name: half.Name})
		}
		if !req.ValidateOnly {
			connOf(ctx).audit("QUOTA "+e.String(), e.text, err)
		}
	}
	return resp
}
