package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

const (
	fetchStorageErrorSince = 6
	fetchEndpointsSince    = 16
	// Records smaller than this are copied into the frame, which is cheaper than another piece.
	minPiece = 2 << 10
)

// fetchWriter encodes a Fetch reply around its records. kmsg would copy them all once more.
type fetchWriter struct {
	version  int16
	flexible bool
	pieces   [][]byte
	b        []byte
}

// eachTopic visits each run of one topic's parts that has any to send, and gives their number.
func (f *fetching) eachTopic(visit func(run []fetchPart, sent int)) {
	for first, next := 0, 0; first < len(f.parts); first = next {
		sent := 0
		for ; next < len(f.parts) && (f.parts[next].omitted || sent == 0 || f.parts[next].topic == f.parts[first].topic); next++ {
			if !f.parts[next].omitted {
				if sent++; sent == 1 {
					first = next
				}
			}
		}
		if sent > 0 {
			visit(f.parts[first:next], sent)
		}
	}
}

func (f *fetching) encode(req *request, listener string) reply {
	topics, partitions, moved := 0, 0, redirects{listener: listener}
	f.eachTopic(func(_ []fetchPart, sent int) { topics, partitions = topics+1, partitions+sent })
	w := fetchWriter{version: req.version, flexible: req.message.IsFlexible(), b: req.header(64 * (partitions + 1))}
	w.b = kbin.AppendInt32(w.b, f.throttle)
	if w.version >= 7 {
		w.b = kbin.AppendInt32(kbin.AppendInt16(w.b, 0), f.turn.sessionID()) // no error
	}
	w.length(topics)
	f.eachTopic(func(run []fetchPart, sent int) {
		w.topic(run[0].topic)
		w.length(sent)
		for i := range run {
			p, code := &run[i], int16(0)
			if p.omitted {
				continue
			} else if p.err != nil {
				code = f.partitionCode(req, p.err, fetchStorageErrorSince)
			}
			switch w.partition(p, code); {
			case w.flexible && p.err != nil && isMisdirected(p.err):
				w.leader(moved.leader(f.Directory, p.place.ID))
			case p.diverged != nil: // only the flexible versions can give the epoch that shows it
				w.onlyTag(0, append(kbin.AppendInt64(kbin.AppendInt32(nil, p.diverged.epoch), p.diverged.end), 0))
			default:
				w.tags()
			}
		}
		w.tags()
	})
	if w.version >= fetchEndpointsSince && len(moved.brokers) > 0 {
		w.endpoints(moved.brokers)
	} else {
		w.tags()
	}
	r := finishFrame(append(w.pieces, w.b)...)
	// The connection's memory covers the records from here on, however slowly they are read.
	for i := range f.parts {
		f.parts[i].records.Detach()
	}
	r.release = func() { releaseParts(f.parts) }
	return r
}

func (w *fetchWriter) topic(t topicKey) {
	switch {
	case w.version >= topicIDsSince:
		w.b = kbin.AppendUuid(w.b, t.id)
	case w.flexible:
		w.b = kbin.AppendCompactString(w.b, t.name)
	default:
		w.b = kbin.AppendString(w.b, t.name)
	}
}

func (w *fetchWriter) partition(p *fetchPart, code int16) {
	w.b = kbin.AppendInt16(kbin.AppendInt32(w.b, p.Partition), code)
	offsets := p.bounds()
	w.b = kbin.AppendInt64(kbin.AppendInt64(w.b, offsets.end), offsets.stable)
	if w.version >= 5 {
		w.b = kbin.AppendInt64(w.b, offsets.start)
	}
	if p.committed && code == 0 || p.place.Topic == nil { // Kafka's list is empty, not null, for an unknown partition
		w.aborted(p.records.Aborted)
	} else {
		w.length(-1)
	}
	if p.elsewhere && code == 0 {
		w.b = kbin.AppendInt32(w.b, p.nearest)
	} else if w.version >= followerFetchSince {
		w.b = kbin.AppendInt32(w.b, -1)
	}
	if w.length(len(p.records.Data)); len(p.records.Data) < minPiece {
		w.b = append(w.b, p.records.Data...)
	} else {
		w.pieces, w.b = append(w.pieces, w.b, p.records.Data), w.b[len(w.b):]
	}
}

// aborted sorts its list by first offset, which some clients rely on.
func (w *fetchWriter) aborted(list []shadowindex.Aborted) {
	slices.SortFunc(list, func(a, b shadowindex.Aborted) int { return cmp.Compare(a.First, b.First) })
	w.length(len(list))
	for _, a := range list {
		w.b = kbin.AppendInt64(kbin.AppendInt64(w.b, a.Producer), a.First)
		w.tags()
	}
}

// onlyTag ends a structure with one tagged field.
func (w *fetchWriter) onlyTag(tag byte, field []byte) {
	w.b = append(kbin.AppendUvarint(append(w.b, 1, tag), uint32(len(field))), field...)
}

func (w *fetchWriter) leader(node, epoch int32) {
	w.onlyTag(1, append(kbin.AppendInt32(kbin.AppendInt32(nil, node), epoch), 0))
}

func (w *fetchWriter) endpoints(brokers []kmsg.MetadataResponseBroker) {
	field := kbin.AppendCompactArrayLen(nil, len(brokers))
	for _, b := range brokers {
		field = kbin.AppendInt32(kbin.AppendCompactString(kbin.AppendInt32(field, b.NodeID), b.Host), b.Port)
		field = append(kbin.AppendCompactNullableString(field, b.Rack), 0)
	}
	w.onlyTag(0, field)
}

// length starts an array or bytes. -1 is null.
func (w *fetchWriter) length(n int) {
	if w.flexible {
		w.b = kbin.AppendUvarint(w.b, uint32(n+1))
	} else {
		w.b = kbin.AppendInt32(w.b, int32(n))
	}
}

func (w *fetchWriter) tags() {
	if w.flexible {
		w.b = append(w.b, 0)
	}
}
