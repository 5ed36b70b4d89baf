package broker

import (
	"reflect"
	"testing"

	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

var sampleIdentity = identity{
	nodeID: 3, incarnation: shadowindex.Incarnation{Number: 1, Cluster: shadowindex.ID{1}, Claim: shadowindex.ID{2}, Time: 5},
	claimed: true, bucket: "s3://bucket/prefix", disk: shadowindex.ID{4}, member: true, peers: map[int32]string{1: "a:9093"},
}

func TestIdentityFormatIsUnchanged(t *testing.T) {
	golden.Check(t, "identity.v1", sampleIdentity.encode())
}

// FuzzIdentity also tries its input as the addresses that a node is given.
func FuzzIdentity(f *testing.F) {
	f.Add(sampleIdentity.encode())
	f.Add([]byte("Internal=0.0.0.0:9092, external=[::1]:19092"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if id, err := decodeIdentity(golden.Reseal(golden.ResealNested(raw))); err == nil {
			if again, err := decodeIdentity(id.encode()); err != nil || !reflect.DeepEqual(id, again) {
				t.Fatalf("%+v became %+v, %v", id, again, err)
			}
		}
		if parsed, err := parseListeners("listen", string(raw)); err == nil {
			if again, err := parseListeners("listen", parsed.String()); err != nil || !reflect.DeepEqual(parsed, again) {
				t.Fatalf("%q became %q, %v", parsed, again, err)
			}
		}
	})
}
