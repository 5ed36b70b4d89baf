package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/browse"
)

// groupsAtOnce keeps a reply within the node's limits.
const groupsAtOnce = 200

type groupTool struct {
	topicTool
	topics []string
	to     position
}

func newGroupTool() *cobra.Command {
	t := &groupTool{}
	cmd := t.group("group", "Watch consumer groups, and move their offsets")
	list := t.command("list", "Show the groups and their lag", "  shadowlog group list", cobra.NoArgs, t.listGroups)
	describe := t.command("describe NAME", "Show a group's members, offsets and lag", "  shadowlog group describe billing", oneName("group"), t.describeGroup)
	seek := t.command("seek NAME --to POSITION", "Set the offsets of a group that has no members",
		"  shadowlog group seek billing --to '2h ago' --dry-run\n  shadowlog group seek billing --topic orders --partition 3 --to 1200", oneName("group"), t.seek)
	remove := t.command("delete NAME...", "Delete groups that have no members, with their offsets", "  shadowlog group delete billing", cobra.MinimumNArgs(1), t.deleteGroups)
	list.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each")
	describe.Flags().BoolVar(&t.json, "json", false, "print JSON")
	seek.Flags().Var(&t.to, "to", "where the group goes on: "+browse.PositionForms)
	seek.Flags().StringSliceVar(&t.topics, "topic", nil, "`names` of topics; with these, the group may be new (default: those that it has offsets for)")
	seek.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each partition")
	t.addPartitions(seek)
	seek.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if t.to.text == "" {
			return errors.New("give --to, the position from which the group goes on")
		} else if cmd.Flags().Changed("topic") && len(t.topics) == 0 {
			return errors.New("--topic is empty: give it a value, or leave it out")
		}
		return nil
	}
	t.guard.addFlags(seek)
	t.guard.addFlags(remove)
	for _, sub := range []*cobra.Command{describe, seek, remove} {
		sub.ValidArgsFunction = t.complete(browse.Client.GroupNames)
	}
	cmd.AddCommand(list, describe, seek, remove)
	return cmd
}

func (t *groupTool) listGroups(cmd *cobra.Command, client browse.Client, _ []string) error {
	groups, err := client.Groups(cmd.Context())
	if err != nil {
		return err
	}
	bar, done := newCounter(cmd.ErrOrStderr(), "groups"), 0
	for some := range slices.Chunk(groups, groupsAtOnce) {
		if len(groups) > groupsAtOnce {
			bar.set(int64(done), int64(len(groups)))
		}
		client.DescribeGroups(cmd.Context(), some)
		for i := range some {
			some[i].Members, some[i].Offsets, done = nil, nil, done+1
		}
	}
	bar.close()
	return writeList(cmd.OutOrStdout(), t.json, "GROUP\tSTATE\tMEMBERS\tLAG\tTOPICS", groups, func(g browse.Group) string {
		lag, topics := fmt.Sprint(g.Lag), cmp.Or(strings.Join(g.Topics, ","), "-")
		if g.Error != "" {
			lag, topics = "?", fmt.Sprintf("%s (%s)", topics, g.Error)
		}
		return fmt.Sprintf("%s\t%s\t%d\t%s\t%s", printable(g.Name), printable(g.State), g.MemberCount, lag, printable(topics))
	})
}

func (t *groupTool) describeGroup(cmd *cobra.Command, client browse.Client, args []string) error {
	g, err := client.Group(cmd.Context(), args[0])
	if err != nil {
		return err
	} else if t.json {
		return writeJSON(cmd.OutOrStdout(), g)
	}
	text := fmt.Appendf(nil, "Group\t%s\nState\t%s, %s protocol\nLag\t%d", printable(g.Name), printable(g.State), g.Protocol, g.Lag)
	if g.Error != "" {
		text = fmt.Appendf(text, " (%s)", printable(g.Error))
	}
	text = append(text, "\n\nTOPIC\tPARTITION\tOFFSET\tEND\tLAG\tMEMBER\n"...)
	for _, o := range g.Offsets {
		text = fmt.Appendf(text, "%s\t%d\t%s\t%s\t%s\t%s\n", printable(o.Topic), o.Partition, known(o.Offset), known(o.End), known(o.Lag), cmp.Or(printable(o.Member), "-"))
	}
	if len(g.Members) > 0 {
		text = append(text, "\nMEMBER\tCLIENT ID\tHOST\tPARTITIONS\n"...)
	}
	for _, m := range g.Members {
		text = fmt.Appendf(text, "%s\t%s\t%s\t%d\n", printable(m.ID), printable(m.ClientID), printable(m.Host), m.Partitions)
	}
	return writeTable(cmd.OutOrStdout(), string(text))
}

