package codec

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"
)

var sample = Format{Name: "sample", Magic: "TEST", Version: 1}

func TestFieldsSurviveARoundTrip(t *testing.T) {
	raw := sample.Encode(func(w *Writer) {
		w.Uint(math.MaxUint64)
		w.Int(math.MinInt64)
		w.Bool(true)
		w.Text("héllo")
		w.Fixed32(7)
	})
	err := sample.Decode(raw, func(r *Reader) {
		if r.Uint() != math.MaxUint64 || r.Int() != math.MinInt64 || !r.Bool() || r.Text() != "héllo" || r.Fixed32() != 7 {
			t.Error("a field changed")
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryFlippedBitAndCutIsDamage(t *testing.T) {
	raw := sample.Encode(func(w *Writer) { w.Text("payload") })
	read := func(r *Reader) { r.Text() }
	for bit := range len(raw) * 8 {
		flipped := bytes.Clone(raw)
		flipped[bit/8] ^= 1 << (bit % 8)
		if err := sample.Decode(flipped, read); !errors.Is(err, ErrDamaged) {
			t.Fatalf("bit %d: %v", bit, err)
		}
		if err := sample.DecodePrefix(raw[:bit/8], read); !errors.Is(err, ErrDamaged) {
			t.Fatalf("cut at %d: %v", bit/8, err)
		}
	}
}

func TestNewerVersionIsRefusedByName(t *testing.T) {
	newer := sample
	newer.Version = 2
	err := sample.Decode(newer.Encode(func(*Writer) {}), func(*Reader) {})
	if !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "sample") || !strings.Contains(err.Error(), "version 2") {
		t.Fatal(err)
	}
}

func TestFalseCountStopsAtOnce(t *testing.T) {
	var w Writer
	w.Uint(math.MaxUint64)
	r := NewReader(w.B)
	if items := ReadList(r, (*Reader).Uint); len(items) > 1 || r.Finish() == nil {
		t.Fatalf("%d items, error %v", len(items), r.Finish())
	}
}
