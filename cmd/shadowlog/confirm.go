package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// guard stands before what cannot be undone.
type guard struct{ yes, dryRun bool }

func (g *guard) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&g.yes, "yes", "y", false, "go on without asking")
	cmd.Flags().BoolVar(&g.dryRun, "dry-run", false, "say what would be done, and do nothing")
}

// allows takes what is about to be done, such as "delete topic x". It reports false with no error after a dry run.
func (g *guard) allows(cmd *cobra.Command, deed string) (bool, error) {
	switch deed = printable(fmt.Sprintf("%s (cluster at %s)", deed, addressFlag(cmd.Flags()).Value)); {
	case g.dryRun:
		// With --json the output stays JSON.
		_, err := fmt.Fprintf(cmd.ErrOrStderr(), "This would %s. Nothing was changed.\n", deed)
		return false, err
	case g.yes:
		return true, nil
	case !canPrompt():
		return false, misuse(fmt.Sprintf("this would %s: add --yes to do that", deed))
	}
	_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "This will %s. Go on? [y/N] ", deed)
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return false, errors.New("nothing was changed")
	}
	return true, nil
}
