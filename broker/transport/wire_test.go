package transport

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
)

var sampleRoute = route{replicaKey{group: 3, life: 1, replica: 0xbeef}, 0xcafe, 9}

func sampleMessages() map[string]*message {
	self := Member{2, 0xcafe}.ID()
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: self, Address: raft.ServerAddress(self)}}})
	at := position{40, 8}
	return map[string]*message{
		"append": {kind: kindAppend, route: sampleRoute, at: at, commit: 41, entries: []*raft.Log{
			{Index: 41, Term: 8, Data: []byte("command")}, {Index: 42, Term: 9, Type: raft.LogConfiguration, Data: members},
		}},
		"vote":        {kind: kindVote, route: sampleRoute, at: at, transfer: true},
		"pre-vote":    {kind: kindPreVote, route: sampleRoute, at: at},
		"snapshot":    {kind: kindSnapshot, route: sampleRoute, at: at, piece: piece{members, 7, 100, 20, []byte("state")}},
		"timeout-now": {kind: kindTimeoutNow, route: sampleRoute},
	}
}

func flatten(m *message) []byte { return bytes.Join(m.encode(), nil) }

func samples() map[string][]byte {
	var beats codec.Writer
	codec.WriteList(&beats, []beat{{sampleRoute, position{40, 8}, 42}}, beat.encode)
	all := map[string][]byte{"heartbeats": beats.B, "answers": encodeAnswers(answer{yes, 9, 42, true})}
	for name, m := range sampleMessages() {
		all[name] = flatten(m)
	}
	return all
}

func TestFormatsAreUnchanged(t *testing.T) {
	for name, raw := range samples() {
		golden.Check(t, name+".v1", raw)
	}
}

func TestMessagesSurviveARoundTripAndCutOnesAreRefused(t *testing.T) {
	for name, m := range sampleMessages() {
		raw := flatten(m)
		if got, err := decodeMessage(raw); err != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		for size := range raw {
			if _, err := decodeMessage(raw[:size]); err == nil {
				t.Errorf("%s was accepted with %d of its bytes", name, size)
			}
		}
	}
}

func TestAppendThatWouldHarmRaftIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*message){
		"unknown type":        func(m *message) { m.entries[0].Type = 77 },
		"bad configuration":   func(m *message) { m.entries[0].Type = raft.LogConfiguration },
		"commit past its end": func(m *message) { m.commit = 43 },
		"index that wraps":    func(m *message) { m.at.index, m.commit = 1<<64-1, 0 },
	} {
		m := sampleMessages()["append"]
		spoil(m)
		if _, err := decodeMessage(flatten(m)); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestDownloadTakesARepeatedPieceOnceAndNoGap(t *testing.T) {
	var d download
	add := func(term, offset uint64, data string) bool {
		return d.add(&message{route: route{term: term}, piece: piece{offset: offset, data: []byte(data)}})
	}
	if !add(1, 0, "") || !add(1, 0, "ab") || !add(1, 2, "cd") || !add(1, 2, "cd") || add(1, 6, "gh") || add(2, 4, "ef") {
		t.Fatal("a piece was misjudged")
	}
	var got bytes.Buffer
	if _, _ = got.ReadFrom(d.reader()); got.String() != "abcd" {
		t.Fatalf("got %q", got.String())
	}
}

func FuzzDecode(f *testing.F) {
	for _, raw := range samples() {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _ = decodeBeats(raw)
		_, _ = decodeAnswers(raw, 1)
		if m, err := decodeMessage(raw); err == nil {
			if again, err := decodeMessage(flatten(m)); err != nil || !reflect.DeepEqual(m, again) {
				t.Fatalf("a message changed in a round trip: %v", err)
			}
		}
	})
}
