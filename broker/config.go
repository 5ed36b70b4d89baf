package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Auto is a size that the node picks from what it has.
const Auto = -1

const (
	minHotSize    = 1 << 20
	minInterval   = time.Millisecond
	maxShards     = 1024
	maxRackLength = 255
)

// Config is how a node is run. Each field up to Logger is a flag of `shadowlog start`, which describes it.
type Config struct {
	DataDir, Bucket, Follow             string
	FollowTopics                        []string
	Restore, RestoreIncomplete, Hydrate bool

	Listen, Advertise, HTTPListen, RPCListen, RPCAdvertise string
	Rack                                                   string
	BalanceInterval, ReplaceAfter                          time.Duration
	NodeID                                                 int32
	Seeds                                                  []string

	Shards                          int
	HotSize, CacheSize, DiskReserve int64
	ArchiveInterval, FollowInterval time.Duration

	// Upkeep has flags for Grace, PurgeAfter and ScrubRate.
	Upkeep archiver.UpkeepOptions

	Security
	// Memory and MaxConnections may be Auto.
	Memory         int64
	MaxConnections int
	IdleTimeout    time.Duration

	AutoCreateTopics  bool
	DefaultPartitions int32
	Profiles          bool

	Logger *slog.Logger
	FS     vfs.FS
	// OpenStore connects to a bucket. A folder is to be opened on the file system that it is given.
	OpenStore StoreOpener
	// Dial connects to another node. If nil it uses TCP.
	Dial rpc.Dialer
	// Listening, if set, is told where the node listens for other nodes, before it waits for any.
	Listening       func(net.Addr)
	Levels          rpc.Levels
	CheckpointEvery uint64
	ProducerExpiry  time.Duration
	LeaderDwell     time.Duration
}

// DefaultConfig is a node with no flags. It still needs OpenStore.
func DefaultConfig() Config {
	return Config{
		DataDir: "./data", Listen: "127.0.0.1:9092", HTTPListen: "127.0.0.1:9644", RPCListen: "127.0.0.1:9093",
		Shards: runtime.GOMAXPROCS(0), HotSize: Auto, CacheSize: Auto, DiskReserve: Auto,
		ArchiveInterval: 5 * time.Second, FollowInterval: 500 * time.Millisecond,
		BalanceInterval: 10 * time.Second, ReplaceAfter: 5 * time.Minute, LeaderDwell: 5 * time.Second, Levels: cluster.Levels,
		Upkeep: archiver.DefaultUpkeep(), AutoCreateTopics: true, DefaultPartitions: 1,
		Memory: Auto, MaxConnections: Auto, IdleTimeout: 10 * time.Minute, Security: defaultSecurity,
		Logger: slog.Default(), FS: vfs.OS{}, CheckpointEvery: 64, ProducerExpiry: 24 * time.Hour,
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
	case c.DefaultPartitions < 1 || c.DefaultPartitions > cluster.MaxPartitions:
		return fmt.Errorf("--default-partitions must be from 1 to %d", cluster.MaxPartitions)
	case c.BalanceInterval != 0 && c.BalanceInterval < minInterval || c.ReplaceAfter < time.Second:
		return fmt.Errorf("--balance-interval must be 0 or at least %s, and --replace-after at least 1s", minInterval)
	case c.Upkeep.Grace < minInterval || c.Upkeep.PurgeAfter < minInterval || c.Upkeep.ScrubRate < 0:
		return fmt.Errorf("--delete-grace and --purge-after must be at least %s, and --scrub-rate a size", minInterval)
	case len(c.Rack) > maxRackLength || !utf8.ValidString(c.Rack) || strings.ContainsFunc(c.Rack, unicode.IsControl):
		return fmt.Errorf("--rack must be one line of at most %d bytes", maxRackLength)
	case len(c.Seeds) > cluster.MaxNodes:
		return fmt.Errorf("--seeds names more than the %d nodes that a cluster can have", cluster.MaxNodes)
	}
	if err := cmp.Or(c.checkOrigin(), c.checkLimits()); err != nil {
		return err
	}
	c.pace()
	return c.checkAddresses()
}

func (c *Config) checkOrigin() error {
	switch err := shadowindex.Filter(c.FollowTopics).Check(); {
	case c.RestoreIncomplete && !c.Restore:
		return errors.New("--restore-incomplete needs --restore")
	case len(c.FollowTopics) > 0 && c.Follow == "":
		return errors.New("--follow-topics needs --follow")
	case err != nil:
		return fmt.Errorf("--follow-topics is wrong: %w", err)
	}
	return nil
}

// pace shortens the waits of upkeep to suit short intervals.
func (c *Config) pace() {
	u := &c.Upkeep
	u.MergeAfter = min(u.MergeAfter, 12*c.ArchiveInterval)
	u.SurveyEvery = max(min(u.SurveyEvery, 3*c.ArchiveInterval, u.PurgeAfter/4), minInterval)
	u.Every = min(u.Every, u.SurveyEvery)
}

// checkAddresses also puts the seeds in an order that is the same on every node.
func (c *Config) checkAddresses() error {
	seeds := make([]string, len(c.Seeds))
	for i, seed := range c.Seeds {
		seeds[i] = strings.TrimSpace(seed)
	}
	c.Seeds = slices.Compact(slices.Sorted(slices.Values(seeds)))
	for _, seed := range c.Seeds {
		if !isReachable(seed) {
			return fmt.Errorf("--seeds has %q, which is not an address that a node can connect to: write host:port", seed)
		}
	}
	if c.RPCAdvertise != "" && !isReachable(c.RPCAdvertise) {
		return fmt.Errorf("--rpc-advertise %q is not an address that a node can connect to: write host:port", c.RPCAdvertise)
	}
	for _, address := range [][2]string{{"http-listen", c.HTTPListen}, {"rpc-listen", c.RPCListen}} {
		if _, _, err := splitAddress(address[1]); err != nil {
			return fmt.Errorf("--%s %q is not an address: write host:port", address[0], address[1])
		}
	}
	_, err := c.listeners()
	return err
}

func splitAddress(address string) (host string, port int32, _ error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	return host, int32(n), err
}

// hostName also takes an IP address, with or without a zone.
var hostName = regexp.MustCompile(`^[\w.:%-]{1,255}$`)

func isReachable(address string) bool {
	host, port, err := splitAddress(address)
	return err == nil && !isWildcard(host) && port != 0 && hostName.MatchString(host)
}

// advertised is the address to give out for a listener.
func advertised(flag, given, listen string, listener net.Listener) (string, error) {
	host, port, err := splitAddress(cmp.Or(given, listen))
	if port == 0 && err == nil {
		_, port, err = splitAddress(listener.Addr().String())
	}
	if isWildcard(host) && err == nil {
		host, err = os.Hostname() // as Kafka does
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell which address to give out (%w): set --%s", err, flag)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func parseBucket(flag, url string) (remote.Location, error) {
	at, err := remote.Parse(url)
	if err != nil {
		return at, fmt.Errorf("--%s is wrong: %w", flag, err)
	}
	return at, nil
}
