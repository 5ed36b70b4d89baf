package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"shadowlog/internal/human"
)

const (
	configFlag     = "config"
	variablePrefix = "SHADOWLOG_"
	maxConfigSize  = 1 << 20
)

// loadSettings sets the flags that the command line left alone: from variables, and then from the config file.
// It returns warnings about variables that look like mistakes.
func loadSettings(flags *pflag.FlagSet, environ []string) (warnings []string, _ error) {
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		suffix, ours := strings.CutPrefix(name, variablePrefix)
		if !ours || value == "" {
			continue
		}
		key := strings.ReplaceAll(strings.ToLower(suffix), "_", "-")
		// An unknown one cannot be an error: Kubernetes sets SHADOWLOG_PORT and more for a service of that name.
		if flag := lookup(flags, key); flag != nil {
			if err := set(flag, value); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		} else if near := nearest(flags, key); near != "" && !slices.Contains(connectionFlags, key) {
			warnings = append(warnings, fmt.Sprintf("ignoring %s: did you mean %s%s?", name, variablePrefix, strings.ToUpper(strings.ReplaceAll(near, "-", "_"))))
		}
	}
	path := flags.Lookup(configFlag).Value.String()
	if path == "" {
		return warnings, nil
	}
	if err := loadFile(flags, path); err != nil {
		return nil, fmt.Errorf("config file %s: %w", path, err)
	}
	return warnings, nil
}

func lookup(flags *pflag.FlagSet, key string) *pflag.Flag {
	if key == "help" {
		return nil
	}
	return flags.Lookup(key)
}

func nearest(flags *pflag.FlagSet, key string) string { return human.Nearest(key, flagNames(flags)) }

// examples help where the flag library's own error is only a parser's complaint.
var examples = map[string]string{"bool": "true or false", "int": "a whole number", "int32": "a whole number"}

// set gives a flag a value, unless it has one from a source that wins.
func set(flag *pflag.Flag, value string) error {
	if flag.Changed {
		return nil
	}
	flag.Changed = true
	if err := flag.Value.Set(strings.TrimSpace(value)); err != nil {
		if example := examples[flag.Value.Type()]; example != "" {
			err = errors.New("write " + example)
		}
		return fmt.Errorf("%q is not a valid %s: %w", value, flag.Name, err)
	}
	return nil
}

func loadFile(flags *pflag.FlagSet, path string) error {
	pairs, err := readPairs(path, "--config")
	if err != nil {
		return err
	}
	return setPairs(flags, pairs, "the keys are the flags in 'shadowlog start --help'")
}

// setPairs takes what to say of a key that is nothing like a flag.
func setPairs(flags *pflag.FlagSet, pairs []*yaml.Node, advice string) (err error) {
	seen := map[string]int{}
	for i := 0; i < len(pairs); i += 2 {
		key, line := pairs[i].Value, pairs[i].Line
		flag := lookup(flags, key)
		switch {
		case key == configFlag || flag == nil && nearest(flags, key) == "":
			err = fmt.Errorf("key %q is unknown: %s", key, advice)
		case flag == nil:
			err = fmt.Errorf("key %q is unknown: did you mean %q?", key, nearest(flags, key))
		case seen[key] != 0:
			err = fmt.Errorf("key %q is also on line %d: keep one", key, seen[key])
		default:
			seen[key], err = line, setFromNode(flag, pairs[i+1])
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	return nil
}

// readPairs returns the file's keys and values, alternating.
func readPairs(path, namedBy string) ([]*yaml.Node, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: check %s", errors.Unwrap(err), namedBy)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxConfigSize+1))
	if err != nil || len(text) > maxConfigSize {
		return nil, fmt.Errorf("it is not a readable file of at most %d bytes: check %s", maxConfigSize, namedBy)
	}
	var pairs []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return pairs, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w: write one 'key: value' a line, in UTF-8", err)
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && (root.Kind != yaml.ScalarNode || root.Tag != "!!null") {
			return nil, fmt.Errorf("line %d: write one 'key: value' a line", root.Line)
		}
		pairs = append(pairs, root.Content...)
	}
}

func setFromNode(flag *pflag.Flag, node *yaml.Node) error {
	_, isList := flag.Value.(pflag.SliceValue)
	isList = isList || flag.Value.Type() == addressesType || flag.Value.Type() == principalsType
	var value string
	var items []string
	var on bool
	switch {
	case node.Tag == "!!null":
		return fmt.Errorf("%s has no value: give one, or remove the line", flag.Name)
	case flag.Value.Type() == "bool" && node.Decode(&on) == nil: // YAML also has yes and no
		value = fmt.Sprint(on)
	case flag.Value.Type() == principalsType && node.Decode(&items) == nil:
		value = strings.Join(items, ";")
	case isList && node.Decode(&items) == nil:
		value = strings.Join(items, ",")
	case isList && node.Decode(&value) != nil:
		return fmt.Errorf("%s takes a single value or a list of them, and no keys of its own", flag.Name)
	case node.Decode(&value) != nil:
		return fmt.Errorf("%s takes a single value", flag.Name)
	}
	return set(flag, value)
}

// addresses is a list with commas between its items, which the file may also give as a YAML list. Unlike the flag
// library's lists, a later flag replaces an earlier one.
type addresses string

const addressesType = "addresses"

func (a *addresses) Set(list string) error { *a = addresses(list); return nil }
func (a *addresses) String() string        { return string(*a) }
func (*addresses) Type() string            { return addressesType }

// principals is like addresses, with semicolons, since a certificate's subject has commas.
type principals string

const principalsType = "principals"

func (p *principals) Set(list string) error { *p = principals(list); return nil }
func (p *principals) String() string        { return string(*p) }
func (*principals) Type() string            { return principalsType }
