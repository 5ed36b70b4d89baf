package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

type schemaTool struct {
	registryClient
	guard
	json, deleted bool
	id, version   serial
}

// serial is a flag's ID or version. It is zero unless it is given.
type serial int32

func (s *serial) Type() string { return "number" }

func (s *serial) String() string { return count(int(*s), "%d") }

func (s *serial) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 31)
	if *s = serial(n); err != nil || n == 0 {
		return errors.New("write a whole number from 1")
	}
	return nil
}

func newSchema() *cobra.Command {
	t := &schemaTool{}
	cmd := t.group("schema", "Register, read and delete schemas")
	cmd.AddCommand(t.list(), t.get(), t.register(), t.check(), t.delete(), t.compatibility(), t.mode())
	return cmd
}

func (t *schemaTool) addJSON(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
}

// optionalSubject refuses an empty name, which is likely an unset variable and would stand for all subjects.
func optionalSubject(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return oneName("subject")(cmd, args)
}

func subjectIn(args []string) string { return cmp.Or(args...) }

func (t *schemaTool) list() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list [SUBJECT]", Short: "Show each subject's latest version, or all versions of one", Args: optionalSubject,
		Example: "  shadowlog schema list\n  shadowlog schema list orders-value --deleted",
	}
	cmd.Flags().BoolVar(&t.deleted, "deleted", false, "also show what is soft-deleted")
	t.addJSON(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		versions, err := t.versions(cmd.Context(), subjectIn(args), t.deleted)
		if err != nil {
			return err
		}
		return writeList(cmd.OutOrStdout(), t.json, "SUBJECT\tVERSION\tID\tTYPE", versions, func(s schemaVersion) string {
			row := fmt.Sprintf("%s\t%d\t%d\t%s", printable(s.Subject), s.Version, s.ID, printable(string(s.Type)))
			if s.Deleted {
				row += " (deleted)"
			}
			return row
		})
	}
	return cmd
}

func (t *schemaTool) get() *cobra.Command {
	cmd := &cobra.Command{
		Use: "get [SUBJECT]", Short: "Print a schema", Args: optionalSubject,
		Example: "  shadowlog schema get orders-value > order.avsc\n  shadowlog schema get orders-value --version 2 --json\n  shadowlog schema get --id 17",
	}
	f := cmd.Flags()
	f.Var(&t.version, "version", "the `number` of the subject's version (default: the latest)")
	f.Var(&t.id, "id", "the `number` in a record's header, in place of a subject")
	f.BoolVar(&t.deleted, "deleted", false, "also look among soft-deleted versions")
	f.BoolVar(&t.json, "json", false, "print JSON, with the ID, the type and the references")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if (t.id == 0) == (len(args) == 0) || t.id != 0 && t.version != 0 {
			return errors.New("give either a subject, perhaps with --version, or --id")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var s schemaVersion
		if t.id != 0 {
			s, err = t.byID(cmd.Context(), int32(t.id))
		} else {
			s, err = t.byVersion(cmd.Context(), args[0], int32(t.version), t.deleted)
		}
		if err != nil {
			return err
		} else if t.json {
			return writeJSON(cmd.OutOrStdout(), s)
		}
		return writeSchemaText(cmd.OutOrStdout(), s.Text, isTerminal(cmd.OutOrStdout()))
	}
	return cmd
}

// writeSchemaText escapes only when told to, since a file must get the text as it is.
func writeSchemaText(out io.Writer, text string, escapes bool) error {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	for i := 0; escapes && i < len(lines); i++ {
		lines[i] = printable(lines[i])
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func (t *schemaTool) delete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete SUBJECT", Short: "Delete a subject, or one of its versions", Args: oneName("subject"),
		Example: "  shadowlog schema delete orders-value --version 3\n  shadowlog schema delete orders-value --permanent --yes",
	}
	cmd.Long = cmd.Short + ".\n\nThe delete is soft: the schema can still be found by its ID, so its records can still be read. With --permanent they may not be."
	cmd.Flags().Var(&t.version, "version", "only the version with this `number`")
	permanent := cmd.Flags().Bool("permanent", false, "remove it for good, whether or not it is soft-deleted already")
	t.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return t.remove(cmd, args[0], *permanent) }
	return cmd
}

func (t *schemaTool) remove(cmd *cobra.Command, subject string, permanent bool) (err error) {
	path, what := "/subjects"+segment(subject), fmt.Sprintf("subject %q", subject)
	versions := make([]schemaVersion, 1)
	if t.version == 0 {
		versions, err = t.versions(cmd.Context(), subject, permanent)
		what += ", with its " + several(int64(len(versions)), "version")
	} else {
		versions[0], err = t.byVersion(cmd.Context(), subject, int32(t.version), permanent)
		path, what = versionPath(subject, int32(t.version)), fmt.Sprintf("version %d of %s", t.version, what)
	}
	if err != nil {
		return err
	}
	// The registry removes for good only what is soft-deleted.
	var steps []string
	if !permanent || slices.ContainsFunc(versions, func(s schemaVersion) bool { return !s.Deleted }) {
		steps = []string{path}
	}
	deed, done := "soft-delete "+what, "Soft-deleted "
	if permanent {
		steps, deed, done = append(steps, path+"?permanent=true"), "permanently delete "+what+", which may leave records unreadable", "Permanently deleted "
	}
	if ok, err := t.allows(cmd, deed); !ok {
		return err
	}
	for i, step := range steps {
		if _, err := callRegistry[json.RawMessage](cmd.Context(), &t.registryClient, http.MethodDelete, step, nil, nil); err != nil && i > 0 {
			return fmt.Errorf("it is now soft-deleted, but no more: %w", err)
		} else if err != nil {
			return err
		}
	}
	return say(cmd, done+what+".")
}
