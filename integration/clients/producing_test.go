//go:build integration

package clients

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"shadowlog/broker/auth"
	"shadowlog/integration/probe"
)

// watcher counts what a franz-go client does.
type watcher struct {
	sasl.Mechanism
	connections, logins, throttles atomic.Int32
}

func (w *watcher) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	w.logins.Add(1)
	return w.Mechanism.Authenticate(ctx, host)
}

func (w *watcher) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	w.connections.Add(1)
}

func (w *watcher) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { w.throttles.Add(1) }

// franzProduceUntil repeats the lines until it has seen enough. It returns how many it sent.
func franzProduceUntil(t *testing.T, as login, topic string, lines []string, what string, seen func(*watcher) bool) (sent int) {
	w := &watcher{Mechanism: franzMechanism(as)}
	producer := probe.New(t, []string{as.broker}, kgo.DialTLSConfig(as.ca.Client()), kgo.SASL(w), kgo.WithHooks(w))
	probe.Await(t, what, func() bool {
		producer.Write(franzRecords(topic, lines)...)
		sent += len(lines)
		return seen(w)
	})
	return sent
}

func (g guarded) checkEnd(t *testing.T, topic string, sent int) {
	t.Helper()
	if end := g.look(t).Ends(topic, 1)[0]; end != int64(sent) {
		t.Errorf("%d records were sent, and the topic has %d", sent, end)
	}
}

func checkReauthentication(t *testing.T, g guarded, java loginJava) {
	const user, renewals = "steady", 2
	g.admit(t, user)
	cases, few := together{t: t}, lines("steady")[:10]
	defer cases.wait()
	for _, way := range []string{auth.Plain, auth.Scram512, auth.OAuthBearer} {
		as, javaTopic, franzTopic := g.login(user, way), user+"-java-"+way, user+"-franz-go-"+way
		g.create(t, javaTopic, franzTopic)
		cases.run("java/"+way, func(t *testing.T) {
			g.checkEnd(t, javaTopic, java.produceUntil(t, as, javaTopic, few, "successful-reauthentication-total", renewals))
		})
		cases.run("franz-go/"+way, func(t *testing.T) {
			g.checkEnd(t, franzTopic, franzProduceUntil(t, as, franzTopic, few, "open connections have logged in again", func(w *watcher) bool {
				return w.logins.Load()-w.connections.Load() >= renewals
			}))
		})
	}
}

func checkQuota(t *testing.T, g guarded, java loginJava) {
	cases := together{t: t}
	defer cases.wait()
	for name, produce := range map[string]func(t *testing.T, as login) int{
		"java": func(t *testing.T, as login) int {
			return java.produceUntil(t, as, as.user, lines("eager"), "produce-throttle-time-max", 1)
		},
		"franz-go": func(t *testing.T, as login) int {
			return franzProduceUntil(t, as, as.user, lines("eager"), "it is throttled", func(w *watcher) bool { return w.throttles.Load() > 0 })
		},
	} {
		cases.run(name, func(t *testing.T) {
			user := "eager-" + name
			g.admit(t, user)
			g.create(t, user)
			// Less than one round of lines, so that a slow machine is throttled too.
			g.command(t, "quota", "set", user, "--produce", "2KiB")
			g.checkEnd(t, user, produce(t, g.login(user, auth.Scram256)))
		})
	}
}
