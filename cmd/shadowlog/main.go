// Command shadowlog runs a Kafka-compatible streaming service that keeps its history in a bucket.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"shadowlog/broker/cluster"
	"shadowlog/internal/release"
)

func main() {
	err := newRoot().Execute()
	if err == nil {
		return
	}
	if _, done := errors.AsType[logged](err); !done {
		// Libraries' errors can span lines, and a failure is one line.
		fmt.Fprintln(os.Stderr, "shadowlog:", printable(strings.Join(strings.FieldsFunc(err.Error(), isLineBreak), " ")))
	}
	os.Exit(int(exitCodeOf(err)))
}

func isLineBreak(r rune) bool { return r == '\n' || r == '\r' || r == '\t' }

func newRoot() *cobra.Command {
	root := newGroup("shadowlog", "A Kafka-compatible streaming service that keeps its history in a bucket")
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, release.Version()
	root.Example = "  shadowlog start\n  shadowlog topic create orders\n  echo hello | shadowlog topic produce orders\n  shadowlog topic consume orders"
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return exitWith(exitUsage, fillConnection(cmd.Flags())) }
	root.SetFlagErrorFunc(flagMistake)
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Data", newTopic(), newGroupTool(), newSchema(), newTransform())
	section("Running a cluster", newStart(), newCluster(), newNode(), newTune())
	section("Buckets and recovery", newReplica(), newRestore(), newBucket())
	section("Access", newUser(), newACL(), newQuota())
	root.AddCommand(newVersion())
	root.InitDefaultCompletionCmd()
	explainMistakes(root)
	return root
}

// newGroup returns a command that only has others below it.
func newGroup(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

// build is what `version --json` prints.
type build struct {
	Version     string `json:"version"`
	Go          string `json:"go"`
	Platform    string `json:"platform"`
	OldestLevel uint32 `json:"oldest_level"`
	NewestLevel uint32 `json:"newest_level"`
}

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Show this program's release", Example: "  shadowlog version --json", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b := build{release.Version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, cluster.Levels.Oldest, cluster.Levels.Newest}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), b)
		}
		return say(cmd, fmt.Sprintf("shadowlog %s (%s, %s, level %d)", b.Version, b.Go, b.Platform, b.NewestLevel))
	}
	return cmd
}
