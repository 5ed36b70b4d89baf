//go:build integration

package tools

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// guardedShell runs tools against a node that wants TLS and a password.
type guardedShell struct {
	shell
	ca *authtest.Authority
}

func TestKafkasOwnToolsManageAccess(t *testing.T) {
	ca := authtest.NewAuthority(t)
	cert := ca.Issue("node")
	node := harness.Start(t, "--tls-cert", cert.Path, "--tls-key", cert.KeyPath,
		"--auth", "scram-sha-256,scram-sha-512", "--admin-password-file", probe.File(t, brokertest.PasswordOf(auth.Admin)))
	s := guardedShell{startShell(t, &harness.Cluster{Nodes: []*harness.Node{node}}), ca}
	for _, c := range []struct {
		name  string
		check func(guardedShell)
	}{{"configs for users", checkUsers}, {"acls", checkACLs}, {"configs for quotas", checkQuotas}} {
		t.Run(c.name, func(t *testing.T) {
			s.t = t
			c.check(s)
		})
	}
}

// as is the flag that logs a tool in.
func (s guardedShell) as(user string) string {
	return "--command-config=" + probe.File(s.t,
		"security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", "ssl.truststore.type=PEM", "ssl.truststore.location="+s.ca.Path,
		fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", user, brokertest.PasswordOf(user)))
}

func (s guardedShell) admin(command string, more ...string) result {
	s.t.Helper()
	return s.run(command, append(more, s.as(auth.Admin))...)
}

func (s guardedShell) dial() *brokertest.Client {
	return brokertest.Dial(s.t, s.cluster.Nodes[0].Kafka).Secure(s.ca.Client())
}

func checkUsers(s guardedShell) {
	s.admin("configs --alter --user alice --add-config", "SCRAM-SHA-256=[iterations=8192,password="+brokertest.PasswordOf("alice")+"]").has(`^Completed updating config for user alice\.$`)
	s.dial().Login("alice")
	s.try("topics --list", s.as("alice")).has(`SaslAuthenticationException`)
	s.admin("configs --alter --user alice --add-config", "SCRAM-SHA-512=[password="+brokertest.PasswordOf("alice")+"]")
	s.run("topics --list", s.as("alice"))
	s.admin("configs --describe --user alice").has(`user-principal 'alice' are SCRAM-SHA-256=iterations=8192, SCRAM-SHA-512=iterations=4096$`)
	s.try("configs --alter --user eve --add-config SCRAM-SHA-512=[password=mine]", s.as("alice")).has(`ClusterAuthorizationException`)

	s.admin("configs --alter --user alice --delete-config SCRAM-SHA-256")
	s.admin("configs --describe --entity-type users").has(`'alice' are SCRAM-SHA-512=iterations=4096$`).lacks(`'eve'`)
	if _, err := s.dial().TryLogin(brokertest.Scram("alice")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		s.t.Errorf("a login with the deleted credential gave %v", err)
	}
}

func checkACLs(s guardedShell) {
	s.dial().Login(auth.Admin).AddUser("bob")
	s.try("topics --create --topic logs-web", s.as("bob")).has(`TopicAuthorizationException`)
	s.admin("acls --add --allow-principal User:bob --producer --topic logs- --resource-pattern-type prefixed")
	s.admin("acls --add --allow-principal User:bob --allow-host 127.0.0.1 --consumer --topic logs-web --group readers")
	s.admin("acls --add --deny-principal User:bob --operation All --topic logs-audit")
	s.run("topics --create --topic logs-web", s.as("bob")).has(`^Created topic logs-web\.$`)
	s.try("topics --create --topic logs-audit", s.as("bob")).has(`TopicAuthorizationException`)
	s.try("acls --list", s.as("bob")).has(`ClusterAuthorizationException`)

	s.admin("acls --list").has(
		`resourceType=TOPIC, name=logs-, patternType=PREFIXED`, `principal=User:bob, host=\*, operation=WRITE, permissionType=ALLOW`,
		`resourceType=GROUP, name=readers, patternType=LITERAL`, `principal=User:bob, host=127.0.0.1, operation=READ, permissionType=ALLOW`,
		`principal=User:bob, host=\*, operation=ALL, permissionType=DENY`)
	s.admin("acls --list --topic logs-web --resource-pattern-type match").has(`name=logs-,`, `name=logs-web,`).lacks(`logs-audit|readers`)

	s.admin("acls --remove --force --allow-principal User:bob --producer --topic logs- --resource-pattern-type prefixed")
	s.admin("acls --remove --force --topic logs-audit")
	s.admin("acls --list --principal User:bob").has(`name=logs-web,`).lacks(`PREFIXED|DENY`)
	s.try("topics --create --topic logs-db", s.as("bob")).has(`TopicAuthorizationException`)
}

func checkQuotas(s guardedShell) {
	s.admin("configs --alter --user carol --add-config producer_byte_rate=1024,consumer_byte_rate=2048").has(`^Completed updating config for user carol\.$`)
	s.admin("configs --alter --user carol --client backfill --add-config consumer_byte_rate=512")
	s.admin("configs --alter --user-defaults --add-config producer_byte_rate=4096")
	s.admin("configs --alter --client-defaults --add-config consumer_byte_rate=8192")
	s.admin("configs --describe --user carol").has(`'carol' are .*producer_byte_rate=1024\.0`, `'carol' are .*consumer_byte_rate=2048\.0`).lacks(`backfill`)
	s.admin("configs --describe --user carol --client backfill").has(`user-principal 'carol', client-id 'backfill' are consumer_byte_rate=512\.0$`)
	s.admin("configs --describe --user-defaults").has(`the default user-principal are producer_byte_rate=4096\.0$`)
	s.admin("configs --describe --entity-type clients").has(`the default client-id are consumer_byte_rate=8192\.0$`)
	s.try("configs --alter --user carol --add-config request_percentage=50", s.as(auth.Admin)).has(`InvalidRequestException`)

	s.admin("configs --alter --user carol --delete-config producer_byte_rate")
	s.admin("configs --describe --user carol").has(`'carol' are consumer_byte_rate=2048\.0$`)
}
