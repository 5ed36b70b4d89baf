package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"shadowlog/broker/transform"
	"shadowlog/internal/browse"
)

func (t *transformTool) newDeploy() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deploy NAME FILE", Short: "Run a .wasm or .js file on a topic, or replace the code of a transform", Args: cobra.ExactArgs(2),
		Example: "  shadowlog transform deploy mask mask.js --input people --inline\n" +
			"  shadowlog transform deploy clean clean.wasm --input raw --output clean --dead-letter rejects --from '2h ago'",
	}
	var spec transform.Spec
	var program programFlags
	f := cmd.Flags()
	f.StringVar(&spec.Input, "input", "", "the `topic` whose records it is given")
	f.BoolVar(&spec.Inline, "inline", false, "change or reject each record before it is written to the input")
	f.StringSliceVar(&spec.Outputs, "output", nil, "the `topics` that it may write to; the first is the default")
	f.StringVar(&spec.DeadLetter, "dead-letter", "", "the `topic` for records that fail; without one, such a record stops its partition")
	f.BoolVar(&spec.ByKey, "by-key", false, "choose a result's partition by its key, and not by its input's partition")
	f.StringVar(&spec.From, "from", "", "the `position` where a new transform starts, by default the start: "+browse.PositionForms)
	f.BoolVar(&spec.Restart, "restart", false, "start again at --from, and not where the transform is")
	program.add(f)
	t.guard.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := args[0]
		p, err := program.read(args[1])
		if err != nil {
			return err
		}
		spec.Language, spec.Code, spec.Env = p.Language, p.Code, p.Env
		spec.Limits = transform.Limits{Time: p.Limits.Time.Milliseconds(), Memory: p.Limits.Memory, Output: p.Limits.Output}
		if err := checkDeployment(name, &spec); err != nil {
			return misuse(err.Error())
		}
		if spec.Restart || t.dryRun {
			deed := "deploy " + name + " " + flow(&spec)
			if spec.Restart {
				deed += ", forget how far it is, and write again what it has written since --from"
			}
			if ok, err := t.allows(cmd, deed); !ok {
				return err
			}
		}
		body, err := json.Marshal(spec)
		if err != nil {
			return err
		}
		return t.change(cmd, http.MethodPut, transformPath(name), body, func(c transform.Change) []string { return deployed(name, &spec, c) })
	}
	return cmd
}

// checkDeployment also puts --from in a form that means the same in the node's time zone.
func checkDeployment(name string, spec *transform.Spec) error {
	switch {
	case spec.Input == "":
		return misuse("give --input, the topic whose records the transform is given")
	case !spec.Inline && len(spec.Outputs) == 0:
		return misuse("give --output for a derived topic, or --inline to change records on their way into the input")
	case spec.From != "":
		from, err := browse.ParsePosition(spec.From, time.Now())
		if err != nil {
			return fmt.Errorf("--from: %w", err)
		}
		spec.From = from.String()
	}
	return spec.Check(name)
}

func flow(spec *transform.Spec) string {
	if spec.Inline {
		return "inline on " + spec.Input
	}
	return "from " + spec.Input + " to " + strings.Join(spec.Outputs, ", ")
}

func deployed(name string, spec *transform.Spec, c transform.Change) (lines []string) {
	for _, topic := range c.Created {
		lines = append(lines, "Created the topic "+topic+".")
	}
	switch lines = append(lines, "Deployed "+name+" "+flow(spec)+"."); {
	case c.Transform.State == transform.Paused:
		return append(lines, "It is still paused.")
	case spec.Inline && !c.Replaced:
		return append(lines, "Records that the topic has already stay as they are.")
	case spec.Inline:
		return lines
	case c.Continued && spec.From != "":
		return append(lines, "It goes on from where it was: --from counts only with --restart.")
	case c.Continued:
		return append(lines, "It goes on from where it was.")
	}
	return append(lines, "Read its results with isolation.level=read_committed to get each exactly once.")
}
