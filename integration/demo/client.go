package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

const (
	topic      = "story"
	recordSize = 1 << 10
)

// value is the record that belongs at an offset. It is random, so that compression does not shrink the story.
func value(offset int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(offset))
	data := make([]byte, recordSize)
	_, _ = rand.NewChaCha8(seed).Read(data) // it never fails
	return data
}

// produce writes n records, which must get the offsets from first on.
func produce(ctx context.Context, node *harness.Server, first, n int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(node.Kafka), kgo.DefaultProduceTopic(topic), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer client.Close()
	// An idempotent producer waits for records in flight whatever its context says.
	defer context.AfterFunc(ctx, client.Close)()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = kgo.SliceRecord(value(first + i))
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("produce: %w", err)
	}
	for i, r := range records {
		if r.Offset != int64(first+i) {
			return fmt.Errorf("record %d got offset %d", first+i, r.Offset)
		}
	}
	return nil
}

// readBack checks the first n records, and waits for those that have yet to arrive.
func readBack(ctx context.Context, node *harness.Server, role string, n int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(node.Kafka), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for next := 0; next < n; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read offset %d from the %s: %w", next, role, err)
		}
		for r := range fetches.RecordsAll() {
			if next == n || r.Offset != int64(next) || !bytes.Equal(r.Value, value(next)) {
				return fmt.Errorf("the %s has the wrong record at offset %d", role, r.Offset)
			}
			next++
		}
	}
	say(fmt.Sprintf("The %s served all %s records unchanged.", role, count(n)))
	return nil
}

// metric adds up the series that start with prefix.
func metric(ctx context.Context, node *harness.Server, prefix string) (sum uint64, _ error) {
	_, body, err := brokertest.Get(ctx, node.HTTP, "/metrics")
	if err != nil {
		return 0, err
	}
	if !strings.Contains(body, "\n"+prefix) {
		return 0, fmt.Errorf("the node has no metric %s", prefix)
	}
	for line := range strings.SplitSeq(body, "\n") {
		if strings.HasPrefix(line, prefix) {
			n, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			if err != nil {
				return 0, err
			}
			sum += uint64(n)
		}
	}
	return sum, nil
}

// awaitAtMost returns a metric once it has fallen to the limit.
func awaitAtMost(ctx context.Context, node *harness.Server, name string, limit uint64) (uint64, error) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		n, err := metric(ctx, node, name)
		if err != nil {
			return 0, fmt.Errorf("wait for %s to fall to %d: %w", name, limit, err)
		}
		if n <= limit {
			return n, nil
		}
	}
}
