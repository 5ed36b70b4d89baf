package human

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// A name this close to another is taken for a typing mistake.
	maxTypos = 3
	// A shorter start of a name says too little.
	minPrefix = 3
	maxName   = 300
)

var plain = strings.NewReplacer("_", "-", ".", "-")

// Nearest returns the name that was most likely meant, or "" if none is close. Of equals the first wins.
func Nearest(given string, names []string) (nearest string) {
	if len(given) > maxName {
		return ""
	}
	typed := plain.Replace(strings.ToLower(given))
	best := min(maxTypos, max(1, len(typed)/3)) + 1
	for _, name := range names {
		if name == given {
			continue
		}
		if d := distance(typed, plain.Replace(strings.ToLower(name))); d < best {
			nearest, best = name, d
		}
	}
	return nearest
}

// distance counts two swapped letters as one mistake, and so too a name that was cut short.
func distance(typed, name string) int {
	if typed != name && len(typed) >= minPrefix && strings.HasPrefix(name, typed) {
		return 1
	}
	if max(len(typed)-len(name), len(name)-len(typed)) > maxTypos {
		return maxTypos + 1
	}
	for i := 1; i < len(typed) && len(typed) == len(name); i++ {
		if typed[i-1] != name[i-1] {
			if typed[i-1] == name[i] && typed[i] == name[i-1] && typed[i+1:] == name[i+1:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(typed, name)
}

// Hint is the end of an error about an unknown name: the nearest one, or else other advice, which may be empty.
func Hint(given string, names []string, otherwise string) string {
	if nearest := Nearest(given, names); nearest != "" {
		return fmt.Sprintf(": did you mean %q?", nearest)
	} else if otherwise != "" {
		return ": " + otherwise
	}
	return ""
}
