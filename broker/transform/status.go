package transform

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/shadowindex"
)

const (
	// A node that takes longer than this to answer, beyond the time to end its commits, is left out.
	patience = 2 * time.Second
	// A status lists this many stops.
	maxStops = 100
)

// What a transform is doing.
const (
	Running = "running"
	Paused  = "paused"
	// Stopped means that a partition needs a person, and Retrying that something may yet mend itself.
	Stopped  = "stopped"
	Retrying = "retrying"
)

// Status is a transform, with what the nodes that answer say of it.
type Status struct {
	Name       string    `json:"name"`
	State      string    `json:"state"`
	Inline     bool      `json:"inline"`
	Input      string    `json:"input"`
	Outputs    []string  `json:"outputs"`
	DeadLetter string    `json:"dead_letter,omitzero"`
	ByKey      bool      `json:"by_key,omitzero"`
	Group      string    `json:"group,omitzero"`
	Language   string    `json:"language"`
	Deployed   time.Time `json:"deployed"`
	// Env has only the names.
	Env    []string `json:"env"`
	Limits Limits   `json:"limits"`
	Progress
}

// Limits are those of a transform. One that is 0 is the default.
type Limits struct {
	Time   int64 `json:"time_ms,omitzero"`
	Memory int64 `json:"memory_bytes,omitzero"`
	Output int64 `json:"output_bytes,omitzero"`
}

// Progress counts records since each node's start.
type Progress struct {
	In           int64 `json:"records_in"`
	Out          int64 `json:"records_out"`
	DeadLettered int64 `json:"dead_lettered"`
	Rejected     int64 `json:"rejected"`
	// Lag counts the committed offsets that are still to be read, in the partitions whose progress is known.
	Lag        int64 `json:"lag"`
	Partitions int   `json:"partitions_counted"`
	// Stopped counts the partitions that have stopped, and Stops lists the first of them.
	Stopped int    `json:"partitions_stopped"`
	Stops   []Stop `json:"stops,omitzero"`
	Trouble string `json:"trouble,omitzero"`
}

// Stop is a record that a partition cannot get past. All before it is committed.
type Stop struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Cause     string `json:"cause"`
	// Error may quote the record.
	Error string `json:"error,omitzero"`
	// Next is where the partition goes on if the record is skipped.
	Next int64 `json:"next_offset"`
}

func (p *Progress) add(more Progress) {
	*p = Progress{
		p.In + more.In, p.Out + more.Out, p.DeadLettered + more.DeadLettered, p.Rejected + more.Rejected, p.Lag + more.Lag,
		p.Partitions + more.Partitions, p.Stopped + more.Stopped, append(p.Stops, more.Stops...), cmp.Or(p.Trouble, more.Trouble),
	}
}

func (p *Progress) keepFirstStops() {
	slices.SortFunc(p.Stops, func(a, b Stop) int { return cmp.Compare(a.Partition, b.Partition) })
	p.Stops = p.Stops[:min(len(p.Stops), maxStops)]
}

func (l *lane) progress() (p Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trouble != nil {
		p.Trouble = clip(l.trouble.Error())
	}
	for number, c := range l.partitions {
		if records, leads := l.records(number); leads && c.known {
			p.Partitions, p.Lag = p.Partitions+1, p.Lag+max(0, records.Stable()-c.done)
		}
		// Until all before it is committed, the partition is still on its way.
		if f := c.stop; f != nil && c.known && c.done == f.offset {
			p.Stopped, p.Stops = p.Stopped+1, append(p.Stops, Stop{number, f.offset, f.kind, clip(f.text), cmp.Or(f.resume, f.offset+1)})
		}
	}
	return p
}

func (d *deployment) progress() Progress {
	p := Progress{In: d.In.Load(), Out: d.Out.Load(), DeadLettered: d.DeadLettered.Load(), Rejected: d.Rejected.Load()}
	for _, l := range d.lanes {
		p.add(l.progress())
	}
	return p
}

// Local adds up this node's part of every transform.
func (s *Service) Local() (sum Progress, retrying int) {
	for _, d := range s.current.Load().byName {
		p := d.progress()
		if sum.add(p); p.Trouble != "" {
			retrying++
		}
	}
	return sum, retrying
}

// question is answered once the node runs nothing older than a version of the catalog. With a name it asks for that
// transform's lines, and for all of its stops.
type question struct {
	Version uint64
	Name    string
}

type answer struct {
	Progress map[string]Progress
	Lines    []Line
}

func (s *Service) answer(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(request, &q); err != nil {
		return nil, err
	}
	if err := s.changed.Until(ctx, func() bool { return s.settled.Load() >= q.Version }); err != nil {
		return nil, err
	}
	a := answer{Progress: map[string]Progress{}}
	for name, d := range s.current.Load().byName {
		p := d.progress()
		if name == q.Name {
			a.Lines = d.logged()
		} else {
			p.keepFirstStops()
		}
		a.Progress[name] = p
	}
	return json.Marshal(a)
}

// ask returns the answers of the nodes that are up, about this node's view, and lists those that have given none.
func (s *Service) ask(ctx context.Context, name string) (_ shadowindex.Transforms, answers []answer, silent []int32) {
	ctx, cancel := context.WithTimeout(ctx, grace+patience)
	defer cancel()
	nodes := s.opts.Directory.Map()
	request, _ := json.Marshal(question{nodes.Version, name}) // a number and a string
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range nodes.Up {
		asking.Go(func() {
			var a answer
			reply, err := s.opts.Network.CallBulk(ctx, node, cluster.MethodTransforms, request)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && json.Unmarshal(reply, &a) == nil {
				answers = append(answers, a)
			} else {
				silent = append(silent, node)
			}
		})
	}
	asking.Wait()
	slices.Sort(silent)
	return nodes.Transforms, answers, silent
}

func statusOf(t *shadowindex.Transform, answers []answer) Status {
	s := Status{
		Name: t.Name, State: Running, Inline: t.Inline, Input: t.Input, Outputs: append([]string{}, t.Outputs...), DeadLetter: t.DeadLetter, ByKey: t.ByKey,
		Language: t.Language, Deployed: time.UnixMilli(t.Deployed).UTC(), Env: slices.AppendSeq([]string{}, maps.Keys(t.Env)),
		Limits: Limits{t.TimeLimit, t.MemoryLimit, t.OutputLimit},
	}
	if slices.Sort(s.Env); !t.Inline {
		s.Group = t.Group()
	}
	for _, a := range answers {
		s.add(a.Progress[t.Name])
	}
	switch s.keepFirstStops(); {
	case t.Paused:
		s.State = Paused
	case s.Stopped > 0:
		s.State = Stopped
	case s.Trouble != "":
		s.State = Retrying
	}
	return s
}

// List gives every transform, by name, and the nodes that are up and have not answered.
func (s *Service) List(ctx context.Context) (list []Status, silent []int32) {
	if len(s.opts.Directory.Controller.View().Transforms) == 0 {
		return nil, nil
	}
	all, answers, silent := s.ask(ctx, "")
	for _, t := range all.Sorted() {
		list = append(list, statusOf(t, answers))
	}
	return list, silent
}

// Logs gives the lines that the nodes still have, oldest first.
func (s *Service) Logs(ctx context.Context, name string) (lines []Line, silent []int32) {
	_, answers, silent := s.ask(ctx, name)
	for _, a := range answers {
		lines = append(lines, a.Lines...)
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return a.Time.Compare(b.Time) })
	return lines, silent
}
