package main

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"shadowlog/broker/admin"
)

// sourceCommands go to the HTTP listener, since Kafka's protocol has nothing for them.
func sourceCommands() []*cobra.Command {
	c := &adminClient{}
	var g guard
	unfollow := &cobra.Command{
		Use: "unfollow NAME", Short: "Stop serving a topic that 'topic follow' added", Example: "  shadowlog topic unfollow orders-eu", Args: oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if ok, err := g.allows(cmd, fmt.Sprintf("stop serving %q, and delete the groups' offsets for it", args[0])); !ok {
				return err
			}
			if err := operate(cmd, c, http.MethodDelete, "/v1/follows/"+url.PathEscape(args[0]), struct{}{}); err != nil {
				return err
			}
			return say(cmd, fmt.Sprintf("No longer following %q.", args[0]))
		},
	}
	g.addFlags(unfollow)
	commands := []*cobra.Command{
		sourceCommand(c, "follow", "Serve one topic of another cluster, read-only", "/v1/follows", "Following %q as %q.\n",
			"  shadowlog topic follow orders --from s3://eu-bucket/prod --as orders-eu"),
		unfollow,
		sourceCommand(c, "restore", "Copy a topic out of another bucket, as a writable topic of this cluster", "/v1/topics/restore", "Restored %q as %q.\n",
			"  shadowlog topic restore orders --from gs://backups/prod --as orders-restored"),
	}
	for _, cmd := range commands {
		c.addFlags(cmd.PersistentFlags())
	}
	return commands
}

func oneTopic(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" || args[0] == "." || args[0] == ".." {
		return fmt.Errorf("give one topic's name: see '%s --help'", cmd.CommandPath())
	}
	return nil
}

// sourceCommand is an operation on a topic of another bucket, which the nodes read with their own credentials.
func sourceCommand(c *adminClient, name, short, path, done, example string) *cobra.Command {
	var source admin.TopicSource
	cmd := &cobra.Command{Use: name + " NAME --from URL", Short: short, Example: example, Args: oneTopic}
	cmd.Flags().StringVar(&source.From, "from", "", "the other bucket's `URL`, as the nodes reach it")
	cmd.Flags().StringVar(&source.As, "as", "", "the topic's `name` here (default: the same)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if source.Topic = args[0]; source.From == "" {
			return misuse("give --from, the URL of the bucket that has the topic")
		}
		err := operate(cmd, c, http.MethodPost, path, source)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), done, source.Topic, source.Name())
		}
		return err
	}
	return cmd
}
