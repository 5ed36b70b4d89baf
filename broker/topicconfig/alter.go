package topicconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Op is a kind of edit, numbered as in IncrementalAlterConfigs.
type Op int8

// Append and Subtract add items to a list and take them out. A list that is not set starts from its default.
const (
	Set Op = iota
	Delete
	Append
	Subtract
)

// Edit changes one setting. Making it twice is the same as making it once.
type Edit struct {
	Op          Op
	Name, Value string
}

// Alter returns the configs after these edits, and leaves the old ones as they are. With replace set, the settings
// that no edit names go back to their defaults, except raft.group, which is fixed when the topic is created.
func Alter(old map[string]string, edits []Edit, replace bool) (map[string]string, error) {
	configs := map[string]string{}
	if group, set := old[raftGroup]; !replace {
		maps.Copy(configs, old)
	} else if set {
		configs[raftGroup] = group
	}
	for _, e := range edits {
		if err := e.apply(configs); err != nil {
			return nil, err
		}
	}
	if IsDedicated(configs) != IsDedicated(old) {
		return nil, fmt.Errorf("%s cannot be changed once a topic exists: create another topic", raftGroup)
	}
	return configs, CheckTogether(configs)
}

func (e Edit) apply(configs map[string]string) (err error) {
	value := e.Value
	switch s, known := find(e.Name); {
	case e.Op == Delete:
		delete(configs, e.Name)
		return nil
	case e.Op == Set || !known: // Normalize refuses an unknown name
	case s.Type != kmsg.ConfigTypeList:
		return notList(e.Name)
	case e.Op == Append:
		current, _ := s.Value(configs)
		value = strings.Join(append(items(current), items(e.Value)...), ",")
	case e.Op == Subtract:
		current, _ := s.Value(configs)
		gone := map[string]bool{}
		for _, item := range items(e.Value) {
			gone[item] = true
		}
		value = strings.Join(slices.DeleteFunc(items(current), func(item string) bool { return gone[item] }), ",")
	default:
		return fmt.Errorf("operation %d on %s is unknown", e.Op, e.Name)
	}
	configs[e.Name], err = Normalize(e.Name, value)
	return err
}

func notList(name string) error {
	return fmt.Errorf("%s is not a list, so nothing can be appended to it or subtracted from it", name)
}

func items(list string) []string {
	return strings.FieldsFunc(normalList(list), func(r rune) bool { return r == ',' })
}
