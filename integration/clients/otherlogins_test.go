//go:build integration

package clients

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl"

	"shadowlog/broker/auth"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

func TestOtherClientsLogInWithAPassword(t *testing.T) {
	const user = "other"
	g, cases := startGuarded(t), together{t: t}
	g.admit(t, user)
	defer cases.wait()
	for _, c := range []struct {
		name, way string
		produce   func(t *testing.T, as login, topic string)
	}{
		{"sarama-v0", auth.Plain, saramaLogin(sarama.SASLHandshakeV0)},
		{"sarama-v0", auth.Scram256, saramaLogin(sarama.SASLHandshakeV0)},
		{"sarama-v1", auth.Plain, saramaLogin(sarama.SASLHandshakeV1)},
		{"sarama-v1", auth.Scram512, saramaLogin(sarama.SASLHandshakeV1)},
		{"kafka-go-writer", auth.Plain, kafkaGoWriterLogin},
		{"kafka-go-conn", auth.Plain, kafkaGoConnLogin},
		{"confluent-kafka", auth.Scram512, confluentLogin},
		{"kafka-python", auth.Scram256, kafkaPythonLogin},
		{"kafkajs", auth.Scram512, kafkaJSLogin},
	} {
		topic := user + "-" + c.name + "-" + c.way
		g.create(t, topic)
		cases.run(c.name+"/"+c.way, func(t *testing.T) {
			c.produce(t, g.login(user, c.way), topic)
			g.checkEnd(t, topic, batchLines)
		})
	}
}

// saramaScram lends sarama the SCRAM of franz-go, since it has none of its own.
type saramaScram struct {
	mechanism sasl.Mechanism
	session   sasl.Session
	done      bool
}

func (*saramaScram) Begin(_, _, _ string) error { return nil }
func (s *saramaScram) Done() bool               { return s.done }

func (s *saramaScram) Step(challenge string) (_ string, err error) {
	var message []byte
	if s.session == nil {
		s.session, message, err = s.mechanism.Authenticate(context.Background(), "")
	} else {
		s.done, message, err = s.session.Challenge([]byte(challenge))
	}
	return string(message), err
}

func saramaLogin(handshake int16) func(*testing.T, login, string) {
	return func(t *testing.T, as login, topic string) {
		config := sarama.NewConfig()
		config.Producer.Return.Successes, config.Net.TLS.Enable, config.Net.TLS.Config = true, true, as.ca.Client()
		// Sarama refuses version 0 unless it leaves ApiVersions out.
		config.ApiVersionsRequest = handshake != sarama.SASLHandshakeV0
		s := &config.Net.SASL
		s.Enable, s.Version, s.Mechanism, s.User, s.Password = true, handshake, sarama.SASLMechanism(as.way), as.user, as.password
		s.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaScram{mechanism: franzMechanism(as)} }
		producer, err := sarama.NewSyncProducer([]string{as.broker}, config)
		must(t, err)
		must(t, producer.SendMessages(saramaMessages(place{topic: topic}, lines(topic))), producer.Close())
	}
}

func kafkaGoWriterLogin(t *testing.T, as login, topic string) {
	transport := &kafka.Transport{TLS: as.ca.Client(), SASL: plain.Mechanism{Username: as.user, Password: as.password}}
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{Addr: kafka.TCP(as.broker), Topic: topic, Transport: transport, RequiredAcks: kafka.RequireAll, BatchTimeout: 10 * time.Millisecond}
	must(t, writer.WriteMessages(t.Context(), kafkaGoMessages(lines(topic))...), writer.Close())
}

func kafkaGoConnLogin(t *testing.T, as login, topic string) {
	dialer := &kafka.Dialer{TLS: as.ca.Client(), SASLMechanism: plain.Mechanism{Username: as.user, Password: as.password}}
	conn, err := dialer.DialLeader(t.Context(), "tcp", as.broker, topic, 0)
	must(t, err)
	_, err = conn.WriteMessages(kafkaGoMessages(lines(topic))...)
	must(t, err, conn.Close())
}

// scriptLogin has a script produce. It gets the library's own settings as JSON, in the variable LOGIN_SETTINGS.
func scriptLogin(t *testing.T, as login, topic string, settings map[string]string, command ...string) {
	text, err := json.Marshal(settings)
	must(t, err)
	command = append([]string{"LOGIN_SETTINGS=" + string(text)}, command...)
	run(t, "env", append(command, "produce", as.broker, topic, probe.File(t, lines(topic)...))...)
}

func confluentLogin(t *testing.T, as login, topic string) {
	scriptLogin(t, as, topic, librdkafkaSettings(as), harness.Path(t, ".tools", "python", "bin", "python"), "testdata/confluent.py")
}

func kafkaPythonLogin(t *testing.T, as login, topic string) {
	scriptLogin(t, as, topic, map[string]string{
		"security_protocol": "SASL_SSL", "ssl_cafile": as.ca.Path, "sasl_mechanism": as.way, "sasl_plain_username": as.user, "sasl_plain_password": as.password,
	}, harness.Path(t, ".tools", "python", "bin", "python"), "testdata/kafka_python.py")
}

func kafkaJSLogin(t *testing.T, as login, topic string) {
	scriptLogin(t, as, topic, map[string]string{"ca": as.ca.Path, "mechanism": as.way, "username": as.user, "password": as.password},
		"node", "testdata/kafkajs.js", harness.Path(t, ".tools", "kafkajs", "node_modules", "kafkajs"))
}
