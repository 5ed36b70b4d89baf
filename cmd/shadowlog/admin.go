package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"shadowlog/broker"
	"shadowlog/broker/admin"
)

const (
	adminVariable = variablePrefix + "ADMIN"
	adminTimeout  = 20 * time.Second
	maxAdminReply = 256 << 20
)

// adminClient talks to any one node's HTTP listener.
type adminClient struct{ address string }

// newGroup returns a command that only has others below it.
func newGroup(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

// group is newGroup for commands that talk to a node.
func (c *adminClient) group(name, short string) *cobra.Command {
	cmd := newGroup(name, short)
	cmd.PersistentFlags().StringVar(&c.address, "admin", cmp.Or(os.Getenv(adminVariable), broker.DefaultConfig().HTTPListen),
		"any node's --http-listen `address`, or "+adminVariable)
	return cmd
}

// send gives read the body of a reply of 200. If that reports false, the reply was not a node's.
func (c *adminClient) send(ctx context.Context, method, path string, body []byte, read func(*json.Decoder) bool) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+strings.TrimSuffix(strings.TrimPrefix(c.address, "http://"), "/")+path, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("--admin %q is not an address: write host:port", c.address)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("cannot reach a node at %s (%w): give --admin the --http-listen address of one that is up", c.address, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	reply, failure := json.NewDecoder(io.LimitReader(resp.Body, maxAdminReply)), admin.Failure{}
	switch {
	case resp.StatusCode == http.StatusOK && read(reply):
		return nil
	case reply.Decode(&failure) == nil && failure.Error != "":
		return errors.New(printable(failure.Error))
	}
	return fmt.Errorf("%s is not a node's HTTP listener (it answered %s): check --admin", c.address, resp.Status)
}

// ask makes a short request. Sound tells a node's reply from any other JSON.
func ask[T admin.Nodes | admin.Replica | admin.Offsets](ctx context.Context, c *adminClient, method, path string, sound func(T) bool) (reply T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	err := c.send(ctx, method, path, nil, func(body *json.Decoder) bool { return body.Decode(&reply) == nil && sound(reply) })
	return reply, err
}

// operate starts an operation, and shows how it goes until it ends.
func operate[T admin.TopicSource | admin.Promote | struct{}](cmd *cobra.Command, c *adminClient, method, path string, request T) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	bar := newProgress(cmd.ErrOrStderr())
	defer bar.close()
	var line admin.Progress
	err = c.send(cmd.Context(), method, path, body, func(lines *json.Decoder) (heard bool) {
		for ; !line.Finished && line.Error == ""; heard = true {
			if line = (admin.Progress{}); lines.Decode(&line) != nil {
				break
			}
			if line.Message != "" {
				bar.close()
				_, _ = fmt.Fprintln(cmd.OutOrStdout(), printable(line.Message))
			} else if line.Total > 0 {
				bar.set(line.Done, line.Total)
			}
		}
		return heard
	})
	if err == nil && !line.Finished {
		return errors.New(printable(cmp.Or(line.Error, "the node stopped answering, so this may or may not have finished")))
	}
	return err
}
