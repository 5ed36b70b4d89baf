package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/topicconfig"
	"shadowlog/internal/browse"
)

const changeMillis = 30_000

func completeSettings(cmd *cobra.Command, flag, suffix string) {
	names := topicconfig.Names()
	for i := range names {
		names[i] += suffix
	}
	// It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace))
}

func (t *topicTool) create() *cobra.Command {
	var pairs []string
	var mayExist bool
	spec := kmsg.NewCreateTopicsRequestTopic()
	cmd := t.command("create NAME", "Create a topic, which keeps everything unless it is told otherwise",
		"  shadowlog topic create orders --partitions 6\n  shadowlog topic create logs --set retention.ms=30d --set local.retention.bytes=1GiB", oneName("topic"),
		func(cmd *cobra.Command, client browse.Client, args []string) error {
			spec.Topic, spec.NumPartitions, spec.ReplicationFactor = args[0], cmp.Or(spec.NumPartitions, -1), cmp.Or(spec.ReplicationFactor, -1)
			resp, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{spec}, TimeoutMillis: changeMillis}).RequestWith(cmd.Context(), client)
			if err != nil || len(resp.Topics) == 0 {
				return cmp.Or(err, errNoAnswer)
			}
			switch made := resp.Topics[0]; {
			case made.ErrorCode == kerr.TopicAlreadyExists.Code && mayExist:
				return say(cmd, fmt.Sprintf("Topic %q exists already, and is as it was.", spec.Topic))
			case made.ErrorCode == kerr.TopicAlreadyExists.Code:
				return fmt.Errorf("topic %q exists already: 'shadowlog topic alter' changes it", spec.Topic)
			case made.ErrorCode != 0:
				return browse.Refused(made.ErrorCode, made.ErrorMessage, browse.AboutTopic(spec.Topic))
			case made.NumPartitions > 0:
				return say(cmd, fmt.Sprintf("Created %q, with %s.", spec.Topic, several(int64(made.NumPartitions), "partition")))
			}
			return say(cmd, fmt.Sprintf("Created %q.", spec.Topic))
		})
	f := cmd.Flags()
	f.Int32Var(&spec.NumPartitions, "partitions", 0, "`number` of partitions (default: the node's --default-partitions)")
	f.Int16Var(&spec.ReplicationFactor, "replicas", 0, "`number` of replicas (default: 3, or 1 below three nodes)")
	f.StringArrayVar(&pairs, "set", nil, settingsUsage)
	f.BoolVar(&mayExist, "if-not-exists", false, "succeed if there is a topic of this name")
	completeSettings(cmd, "set", "=")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if f.Changed("partitions") && spec.NumPartitions < 1 || f.Changed("replicas") && spec.ReplicationFactor < 1 {
			return errors.New("--partitions and --replicas must be at least 1")
		}
		settings, err := parseSettings(pairs)
		for _, s := range settings {
			spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: s.Name, Value: &s.Value})
		}
		return cmp.Or(topicconfig.CheckNewName(args[0]), err)
	}
	return cmd
}

var errNoAnswer = errors.New("the node's answer is empty")

// alteration is what `topic alter` is asked for.
type alteration struct {
	*topicTool
	pairs, unset []string
	settings     []browse.Setting
	count        int32
}

func (t *topicTool) alter() *cobra.Command {
	a := &alteration{topicTool: t}
	cmd := t.command("alter NAME", "Change a topic's settings, or add partitions",
		"  shadowlog topic alter orders --set retention.ms=7d\n  shadowlog topic alter orders --unset retention.ms --partitions 12", oneName("topic"), a.run)
	cmd.Long = cmd.Short + ".\n\nIt asks first if the topic will keep fewer records, or gets partitions, which cannot be taken away again."
	f := cmd.Flags()
	f.StringArrayVar(&a.pairs, "set", nil, settingsUsage)
	f.StringSliceVar(&a.unset, "unset", nil, "`names` of settings that go back to their defaults")
	f.Int32Var(&a.count, "partitions", 0, "the new `number` of partitions")
	t.guard.addFlags(cmd)
	completeSettings(cmd, "set", "=")
	completeSettings(cmd, "unset", "")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if len(a.pairs)+len(a.unset) == 0 && !f.Changed("partitions") {
			return errors.New("give --set, --unset or --partitions")
		}
		a.settings, err = parseSettings(a.pairs)
		for _, name := range a.unset {
			err = cmp.Or(err, topicconfig.CheckSetting(name))
		}
		return err
	}
	return cmd
}

