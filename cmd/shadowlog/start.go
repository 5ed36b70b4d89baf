package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shadowlog/broker"
	"shadowlog/internal/release"
	"shadowlog/remote/providers"
)

// adjust is where a build with the faults tag puts its faulty disk and network.
var adjust = func(*broker.Config) {}

// settings are everything that `start` can be told.
type settings struct {
	broker.Config
	file            string
	logLevel        slog.Level
	logFormat       string
	shutdownTimeout time.Duration
}

func newStart() *cobra.Command {
	s := &settings{Config: broker.DefaultConfig()}
	s.OpenStore = providers.Open
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Run a node",
		Long: "Run a node.\n\nEach flag is also a key in the --config file and a variable, such as SHADOWLOG_DATA_DIR.\n" +
			"A flag wins over a variable, and a variable over the file.",
		Example: `  shadowlog start
  shadowlog start --bucket 's3://my-bucket/prod?region=eu-west-1' --hot-size 10GiB
  shadowlog start --bucket s3://my-bucket/prod --node-id 1 --rpc-listen a:9093 --seeds a:9093,b:9093,c:9093
  shadowlog start --follow s3://my-bucket/prod
  shadowlog start --bucket s3://my-bucket/prod --restore`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ignored, err := loadSettings(cmd.Flags(), os.Environ())
			if err == nil {
				s.Logger, err = s.newLogger(cmd.ErrOrStderr())
			}
			if err != nil {
				return exitWith(exitUsage, err)
			}
			for _, warning := range ignored {
				s.Logger.Warn(warning)
			}
			if err = s.run(cmd.Context(), cmd.OutOrStdout()); err != nil && s.logFormat == jsonLogs {
				s.Logger.Error("the node has failed", "error", err)
				return logged{err}
			}
			return err
		},
	}
	s.addFlags(cmd.Flags())
	return cmd
}

const jsonLogs = "json"

// logged is a failure that need not be printed again.
type logged struct{ error }

func (s *settings) newLogger(out io.Writer) (*slog.Logger, error) {
	opts := &slog.HandlerOptions{Level: s.logLevel}
	switch s.logFormat = strings.ToLower(s.logFormat); s.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(out, opts)), nil
	case jsonLogs:
		return slog.New(slog.NewJSONHandler(out, opts)), nil
	}
	return nil, fmt.Errorf("--log-format is %.40q: write text or json", s.logFormat)
}

