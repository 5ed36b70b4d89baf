package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/shadowindex"
)

var identityFormat = codec.Format{Name: "node identity", Magic: "SLID", Version: 1}

// What a data directory holds.
const (
	lockName     = "lock"
	identityName = "identity"
	raftName     = "raft"
	cacheName    = "cache"
	compiledName = "compiled"
	bucketName   = "bucket"
	// promotionName holds the record of the incarnation that the node was promoted into.
	promotionName = "promotion"
	// closedName exists from when the node closes to clients for a promotion until it knows how that ended.
	closedName = "closed"
)

// identity ties a data directory to one node of one incarnation.
type identity struct {
	nodeID int32
	// disk tells this data directory from any other that the node has had.
	disk        shadowindex.ID
	incarnation shadowindex.Incarnation
	// claimed is set once the incarnation's record is known to be in the bucket.
	claimed bool
	// bucket is the URL at which the record was last seen.
	bucket string
	// member is set once the controller has registered the node. Only a founder has an identity before that.
	member bool
	// peers holds the other nodes' RPC addresses.
	peers map[int32]string
}

func (id identity) encode() []byte {
	return identityFormat.Encode(func(w *codec.Writer) {
		w.Int(int64(id.nodeID))
		w.Bytes(id.incarnation.Encode())
		w.Bool(id.claimed)
		w.Text(id.bucket)
		id.disk.Encode(w)
		w.Bool(id.member)
		codec.WriteList(w, slices.Sorted(maps.Keys(id.peers)), func(node int32, w *codec.Writer) { w.Int(int64(node)); w.Text(id.peers[node]) })
	})
}

func decodeIdentity(raw []byte) (id identity, err error) {
	var record []byte
	err = identityFormat.Decode(raw, func(r *codec.Reader) {
		id.nodeID, record, id.claimed, id.bucket = r.Int32(), r.Bytes(), r.Bool(), r.Text()
		id.disk, id.member, id.peers = shadowindex.DecodeID(r), r.Bool(), map[int32]string{}
		r.Each(func() { node := r.Int32(); id.peers[node] = r.Text() })
	})
	if err == nil {
		id.incarnation, err = shadowindex.DecodeIncarnation(record)
	}
	return id, err
}

func (n *Node) path(parts ...string) string {
	return filepath.Join(append([]string{n.config.DataDir}, parts...)...)
}

// lockDataDir also reads the identity, and reports whether there is one.
func (n *Node) lockDataDir() (found bool, _ error) {
	if err := vfs.MkdirAll(n.disk, n.config.DataDir); err != nil {
		return false, fmt.Errorf("cannot create the data directory (%w): choose another --data-dir", err)
	}
	lock, err := n.disk.Lock(n.path(lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return false, fmt.Errorf("data directory %s is in use by another node: stop that one, or choose another --data-dir", n.config.DataDir)
	}
	if err != nil {
		return false, fmt.Errorf("cannot use the data directory (%w): choose another --data-dir", err)
	}
	n.onClose(lock.Close)
	raw, err := vfs.ReadFile(n.disk, n.path(identityName))
	if errors.Is(err, fs.ErrNotExist) {
		if groups, _ := n.disk.List(n.path(raftName)); len(groups) > 0 {
			return false, fmt.Errorf("data directory %s is %w: it has logs and no identity file", n.config.DataDir, codec.ErrDamaged)
		}
		n.identity = identity{nodeID: n.config.NodeID, disk: shadowindex.NewID()}
		return false, nil
	}
	if err == nil {
		n.identity, err = decodeIdentity(raw)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", n.path(identityName), err)
	}
	if id := n.identity.nodeID; id != n.config.NodeID {
		return false, fmt.Errorf("data directory %s belongs to node %d: start it with --node-id %[2]d", n.config.DataDir, id)
	}
	// A killed process may have renamed the file into place and not synced that.
	return true, n.disk.SyncDir(n.config.DataDir)
}

func (n *Node) saveIdentity() error {
	return vfs.ReplaceFile(n.disk, n.path(identityName), n.identity.encode())
}
