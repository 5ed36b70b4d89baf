package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"testing"

	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

var sampleGreeting = greeting{
	Hello{Levels{1, 2}, shadowindex.ID{1}, 3, shadowindex.ID{4}, shadowindex.ID{5}, "127.0.0.1:9093"}, forAsk, "no",
}

func sampleFrame() []byte {
	f, _ := newFrame(header{7, kindRequest, echo}, nil, []byte("pay"), []byte("load"))
	return append(f.head[:], "payload"...)
}

func TestFormatsAreUnchanged(t *testing.T) {
	golden.Check(t, "handshake.v1", sampleGreeting.encode())
	golden.Check(t, "frame.v1", sampleFrame())
}

func TestNewerHandshakeIsAMatterOfLevels(t *testing.T) {
	raw := sampleGreeting.encode()
	raw[4]++
	if _, err := readGreeting(bytes.NewReader(golden.Reseal(raw))); !errors.Is(err, ErrLevels) {
		t.Fatal(err)
	}
}

func TestClaimedLengthIsNotAllocated(t *testing.T) {
	raw := sampleFrame()
	binary.LittleEndian.PutUint32(raw, MaxMessage)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, err := (&frameReader{source: bytes.NewReader(raw)}).next()
	if runtime.ReadMemStats(&after); !errors.Is(err, io.ErrUnexpectedEOF) || after.TotalAlloc-before.TotalAlloc > 3*trustedSize {
		t.Fatalf("%d bytes allocated: %v", after.TotalAlloc-before.TotalAlloc, err)
	}
}

// resealFrame makes the checksum right for the size that the frame claims.
func resealFrame(raw []byte) []byte {
	if raw = bytes.Clone(raw); len(raw) >= headerSize {
		body := raw[headerSize:]
		body = body[:min(len(body), int(binary.LittleEndian.Uint32(raw)))]
		binary.LittleEndian.PutUint32(raw[summedSize:], codec.SeededChecksum(codec.Checksum(raw[:summedSize]), body))
	}
	return raw
}

func FuzzDecode(f *testing.F) {
	f.Add(sampleGreeting.encode())
	f.Add(sampleFrame())
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, raw := range [][]byte{raw, golden.Reseal(raw)} {
			if g, err := readGreeting(bytes.NewReader(raw)); err == nil {
				if again, err := readGreeting(bytes.NewReader(g.encode())); err != nil || again != g {
					t.Fatalf("a handshake changed in a round trip: %v", err)
				}
			}
		}
		for _, raw := range [][]byte{raw, resealFrame(raw)} {
			source := bytes.NewReader(raw)
			if h, body, err := (&frameReader{source: source}).next(); err == nil {
				if again, _ := newFrame(h, nil, body.B); !bytes.Equal(raw[:len(raw)-source.Len()], append(again.head[:], body.B...)) {
					t.Fatal("a frame changed in a round trip")
				}
				body.Release()
			}
		}
	})
}
