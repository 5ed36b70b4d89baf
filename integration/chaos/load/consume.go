package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/chaos/history"
	"shadowlog/internal/wake"
)

const (
	sampleEvery   = time.Second
	sampleRecords = 200
	sampleTime    = 3 * time.Second
	// Polling in a tight loop would take a fetch for each record, and the processor from the nodes.
	pollEvery = 20 * time.Millisecond
)

type consumer struct {
	*history.Reader
	load   *Load
	client *kgo.Client
}

func allWhole() (all []history.Partition) {
	for p := range history.Partition(wholePartitions) {
		all = append(all, p)
	}
	return all
}

func (l *Load) newConsumer(r *history.Reader, seeds []string, rack string, partitions ...history.Partition) *consumer {
	from := map[string]map[int32]kgo.Offset{}
	for _, p := range partitions {
		topic, partition := locate(p)
		if from[topic.Name] == nil {
			from[topic.Name] = map[int32]kgo.Offset{}
		}
		from[topic.Name][partition] = kgo.NewOffset().At(r.From)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Name = strings.TrimSuffix(fmt.Sprintf("%s-%s-%d-%s", r.Site, r.Role, len(l.history.Readers), rack), "-")
	l.history.Readers = append(l.history.Readers, r)
	if r.Role == history.Tail {
		l.tails = append(l.tails, r)
	}
	// By default the client hides every retriable error, CORRUPT_MESSAGE among them.
	return &consumer{r, l, NewClient(seeds, kgo.ConsumePartitions(from), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.Rack(rack),
		kgo.KeepRetryableFetchErrors(), kgo.FetchMaxWait(250*time.Millisecond), kgo.RecheckPreferredReplicaInterval(10*time.Second))}
}

// poll reports whether it got any record.
func (c *consumer) poll(ctx context.Context, limit int) bool {
	fetches := c.client.PollRecords(ctx, limit)
	fetches.EachError(func(topic string, partition int32, err error) {
		if kind := classify(err); kind != "" {
			c.load.Incident(kind, fmt.Sprintf("%s in p%d: %v", c.Name, number(topic, partition), err))
		}
	})
	for r := range fetches.RecordsAll() {
		record := recordOf(r.Value)
		c.load.mu.Lock()
		c.Saw(number(r.Topic, r.Partition), r.Offset, record, c.load.now())
		c.load.mu.Unlock()
	}
	return fetches.NumRecords() > 0
}

// classify gives no kind to an error that faults are bound to cause, and that the client gets over by itself.
func classify(err error) history.Kind {
	var truncated *kgo.ErrDataLoss
	var network net.Error
	switch {
	case errors.As(err, &truncated):
		return history.Truncation
	case errors.Is(err, kerr.OffsetOutOfRange):
		return history.OutOfRange
	case errors.Is(err, kerr.CorruptMessage): // Kafka calls it retriable, but a sound copy exists
		return history.Corrupt
	case kerr.IsRetriable(err) || errors.As(err, &network) || errors.Is(err, io.EOF) || errors.Is(err, context.Canceled):
		return ""
	}
	return history.ClientError
}

func (l *Load) startTail(site history.Site, rack string) {
	c := l.newConsumer(&history.Reader{Site: site, Role: history.Tail}, l.seeds(site), rack, allWhole()...)
	l.running.Go(func() {
		defer c.client.Close()
		for wake.Sleep(l.ctx, pollEvery) {
			c.poll(l.ctx, 0)
		}
	})
}

// startSamples reads stretches again, from offsets that the site has served before.
func (l *Load) startSamples(site history.Site) {
	random := l.newRandom()
	l.running.Go(func() {
		for wake.Sleep(l.ctx, sampleEvery) {
			p, rack := anyWhole(random), ""
			if site == history.Cluster && random.IntN(2) == 0 {
				rack = l.opts.Racks[random.IntN(len(l.opts.Racks))]
			}
			served := l.served(site, p)
			if served == 0 {
				continue
			}
			c := l.newConsumer(&history.Reader{Site: site, Role: history.Sample, From: random.Int64N(served)}, l.seeds(site), rack, p)
			ctx, cancel := context.WithTimeout(l.ctx, sampleTime)
			for end := min(served, c.From+sampleRecords); ctx.Err() == nil && c.Next(p) < end; {
				c.poll(ctx, sampleRecords)
			}
			cancel()
			c.client.Close()
		}
	})
}

func (l *Load) served(site history.Site, p history.Partition) (end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.tails {
		if r.Site == site {
			end = max(end, r.Next(p))
		}
	}
	return end
}

// ReadInFull reads every whole partition to its end with a new consumer, and gives up when it gets nothing for as long
// as the patience. FindEnds comes first.
func (l *Load) ReadInFull(site history.Site, seeds ...string) {
	c := l.newConsumer(&history.Reader{Site: site, Role: history.Final}, seeds, "", allWhole()...)
	defer c.client.Close()
	for deadline := time.Now().Add(l.opts.Patience); l.short(c.Reader) && time.Now().Before(deadline); {
		ctx, cancel := context.WithDeadline(l.ctx, deadline)
		if c.poll(ctx, 0) {
			deadline = time.Now().Add(l.opts.Patience)
		}
		cancel()
	}
}

// AwaitTails waits for the tailing consumers to reach the ends, for as long as the patience.
func (l *Load) AwaitTails() {
	for deadline := time.Now().Add(l.opts.Patience); time.Now().Before(deadline); time.Sleep(pollEvery) {
		if !slices.ContainsFunc(l.tails, l.short) {
			return
		}
	}
}

// short reports whether a reader has yet to reach an end that the cluster gave, or else that a producer was told.
func (l *Load) short(r *history.Reader) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(allWhole(), func(p history.Partition) bool {
		end, listed := l.history.Ends[p]
		if !listed {
			end = l.acknowledged[p]
		}
		return r.Next(p) < end
	})
}
