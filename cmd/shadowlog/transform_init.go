package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"shadowlog/sdk"
)

const (
	buildGoTransform = "GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o transform.wasm"
	// Go 1.24 is the first that can export a function from a module.
	projectModule = "module transform\n\ngo 1.24\n\nrequire shadowlog v0.0.0\n\n// The SDK is a copy, so that this builds offline.\n" +
		"replace shadowlog => ./shadowlog\n"
	sdkModule = "module shadowlog\n\ngo 1.24\n"
)

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

func newTransformInit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init DIR", Short: "Write a first transform into a directory", Args: oneName("directory"),
		Example: "  shadowlog transform init shout\n  shadowlog transform init shout --language go",
	}
	cmd.Long = cmd.Short + ".\n\nIt overwrites nothing. A project in Go gets a copy of the SDK, and builds offline with Go 1.24 or later."
	language := cmd.Flags().String("language", "js", "the `name` of the language: js or go")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		files, dir := map[string][]byte{}, filepath.Clean(args[0])
		var steps []string
		switch strings.ToLower(*language) {
		case "js", "javascript":
			err, steps = addSource(files, "starter/js", "."), []string{"echo hello | shadowlog transform test transform.js"}
		case "go":
			files["go.mod"], files["shadowlog/go.mod"] = []byte(projectModule), []byte(sdkModule)
			err = cmp.Or(addSource(files, "starter/go", "."), addSource(files, "transform", "shadowlog/sdk/transform"))
			steps = []string{buildGoTransform, "echo hello | shadowlog transform test transform.wasm"}
		default:
			return misuse(fmt.Sprintf("--language must be js or go, not %.40q", *language))
		}
		if err != nil {
			return err
		} else if err := writeProject(dir, files); err != nil {
			return err
		}
		if !plainPath.MatchString(dir) {
			dir = "'" + strings.ReplaceAll(printable(dir), "'", `'\''`) + "'"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Next:\n\n  cd %s\n  %s\n  shadowlog transform deploy --help\n",
			several(int64(len(files)), "file"), dir, strings.Join(steps, "\n  "))
		return err
	}
	return cmd
}

func addSource(files map[string][]byte, from, to string) error {
	entries, err := sdk.Source.ReadDir(from)
	for _, e := range entries {
		if files[path.Join(to, e.Name())], err = sdk.Source.ReadFile(path.Join(from, e.Name())); err != nil {
			break
		}
	}
	return err
}

// writeProject looks first, so as not to leave half a project among another's files.
func writeProject(dir string, files map[string][]byte) error {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists, so nothing was written: give another directory", filepath.Join(dir, name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot write %s: %w", filepath.Join(dir, name), errors.Unwrap(err))
		}
	}
	for _, name := range names {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777); err != nil {
			return err
		}
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		_, err = file.Write(files[name])
		if err = cmp.Or(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
