package human

import (
	"strings"
	"testing"
	"time"
)

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{"10GB": 10e9, "10 GiB": 10 << 30, " 1.5mb ": 1_500_000, "512": 512, "0": 0} {
		if got, err := Size(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "1,5GB", "ten", "100EiB", "10 GiBs"} {
		if got, err := Size(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 7 * day, "7 days": 7 * day, "1h30m": 90 * time.Minute, "1h 30 min": 90 * time.Minute, "1.5H": 90 * time.Minute, "2w": 14 * day,
		"500ms": 500 * time.Millisecond, "0": 0, "1y": 365 * day, ".5s": 500 * time.Millisecond, "1.1s": 1100 * time.Millisecond,
	} {
		got, err := Duration(text)
		if again, _ := Duration(FormatDuration(got)); got != want || again != want || err != nil {
			t.Errorf("%q: got %s, then %s, error %v", text, got, again, err)
		}
	}
	for _, text := range []string{"", "5", "-1h", "1,5h", "6M", "3 months", "1h5", "300y", strings.Repeat("9", 400) + "s"} {
		if got, err := Duration(text); err == nil {
			t.Errorf("%.20q was read as %s", text, got)
		}
	}
}

func TestTimesAreReadAsPeopleTypeThem(t *testing.T) {
	now := time.Date(2026, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h ago": "2026-01-31T09:00:00Z", "1 day AGO": "2026-01-30T11:00:00Z", "now": "2026-01-31T11:00:00Z", "2026-01-02": "2026-01-01T23:00:00Z",
		"2026-01-02 10:30": "2026-01-02T09:30:00Z", "2026-01-02T10:30:15.5Z": "2026-01-02T10:30:15.5Z", "2026-01-02 10:30:15-02:00": "2026-01-02T12:30:15Z",
	} {
		if got, err := Time(text, now); got.UTC().Format(time.RFC3339Nano) != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "ago", "2h", "01/02/2026", "2026-13-01", "yesterday"} {
		if got, err := Time(text, now); err == nil {
			t.Errorf("%q was read as %s", text, got)
		}
	}
}

func TestNearestNameIsOneThatWasLikelyMeant(t *testing.T) {
	names := []string{"list", "delete", "describe", "retention.ms", "retention.bytes", "data-dir"}
	for given, want := range map[string]string{
		"lsit": "list", "lst": "list", "delte": "delete", "desc": "describe", "retention_ms": "retention.ms", "retension.ms": "retention.ms",
		"DATA_DIR": "data-dir", "remove": "", "de": "", "": "", strings.Repeat("x", 1<<20): "",
	} {
		if got := Nearest(given, names); got != want {
			t.Errorf("%.20q: got %q, want %q", given, got, want)
		}
	}
}
