package shadowindex

import (
	"encoding/base64"
	"fmt"

	"github.com/google/uuid"

	"shadowlog/internal/codec"
)

var incarnationFormat = codec.Format{Name: "incarnation record", Magic: "SLIN", Version: 1}

// ID is a UUID, printed the way Kafka prints one.
type ID [16]byte

// NewID returns a random ID. Like Kafka's, it never starts with a dash, which tools would take for a flag.
func NewID() ID {
	for {
		if id := ID(uuid.New()); id.String()[0] != '-' {
			return id
		}
	}
}

func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if copy(id[:], raw); err != nil || len(raw) != len(id) {
		return fmt.Errorf("%.40q is not an ID", text)
	}
	return nil
}

// Encode writes 16 bytes.
func (id ID) Encode(w *codec.Writer) { w.Raw(id[:]) }

// DecodeID reads 16 bytes.
func DecodeID(r *codec.Reader) (id ID) {
	r.Fill(id[:])
	return id
}

// MaxIncarnation is the most lives that a cluster can have, since each takes a range of leader epochs.
const MaxIncarnation = 1 << (31 - epochBits)

const (
	epochBits      = 20
	producerIDBits = 40
)

// Incarnation records one life of a cluster. The first founds it, and each restore adds one.
type Incarnation struct {
	Number  uint32
	Cluster ID
	// Claim is random, and tells whoever wrote the record that it is theirs.
	Claim ID
	Time  int64
	// Adopted lists the chains that start from an opening, and its head. See OpeningKey.
	Adopted []Head
	// Copy is set in a bucket that `bucket copy` fills. Its chains have checkpoints alone.
	Copy bool
	// Promotion is nil unless a read replica has become this incarnation.
	Promotion *Promotion
}

// Promotion tells a read replica's nodes that they are now the origin.
type Promotion struct {
	// Replica is the claim of their old incarnation, and Founder the disk of the node that founds the new one.
	Replica, Founder ID
	// Seeds are the RPC addresses of the nodes that it waits for.
	Seeds []string
}

// Start returns the head that a chain starts from in this incarnation.
func (inc Incarnation) Start(chain ChainID) Head {
	for _, h := range inc.Adopted {
		if h.Chain == chain {
			return h
		}
	}
	return Head{Chain: chain}
}

// FirstEpoch is above every leader epoch that earlier incarnations could have used, archived or not.
func (inc Incarnation) FirstEpoch() int32 { return int32(inc.Number-1) << epochBits }

// LostEpochs lies between the leader epochs of earlier incarnations and this one's, which start a little below FirstEpoch.
func (inc Incarnation) LostEpochs() int32 { return max(0, inc.FirstEpoch()-1<<(epochBits-1)) }

// FirstTerm is the Raft term that groups are founded in. Leader epochs rise with it, so they pass FirstEpoch too.
func (inc Incarnation) FirstTerm() uint64 { return uint64(inc.FirstEpoch()) + 1 }

// FirstProducerID is above every producer ID that earlier incarnations could have handed out.
func (inc Incarnation) FirstProducerID() int64 { return int64(inc.Number-1) << producerIDBits }

// Encode returns the record's bytes.
func (inc Incarnation) Encode() []byte {
	return incarnationFormat.Encode(func(w *codec.Writer) {
		w.Uint(uint64(inc.Number))
		inc.Cluster.Encode(w)
		inc.Claim.Encode(w)
		w.Int(inc.Time)
		codec.WriteList(w, inc.Adopted, Head.encode)
		w.Bool(inc.Copy)
		if w.Bool(inc.Promotion != nil); inc.Promotion != nil {
			inc.Promotion.Replica.Encode(w)
			inc.Promotion.Founder.Encode(w)
			codec.WriteList(w, inc.Promotion.Seeds, func(seed string, w *codec.Writer) { w.Text(seed) })
		}
	})
}

// DecodeIncarnation reverses Encode.
func DecodeIncarnation(raw []byte) (inc Incarnation, err error) {
	err = incarnationFormat.Decode(raw, func(r *codec.Reader) {
		inc = Incarnation{r.Uint32(), DecodeID(r), DecodeID(r), r.Int(), codec.ReadList(r, decodeHead), r.Bool(), nil}
		if r.Bool() {
			inc.Promotion = &Promotion{DecodeID(r), DecodeID(r), codec.ReadList(r, (*codec.Reader).Text)}
		}
		r.Require(inc.Number >= 1 && inc.Number <= MaxIncarnation && (inc.Number > 1 || len(inc.Adopted) == 0))
	})
	return inc, err
}
