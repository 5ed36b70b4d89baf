//go:build integration

package integration

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"shadowlog/integration/harness"
)

var seedFlag = flag.Uint64("seed", 0, "seed for the moments of the kills; 0 picks one")

const kills = 10

func TestKillsUnderLoadLoseRepeatAndMoveNothing(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }

	bucket, disk := folderBucket(t), t.TempDir()
	flags := []string{
		"--data-dir", disk, "--bucket", bucket, "--listen", "127.0.0.1:" + harness.FreePorts(t, 1)[0],
		"--shards", "2", "--hot-size", "1MiB", "--archive-interval", "30ms",
	}
	node := harness.Start(t, flags...)
	l := startLoad(t, eager, 4, 32_000, node.Kafka)
	for kill := range kills {
		l.awaitProgress()
		pause(400 * time.Millisecond)
		if node.Exited() {
			t.Fatal("the node exited by itself")
		}
		node.Kill()
		if kill%3 == 2 { // and again, while it recovers
			recovering, err := harness.Spawn(harness.Binary(t), harness.StartArgs(disk, flags...)...)
			if err != nil {
				t.Fatal(err)
			}
			pause(80 * time.Millisecond)
			recovering.Kill()
		}
		node = harness.Start(t, flags...)
	}
	l.finish()
	t.Logf("%d records a partition were acknowledged across %d kills", l.sent.Load(), kills)

	l.checkStored(node, "node")
	node.AwaitArchived()
	node.Kill()
	l.checkStored(harness.Start(t, "--follow", bucket), "read replica")
}
