package shadowindex

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/codec"
)

// Access says who may use a cluster, for what, and how much. Each list is sorted by its items' Compare, has no two
// that compare equal, and is never changed in place.
type Access struct {
	// Enforced means that what no ACL allows is denied. It is never unset.
	Enforced    bool
	ACLs        []ACL
	Credentials []Credential
	Quotas      []Quota
}

// ACL is one of Kafka's ACL bindings.
type ACL struct {
	Resource        kmsg.ACLResourceType
	Pattern         kmsg.ACLResourcePatternType
	Name            string
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// Compare puts the ACLs of one resource together, and within those the ones of one principal.
func (a ACL) Compare(b ACL) int {
	return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Pattern, b.Pattern), strings.Compare(a.Name, b.Name),
		strings.Compare(a.Principal, b.Principal), strings.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

func (a ACL) encode(w *codec.Writer) {
	w.Raw([]byte{byte(a.Resource), byte(a.Pattern), byte(a.Operation), byte(a.Permission)})
	w.Text(a.Name)
	w.Text(a.Principal)
	w.Text(a.Host)
}

func decodeACL(r *codec.Reader) ACL {
	var codes [4]byte
	r.Fill(codes[:])
	return ACL{
		Resource: kmsg.ACLResourceType(codes[0]), Pattern: kmsg.ACLResourcePatternType(codes[1]), Operation: kmsg.ACLOperation(codes[2]),
		Permission: kmsg.ACLPermissionType(codes[3]), Name: r.Text(), Principal: r.Text(), Host: r.Text(),
	}
}

// Scram is the hash of a SCRAM mechanism, numbered as in Kafka.
type Scram int8

// The hashes of SCRAM.
const (
	SHA256 Scram = 1
	SHA512 Scram = 2
)

// Credential is what RFC 5802 has a server keep. It checks a password, and cannot stand in for one.
type Credential struct {
	User       string
	Hash       Scram
	Iterations int32
	// These hold raw bytes.
	Salt, StoredKey, ServerKey string
}

// Compare looks at the user and the hash.
func (c Credential) Compare(d Credential) int {
	return cmp.Or(strings.Compare(c.User, d.User), cmp.Compare(c.Hash, d.Hash))
}

func (c Credential) encode(w *codec.Writer) {
	w.Text(c.User)
	w.Int(int64(c.Hash))
	w.Int(int64(c.Iterations))
	w.Text(c.Salt)
	w.Text(c.StoredKey)
	w.Text(c.ServerKey)
}

func decodeCredential(r *codec.Reader) Credential {
	user, hash := r.Text(), r.Int()
	r.Require(hash == int64(SHA256) || hash == int64(SHA512))
	return Credential{user, Scram(hash), r.Int32(), r.Text(), r.Text(), r.Text()}
}

// Scope says how a quota names a user or a client ID.
type Scope uint8

const (
	// Unnamed is shared by all of them.
	Unnamed Scope = iota
	// Default is for each that has no quota of its own.
	Default
	// Named is for one.
	Named
)

// Party is the user or the client ID of a quota.
type Party struct {
	Scope Scope
	Name  string
}

// Compare orders by scope, and then by name.
func (p Party) Compare(q Party) int {
	return cmp.Or(cmp.Compare(p.Scope, q.Scope), strings.Compare(p.Name, q.Name))
}

func decodeParty(r *codec.Reader) Party {
	scope := r.Uint()
	r.Require(scope <= uint64(Named))
	return Party{Scope(scope), r.Text()}
}

// Quota is one of Kafka's client quotas.
type Quota struct {
	User, Client Party
	Key          string
	Value        float64
}

// Compare looks at all but the value.
func (q Quota) Compare(p Quota) int {
	return cmp.Or(q.User.Compare(p.User), q.Client.Compare(p.Client), strings.Compare(q.Key, p.Key))
}

func (q Quota) encode(w *codec.Writer) {
	for _, p := range []Party{q.User, q.Client} {
		w.Uint(uint64(p.Scope))
		w.Text(p.Name)
	}
	w.Text(q.Key)
	w.Uint(math.Float64bits(q.Value))
}

func decodeQuota(r *codec.Reader) Quota {
	q := Quota{decodeParty(r), decodeParty(r), r.Text(), math.Float64frombits(r.Uint())}
	r.Require(q.Value >= 0)
	return q
}

// EncodeChanges writes what turns old into a.
func (a Access) EncodeChanges(w *codec.Writer, old Access) {
	w.Bool(a.Enforced)
	encodeListChanges(w, old.ACLs, a.ACLs, ACL.encode)
	encodeListChanges(w, old.Credentials, a.Credentials, Credential.encode)
	encodeListChanges(w, old.Quotas, a.Quotas, Quota.encode)
}

// DecodeChanges returns a with the changes that EncodeChanges wrote.
func (a Access) DecodeChanges(r *codec.Reader) Access {
	return Access{r.Bool(), decodeListChanges(r, a.ACLs, decodeACL), decodeListChanges(r, a.Credentials, decodeCredential), decodeListChanges(r, a.Quotas, decodeQuota)}
}

// Item is something that Access or Registry lists.
type Item[T comparable] interface {
	comparable
	Compare(T) int
}

// encodeListChanges gives a removed item by its place, so that a manifest does not repeat an old credential.
func encodeListChanges[T Item[T]](w *codec.Writer, old, next []T, encode func(T, *codec.Writer)) {
	var removed []uint64
	var added []T
	// Most changes of a catalog leave these lists alone, and they can be long.
	same := len(old) == len(next) && (len(old) == 0 || &old[0] == &next[0])
	for i, j := 0, 0; !same && (i < len(old) || j < len(next)); {
		switch {
		case i < len(old) && j < len(next) && old[i] == next[j]:
			i, j = i+1, j+1
		case j == len(next) || i < len(old) && old[i].Compare(next[j]) <= 0:
			removed, i = append(removed, uint64(i)), i+1
		default:
			added, j = append(added, next[j]), j+1
		}
	}
	codec.WriteList(w, removed, func(place uint64, w *codec.Writer) { w.Uint(place) })
	codec.WriteList(w, added, encode)
}

func decodeListChanges[T Item[T]](r *codec.Reader, old []T, decode func(*codec.Reader) T) []T {
	removed, added := codec.ReadList(r, (*codec.Reader).Uint), codec.ReadList(r, decode)
	if len(removed)+len(added) == 0 {
		return old
	}
	var next []T
	push := func(item T) {
		r.Require(len(next) == 0 || next[len(next)-1].Compare(item) < 0)
		next = append(next, item)
	}
	for i, item := range old {
		if len(removed) > 0 && removed[0] == uint64(i) {
			removed = removed[1:]
			continue
		}
		for ; len(added) > 0 && added[0].Compare(item) < 0; added = added[1:] {
			push(added[0])
		}
		push(item)
	}
	for _, item := range added {
		push(item)
	}
	r.Require(len(removed) == 0)
	return slices.Clip(next)
}
