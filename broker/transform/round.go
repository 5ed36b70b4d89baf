package transform

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/sandbox"
)

const (
	// A round ends at about this much input or output, or after this long.
	roundBytes = 4 << 20
	roundTime  = time.Second
	// roundMemory is what one usually takes at most, with its fetch and its produce.
	roundMemory     = 4 * roundBytes
	maxRoundRecords = 1 << 20
	// MaxRecord is the largest input.
	MaxRecord = 16 << 20
	// Results go in batches of at most this size, which readers take in one fetch.
	batchBytes = 1 << 20
)

var errNegativeTime = errors.New("a record's timestamp cannot be negative")

// round is the records of one transaction.
type round struct {
	tally
	in sandbox.Input
	// oversized has the size of each input that was too large to hold, by its place.
	oversized map[int]int64
	moves     map[int32]*move
	// first is where the first input that is counted came from.
	first origin

	// batches[:used] are in the order of their first records. open has the newest of each partition.
	batches []*output
	used    int
	open    map[target]*output
	bytes   int

	targets []target
	keyed   kgo.Record
}

type origin struct {
	partition int32
	offset    int64
}

// move is how far a round takes a partition. Once it is cut, the partition's later inputs do not count.
type move struct {
	cursor *cursor
	to     int64
	cut    bool
}

func (m *move) cutAt(offset int64) {
	if !m.cut {
		m.to, m.cut = offset, true
	}
}

type target struct {
	topic     *directory.Topic
	partition int32
}

type output struct {
	target
	batch.Builder
}

// byKey hashes as Kafka's Java producer does. It keeps no state for a record that has a key.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

func (r *round) reset() {
	r.in.Reset()
	clear(r.oversized)
	clear(r.moves)
	clear(r.open)
	// Each builder keeps the room of the largest batch that it has had, which adds up over many partitions.
	room := 0
	r.batches = slices.DeleteFunc(r.batches, func(o *output) bool { room += o.Room(); return room > 3*roundBytes })
	r.tally, r.used, r.bytes = tally{}, 0, 0
}

func (r *round) add(topic string, partition int32, w batch.Whole) {
	if w.Skipped > 0 {
		r.oversized[r.in.Len()] = w.Skipped
	}
	r.in.Add(sandbox.Record{Topic: topic, Partition: partition, Offset: w.Offset, Time: w.Time, Key: w.Key, Value: w.Value, Headers: w.Headers})
}

func (r *round) outputs() []*output { return r.batches[:r.used] }

func (r *round) write(to target, record *sandbox.Record) {
	limit, o := min(batchBytes, to.topic.Limits.MaxBatchBytes), r.open[to]
	if o != nil {
		if before := o.Size(); o.Add(limit, record.Time, record.Key, record.Value, record.Headers) {
			r.bytes += o.Size() - before
			return
		}
	}
	if r.used == len(r.batches) {
		r.batches = append(r.batches, new(output))
	}
	o = r.batches[r.used]
	o.Reset()
	o.Add(math.MaxInt64, record.Time, record.Key, record.Value, record.Headers)
	o.target, r.open[to], r.used, r.bytes = to, o, r.used+1, r.bytes+o.Size()
}

// transform runs the function on a round, which may be nil, and cuts its moves back to the inputs that have their outcome.
func (l *lane) transform(ctx context.Context, r *round) error {
	if r == nil || r.in.Len() == 0 {
		return nil
	}
	topics := l.opts.Directory.Topics()
	for _, name := range l.Writes() {
		if t := topics.ByName[name]; t == nil || t.Followed() {
			return fmt.Errorf("this cluster has no %s of its own to write to", browse.AboutTopic(name))
		}
	}
	visited, began := 0, time.Time{}
	err := l.function.Run(ctx, &r.in, func(i int, out []sandbox.Record, failure *sandbox.Failure) bool {
		// The wait for the first result may have gone into finding a record that loops, which a cut would throw away.
		if visited = i + 1; i == 0 {
			began = time.Now()
		}
		l.take(r, topics, i, out, failure)
		// A function that is slow, or fails slowly, must not hold its place among the rounds for long.
		return r.bytes < 2*roundBytes && (failure == nil && i%16 != 0 || time.Since(began) < roundTime)
	})
	for i := visited; i < r.in.Len(); i++ {
		in := r.in.At(i)
		r.moves[in.Partition].cutAt(in.Offset)
	}
	return err
}

