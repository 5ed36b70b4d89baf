//go:build integration

package oracle

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
)

var showAnswers = flag.Bool("answers", false, "log each of Kafka's answers")

// roundsAtOnce is high because most rounds wait more than they work.
const roundsAtOnce = 12

// span is a range of versions, with both ends in it.
type span struct{ oldest, newest int16 }

var every = span{0, math.MaxInt16}

func upTo(version int16) span  { return span{0, version} }
func since(version int16) span { return span{version, math.MaxInt16} }

type spans map[kmsg.Key]span

func everyVersionOf(keys ...kmsg.Key) spans {
	over := spans{}
	for _, key := range keys {
		over[key] = every
	}
	return over
}

// script is a scenario. It runs first at the newest versions in over, and then a version lower each round until all have
// reached their oldest. Other APIs stay at their newest.
type script struct {
	name string
	over spans
	run  func(*session)
}

func (s script) rounds(advertised spans) (rounds []map[kmsg.Key]int16) {
	for back, more := int16(0), true; more; back++ {
		round := map[kmsg.Key]int16{}
		for key, have := range advertised {
			round[key] = have.newest
		}
		more = false
		for key, want := range s.over {
			oldest, newest := max(want.oldest, advertised[key].oldest), min(want.newest, advertised[key].newest)
			round[key], more = max(oldest, newest-back), more || newest-back > oldest
		}
		rounds = append(rounds, round)
	}
	return rounds
}

// The scripts that wait for timeouts come first, so that the others run meanwhile.
var scripts = slices.Concat(timeoutScripts, classicScripts, consumerScripts, offsetScripts, transactionScripts,
	produceScripts, fetchScripts, topicScripts, configScripts, clusterScripts, userScripts, quotaScripts)

// guardedScripts run on servers with SASL and ACLs. Each starts as a superuser.
var guardedScripts = slices.Concat(loginScripts, aclScripts, rightsScripts())

// kafkaSettings give Kafka its usual internal topics, and take out delays that would make its answers depend on timing.
var kafkaSettings = []string{
	"offsets.topic.num.partitions=50", "transaction.state.log.num.partitions=50",
	"controller.quorum.append.linger.ms=0", "group.consumer.assignment.interval.ms=0", "group.consumer.assignor.offload.enable=false",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
}

func TestAnswersAreThoseOfKafka(t *testing.T) {
	open := harness.Start(t).Kafka
	advertised, found := advertisedBy(t, open), newFindings()
	t.Run("open", func(t *testing.T) {
		p := pair{connect(t, &server{address: apache.Start(t, kafkaSettings...).Kafka, lags: true}), connect(t, &server{address: open}), advertised, found}
		p.play(t, scripts)
	})
	t.Run("guarded", func(t *testing.T) {
		password := brokertest.PasswordOf(auth.Admin)
		ours := harness.Start(t, "--auth", "plain,scram-sha-256,scram-sha-512", "--admin-password-file", authtest.File(t, password), "--reauth-after", "1h")
		// Kafka lets a client log in again only if its session has an end.
		theirs := apache.StartGuarded(t, password, append([]string{"connections.max.reauth.ms=3600000"}, kafkaSettings...)...)
		p := pair{connect(t, &server{address: theirs.SASL, lags: true, guarded: true}), connect(t, &server{address: ours.Kafka, guarded: true}), advertised, found}
		p.play(t, loneScripts)
		p.play(t, guardedScripts)
	})

	listed := readListed(t)
	for _, line := range found.unlisted(listed) {
		t.Errorf("not listed: %s", line)
	}
	t.Logf("compared %d answers in %d rounds", found.answers, found.rounds)
	// With -run, or after a script has failed, the rest would only be noise.
	count := 0
	for _, script := range slices.Concat(scripts, loneScripts, guardedScripts) {
		count += len(script.rounds(advertised))
	}
	if found.rounds == count {
		for _, entry := range listed {
			if !entry.seen {
				t.Errorf("listed, but no longer occurs: %s", entry.line)
			}
		}
		found.checkCoverage(t, advertised)
	}
}

// pair is two servers that are set up alike.
type pair struct {
	theirs, ours *server
	advertised   spans
	found        *findings
}

