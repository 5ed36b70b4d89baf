package cluster

import (
	"slices"
	"strconv"
	"strings"
)

// DefaultListener is the name of a listener that was given none.
const DefaultListener = "default"

// InnerListener is where the requests of MethodKafka come in. Every node has it, and no flag can give that name.
const InnerListener = "(inner)"

// InnerAddress stands for a node on InnerListener. It is never looked up.
func InnerAddress(node int32) string { return strconv.Itoa(int(node)) + innerSuffix }

const innerSuffix = ".invalid:1"

// ParseInnerAddress reverses InnerAddress.
func ParseInnerAddress(address string) (node int32, _ error) {
	n, err := strconv.ParseInt(strings.TrimSuffix(address, innerSuffix), 10, 32)
	return int32(n), err
}

// Listener is one way for Kafka clients to reach a node. A client is told every node's address on the listener that
// has the name of the one that it came in on.
type Listener struct {
	Name, Address string
}

// Listeners are a node's listeners, each with a name of its own.
type Listeners []Listener

// Address returns a listener's address, or "" if there is none of that name.
func (l Listeners) Address(name string) string {
	if i := slices.IndexFunc(l, func(one Listener) bool { return one.Name == name }); i >= 0 {
		return l[i].Address
	}
	return ""
}

// String writes the list as --advertise takes it.
func (l Listeners) String() string {
	items := make([]string, len(l))
	for i, one := range l {
		if items[i] = one.Address; one.Name != DefaultListener {
			items[i] = one.Name + "=" + one.Address
		}
	}
	return strings.Join(items, ",")
}
