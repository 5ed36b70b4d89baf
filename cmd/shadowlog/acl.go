package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

type aclTool struct {
	kafkaClient
	guard
	topics, groups, transactions, operations, hosts []string
	cluster, producer, consumer, json               bool
}

// listedACL is a line of --json.
type listedACL struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Pattern    string `json:"pattern"`
	Name       string `json:"name"`
	Host       string `json:"host"`
}

func newACL() *cobra.Command {
	t := &aclTool{}
	cmd := t.group("acl", "Say who may do what")
	allow := t.command("allow USER", "Give a user rights", cobra.ExactArgs(1), t.creator(kmsg.ACLPermissionTypeAllow),
		"  shadowlog acl allow alice --producer --topic orders\n  shadowlog acl allow bob --consumer --topic 'logs-*' --group billing\n"+
			"  shadowlog acl allow prometheus --operation describe --cluster --host 10.0.0.0/8")
	deny := t.command("deny USER", "Take rights away, whatever other ACLs allow", cobra.ExactArgs(1), t.creator(kmsg.ACLPermissionTypeDeny),
		"  shadowlog acl deny '*' --operation delete --topic orders")
	list := t.command("list [USER]", "Show the ACLs, or those that bear on a user or a resource", cobra.MaximumNArgs(1), t.list, "  shadowlog acl list --topic orders")
	remove := t.command("delete USER", "Delete a user's ACLs, or only those with these resources and operations", cobra.ExactArgs(1), t.delete,
		"  shadowlog acl delete alice --topic orders --dry-run")
	allow.Flags().BoolVar(&t.producer, "producer", false, "write to the topics and transactional IDs, and create the topics")
	allow.Flags().BoolVar(&t.consumer, "consumer", false, "read the topics, in the groups")
	t.guard.addFlags(remove)
	cmd.AddCommand(allow, deny, list, remove)
	return cmd
}

func (t *aclTool) command(use, short string, args cobra.PositionalArgs, run func(*cobra.Command, []string) error, example string) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: args, PreRunE: refuseEmptyLists, RunE: run, Example: example,
		Long: short + ".\n\nA resource's name that ends in * is a prefix, and * alone is every user or resource. Each flag can be repeated.",
	}
	f := cmd.Flags()
	f.StringSliceVar(&t.topics, "topic", nil, "`names` of topics")
	f.StringArrayVar(&t.groups, "group", nil, "`name` of a consumer group")
	f.StringArrayVar(&t.transactions, "transactional-id", nil, "a transactional `ID`")
	f.BoolVar(&t.cluster, "cluster", false, "the cluster itself, which covers the admin API")
	f.StringSliceVar(&t.operations, "operation", nil, "`names`: "+operationNames)
	f.StringSliceVar(&t.hosts, "host", nil, "IP `addresses` or networks that the client comes from (default: any)")
	f.BoolVar(&t.json, "json", false, "print a line of JSON for each ACL")
	return cmd
}

