// Package browse asks a cluster about its topics, groups and records, through Kafka's protocol alone. The command line and
// the console share it, so both show the same and both are held to the ACLs.
//
// It waits for the goroutines that it starts.
package browse

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"shadowlog/internal/wake"
)

const (
	// Patience is how long a request is tried again while a leader is missing.
	Patience   = 10 * time.Second
	retryPause = 100 * time.Millisecond
)

// Client is a Kafka client that must be closed.
type Client struct{ *kgo.Client }

// New takes the options that say how to reach the cluster.
func New(opts ...kgo.Opt) (Client, error) {
	// Later versions name topics only by ID.
	versions := kversion.Stable()
	for key, newest := range map[kmsg.Key]int16{kmsg.Fetch: 12, kmsg.OffsetFetch: 9, kmsg.OffsetCommit: 9, kmsg.TxnOffsetCommit: 5} {
		versions.SetMaxKeyVersion(key.Int16(), newest)
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.MaxVersions(versions), kgo.RetryTimeout(Patience), kgo.MetadataMinAge(retryPause), kgo.DisableClientMetrics(),
	}, opts...)...)
	return Client{client}, err
}

// Refusal is one of Kafka's errors, in words that say what it is about.
type Refusal struct {
	Code error
	Text string
}

func (r *Refusal) Error() string { return r.Text }
func (r *Refusal) Unwrap() error { return r.Code }

// Refused returns nil for a code of 0. About names the subject, for a reply that has no message.
func Refused(code int16, message *string, about string) error {
	known := kerr.TypedErrorForCode(code)
	switch {
	case known == nil:
		return nil
	case message != nil && *message != "" && !IsMissing(known):
		return &Refusal{known, *message}
	case about == "":
		return known
	case IsMissing(known):
		return &Refusal{known, "there is no " + about}
	case IsDenied(known):
		return &Refusal{known, fmt.Sprintf("this user lacks the right to do that with %s (%s)", about, known.Message)}
	}
	return &Refusal{known, fmt.Sprintf("%s: %s (%s)", about, known.Description, known.Message)}
}

// IsMissing reports whether an error says that there is no such topic, partition or group.
func IsMissing(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.GroupIDNotFound)
}

// IsDenied reports whether an error says that the client is not known, or lacks a right.
func IsDenied(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) ||
		errors.Is(err, kerr.ClusterAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || errors.Is(err, kerr.SaslAuthenticationFailed)
}

// isPassing reports whether an error may go away with a new leader.
func isPassing(err error) bool {
	if _, refused := errors.AsType[*kerr.Error](err); refused {
		return kerr.IsRetriable(err) && !IsMissing(err) && !errors.Is(err, kerr.CorruptMessage)
	}
	_, unreached := errors.AsType[unreachedError](err)
	return unreached
}

// unreachedError is a request to one node that got no answer.
type unreachedError struct {
	node int32
	err  error
}

func (e unreachedError) Error() string {
	return fmt.Sprintf("node %d does not answer: %v", e.node, e.err)
}
func (e unreachedError) Unwrap() error { return e.err }

// Persist tries until there is an outcome that a new leader would not change, or Patience has run out.
func Persist(ctx context.Context, try func() error) error {
	for giveUp := time.Now().Add(Patience); ; {
		if err := try(); !isPassing(err) || time.Now().After(giveUp) || !wake.Sleep(ctx, retryPause) {
			return err
		}
	}
}

// AboutTopic names a topic in an error.
func AboutTopic(name string) string { return fmt.Sprintf("topic %.300q", name) }

// AboutPartition names a partition in an error.
func AboutPartition(topic string, partition int32) string {
	return fmt.Sprintf("partition %d of %s", partition, AboutTopic(topic))
}

// AboutGroup names a group in an error.
func AboutGroup(name string) string { return fmt.Sprintf("group %.300q", name) }
