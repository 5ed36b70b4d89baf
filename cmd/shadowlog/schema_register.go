package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"shadowlog/internal/schema"
)

var (
	typesByExtension = map[string]schema.Type{".avsc": schema.Avro, ".avro": schema.Avro, ".proto": schema.Protobuf, ".json": schema.JSON}
	typesByName      = map[string]schema.Type{"avro": schema.Avro, "protobuf": schema.Protobuf, "json": schema.JSON}
	lineEnds         = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// A name may be a URL, and a subject may hold colons.
	referenceForm = regexp.MustCompile(`^([^=]+)=(.+):(\d+|latest)$`)
)

// schemaFile is a schema that a command line names.
type schemaFile struct {
	format     string
	references []string
	normalize  bool
	// prepare sets this, but for the text.
	offer schemaVersion
}

func (s *schemaFile) command(use, short, example string) *cobra.Command {
	cmd := &cobra.Command{Use: use + " SUBJECT FILE", Short: short, Example: example}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 || args[0] == "" {
			return fmt.Errorf("give a subject, and a file or - for standard input: %s", seeHelp(cmd))
		}
		return nil
	}
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return s.prepare(args[1]) }
	f := cmd.Flags()
	f.StringVar(&s.format, "type", "", "the `format`: avro, protobuf or json (default: by the ending .avsc, .proto or .json)")
	f.StringArrayVar(&s.references, "reference", nil, "a schema that this one uses, as `name=subject:version`; may be repeated")
	f.BoolVar(&s.normalize, "normalize", false, "put the schema in one order, wherever order has no meaning")
	return cmd
}

func (s *schemaFile) prepare(path string) error {
	s.offer = schemaVersion{Type: typesByName[strings.ToLower(s.format)]}
	if s.format == "" {
		s.offer.Type = typesByExtension[strings.ToLower(filepath.Ext(path))]
	}
	if s.offer.Type == "" {
		return errors.New("give --type as avro, protobuf or json, unless the file's name ends in .avsc, .proto or .json")
	}
	for _, text := range s.references {
		parts, version := referenceForm.FindStringSubmatch(text), serial(-1) // which the registry takes for the latest
		if parts == nil || parts[3] != "latest" && version.Set(parts[3]) != nil {
			return fmt.Errorf("--reference %q: write name=subject:version, such as money.proto=money:1 or money.proto=money:latest", text)
		}
		s.offer.References = append(s.offer.References, schemaReference{parts[1], parts[2], int32(version)})
	}
	return nil
}

// body is the request that offers the file.
func (s *schemaFile) body(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, exitWith(exitUsage, err)
		}
		defer file.Close()
		in = file
	}
	// Windows line ends can double a text. What is cut off here is too long in any case.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 2*schema.MaxText+1))
	// A lone CR would not end a Protobuf comment, which would then swallow the rest of the file.
	switch text = []byte(lineEnds.Replace(string(text))); {
	case err != nil:
		return nil, exitWith(exitUsage, err)
	case len(text) > schema.MaxText:
		return nil, fmt.Errorf("%s is larger than the %s that a schema may have", path, bytesOf(schema.MaxText))
	case !utf8.Valid(text):
		return nil, fmt.Errorf("%s is not UTF-8: save it as that", path)
	}
	s.offer.Text = string(text)
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(s.offer)
	return body.Bytes(), err
}

// explain adds a hint for an Avro schema in a file whose name ends in .json.
func (s *schemaFile) explain(err error) error {
	var top struct{ Type string }
	if err != nil && s.format == "" && s.offer.Type == schema.JSON && json.Unmarshal([]byte(s.offer.Text), &top) == nil && top.Type == "record" {
		return fmt.Errorf("%w: if this is Avro, add --type avro", err)
	}
	return err
}

func (t *schemaTool) register() *cobra.Command {
	var file schemaFile
	cmd := file.command("register", "Add a schema to a subject, as its next version",
		"  shadowlog schema register orders-value order.avsc\n  shadowlog schema register orders-value order.proto --reference money.proto=money:1\n"+
			"  shadowlog schema register orders-value order.avsc --id 17 --version 3")
	cmd.Long = cmd.Short + ".\n\nA schema that the subject has already keeps its version. One that breaks the subject's compatibility level is refused.\n" +
		"To keep another registry's IDs, first run 'shadowlog schema mode --set import'."
	cmd.Flags().Var(&t.id, "id", "in import mode, the `number` that the schema is to have")
	cmd.Flags().Var(&t.version, "version", "the `number` that the version is to have (default: the next)")
	t.addJSON(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file.offer.ID, file.offer.Version = int32(t.id), int32(t.version)
		body, err := file.body(cmd, args[1])
		if err != nil {
			return err
		}
		path := fmt.Sprintf("/subjects%s/versions?normalize=%t", segment(args[0]), file.normalize)
		added, err := callRegistry(cmd.Context(), &t.registryClient, http.MethodPost, path, body, func(s schemaVersion) bool { return s.ID > 0 })
		if err != nil {
			return file.explain(err)
		}
		return t.sayRegistered(cmd, schemaVersion{Subject: args[0], Version: int32(t.version), ID: added.ID, Type: file.offer.Type})
	}
	return cmd
}

// sayRegistered looks up the version, which the registry's answer lacks. The schema is registered even if that fails.
func (t *schemaTool) sayRegistered(cmd *cobra.Command, s schemaVersion) error {
	if s.Version == 0 {
		uses, _ := callRegistry[[]schemaVersion](cmd.Context(), &t.registryClient, http.MethodGet, fmt.Sprintf("/schemas/ids/%d/versions", s.ID), nil, nil)
		for _, use := range uses {
			if use.Subject == s.Subject {
				s.Version = use.Version
			}
		}
	}
	if t.json {
		return writeJSON(cmd.OutOrStdout(), s)
	}
	return say(cmd, fmt.Sprintf("Subject %q has the schema%s, with ID %d.", s.Subject, count(int(s.Version), " as version %d"), s.ID))
}

func (t *schemaTool) check() *cobra.Command {
	var file schemaFile
	cmd := file.command("check", "Say whether a schema is compatible with a subject, and register nothing",
		"  shadowlog schema check orders-value order.avsc\n  shadowlog schema check orders-value order.json --version 1 --json")
	cmd.Flags().Var(&t.version, "version", "compare with the version of this `number` (default: those that the level asks for)")
	t.addJSON(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		body, err := file.body(cmd, args[1])
		if err != nil {
			return err
		}
		path := fmt.Sprintf("/compatibility/subjects%s/versions%s?verbose=true&normalize=%t", segment(args[0]), count(int(t.version), "/%d"), file.normalize)
		verdict, err := callRegistry(cmd.Context(), &t.registryClient, http.MethodPost, path, body, func(v schemaVerdict) bool { return v.Compatible != nil })
		switch {
		case err != nil:
			return file.explain(err)
		case t.json:
			err = writeJSON(cmd.OutOrStdout(), verdict)
		case *verdict.Compatible:
			err = say(cmd, fmt.Sprintf("The schema is compatible with subject %q.", args[0]))
		default:
			for _, message := range verdict.Messages {
				err = errors.Join(err, say(cmd, message))
			}
		}
		if err == nil && !*verdict.Compatible {
			err = exitWith(exitUnhealthy, fmt.Errorf("the schema is not compatible with subject %q", args[0]))
		}
		return err
	}
	return cmd
}
