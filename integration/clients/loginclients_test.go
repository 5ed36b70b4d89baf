//go:build integration

package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// loginClient returns its errors, since some are wanted.
type loginClient interface {
	produce(t *testing.T, as login, topic string, lines []string) error
	// consume reads from the start in a group, commits and leaves.
	consume(t *testing.T, as login, topic, group string, count int) ([]record, error)
}

// loginKcat is the kcat on PATH, except for tokens: Debian builds librdkafka without OIDC, and conda-forge with it.
type loginKcat struct{}

func librdkafkaSettings(as login) map[string]string {
	settings := map[string]string{"security.protocol": "SASL_SSL", "ssl.ca.location": as.ca.Path}
	switch as.way {
	case auth.MutualTLS:
		settings["security.protocol"], settings["ssl.certificate.location"], settings["ssl.key.location"] = "SSL", as.cert.Path, as.cert.KeyPath
	case auth.OAuthBearer:
		maps.Copy(settings, map[string]string{
			"sasl.mechanism": as.way, "sasl.oauthbearer.method": "oidc", "sasl.oauthbearer.token.endpoint.url": as.tokenURL(),
			"sasl.oauthbearer.client.id": as.user, "sasl.oauthbearer.client.secret": as.password,
		})
	default:
		settings["sasl.mechanism"], settings["sasl.username"], settings["sasl.password"] = as.way, as.user, as.password
	}
	return settings
}

func (loginKcat) run(t *testing.T, as login, args ...string) (string, error) {
	program := "kcat"
	if as.way == auth.OAuthBearer {
		program = harness.Path(t, ".tools", "kafkacat", "bin", "kcat")
	}
	// libcurl would ask a developer's proxy for the token.
	command := []string{"no_proxy=*", program, "-F", os.DevNull, "-b", as.broker}
	for name, value := range librdkafkaSettings(as) {
		command = append(command, "-X", name+"="+value)
	}
	process, err := harness.Spawn("env", append(command, args...)...)
	must(t, err)
	const notFound = 127
	code, err := process.Wait()
	if code == notFound || err != nil {
		t.Fatalf("%s exited with code %d, error %v; scripts/install-tools.sh installs it:\n%s", program, code, err, process.Stderr())
	} else if code != 0 {
		return "", errors.New(process.Stderr())
	}
	return process.Stdout(), nil
}

func (k loginKcat) produce(t *testing.T, as login, topic string, lines []string) error {
	_, err := k.run(t, as, "-P", "-t", topic, "-K:", "-l", probe.File(t, lines...))
	return err
}

func (k loginKcat) consume(t *testing.T, as login, topic, group string, count int) ([]record, error) {
	listing, err := k.run(t, as, "-G", group, "-X", "auto.offset.reset=earliest", "-c", strconv.Itoa(count), "-f", `%p %o %k:%s\n`, topic)
	return parse(t, listing), err
}

// loginJava hands jobs to one JVM. See integration/java/Secure.java.
type loginJava struct{ listener *net.TCPListener }

type javaJob struct {
	Command  string            `json:"command"`
	Settings map[string]string `json:"settings"`
	Topic    string            `json:"topic"`
	Lines    []string          `json:"lines"`
	Metric   string            `json:"metric"`
	Count    int               `json:"count"`
}

// startJava takes the issuers that its clients may ask for tokens.
func startJava(t *testing.T, issuers ...*authtest.Issuer) loginJava {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var urls []string
	for _, issuer := range issuers {
		urls = append(urls, login{issuer: issuer}.tokenURL())
	}
	program := apache.Compile(t, "Secure")
	program.Flags = []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + strings.Join(urls, ",")}
	program.Start(t, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	return loginJava{listener}
}

func javaSettings(t *testing.T, as login) map[string]string {
	const security = "org.apache.kafka.common.security."
	settings := map[string]string{
		"bootstrap.servers": as.broker, "enable.metrics.push": "false",
		"security.protocol": "SASL_SSL", "sasl.mechanism": as.way, "ssl.truststore.type": "PEM", "ssl.truststore.location": as.ca.Path,
	}
	password := fmt.Sprintf(" required username=%q password=%q;", as.user, as.password)
	switch as.way {
	case auth.MutualTLS:
		key, keyErr := os.ReadFile(as.cert.KeyPath)
		cert, certErr := os.ReadFile(as.cert.Path)
		must(t, keyErr, certErr)
		delete(settings, "sasl.mechanism")
		settings["security.protocol"], settings["ssl.keystore.type"], settings["ssl.keystore.location"] = "SSL", "PEM", probe.File(t, string(key), string(cert))
	case auth.OAuthBearer:
		maps.Copy(settings, map[string]string{
			"sasl.jaas.config":                                  security + "oauthbearer.OAuthBearerLoginModule required;",
			"sasl.login.callback.handler.class":                 security + "oauthbearer.OAuthBearerLoginCallbackHandler",
			"sasl.oauthbearer.token.endpoint.url":               as.tokenURL(),
			"sasl.oauthbearer.client.credentials.client.id":     as.user,
			"sasl.oauthbearer.client.credentials.client.secret": as.password,
		})
	case auth.Plain:
		settings["sasl.jaas.config"] = security + "plain.PlainLoginModule" + password
	default:
		settings["sasl.jaas.config"] = security + "scram.ScramLoginModule" + password
	}
	return settings
}

