package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"shadowlog/archiver/audit"
)

func writeOverview(out io.Writer, o audit.Overview, settings bool) error {
	text := fmt.Appendf(nil, "Cluster\t%s\nIncarnation\t%d, since %s\n", o.Cluster, o.Incarnation, o.Began.Format(time.RFC3339))
	text = append(text, "\nSHARD\tLAST MANIFEST\tPARTITIONS\tGARBAGE WAITING\n"...)
	for _, s := range o.Shards {
		garbage := several(int64(s.GarbageObjects), "object")
		if s.GarbageTrees > 0 {
			garbage += fmt.Sprintf(", and %s more", humanize.IBytes(uint64(s.GarbageTreeBytes)))
		}
		text = fmt.Appendf(text, "%d\t%d\t%d\t%s\n", s.ID, s.LastManifest, s.Partitions, garbage)
	}
	text = append(text, "\nTOPIC\tPARTITION\tSHARD\tSTART\tEND\tSIZE\tNEWEST\n"...)
	for _, t := range o.Topics {
		for _, p := range t.Partitions {
			newest := "-"
			if p.NewestTime >= 0 {
				newest = time.UnixMilli(p.NewestTime).UTC().Format("2006-01-02T15:04:05.000Z")
			}
			text = fmt.Appendf(text, "%s\t%d\t%d\t%d\t%d\t%s\t%s\n", printable(t.Name), p.Number, p.Shard, p.Start, p.End, humanize.IBytes(uint64(p.Bytes)), newest)
		}
		if settings && len(t.Configs) > 0 {
			text = append(text, "\nSETTING\tVALUE\n"...)
			for _, name := range slices.Sorted(maps.Keys(t.Configs)) {
				text = fmt.Appendf(text, "%s\t%s\n", printable(name), printable(t.Configs[name]))
			}
		}
	}
	for _, p := range o.Problems {
		text = fmt.Appendf(text, "\n%s\n", printable(p.String()))
	}
	return writeTable(out, string(text))
}
