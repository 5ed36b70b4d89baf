package access_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

const seed = 1

func pick[T comparable](rng *rand.Rand, items ...T) T { return items[rng.IntN(len(items))] }

// randomName is short and from two letters, so that many are prefixes of each other.
func randomName(rng *rand.Rand) (name string) {
	for range 1 + rng.IntN(4) {
		name += pick(rng, "a", "b")
	}
	return name
}

func randomACLs(rng *rand.Rand, most int) (acls []shadowindex.ACL) {
	for range rng.IntN(most) {
		acls = append(acls, shadowindex.ACL{
			Resource: pick(rng, kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup), Pattern: pick(rng, access.Literal, access.Prefixed),
			Name: pick(rng, "*", randomName(rng), randomName(rng), randomName(rng)), Principal: pick(rng, "User:alice", "User:bob", "User:*"), Host: "*",
			Operation: pick(rng, access.Read, access.Write), Permission: pick(rng, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny),
		})
	}
	return acls
}

func TestTheSearchFindsWhatALookAtEachACLDoes(t *testing.T) {
	t.Log("seed", seed)
	rng, alice := rand.New(rand.NewPCG(seed, 0)), access.Caller{Principal: "User:alice"}
	for range 20_000 {
		acls, topic, want := access.ACLs(access.Sorted(randomACLs(rng, 30))), access.Topic(randomName(rng)), access.Silent
		for _, a := range acls {
			if access.Covers(a, topic) && a.Principal != "User:bob" && a.Operation == access.Read {
				want = max(want, map[kmsg.ACLPermissionType]access.Verdict{kmsg.ACLPermissionTypeAllow: access.Allowed, kmsg.ACLPermissionTypeDeny: access.Denied}[a.Permission])
			}
		}
		if got := acls.Decide(alice, access.Read, topic); got != want {
			t.Fatalf("%v: got %v, want %v from %v", topic, got, want, acls)
		}
	}
}

func TestAHostIsComparedAsAnAddress(t *testing.T) {
	for pair, want := range map[[2]string]access.Verdict{
		{"0:0:0:0:0:0:0:1", "::1"}: access.Allowed, {"10.0.0.0/8", "10.1.2.3"}: access.Allowed, {"10.0.0.1", "10.0.0.1"}: access.Allowed,
		{"10.0.0.0/8", "11.0.0.1"}: access.Silent, {"10.0.0.1", "10.0.0.10"}: access.Silent, {"localhost", "127.0.0.1"}: access.Silent,
	} {
		acls := access.ACLs{{Resource: kmsg.ACLResourceTypeTopic, Pattern: access.Literal, Name: "t", Principal: "User:*", Host: pair[0], Operation: access.Read, Permission: kmsg.ACLPermissionTypeAllow}}
		if got := acls.Decide(access.Caller{Principal: "User:a", Host: netip.MustParseAddr(pair[1])}, access.Describe, access.Topic("t")); got != want {
			t.Errorf("%v: got %v, want %v", pair, got, want)
		}
	}
}

func TestChangesSurviveTheirEncodings(t *testing.T) {
	t.Log("seed", seed)
	rng, state := rand.New(rand.NewPCG(seed, 0)), shadowindex.Access{}
	for range 2000 {
		quota := shadowindex.Quota{User: shadowindex.Party{Scope: shadowindex.Named, Name: randomName(rng) + "\xff"}, Key: "k", Value: rng.Float64()}
		made := access.Change{Put: shadowindex.Access{ACLs: randomACLs(rng, 10), Quotas: []shadowindex.Quota{quota}}, Remove: shadowindex.Access{ACLs: randomACLs(rng, 20)}}
		change, err := access.DecodeChange(made.Encode())
		next := change.Apply(state)
		want := access.Sorted(append(slices.DeleteFunc(slices.Clone(state.ACLs), func(a shadowindex.ACL) bool { return slices.Contains(made.Remove.ACLs, a) }), made.Put.ACLs...))
		var w codec.Writer
		next.EncodeChanges(&w, state)
		r := codec.NewReader(w.B)
		state = state.DecodeChanges(r)
		if err != nil || r.Finish() != nil || !slices.Equal(state.ACLs, want) || !slices.Equal(state.Quotas, next.Quotas) || !slices.Contains(state.Quotas, quota) {
			t.Fatalf("%v, %v: got %v, want %v and %v", err, r.Finish(), state, want, quota)
		}
	}
}

func TestAListCannotGrowPastItsLimit(t *testing.T) {
	sized := func(n int) shadowindex.Access { return shadowindex.Access{ACLs: make([]shadowindex.ACL, n)} }
	full, over := sized(access.MaxItems), sized(access.MaxItems+1)
	if access.CheckGrowth(sized(0), full) != nil || access.CheckGrowth(full, over) == nil || access.CheckGrowth(sized(access.MaxItems+2), over) != nil {
		t.Error("the limit is not where it is said to be")
	}
}

func BenchmarkDecide(b *testing.B) {
	var acls access.ACLs
	for i := range access.MaxItems {
		acls = append(acls, shadowindex.ACL{
			Resource: kmsg.ACLResourceTypeTopic, Pattern: access.Literal + kmsg.ACLResourcePatternType(i%2), Name: fmt.Sprint("team-", i), Principal: "User:alice", Host: "*",
			Operation: access.Read, Permission: kmsg.ACLPermissionTypeAllow,
		})
	}
	acls = access.Sorted(acls)
	b.ReportAllocs()
	for b.Loop() {
		acls.Decide(access.Caller{Principal: "User:alice"}, access.Read, access.Topic("team-54321"))
	}
}