// refuseEmptyLists stops a script's unset variable from reading as no flag, which means every topic, operation or host.
func refuseEmptyLists(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"topic", "operation", "host"} {
		if list, _ := cmd.Flags().GetStringSlice(name); len(list) == 0 && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

const operationNames = "read, write, create, delete, alter, describe, describe-configs, alter-configs, idempotent-write, cluster-action, all"

func principalOf(user string) string {
	return access.UserPrefix + strings.TrimPrefix(user, access.UserPrefix)
}

// resources returns ACLs that have only that part.
func (t *aclTool) resources() (resources []shadowindex.ACL) {
	add := func(kind kmsg.ACLResourceType, names []string) {
		for _, name := range names {
			a := shadowindex.ACL{Resource: kind, Pattern: access.Literal, Name: name}
			if prefix, prefixed := strings.CutSuffix(name, access.Wildcard); prefixed && prefix != "" {
				a.Pattern, a.Name = access.Prefixed, prefix
			}
			resources = append(resources, a)
		}
	}
	add(kmsg.ACLResourceTypeTopic, t.topics)
	add(kmsg.ACLResourceTypeGroup, t.groups)
	add(kmsg.ACLResourceTypeTransactionalId, t.transactions)
	if t.cluster {
		add(access.Cluster.Type, []string{access.Cluster.Name})
	}
	return resources
}

func (t *aclTool) parseOperations() (ops []access.Operation, _ error) {
	for _, name := range t.operations {
		op, err := kmsg.ParseACLOperation(name)
		if err != nil || op == kmsg.ACLOperationAny {
			return nil, fmt.Errorf("--operation has %q: choose from %s", name, operationNames)
		}
		ops = append(ops, op)
	}
	return ops, nil
}

func (t *aclTool) implied(kind kmsg.ACLResourceType) (ops []access.Operation) {
	if t.producer && kind == kmsg.ACLResourceTypeTopic {
		ops = append(ops, access.Write, access.Create)
	} else if t.producer && kind == kmsg.ACLResourceTypeTransactionalId {
		ops = append(ops, access.Write)
	}
	if t.consumer && (kind == kmsg.ACLResourceTypeTopic || kind == kmsg.ACLResourceTypeGroup) {
		ops = append(ops, access.Read)
	}
	return ops
}

// wanted refuses what could never match a request, since a denial of that would only seem to protect.
func (t *aclTool) wanted(user string, permission kmsg.ACLPermissionType) (acls []shadowindex.ACL, _ error) {
	given, err := t.parseOperations()
	if err != nil || len(t.resources()) == 0 {
		return nil, cmp.Or(err, errors.New("give --topic, --group, --transactional-id or --cluster"))
	}
	if user, err = userOf(user); err != nil {
		return nil, err
	} else if user != access.Wildcard && strings.HasSuffix(user, access.Wildcard) {
		return nil, fmt.Errorf("user %q cannot be a prefix: name one user, or * for all", user)
	}
	if len(t.hosts) == 0 {
		t.hosts = []string{access.Wildcard}
	}
	for _, a := range t.resources() {
		ops := append(t.implied(a.Resource), given...)
		if len(ops) == 0 {
			return nil, fmt.Errorf("give --operation, to say what may or may not be done with %s %q", a.Resource, a.Name)
		}
		if a.Resource == kmsg.ACLResourceTypeTopic && a.Name != access.Wildcard && strings.Contains(a.Name, access.Wildcard) {
			return nil, fmt.Errorf("--topic has %q: a * can only end a name", a.Name)
		}
		for _, a.Operation = range ops {
			for _, host := range t.hosts {
				a.Host = spellHost(host)
				if _, err := netip.ParseAddr(a.Host); err != nil && a.Host != access.Wildcard && !strings.Contains(a.Host, "/") {
					return nil, fmt.Errorf("--host has %q: give an IP address or a network, since names are not looked up", a.Host)
				}
				a.Principal, a.Permission = access.UserPrefix+user, permission
				acls, err = append(acls, a), cmp.Or(err, access.CheckACL(a))
			}
		}
	}
	return access.Sorted(acls), err
}

func (t *aclTool) creator(permission kmsg.ACLPermissionType) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		acls, err := t.wanted(args[0], permission)
		if err != nil {
			return err
		}
		req := kmsg.NewPtrCreateACLsRequest()
		for _, a := range acls {
			req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: a.Resource, ResourceName: a.Name, ResourcePatternType: a.Pattern, Principal: a.Principal, Host: a.Host,
				Operation: a.Operation, PermissionType: a.Permission,
			})
		}
		resp, err := request[*kmsg.CreateACLsResponse](cmd.Context(), &t.kafkaClient, req)
		for i := 0; err == nil && i < len(resp.Results); i++ {
			err = refusal(resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage)
		}
		if err != nil {
			return err
		}
		return t.show(cmd, acls)
	}
}

