package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/group"
	"shadowlog/broker/topicconfig"
	"shadowlog/broker/txn"
)

// fixed is a setting that no request can change.
func fixed(name, value string, kind kmsg.ConfigType) config {
	return config{Name: name, Value: &value, ReadOnly: true, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: kind}
}

func fixedBool(name string, on bool) config {
	return fixed(name, strconv.FormatBool(on), kmsg.ConfigTypeBoolean)
}

func fixedInt[N int | int32](name string, n N) config {
	return fixed(name, fmt.Sprint(n), kmsg.ConfigTypeInt)
}

func fixedMillis(name string, d time.Duration) config { return fixedInt(name, int(d.Milliseconds())) }

func typed(kind kmsg.ConfigType, c config) config { c.ConfigType = kind; return c }

// fromFlag is for a setting that a flag gives.
func fromFlag(c config) config { c.Source = kmsg.ConfigSourceStaticBrokerConfig; return c }

// unlessDefault is fromFlag for a setting whose flag has the same default as Kafka.
func unlessDefault(fallback string, c config) config {
	if *c.Value == fallback {
		return c
	}
	return fromFlag(c)
}

// brokerConfigs has those of Kafka's broker settings for which this node has a true value.
func (s *Server) brokerConfigs() []config {
	view := s.Directory.Controller.View()
	rack := config{Name: "broker.rack", ReadOnly: true, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: kmsg.ConfigTypeString}
	if name := view.Nodes[s.NodeID].Rack; name != "" {
		rack = fromFlag(fixed(rack.Name, name, rack.ConfigType))
	}
	authorizer := ""
	if s.Directory.Topics().Enforced() {
		authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer" // tools look for one, and ours decides as this does
	}
	out := slices.Concat(s.listenerConfigs(view), groupLimits(), []config{
		rack,
		fromFlag(fixedInt("node.id", s.NodeID)),
		fromFlag(fixedInt("broker.id", s.NodeID)),
		fromFlag(fixed("log.dirs", s.DataDir, kmsg.ConfigTypeList)),
		unlessDefault("true", fixedBool("auto.create.topics.enable", s.AutoCreate)),
		unlessDefault("1", fixedInt("num.partitions", s.DefaultPartitions)),
		fixed("process.roles", "broker,controller", kmsg.ConfigTypeList),
		unlessDefault("", fixed("authorizer.class.name", authorizer, kmsg.ConfigTypeString)),
		unlessDefault("0", typed(kmsg.ConfigTypeLong, fixedMillis("connections.max.reauth.ms", s.Guard.ReauthAfter()))),
		fixedInt("default.replication.factor", view.DefaultFactor()),
		fixedBool("delete.topic.enable", true),
		fixedBool("log.cleaner.enable", true),
		fixedInt("log.retention.hours", -1), // for tools that do not look at log.retention.ms
		fixedBool("remote.log.storage.system.enable", true),

		unlessDefault("600000", typed(kmsg.ConfigTypeLong, fixedMillis("connections.max.idle.ms", s.IdleTimeout))),
		fixedInt("max.connections", s.MaxConnections),
		fixedInt("socket.request.max.bytes", s.apis[kmsg.Produce.Int16()].maxFrame),
		fixedInt("fetch.max.bytes", maxFetchBytes),
		fixedInt("max.incremental.fetch.session.cache.slots", maxSessions),
		fixedInt("max.request.partition.size.limit", maxPagePartitions),

		fixedInt("offsets.topic.num.partitions", coordinator.Partitions),
		typed(kmsg.ConfigTypeShort, fixedInt("offsets.topic.replication.factor", view.DefaultFactor())),
		fixedInt("transaction.state.log.num.partitions", coordinator.Partitions),
		typed(kmsg.ConfigTypeShort, fixedInt("transaction.state.log.replication.factor", view.DefaultFactor())),
		fixedMillis("transaction.max.timeout.ms", txn.MaxTimeout),
		fixedMillis("transactional.id.expiration.ms", txn.IDExpiry),
		fixedMillis("producer.id.expiration.ms", s.ProducerExpiry),
		fixedBool("transaction.partition.verification.enable", true),
		fixedBool("transaction.two.phase.commit.enable", false),
	})
	if mechanisms := s.Guard.SASL(); len(mechanisms) > 0 {
		out = append(out, fromFlag(fixed("sasl.enabled.mechanisms", strings.Join(mechanisms, ","), kmsg.ConfigTypeList)))
	}
	for _, setting := range topicconfig.All {
		if setting.Synonym != "" {
			out = append(out, fixed(setting.Synonym, setting.Default, setting.Type))
		}
	}
	for i, c := range out {
		if c.Value != nil {
			out[i].ConfigSynonyms = []synonym{{Name: c.Name, Value: c.Value, Source: c.Source}}
		}
	}
	out = append(out, throttleConfigs(view, s.NodeID)...)
	slices.SortFunc(out, func(a, b config) int { return strings.Compare(a.Name, b.Name) })
	return out
}

