package tunnel

import (
	"bytes"
	"net/netip"
	"testing"

	"shadowlog/broker/access"
	"shadowlog/internal/golden"
)

var sample = access.Caller{Principal: "User:alice", Host: netip.MustParseAddr("10.0.0.7"), Guest: true}

func TestRequestFormat(t *testing.T) {
	request := append(encode(sample), "frame"...)
	golden.Check(t, "request-1", request)
	if caller, frame, err := decode(request); caller != sample || string(frame) != "frame" || err != nil {
		t.Fatalf("got %+v, %q, %v", caller, frame, err)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(append(encode(sample), "frame"...))
	f.Fuzz(func(t *testing.T, request []byte) {
		caller, frame, err := decode(request)
		if err != nil {
			return
		}
		if again, rest, err := decode(append(encode(caller), frame...)); again != caller || !bytes.Equal(rest, frame) || err != nil {
			t.Fatalf("%+v came back as %+v, %v", caller, again, err)
		}
	})
}
