// Command shadowlog runs a Kafka-compatible streaming service that keeps its history in a bucket.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func main() {
	if err := newRoot().Execute(); err != nil {
		// Libraries' errors can span lines, and a failed start is one line.
		fmt.Fprintln(os.Stderr, "shadowlog:", strings.Join(strings.FieldsFunc(err.Error(), isLineBreak), " "))
		os.Exit(1)
	}
}

func isLineBreak(r rune) bool { return r == '\n' || r == '\r' || r == '\t' }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "shadowlog",
		Short:         "A Kafka-compatible streaming service that keeps its history in a bucket",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(newStart(), newNode(), newTopic(), newReplica(), newRestore(), newBucket(), newUser(), newACL(), newQuota(), newTune())
	return root
}