// overridden gives a setting the value that a source has for it, if any.
func overridden(c config, values map[string]string, source kmsg.ConfigSource) config {
	if value, set := values[c.Name]; set {
		c.Value, c.Source = &value, source
		c.ConfigSynonyms = slices.Insert(c.ConfigSynonyms, 0, synonym{Name: c.Name, Value: &value, Source: source})
	}
	return c
}

// throttleConfigs lists, as Kafka does, only the throttles that are set: for a node or controller.AllNodes.
func throttleConfigs(view *cluster.View, node int32) (out []config) {
	for _, setting := range topicconfig.Throttles {
		c := overridden(config{Name: setting.Name, ConfigType: setting.Type}, view.Throttles, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		if c = overridden(c, view.Nodes[node].Throttles, kmsg.ConfigSourceDynamicBrokerConfig); c.Value != nil {
			out = append(out, c)
		}
	}
	return out
}

func (s *Server) listenerConfigs(view *cluster.View) []config {
	var bound, advertised, protocols []string
	for _, l := range s.listeners {
		name := strings.ToUpper(l.Name)
		bound, protocols = append(bound, name+"://"+l.Addr().String()), append(protocols, name+":"+s.protocolOf(l))
		advertised = append(advertised, name+"://"+view.Nodes[s.NodeID].Listeners.Address(l.Name))
	}
	return []config{
		fromFlag(fixed("listeners", strings.Join(bound, ","), kmsg.ConfigTypeList)),
		fromFlag(fixed("advertised.listeners", strings.Join(advertised, ","), kmsg.ConfigTypeList)),
		fromFlag(fixed("listener.security.protocol.map", strings.Join(protocols, ","), kmsg.ConfigTypeString)),
	}
}

// protocolOf returns Kafka's name for a listener's security.
func (s *Server) protocolOf(l Listener) string {
	protocol := "PLAINTEXT"
	if l.TLS != nil {
		protocol = "SSL"
	}
	if len(s.Guard.SASL()) > 0 && !l.Anonymous {
		return "SASL_" + protocol
	}
	return protocol
}

func groupLimits() []config {
	return []config{
		fixed("group.coordinator.rebalance.protocols", "classic,consumer", kmsg.ConfigTypeList),
		fixedMillis("group.min.session.timeout.ms", group.MinSessionTimeout),
		fixedMillis("group.max.session.timeout.ms", group.MaxSessionTimeout),
		fixedMillis("group.initial.rebalance.delay.ms", group.InitialRebalanceDelay),
		fixedInt("group.max.size", group.MaxMembers),
		fixedInt("group.consumer.max.size", group.MaxMembers),
		fixedMillis("group.consumer.session.timeout.ms", group.ConsumerSessionTimeout),
		fixedMillis("group.consumer.heartbeat.interval.ms", group.ConsumerHeartbeatInterval),
		fixed("group.consumer.assignors", group.Assignors, kmsg.ConfigTypeList),
		fixedInt("offsets.retention.minutes", int(group.OffsetsRetention.Minutes())),
		typed(kmsg.ConfigTypeLong, fixedMillis("offsets.retention.check.interval.ms", group.RetentionCheckInterval)),
		fixedInt("offset.metadata.max.bytes", group.MaxOffsetMetadata),
	}
}

// groupConfigs are the same for every group. Each takes its value from the broker setting of nearly the same name.
func groupConfigs() []config {
	out := []config{
		fixedMillis("consumer.heartbeat.interval.ms", group.ConsumerHeartbeatInterval),
		fixedMillis("consumer.session.timeout.ms", group.ConsumerSessionTimeout),
	}
	for i, c := range out {
		out[i].ConfigSynonyms = []synonym{{Name: "group." + c.Name, Value: c.Value, Source: c.Source}}
	}
	return out
}

// loggerConfigs has the node's one logger.
func (s *Server) loggerConfigs(ctx context.Context) []config {
	level := slog.LevelError
	for _, lower := range []slog.Level{slog.LevelWarn, slog.LevelInfo, slog.LevelDebug} {
		if s.Logger.Enabled(ctx, lower) {
			level = lower
		}
	}
	return []config{{Name: "root", Value: new(level.String()), ReadOnly: true, Source: kmsg.ConfigSourceDynamicBrokerLoggerConfig}}
}
