package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
)

const (
	historyBytes = 1 << 30
	// In seconds.
	moveTarget, pauseTarget = 5, 1
)

// longestGap keeps one write under way until stop is closed. It returns the longest wait for an acknowledgement.
func longestGap(ctx context.Context, producer *kgo.Client, p partition, stop <-chan struct{}) (longest time.Duration, _ error) {
	for last := time.Now(); ; last = time.Now() {
		if err := writeEach(ctx, producer, []partition{p}); err != nil {
			return 0, err
		}
		longest = max(longest, time.Since(last))
		select {
		case <-stop:
			return longest, nil
		default:
		}
	}
}

func move(b *testing.B, t *table) {
	// With no balancing, the fourth node holds nothing until the move.
	c, p := harness.StartCluster(b, 3, "--balance-interval", "0"), partition{"history", 0}
	defer discard(b, c)
	produceToLeaders(b, c, workload{p.topic, 1, bulkRecords, historyBytes/(bulkRecords*recordSize) + 1, 0})
	c.AwaitArchived()
	c.Grow(1)
	producers, gaps := make([]*kgo.Client, len(clients)), make([]time.Duration, len(clients))
	for i, k := range clients {
		producers[i] = k.connect(b, c)
		defer producers[i].Close()
		must(b, writeEach(b.Context(), producers[i], []partition{p}))
	}
	old, stop, done := c.Routes(p.topic)[0].Leader, make(chan struct{}), make(chan error, 1)
	bucket, produced := c.Metric("shadowlog_bucket_bytes_total"), c.Metric("shadowlog_produced_bytes_total")
	records := c.Metric("shadowlog_produced_records_total")
	go func() {
		done <- inParallel(len(clients), func(i int) (err error) {
			gaps[i], err = longestGap(b.Context(), producers[i], p, stop)
			return err
		})
	}()
	time.Sleep(time.Second)
	began := time.Now()
	c.Reassign(p.topic, p.number, 3, (old+1)%3, (old+2)%3)
	t.addUnder("Move: s", time.Since(began).Seconds(), moveTarget)
	time.Sleep(2 * time.Second) // a pause or a copy could come after the move is reported
	close(stop)
	must(b, <-done)
	c.AwaitArchived()
	for i, k := range clients {
		t.addUnder(fmt.Sprintf("Longest gap between acknowledgements, %s: s", k.name), gaps[i].Seconds(), pauseTarget)
	}
	produced = c.Metric("shadowlog_produced_bytes_total") - produced
	t.add("Produced meanwhile, KiB", produced/1024)
	t.add("Produced meanwhile, records", c.Metric("shadowlog_produced_records_total")-records)
	const littleOfHistory = 1024 // KiB, a thousandth
	t.addUnder("To and from the bucket, beyond what was produced, KiB", (c.Metric("shadowlog_bucket_bytes_total")-bucket-produced)/1024, littleOfHistory)
	t.add("The new node's log writes, each padded to 4 KiB, KiB", c.Nodes[3].Metric("shadowlog_log_written_bytes_total")/1024)
	if bytes, _ := consume(b, c.Nodes[c.Routes(p.topic)[0].Leader].Dial, p.topic, []int64{0}, []int64{historyBytes / recordSize}); bytes < historyBytes {
		b.Fatalf("the new leader gave %d bytes of the history", bytes)
	}
}

func BenchmarkClusterMove(b *testing.B) {
	onlyByName(b)
	t := newTable()
	for range *rounds {
		move(b, t)
	}
	t.print("A partition with 1 GiB of history leaves its leader for a new node and its two followers, while each client\n" +
		"keeps one write under way. " + clientNote)
}
