package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"shadowlog/internal/browse"
)

type topicTool struct {
	kafkaClient
	guard
	json       bool
	partitions []int32
}

func newTopic() *cobra.Command {
	t := &topicTool{}
	cmd := newGroup("topic", "Create, change, write and read topics")
	for _, sub := range []*cobra.Command{t.create(), t.list(), t.describe(), t.alter(), t.delete(), t.trim(), t.produce(), t.consume()} {
		if t.kafkaClient.addFlags(sub.PersistentFlags()); sub.Name() != "create" && sub.Name() != "list" {
			sub.ValidArgsFunction = t.complete(browse.Client.TopicNames)
		}
		cmd.AddCommand(sub)
	}
	cmd.AddCommand(sourceCommands()...)
	return cmd
}

func (t *topicTool) addPartitions(cmd *cobra.Command) {
	cmd.Flags().Int32SliceVarP(&t.partitions, "partition", "p", nil, "only the partitions with these `numbers`")
	cmd.Flag("partition").DefValue = "all"
}

// find returns a topic with the partitions of --partition.
func (t *topicTool) find(cmd *cobra.Command, client browse.Client, name string) (browse.Topic, error) {
	topic, err := client.Find(cmd.Context(), name)
	if err != nil {
		return topic, err
	}
	return topic.Only(t.partitions...)
}

// listedTopic is a line of `topic list --json`.
type listedTopic struct {
	Name            string `json:"name"`
	Internal        bool   `json:"internal"`
	Partitions      int    `json:"partitions"`
	Replicas        int    `json:"replicas"`
	WithoutLeader   int    `json:"without_leader"`
	UnderReplicated int    `json:"under_replicated"`
}

func summarize(t browse.Topic) listedTopic {
	l := listedTopic{Name: t.Name, Internal: t.Internal, Partitions: len(t.Partitions)}
	for _, p := range t.Partitions {
		if l.Replicas = max(l.Replicas, len(p.Replicas)); p.Leader < 0 {
			l.WithoutLeader++
		} else if len(p.InSync) < len(p.Replicas) {
			l.UnderReplicated++
		}
	}
	return l
}

func (l listedTopic) row() string {
	problems := slices.DeleteFunc([]string{count(l.WithoutLeader, "%d without a leader"), count(l.UnderReplicated, "%d under-replicated")}, func(s string) bool { return s == "" })
	if len(problems) == 0 {
		problems = []string{"ok"}
	}
	return fmt.Sprintf("%s\t%d\t%d\t%s", printable(l.Name), l.Partitions, l.Replicas, strings.Join(problems, ", "))
}

func (t *topicTool) list() *cobra.Command {
	var internal bool
	cmd := t.command("list", "Show the topics", "  shadowlog topic list\n  shadowlog topic list --json --brokers a.internal:9092", cobra.NoArgs,
		func(cmd *cobra.Command, client browse.Client, _ []string) error {
			topics, err := client.Topics(cmd.Context())
			if err != nil {
				return err
			}
			var list []listedTopic
			for _, topic := range topics {
				if internal || !topic.Internal {
					list = append(list, summarize(topic))
				}
			}
			return writeList(cmd.OutOrStdout(), t.json, "TOPIC\tPARTITIONS\tREPLICAS\tHEALTH", list, listedTopic.row)
		})
	cmd.Flags().BoolVar(&internal, "internal", false, "also show the topics of groups and transactions")
	cmd.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each")
	return cmd
}

func (t *topicTool) describe() *cobra.Command {
	var defaults bool
	cmd := t.command("describe NAME", "Show a topic's settings, and which of its offsets are hot, archived or both",
		"  shadowlog topic describe orders\n  shadowlog topic describe orders --partition 3 --json", oneName("topic"),
		func(cmd *cobra.Command, client browse.Client, args []string) error {
			topic, err := t.find(cmd, client, args[0])
			if err != nil {
				return err
			}
			if topic.Settings, err = client.Settings(cmd.Context(), topic.Name); err != nil && !browse.IsDenied(err) {
				return err
			}
			if client.Describe(cmd.Context(), &topic); t.json {
				return writeJSON(cmd.OutOrStdout(), topic)
			}
			return writeTable(cmd.OutOrStdout(), partitionsTable(topic.Partitions)+settingsTable(topic.Settings, defaults))
		})
	t.addPartitions(cmd)
	cmd.Flags().BoolVar(&defaults, "defaults", false, "also show the settings that have their default")
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON, with every setting")
	return cmd
}

// span writes offsets [from, to) by their first and last.
func span(from, to int64) string {
	switch {
	case to <= from:
		return "-"
	case to == from+1:
		return fmt.Sprint(from)
	}
	return fmt.Sprintf("%d-%d", from, to-1)
}

func partitionsTable(partitions []browse.Partition) string {
	text := []byte("PARTITION\tLEADER\tREPLICAS\tIN SYNC\tARCHIVED ONLY\tBOTH\tHOT ONLY\tNEXT OFFSET\n")
	for _, p := range partitions {
		leader, offsets := fmt.Sprint(p.Leader), "?\t?\t?\t"+printable(p.Error)
		if p.Leader < 0 {
			leader = "none"
		}
		if o := p.Offsets; o != nil {
			offsets = fmt.Sprintf("%s\t%s\t%s\t%d", span(o.Start, o.HotStart), span(o.HotStart, o.ArchivedEnd), span(max(o.HotStart, o.ArchivedEnd), o.End), o.End)
		}
		text = fmt.Appendf(text, "%d\t%s\t%s\t%s\t%s\n", p.Number, leader, numbers(p.Replicas), numbers(p.InSync), offsets)
	}
	return string(text)
}

func settingsTable(settings []browse.Setting, defaults bool) (text string) {
	for _, s := range settings {
		if !s.Default || defaults {
			text += fmt.Sprintf("%s\t%s\n", printable(s.Name), printable(showSetting(s.Name, s.Value)))
		}
	}
	if text == "" {
		return ""
	}
	return "\nSETTING\tVALUE\n" + text
}
