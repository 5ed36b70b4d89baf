//go:build integration

package clients

import (
	"maps"
	"regexp"
	"slices"
	"testing"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/integration/probe"
)

var ways = []string{auth.Plain, auth.Scram256, auth.Scram512, auth.OAuthBearer, auth.MutualTLS}

func TestClientsOfAGuardedNode(t *testing.T) {
	g, renewing, otherIssuer := startGuarded(t), startGuarded(t, "--reauth-after", "3s"), authtest.NewIssuer(t)
	java := startJava(t, g.issuer, otherIssuer, renewing.issuer)
	t.Run("log in each way", func(t *testing.T) { checkEachWay(t, g, otherIssuer, java) })
	t.Run("keep producing", func(t *testing.T) {
		cases := together{t: t}
		defer cases.wait()
		cases.run("across re-authentication", func(t *testing.T) { checkReauthentication(t, renewing, java) })
		cases.run("under a quota", func(t *testing.T) { checkQuota(t, g, java) })
	})
}

func checkEachWay(t *testing.T, g guarded, otherIssuer *authtest.Issuer, java loginJava) {
	// Java shows no certificate of an authority that the node does not name. Only a node without SASL can refuse that in the handshake.
	certsOnly, otherCA := startBehindTLS(t, g.ca, "--auth", "mtls", "--superusers", "CN=admin,O=Test"), authtest.NewAuthority(t)
	g.create(t, "private", "public")
	g.command(t, "acl", "allow", "*", "--operation", "read", "--topic", "public")
	cases := together{t: t}
	defer cases.wait()
	for _, c := range []struct {
		name string
		loginClient
		// These are patterns of the client's own errors.
		badLogin, badCert, noRight string
	}{
		{"kcat", loginKcat{}, `SASL authentication error: authentication failed`, `alert unknown ca`, `Broker: Topic authorization failed`},
		{"java", java, `SaslAuthenticationException: authentication failed`, `SslAuthenticationException`, `TopicAuthorizationException`},
		{"franz-go", loginFranz{}, `SASL_AUTHENTICATION_FAILED`, `tls: unknown certificate authority`, `TOPIC_AUTHORIZATION_FAILED`},
	} {
		g.admit(t, c.name)
		for _, way := range ways {
			as, topic := g.login(c.name, way), c.name+"-"+way
			g.create(t, topic)
			cases.run(c.name+"/"+way+"/produces and consumes", func(t *testing.T) {
				must(t, c.produce(t, as, topic, lines(way)))
				records, err := c.consume(t, as, topic, topic, batchLines)
				must(t, err)
				checkWhole(t, records, lines(way))
				if got := g.look(t).Committed(topic, topic); !maps.Equal(got, probe.Offsets{0: batchLines}) {
					t.Errorf("the group committed %v", got)
				}
			})
			cases.run(c.name+"/"+way+"/wrong credentials", func(t *testing.T) {
				wrong, want := as, c.badLogin
				wrong.password, wrong.issuer, wrong.cert = "a guess", otherIssuer, otherCA.Issue(c.name)
				if way == auth.MutualTLS {
					wrong.broker, want = certsOnly.Kafka, c.badCert
				}
				failsWith(t, c.produce(t, wrong, topic, []string{"key:intruder"}), want)
			})
			cases.run(c.name+"/"+way+"/no right", func(t *testing.T) {
				failsWith(t, c.produce(t, as, "public", []string{"key:value"}), c.noRight)
				_, err := c.consume(t, as, "private", topic+"-private", 1)
				failsWith(t, err, c.noRight)
			})
		}
	}
}

// checkWhole takes the records of a topic with one partition.
func checkWhole(t *testing.T, records []record, lines []string) {
	t.Helper()
	var want []record
	for offset, line := range lines {
		want = append(want, record{0, int64(offset), line})
	}
	if !slices.Equal(records, want) {
		t.Errorf("read %d records that are not the %d that were sent: %v", len(records), len(want), records)
	}
}

func failsWith(t *testing.T, err error, pattern string) {
	t.Helper()
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Errorf("got %v, want an error with %s", err, pattern)
	}
}
