//go:build integration

package recovery

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
	"shadowlog/remote/remotetest"
)

var (
	disasters = flag.Int("disasters", 2, "how often the cluster is destroyed and restored")
	seed      = flag.Uint64("seed", 1, "picks the moments and the transfers")
)

const (
	archiveInterval = 500 * time.Millisecond
	mayLose         = 2*archiveInterval + 2*time.Second
	maxWriteDelay   = 200 * time.Millisecond
	ordersPerLife   = 1_000_000
)

// books are what a cluster has committed.
type books struct {
	// records are by topic and partition.
	records map[string][][]*kgo.Record
	has     map[write]int
}

func readBooks(p *probe.Probe) books {
	b := books{map[string][][]*kgo.Record{}, map[write]int{}}
	for _, topic := range []string{orders, debits, credits, receipts} {
		b.records[topic] = p.ReadCommitted(topic, partitions)
		for _, partition := range b.records[topic] {
			for _, r := range partition {
				b.has[write{topic, parse(r).id}]++
			}
		}
	}
	return b
}

// agree checks that just the inputs below a group's offsets have outputs, and one each.
func (b books) agree(t *testing.T, input string, offsets probe.Offsets, outputs ...string) {
	t.Helper()
	processed := 0
	for _, partition := range b.records[input] {
		for _, r := range partition {
			want := 0
			if r.Offset < offsets[r.Partition] {
				want, processed = 1, processed+1
			}
			for _, output := range outputs {
				if got := b.has[write{output, parse(r).id}]; got != want {
					t.Fatalf("offset %d of %s-%d has %d %s, and its group is at %d", r.Offset, input, r.Partition, got, output, offsets[r.Partition])
				}
			}
		}
	}
	for _, output := range outputs {
		count := 0
		for _, partition := range b.records[output] {
			count += len(partition)
		}
		if count != processed {
			t.Fatalf("there are %d %s for %d %s", count, output, processed, input)
		}
	}
}

func (b books) balance(t *testing.T) {
	t.Helper()
	total := 0
	for topic, sign := range map[string]int{debits: -1, credits: 1} {
		for _, partition := range b.records[topic] {
			for _, r := range partition {
				total += sign * parse(r).amount
			}
		}
	}
	if total != 0 {
		t.Fatalf("the balances add up to %d", total)
	}
}

// expectSettled checks that no transaction is open, and no group beyond its input.
func expectSettled(t *testing.T, c *harness.Cluster, p *probe.Probe, topic string, offsets probe.Offsets) {
	t.Helper()
	stable := p.Ends(topic, partitions)
	for _, route := range c.Routes(topic) {
		client, number := c.Nodes[route.Leader].Dial(), route.Partition
		end := client.ListOffset(topic, number, -1)
		if _ = client.Close(); end.ErrorCode == 0 && end.Offset != stable[number] || offsets[number] > stable[number] {
			t.Fatalf("%s-%d ends at %d, is stable up to %d, and its group is at %d", topic, number, end.Offset, stable[number], offsets[number])
		}
	}
}

// unevenBucket delays writes at random. Shards seal together, so on a quick bucket they would nearly always have
// published together too, and any restore would pass.
func unevenBucket(t *testing.T) (url string) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(*seed, 1))
	return remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			mu.Lock()
			delay := time.Duration(random.Int64N(int64(maxWriteDelay)))
			mu.Unlock()
			time.Sleep(delay)
		}
		next.ServeHTTP(w, r)
	}).String()
}

// Each life goes on from the one before, so the groups must also take up their work exactly where it ended.
func TestClusterDestroyedUnderTransactionsIsRestoredWithEachWholeOrAbsent(t *testing.T) {
	t.Log("seed", *seed)
	flags := []string{"--archive-interval", archiveInterval.String(), "--shards", "2", "--hot-size", "8MiB", "--delete-grace", "2s", "--balance-interval", "1s"}
	c, random := harness.StartClusterOn(t, unevenBucket(t), 3, flags...), rand.New(rand.NewPCG(*seed, 0))
	for _, topic := range []string{orders, debits, credits, receipts} {
		c.Nodes[0].Dial().Create(topic, partitions)
	}
	var last books
	var worst time.Duration
	for life := range *disasters {
		clients := openBank(t, c.Addresses(), life*ordersPerLife, random.Uint64())
		probe.Await(t, "the bank is at work", clients.hasReceipts)
		time.Sleep(time.Duration(random.Int64N(int64(mayLose + time.Second))))
		destroyed := time.Now()
		c.Destroy()
		clients.close()

		c = harness.StartClusterOn(t, c.Bucket, 3, append(flags, "--restore")...)
		p := probe.New(t, c.Addresses())
		b, offsets := readBooks(p), map[string]probe.Offsets{orders: p.Committed(tellers, orders), credits: p.Committed(clerks, credits)}
		b.agree(t, orders, offsets[orders], debits, credits)
		b.agree(t, credits, offsets[credits], receipts)
		b.balance(t)
		for topic := range b.records {
			expectSettled(t, c, p, topic, offsets[topic])
		}
		p.Close()
		for w := range last.has {
			if b.has[w] != 1 {
				t.Fatalf("%+v came back from the last restore, and is now there %d times", w, b.has[w])
			}
		}
		var lost time.Duration
		for w, at := range clients.written {
			if b.has[w] == 0 {
				lost = max(lost, destroyed.Sub(at))
			}
		}
		if last, worst = b, max(worst, lost); lost > mayLose {
			t.Fatalf("a write is gone that was acknowledged %s before the end", lost)
		}
		_, _ = fmt.Fprintf(t.Output(), "restore %d: %d records, the last %s lost\n", life+1, len(b.has), lost.Round(time.Millisecond))
	}
	t.Logf("the oldest write that was lost was %s old; the limit is %s", worst.Round(time.Millisecond), mayLose)
}
