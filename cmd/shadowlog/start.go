package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shadowlog/broker"
)

// The heap is mostly pooled buffers with no pointers in them. Collecting early is cheap, and the usual
// doubling would double the buffers' footprint.
const gcPercent = 25

// settings are everything that `start` can be told.
type settings struct {
	broker.Config
	file            string
	logLevel        slog.Level
	shutdownTimeout time.Duration
}

func newStart() *cobra.Command {
	s := &settings{Config: broker.DefaultConfig()}
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Run a node",
		Long: "Run a node.\n\nEach flag is also a key in the --config file and a variable, such as SHADOWLOG_DATA_DIR.\n" +
			"A flag wins over a variable, and a variable over the file.",
		Example: `  shadowlog start
  shadowlog start --bucket 's3://my-bucket/prod?region=eu-west-1' --hot-size 10GiB
  shadowlog start --follow s3://my-bucket/prod
  shadowlog start --bucket s3://my-bucket/prod --restore`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ignored, err := loadSettings(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			s.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: s.logLevel}))
			for _, warning := range ignored {
				s.Logger.Warn(warning)
			}
			return s.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	s.addFlags(cmd.Flags())
	return cmd
}

func (s *settings) addFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&s.file, configFlag, "", "YAML `file` with any of these flags as keys")
	f.StringVar(&s.DataDir, "data-dir", s.DataDir, "`folder` for the hot tier, the cache and the node's identity")
	f.StringVar(&s.Bucket, "bucket", "", "`URL`: file:///path or s3://bucket/prefix, with ?endpoint= and &region= where needed (default: a folder in --data-dir)")
	f.StringVar(&s.Follow, "follow", "", "serve, read-only, the topics of the cluster that writes to this bucket `URL`")
	f.BoolVar(&s.Restore, "restore", false, "with an empty data directory, take over the cluster in --bucket")
	f.StringVar(&s.Listen, "listen", s.Listen, "`address` for Kafka clients")
	f.StringVar(&s.Advertise, "advertise", "", "`address` that Kafka clients are told to use (default: --listen)")
	f.StringVar(&s.HTTPListen, "http-listen", s.HTTPListen, "`address` for /ready and /metrics")
	f.StringVar(&s.RPCListen, "rpc-listen", s.RPCListen, "this node's `address` in its Raft groups; a lone node does not open it")
	f.Int32Var(&s.NodeID, "node-id", s.NodeID, "this node's Kafka broker `ID`")
	f.StringSliceVar(&s.Seeds, "seeds", nil, "the founders' RPC `addresses`; a cluster has one node, so only --rpc-listen is accepted")
	f.DurationVar(&s.ArchiveInterval, "archive-interval", s.ArchiveInterval, "longest wait before new records are sealed for the bucket")
	f.DurationVar(&s.FollowInterval, "follow-interval", s.FollowInterval, "how often --follow looks for new records")
	f.Var((*size)(&s.HotSize), "hot-size", "log to keep on local disk, such as 10GiB; auto is a quarter of the free disk, up to 16GiB")
	f.Var((*size)(&s.CacheSize), "cache-size", "disk cache for reads from the bucket; auto is a tenth of the free disk, up to 16GiB")
	f.Var((*size)(&s.DiskReserve), "disk-reserve", "free disk below which produce is refused; auto is a tenth of the free disk, up to 1GiB")
	f.IntVar(&s.Shards, "shards", s.Shards, "least number of shards, by default one a core")
	f.BoolVar(&s.AutoCreateTopics, "auto-create-topics", s.AutoCreateTopics, "create a topic on first use, except on a read replica")
	f.Int32Var(&s.DefaultPartitions, "default-partitions", s.DefaultPartitions, "`number` of partitions for a topic that asks for none")
	f.DurationVar(&s.shutdownTimeout, "shutdown-timeout", 10*time.Second, "longest wait for the bucket when stopping")
	f.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

func (s *settings) run(ctx context.Context, out io.Writer) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	running, stopListening := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopListening()
	node, err := broker.Start(running, s.Config)
	if err != nil {
		if running.Err() != nil {
			return nil
		}
		return err
	}
	welcome(out, node.Info())
	select {
	case <-running.Done():
		s.Logger.Info("stopping after the last records are archived; signal again to skip that")
	case <-node.Failed():
	}
	ctx, stopListeningAgain := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopListeningAgain()
	ctx, cancel := context.WithTimeout(ctx, s.shutdownTimeout)
	defer cancel()
	return node.Stop(ctx)
}

func welcome(out io.Writer, info broker.Info) {
	text := fmt.Sprintf("Shadowlog is ready.\n\n  Kafka    %s\n  HTTP     http://%s (/ready, /metrics)\n  Cluster  %s\n  Bucket   %s\n",
		info.Kafka, info.HTTP, info.Cluster, info.Bucket)
	if info.Origin != "" {
		text += fmt.Sprintf("  Follows  %s\n\nTry it with any Kafka client:\n\n  kcat -b %s -L\n\n", info.Origin, info.Kafka)
	} else {
		text += fmt.Sprintf("\nTry it with any Kafka client:\n\n  echo hello | kcat -b %s -P -t demo\n  kcat -b %[1]s -C -t demo -e\n\n", info.Kafka)
	}
	_, _ = io.WriteString(out, text)
}
