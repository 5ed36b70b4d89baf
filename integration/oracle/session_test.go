//go:build integration

package oracle

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"shadowlog/broker/auth"
	"shadowlog/broker/brokertest"
)

// server is one of the two.
type server struct {
	address, clusterID string
	// lags is true of Kafka, whose broker learns of a change only after its controller has answered.
	lags bool
	// guarded is true of a server with SASL and ACLs.
	guarded bool
	// newest has the versions that both servers speak.
	newest map[kmsg.Key]int16
	// Kafka checks transactional writes that arrive together in one request, and one's version or fault then changes the others' errors.
	verifying sync.Mutex
}

// connect returns once the server has its internal topics, and every coordinator has loaded.
func connect(t *testing.T, srv *server) *server {
	t.Helper()
	versions := script{}.rounds(advertisedBy(t, srv.address))[0]
	// Kafka may speak versions that kmsg does not.
	for key := range versions {
		if req := key.Request(); req != nil {
			versions[key] = min(versions[key], req.MaxVersion())
		}
	}
	s := newSession(t, srv, "s0-", versions)
	srv.clusterID = ask[*kmsg.DescribeClusterResponse](s, "", kmsg.NewPtrDescribeClusterRequest()).ClusterID
	for _, kind := range []int8{groupCoordinator, transactionCoordinator} {
		askUntil(s, "", findCoordinator(kind, "any"), func(r *kmsg.FindCoordinatorResponse) bool { return first(r.Coordinators).ErrorCode == 0 })
	}
	s.settle()
	askUntil(s, "", kmsg.NewPtrListGroupsRequest(), func(r *kmsg.ListGroupsResponse) bool { return r.ErrorCode == 0 })
	askUntil(s, "", kmsg.NewPtrListTransactionsRequest(), func(r *kmsg.ListTransactionsResponse) bool { return r.ErrorCode == 0 })
	askUntil(s, "", kmsg.NewPtrInitProducerIDRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	// All rounds share the group with the empty ID, so it must not matter which comes first.
	s.ask("", s.newMember("", "").but(func(m *member) { m.group = "" }).commit(s.newTopic("t", 1), 0, 0))
	return srv
}

// step is an answer to compare. It is nil if the server closed the connection.
type step struct {
	name string
	apiVersion
	answer any
}

// session is one round of a script on one server.
type session struct {
	t        *testing.T
	server   *server
	conn     *brokertest.Client
	prefix   string
	versions map[kmsg.Key]int16
	steps    []step
	barriers int
	// user is who conn has logged in as, if anyone. admin is a superuser's connection while conn is not.
	user  string
	admin *brokertest.Client

	// These give the script's names for what the server chose.
	topicIDs  map[[16]byte]string
	producers map[int64]string
	members   map[string]string
	// epoch is the leader epoch of the session's topics.
	epoch int32
}

func newSession(t *testing.T, srv *server, prefix string, versions map[kmsg.Key]int16) *session {
	s := &session{
		t: t, server: srv, prefix: prefix, versions: versions,
		topicIDs: map[[16]byte]string{unknownID: "unknown"}, producers: map[int64]string{}, members: map[string]string{},
	}
	if srv.guarded {
		s.user = auth.Admin
	}
	s.conn = s.dial()
	return s
}

func (s *session) dial() *brokertest.Client {
	conn := brokertest.Dial(s.t, s.server.address)
	if s.user == auth.Admin {
		if _, err := conn.TryLogin(plain.Auth{User: s.user, Pass: brokertest.PasswordOf(s.user)}.AsMechanism()); err != nil {
			s.t.Fatalf("log in to %s: %v", s, err)
		}
	} else if s.user != "" {
		conn.Login(s.user)
	}
	return conn
}

// become goes on with a new connection. With no user, it does not log in.
func (s *session) become(user string) {
	if s.admin == nil {
		s.admin = s.conn
	}
	s.user = user
	s.conn = s.dial()
}

// asAdmin runs part of a script with every right.
func (s *session) asAdmin(part func()) {
	user, conn := s.user, s.conn
	if s.admin != nil {
		s.user, s.conn = auth.Admin, s.admin
		defer func() { s.user, s.conn = user, conn }()
	}
	part()
}

// name keeps a topic, group or transaction apart from those of other rounds.
func (s *session) name(short string) string { return s.prefix + short }

// at reports whether this round speaks at least this version.
func (s *session) at(key kmsg.Key, version int16) bool { return s.versions[key] >= version }

// with runs part of a script at another version of one API.
func (s *session) with(key kmsg.Key, version int16, part func()) {
	other := s.versions
	s.versions = maps.Clone(other)
	s.versions[key] = version
	part()
	s.versions = other
}

// record keeps an answer for the comparison, unless the step has no name.
func (s *session) record(name string, req kmsg.Request, answer any) {
	if name == "" {
		return
	}
	if slices.ContainsFunc(s.steps, func(earlier step) bool { return earlier.name == name }) {
		s.t.Fatalf("two steps are called %q", name)
	}
	s.steps = append(s.steps, step{name, apiVersion{kmsg.Key(req.Key()), req.GetVersion()}, answer})
}

func (s *session) send(conn *brokertest.Client, req kmsg.Request) {
	req.SetVersion(s.versions[kmsg.Key(req.Key())])
	if err := conn.Send(req); err != nil {
		s.t.Fatalf("send %s to %s: %v", kmsg.NameForKey(req.Key()), s, err)
	}
}

// receive returns an empty response if the server closed the connection.
func (s *session) receive(conn *brokertest.Client, name string, req kmsg.Request) kmsg.Response {
	resp, err := conn.Receive(req)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		s.record(name, req, nil)
		s.conn = s.dial()
		return req.ResponseKind()
	case err != nil:
		s.t.Fatalf("%s gave no answer to %s v%d, %q: %v", s, kmsg.NameForKey(req.Key()), req.GetVersion(), name, err)
	}
	s.record(name, req, resp)
	return resp
}

