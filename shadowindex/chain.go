package shadowindex

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"shadowlog/internal/codec"
)

var manifestFormat = codec.Format{Name: "manifest", Magic: "SLMF", Version: 1}

var (
	// ErrFence means that a slot holds a fence: the chain ends there, in this incarnation.
	ErrFence = errors.New("the chain is fenced")
	// ErrStale means that a manifest was not made from the state that it is applied to.
	ErrStale = errors.New("manifest does not continue its chain")
)

// Hash is the SHA-256 of a manifest's bytes.
type Hash [sha256.Size]byte

// Head is the last manifest of a chain. An empty chain has number 0.
type Head struct {
	Chain  ChainID
	Number uint64
	Hash   Hash
}

func (h Head) encode(w *codec.Writer) {
	w.Uint(uint64(h.Chain))
	w.Uint(h.Number)
	w.Raw(h.Hash[:])
}

func decodeHead(r *codec.Reader) Head {
	h := Head{Chain: ChainID(r.Uint32()), Number: r.Uint()}
	r.Fill(h.Hash[:])
	return h
}

// State is a chain folded up to its head: a *Shard or a *Catalog.
type State interface {
	// Head is the last manifest applied.
	Head() Head
	// Check reports whether Apply would succeed.
	Check(manifest []byte) error
	// Apply folds in the next manifest. After an error the state is unchanged.
	Apply(manifest []byte) error
	// Checkpoint encodes the state.
	Checkpoint() []byte
}

func encodeManifest(after Head, time int64, fence bool, changes func(*codec.Writer)) []byte {
	return manifestFormat.Encode(func(w *codec.Writer) {
		after.encode(w)
		w.Int(time)
		w.Bool(fence)
		changes(w)
	})
}

// Fence is the manifest that ends a chain after this head. Time is in Unix milliseconds.
func Fence(after Head, time int64) []byte {
	return encodeManifest(after, time, true, func(*codec.Writer) {})
}

// follow decodes the manifest that comes after h, and returns the new head and its time.
func (h Head) follow(manifest []byte, changes func(*codec.Reader)) (_ Head, time int64, _ error) {
	var after Head
	var fence bool
	err := manifestFormat.Decode(manifest, func(r *codec.Reader) {
		after, time, fence = decodeHead(r), r.Int(), r.Bool()
		if !fence {
			changes(r)
		}
	})
	switch {
	case err != nil:
		return h, 0, err
	case fence:
		return h, 0, ErrFence
	case after != h:
		return h, 0, fmt.Errorf("%w: it follows manifest %d of %s (%x), not manifest %d of %s (%x)",
			ErrStale, after.Number, after.Chain, after.Hash[:4], h.Number, h.Chain, h.Hash[:4])
	}
	return Head{h.Chain, h.Number + 1, sha256.Sum256(manifest)}, time, nil
}

// Next returns the head after a manifest, without reading its changes.
func (h Head) Next(manifest []byte) (Head, error) {
	next, _, err := h.follow(manifest, func(r *codec.Reader) { r.Raw(uint64(r.Len())) })
	return next, err
}

// CheckCheckpoint makes sure that raw is a whole checkpoint of a chain, up to this manifest.
func CheckCheckpoint(raw []byte, chain ChainID, number uint64) error {
	format := shardFormat
	if chain == CatalogChain {
		format = catalogFormat
	}
	return format.Decode(raw, func(r *codec.Reader) {
		head := decodeHead(r)
		r.Raw(uint64(r.Len()))
		r.Require(head.Chain == chain && head.Number == number)
	})
}