func (s *settings) addFlags(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&s.file, configFlag, "", "YAML `file` with any of these flags as keys")
	f.StringVar(&s.DataDir, "data-dir", s.DataDir, "`folder` for the hot tier, the cache and the node's identity")
	f.StringVar(&s.Bucket, "bucket", "", "`URL`: file:///path, s3://bucket/prefix, gs://bucket/prefix or azblob://container/prefix (default: a folder in --data-dir)")
	f.StringVar(&s.Follow, "follow", "", "serve, read-only, the topics of the cluster that writes to this bucket `URL`")
	f.StringSliceVar(&s.FollowTopics, "follow-topics", nil, "serve only these `topics` of --follow, such as orders,logs-* (default: all)")
	f.BoolVar(&s.Hydrate, "hydrate", false, "copy each followed segment into --bucket when it is first read, and read it from there")
	f.BoolVar(&s.Restore, "restore", false, "with an empty data directory, take over the cluster in --bucket; no effect on later starts")
	f.BoolVar(&s.RestoreIncomplete, "restore-incomplete", false, "restore although objects are missing, and give up what lies beyond them")
	f.Var((*addresses)(&s.Listen), "listen", "`address` for Kafka clients, or a list such as internal=0.0.0.0:9092,external=0.0.0.0:19092")
	f.Var((*addresses)(&s.Advertise), "advertise", "`address` that Kafka clients are told to use, or a list with the names of --listen (default: --listen, with the host's name for a wildcard)")
	f.StringVar(&s.HTTPListen, "http-listen", s.HTTPListen, "`address` for the console, the probes, /metrics and the admin API")
	f.StringVar(&s.RPCListen, "rpc-listen", s.RPCListen, "`address` for other nodes; a lone node opens it too, so that it can grow")
	f.StringVar(&s.RPCAdvertise, "rpc-advertise", "", "`address` that other nodes are told to use (default: --rpc-listen, with the host's name for a wildcard)")
	f.Int32Var(&s.NodeID, "node-id", s.NodeID, "this node's Kafka broker `ID`, which is fixed at its first start")
	f.StringSliceVar(&s.Seeds, "seeds", nil, "the founders' RPC `addresses`, the same on every node; a node that is not among them joins them")
	f.StringVar(&s.Rack, "rack", "", "`name` of this node's rack or zone; replicas are spread over racks")
	durationVar(f, &s.BalanceInterval, "balance-interval", s.BalanceInterval, "how often load is evened out, or 0 for never; the value of the controller's leader counts")
	durationVar(f, &s.ReplaceAfter, "replace-after", s.ReplaceAfter, "how long a node may be down before its replicas are rebuilt on others; the value of the controller's leader counts")
	durationVar(f, &s.ArchiveInterval, "archive-interval", s.ArchiveInterval, "longest wait before new records are sealed for the bucket")
	durationVar(f, &s.FollowInterval, "follow-interval", s.FollowInterval, "how often --follow looks for new records, with one GET for each shard and one for the catalog")
	f.Var((*size)(&s.HotSize), "hot-size", "log to keep on local disk, which unarchived records may exceed; auto is a quarter of the free disk, from 16MiB to 16GiB")
	f.Var((*size)(&s.CacheSize), "cache-size", "disk cache for reads from the bucket; auto is a tenth of the free disk, up to 16GiB, or none if the bucket is on the same disk")
	f.Var((*size)(&s.DiskReserve), "disk-reserve", "free disk below which produce is refused; auto is a tenth of the free disk, from 16MiB to 1GiB")
	durationVar(f, &s.Upkeep.Grace, "delete-grace", s.Upkeep.Grace, "how long an object stays in the bucket after the index has dropped it")
	durationVar(f, &s.Upkeep.PurgeAfter, "purge-after", s.Upkeep.PurgeAfter, "how long deleted records may share a segment or a file with live ones, and the longest stay in the cache")
	f.Var((*size)(&s.Upkeep.ScrubRate), "scrub-rate", "bytes a second that are read back from the bucket and checked; 0 turns that off")
	f.IntVar(&s.Shards, "shards", s.Shards, "shards that this node should lead, and so its share of the load")
	f.BoolVar(&s.AutoCreateTopics, "auto-create-topics", s.AutoCreateTopics, "create a topic on first use, except on a read replica")
	f.Int32Var(&s.DefaultPartitions, "default-partitions", s.DefaultPartitions, "`number` of partitions for a topic that asks for none")
	f.Var((*size)(&s.Memory), "memory", "memory that the node keeps within, at least 256MiB; auto is its container's limit, or else half of the machine's")
	f.Var((*number)(&s.MaxConnections), "max-connections", "most Kafka connections, over all listeners; auto is 10000, or fewer if memory or files are short")
	durationVar(f, &s.IdleTimeout, "idle-timeout", s.IdleTimeout, "how long a Kafka connection may go without a request")
	s.addSecurityFlags(f)
	durationVar(f, &s.shutdownTimeout, "shutdown-timeout", 10*time.Second, "longest wait for the bucket when stopping")
	f.BoolVar(&s.Profiles, "pprof", false, "serve Go's profiles at /debug/pprof/ on the HTTP listener")
	f.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "`level`: debug, which adds Raft's own log, info, warn or error")
	f.StringVar(&s.logFormat, "log-format", "text", "`format` of the log on standard error: text or json")
	f.Lookup("shards").DefValue = "one a core"
}

