package history

import (
	"slices"
	"testing"
	"time"
)

// pruned is one partition with a record of 100 bytes for each second from 0 to 5, and a final pass at each site.
// Key x is overwritten, y is deleted, and z is written once.
func pruned(policy Policy, from int64, offsets ...int64) *History {
	h := &History{Sends: make([][]Send, 1), Policies: map[Partition]Policy{0: policy}, Ends: map[Partition]int64{0: 6}}
	for i, key := range []string{"x", "y", "z", "x", "y", "x"} {
		s := acknowledged(int64(i), time.Duration(i)*time.Second)
		s.Content = Content{Stamp: s.At, Size: 100, Key: key, Tombstone: i == 4}
		h.Sends[0] = append(h.Sends[0], s)
	}
	for _, site := range []Site{Cluster, Replica} {
		h.Passes = append(h.Passes, &Pass{Reader: Reader{Site: site, Role: Final, From: from}, Reached: 6, Ended: 7 * time.Second})
		h.Passes[len(h.Passes)-1].reads(offsets...)
		h.starts(site, 6*time.Second, from)
	}
	return h
}

const clusterPass, replicaPass = 0, 1

func (p *Pass) reads(offsets ...int64) {
	p.Runs = nil
	for _, offset := range offsets {
		p.Saw(0, offset, Record{0, uint32(offset)}, 0)
	}
}

func (h *History) starts(site Site, at time.Duration, offset int64) {
	h.Starts = append(h.Starts, Start{Site: site, Began: at, Ended: at, Offset: offset})
}

type planted map[string]struct {
	plant func(*History)
	want  []Kind
}

func (tests planted) run(t *testing.T, sound func() *History) {
	t.Helper()
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			h := sound()
			test.plant(h)
			slices.Sort(test.want)
			if report := Check(h); !slices.Equal(report.Kinds(), test.want) {
				t.Fatalf("want %q, got:\n%s", test.want, report)
			}
		})
	}
}

func TestRetentionMayRemoveOnlyWhatItsSettingLetsGo(t *testing.T) {
	tests := planted{
		"nothing is wrong":                {func(*History) {}, nil},
		"the first record is missing":     {func(h *History) { h.Passes[clusterPass].reads(3, 4, 5) }, []Kind{Skipped}},
		"a record is missing":             {func(h *History) { h.Passes[replicaPass].reads(2, 4, 5) }, []Kind{Skipped}},
		"the last record is missing":      {func(h *History) { h.Passes[clusterPass].reads(2, 3, 4) }, []Kind{Skipped}},
		"one record too many is removed":  {func(h *History) { h.starts(Cluster, 6*time.Second, 3) }, []Kind{RemovedEarly}},
		"a record is removed too soon":    {func(h *History) { h.starts(Replica, 4*time.Second, 2) }, []Kind{RemovedEarly}},
		"the start goes back":             {func(h *History) { h.starts(Cluster, 7*time.Second, 1) }, []Kind{StartWentBack}},
		"the replica's start lags":        {func(h *History) { h.starts(Replica, 7*time.Second, 1) }, nil},
		"two answers overlap":             {func(h *History) { h.Starts = append(h.Starts, Start{Site: Cluster, Ended: 7 * time.Second}) }, nil},
		"the final pass stops short":      {func(h *History) { h.Passes[clusterPass].Reached = 5 }, []Kind{StuckConsumer}},
		"the replica gives no final pass": {func(h *History) { h.Passes[replicaPass].Role = Sample }, []Kind{ReplicaBehind}},
	}
	for name, policy := range map[string]Policy{"time": {Time: 5 * time.Second}, "size": {Bytes: 400}} {
		t.Run(name, func(t *testing.T) { tests.run(t, func() *History { return pruned(policy, 2, 2, 3, 4, 5) }) })
	}
}

func TestCompactionMayRemoveOnlyReplacedRecordsAndTombstones(t *testing.T) {
	reads := func(pass int, offsets ...int64) func(*History) {
		return func(h *History) { h.Passes[pass].reads(offsets...) }
	}
	holds := func(pass int, record Record) func(*History) {
		return func(h *History) { h.Passes[pass].Runs[0][0].Records[0] = record }
	}
	early := func(ended time.Duration, offsets ...int64) func(*History) {
		return func(h *History) {
			pass := &Pass{Reader: Reader{Site: Cluster, Role: Sample}, Reached: 3, Ended: ended}
			pass.reads(offsets...)
			h.Passes = append(h.Passes, pass)
		}
	}
	planted{
		"all that can go is gone":            {func(*History) {}, nil},
		"nothing is gone":                    {reads(clusterPass, 0, 1, 2, 3, 4, 5), nil},
		"a key is gone":                      {reads(clusterPass, 5), []Kind{Lost}},
		"an older value is left":             {reads(replicaPass, 2, 3), []Kind{Lost}},
		"a deleted key is back":              {reads(clusterPass, 1, 2, 5), []Kind{Resurrected}},
		"a deleted key is on the replica":    {reads(replicaPass, 1, 2, 5), []Kind{Resurrected}},
		"a pass goes backwards":              {reads(clusterPass, 5, 2), []Kind{Rewound}},
		"a record has another's offset":      {holds(clusterPass, Record{0, 0}), []Kind{Conflict, Moved, Lost}},
		"the replica has a garbled record":   {holds(replicaPass, Garbled), []Kind{Phantom, ReplicaDiffers, Lost}},
		"a value goes before it is replaced": {early(2*time.Second, 1, 2), []Kind{Lost}},
		"a value goes after it is replaced":  {early(3*time.Second, 1, 2), nil},
		"the start moves":                    {func(h *History) { h.starts(Cluster, time.Hour, 1) }, []Kind{RemovedEarly}},
	}.run(t, func() *History { return pruned(Policy{Compacted: true}, 0, 2, 5) })
}