func (a *alteration) run(cmd *cobra.Command, client browse.Client, args []string) error {
	topic, err := client.Find(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	have := int32(len(topic.Partitions))
	if cmd.Flags().Changed("partitions") && a.count < have {
		return fmt.Errorf("topic %q has %d partitions, and cannot have fewer", topic.Name, have)
	}
	deeds, lasting, err := a.plan(cmd, client, topic.Name)
	grows := a.count > have
	if grows {
		deeds = append(deeds, fmt.Sprintf("go from %d to %d partitions, so that keys move to other ones", have, a.count))
	}
	// Each part is checked before any is made.
	if err = cmp.Or(err, a.send(cmd, client, topic.Name, grows, true)); err != nil {
		return err
	} else if len(deeds) == 0 {
		return say(cmd, fmt.Sprintf("Topic %q is like that already.", topic.Name))
	}
	if a.dryRun || lasting || grows {
		if ok, err := a.allows(cmd, fmt.Sprintf("have topic %q %s", topic.Name, strings.Join(deeds, ", and "))); !ok {
			return err
		}
	}
	if err := a.send(cmd, client, topic.Name, grows, false); err != nil {
		return err
	}
	return say(cmd, fmt.Sprintf("Changed %q.", topic.Name))
}

// plan says what the settings do, and whether records may be deleted by that.
func (a *alteration) plan(cmd *cobra.Command, client browse.Client, topic string) (deeds []string, lasting bool, _ error) {
	if len(a.settings)+len(a.unset) == 0 {
		return nil, false, nil
	}
	current, err := client.Settings(cmd.Context(), topic)
	before := map[string]string{}
	for _, s := range current {
		before[s.Name] = s.Value
	}
	after := maps.Clone(before)
	for _, s := range topicconfig.All {
		if slices.Contains(a.unset, s.Name) {
			after[s.Name], deeds = s.Default, append(deeds, "unset "+s.Name)
		}
	}
	for _, s := range a.settings {
		after[s.Name], deeds = s.Value, append(deeds, fmt.Sprintf("set %s to %s", s.Name, showSetting(s.Name, s.Value)))
	}
	if lasting = deletesMore(before, after); lasting {
		deeds = append(deeds, "delete for good the records that it then does not keep")
	}
	return deeds, lasting, err
}

func (a *alteration) send(cmd *cobra.Command, client browse.Client, topic string, grows, onlyCheck bool) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, s := range a.settings {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: s.Name, Value: &s.Value})
	}
	for _, name := range a.unset {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	if len(resource.Configs) > 0 {
		req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}, ValidateOnly: onlyCheck}
		resp, err := req.RequestWith(cmd.Context(), client)
		if err != nil || len(resp.Resources) == 0 {
			return cmp.Or(err, errNoAnswer)
		} else if r := resp.Resources[0]; r.ErrorCode != 0 {
			return browse.Refused(r.ErrorCode, r.ErrorMessage, browse.AboutTopic(topic))
		}
	}
	if !grows {
		return nil
	}
	req := kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: a.count}}, TimeoutMillis: changeMillis, ValidateOnly: onlyCheck}
	resp, err := req.RequestWith(cmd.Context(), client)
	if err != nil || len(resp.Topics) == 0 {
		return cmp.Or(err, errNoAnswer)
	}
	return browse.Refused(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage, browse.AboutTopic(topic))
}
