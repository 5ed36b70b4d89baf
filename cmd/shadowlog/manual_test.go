package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"shadowlog/internal/golden"
	"shadowlog/internal/tune"
)

func TestMain(m *testing.M) {
	// No test may wait at a developer's terminal, or use that one's profiles.
	canPrompt = func() bool { return false }
	if err := os.Setenv(profilesVariable, os.DevNull); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	flagInText    = regexp.MustCompile(`--[a-z][a-z-]*|\w+://\S*\w`)
	defaultInText = regexp.MustCompile(` \(default: (.*)\)$`)
)

func flagTable(flags *pflag.FlagSet, wanted func(*pflag.Flag) bool) (text string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if !wanted(f) {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name, usual := strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value)), "`"+f.DefValue+"`"
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if usage = flagInText.ReplaceAllString(usage, "`$0`"); defaultInText.MatchString(usage) {
			usual, usage = defaultInText.FindStringSubmatch(usage)[1], defaultInText.ReplaceAllString(usage, "")
		} else if slices.Contains([]string{"", "[]", "false"}, f.DefValue) {
			usual = ""
		}
		text += fmt.Sprintf("| `%s` | %s | %s |\n", name, usual, strings.ToUpper(usage[:1])+usage[1:])
	})
	if text == "" {
		return ""
	}
	return "| Flag | Default | Meaning |\n|---|---|---|\n" + text
}

func leaves(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if !sub.HasSubCommands() {
			all = append(all, sub)
		} else if sub.Name() != "completion" {
			all = append(all, leaves(sub)...)
		}
	}
	return all
}

func TestReferenceOfSettingsAndCommandsIsCurrent(t *testing.T) {
	forgetVariables(t)
	golden.Section(t, "../../docs/settings.md", "settings", flagTable(newStart().Flags(), func(*pflag.Flag) bool { return true }))
	root, text := newRoot(), ""
	// The page is the same on any system.
	native, _, _ := root.Find([]string{"tune"})
	root.RemoveCommand(native)
	root.AddCommand(tuneCommand(tune.At(t.TempDir()), true))
	for _, cmd := range leaves(root) {
		if cmd.Name() == "start" {
			continue
		}
		about := cmd.Long
		if about == "" {
			about = cmd.Short + "."
		}
		own := flagTable(cmd.LocalFlags(), func(f *pflag.Flag) bool { return f.Name != profileFlag && !slices.Contains(connectionFlags, f.Name) })
		text += fmt.Sprintf("\n## %s\n\n%s\n\n```sh\n%s\n```\n", strings.TrimPrefix(cmd.Parent().CommandPath()+" "+cmd.Use, "shadowlog "),
			flagInText.ReplaceAllString(about, "`$0`"), strings.ReplaceAll(cmd.Example, "\n  ", "\n")[2:])
		if own != "" {
			text += "\n" + own
		}
	}
	golden.Section(t, "../../docs/commands.md", "commands", text)
}

var shellWord = regexp.MustCompile(`'[^']*'|\S+`)

func TestEveryCommandHasExamplesThatItAccepts(t *testing.T) {
	forgetVariables(t)
	for _, leaf := range leaves(newRoot()) {
		if !strings.Contains(leaf.Example, leaf.CommandPath()) {
			t.Errorf("%s has no example", leaf.CommandPath())
		}
		for _, example := range regexp.MustCompile(`shadowlog ([^|>\n]*)`).FindAllStringSubmatch(strings.ReplaceAll(leaf.Example, "/shadowlog", "/x"), -1) {
			words := shellWord.FindAllString(example[1], -1)
			for i := range words {
				words[i] = strings.Trim(words[i], "'")
			}
			cmd, args, err := newRoot().Find(words)
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err == nil && cmd.PreRunE != nil {
				err = cmd.PreRunE(cmd, cmd.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", example[0], err)
			}
		}
	}
}

func TestKubernetesExampleGivesANodeSettingsThatItKnows(t *testing.T) {
	file, err := os.Open("../../deploy/kubernetes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var set struct {
		Kind string
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Env []struct{ Name, Value string }
					}
				}
			}
		}
	}
	for decoder := yaml.NewDecoder(file); set.Kind != "StatefulSet"; {
		if err := decoder.Decode(&set); err != nil {
			t.Fatal(err)
		}
	}
	values, environ := map[string]string{"POD": "shadowlog-1", "NAMESPACE": "streams", "SHADOWLOG_NODE_ID": "1"}, []string{}
	for _, v := range set.Spec.Template.Spec.Containers[0].Env {
		if v.Value != "" {
			values[v.Name] = os.Expand(strings.NewReplacer("(", "{", ")", "}").Replace(v.Value), func(name string) string { return values[name] })
		}
		environ = append(environ, v.Name+"="+values[v.Name])
		if key, ours := strings.CutPrefix(v.Name, variablePrefix); ours && newStart().Flag(strings.ReplaceAll(strings.ToLower(key), "_", "-")) == nil {
			t.Errorf("%s is no setting", v.Name)
		}
	}
	s, _, err := load(t, nil, environ...)
	if err != nil || s.NodeID != 1 || s.RPCAdvertise != "shadowlog-1.shadowlog-nodes.streams.svc:9093" || !slices.Contains(s.Seeds, s.RPCAdvertise) {
		t.Fatalf("node %d is at %s among %q, error %v", s.NodeID, s.RPCAdvertise, s.Seeds, err)
	}
}
