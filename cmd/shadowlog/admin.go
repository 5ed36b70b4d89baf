package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shadowlog/broker"
	"shadowlog/broker/admin"
)

const (
	adminTimeout  = 20 * time.Second
	maxAdminReply = 256 << 20
)

// adminClient talks to any one node's HTTP listener.
type adminClient struct {
	address string
	credentials
}

func (c *adminClient) addFlags(f *pflag.FlagSet) {
	f.StringVar(&c.address, "admin", broker.DefaultConfig().HTTPListen, "any node's --http-listen `address`")
	c.credentials.addFlags(f)
}

// group is newGroup for commands that talk to a node's HTTP listener.
func (c *adminClient) group(name, short string) *cobra.Command {
	cmd := newGroup(name, short)
	c.addFlags(cmd.PersistentFlags())
	return cmd
}

func (c *adminClient) newRequest(ctx context.Context, method, path string, body []byte) (*http.Request, error) {
	if err := c.load(); err != nil {
		return nil, err
	}
	base := strings.TrimSuffix(c.address, "/")
	if named := strings.Contains(base, "://"); !named && c.config != nil {
		base = "https://" + base
	} else if !named {
		base = "http://" + base
	}
	req, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	switch {
	case strings.Contains(base, "@"):
		return nil, misuse("--admin holds a user or password: give --user and --password-file instead")
	case err != nil:
		return nil, misuse(fmt.Sprintf("--admin %q is not an address: write host:port", c.address))
	case c.token != "":
		req.Header.Set("Authorization", "Bearer "+c.token)
	case c.user != "":
		req.SetBasicAuth(c.user, c.password)
	}
	req.Close = true
	return req, nil
}

// send gives read the body of a reply of 200. If that reports false, the reply was not a node's.
func (c *adminClient) send(ctx context.Context, method, path string, body []byte, read func(*json.Decoder) bool) error {
	req, err := c.newRequest(ctx, method, path, body)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.config}}).Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return exitWith(exitUnreachable, fmt.Errorf("cannot trust the node at %s (%w): check --ca", c.address, errors.Unwrap(err)))
	}
	if err != nil {
		return exitWith(exitUnreachable, fmt.Errorf("cannot reach a node at %s (%w): give --admin the --http-listen address of one that is up", c.address, errors.Unwrap(err)))
	}
	defer resp.Body.Close()
	reply, failure := json.NewDecoder(io.LimitReader(resp.Body, maxAdminReply)), httpFailure{}
	switch {
	case resp.StatusCode == http.StatusOK && read(reply):
		return nil
	case resp.StatusCode == http.StatusUnauthorized && reply.Decode(&failure) == nil:
		return exitWith(exitDenied, fmt.Errorf("%s: check --user, --token-file or --cert", failure.text()))
	case reply.Decode(&failure) == nil && failure.text() != "":
		return exitWith(cmp.Or(statusCodes[resp.StatusCode], exitFailed), errors.New(failure.text()))
	}
	return exitWith(exitUnreachable, fmt.Errorf("%s is not a node's HTTP listener (it answered %s): check --admin, and --tls", c.address, resp.Status))
}

// httpFailure is an error of a node's own API, or of Confluent's.
type httpFailure struct {
	admin.Failure
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func (r httpFailure) text() string {
	if r.Code != 0 {
		return printable(r.Message)
	}
	return printable(r.Error)
}

var statusCodes = map[int]exitCode{http.StatusForbidden: exitDenied, http.StatusNotFound: exitMissing}

// ask makes a short request. Sound tells a node's reply from any other JSON.
func ask[T admin.Reply](ctx context.Context, c *adminClient, method, path string, sound func(T) bool) (reply T, _ error) {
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
