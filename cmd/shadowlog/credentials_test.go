package main

import (
	"net"
	"strings"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
)

// startBehindTLS returns an operator with no credentials, and a node whose superusers include robot.
func startBehindTLS(t *testing.T) (operator, *authtest.Authority, *authtest.Issuer) {
	ca, issuer := authtest.NewAuthority(t), authtest.NewIssuer(t)
	o := startOperator(t, func(c *broker.Config) {
		cert := ca.Issue("node")
		c.TLSCert, c.TLSKey, c.TLSClientCA = cert.Path, cert.KeyPath, ca.Path
		c.Auth.Mechanisms, c.Auth.Superusers = []string{auth.Scram256, auth.OAuthBearer, auth.MutualTLS}, "robot;CN=robot,O=Test"
		c.Auth.OIDC.Issuer, c.Auth.OIDC.Audience = issuer.URL, authtest.Audience
	})
	t.Setenv(variableOf("user"), "")
	t.Setenv(passwordVariable, "")
	return o, ca, issuer
}

func showing(cert authtest.Cert) string { return " --cert " + cert.Path + " --key " + cert.KeyPath }

func TestCommandsLogInOverTLSWithAPasswordACertificateOrAToken(t *testing.T) {
	o, ca, issuer := startBehindTLS(t)
	for _, flags := range []string{
		" --user admin --password-file " + authtest.File(t, "\ufeff"+brokertest.PasswordOf(auth.Admin)+"\r\n"),
		showing(ca.Issue("robot")),
		" --token-file " + authtest.File(t, issuer.Token("robot")+"\n"),
	} {
		if out := o.run("node list --ca " + ca.Path + flags); !strings.Contains(out, "\n0 active") {
			t.Errorf("with%s, the list is %q", flags, out)
		}
		o.prints("user list --ca " + ca.Path + flags)
	}
}

func TestBadCredentialsSayWhatToDoAndShowNoSecret(t *testing.T) {
	o, ca, _ := startBehindTLS(t)
	other, robot, guess := authtest.NewAuthority(t), ca.Issue("robot"), authtest.File(t, "a wrong secret")
	for _, command := range []string{"node list", "user list"} {
		for flags, phrase := range map[string]string{
			"":                                       "--user",
			" --user admin --password-file " + guess: "the user name or the password is wrong",
			" --user nobody --password-file " + guess:   "the user name or the password is wrong",
			" --token-file " + guess:                    "not a JWT",
			" --user admin":                             "--user needs --password-file or SHADOWLOG_PASSWORD",
			" --password-file " + guess:                 "--password-file needs --user",
			" --user admin --token-file " + guess:       "either --user or --token-file",
			" --user admin --password-file my-secret":   "cannot read the file of --password-file",
			" --token-file my-secret":                   "cannot read the file of --token-file",
			" --ca " + other.Path:                       "check --ca",
			" --ca " + guess:                            "--ca has no certificate",
			" --cert " + robot.Path:                     "need each other",
			" --cert " + robot.Path + " --key " + guess: "--key",
			showing(other.Issue("robot")):               "--cert",
		} {
			o.refuses(command+" --ca "+ca.Path+flags, phrase)
		}
		o.refuses(command+" --user admin --password-file "+guess, "--tls")
	}
	login := " --ca " + ca.Path + " --user admin --password-file " + guess
	o.refuses("user list --mechanism plain"+login, "--auth")
	o.refuses("user list --mechanism gssapi"+login, "--mechanism must be")
	o.refuses("user list --brokers admin:my-secret@"+o.node.Info().Kafka+login, "--brokers holds a user or password")
	o.refuses("node list --admin https://admin:my-secret@"+o.node.Info().HTTP+login, "--admin holds a user or password")
}

func TestCommandTriesEachOfTheBrokers(t *testing.T) {
	o := startOperator(t)
	gone, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = gone.Close()
	o.run("user list --brokers", gone.Addr().String()+", "+o.node.Info().Kafka)
	o.run("user list --brokers", o.node.Info().Kafka+",")
	o.refuses("user list --brokers "+gone.Addr().String(), "no answer from", "check --brokers")
	o.refuses("user list --brokers=", "--brokers is empty")
}
