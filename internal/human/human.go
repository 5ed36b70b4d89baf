// Package human reads sizes, durations and times as people type them, and guesses what a mistyped name was meant to be.
package human

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size reads 10GB, 10 GiB or a plain count of bytes.
func Size(text string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	// The library drops commas, which would make 1,5GB fifteen.
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("write a size such as 512MiB or 1.5GB")
	}
	return int64(n), nil
}

const day = 24 * time.Hour

// units has no months, which differ in length. A year has 365 days.
var units = func() map[string]time.Duration {
	all := map[string]time.Duration{}
	for names, length := range map[string]time.Duration{
		"ns": time.Nanosecond, "us µs": time.Microsecond, "ms msec millisecond milliseconds": time.Millisecond,
		"s sec secs second seconds": time.Second, "m min mins minute minutes": time.Minute, "h hr hrs hour hours": time.Hour,
		"d day days": day, "w week weeks": 7 * day, "y year years": 365 * day,
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = length
		}
	}
	return all
}()

var (
	durationPart = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *(\pL+) *`)
	errDuration  = errors.New("write a duration such as 500ms, 90s, 1h30m or 7d")
)

// Duration reads 500ms, 1h30m, 7d or "2 hours". Only 0 needs no unit.
func Duration(text string) (total time.Duration, _ error) {
	if text = strings.TrimSpace(text); text == "0" {
		return 0, nil
	}
	for first := true; first || text != ""; first = false {
		part := durationPart.FindStringSubmatch(text)
		// 6M could as well be months as minutes.
		if part == nil || part[2] == "M" {
			return 0, errDuration
		}
		count, _ := strconv.ParseFloat(part[1], 64) // too large a one is infinite
		unit := units[strings.ToLower(part[2])]
		if unit == 0 {
			return 0, errDuration
		} else if float64(total)+count*float64(unit) >= math.MaxInt64 {
			return 0, errors.New("write a duration of at most 292 years")
		}
		total, text = total+time.Duration(math.Round(count*float64(unit))), text[len(part[0]):]
	}
	return total, nil
}

// FormatDuration writes what Duration reads, in its largest whole unit if it has one.
func FormatDuration(d time.Duration) string {
	for _, name := range []string{"d", "h", "m"} {
		if d > 0 && d%units[name] == 0 {
			return strconv.FormatInt(int64(d/units[name]), 10) + name
		}
	}
	return d.String()
}

// Time reads "2h ago", "now", RFC 3339, or a date with or without a time of day. One with no zone is in that of now.
func Time(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	if strings.HasSuffix(strings.ToLower(text), "ago") {
		d, err := Duration(text[:len(text)-len("ago")])
		return now.Add(-d), err
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return now, errors.New(`write a time such as "2h ago", 2026-01-31 or 2026-01-31T09:00:00Z`)
}
