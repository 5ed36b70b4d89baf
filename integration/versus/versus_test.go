//go:build integration && linux

package versus

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
)

var (
	rounds    = flag.Int("rounds", 3, "rounds, in each of which every system runs once")
	only      = flag.String("systems", "", "a regular expression for the systems to run")
	fixedRate = flag.Float64("fixed-rate", 0, "MB/s for the latencies, in a run without durable Kafka")
	workloads = flag.String("workloads", "", "a regular expression for those to run: small, latency, narrow, transactions, scan, bulk, tail")
	soak      = flag.Duration("soak", 20*time.Minute, "length of the long run")
)

func wanted(workload string) bool { return regexp.MustCompile(*workloads).MatchString(workload) }

func must(b *testing.B, errs ...error) {
	b.Helper()
	if err := errors.Join(errs...); err != nil {
		b.Fatal(err)
	}
}

func BenchmarkOneNode(b *testing.B)    { compare(b, 1, "one-node") }
func BenchmarkThreeNodes(b *testing.B) { compare(b, 3, "three-nodes") }

func compare(b *testing.B, nodes int, name string) {
	r := newResults()
	r.fixedRate = *fixedRate * mb
	for round := range *rounds {
		// Durable Kafka is first in the first round, since it sets the fixed rate. Then the order turns.
		for turn := range systems {
			if s := systems[(1+round+turn)%len(systems)]; regexp.MustCompile(*only).MatchString(s.name) {
				r.run(b, s, nodes)
			}
		}
	}
	r.report(b, name)
}

// run puts one system through every workload, on one cluster.
func (r *results) run(b *testing.B, s system, nodes int) {
	c, began := s.start(b, nodes), time.Now()
	defer c.stop()
	add := func(m figure, value float64) {
		r.add(m, s, value)
		fmt.Printf("%4.0f s %5.0f MiB  %s: %s: %.4g\n", time.Since(began).Seconds(), c.peakMiB(), s.name, m.name, value)
	}
	if add(firstRecord, c.firstRecord.Seconds()); c.web != nil {
		add(diskLimit, c.diskLimit()/mb)
	}
	narrow := c.create("narrow", 16, "local.retention.bytes", fmt.Sprint(64<<20))
	warming := narrow.produce(keyed, 0) // for the JVM's compiler
	time.Sleep(3 * *warmUp)
	warming.stop()

	wide := c.create("wide", 1000)
	c.workload("small", func() {
		rate, _, cost := wide.saturate(keyed)
		add(keyedRate, rate/mb)
		if add(keyedCost, cost); r.fixedRate == 0 {
			r.fixedRate = rate / 2
		}
	})
	c.workload("latency", func() {
		p50, p99 := wide.endToEnd(r.fixedRate)
		add(endToEnd50, p50)
		add(endToEnd99, p99)
	})
	c.workload("narrow", func() {
		rate, _, _ := narrow.saturate(keyed)
		add(narrowRate, rate/mb)
	})
	transactions := c.create("transactions", 16)
	c.workload("transactions", func() { add(commits, transactions.transact()) })

	var history topic
	var coldEnds []int64
	if wanted("scan") {
		history, coldEnds = c.history()
	}
	c.workload("scan", func() {
		alone, during, scanned := narrow.coldScan(history, coldEnds, r.fixedRate)
		add(produceAlone, alone)
		add(produceDuring, during)
		add(scanRate, scanned/mb)
	})
	if c.web != nil {
		add(storeLimit, c.storeLimit()/mb)
	}

	// These come last, since they leave the most to upload.
	c.workload("bulk", func() {
		rate, written, cost := narrow.saturate(bulk)
		add(bulkRate, rate/mb)
		if add(bulkCost, cost); c.web != nil {
			add(bulkWritten, written/mb)
			add(bulkBehind, c.unarchived()/rate)
		}
	})
	c.workload("tail", func() { add(tailRate, narrow.tail()/mb) })
	add(peakMemory, c.peakMiB())
}

var (
	producerRate = regexp.MustCompile(`\(([\d.]+) MB/sec\)[^\n]* 99\.9th`)
	consumerRate = regexp.MustCompile(`(?m)^\d[^,]*,[^,]*,[^,]*, *([\d.]+),`)
)

// BenchmarkTools checks our load against Kafka's own tools, on one node.
func BenchmarkTools(b *testing.B) {
	const records = "1000000"
	table := "| MiB/s | `kafka-producer-perf-test` | `kafka-consumer-perf-test` |\n|---|---|---|\n"
	for _, s := range systems {
		c := s.start(b, 1)
		c.create("tools", 16)
		tool := func(name string, rate *regexp.Regexp, args ...string) string {
			out := apache.Program{Main: "org.apache.kafka.tools." + name, Flags: kafkaFlags}.Run(b, append(args, "--bootstrap-server", c.addresses[0], "--topic", "tools", "--num-records", records)...)
			found := rate.FindStringSubmatch(out)
			if found == nil {
				b.Fatalf("%s printed no rate:\n%s", name, out)
			}
			whole, _, _ := strings.Cut(found[1], ".")
			return whole
		}
		produce := func() string {
			return tool("ProducerPerformance", producerRate, "--record-size", fmt.Sprint(recordSize), "--throughput", "-1", "--command-property", "acks=all", "batch.size=524288", "linger.ms=5")
		}
		produce() // as a warm-up
		table += fmt.Sprintf("| %s | %s | %s |\n", s.name, produce(), tool("ConsumerPerformance", consumerRate))
		c.stop()
	}
	publish(b, "tools", table)
}

// BenchmarkSoak runs Shadowlog alone at a fixed rate, through many trims and merges.
func BenchmarkSoak(b *testing.B) {
	const parts, rate = 10, 10 * mb
	c := shadowlog.start(b, 1)
	defer c.stop()
	p := c.create("wide", 1000).produce(keyed, rate)
	var windows []window
	header, rule, p99, memory := "| Minute |", "|---|", "| p99 produce, ms |", "| Resident memory, MiB |"
	for began := time.Now(); len(windows) < parts; {
		w, most := window{time.Now(), began.Add(*soak * time.Duration(len(windows)+1) / parts)}, int64(0)
		for ; time.Now().Before(w.to); time.Sleep(100 * time.Millisecond) {
			most = max(most, harness.Memory(b, c.processes[0].PID))
		}
		windows, header, rule = append(windows, w), fmt.Sprintf("%s %.3g |", header, w.to.Sub(began).Minutes()), rule+"---|"
		memory += fmt.Sprintf(" %d |", most>>20)
	}
	p.stop()
	for _, w := range windows {
		p99 += fmt.Sprintf(" %.3g |", p.millis(99, w))
	}
	publish(b, "soak", strings.Join([]string{header, rule, p99, memory, ""}, "\n"))
}
