package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"shadowlog/internal/human"
)

// registrySetting is something that a subject has, or else takes from the registry's default.
type registrySetting struct {
	*schemaTool
	path, usual  string
	choices      []string
	body         func(string) schemaSetting
	value        string
	unset, force bool
}

func (t *schemaTool) compatibility() *cobra.Command {
	s := &registrySetting{
		schemaTool: t, path: "/config", usual: "backward", body: func(level string) schemaSetting { return schemaSetting{Level: level} },
		choices: []string{"none", "backward", "backward_transitive", "forward", "forward_transitive", "full", "full_transitive"},
	}
	return s.command("compatibility", "Show or set the compatibility level of a subject, or the default",
		"  shadowlog schema compatibility\n  shadowlog schema compatibility orders-value --set full_transitive")
}

func (t *schemaTool) mode() *cobra.Command {
	s := &registrySetting{
		schemaTool: t, path: "/mode", usual: "readwrite", body: func(mode string) schemaSetting { return schemaSetting{Mode: mode} },
		choices: []string{"readwrite", "readonly", "readonly_override", "import"},
	}
	cmd := s.command("mode", "Show or set the mode of a subject, or the default", "  shadowlog schema mode --set import\n  shadowlog schema mode orders-value --unset")
	cmd.Flags().BoolVar(&s.force, "force", false, "go into import mode even though there are schemas")
	return cmd
}

func (s *registrySetting) command(name, short, example string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [SUBJECT]", Short: short, Example: example, Args: optionalSubject, RunE: s.run}
	choices := strings.Join(s.choices, ", ")
	cmd.Flags().StringVar(&s.value, "set", "", "the new `value`: "+choices)
	cmd.Flags().BoolVar(&s.unset, "unset", false, "have the subject follow the default, or put the default back to "+s.usual)
	s.addJSON(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch s.value = strings.ReplaceAll(strings.ToLower(s.value), "-", "_"); {
		case cmd.Flags().Changed("set") && !slices.Contains(s.choices, s.value):
			return fmt.Errorf("--set %q is unknown%s", s.value, human.Hint(s.value, s.choices, "choose from "+choices))
		case s.unset && s.value != "":
			return errors.New("give either --set or --unset")
		case s.force && s.value != "import":
			return errors.New("--force goes with --set import")
		}
		return nil
	}
	return cmd
}

func (s *registrySetting) run(cmd *cobra.Command, args []string) error {
	path := s.path
	if len(args) > 0 {
		path += segment(args[0])
	} else if s.unset {
		s.value = s.usual
	}
	if s.value != "" {
		body, err := json.Marshal(s.body(strings.ToUpper(s.value)))
		if err != nil {
			return err
		}
		if _, err := callRegistry[json.RawMessage](cmd.Context(), &s.registryClient, http.MethodPut, fmt.Sprintf("%s?force=%t", path, s.force), body, nil); err != nil {
			return renameForce(err)
		}
	} else if s.unset {
		// What is missing is unset already.
		if _, err := callRegistry[json.RawMessage](cmd.Context(), &s.registryClient, http.MethodDelete, path, nil, nil); err != nil && exitCodeOf(err) != exitMissing {
			return err
		}
	}
	now, err := callRegistry(cmd.Context(), &s.registryClient, http.MethodGet, path+"?defaultToGlobal=true", nil, func(now schemaSetting) bool { return now != schemaSetting{} })
	if err != nil {
		return err
	} else if s.json {
		return writeJSON(cmd.OutOrStdout(), now)
	}
	return say(cmd, cmp.Or(now.Level, now.Mode))
}

// renameForce puts the flag in the place of the API's parameter.
func renameForce(err error) error {
	return exitWith(exitCodeOf(err), errors.New(strings.ReplaceAll(err.Error(), "force=true", "--force")))
}
