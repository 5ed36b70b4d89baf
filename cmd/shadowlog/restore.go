package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"shadowlog/broker/group"
	"shadowlog/broker/recovery"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// planned is what `restore plan` prints.
type planned struct {
	Cluster     shadowindex.ID `json:"cluster"`
	Incarnation uint32         `json:"incarnation"`
	Copy        bool           `json:"copy"`
	LastWrote   time.Time      `json:"last_wrote"`
	LooksAlive  bool           `json:"looks_alive"`
	// RestorePoint is zero unless the cluster has had transactions.
	RestorePoint time.Time `json:"restore_point,omitzero"`
	// LeftOut counts archived records that do not come back, so that no transaction is torn.
	LeftOut uint64 `json:"records_left_out"`
	// Aborted counts the producers whose transactions are open.
	Aborted int            `json:"transactions_aborted"`
	Groups  int            `json:"groups"`
	Topics  []plannedTopic `json:"topics"`
}

type plannedTopic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Offsets    int64  `json:"offsets"`
	Bytes      int64  `json:"bytes"`
	// Newest is the largest timestamp.
	Newest time.Time `json:"newest,omitzero"`
}

func newRestore() *cobra.Command {
	var asJSON, incomplete bool
	plan := bucketCommand("plan", "Show what a restore would bring back and how old it is, and change nothing", "  shadowlog restore plan s3://my-bucket/prod",
		func(cmd *cobra.Command, store remote.Store, out *bufio.Writer) error {
			source, err := tiering.Newest(cmd.Context(), store)
			if err != nil {
				return err
			}
			plan, err := recovery.Restore{Old: source, Salvage: incomplete}.Plan(cmd.Context())
			switch {
			case errors.Is(err, tiering.ErrIncomplete) && !incomplete:
				return fmt.Errorf("%w: put that back, or see what is left with --incomplete", err)
			case err != nil:
				return err
			case asJSON:
				return writeJSON(out, describePlan(source, plan))
			}
			return writeTable(out, describePlan(source, plan).String())
		})
	plan.Flags().BoolVar(&incomplete, "incomplete", false, "plan as for --restore-incomplete")
	plan.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd := newGroup("restore", "Plan a restore, which 'shadowlog start --restore' then makes")
	cmd.AddCommand(plan)
	return cmd
}

func describePlan(source tiering.Source, plan tiering.RestorePlan) planned {
	p := planned{
		Cluster: source.Cluster, Incarnation: plan.Catalog.Life(source.Incarnation).Number, Copy: source.Copy, LastWrote: plan.Ends.Heard().UTC(),
		LooksAlive: plan.Ends.LooksAlive(time.Now()), LeftOut: plan.LeftOut(), Topics: []plannedTopic{},
	}
	if point := plan.Catalog.Point; point.Time != 0 && plan.Catalog.NeedsPoints() {
		p.RestorePoint = time.UnixMilli(point.Time).UTC()
	}
	producers, groups := map[int64]bool{}, map[string]bool{}
	for id, t := range plan.Catalog.Topics {
		out, newest := plannedTopic{Name: t.Name, Partitions: len(t.Partitions)}, int64(-1)
		for number := range int32(len(t.Partitions)) {
			part, _, _ := plan.Catalog.Locate(plan.Shards, shadowindex.PartitionID{Topic: id, Number: number})
			part = cmp.Or(part, &shadowindex.Partition{})
			out.Offsets, out.Bytes, newest = out.Offsets+part.End-part.Start, out.Bytes+part.Summary().Bytes, max(newest, part.Summary().MaxTime)
			for _, open := range part.Open {
				producers[open.Producer] = true
			}
			if id == shadowindex.OffsetsTopic {
				for c := range group.CommittedIn(part.Table) {
					groups[c.Group] = true
				}
			}
		}
		// JSON has no year past 9999, and producers choose their timestamps.
		if at := time.UnixMilli(newest).UTC(); newest >= 0 && at.Year() <= 9999 {
			out.Newest = at
		}
		if !shadowindex.IsInternal(id) {
			p.Topics = append(p.Topics, out)
		}
	}
	slices.SortFunc(p.Topics, func(a, b plannedTopic) int { return cmp.Compare(a.Name, b.Name) })
	p.Aborted, p.Groups = len(producers), len(groups)
	return p
}

func (p planned) String() string {
	when := func(t time.Time) string { return fmt.Sprintf("%s, %s", t.Format(time.RFC3339), ago(t)) }
	kind := ""
	if p.Copy {
		kind = ", a copy"
	}
	text := fmt.Appendf(nil, "Cluster\t%s, incarnation %d%s\nLast wrote\t%s\n", p.Cluster, p.Incarnation, kind, when(p.LastWrote))
	if !p.RestorePoint.IsZero() {
		text = fmt.Appendf(text, "Restore point\t%s\n", when(p.RestorePoint))
	}
	text = fmt.Appendf(text, "Left out\t%s in the bucket, to keep transactions whole\nAborted\t%s\nGroups\t%d with offsets\n",
		several(int64(p.LeftOut), "record"), several(int64(p.Aborted), "open transaction"), p.Groups)
	text = append(text, "\nTOPIC\tPARTITIONS\tOFFSETS\tSIZE\tNEWEST\n"...)
	for _, t := range p.Topics {
		newest := "-"
		if !t.Newest.IsZero() {
			newest = t.Newest.Format(time.RFC3339)
		}
		text = fmt.Appendf(text, "%s\t%d\t%s\t%s\t%s\n", printable(t.Name), t.Partitions, humanize.Comma(t.Offsets), humanize.IBytes(uint64(t.Bytes)), newest)
	}
	if p.LooksAlive {
		text = append(text, "\nThe origin looks alive. A restore would fence and stop it, and lose what it has not archived.\n"...)
	}
	return string(text)
}
