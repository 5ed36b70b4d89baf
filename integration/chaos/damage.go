package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"shadowlog/integration/chaos/cluster"
	"shadowlog/integration/chaos/history"
)

// For about this long after a node loses replicas, the others may still call them in sync.
const staleHealth = 3500 * time.Millisecond

// wound is damage to one file.
type wound struct {
	what string
	// remains reports whether the file still has it, and so may not have been read since.
	remains func() bool
}

// casualty is the last node that was damaged.
type casualty struct {
	node   *cluster.Node
	wounds []wound
}

// nextCasualty keeps damage to a minority. It stays on one node until all of it is gone from that node's disk, and
// the cluster has healed since.
func (r *run) nextCasualty(wanted *cluster.Node) (*cluster.Node, error) {
	last := r.casualty
	if last.node == wanted || slices.Contains(r.cluster.Members(), last.node) && slices.ContainsFunc(last.wounds, func(w wound) bool { return w.remains() }) {
		return last.node, nil
	}
	err := r.cluster.AwaitHealed()
	if err == nil && last.node != nil {
		time.Sleep(staleHealth)
		err = r.cluster.AwaitHealed()
	}
	r.casualty = casualty{node: wanted}
	return wanted, err
}

// flipBit picks a byte that is not zero, since most of a log file can be unwritten space.
func flipBit(random *rand.Rand, path string) (wound, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return wound{}, err
	}
	at := random.IntN(len(data))
	for tries := 0; data[at] == 0 && tries < 10*len(data); tries++ {
		at = random.IntN(len(data))
	}
	data[at] ^= 1 << random.IntN(8)
	from := max(0, at-32)
	mark := bytes.Clone(data[from : at+1])
	return wound{fmt.Sprintf("byte %d of %d", at, len(data)), func() bool {
		now, _ := os.ReadFile(path) // a file that is gone is empty
		return len(now) > at && bytes.HasPrefix(now[from:], mark)
	}}, os.WriteFile(path, data, 0o640)
}

func cutFile(random *rand.Rand, path string) (wound, error) {
	info, err := os.Stat(path)
	if err != nil {
		return wound{}, err
	}
	size := random.Int64N(info.Size())
	if random.IntN(5) == 0 {
		size = 0
	}
	return wound{fmt.Sprintf("from %d bytes to %d", info.Size(), size), func() bool {
		now, err := os.Stat(path)
		return err == nil && now.Size() == size
	}}, os.Truncate(path, size)
}

// raftFiles lists those that hold state.
func raftFiles(dataDir string) (paths []string, _ error) {
	err := filepath.WalkDir(filepath.Join(dataDir, "raft"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(path, ".spare") || strings.HasSuffix(path, ".tmp") {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Size() > 0 {
			paths = append(paths, path)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return paths, err
}

// stop ends the node either way, since only a clean stop marks the end of its logs.
func (s *strike) stop() (how string, err error) {
	if how = "after kill -9"; s.random.IntN(2) == 0 {
		how, err = "after SIGTERM", s.node.Terminate()
	}
	cluster.Kill(s.node)
	// A later power loss must not undo the damage.
	return how, errors.Join(err, s.node.Journal.Reset())
}

func damageRaft(damage func(*rand.Rand, string) (wound, error)) func(*strike) error {
	return func(s *strike) error {
		how, err := s.stop()
		if err != nil {
			return err
		}
		paths, err := raftFiles(s.node.DataDir)
		if err != nil {
			return err
		}
		if len(paths) == 0 {
			s.skip(s.node.Name + " has no replica yet")
			return s.node.Start()
		}
		// Votes and snapshots outnumber the log files, and a vote mends itself from its second copy.
		if logs := slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return filepath.Ext(p) != ".log" }); len(logs) > 0 && s.random.IntN(3) > 0 {
			paths = logs
		}
		path := paths[s.random.IntN(len(paths))]
		w, err := damage(s.random, path)
		if err != nil {
			return err
		}
		s.casualty.wounds = append(s.casualty.wounds, w)
		s.begin(fmt.Sprintf("%s%s, %s, %s", s.node, strings.TrimPrefix(path, s.node.DataDir), w.what, how))
		s.last()
		return s.node.Start()
	}
}

// damageIdentity does as an operator would: it wipes the node once that has refused to start.
func damageIdentity(s *strike) error {
	how, err := s.stop()
	if err != nil {
		return err
	}
	damage := flipBit
	if s.random.IntN(2) == 0 {
		damage = cutFile
	}
	w, err := damage(s.random, filepath.Join(s.node.DataDir, "identity"))
	if err != nil {
		return err
	}
	s.begin(fmt.Sprintf("%s, %s, %s", s.node, w.what, how))
	if err := s.node.StartExpecting(history.LostIdentity); err != nil {
		return err
	}
	return errors.Join(s.node.AwaitExit(), s.startEmpty())
}

func wipe(s *strike) error {
	s.begin(s.node.Name)
	cluster.Kill(s.node)
	return s.startEmpty()
}

func (s *strike) startEmpty() error {
	if err := s.node.Wipe(); err != nil {
		return err
	}
	s.casualty.wounds = nil
	s.last()
	return s.node.Start()
}
