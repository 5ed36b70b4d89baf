package raftgroup

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/vfs/memfs"
)

// addGroup runs another group on the cluster's nodes, with disks of its own, and returns the founder's replica.
func (c *cluster) addGroup(id uint32, founder int32) *Group[int] {
	var groups []*Group[int]
	var want []Want
	for _, n := range c.nodes {
		g, err := Open(Options{
			Log:       raftlog.Options{FS: memfs.New(), Dir: testDir, FileSize: testFileSize},
			Transport: n.transport, Group: id, NodeID: n.id, Found: n.id == founder, Logger: c.logger(n.id),
			Fail: func(err error) { c.t.Error(err) },
		}, &ledger{witness: func(int, record) {}})
		must(c.t, err)
		c.t.Cleanup(func() { _ = g.Close() })
		groups, want = append(groups, g), append(want, Want{n.id, g.Self().Replica, true})
	}
	eventually(c.t, fmt.Sprintf("group %d has formed", id), func() bool {
		settled, _ := groups[founder].Reconfigure(c.t.Context(), want)
		return settled
	})
	return groups[founder]
}

func TestStalledGroupDoesNotHoldUpAnotherOnItsConnection(t *testing.T) {
	c, leader := formed(t, 3)
	neighbour := c.addGroup(7+1<<10, leader.id)
	var resumes []func()
	for _, n := range c.others(leader) {
		resumes = append(resumes, n.stall())
	}
	var stuck []Proposal[int]
	for range 20 {
		stuck = append(stuck, leader.Propose(command(1<<20)))
	}
	for range 20 {
		if _, err := neighbour.Do(t.Context(), command(1000)); err != nil {
			t.Error(err)
		}
	}
	for _, resume := range resumes {
		resume()
	}
	for _, p := range stuck {
		_, _ = p.Wait()
	}
}

// BenchmarkIdleNode reports the share of a core that one node of three uses for seven idle groups.
func BenchmarkIdleNode(b *testing.B) {
	c, _ := formed(b, 3)
	for id := range uint32(6) {
		c.addGroup(id, int32(id%3))
	}
	used := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed())/3, "%core/node")
}
