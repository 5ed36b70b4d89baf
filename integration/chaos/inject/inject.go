// Package inject puts a node's disk and its connections to other nodes under the harness's control.
//
// Only a binary built with the tag `faults` links it.
package inject

import (
	"context"
	"net"
	"os"
	"time"

	"shadowlog/broker"
	"shadowlog/integration/chaos/disk"
	"shadowlog/integration/chaos/network"
)

// The variables that the harness sets: the folder of a disk.Journal, and the address of a network.Relay.
const (
	JournalVariable = "CHAOS_JOURNAL"
	RelayVariable   = "CHAOS_RELAY"
)

// Adjust changes a node's configuration as the environment says, and scales down the upkeep that has no flags.
func Adjust(config *broker.Config) error {
	// This is about what a seal holds of one partition, so some extents settle at once and the rest by merging.
	config.Upkeep.SettleSize = 3 << 10
	config.Upkeep.MergeAfter, config.Upkeep.ScrubPause, config.CheckpointEvery = time.Second, 2*time.Second, 16
	if relay := os.Getenv(RelayVariable); relay != "" {
		self := config.RPCListen
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return network.Dial(ctx, relay, network.Link{From: self, To: address})
		}
	}
	if journal := os.Getenv(JournalVariable); journal != "" {
		fsys, err := disk.Mount(disk.Journal(journal))
		if err != nil {
			return err
		}
		config.FS = fsys
	}
	return nil
}
