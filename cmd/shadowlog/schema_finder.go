package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"shadowlog/broker"
	"shadowlog/internal/browse"
	"shadowlog/internal/schema"
	"shadowlog/internal/schema/formats"
)

const (
	findTimeout = 10 * time.Second
	// A registry that cannot be reached is left alone for this long, whatever the ID.
	registryRest = time.Minute
	// maxFetched is more references than a registry lets one schema have.
	maxFetched = 1000
)

// schemaFinder gets schemas for a command whose own address is --brokers.
type schemaFinder struct {
	registryClient
	// unusable says why the address may not be asked.
	unusable  error
	restUntil time.Time
	warned    bool
}

// addFlags keeps to fillConnection's rule, that one cluster's address never goes with another's credentials.
func (f *schemaFinder) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.address, "admin", broker.DefaultConfig().HTTPListen, "any node's --http-listen `address`, for schemas")
	cmd.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		flags := cmd.Flags()
		given := func(name string) bool { return flags.Changed(name) || os.Getenv(variableOf(name)) != "" }
		adminAlone := given("admin") && !given("brokers") && !given(profileFlag)
		err := cmd.Root().PersistentPreRunE(cmd, args)
		switch {
		case flags.Changed("brokers") && !flags.Changed("admin"):
			f.unusable = errors.New("give --admin the --http-listen address of a node")
		case flags.Changed("brokers") && adminAlone:
			f.unusable = errors.New("--admin is not the default profile's, so give --brokers or --profile with it")
		}
		return err
	}
}

// finder says once why records stay as they are, unless that is only because they name no registered schema.
func (f *schemaFinder) finder(cmd *cobra.Command) browse.FindSchema {
	return func(id int32) (schema.Schema, schema.Type, error) {
		parsed, format, err := f.find(cmd.Context(), id)
		if err != nil && exitCodeOf(err) != exitMissing && !f.warned {
			f.warned = true
			_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "Records that may have a schema are printed as they are: %s. With --raw none is looked up.\n", printable(err.Error()))
		}
		return parsed, format, err
	}
}

func (f *schemaFinder) find(ctx context.Context, id int32) (schema.Schema, schema.Type, error) {
	if f.unusable != nil {
		return nil, "", f.unusable
	} else if time.Now().Before(f.restUntil) {
		return nil, "", errors.New("the registry could not be reached")
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	var source *schema.Source
	root, err := f.byID(ctx, id)
	if err == nil {
		source, err = f.source(ctx, root, map[schemaReference]*schema.Source{})
	}
	if err != nil {
		if exitCodeOf(err) == exitUnreachable {
			f.restUntil = time.Now().Add(registryRest)
		}
		return nil, "", err
	}
	parsed, err := formats.Parse(root.Type, *source)
	return parsed, root.Type, err
}

// source fetches each version once. One that is being fetched is nil in the map.
func (f *schemaFinder) source(ctx context.Context, s schemaVersion, fetched map[schemaReference]*schema.Source) (*schema.Source, error) {
	source := &schema.Source{Text: s.Text}
	for _, reference := range s.References {
		key := schemaReference{Subject: reference.Subject, Version: reference.Version}
		if known, seen := fetched[key]; seen && known == nil || len(fetched) > maxFetched {
			return nil, errors.New("a schema's references form a loop, or are too many")
		} else if !seen {
			fetched[key] = nil
			inner, err := f.byVersion(ctx, key.Subject, key.Version, true)
			if err != nil {
				return nil, err
			} else if fetched[key], err = f.source(ctx, inner, fetched); err != nil {
				return nil, err
			}
		}
		source.References = append(source.References, schema.Reference{Name: reference.Name, Source: fetched[key]})
	}
	return source, nil
}