// take adds all of an input's results to the round, or its dead letter, or stops its partition.
func (l *lane) take(r *round, topics *directory.Topics, i int, out []sandbox.Record, failure *sandbox.Failure) {
	in := r.in.At(i)
	m := r.moves[in.Partition]
	var f *fault
	switch size := r.oversized[i]; {
	case m.cut:
		return
	case size > 0:
		f = &fault{offset: in.Offset, kind: Oversized, final: true, text: fmt.Sprintf("the record takes %d bytes, and a transform reads up to %d MiB", size, MaxRecord>>20)}
	case m.cursor.fault != nil && m.cursor.fault.offset == in.Offset:
		f = m.cursor.fault
	case failure != nil:
		f = &fault{offset: in.Offset, kind: string(failure.Kind), text: failure.Error()}
	default:
		f = l.aim(r, topics, in, out)
	}
	switch {
	case f == nil:
		for j := range out {
			r.write(r.targets[j], &out[j])
		}
		r.out += int64(len(out))
	case !f.final && l.DeadLetter != "":
		l.bury(r, topics.ByName[l.DeadLetter], in, f)
	case l.skipsTo(in.Partition, in.Offset) > 0:
		l.log(fmt.Sprintf("skips offset %d of partition %d: %s", in.Offset, in.Partition, f.text))
	default:
		m.cutAt(in.Offset)
		l.halt(in.Partition, m.cursor, f)
		return
	}
	if r.read++; r.read == 1 {
		r.first = origin{in.Partition, in.Offset}
	}
}

// aim sets the round's targets to those of an input's results.
func (l *lane) aim(r *round, topics *directory.Topics, in sandbox.Record, out []sandbox.Record) *fault {
	r.targets = r.targets[:0]
	for j := range out {
		o, name := &out[j], l.Outputs[0]
		if o.Topic != "" {
			name = o.Topic
		}
		if !slices.Contains(l.Outputs, name) {
			return &fault{offset: in.Offset, kind: Misdirected, text: browse.AboutTopic(name) + " is not one of the transform's outputs"}
		}
		to := target{topics.ByName[name], o.Partition}
		switch count := int32(len(to.topic.Partitions)); {
		case o.Time < batch.NoTime:
			return &fault{offset: in.Offset, kind: Refused, text: errNegativeTime.Error()}
		case o.Partition >= count:
			return &fault{offset: in.Offset, kind: Misdirected, text: "there is no " + browse.AboutPartition(name, o.Partition)}
		case o.Partition >= 0:
		case l.ByKey && o.Key != nil:
			r.keyed.Key = o.Key
			to.partition = int32(byKey.Partition(&r.keyed, int(count)))
		default:
			to.partition = in.Partition % count
		}
		r.targets = append(r.targets, to)
	}
	return nil
}

// bury writes an input to the dead-letter topic as it is, with headers that say what became of it.
func (l *lane) bury(r *round, topic *directory.Topic, in sandbox.Record, f *fault) {
	in.Headers = slices.Clip(in.Headers)
	for _, h := range [][2]string{
		{"transform", l.Name}, {"topic", l.Input}, {"partition", strconv.Itoa(int(in.Partition))}, {"offset", strconv.FormatInt(in.Offset, 10)},
		{"cause", f.kind}, {"error", clip(f.text)},
	} {
		in.Headers = append(in.Headers, batch.Header{Key: []byte("shadowlog." + h[0]), Value: []byte(h[1])})
	}
	r.write(target{topic, in.Partition % int32(len(topic.Partitions))}, &in)
	r.deadLettered++
	l.log(fmt.Sprintf("offset %d of partition %d goes to the dead-letter topic: %s", in.Offset, in.Partition, f.text))
}
