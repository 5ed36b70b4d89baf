package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker"
	"shadowlog/broker/auth"
)

// kafkaClient talks to any one node's Kafka listener.
type kafkaClient struct {
	brokers, mechanism string
	credentials
}

// group is newGroup for commands that speak Kafka's protocol.
func (c *kafkaClient) group(name, short string) *cobra.Command {
	cmd := newGroup(name, short)
	textFlag(cmd.PersistentFlags(), &c.brokers, "brokers", broker.DefaultConfig().Listen, "Kafka `addresses` of some nodes, with commas between them")
	textFlag(cmd.PersistentFlags(), &c.mechanism, "mechanism", "", "`name` of the SASL mechanism for --user, if not the best SCRAM that the node has")
	c.addFlags(cmd.PersistentFlags())
	return cmd
}

func (c *kafkaClient) mechanisms() ([]sasl.Mechanism, error) {
	user := scram.Auth{User: c.user, Pass: c.password}
	switch name := strings.ToUpper(c.mechanism); {
	case c.token != "":
		return []sasl.Mechanism{oauth.Auth{Token: c.token}.AsMechanism()}, nil
	case c.user == "":
		return nil, nil
	case name == "", name == auth.Scram512:
		return []sasl.Mechanism{user.AsSha512Mechanism()}, nil
	case name == auth.Scram256:
		return []sasl.Mechanism{user.AsSha256Mechanism()}, nil
	case name == auth.Plain:
		return []sasl.Mechanism{plain.Auth{User: c.user, Pass: c.password}.AsMechanism()}, nil
	}
	return nil, errors.New("--mechanism must be scram-sha-512, scram-sha-256 or plain")
}

// request asks the first of the brokers that answers. Any node takes an admin request.
func request[R kmsg.Response](ctx context.Context, c *kafkaClient, req kmsg.Request) (typed R, _ error) {
	if err := c.load(); err != nil {
		return typed, err
	}
	mechanisms, err := c.mechanisms()
	if err != nil {
		return typed, err
	}
	// An empty address would be port 9092 of this machine, which the user has not named.
	seeds := strings.FieldsFunc(c.brokers, func(r rune) bool { return r == ',' || r == ' ' })
	if len(seeds) == 0 {
		return typed, errors.New("--brokers is empty: write host:port")
	} else if strings.Contains(c.brokers, "@") {
		return typed, errors.New("--brokers holds a user or password: give --user and --password-file instead")
	}
	opts := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID("shadowlog"), kgo.SASL(mechanisms...)}
	if c.config != nil {
		opts = append(opts, kgo.DialTLSConfig(c.config))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return typed, fmt.Errorf("--brokers is wrong: %w", err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	for _, seed := range client.SeedBrokers() {
		var resp kmsg.Response
		if resp, err = seed.Request(ctx, req); err == nil {
			return resp.(R), nil
		} else if errors.Is(err, kerr.UnsupportedSaslMechanism) && c.user != "" && c.mechanism == "" {
			// franz-go would offer a second mechanism on the same connection, which the node has closed.
			c.mechanism = auth.Scram256
			return request[R](ctx, c, req)
		} else if errors.Is(err, kerr.SaslAuthenticationFailed) {
			break
		}
	}
	return typed, c.advise(err)
}

func (c *kafkaClient) advise(err error) error {
	switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); {
	case untrusted:
		return fmt.Errorf("cannot trust the node at %s (%w): check --ca", c.brokers, err)
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("cannot log in: %s", printable(err.Error()))
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return errors.New("the node does not take this way to log in: hold --mechanism, --user and --token-file to its --auth")
	}
	return fmt.Errorf("no answer from %s (%w): check --brokers, and whether the node needs --tls, --user or --cert", c.brokers, err)
}

// refusal returns nil for a code of 0.
func refusal(code int16, message *string) error {
	if code != 0 && message != nil && *message != "" {
		return errors.New(printable(*message))
	}
	return kerr.ErrorForCode(code)
}
