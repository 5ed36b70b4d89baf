package kafka_test

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker/brokertest"
)

func withPassword(user, password string) []sasl.Mechanism {
	s := scram.Auth{User: user, Pass: password}
	return []sasl.Mechanism{plain.Auth{User: user, Pass: password}.AsMechanism(), s.AsSha256Mechanism(), s.AsSha512Mechanism()}
}

func TestAWrongPasswordAndAnUnknownUserGetTheSameAnswer(t *testing.T) {
	t.Parallel()
	const odd = "a,b=c é"
	n, _ := guarded(t, odd)
	for i, right := range withPassword(odd, brokertest.PasswordOf(odd)) {
		_, err := n.Dial().TryLogin(right)
		must(t, err)
		_, wrong := n.Dial().TryLogin(withPassword(odd, "wrong")[i])
		_, unknown := n.Dial().TryLogin(withPassword("nobody", "wrong")[i])
		if !errors.Is(wrong, kerr.SaslAuthenticationFailed) || unknown == nil || wrong.Error() != unknown.Error() {
			t.Errorf("%s: a wrong password gets %v, and an unknown user %v", right.Name(), wrong, unknown)
		}
	}
}

func TestAHandshakeOfVersion0IsFollowedByBareMessages(t *testing.T) {
	t.Parallel()
	n, _ := guarded(t)
	send := func(password string) *brokertest.Client {
		c, message := n.Dial(), "\x00admin\x00"+password
		hasCode(t, "handshake", brokertest.Ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).ErrorCode, nil)
		_, err := c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		must(t, err)
		return c
	}
	c, answer := send(brokertest.PasswordOf("admin")), make([]byte, 4)
	_, err := io.ReadFull(c, answer)
	must(t, err)
	equal(t, "answer", answer, make([]byte, 4))
	equal(t, "a produce afterwards", c.Produce(topic, 0, "v"), 0)
	equal(t, "bytes of answer to a wrong password", len(awaitClose(t, send("wrong"))), 0)
}

func TestASessionEndsUnlessItsUserAuthenticatesAgain(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	config.Auth.ReauthAfter = time.Second
	n := brokertest.Start(t, config)
	lapsed, renewed := n.Dial().Login("admin"), n.Dial()
	lifetime, err := renewed.TryLogin(brokertest.Scram("admin"))
	if err != nil || lifetime < 1 || lifetime > 1000 {
		t.Fatalf("the session lasts %d ms: %v", lifetime, err)
	}
	closed := func(c *brokertest.Client) bool {
		_, err := brokertest.Try[kmsg.Response](c, &kmsg.MetadataRequest{})
		return err != nil
	}
	brokertest.Eventually(t, "the session lapses", func() bool { return closed(lapsed) })
	brokertest.Eventually(t, "the other is renewed", func() bool { return !closed(renewed.Login("admin")) })
}

func TestAConnectionCannotBecomeAnotherUsers(t *testing.T) {
	t.Parallel()
	n, _ := guarded(t, "alice")
	c := n.Dial().Login("alice")
	if _, err := c.TryLogin(brokertest.Scram("admin")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("got %v", err)
	}
	equal(t, "bytes afterwards", len(awaitClose(t, c)), 0)
}

func TestDeletingAUserEndsItsConnectionsAndANewPasswordDoesNot(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	admin.Grant("allow alice write topic events")
	alice, old := n.Dial().Login("alice"), withPassword("alice", brokertest.PasswordOf("alice"))
	_, err := n.Dial().TryLogin(old[0]) // so that it is in the cache
	must(t, err)
	until(t, admin, brokertest.UserRequest("alice", "newer"))
	alice.Produce(topic, 0, "v")
	for _, mechanism := range old {
		if _, err := n.Dial().TryLogin(mechanism); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("the old password with %s: %v", mechanism.Name(), err)
		}
	}
	until(t, admin, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "alice", Mechanism: 1}, {Name: "alice", Mechanism: 2}}})
	if _, err := alice.TryProduce(topic, 0, batchOf("late")); err == nil {
		t.Error("a deleted user has produced")
	}
	equal(t, "records", admin.ReadAll(topic, 0), []string{"v"})
}

func TestTheAdminsPasswordCannotBeSetThroughTheAPI(t *testing.T) {
	t.Parallel()
	_, admin := guarded(t)
	hasCode(t, "set", brokertest.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](admin, brokertest.UserRequest("admin", "mine")).Results[0].ErrorCode, kerr.UnacceptableCredential)
}

func TestFramesAreSmallBeforeAuthentication(t *testing.T) {
	t.Parallel()
	n, _ := guarded(t)
	for what, frame := range map[string][]byte{
		"ApiVersions": prefix(2<<10+1, kmsg.ApiVersions, 0), "SaslHandshake": prefix(2<<10+1, kmsg.SASLHandshake, 1),
		"SaslAuthenticate": prefix(64<<10+1, kmsg.SASLAuthenticate, 1), "Produce": prefix(100, kmsg.Produce, 9),
	} {
		c := n.Dial()
		_, err := c.Write(frame)
		must(t, err)
		equal(t, "bytes of reply to "+what, len(awaitClose(t, c)), 0)
	}
	equal(t, "limits named in the log", strings.Count(n.Log(), "over the limit"), 3)
}

func TestStrangersMakeWayAtTheConnectionLimitAndKnownClientsDoNot(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	config.MaxConnections = 2
	n := brokertest.Start(t, config)
	first, stranger := n.Dial().Login("admin"), n.Dial()
	advertised(stranger)
	second := n.Dial().Login("admin")
	equal(t, "bytes for the stranger", len(awaitClose(t, stranger)), 0)
	if _, err := n.Dial().TryLogin(brokertest.Scram("admin")); err == nil || !strings.Contains(n.Log(), "--max-connections") {
		t.Errorf("a third client got %v", err)
	}
	first.Create(topic, 1)
	second.Produce(topic, 0, "v")
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.IdleTimeout = time.Second
	c := brokertest.Start(t, config).Dial()
	advertised(c)
	equal(t, "bytes", len(awaitClose(t, c)), 0)
}
