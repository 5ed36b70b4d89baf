// Package shadowindex defines what is in a bucket: segments, manifests, checkpoints and incarnation records,
// and the index that they add up to. It opens no file or socket and starts no goroutine.
//
// Each Raft group publishes one chain of manifests. Chain 0 is the controller's catalog and chain N is shard N.
// A manifest names its predecessor's hash, so applying them in order rebuilds the group's archived state.
// docs/formats.md has the byte layouts.
package shadowindex

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"shadowlog/internal/codec"
)

// ChainID names a chain of manifests, and the Raft group that writes it.
type ChainID uint32

// CatalogChain is the controller's chain. Shards count from 1.
const CatalogChain ChainID = 0

func (c ChainID) String() string {
	if c == CatalogChain {
		return "catalog"
	}
	return fmt.Sprintf("shard-%d", uint32(c))
}

// ParseChainID reverses String.
func ParseChainID(name string) (ChainID, bool) {
	n, _ := strconv.ParseUint(strings.TrimPrefix(name, "shard-"), 10, 32)
	return ChainID(n), ChainID(n).String() == name
}

// Encode writes the ID.
func (c ChainID) Encode(w *codec.Writer) { w.Uint(uint64(c)) }

// DecodeChainID reverses Encode.
func DecodeChainID(r *codec.Reader) ChainID { return ChainID(r.Uint32()) }

const (
	// IncarnationPrefix starts the key of every incarnation record.
	IncarnationPrefix = "incarnations/"
	// ProbeKey is the object that proves that a store refuses to overwrite.
	ProbeKey = "probe"
)

// IncarnationKey is the key of an incarnation's record.
func IncarnationKey(incarnation uint32) string {
	return IncarnationPrefix + numbered(uint64(incarnation))
}

// JoinKey is the object with which a new node proves that it writes to the cluster's bucket.
func JoinKey(incarnation uint32, disk ID) string {
	return fmt.Sprintf("%04d/joins/%x", incarnation, disk[:])
}

// OpeningKey is the key of the checkpoint that a chain starts from after a restore. Restores that race have different claims.
func (inc Incarnation) OpeningKey(chain ChainID) string {
	return fmt.Sprintf("%04d/%s/openings/%x", inc.Number, chain, inc.Claim[:])
}

// ImportKey is the key of the checkpoint that an imported topic's partitions start from.
func (t *Topic) ImportKey() string {
	return fmt.Sprintf("%04d/imports/%x", t.Imported.Incarnation, t.ID[:])
}

// ManifestPrefix starts the keys of a chain's manifests.
func ManifestPrefix(incarnation uint32, chain ChainID) string {
	return fmt.Sprintf("%04d/%s/manifests/", incarnation, chain)
}

// ManifestKey is the key of one slot of a chain.
func ManifestKey(incarnation uint32, chain ChainID, number uint64) string {
	return ManifestPrefix(incarnation, chain) + numbered(number)
}

// CheckpointPrefix starts the keys of a chain's checkpoints.
func CheckpointPrefix(incarnation uint32, chain ChainID) string {
	return fmt.Sprintf("%04d/%s/checkpoints/", incarnation, chain)
}

// CheckpointKey is the key of the checkpoint that folds a chain up to this manifest.
func CheckpointKey(incarnation uint32, chain ChainID, number uint64) string {
	return CheckpointPrefix(incarnation, chain) + numbered(number)
}

// numbered pads, so that keys sort by number.
func numbered(n uint64) string { return fmt.Sprintf("%016d", n) }

// KeyNumber returns the number that ends a key under prefix. It reports false for a key that is not ours.
func KeyNumber(prefix, key string) (uint64, bool) {
	digits, found := strings.CutPrefix(key, prefix)
	n, err := strconv.ParseUint(digits, 10, 64)
	return n, found && err == nil && digits == numbered(n)
}

// KeyNumbers returns, in order, the numbers of those keys that are ours.
func KeyNumbers(prefix string, keys []string) (numbers []uint64) {
	for _, key := range keys {
		if n, ok := KeyNumber(prefix, key); ok {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// Level says what kind of object an ID names. Below Settled it is a loose segment, and counts its merges.
type Level uint8

const (
	// Settled segments hold one extent, and are never merged again. Only they may be in a page.
	Settled Level = 254
	// PageLevel is an index page.
	PageLevel Level = 255
)

// SegmentID names a segment or a page. Attempt is random, and Part is unique within it.
type SegmentID struct {
	Incarnation uint32
	Shard       ChainID
	Attempt     uint64
	Part        uint32
	Level       Level
}

// Compare orders segments by their fields.
func (s SegmentID) Compare(o SegmentID) int {
	return cmp.Or(cmp.Compare(s.Incarnation, o.Incarnation), cmp.Compare(s.Shard, o.Shard), cmp.Compare(s.Attempt, o.Attempt), cmp.Compare(s.Part, o.Part))
}

// Key is the object's key.
func (s SegmentID) Key() string {
	folder := "segments"
	if s.Level == PageLevel {
		folder = "pages"
	}
	return fmt.Sprintf("%04d/%s/%s/%016x-%d", s.Incarnation, s.Shard, folder, s.Attempt, s.Part)
}
