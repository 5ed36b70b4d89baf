package brokertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker"
	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/shadowindex"
)

// PasswordOf is the password that Guard and AddUser give a user.
func PasswordOf(user string) string { return "secret of " + user }

// Guard makes a node take passwords, and gives it the superuser admin.
func Guard(t testing.TB, c *broker.Config) {
	t.Helper()
	c.Auth.Mechanisms, c.Auth.AdminPasswordFile = []string{auth.Plain, auth.Scram256, auth.Scram512}, authtest.File(t, PasswordOf(auth.Admin))
}

// Secure starts TLS on a new connection. The handshake is part of the first request.
func (c *Client) Secure(config *tls.Config) *Client {
	c.Conn = tls.Client(c.Conn, config)
	return c
}

// TryLogin authenticates, or does so again. It returns the session's lifetime in milliseconds.
func (c *Client) TryLogin(mechanism sasl.Mechanism) (lifetime int64, _ error) {
	shaken, err := Try[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()})
	if err != nil || shaken.ErrorCode != 0 {
		return 0, cmp.Or(err, kerr.ErrorForCode(cmp.Or(shaken, &kmsg.SASLHandshakeResponse{}).ErrorCode))
	}
	session, message, err := mechanism.Authenticate(context.Background(), "")
	for done := false; err == nil && !done; {
		var resp *kmsg.SASLAuthenticateResponse
		if resp, err = Try[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message}); err != nil {
			return 0, err
		}
		if resp.ErrorCode != 0 {
			return 0, fmt.Errorf("%w: %s", kerr.ErrorForCode(resp.ErrorCode), *cmp.Or(resp.ErrorMessage, new("")))
		}
		lifetime = resp.SessionLifetimeMillis
		done, message, err = session.Challenge(resp.SASLAuthBytes)
	}
	return lifetime, err
}

// Scram is a user's way in, with the password of PasswordOf.
func Scram(user string) sasl.Mechanism {
	return scram.Auth{User: user, Pass: PasswordOf(user)}.AsSha256Mechanism()
}

// Login authenticates with Scram, which must work.
func (c *Client) Login(user string) *Client {
	c.t.Helper()
	if _, err := c.TryLogin(Scram(user)); err != nil {
		c.t.Fatalf("log in as %s: %v", user, err)
	}
	return c
}

// UserRequest gives a user a password for both hashes.
func UserRequest(user, password string) *kmsg.AlterUserSCRAMCredentialsRequest {
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, hash := range access.Hashes {
		salt := []byte(rand.Text())
		salted, _ := access.SaltPassword(hash, password, salt, access.MinIterations) // it fails only on a short salt
		req.Upsertions = append(req.Upsertions,
			kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: int8(hash), Iterations: access.MinIterations, Salt: salt, SaltedPassword: salted})
	}
	return req
}

// AddUser must work.
func (c *Client) AddUser(user string) {
	c.t.Helper()
	if err := kerr.ErrorForCode(Ask[*kmsg.AlterUserSCRAMCredentialsResponse](c, UserRequest(user, PasswordOf(user))).Results[0].ErrorCode); err != nil {
		c.t.Fatalf("add user %s: %v", user, err)
	}
}

// ParseACL reads one such as "allow alice read topic logs-*", "deny * all group *" or "allow bob alter cluster".
// A host may follow the name. It panics on anything else.
func ParseACL(text string) shadowindex.ACL {
	words := strings.Fields(text)
	permission, err1 := kmsg.ParseACLPermissionType(words[0])
	op, err2 := kmsg.ParseACLOperation(words[2])
	resource, err3 := kmsg.ParseACLResourceType(words[3])
	if err := cmp.Or(err1, err2, err3); err != nil {
		panic(err)
	}
	words = append(words, []string{access.Cluster.Name, access.Wildcard}[len(words)-4:]...)
	a := shadowindex.ACL{Resource: resource, Pattern: access.Literal, Name: words[4], Principal: access.UserPrefix + words[1], Host: words[5], Operation: op, Permission: permission}
	if prefix, prefixed := strings.CutSuffix(a.Name, access.Wildcard); prefixed && prefix != "" {
		a.Pattern, a.Name = access.Prefixed, prefix
	}
	return a
}

// GrantRequest creates ACLs that are written as for ParseACL.
func GrantRequest(acls ...string) *kmsg.CreateACLsRequest {
	req := &kmsg.CreateACLsRequest{Version: 3}
	for _, text := range acls {
		a := ParseACL(text)
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: a.Resource, ResourceName: a.Name, ResourcePatternType: a.Pattern, Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
		})
	}
	return req
}

// Grant sends GrantRequest, which must work.
func (c *Client) Grant(acls ...string) {
	c.t.Helper()
	for i, result := range Ask[*kmsg.CreateACLsResponse](c, GrantRequest(acls...)).Results {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			c.t.Fatalf("%s: %v", acls[i], err)
		}
	}
}

// Revoke deletes an ACL, and returns the error of the filter or of what it matched.
func (c *Client) Revoke(acl string) error {
	c.t.Helper()
	a := ParseACL(acl)
	result := Ask[*kmsg.DeleteACLsResponse](c, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: a.Resource, ResourceName: &a.Name, ResourcePatternType: a.Pattern, Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.Permission,
	}}}).Results[0]
	if result.ErrorCode == 0 && len(result.MatchingACLs) != 1 {
		return fmt.Errorf("it matched %d ACLs", len(result.MatchingACLs))
	} else if result.ErrorCode == 0 {
		result.ErrorCode = result.MatchingACLs[0].ErrorCode
	}
	return kerr.ErrorForCode(result.ErrorCode)
}

// AllACLsRequest describes every ACL.
func AllACLsRequest() *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

// ACLs lists them all, in a catalog's order.
func (c *Client) ACLs() (acls []shadowindex.ACL) {
	c.t.Helper()
	resp := Ask[*kmsg.DescribeACLsResponse](c, AllACLsRequest())
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		c.t.Fatal(err)
	}
	for _, r := range resp.Resources {
		for _, a := range r.ACLs {
			acls = append(acls, shadowindex.ACL{
				Resource: r.ResourceType, Pattern: r.ResourcePatternType, Name: r.ResourceName, Principal: a.Principal, Host: a.Host, Operation: a.Operation, Permission: a.PermissionType,
			})
		}
	}
	return access.Sorted(acls)
}

// QuotaRequest sets one quota of a user.
func QuotaRequest(user, key string, rate float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Version: 1, Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: rate}},
	}}}
}

// SetQuota sends QuotaRequest, which must work.
func (c *Client) SetQuota(user, key string, rate float64) {
	c.t.Helper()
	if err := kerr.ErrorForCode(Ask[*kmsg.AlterClientQuotasResponse](c, QuotaRequest(user, key, rate)).Entries[0].ErrorCode); err != nil {
		c.t.Fatalf("set %s of %s: %v", key, user, err)
	}
}
