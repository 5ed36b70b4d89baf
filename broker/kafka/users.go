package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

var (
	errUserTwice    = refuse(kerr.DuplicateResource, "the request names the user more than once")
	errNoCredential = refuse(kerr.ResourceNotFound, "the cluster has no such user, or the user has no such credential")
)

// describeUsers includes those of the origin that can log in here.
func describeUsers(ctx context.Context, req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	resp, may := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse(), rightsOf(ctx)
	denial := may.need(access.Describe, access.Cluster)
	resp.ErrorCode, resp.ErrorMessage = describe(denial)
	var names []string
	asked := map[string]int{}
	for _, u := range req.Users {
		if asked[u.Name]++; asked[u.Name] == 1 {
			names = append(names, u.Name)
		}
	}
	if len(names) == 0 && denial == nil {
		for _, c := range slices.Concat(may.Own.Credentials, may.Inherited.Credentials) {
			names = append(names, c.User)
		}
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	for _, name := range names {
		out, credentials, err := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}, may.Credentials(name), denial
		if asked[name] > 1 {
			err = cmp.Or(err, errUserTwice)
		} else if len(credentials) == 0 {
			err = cmp.Or(err, errNoCredential)
		}
		for i := 0; err == nil && i < len(credentials); i++ {
			out.CredentialInfos = append(out.CredentialInfos,
				kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(credentials[i].Hash), Iterations: credentials[i].Iterations})
		}
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Results = append(resp.Results, out)
	}
	return resp
}

// userChange is all that a request does to one user, which holds together or not at all.
type userChange struct {
	put, remove []shadowindex.Credential
	err         error
}

func (u *userChange) add(list *[]shadowindex.Credential, c shadowindex.Credential, err error) {
	if slices.ContainsFunc(slices.Concat(u.put, u.remove), func(other shadowindex.Credential) bool { return other.Hash == c.Hash }) {
		err = cmp.Or(err, errUserTwice)
	}
	if u.err = cmp.Or(u.err, err); u.err == nil {
		*list = append(*list, c)
	}
}

func (u *userChange) String() (text string) {
	for _, c := range u.put {
		text += " set " + access.MechanismOf(c.Hash)
	}
	for _, c := range u.remove {
		text += " deleted " + access.MechanismOf(c.Hash)
	}
	return text[min(1, len(text)):]
}

func checkUser(name string, mechanism int8) error {
	switch {
	case name == "" || len(name) > access.MaxName:
		return refuse(kerr.UnacceptableCredential, fmt.Sprintf("a user's name has 1 to %d bytes", access.MaxName))
	case !slices.Contains(access.Hashes, shadowindex.Scram(mechanism)):
		return refuse(kerr.UnsupportedSaslMechanism, "the mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512")
	}
	return nil
}

func (s *Server) newCredential(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) (c shadowindex.Credential, _ error) {
	switch err := checkUser(u.Name, u.Mechanism); {
	case err != nil:
		return c, err
	case s.Guard.Reserves(u.Name):
		return c, refuse(kerr.UnacceptableCredential, "this user's password is in the node's --admin-password-file: change it there")
	case u.Iterations < access.MinIterations || u.Iterations > access.MaxIterations:
		return c, refuse(kerr.UnacceptableCredential, fmt.Sprintf("the iterations must be from %d to %d", access.MinIterations, access.MaxIterations))
	case len(u.Salt) == 0 || len(u.Salt) > access.MaxName || len(u.SaltedPassword) == 0:
		return c, refuse(kerr.UnacceptableCredential, fmt.Sprintf("a credential needs a salted password, and a salt of 1 to %d bytes", access.MaxName))
	}
	return access.NewCredential(u.Name, shadowindex.Scram(u.Mechanism), u.Iterations, u.Salt, u.SaltedPassword), nil
}

func (s *Server) alterUsers(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	may, refusal := s.mayChangeAccess(ctx, access.Alter)
	var names []string
	users := map[string]*userChange{}
	user := func(name string) *userChange {
		if users[name] == nil {
			names, users[name] = append(names, name), &userChange{err: refusal}
		}
		return users[name]
	}
	for _, d := range req.Deletions {
		c, err := shadowindex.Credential{User: d.Name, Hash: shadowindex.Scram(d.Mechanism)}, cmp.Or(refusal, checkUser(d.Name, d.Mechanism))
		if err == nil {
			err = checkDeletion(may.rights, c)
		}
		u := user(d.Name)
		u.add(&u.remove, c, err)
	}
	for _, upsertion := range req.Upsertions {
		c, err := s.newCredential(upsertion)
		clear(upsertion.SaltedPassword) // it is as good as the password, and the frame goes back to a pool
		u := user(upsertion.Name)
		u.add(&u.put, c, err)
	}
	var change access.Change
	for _, u := range users {
		if u.err == nil {
			change.Put.Credentials, change.Remove.Credentials = append(change.Put.Credentials, u.put...), append(change.Remove.Credentials, u.remove...)
		}
	}
	if len(change.Put.Credentials)+len(change.Remove.Credentials) > 0 {
		refusal = s.changeAccess(ctx, change)
	}
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, name := range names {
		out, err := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}, cmp.Or(users[name].err, refusal)
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Results = append(resp.Results, out)
		connOf(ctx).audit("USER "+name, users[name].String(), err)
	}
	return resp
}

func checkDeletion(may rights, c shadowindex.Credential) error {
	if _, found := slices.BinarySearchFunc(may.Own.Credentials, c, shadowindex.Credential.Compare); found {
		return nil
	}
	if _, found := slices.BinarySearchFunc(may.Credentials(c.User), c, shadowindex.Credential.Compare); found {
		return refuse(kerr.PolicyViolation, "the user is the origin's: delete it there")
	}
	return errNoCredential
}
