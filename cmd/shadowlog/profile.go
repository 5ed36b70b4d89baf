package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"shadowlog/internal/human"
)

const (
	profileFlag      = "profile"
	profilesVariable = variablePrefix + "PROFILES"
	defaultProfile   = "default"
)

var (
	// connectionFlags say where a cluster is and who asks. Each is also a variable, and a key in a profile.
	connectionFlags = append([]string{"brokers", "admin", "mechanism", "user", "tls"}, pathFlags...)
	pathFlags       = []string{"password-file", "token-file", "ca", "cert", "key"}
)

// profilesPath is the same on every system, so that one page of advice fits all.
func profilesPath() string {
	home, _ := os.UserHomeDir() // without one there is no such file
	return cmp.Or(os.Getenv(profilesVariable), filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "shadowlog", "profiles.yaml"))
}

// fillConnection sets the flags that the command line has left alone: from variables, and then from a profile. A profile
// that a flag names goes without variables, so that one cluster's address is never mixed with another's credentials.
func fillConnection(flags *pflag.FlagSet) error {
	chosen := flags.Lookup(profileFlag)
	if chosen == nil {
		return nil
	}
	for _, name := range connectionFlags {
		if flag, value := flags.Lookup(name), os.Getenv(variableOf(name)); flag != nil && value != "" && !chosen.Changed {
			if err := set(flag, value); err != nil {
				return fmt.Errorf("%s: %w", variableOf(name), err)
			}
		}
	}
	name, path := cmp.Or(chosen.Value.String(), os.Getenv(variableOf(profileFlag))), profilesPath()
	if chosen.Changed && chosen.Value.String() == "" {
		return errors.New("--profile is empty: give it a name, or leave it out")
	}
	address := addressFlag(flags)
	if name == "" && address.Changed {
		return nil // the default profile's credentials are for its own cluster
	}
	used, err := useProfile(flags, path, name)
	if err == nil && used && !address.Changed {
		// The usual address may well be another cluster's.
		err = fmt.Errorf("profile %q has no key %q, which this command needs", cmp.Or(name, defaultProfile), address.Name)
	}
	if err != nil {
		return fmt.Errorf("profiles in %s: %w", path, err)
	}
	return nil
}

// addressFlag takes the flags of a command that talks to a node.
func addressFlag(flags *pflag.FlagSet) *pflag.Flag {
	return cmp.Or(flags.Lookup("brokers"), flags.Lookup("admin"))
}

func readProfiles(path string) (names []string, bodies []*yaml.Node, _ error) {
	pairs, err := readPairs(path, profilesVariable)
	for pair := range slices.Chunk(pairs, 2) {
		if name := pair[0]; slices.Contains(names, name.Value) {
			return nil, nil, fmt.Errorf("line %d: profile %q is there twice: keep one", name.Line, name.Value)
		} else if pair[1].Kind != yaml.MappingNode {
			return nil, nil, fmt.Errorf("line %d: write a profile's name, and its keys indented below it", name.Line)
		}
		names, bodies = append(names, pair[0].Value), append(bodies, pair[1])
	}
	return names, bodies, err
}

// useProfile takes no name for the default one, which need not exist.
func useProfile(flags *pflag.FlagSet, path, name string) (used bool, _ error) {
	names, bodies, err := readProfiles(path)
	i := slices.Index(names, cmp.Or(name, defaultProfile))
	switch {
	case name == "" && i < 0 && (err == nil || errors.Is(err, fs.ErrNotExist) && os.Getenv(profilesVariable) == ""):
		return false, nil
	case err != nil:
		return false, err
	case i < 0:
		return false, fmt.Errorf("there is no profile %q%s", name, human.Hint(name, names, fmt.Sprintf("it has %q", names)))
	}
	// A profile may have keys that this command has no use for.
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, key := range connectionFlags {
		if flag := flags.Lookup(key); flag != nil {
			all.AddFlag(flag)
		} else {
			all.Var(new(addresses), key, "")
		}
	}
	unset := slices.DeleteFunc(slices.Clone(pathFlags), all.Changed)
	if err := setPairs(all, bodies[i].Content, "choose from "+strings.Join(connectionFlags, ", ")); err != nil {
		return false, err
	}
	for _, key := range unset {
		if flag := all.Lookup(key); flag.Changed {
			err = cmp.Or(err, flag.Value.Set(besideFile(path, flag.Value.String())))
		}
	}
	return true, err
}

// besideFile resolves a path that a file names.
func besideFile(file, path string) string {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		home, _ := os.UserHomeDir()
		return filepath.Join(home, rest)
	} else if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(file), path)
}