func (s *settings) addSecurityFlags(f *pflag.FlagSet) {
	f.StringVar(&s.TLSCert, "tls-cert", "", "PEM `file` with the certificate of the Kafka and HTTP listeners; it turns TLS on")
	f.StringVar(&s.TLSKey, "tls-key", "", "PEM `file` with its key")
	f.StringVar(&s.TLSClientCA, "tls-client-ca", "", "PEM `file` with the authorities of clients' certificates; it turns mutual TLS on")
	f.StringVar(&s.Auth.PrincipalFrom, "tls-principal", s.Auth.PrincipalFrom, "`part` of a client's certificate that names it: subject or cn")
	f.StringSliceVar(&s.Plaintext, "plaintext", nil, "`listeners` that go without TLS: names from --listen, or http")
	f.StringVar(&s.RPCTLSCert, "rpc-tls-cert", "", "PEM `file` with the certificate that this node shows other nodes")
	f.StringVar(&s.RPCTLSKey, "rpc-tls-key", "", "PEM `file` with its key")
	f.StringVar(&s.RPCTLSCA, "rpc-tls-ca", "", "PEM `file` with the authority that signs this cluster's nodes, and nothing else")
	f.StringSliceVar(&s.Auth.Mechanisms, "auth", nil, "`ways` to log in: scram-sha-512, scram-sha-256, plain, oauthbearer, mtls; it turns ACLs on for good")
	f.StringSliceVar(&s.Anonymous, "anonymous", nil, "`listeners` whose clients need not log in, and are User:ANONYMOUS")
	f.StringVar(&s.Auth.AdminPasswordFile, "admin-password-file", "", "`file` with the password of the superuser admin")
	f.Var((*principals)(&s.Auth.Superusers), "superusers", "`users` that ACLs do not bind, with semicolons between them")
	durationVar(f, &s.Auth.ReauthAfter, "reauth-after", 0, "longest SASL session before a client must authenticate again (default: no limit)")
	f.StringVar(&s.Auth.OIDC.Issuer, "oidc-issuer", "", "`URL` of the issuer of tokens")
	f.StringVar(&s.Auth.OIDC.Audience, "oidc-audience", "", "`name` that a token's aud must have")
	f.StringVar(&s.Auth.OIDC.Keys, "oidc-keys", "", "`URL or file` of the issuer's JSON Web Key Set (default: the one that the issuer names)")
	f.StringVar(&s.Auth.OIDC.Claim, "oidc-claim", s.Auth.OIDC.Claim, "`claim` of a token that names its user")
	f.StringVar(&s.AuditLog, "audit-log", "", "`file` for denials and admin actions, as lines of JSON (default: the node's log)")
}

func (s *settings) run(ctx context.Context, out io.Writer) error {
	if os.Getenv("GOGC") == "" {
		paceGC()
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		limitHeap(s.Memory)
	}
	running, stopListening := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopListening()
	adjust(&s.Config)
	for {
		if err := s.runOnce(ctx, running, out); !errors.Is(err, broker.ErrRestart) {
			return err
		}
		s.Logger.Info("starting again, since a promotion has ended")
	}
}

func (s *settings) runOnce(ctx, running context.Context, out io.Writer) error {
	node, err := broker.Start(running, s.Config)
	if err != nil {
		if running.Err() != nil {
			return nil
		}
		return err
	}
	if info := node.Info(); s.logFormat == jsonLogs {
		// Collectors read both streams, and expect JSON in each line.
		s.Logger.Info("ready", "kafka", info.Kafka, "http", info.HTTP, "rpc", info.RPC, "cluster", info.Cluster, "bucket", info.Bucket, "version", release.Version())
	} else {
		welcome(out, info, len(s.Auth.Mechanisms) > 0)
	}
	select {
	case <-running.Done():
		s.Logger.Info("stopping once leadership is handed over and the last records are archived; signal again to skip that")
	case <-node.Failed():
	}
	ctx, stopListeningAgain := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopListeningAgain()
	ctx, cancel := context.WithTimeout(ctx, s.shutdownTimeout)
	defer cancel()
	if err = node.Stop(ctx); errors.Is(err, broker.ErrDecommissioned) {
		s.Logger.Info("this node has been decommissioned, and its data directory can be deleted")
		return nil
	}
	return err
}

func welcome(out io.Writer, info broker.Info, authenticates bool) {
	scheme := "http"
	if info.HTTPTLS {
		scheme = "https"
	}
	text := fmt.Sprintf("Shadowlog is ready.\n\n  Kafka    %s\n  HTTP     %s://%s (console, /ready, /metrics)\n  RPC      %s\n  Cluster  %s\n  Bucket   %s\n",
		info.Kafka, scheme, info.HTTP, info.RPC, info.Cluster, info.Bucket)
	if len(info.Listeners) > 1 {
		text += fmt.Sprintf("  Clients  %s\n", info.Listeners)
	}
	if info.Origin != "" {
		text += fmt.Sprintf("  Follows  %s\n", info.Origin)
	}
	switch {
	case authenticates:
		text += "\nClients must log in. 'shadowlog user --help' and 'shadowlog acl --help' show how to let them.\n\n"
	case info.KafkaTLS:
		text += "\nClients must use TLS.\n\n"
	case info.Origin != "":
		text += fmt.Sprintf("\nTry it with any Kafka client:\n\n  kcat -b %s -L\n\n", info.Kafka)
	default:
		text += fmt.Sprintf("\nTry it with any Kafka client:\n\n  echo hello | kcat -b %s -P -t demo\n  kcat -b %[1]s -C -t demo -e\n\n", info.Kafka)
	}
	for _, warning := range info.Warnings {
		text += "WARNING: " + warning + ".\n\n"
	}
	_, _ = io.WriteString(out, text)
}