func (s *session) String() string {
	if s.server.lags {
		return "Kafka"
	}
	return "Shadowlog"
}

// ask is one step of a script. A step with no name is not compared.
func (s *session) ask(name string, req kmsg.Request) kmsg.Response {
	if s.server.lags && asksCoordinator(req) {
		s.server.verifying.Lock()
		defer s.server.verifying.Unlock()
	}
	s.send(s.conn, req)
	resp := s.receive(s.conn, name, req)
	if changesMetadata(req) && s.server.lags && (s.admin == nil || s.render(step{answer: resp}).hasCode(isSuccess)) {
		s.asAdmin(s.settle)
	}
	return resp
}

func changesMetadata(req kmsg.Request) bool {
	switch r := req.(type) {
	case *kmsg.IncrementalAlterConfigsRequest:
		return !r.ValidateOnly
	case *kmsg.CreateTopicsRequest, *kmsg.DeleteTopicsRequest, *kmsg.CreatePartitionsRequest, *kmsg.AlterConfigsRequest,
		*kmsg.CreateACLsRequest, *kmsg.DeleteACLsRequest, *kmsg.AlterUserSCRAMCredentialsRequest, *kmsg.AlterClientQuotasRequest:
		return true
	}
	return false
}

func asksCoordinator(req kmsg.Request) bool {
	produce, is := req.(*kmsg.ProduceRequest)
	return is && produce.TransactionID != nil || req.Key() == kmsg.TxnOffsetCommit.Int16()
}

func ask[R kmsg.Response](s *session, name string, req kmsg.Request) R { return s.ask(name, req).(R) }

// askUntil repeats a request until its answer is the awaited one, and compares only that.
func askUntil[R kmsg.Response](s *session, name string, req kmsg.Request, done func(R) bool) R {
	for deadline := time.Now().Add(brokertest.Patience); ; time.Sleep(10 * time.Millisecond) {
		resp := ask[R](s, "", req)
		if done(resp) {
			s.record(name, req, resp)
			return resp
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s still answers %s %q with %s", s, kmsg.NameForKey(req.Key()), name, s.render(step{answer: resp}))
		}
	}
}

// begin sends a request that the server will hold, on a connection of its own. What it returns waits for the answer.
func begin[R kmsg.Response](s *session, name string, req kmsg.Request) (finish func() R) {
	conn := s.dial()
	s.send(conn, req)
	return func() R { return s.receive(conn, name, req).(R) }
}

// settle waits until Kafka's broker has applied all that its controller has committed. A change shows before it is fully
// applied, but not before the one ahead of it is, hence two. Shadowlog gets no such wait.
func (s *session) settle() {
	// The changes are to a group that no script sees.
	const setting, least = "consumer.session.timeout.ms", 45_000
	for i := 0; s.server.lags && i < 2; i++ {
		s.barriers++
		group, mark := "s0-"+s.prefix, strconv.Itoa(least+s.barriers)
		brokertest.Ask[kmsg.Response](s.conn, alterIncrementally(ofGroup, group, set(setting, mark)))
		askUntil(s, "", describeConfigs(ofGroup, group, setting), func(r *kmsg.DescribeConfigsResponse) bool {
			value := first(first(r.Resources).Configs).Value
			return value != nil && *value == mark
		})
	}
}

// first lets a script go on past an answer that lacks what it expects. The comparison reports that answer.
func first[T any](list []T) (item T) {
	if len(list) > 0 {
		return list[0]
	}
	return item
}

// edited returns a request after a change to it.
func edited[R kmsg.Request](req R, edit func(R)) R {
	edit(req)
	return req
}
