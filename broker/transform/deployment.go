package transform

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"shadowlog/broker/controller"
	"shadowlog/internal/sandbox"
	"shadowlog/shadowindex"
)

const (
	maxTransforms = controller.MaxTransforms
	// A node keeps this many of each transform's log lines, cut to this length.
	maxLines      = 500
	maxLineLength = 1024
)

// Counters count records.
type Counters struct{ In, Out, DeadLettered, Rejected atomic.Int64 }

// tally is what one batch or round adds to them.
type tally struct{ read, out, deadLettered, rejected int64 }

func (t tally) addTo(all ...*Counters) {
	for _, c := range all {
		c.In.Add(t.read)
		c.Out.Add(t.out)
		c.DeadLettered.Add(t.deadLettered)
		c.Rejected.Add(t.rejected)
	}
}

// deployment is one revision of a transform, on this node.
type deployment struct {
	*shadowindex.Transform
	*history
	function *sandbox.Function
	// turns admits the batches of an inline transform, so that those which wait are not yet decompressed.
	turns *semaphore.Weighted
	lanes []*lane

	stop    context.CancelFunc
	running sync.WaitGroup
}

// newDeployment takes over what still holds from the last revision, which may be nil.
func (s *Service) newDeployment(t *shadowindex.Transform, last *deployment) *deployment {
	d := &deployment{Transform: t, history: &history{node: s.opts.Directory.NodeID}, turns: semaphore.NewWeighted(int64(s.opts.Cores))}
	if last != nil && last.Lineage == t.Lineage {
		d.history = last.history
	}
	if last != nil && last.history == d.history && sameProgram(last.Transform, t) {
		d.function = last.function
	} else {
		d.function = s.host.Function(programOf(t), d.log)
	}
	// A lane keeps about two cores busy, with its worker and its commit.
	for number := range min(max(1, s.opts.Cores/2), maxLanes) {
		if !t.Inline {
			d.lanes = append(d.lanes, &lane{Service: s, deployment: d, number: number})
		}
	}
	return d
}

func sameProgram(a, b *shadowindex.Transform) bool {
	return a.Language == b.Language && bytes.Equal(a.Code, b.Code) && maps.Equal(a.Env, b.Env) &&
		a.TimeLimit == b.TimeLimit && a.MemoryLimit == b.MemoryLimit && a.OutputLimit == b.OutputLimit
}

func compress(code []byte) ([]byte, error) {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return w.EncodeAll(code, nil), w.Close()
}

// programOf leaves out code that does not decompress, and the sandbox then refuses the program.
func programOf(t *shadowindex.Transform) sandbox.Program {
	p := sandbox.Program{
		Language: sandbox.Language(t.Language), Env: t.Env,
		Limits: sandbox.Limits{Time: time.Duration(t.TimeLimit) * time.Millisecond, Memory: t.MemoryLimit, Output: t.OutputLimit},
	}
	if r, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(sandbox.MaxCode)); err == nil {
		defer r.Close()
		if code, err := r.DecodeAll(t.Code, nil); err == nil {
			p.Code = code
		}
	}
	return p
}

// Line is something that a transform has printed, or that has happened to it.
type Line struct {
	Time time.Time `json:"time"`
	Node int32     `json:"node"`
	Text string    `json:"text"`
}

// history outlasts a revision. Its lines may quote records that must reach no disk, so they stay out of the node's log.
type history struct {
	Counters
	node  int32
	mu    sync.Mutex
	lines []Line
}

func (h *history) log(text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines[max(0, len(h.lines)+1-maxLines):], Line{time.Now().UTC(), h.node, clip(text)})
}

func (h *history) logged() []Line {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.lines)
}

func clip(text string) string {
	return string(bytes.ToValidUTF8([]byte(text[:min(len(text), maxLineLength)]), []byte("?")))
}
