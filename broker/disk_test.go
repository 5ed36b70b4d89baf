package broker_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

// offer produces a value, and adds it to the log unless it is refused for a full disk.
func offer(t *testing.T, c *brokertest.Client, log *[]string, size int) (taken bool) {
	t.Helper()
	value := fmt.Sprint(len(*log), strings.Repeat("x", size))
	_, err := c.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, value)))
	if err == nil {
		*log = append(*log, value)
	} else if !errors.Is(err, kerr.KafkaStorageError) || !kerr.IsRetriable(err) {
		t.Fatalf("got %v, want a retriable storage error", err)
	}
	return err == nil
}

func TestFullDiskGivesARetriableErrorAndMendsItself(t *testing.T) {
	for _, cure := range []string{"the bucket comes back", "space is freed"} {
		t.Run(cure, func(t *testing.T) {
			bucket, _ := brokertest.NewBucket()
			config := brokertest.OriginConfig(bucket)
			config.DiskReserve = 256 << 10
			node, client, want := started(t, config, 0, 0)
			bucket.Down()
			diskOf(config).SetFree(3 << 20)
			brokertest.Eventually(t, "the disk is full", func() bool { return !offer(t, client, &want, 20<<10) })
			if len(want) < 50 || node.Metric("shadowlog_log_disk_full") == 0 {
				t.Fatalf("refused after only %d records, or the metric does not show it", len(want))
			}
			expectLog(t, node, want)

			if cure == "space is freed" {
				diskOf(config).SetFree(100 << 20)
			} else {
				bucket.Intercept(nil)
			}
			full := len(want)
			brokertest.Eventually(t, "a whole disk more is taken", func() bool { return offer(t, client, &want, 20<<10) && len(want) > 2*full })
			bucket.Intercept(nil)
			expectLog(t, node, want)
		})
	}
}

func TestDiskFilledByOthersToTheLastByteIsSurvived(t *testing.T) {
	config := brokertest.Config()
	node, client, want := started(t, config, 5, 100)
	diskOf(config).SetFree(0)
	// Larger than a log file, so even the spare would not hold it.
	large := batchtest.Build(batchtest.Values(1, strings.Repeat("x", 600<<10)))
	if _, err := client.TryProduce(topic, 0, large); !kerr.IsRetriable(err) {
		t.Fatalf("got %v, want a retriable error", err)
	}
	diskOf(config).SetFree(100 << 20)
	brokertest.Eventually(t, "produce works again", func() bool { _, err := client.TryProduce(topic, 0, large); return err == nil })
	node.AwaitArchived()
	expectLog(t, node, append(want, strings.Repeat("x", 600<<10)))
}

func TestNodeWithNoFreeByteArchivesServesAndRestarts(t *testing.T) {
	for size := 228 << 10; size <= 252<<10; size += 4 << 10 { // each nearly fills a log file
		bucket, _ := brokertest.NewBucket()
		config := brokertest.OriginConfig(bucket)
		node, client, want := started(t, config, 1, 100<<10)
		diskOf(config).SetFree(0)
		brokertest.Eventually(t, "produce is refused", func() bool { return !offer(t, client, &want, size) })
		node.AwaitArchived()
		expectLog(t, node, want)
		_ = node.Abandon()
		expectLog(t, brokertest.Start(t, config), want)
	}
}

func TestArchivedLogIsGivenBackWhenOthersTakeTheLastByte(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.HotSize, config.DiskReserve = 16<<20, 1<<20
	node, client, want := started(t, config, 100, 100<<10)
	node.AwaitArchived()
	diskOf(config).SetFree(0)
	brokertest.Eventually(t, "much more is taken", func() bool { return offer(t, client, &want, 100<<10) && len(want) > 150 })
	expectLog(t, node, want)
}

func TestBucketOnTheSameDiskLeavesRoomToArchiveWhatWasAcknowledged(t *testing.T) {
	config := brokertest.Config()
	config.DiskReserve = 4 << 20
	node, client, want := started(t, config, 0, 0)
	diskOf(config).SetFree(12 << 20)
	brokertest.Eventually(t, "produce is refused", func() bool { return !offer(t, client, &want, 20<<10) })
	node.AwaitArchived()
	if free, _ := config.FS.Free("/"); free < 1<<20 {
		t.Fatalf("only %d bytes of the reserve are left", free)
	}
	expectLog(t, node, want)
}