func (j loginJava) do(t *testing.T, job javaJob) (string, error) {
	deadline := time.Now().Add(probe.Patience)
	must(t, j.listener.SetDeadline(deadline))
	conn, err := j.listener.Accept()
	must(t, err)
	defer func() { _ = conn.Close() }()
	var answer struct{ Output, Error string }
	must(t, conn.SetDeadline(deadline), json.NewEncoder(conn).Encode(job), json.NewDecoder(conn).Decode(&answer))
	if answer.Error != "" {
		return "", errors.New(answer.Error)
	}
	return answer.Output, nil
}

func (j loginJava) produce(t *testing.T, as login, topic string, lines []string) error {
	_, err := j.do(t, javaJob{Command: "produce", Settings: javaSettings(t, as), Topic: topic, Lines: lines})
	return err
}

// produceUntil repeats the lines until one of the producer's metrics reaches a value. It returns how many it sent.
func (j loginJava) produceUntil(t *testing.T, as login, topic string, lines []string, metric string, value int) int {
	output, err := j.do(t, javaJob{Command: "produce", Settings: javaSettings(t, as), Topic: topic, Lines: lines, Metric: metric, Count: value})
	must(t, err)
	sent, err := strconv.Atoi(output)
	must(t, err)
	return sent
}

func (j loginJava) consume(t *testing.T, as login, topic, group string, count int) ([]record, error) {
	settings := javaSettings(t, as)
	settings["group.id"], settings["auto.offset.reset"] = group, "earliest"
	listing, err := j.do(t, javaJob{Command: "consume", Settings: settings, Topic: topic, Count: count})
	return parse(t, listing), err
}

type loginFranz struct{}

func franzMechanism(as login) sasl.Mechanism {
	switch user := (scram.Auth{User: as.user, Pass: as.password}); as.way {
	case auth.Scram256:
		return user.AsSha256Mechanism()
	case auth.Scram512:
		return user.AsSha512Mechanism()
	case auth.OAuthBearer:
		// franz-go leaves it to its user to get a token.
		return oauth.Auth{Token: as.issuer.Token(as.user)}.AsMechanism()
	}
	return plain.Auth{User: as.user, Pass: as.password}.AsMechanism()
}

func (loginFranz) open(t *testing.T, as login, options ...kgo.Opt) *probe.Probe {
	if as.way == auth.MutualTLS {
		return probe.New(t, []string{as.broker}, append(options, kgo.DialTLSConfig(as.ca.Client(as.cert)))...)
	}
	return probe.New(t, []string{as.broker}, append(options, kgo.DialTLSConfig(as.ca.Client()), kgo.SASL(franzMechanism(as)))...)
}

func franzRecords(topic string, lines []string) (records []*kgo.Record) {
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)})
	}
	return records
}

func (f loginFranz) produce(t *testing.T, as login, topic string, lines []string) error {
	ctx, cancel := context.WithTimeout(t.Context(), probe.Patience)
	defer cancel()
	producer := f.open(t, as)
	// A produce would keep retrying a refused login.
	if err := producer.Ping(ctx); err != nil {
		return err
	}
	return producer.ProduceSync(ctx, franzRecords(topic, lines)...).FirstErr()
}

func (f loginFranz) consume(t *testing.T, as login, topic, group string, count int) (records []record, _ error) {
	ctx, cancel := context.WithTimeout(t.Context(), probe.Patience)
	defer cancel()
	member := f.open(t, as, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	defer member.Close()
	for len(records) < count {
		fetches := member.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for r := range fetches.RecordsAll() {
			records = append(records, record{r.Partition, r.Offset, string(r.Key) + ":" + string(r.Value)})
		}
	}
	return records, member.CommitUncommittedOffsets(ctx)
}
