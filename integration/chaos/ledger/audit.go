package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
	"shadowlog/internal/wake"
)

type auditor struct {
	*history.Audit
	ledger *Ledger
	client *kgo.Client
}

func (l *Ledger) newAuditor(site history.Site, seeds []string) auditor {
	a := auditor{history.NewAudit(site), l, load.NewClient(seeds, kgo.ConsumeTopics(entries.Name, copies.Name, latest.Name, derived.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(250*time.Millisecond), kgo.KeepRetryableFetchErrors())}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.Audits = append(l.history.Audits, a.Audit)
	return a
}

func (a auditor) poll(ctx context.Context) {
	fetches := a.client.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		a.ledger.unexpected(fmt.Sprintf("reading %s/%d on the %s", topic, partition, a.Site), err)
	})
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	for r := range fetches.RecordsAll() {
		c := history.Copy{Entry: history.Entry{Writer: -1}}
		_, _ = fmt.Sscanf(string(r.Value), "%d/%d/%d %d", &c.Writer, &c.Number, &c.Part, &c.Group) // a result has its offset in place of a group
		switch r.Topic {
		case entries.Name:
			a.Entries[c.Entry]++
			a.Inputs[r.Partition] = append(a.Inputs[r.Partition], history.Input{Entry: c.Entry, Offset: r.Offset})
		case derived.Name:
			a.Derived[r.Partition] = append(a.Derived[r.Partition], history.Input{Entry: c.Entry, Offset: int64(c.Group)})
		case copies.Name:
			a.Copies[c]++
		default:
			a.Latest[c.Writer] = append(a.Latest[c.Writer], c.Number)
		}
	}
}

func (l *Ledger) startTail(site history.Site, seeds []string) {
	a := l.newAuditor(site, seeds)
	l.tails = append(l.tails, a.Audit)
	l.running.Go(func() {
		defer a.client.Close()
		for wake.Sleep(l.ctx, pollEvery) {
			a.poll(l.ctx)
		}
	})
}

// quiet is how long a final audit must get nothing more, once it has all that was acknowledged.
const quiet = 2 * time.Second

// ReadInFull reads everything with a new consumer, within the patience. Finish comes first.
func (l *Ledger) ReadInFull(site history.Site, seeds ...string) {
	a := l.newAuditor(site, seeds)
	defer a.client.Close()
	var last [writers]int
	for writer := range last {
		last[writer] = len(l.history.Transactions[writer]) - 1
	}
	for deadline := time.Now().Add(l.opts.Patience); !a.Final; {
		ctx, cancel := context.WithTimeout(l.ctx, quiet)
		a.poll(ctx)
		if ctx.Err() != nil {
			kind, _ := l.lacking([]*history.Audit{a.Audit}, last)
			a.Final = kind == ""
		}
		a.Final = a.Final || time.Now().After(deadline)
		cancel()
	}
}

// The probed group has no members. These are the last versions that name topics, and one group.
const (
	probedGroup                 = groups
	commitVersion, fetchVersion = 8, 7
)

func offsetsClient(seeds ...string) *kgo.Client {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), commitVersion)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), fetchVersion)
	return load.NewClient(seeds, kgo.MaxVersions(versions))
}

// raiseOffset sends each offset until it is acknowledged.
func (l *Ledger) raiseOffset() {
	client := offsetsClient(l.opts.Seeds...)
	defer client.Close()
	for offset := int64(1); wake.Sleep(l.writing, pollEvery); {
		req, part := kmsg.NewPtrOffsetCommitRequest(), kmsg.NewOffsetCommitRequestTopicPartition()
		part.Offset = offset
		req.Group, req.Topics = groupID(probedGroup), []kmsg.OffsetCommitRequestTopic{{Topic: entries.Name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{part}}}
		if resp, err := req.RequestWith(l.writing, client); err == nil && resp.Topics[0].Partitions[0].ErrorCode == 0 {
			l.mu.Lock()
			l.committed = offset
			l.mu.Unlock()
			offset++
		}
	}
}

// probeOffset asks one node, so that a coordinator is asked even when it has been deposed.
func (l *Ledger) probeOffset(node load.Node) {
	client := offsetsClient(node.Kafka)
	defer client.Close()
	for wake.Sleep(l.ctx, 3*pollEvery) {
		l.mu.Lock()
		promised := l.committed
		l.mu.Unlock()
		req := &kmsg.OffsetFetchRequest{Group: groupID(probedGroup), Topics: []kmsg.OffsetFetchRequestTopic{{Topic: entries.Name, Partitions: []int32{0}}}}
		resp, err := req.RequestWith(l.ctx, client.SeedBrokers()[0])
		if err != nil || resp.ErrorCode != 0 || promised == 0 {
			continue
		}
		if got := resp.Topics[0].Partitions[0]; got.ErrorCode == 0 && got.Offset < promised {
			l.load.Incident(history.LostCommit, fmt.Sprintf("node %d gave offset %d after %d was committed", node.ID, got.Offset, promised))
		}
	}
}
