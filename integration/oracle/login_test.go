//go:build integration

package oracle

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker/auth"
	"shadowlog/broker/brokertest"
)

var loginScripts = []script{
	{"log in", spans{kmsg.SASLHandshake: every, kmsg.SASLAuthenticate: upTo(0)}, loggingIn},
	{"log in again", everyVersionOf(kmsg.SASLAuthenticate), loggingInAgain},
	{"out of order", everyVersionOf(kmsg.SASLAuthenticate), loggingInOutOfOrder},
}

func handshake(mechanism string) *kmsg.SASLHandshakeRequest {
	return &kmsg.SASLHandshakeRequest{Mechanism: mechanism}
}

func authenticate(message string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)}
}

var (
	adminsPassword = brokertest.PasswordOf(auth.Admin)
	adminsMessage  = "\x00admin\x00" + adminsPassword
)

func loggingInNeedlessly(s *session) {
	s.ask("a handshake", handshake("PLAIN"))
	s.ask("a message", authenticate(adminsMessage))
	s.probe("both")
}

// probe shows whether the connection is open, and serves requests.
func (s *session) probe(name string) { s.ask(name+", then a request", metadata()) }

// exchange sends one message, which after a handshake of version 0 has no request around it.
func (s *session) exchange(name string, message []byte) (answer []byte, ok bool) {
	req := authenticate(string(message))
	if s.at(kmsg.SASLHandshake, 1) {
		resp := ask[*kmsg.SASLAuthenticateResponse](s, name, req)
		if answer = resp.SASLAuthBytes; len(answer) > 0 {
			resp.SASLAuthBytes = []byte("a nonce or a signature")
		}
		return answer, resp.ErrorCode == 0 && s.steps[len(s.steps)-1].answer != nil
	}
	var size [4]byte
	_ = s.conn.SetDeadline(time.Now().Add(brokertest.Patience))
	_, _ = s.conn.Write(kbin.AppendBytes(nil, message)) // the read fails too
	if _, err := io.ReadFull(s.conn, size[:]); err != nil {
		s.record(name, req, nil)
		s.conn = s.dial()
		return nil, false
	}
	answer = make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(s.conn, answer)
	s.record(name, req, struct{ Empty bool }{len(answer) == 0})
	return answer, err == nil
}

// logIn compares the handshake, the last message's answer, and what the connection is good for afterwards.
func (s *session) logIn(name string, mechanism sasl.Mechanism) {
	s.ask(name+", the handshake", handshake(mechanism.Name()))
	client, message, err := mechanism.Authenticate(s.t.Context(), "")
	for done, before := false, len(s.steps); !done && err == nil; {
		s.steps = s.steps[:before]
		answer, ok := s.exchange(name, message)
		if !ok {
			break
		}
		done, message, err = client.Challenge(answer)
	}
	if err != nil {
		s.t.Errorf("%s, %s: %v", s, name, err)
	}
	s.probe(name)
}