func errInUse(group string) error {
	return fmt.Errorf("group %q has members: stop its consumers first, and 'shadowlog group describe' shows them", group)
}

func (t *groupTool) seek(cmd *cobra.Command, client browse.Client, args []string) error {
	g, err := client.Group(cmd.Context(), args[0])
	isNew := browse.IsMissing(err) && len(t.topics) > 0
	if len(t.topics) == 0 {
		t.topics = g.Topics
	}
	switch {
	case err != nil && !isNew:
		return err
	case g.MemberCount > 0:
		return errInUse(g.Name)
	case len(t.topics) == 0:
		return misuse(fmt.Sprintf("group %q has no offsets: name its topics with --topic", g.Name))
	case len(t.topics) > 1 && (t.to.IsOffset() || len(t.partitions) > 0):
		return misuse("an offset or a partition's number is for one topic: say which with --topic")
	}
	moves, err := t.planSeek(cmd, client, g)
	if err != nil {
		return err
	}
	// A group that is new loses nothing.
	ok := true
	if t.dryRun || len(g.Offsets) > 0 {
		ok, err = t.allows(cmd, describeSeek(g.Name, moves))
	}
	if ok {
		err = commit(cmd, client, g.Name, moves)
	}
	if err != nil {
		return err
	}
	return writeList(cmd.OutOrStdout(), t.json, "TOPIC\tPARTITION\tOLD OFFSET\tNEW OFFSET", moves, moved.row)
}

func (t *groupTool) planSeek(cmd *cobra.Command, client browse.Client, g browse.Group) (moves []moved, _ error) {
	committed := map[browse.Key]*int64{}
	for _, o := range g.Offsets {
		committed[browse.Key{Topic: o.Topic, Partition: o.Partition}] = o.Offset
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(t.topics))) {
		topic, err := t.find(cmd, client, name)
		if err != nil {
			return nil, err
		}
		located, err := t.to.locate(cmd, client, topic, false)
		if err != nil {
			return nil, err
		}
		for _, l := range located {
			moves = append(moves, moved{name, l.Partition, committed[browse.Key{Topic: name, Partition: l.Partition}], l.Offset})
		}
	}
	return moves, nil
}

func describeSeek(group string, moves []moved) string {
	var skipped, repeated int64
	for _, m := range moves {
		if m.From != nil {
			skipped, repeated = skipped+max(0, m.To-*m.From), repeated+max(0, *m.From-m.To)
		}
	}
	return fmt.Sprintf("move group %q in %s, so that it skips %s and reads %d again", group, several(int64(len(moves)), "partition"), several(skipped, "offset"), repeated)
}

func commit(cmd *cobra.Command, client browse.Client, group string, moves []moved) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	for _, m := range moves {
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != m.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: m.Topic})
		}
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: m.Partition, Offset: m.To, LeaderEpoch: -1})
	}
	resp, err := req.RequestWith(cmd.Context(), client)
	for _, t := range cmp.Or(resp, &kmsg.OffsetCommitResponse{}).Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == kerr.UnknownMemberID.Code {
				return errInUse(group)
			}
			err = cmp.Or(err, browse.Refused(p.ErrorCode, nil, browse.AboutGroup(group)+" and "+browse.AboutPartition(t.Topic, p.Partition)))
		}
	}
	return err
}

func (t *groupTool) deleteGroups(cmd *cobra.Command, client browse.Client, names []string) error {
	req, about := kmsg.DeleteGroupsRequest{Groups: slices.Compact(slices.Sorted(slices.Values(names)))}, []string{}
	for _, name := range req.Groups {
		g, err := client.Group(cmd.Context(), name)
		if err != nil {
			return err
		} else if g.MemberCount > 0 {
			return errInUse(name)
		}
		about = append(about, fmt.Sprintf("group %q with its %s", name, several(int64(len(g.Offsets)), "offset")))
	}
	if ok, err := t.allows(cmd, "delete "+strings.Join(about, " and ")); !ok {
		return err
	}
	resp, err := req.RequestWith(cmd.Context(), client)
	for _, g := range cmp.Or(resp, &kmsg.DeleteGroupsResponse{}).Groups {
		if err = errors.Join(err, browse.Refused(g.ErrorCode, g.ErrorMessage, browse.AboutGroup(g.Group))); g.ErrorCode == 0 {
			err = errors.Join(err, say(cmd, fmt.Sprintf("Deleted %q.", g.Group)))
		}
	}
	return err
}
