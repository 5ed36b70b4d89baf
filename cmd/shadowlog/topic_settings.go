package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"shadowlog/broker/topicconfig"
	"shadowlog/internal/browse"
	"shadowlog/internal/human"
)

const settingsUsage = "a `name=value` such as retention.ms=7d, retention.bytes=10GiB or cleanup.policy=compact; it can be repeated"

// parseSettings turns sizes and durations into the numbers that Kafka's protocol has.
func parseSettings(pairs []string) (settings []browse.Setting, _ error) {
	for _, pair := range pairs {
		name, value, has := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !has {
			return nil, fmt.Errorf("--set %.100q has no value: write name=value", pair)
		}
		if err := topicconfig.CheckSetting(name); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(settings, func(s browse.Setting) bool { return s.Name == name }) {
			return nil, fmt.Errorf("--set has %s twice: keep one", name)
		}
		plain, err := plainValue(name, strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("%s is %.100q: %w", name, value, err)
		}
		if plain, err = topicconfig.Normalize(name, plain); err != nil {
			return nil, err
		}
		settings = append(settings, browse.Setting{Name: name, Value: plain})
	}
	return settings, nil
}

func plainValue(name, value string) (string, error) {
	switch _, notNumber := strconv.ParseInt(value, 10, 64); {
	case notNumber == nil:
	case strings.HasPrefix(name, "retention.") && slices.Contains([]string{"forever", "unlimited"}, strings.ToLower(value)):
		return "-1", nil
	case strings.HasSuffix(name, ".ms"):
		d, err := human.Duration(value)
		return fmt.Sprint(d.Milliseconds()), err
	case strings.HasSuffix(name, ".bytes"):
		n, err := human.Size(value)
		return fmt.Sprint(n), err
	}
	return value, nil
}

// showSetting adds what a large number means.
func showSetting(name, value string) string {
	n, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err != nil:
	case n == -1 && strings.HasPrefix(name, "retention."):
		return value + " (unlimited)"
	case strings.HasSuffix(name, ".ms") && n >= 1000 && n < math.MaxInt64/int64(time.Millisecond):
		return fmt.Sprintf("%s (%s)", value, human.FormatDuration(time.Duration(n)*time.Millisecond))
	case strings.HasSuffix(name, ".bytes") && n >= 1<<10:
		return fmt.Sprintf("%s (%s)", value, bytesOf(n))
	}
	return value
}

// deletesMore reports whether a topic keeps fewer records with the settings after than with those before.
func deletesMore(before, after map[string]string) bool {
	has := func(settings map[string]string, policy string) bool {
		return strings.Contains(settings["cleanup.policy"], policy)
	}
	limit := func(settings map[string]string, name string) int64 {
		if n, err := strconv.ParseInt(settings[name], 10, 64); err == nil && n >= 0 && has(settings, "delete") {
			return n
		}
		return math.MaxInt64
	}
	return has(after, "compact") && !has(before, "compact") ||
		limit(after, "retention.ms") < limit(before, "retention.ms") || limit(after, "retention.bytes") < limit(before, "retention.bytes")
}
