package main

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
)

func TestAllowAndDenyDecideWhatAUserMayDo(t *testing.T) {
	o := startOperator(t)
	o.node.Dial().Login(auth.Admin).AddUser("alice")
	o.prints("acl allow alice --producer --topic logs-* --transactional-id tx",
		"User:alice ALLOW WRITE TOPIC PREFIXED logs- *", "User:alice ALLOW CREATE TOPIC PREFIXED logs- *", "User:alice ALLOW WRITE TRANSACTIONAL_ID LITERAL tx *")
	o.prints("acl allow User:alice --consumer --topic * --group billing --host 127.0.0.0/8",
		"User:alice ALLOW READ TOPIC LITERAL * 127.0.0.0/8", "User:alice ALLOW READ GROUP LITERAL billing 127.0.0.0/8")
	o.prints("acl deny * --operation all --topic logs-audit --json",
		`{"principal":"User:*","permission":"DENY","operation":"ALL","resource":"TOPIC","pattern":"LITERAL","name":"logs-audit","host":"*"}`)

	alice := o.node.Dial().Login("alice")
	alice.Create("logs-web", 1)
	alice.Produce("logs-web", 0, "hello")
	if got := alice.ReadAll("logs-web", 0); len(got) != 1 {
		t.Errorf("read %q", got)
	}
	for _, topic := range []string{"logs-audit", "orders"} {
		if err := alice.TryCreate(topic, 1); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("creating %s gave %v", topic, err)
		}
	}
}

func TestACLListShowsWhatBearsAndDeleteTakesOnlyWhatIsNamed(t *testing.T) {
	const (
		prefix   = "User:alice ALLOW READ TOPIC PREFIXED logs- *"
		literal  = "User:alice ALLOW WRITE TOPIC LITERAL logs-web *"
		group    = "User:alice ALLOW READ GROUP LITERAL billing 10.0.0.0/8"
		everyone = "User:* DENY ALL TOPIC LITERAL logs-web *"
		cluster  = "User:bob ALLOW DESCRIBE CLUSTER LITERAL kafka-cluster *"
	)
	o := startOperator(t)
	o.prints("acl list")
	o.node.Dial().Login(auth.Admin).Grant(
		"allow alice read topic logs-*", "allow alice write topic logs-web", "allow alice read group billing 10.0.0.0/8", "deny * all topic logs-web", "allow bob describe cluster")
	o.prints("acl list alice", prefix, literal, group, everyone)
	o.prints("acl list --topic logs-web", prefix, literal, everyone)
	o.prints("acl list --topic logs-db", prefix)
	o.prints("acl list --operation write", literal, everyone)
	o.prints("acl list --cluster", cluster)
	o.prints("acl list alice --host 10.1.2.3", prefix, literal, group, everyone)
	o.prints("acl list alice --host 127.0.0.1", prefix, literal, everyone)

	o.prints("acl delete alice --dry-run", prefix, literal, group)
	o.refuses("acl delete alice --topic logs-db", "no ACL has exactly", "shadowlog acl list")
	o.refuses("acl delete alice --host 10.1.2.3", "no ACL has exactly")
	o.prints("acl list", prefix, literal, group, everyone, cluster)
	o.prints("acl delete alice --topic logs-web --yes", literal)
	o.prints("acl delete * --yes", everyone)
	o.prints("acl delete alice --yes", prefix, group)
	o.prints("acl list", cluster)
}

func TestEmptyFlagDoesNotWidenAnACLCommand(t *testing.T) {
	const only = "User:alice ALLOW READ TOPIC LITERAL orders *"
	o := startOperator(t)
	o.prints("acl allow alice --operation read --topic orders", only)
	// This is what a script passes when its variable is not set.
	for _, flag := range []string{"--topic", "--operation", "--host"} {
		o.refuses("acl delete alice "+flag+"=", flag+" is empty")
	}
	o.refuses("acl allow bob --operation read --topic orders --host=", "--host is empty")
	o.prints("acl list", only)
}

func TestBadACLCommandsSayWhatToDo(t *testing.T) {
	o := startOperator(t)
	o.node.Dial().Login(auth.Admin).AddUser("bob")
	asBob := " --user bob --password-file " + authtest.File(t, brokertest.PasswordOf("bob"))
	for command, phrase := range map[string]string{
		"acl allow --producer --topic t":                       "1 arg",
		"acl allow alice --producer":                           "give --topic",
		"acl allow alice --topic t":                            "give --operation",
		"acl allow alice --producer --group g":                 "give --operation",
		"acl allow alice --operation fly --topic t":            "choose from read",
		"acl allow alice --operation any --topic t":            "choose from read",
		"acl list --operation fly":                             "choose from read",
		"acl deny alice --operation read --topic a*b":          "can only end a name",
		"acl deny team-* --operation read --topic t":           "cannot be a prefix",
		"acl deny User: --operation read --topic t":            "empty",
		"acl deny alice --operation read --group=":             "empty",
		"acl deny alice --operation all --cluster --host db":   "names are not looked up",
		"acl deny alice --operation all --cluster --host ::/x": "is not a network",
		"acl allow bob --operation all --cluster" + asBob:      "User:bob",
		"acl list" + asBob:                                     "User:bob",
		"acl delete bob" + asBob:                               "User:bob",
	} {
		o.refuses(command, phrase)
	}
	o.prints("acl list")
}

func TestAnAddressIsSpeltSoThatItMatches(t *testing.T) {
	for given, want := range map[string]string{"::1": "::1/128", "::ffff:10.0.0.1": "10.0.0.1", "10.0.0.1": "10.0.0.1", "10.0.0.0/8": "10.0.0.0/8", "*": "*"} {
		if got := spellHost(given); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