func (p pair) play(t *testing.T, scripts []script) {
	newest := script{}.rounds(p.advertised)[0]
	p.theirs.newest, p.ours.newest = newest, newest
	var rounds errgroup.Group
	rounds.SetLimit(roundsAtOnce)
	for _, script := range scripts {
		for back, versions := range script.rounds(p.advertised) {
			p.found.begun++
			prefix := fmt.Sprintf("s%03d-", p.found.begun)
			rounds.Go(func() error {
				t.Run(fmt.Sprintf("%s/%d", script.name, back), func(t *testing.T) {
					kafka, shadowlog := newSession(t, p.theirs, prefix, versions), newSession(t, p.ours, prefix, versions)
					script.run(kafka)
					script.run(shadowlog)
					p.found.compare(t, script.name, kafka, shadowlog)
				})
				return nil
			})
		}
	}
	_ = rounds.Wait()
}

func advertisedBy(t *testing.T, address string) spans {
	t.Helper()
	advertised := spans{}
	for _, api := range brokertest.Ask[*kmsg.ApiVersionsResponse](brokertest.Dial(t, address), kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		advertised[kmsg.Key(api.ApiKey)] = span{api.MinVersion, api.MaxVersion}
	}
	return advertised
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

// findings are what the rounds have seen.
type findings struct {
	// begun is the test's own goroutine's.
	begun int

	mu              sync.Mutex
	rounds, answers int
	// These are by Kafka's answers.
	taken, refused, denied map[apiVersion]bool
	differences            map[difference][]int16
}

func newFindings() *findings {
	return &findings{taken: map[apiVersion]bool{}, refused: map[apiVersion]bool{}, denied: map[apiVersion]bool{}, differences: map[difference][]int16{}}
}

func (f *findings) compare(t *testing.T, script string, kafka, shadowlog *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.EqualFunc(kafka.steps, shadowlog.steps, func(a, b step) bool { return a.name == b.name && a.apiVersion == b.apiVersion }) {
		t.Fatal("the script's steps depend on the server")
	}
	for i, step := range kafka.steps {
		theirs, ours := kafka.render(step), shadowlog.render(shadowlog.steps[i])
		if *showAnswers {
			t.Logf("%s v%d, %s: %s", step.key.Name(), step.version, step.name, theirs)
		}
		if theirs.hasCode(isDenial) {
			f.denied[step.apiVersion] = true
		}
		if theirs.refuses() {
			f.refused[step.apiVersion] = true
		} else {
			f.taken[step.apiVersion] = true
		}
		diff("", theirs, ours, func(path, kafka, shadowlog string) {
			d := difference{step.key.Name(), script + ": " + step.name, path, kafka, shadowlog}
			f.differences[d] = append(f.differences[d], step.version)
		})
	}
	f.rounds++
	f.answers += len(kafka.steps)
}

// These versions have no request that Kafka takes, or none that it refuses.
var (
	neverTaken   = spans{kmsg.Produce: upTo(2)}
	neverRefused = spans{kmsg.ApiVersions: upTo(2), kmsg.ListGroups: every, kmsg.DescribeLogDirs: upTo(2), kmsg.DescribeCluster: upTo(0), kmsg.ListTransactions: upTo(1)}
)

// neverDenied need no right, or only leave out what the client may not see.
var neverDenied = spans{
	kmsg.Produce: upTo(2), kmsg.ApiVersions: every, kmsg.SASLHandshake: every, kmsg.SASLAuthenticate: every, kmsg.DescribeCluster: every,
	kmsg.ListGroups: every, kmsg.ListTransactions: every, kmsg.DescribeLogDirs: upTo(2),
}

func (s spans) has(v apiVersion) bool {
	within, named := s[v.key]
	return named && within.oldest <= v.version && v.version <= within.newest
}

func (f *findings) checkCoverage(t *testing.T, advertised spans) {
	for _, key := range slices.Sorted(maps.Keys(advertised)) {
		for v := (apiVersion{key, advertised[key].oldest}); advertised.has(v); v.version++ {
			if !f.taken[v] && !neverTaken.has(v) {
				t.Errorf("no script sends a valid %s v%d", key.Name(), v.version)
			}
			if !f.refused[v] && !neverRefused.has(v) {
				t.Errorf("no script sends an invalid %s v%d", key.Name(), v.version)
			}
			if !f.denied[v] && !neverDenied.has(v) {
				t.Errorf("no script sends %s v%d without the right", key.Name(), v.version)
			}
		}
	}
}
