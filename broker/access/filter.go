package access

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// The newest codes that Kafka 4.4 knows. An ACL may name what no request here needs, so that Kafka's can be copied.
const (
	lastResourceType = kmsg.ACLResourceTypeUser
	lastOperation    = kmsg.ACLOperationDescribeTokens + 1 // TWO_PHASE_COMMIT
)

// Filter picks ACLs. A nil text is any.
type Filter struct {
	Resource              kmsg.ACLResourceType
	Pattern               kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             kmsg.ACLOperation
	Permission            kmsg.ACLPermissionType
}

// Check refuses codes that mean nothing.
func (f Filter) Check() error {
	if f.Resource < 1 || f.Resource > lastResourceType || f.Pattern < 1 || f.Pattern > Prefixed ||
		f.Operation < 1 || f.Operation > lastOperation || f.Permission < 1 || f.Permission > kmsg.ACLPermissionTypeAllow {
		return errors.New("the resource type, pattern type, operation or permission is unknown")
	}
	return nil
}

// Picks reports whether an ACL passes the filter.
func (f Filter) Picks(a shadowindex.ACL) bool {
	is := func(want *string, text string) bool { return want == nil || *want == text }
	named := is(f.Name, a.Name) && (f.Pattern == kmsg.ACLResourcePatternTypeAny || f.Pattern == a.Pattern)
	if f.Pattern == kmsg.ACLResourcePatternTypeMatch {
		named = f.Name == nil || Covers(a, Resource{a.Resource, *f.Name})
	}
	return named && is(f.Principal, a.Principal) && is(f.Host, a.Host) && (f.Resource == kmsg.ACLResourceTypeAny || f.Resource == a.Resource) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) && (f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == a.Permission)
}

// CheckACL refuses an ACL that cannot be stored.
func CheckACL(a shadowindex.ACL) error {
	if err := (Filter{Resource: a.Resource, Pattern: a.Pattern, Operation: a.Operation, Permission: a.Permission}).Check(); err != nil {
		return err
	}
	switch {
	case a.Resource == kmsg.ACLResourceTypeAny || a.Pattern < Literal || a.Operation == kmsg.ACLOperationAny || a.Permission == kmsg.ACLPermissionTypeAny:
		return errors.New("ANY and MATCH are for filters, not for an ACL")
	case a.Name == "":
		return errors.New("the resource's name is empty")
	case max(len(a.Name), len(a.Principal), len(a.Host)) > MaxName:
		return fmt.Errorf("a resource name, principal or host has at most %d bytes", MaxName)
	case a.Resource == Cluster.Type && a.Name != Cluster.Name:
		return fmt.Errorf("the cluster's name is %s", Cluster.Name)
	case !strings.Contains(a.Principal, ":"):
		return fmt.Errorf("principal %q has no type: write User:name", a.Principal)
	case a.Host == "":
		return errors.New("the host is empty: write * for any")
	}
	// No client's address is IPv4 within IPv6, so such a network would deny nobody.
	if network, err := netip.ParsePrefix(a.Host); (err != nil || network.Addr().Is4In6()) && strings.Contains(a.Host, "/") {
		return fmt.Errorf("host %q is not a network such as 10.0.0.0/8", a.Host)
	}
	return nil
}
