package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shadowlog/internal/human"
)

// synonyms are what other tools call a command.
var synonyms = map[string]string{"ls": "list", "rm": "delete", "remove": "delete", "add": "create", "show": "describe", "reset": "seek", "run": "start", "serve": "start"}

func seeHelp(cmd *cobra.Command) string { return fmt.Sprintf("see '%s --help'", cmd.CommandPath()) }

// explainMistakes gives each command's complaints about its arguments a hint, and their exit code.
func explainMistakes(cmd *cobra.Command) {
	if cmd.HasSubCommands() {
		cmd.Args = unknownCommand
		if !cmd.Runnable() {
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error { return exitWith(exitUsage, check(cmd, args)) }
	}
	if check := cmd.PreRunE; check != nil {
		cmd.PreRunE = func(cmd *cobra.Command, args []string) error { return exitWith(exitUsage, check(cmd, args)) }
	}
	for _, sub := range cmd.Commands() {
		explainMistakes(sub)
	}
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	hint := human.Hint(args[0], names, seeHelp(cmd))
	if meant := synonyms[args[0]]; slices.Contains(names, meant) {
		hint = fmt.Sprintf(": did you mean %q?", meant)
	}
	return fmt.Errorf("unknown command %.60q for %q%s", args[0], cmd.CommandPath(), hint)
}

func flagNames(flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

func flagMistake(cmd *cobra.Command, err error) error {
	unknown, is := errors.AsType[*pflag.NotExistError](err)
	if args := cmd.Flags().Args(); is && cmd.HasSubCommands() && len(args) > 0 {
		return exitWith(exitUsage, unknownCommand(cmd, args)) // the flag is likely that of the command which was meant
	} else if !is {
		return exitWith(exitUsage, fmt.Errorf("%w: %s", err, seeHelp(cmd)))
	}
	names, given := flagNames(cmd.Flags()), unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		given = short
	}
	if !slices.Contains(names, given) {
		given = human.Nearest(given, names)
	}
	if given == "" {
		return exitWith(exitUsage, fmt.Errorf("%w: %s", err, seeHelp(cmd)))
	}
	return exitWith(exitUsage, fmt.Errorf("%w: did you mean --%s?", err, given))
}

// oneName checks that there is one argument.
func oneName(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("give one %s's name: %s", what, seeHelp(cmd))
		}
		return nil
	}
}
