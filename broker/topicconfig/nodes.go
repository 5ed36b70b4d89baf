package topicconfig

import (
	"fmt"
	"maps"
	"slices"
)

// Throttles are the only broker settings that a client can set. Kafka's tools set them around a reassignment and read
// them back. They limit the copying of history, which no replica does here.
var Throttles = []Setting{
	long(Moot, "follower.replication.throttled.rate", "", maxLong, 0),
	long(Moot, "leader.replication.throttled.rate", "", maxLong, 0),
	long(Moot, "replica.alter.log.dirs.io.max.bytes.per.second", "", maxLong, 0),
}

// AlterThrottles is Alter for a broker's settings. Any name may be deleted.
func AlterThrottles(old map[string]string, edits []Edit, replace bool) (map[string]string, error) {
	throttles := map[string]string{}
	if !replace {
		maps.Copy(throttles, old)
	}
	for _, e := range edits {
		switch i := slices.IndexFunc(Throttles, func(s Setting) bool { return s.Name == e.Name }); {
		case e.Op == Delete:
			delete(throttles, e.Name)
		case i < 0:
			return nil, fmt.Errorf("%.100q cannot be changed while a node runs: restart it with other flags, or change the topics' settings", e.Name)
		case e.Op != Set:
			return nil, notList(e.Name)
		default:
			value, err := Throttles[i].normalize(e.Value)
			if err != nil {
				return nil, err
			}
			throttles[e.Name] = value
		}
	}
	return throttles, nil
}
