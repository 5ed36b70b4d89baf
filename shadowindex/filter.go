package shadowindex

import (
	"fmt"
	"path"
	"regexp"
	"slices"
)

// Filter picks topics by name. In a pattern, * stands for any text. An empty filter picks every topic.
type Filter []string

var pattern = regexp.MustCompile(`^[\w.*-]{1,249}$`)

// Check refuses a pattern that no topic's name could match.
func (f Filter) Check() error {
	if i := slices.IndexFunc(f, func(p string) bool { return !pattern.MatchString(p) }); i >= 0 {
		return fmt.Errorf("%.60q cannot match a topic: write names or patterns such as orders,logs-*", f[i])
	}
	return nil
}

// Picks needs a filter that has been checked.
func (f Filter) Picks(name string) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(p string) bool { matches, _ := path.Match(p, name); return matches })
}