func loggingIn(s *session) {
	user, odd, half := s.name("user"), s.name("a=b,c"), s.name("half")
	s.addUsers(user)
	s.ask("", alterUsers(nil, credential(half, sha256), credential(odd, sha256)))
	password := brokertest.PasswordOf(user)
	for _, c := range []struct {
		name string
		sasl.Mechanism
	}{
		{"PLAIN", plain.Auth{User: auth.Admin, Pass: adminsPassword}.AsMechanism()},
		{"PLAIN as oneself", plain.Auth{Zid: auth.Admin, User: auth.Admin, Pass: adminsPassword}.AsMechanism()},
		{"PLAIN as another", plain.Auth{Zid: user, User: auth.Admin, Pass: adminsPassword}.AsMechanism()},
		{"PLAIN with a wrong password", plain.Auth{User: auth.Admin, Pass: "wrong"}.AsMechanism()},
		{"PLAIN for an unknown user", plain.Auth{User: "nobody", Pass: "wrong"}.AsMechanism()},
		{"SCRAM-SHA-256", scram.Auth{User: user, Pass: password}.AsSha256Mechanism()},
		{"SCRAM-SHA-512", scram.Auth{User: user, Pass: password}.AsSha512Mechanism()},
		{"SCRAM as oneself", scram.Auth{Zid: user, User: user, Pass: password}.AsSha256Mechanism()},
		{"SCRAM as another", scram.Auth{Zid: auth.Admin, User: user, Pass: password}.AsSha256Mechanism()},
		{"SCRAM with a wrong password", scram.Auth{User: user, Pass: "wrong"}.AsSha256Mechanism()},
		{"SCRAM for an unknown user", scram.Auth{User: "nobody", Pass: "wrong"}.AsSha256Mechanism()},
		{"SCRAM with the other hash", scram.Auth{User: half, Pass: brokertest.PasswordOf(half)}.AsSha512Mechanism()},
		{"SCRAM with an escaped name", brokertest.Scram(odd)},
		{"SCRAM with a delegation token", scram.Auth{User: user, Pass: password, IsToken: true}.AsSha256Mechanism()},
	} {
		s.become("")
		s.logIn(c.name, c.Mechanism)
	}
	for _, mechanism := range []string{"GSSAPI", "plain", ""} {
		s.become("")
		s.ask("the mechanism "+mechanism, handshake(mechanism))
		s.probe("the mechanism " + mechanism)
	}
	for _, c := range [][3]string{
		{"an empty PLAIN message", "PLAIN", ""},
		{"no password", "PLAIN", "\x00admin\x00"},
		{"no user", "PLAIN", "\x00\x00" + adminsPassword},
		{"four parts", "PLAIN", adminsMessage + "\x00"},
		{"not SCRAM", "SCRAM-SHA-256", adminsMessage},
		{"no nonce", "SCRAM-SHA-256", "n,,n=" + user},
		{"channel binding", "SCRAM-SHA-256", "p=tls-unique,,n=" + user + ",r=abc"},
		{"the first SCRAM message of a user", "SCRAM-SHA-256", "n,,n=" + user + ",r=abc"},
		{"the first SCRAM message of an unknown user", "SCRAM-SHA-256", "n,,n=nobody,r=abc"},
	} {
		s.become("")
		s.ask("", handshake(c[1]))
		s.exchange(c[0], []byte(c[2]))
	}
}

func loggingInAgain(s *session) {
	user, other := s.name("user"), s.name("other")
	s.addUsers(user, other)
	again := func(name string, mechanism sasl.Mechanism) {
		s.become(user)
		s.ask("", metadata())
		s.user = "" // if the server hangs up, the next connection does not log in
		s.logIn(name, mechanism)
	}
	again("the same user", brokertest.Scram(user))
	again("a wrong password", scram.Auth{User: user, Pass: "wrong"}.AsSha256Mechanism())
	again("another user", brokertest.Scram(other))
	again("another mechanism", scram.Auth{User: user, Pass: brokertest.PasswordOf(user)}.AsSha512Mechanism())
	s.become(user)
	s.ask("a message with no handshake", authenticate(adminsMessage))
	s.probe("a message with no handshake")

	s.become(user)
	s.asAdmin(func() { s.ask("", alterUsers([]removal{{Name: user, Mechanism: sha256}})) })
	s.user = ""
	s.probe("the user is deleted")
	s.become("")
	s.logIn("a deleted user", brokertest.Scram(user))
}

func loggingInOutOfOrder(s *session) {
	versions := func() kmsg.Request {
		return &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1", NodeID: -1}
	}
	try := func(name string, requests ...kmsg.Request) {
		s.become("")
		for _, req := range requests[:len(requests)-1] {
			s.ask("", req)
		}
		// Another script compares the lists.
		if resp, is := s.ask(name, requests[len(requests)-1]).(*kmsg.ApiVersionsResponse); is {
			*resp = kmsg.ApiVersionsResponse{ErrorCode: resp.ErrorCode}
		}
		s.probe(name)
	}
	try("in order", versions(), handshake("PLAIN"), authenticate(adminsMessage))
	try("a request at once", metadata())
	try("a request after ApiVersions", versions(), metadata())
	try("ApiVersions twice", versions(), versions())
	try("a message with no handshake", authenticate(adminsMessage))
	try("two handshakes", handshake("PLAIN"), handshake("PLAIN"))
	try("a request after the handshake", handshake("PLAIN"), metadata())
	try("ApiVersions after the handshake", handshake("PLAIN"), versions())
	try("a message too many", handshake("PLAIN"), authenticate(adminsMessage), authenticate(adminsMessage))
}
