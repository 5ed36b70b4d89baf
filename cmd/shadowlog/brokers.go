package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker"
	"shadowlog/broker/auth"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/browse"
)

// kafkaClient talks to a cluster's Kafka listeners.
type kafkaClient struct {
	brokers, mechanism string
	credentials
}

func (c *kafkaClient) addFlags(f *pflag.FlagSet) {
	c.brokers = broker.DefaultConfig().Listen
	f.Var((*addresses)(&c.brokers), "brokers", "Kafka `addresses` of some nodes, with commas between them")
	f.StringVar(&c.mechanism, "mechanism", "", "`name` of the SASL mechanism for --user, if not the best SCRAM that the node has")
	c.credentials.addFlags(f)
}

// group is newGroup for commands that speak Kafka's protocol.
func (c *kafkaClient) group(name, short string) *cobra.Command {
	cmd := newGroup(name, short)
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
	return nil, misuse("--mechanism must be scram-sha-512, scram-sha-256 or plain")
}

// open sends nothing yet.
func (c *kafkaClient) open(more ...kgo.Opt) (none browse.Client, _ error) {
	if err := c.load(); err != nil {
		return none, err
	}
	mechanisms, err := c.mechanisms()
	if err != nil {
		return none, err
	}
	// An empty address would be port 9092 of this machine, which the user has not named.
	seeds := strings.FieldsFunc(c.brokers, func(r rune) bool { return r == ',' || r == ' ' })
	if len(seeds) == 0 {
		return none, misuse("--brokers is empty: write host:port")
	} else if strings.Contains(c.brokers, "@") {
		return none, misuse("--brokers holds a user or password: give --user and --password-file instead")
	}
	opts := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID("shadowlog"), kgo.SASL(mechanisms...)}
	if c.config != nil {
		opts = append(opts, kgo.DialTLSConfig(c.config))
	}
	client, err := browse.New(append(opts, more...)...)
	if err != nil {
		return none, exitWith(exitUsage, fmt.Errorf("--brokers is wrong: %w", err))
	}
	return client, nil
}

// with runs work that may need any of the nodes, once one has answered.
func (c *kafkaClient) with(ctx context.Context, work func(browse.Client) error) error {
	if _, err := request[*kmsg.MetadataResponse](ctx, c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}); err != nil {
		return err
	}
	client, err := c.open()
	if err != nil {
		return err
	}
	defer client.Close()
	err = work(client)
	if failed, is := errors.AsType[*net.OpError](err); is && failed.Op == "dial" {
		return exitWith(exitUnreachable, fmt.Errorf("%w: that node is down, or cannot be reached from here at its --advertise", err))
	}
	return err
}

// action is what a command does with a client and its arguments.
type action func(*cobra.Command, browse.Client, []string) error

// command returns one that has the connection's flags for itself.
func (c *kafkaClient) command(use, short, example string, args cobra.PositionalArgs, run action) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: example, Args: args}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return c.with(cmd.Context(), func(client browse.Client) error { return run(cmd, client, args) })
	}
	return cmd
}

// complete offers names from the cluster for a command's first argument.
func (c *kafkaClient) complete(list func(browse.Client, context.Context) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		canPrompt = func() bool { return false } // the shell has the terminal
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		if (len(args) == 0 || strings.HasSuffix(cmd.Use, "...")) && fillConnection(cmd.Flags()) == nil {
			_ = c.with(ctx, func(client browse.Client) error { names = list(client, ctx); return nil }) // then there is nothing to offer
		}
		// A shell would act on some of the characters that a group's name may have.
		return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || topicconfig.CheckName(name) != nil }),
			cobra.ShellCompDirectiveNoFileComp
	}
}

const completionTimeout = 2 * time.Second

// request asks the first of the brokers that answers. Any node takes an admin request.
func request[R kmsg.Response](ctx context.Context, c *kafkaClient, req kmsg.Request) (typed R, _ error) {
	client, err := c.open()
	if err != nil {
		return typed, err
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
		return exitWith(exitUnreachable, fmt.Errorf("cannot trust the node at %s (%w): check --ca", c.brokers, err))
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return exitWith(exitDenied, fmt.Errorf("cannot log in: %s", printable(err.Error())))
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return exitWith(exitDenied, errors.New("the node does not take this way to log in: hold --mechanism, --user and --token-file to its --auth"))
	}
	return exitWith(exitUnreachable, fmt.Errorf("no answer from %s (%w): check --brokers, and whether the node needs --tls, --user or --cert", c.brokers, err))
}

// refusal returns nil for a code of 0.
func refusal(code int16, message *string) error { return browse.Refused(code, message, "") }
