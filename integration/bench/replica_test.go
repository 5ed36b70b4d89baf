package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

const (
	lagRate = 1000 // records a second
	lagTime = 20 * time.Second
)

// behindCloud returns a way to a bucket that is as slow as a cloud, and counts the requests.
func behindCloud(b *testing.B, at remote.Location) *remotetest.Proxy {
	proxy := remotetest.NewProxy(b, at)
	proxy.Slow(remotetest.Cloud)
	return proxy
}

// lags returns the times from each record's intended send to its arrival at a consumer of a read replica, in order.
func lags(b *testing.B, partitions int32) (lags []time.Duration) {
	const topic, count = "lag", int(lagRate * lagTime / time.Second)
	at := remotetest.FakeS3(b, nil)
	origin := harness.Start(b, "--bucket", behindCloud(b, at).Location.String(), "--archive-interval", "1s")
	origin.Dial().Create(topic, partitions)
	seen := behindCloud(b, at)
	replica := harness.Start(b, "--follow", seen.Location.String())
	producer, consumer := probe.New(b, []string{origin.Kafka}), probe.New(b, []string{replica.Kafka}, kgo.ConsumeTopics(topic))
	for number := range partitions {
		producer.Produce(b.Context(), &kgo.Record{Topic: topic, Partition: number}, nil)
	}
	consumer.Take(int(partitions))

	began, sent := time.Now(), make(chan error, 1)
	go func() {
		for i := range count {
			due := time.Duration(i) * time.Second / lagRate
			time.Sleep(due - time.Since(began))
			value := make([]byte, recordSize)
			binary.BigEndian.PutUint64(value, uint64(due))
			producer.Produce(context.Background(), &kgo.Record{Topic: topic, Partition: int32(i) % partitions, Value: value}, nil)
		}
		sent <- producer.Flush(b.Context())
	}()
	for range count {
		r := consumer.Take(1)[0]
		lags = append(lags, time.Since(began)-time.Duration(binary.BigEndian.Uint64(r.Value)))
	}
	if must(b, <-sent); seen.Writes.Load() > 0 || origin.Metric("shadowlog_read_bytes_total") > 0 {
		b.Fatalf("the replica made %d writes to the origin's bucket, or read from the origin", seen.Writes.Load())
	}
	producer.Close()
	consumer.Close()
	origin.Kill()
	replica.Kill()
	slices.Sort(lags)
	return lags
}

// BenchmarkReplicaLag follows an origin that archives each second, with the cloud profile for both.
func BenchmarkReplicaLag(b *testing.B) {
	onlyByName(b)
	t := newTable()
	for range *rounds {
		for _, partitions := range []int32{1, 1000} {
			sorted := lags(b, partitions)
			t.add(fmt.Sprintf("Lag with %d partitions: p50, s", partitions), sorted[len(sorted)/2].Seconds())
			t.addUnder(fmt.Sprintf("Lag with %d partitions: p99, s", partitions), sorted[len(sorted)*99/100].Seconds(), 2.5)
		}
	}
	t.print("1,000 records of 1 KiB a second. The bucket takes 30 ms to the first byte, and gives 90 MB/s a connection.")
}
