package access

import (
	"fmt"
	"slices"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

const (
	// MaxItems is the most ACLs that a cluster may have, and the most credentials and quotas.
	MaxItems = 100_000
	// MaxName bounds the names in them, in bytes.
	MaxName = 1024
)

// ErrTooMany means that a change would take a cluster past MaxItems.
var ErrTooMany = fmt.Errorf("a cluster holds at most %d each of ACLs, credentials and quotas", MaxItems)

// Change can be made twice to the same effect. Its lists are in any order.
type Change struct{ Put, Remove shadowindex.Access }

// Apply returns a after the change.
func (c Change) Apply(a shadowindex.Access) shadowindex.Access {
	return shadowindex.Access{
		Enforced: a.Enforced || c.Put.Enforced, ACLs: edit(a.ACLs, c.Put.ACLs, c.Remove.ACLs),
		Credentials: edit(a.Credentials, c.Put.Credentials, c.Remove.Credentials), Quotas: edit(a.Quotas, c.Put.Quotas, c.Remove.Quotas),
	}
}

// CheckGrowth lets a list shrink although it is over the limit, as it may be after a promotion.
func CheckGrowth(old, next shadowindex.Access) error {
	if len(next.ACLs) > max(MaxItems, len(old.ACLs)) || len(next.Credentials) > max(MaxItems, len(old.Credentials)) || len(next.Quotas) > max(MaxItems, len(old.Quotas)) {
		return ErrTooMany
	}
	return nil
}

// Sorted returns a list as a catalog has it. Of items that compare equal it keeps the first.
func Sorted[T shadowindex.Item[T]](items []T) []T {
	return slices.CompactFunc(slices.SortedStableFunc(slices.Values(items), T.Compare), func(a, b T) bool { return a.Compare(b) == 0 })
}

func edit[T shadowindex.Item[T]](list, put, remove []T) []T {
	if len(put)+len(remove) == 0 {
		return list
	}
	put, remove = Sorted(put), Sorted(slices.Concat(put, remove))
	next := make([]T, 0, len(list)+len(put))
	for _, item := range list {
		for ; len(put) > 0 && put[0].Compare(item) <= 0; put = put[1:] {
			next = append(next, put[0])
		}
		if _, gone := slices.BinarySearchFunc(remove, item, T.Compare); !gone {
			next = append(next, item)
		}
	}
	return append(next, put...)
}

// Encode is how a change travels between nodes. JSON would mangle the bytes that are not UTF-8.
func (c Change) Encode() []byte {
	var w codec.Writer
	for _, a := range []shadowindex.Access{c.Put, c.Remove} {
		Change{Put: a}.Apply(shadowindex.Access{}).EncodeChanges(&w, shadowindex.Access{})
	}
	return w.B
}

// DecodeChange reverses Encode.
func DecodeChange(raw []byte) (c Change, _ error) {
	r := codec.NewReader(raw)
	c.Put = shadowindex.Access{}.DecodeChanges(r)
	c.Remove = shadowindex.Access{}.DecodeChanges(r)
	return c, r.Finish()
}
