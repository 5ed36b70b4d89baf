package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/browse"
)

func (t *topicTool) delete() *cobra.Command {
	cmd := t.command("delete NAME...", "Delete topics with all of their records, those in the bucket too",
		"  shadowlog topic delete orders --dry-run\n  shadowlog topic delete scratch-1 scratch-2 --yes", cobra.MinimumNArgs(1),
		func(cmd *cobra.Command, client browse.Client, names []string) error {
			req, about := kmsg.DeleteTopicsRequest{TimeoutMillis: changeMillis}, []string{}
			for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
				topic, err := client.Find(cmd.Context(), name)
				if err != nil {
					return err
				}
				about = append(about, fmt.Sprintf("%q (%s)", name, several(int64(len(topic.Partitions)), "partition")))
				req.TopicNames, req.Topics = append(req.TopicNames, name), append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
			}
			if ok, err := t.allows(cmd, fmt.Sprintf("delete %s with every record, here, in the bucket and on read replicas", strings.Join(about, " and "))); !ok {
				return err
			}
			resp, err := req.RequestWith(cmd.Context(), client)
			for _, outcome := range cmp.Or(resp, &kmsg.DeleteTopicsResponse{}).Topics {
				name := *cmp.Or(outcome.Topic, new(""))
				if err = errors.Join(err, browse.Refused(outcome.ErrorCode, outcome.ErrorMessage, browse.AboutTopic(name))); outcome.ErrorCode == 0 {
					err = errors.Join(err, say(cmd, fmt.Sprintf("Deleted %q.", name)))
				}
			}
			return err
		})
	t.guard.addFlags(cmd)
	return cmd
}

// position is a flag for a place in partitions.
type position struct {
	browse.Position
	text string
}

func (p *position) Set(text string) (err error) {
	p.text = text
	p.Position, err = browse.ParsePosition(text, time.Now())
	return err
}

func (p *position) String() string { return p.text }
func (*position) Type() string     { return "position" }

// locate refuses an offset for partitions that the user has not picked, and one that a partition lacks.
func (p *position) locate(cmd *cobra.Command, client browse.Client, topic browse.Topic, committed bool) ([]browse.Located, error) {
	if p.IsOffset() && len(topic.Partitions) > 1 && !cmd.Flags().Changed("partition") {
		return nil, misuse(fmt.Sprintf("topic %q has %d partitions, each with its own offsets: say which with --partition", topic.Name, len(topic.Partitions)))
	}
	located, err := client.Locate(cmd.Context(), topic, p.Position, committed)
	for _, l := range located {
		err = cmp.Or(err, l.Check(topic.Name))
	}
	return located, err
}

// moved is a line of --json for `topic trim` and `group seek`. From is nil for a group that had no offset.
type moved struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
}

func (m moved) row() string {
	return fmt.Sprintf("%s\t%d\t%s\t%d", printable(m.Topic), m.Partition, known(m.From), m.To)
}

func known(n *int64) string {
	if n == nil {
		return "-"
	}
	return fmt.Sprint(*n)
}

func (t *topicTool) trim() *cobra.Command {
	var before position
	cmd := t.command("trim NAME --before POSITION", "Delete a topic's oldest records, those in the bucket too",
		"  shadowlog topic trim logs --before '30d ago' --dry-run\n  shadowlog topic trim orders --partition 3 --before 12000", oneName("topic"),
		func(cmd *cobra.Command, client browse.Client, args []string) error {
			topic, err := t.find(cmd, client, args[0])
			if err != nil {
				return err
			}
			located, err := before.locate(cmd, client, topic, false)
			if err != nil {
				return err
			}
			var moves []moved
			var offsets int64
			for _, l := range located {
				moves, offsets = append(moves, moved{topic.Name, l.Partition, &l.Start, l.Offset}), offsets+l.Offset-l.Start
			}
			ok, err := true, error(nil)
			if offsets > 0 {
				ok, err = t.allows(cmd, fmt.Sprintf("delete the first %s of %q, here, in the bucket and on read replicas", several(offsets, "offset"), topic.Name))
			}
			if ok && offsets > 0 {
				err = deleteRecords(cmd, client, moves)
			}
			if err != nil {
				return err
			}
			return writeList(cmd.OutOrStdout(), t.json, "TOPIC\tPARTITION\tOLD START\tNEW START", moves, moved.row)
		})
	cmd.Flags().Var(&before, "before", "keep the records from here on: "+browse.PositionForms)
	cmd.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each partition")
	t.addPartitions(cmd)
	t.guard.addFlags(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if before.text == "" {
			return errors.New("give --before, the position from which records are kept")
		}
		return nil
	}
	return cmd
}

func deleteRecords(cmd *cobra.Command, client browse.Client, moves []moved) error {
	topic := kmsg.DeleteRecordsRequestTopic{Topic: moves[0].Topic}
	for _, m := range moves {
		if m.To > *m.From {
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: m.Partition, Offset: m.To})
		}
	}
	resp, err := (&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{topic}, TimeoutMillis: changeMillis}).RequestWith(cmd.Context(), client)
	for _, t := range cmp.Or(resp, &kmsg.DeleteRecordsResponse{}).Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == kerr.PolicyViolation.Code {
				return fmt.Errorf("topic %q cannot be trimmed, since it is only compacted or is another cluster's", t.Topic)
			}
			err = cmp.Or(err, browse.Refused(p.ErrorCode, nil, browse.AboutPartition(t.Topic, p.Partition)))
		}
	}
	return err
}
