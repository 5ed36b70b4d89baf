package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strconv"
	"time"

	"shadowlog/broker/controller"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
)

// Auto is a size that the node picks from its free disk.
const Auto = -1

const (
	minHotSize  = 1 << 20
	minInterval = time.Millisecond
	maxShards   = 1024
)

// Config is how a node is run. Each field up to Logger is a flag of `shadowlog start`, which describes it.
type Config struct {
	DataDir, Bucket, Follow string
	Restore                 bool

	Listen, Advertise, HTTPListen, RPCListen string
	NodeID                                   int32
	Seeds                                    []string

	Shards                          int
	HotSize, CacheSize, DiskReserve int64
	ArchiveInterval, FollowInterval time.Duration

	AutoCreateTopics  bool
	DefaultPartitions int32

	Logger *slog.Logger
	FS     vfs.FS
	// OpenStore connects to a bucket. A folder is to be opened on the file system that it is given.
	OpenStore       StoreOpener
	CheckpointEvery uint64
	ProducerExpiry  time.Duration
}

// DefaultConfig is a node with no flags.
func DefaultConfig() Config {
	return Config{
		DataDir: "./data", Listen: "127.0.0.1:9092", HTTPListen: "127.0.0.1:9644", RPCListen: "127.0.0.1:9093",
		Shards: runtime.GOMAXPROCS(0), HotSize: Auto, CacheSize: Auto, DiskReserve: Auto,
		ArchiveInterval: 5 * time.Second, FollowInterval: 500 * time.Millisecond,
		AutoCreateTopics: true, DefaultPartitions: 1,
		Logger: slog.Default(), FS: vfs.OS{}, OpenStore: OpenStore, CheckpointEvery: 64, ProducerExpiry: 24 * time.Hour,
	}
}

func (c *Config) check() error {
	switch {
	case c.DataDir == "":
		return errors.New("--data-dir is empty: name a folder")
	case c.NodeID < 0:
		return errors.New("--node-id must be 0 or more")
	case c.Shards < 1 || c.Shards > maxShards:
		return fmt.Errorf("--shards must be from 1 to %d", maxShards)
	case c.HotSize != Auto && c.HotSize < minHotSize:
		return fmt.Errorf("--hot-size is %d bytes: give at least 1MiB", c.HotSize)
	case c.ArchiveInterval < minInterval || c.FollowInterval < minInterval:
		return fmt.Errorf("--archive-interval and --follow-interval must be at least %s", minInterval)
	case c.DefaultPartitions < 1 || c.DefaultPartitions > controller.MaxPartitions:
		return fmt.Errorf("--default-partitions must be from 1 to %d", controller.MaxPartitions)
	case len(c.Seeds) > 1 || len(c.Seeds) == 1 && c.Seeds[0] != c.RPCListen:
		return errors.New("--seeds names another node, and a cluster has one node: leave it out")
	}
	for _, address := range [][2]string{{"listen", c.Listen}, {"http-listen", c.HTTPListen}, {"rpc-listen", c.RPCListen}} {
		if _, _, err := splitAddress(address[1]); err != nil {
			return fmt.Errorf("--%s %q is not an address: write host:port", address[0], address[1])
		}
	}
	if host, port, err := splitAddress(c.Advertise); c.Advertise != "" && (err != nil || isWildcard(host) || port == 0) {
		return fmt.Errorf("--advertise %q is not an address that a client can connect to: write host:port", c.Advertise)
	}
	return nil
}

func splitAddress(address string) (host string, port int32, _ error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	return host, int32(n), err
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func parseBucket(flag, url string) (remote.Location, error) {
	at, err := remote.Parse(url)
	if err != nil {
		return at, fmt.Errorf("--%s is wrong: %w", flag, err)
	}
	return at, nil
}