// find returns the ACLs that pass the flags. With bearing set, it includes those with wildcards and prefixes that apply too.
func (t *aclTool) find(cmd *cobra.Command, users []string, bearing bool) (acls []shadowindex.ACL, _ error) {
	ops, err := t.parseOperations()
	if err != nil {
		return nil, err
	}
	resp, err := request[*kmsg.DescribeACLsResponse](cmd.Context(), &t.kafkaClient, &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Resources {
		a := shadowindex.ACL{Resource: r.ResourceType, Pattern: r.ResourcePatternType, Name: r.ResourceName}
		if !anyOf(t.resources(), func(want shadowindex.ACL) bool {
			return want == a || bearing && access.Covers(a, access.Resource{Type: want.Resource, Name: want.Name})
		}) {
			continue
		}
		for _, e := range r.ACLs {
			a.Principal, a.Host, a.Operation, a.Permission = e.Principal, e.Host, e.Operation, e.PermissionType
			if anyOf(users, func(user string) bool {
				return a.Principal == principalOf(user) || bearing && a.Principal == principalOf(access.Wildcard)
			}) &&
				anyOf(ops, func(op access.Operation) bool {
					return a.Operation == op || bearing && a.Operation == kmsg.ACLOperationAll
				}) &&
				anyOf(t.hosts, func(host string) bool {
					return a.Host == host || a.Host == spellHost(host) || bearing && hostCovers(a.Host, host)
				}) {
				acls = append(acls, a)
			}
		}
	}
	return acls, refusal(resp.ErrorCode, resp.ErrorMessage)
}

func hostCovers(pattern, host string) bool {
	address, _ := netip.ParseAddr(host) // a network or a * is only covered by a *
	network, _ := netip.ParsePrefix(pattern)
	return pattern == access.Wildcard || network.Contains(address)
}

// anyOf passes an empty list.
func anyOf[T comparable](wanted []T, matches func(T) bool) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, matches)
}

func (t *aclTool) list(cmd *cobra.Command, args []string) error {
	acls, err := t.find(cmd, args, true)
	if err != nil {
		return err
	}
	return t.show(cmd, acls)
}

func (t *aclTool) delete(cmd *cobra.Command, args []string) error {
	acls, err := t.find(cmd, args, false)
	if err != nil || len(acls) == 0 {
		return cmp.Or(err, errors.New("no ACL has exactly that user and those resources and operations: 'shadowlog acl list' shows them"))
	}
	if t.dryRun {
		return t.show(cmd, acls)
	}
	if ok, err := t.allows(cmd, fmt.Sprintf("delete %s, which --dry-run lists", several(int64(len(acls)), "ACL"))); !ok {
		return err
	}
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, a := range acls {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: a.Resource, ResourceName: &a.Name, ResourcePatternType: a.Pattern, Principal: &a.Principal, Host: &a.Host,
			Operation: a.Operation, PermissionType: a.Permission,
		})
	}
	resp, err := request[*kmsg.DeleteACLsResponse](cmd.Context(), &t.kafkaClient, req)
	if err != nil {
		return err
	}
	var deleted []shadowindex.ACL
	for i, result := range resp.Results[:min(len(acls), len(resp.Results))] {
		err = cmp.Or(err, refusal(result.ErrorCode, result.ErrorMessage))
		for _, match := range result.MatchingACLs {
			if err = cmp.Or(err, refusal(match.ErrorCode, match.ErrorMessage)); match.ErrorCode == 0 {
				deleted = append(deleted, acls[i])
			}
		}
	}
	if len(deleted) == 0 {
		return err
	}
	return cmp.Or(t.show(cmd, deleted), err)
}

func (t *aclTool) show(cmd *cobra.Command, acls []shadowindex.ACL) error {
	text := []byte("PRINCIPAL\tPERMISSION\tOPERATION\tRESOURCE\tPATTERN\tNAME\tHOST\n")
	for _, a := range acls {
		l := listedACL{a.Principal, a.Permission.String(), a.Operation.String(), a.Resource.String(), a.Pattern.String(), a.Name, a.Host}
		if !t.json {
			text = fmt.Appendf(text, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", printable(l.Principal), l.Permission, l.Operation, l.Resource, l.Pattern, printable(l.Name), printable(l.Host))
		} else if err := writeJSON(cmd.OutOrStdout(), l); err != nil {
			return err
		}
	}
	if t.json {
		return nil
	}
	return writeTable(cmd.OutOrStdout(), string(text))
}

// spellHost makes a network of an IPv6 address, which as in Kafka allows nobody unless it is written out in full.
func spellHost(host string) string {
	address, err := netip.ParseAddr(host)
	if address = address.Unmap().WithZone(""); err != nil {
		return host
	} else if address.Is4() {
		return address.String()
	}
	return netip.PrefixFrom(address, address.BitLen()).String()
}
