package cluster

import (
	"maps"
	"slices"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

var statusFormat = codec.Format{Name: "node status", Magic: "SLST", Version: 1}

func encodeNodeIDs(w *codec.Writer, ids []int32) {
	codec.WriteList(w, ids, func(id int32, w *codec.Writer) { w.Int(int64(id)) })
}

func decodeNodeIDs(r *codec.Reader) []int32 { return codec.ReadList(r, (*codec.Reader).Int32) }

func encodeSettings(w *codec.Writer, settings map[string]string) {
	codec.WriteList(w, slices.Sorted(maps.Keys(settings)), func(name string, w *codec.Writer) { w.Text(name); w.Text(settings[name]) })
}

func decodeSettings(r *codec.Reader) map[string]string {
	settings := map[string]string{}
	r.Each(func() { name := r.Text(); settings[name] = r.Text() })
	return settings
}

func (n Node) encode(w *codec.Writer) {
	w.Int(int64(n.ID))
	n.Disk.Encode(w)
	w.Text(n.Rack)
	w.Text(n.RPC)
	codec.WriteList(w, n.Listeners, func(l Listener, w *codec.Writer) { w.Text(l.Name); w.Text(l.Address) })
	w.Int(int64(n.Shards))
	w.Uint(uint64(n.NewestLevel))
	w.Uint(uint64(n.State))
	encodeSettings(w, n.Throttles)
}

func decodeNode(r *codec.Reader) Node {
	n := Node{ID: r.Int32(), Disk: shadowindex.DecodeID(r), Rack: r.Text(), RPC: r.Text()}
	n.Listeners = codec.ReadList(r, func(r *codec.Reader) Listener { return Listener{r.Text(), r.Text()} })
	n.Shards, n.NewestLevel = r.Int32(), r.Uint32()
	state := r.Uint()
	r.Require(state <= uint64(Leaving))
	n.State, n.Throttles = NodeState(state), decodeSettings(r)
	return n
}

func (g Group) encode(w *codec.Writer) {
	encodeNodeIDs(w, g.Replicas)
	encodeNodeIDs(w, g.Settled)
	encodeNodeIDs(w, g.Leaving)
	w.Uint(g.Since)
	w.Bool(g.Pinned)
	w.Uint(uint64(g.Life))
	g.Founder.Encode(w)
	w.Uint(g.FirstTerm)
	w.Bool(g.Founded)
	w.Bool(g.Lost)
}

func decodeGroup(r *codec.Reader) Group {
	return Group{
		Replicas: decodeNodeIDs(r), Settled: decodeNodeIDs(r), Leaving: decodeNodeIDs(r), Since: r.Uint(), Pinned: r.Bool(),
		Life: r.Uint32(), Founder: shadowindex.DecodeID(r), FirstTerm: r.Uint(), Founded: r.Bool(), Lost: r.Bool(),
	}
}

// EncodeChanges writes what turns old into s. The layout is small, and is written whole.
func (s State) EncodeChanges(w *codec.Writer, old State) {
	s.Contents.EncodeChanges(w, old.Contents)
	w.Uint(uint64(s.Level))
	w.Int(int64(s.Founders))
	codec.WriteList(w, s.NodeIDs(), func(id int32, w *codec.Writer) { s.Nodes[id].encode(w) })
	codec.WriteList(w, slices.Sorted(maps.Keys(s.Groups)), func(id shadowindex.ChainID, w *codec.Writer) {
		id.Encode(w)
		s.Groups[id].encode(w)
	})
	encodeSettings(w, s.Throttles)
}

// DecodeChanges returns s with the changes that EncodeChanges wrote. It leaves s as it is.
func (s State) DecodeChanges(r *codec.Reader) State {
	s = State{s.Contents.DecodeChanges(r), Layout{r.Uint32(), r.Int32(), map[int32]Node{}, map[shadowindex.ChainID]Group{}, nil}}
	r.Each(func() { n := decodeNode(r); s.Nodes[n.ID] = n })
	r.Each(func() { id := shadowindex.DecodeChainID(r); s.Groups[id] = decodeGroup(r) })
	s.Throttles = decodeSettings(r)
	return s
}

func (l *Lead) encode(w *codec.Writer) {
	w.Uint(l.Term)
	w.Uint(l.Version)
	w.Bool(l.Empty)
	w.Uint(l.Seal)
	w.Uint(l.Records)
	encodeNodeIDs(w, l.InSync)
	w.Int(l.Rate)
	codec.WriteList(w, l.Busiest, func(p PartitionRate, w *codec.Writer) { p.ID.Encode(w); w.Int(p.Rate) })
}

func decodeLead(r *codec.Reader) *Lead {
	return &Lead{
		Term: r.Uint(), Version: r.Uint(), Empty: r.Bool(), Seal: r.Uint(), Records: r.Uint(), InSync: decodeNodeIDs(r), Rate: r.Int(),
		Busiest: codec.ReadList(r, func(r *codec.Reader) PartitionRate { return PartitionRate{shadowindex.DecodePartitionID(r), r.Int()} }),
	}
}

// Encode returns the status as it is sent.
func (s Status) Encode() []byte {
	return statusFormat.Encode(func(w *codec.Writer) {
		w.Uint(s.Sequence)
		w.Uint(s.Version)
		w.Bool(s.Ready)
		w.Bool(s.Stopping)
		w.Bool(s.Full)
		codec.WriteList(w, slices.Sorted(maps.Keys(s.Replicas)), func(id shadowindex.ChainID, w *codec.Writer) {
			replica := s.Replicas[id]
			id.Encode(w)
			w.Uint(uint64(replica.Life))
			w.Uint(replica.ID)
			w.Bool(replica.Blank)
			if w.Bool(replica.Lead != nil); replica.Lead != nil {
				replica.Lead.encode(w)
			}
		})
	})
}

// DecodeStatus reverses Encode.
func DecodeStatus(raw []byte) (s Status, err error) {
	err = statusFormat.Decode(raw, func(r *codec.Reader) {
		s = Status{r.Uint(), r.Uint(), r.Bool(), r.Bool(), r.Bool(), map[shadowindex.ChainID]Replica{}}
		r.Each(func() {
			id, replica := shadowindex.DecodeChainID(r), Replica{Life: r.Uint32(), ID: r.Uint(), Blank: r.Bool()}
			if r.Bool() {
				replica.Lead = decodeLead(r)
			}
			s.Replicas[id] = replica
		})
	})
	return s, err
}
