package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/browse"
)

func (o operator) write(input, command string, more ...string) {
	o.t.Helper()
	if _, err := o.feed(input, "topic produce "+command, more...); err != nil {
		o.t.Fatal(err)
	}
}

func (o operator) shows(want, command string, more ...string) {
	o.t.Helper()
	if got := o.run(command, more...); !strings.Contains(got, want) {
		o.t.Errorf("%s printed\n%s\nwant %q in that", command, got, want)
	}
}

func (o operator) exits(code exitCode, command string, phrases ...string) {
	o.t.Helper()
	_, err := o.feed("", command)
	if failsWith(o.t, err, phrases...); err == nil || exitCodeOf(err) != code {
		o.t.Errorf("%s: got code %d for %v, want %d", command, exitCodeOf(err), err, code)
	}
}

func (o operator) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(o.node.Info().Kafka), kgo.SASL(brokertest.Scram(auth.Admin)))...)
	if err != nil {
		o.t.Fatal(err)
	}
	o.t.Cleanup(client.Close)
	return client
}

// atTerminal has commands ask, until the test ends.
func atTerminal(t *testing.T) {
	before := canPrompt
	canPrompt = func() bool { return true }
	t.Cleanup(func() { canPrompt = before })
}

func TestTopicIsCreatedAlteredListedAndDeleted(t *testing.T) {
	o := startOperator(t)
	o.shows(`Created "orders", with 2 partitions`, "topic create orders --partitions 2 --set retention.ms=7d --set", "retention.bytes = 10 GiB")
	o.shows("retention.bytes 10737418240 (10 GiB)\nretention.ms 604800000 (7d)\n", "topic describe orders")
	o.exits(exitFailed, "topic create orders", "exists already")
	o.shows("exists already", "topic create orders --if-not-exists")

	o.run("topic alter orders --set retention.ms=forever --unset retention.bytes")
	o.shows("SETTING VALUE\nretention.ms -1 (unlimited)\n", "topic describe orders")
	for _, loses := range []string{"--set retention.ms=1h", "--set retention.bytes=1GB", "--set cleanup.policy=compact", "--partitions 3"} {
		o.exits(exitUsage, "topic alter orders "+loses, "add --yes")
		o.shows("Nothing was changed", "topic alter orders --dry-run "+loses)
	}
	o.exits(exitFailed, "topic alter orders --partitions 1 --set segment.ms=1h", "cannot have fewer")
	o.shows("SETTING VALUE\nretention.ms -1 (unlimited)\n", "topic describe orders")
	o.run("topic alter orders --partitions 3 --yes")
	o.prints("topic list", "TOPIC PARTITIONS REPLICAS HEALTH", "orders 3 1 ok")
	o.prints("topic list --json", `{"name":"orders","internal":false,"partitions":3,"replicas":1,"without_leader":0,"under_replicated":0}`)

	o.exits(exitUsage, "topic delete orders", `delete "orders" (3 partitions)`, "add --yes")
	o.exits(exitMissing, "topic delete orders other --yes", `no topic "other"`)
	o.shows("Nothing was changed", "topic delete orders --dry-run --yes")
	atTerminal(t)
	for _, answer := range []string{"", "n\n", "yesterday\n"} {
		_, err := o.feed(answer, "topic delete orders")
		failsWith(t, err, "nothing was changed")
	}
	o.shows("orders", "topic list")
	if out, err := o.feed("Y\r\n", "topic delete orders"); err != nil || !strings.Contains(out, `Deleted "orders"`) {
		t.Fatal(out, err)
	}
	o.prints("topic list --json")
}

func TestDescribeShowsWhichOffsetsAreHotArchivedOrBoth(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	o := startOperator(t, func(c *broker.Config) { c.Bucket = brokertest.BucketURL; brokertest.UseBucket(c, bucket) })
	awaitTiers := func(want string) {
		t.Helper()
		brokertest.Eventually(t, "the offsets are "+want, func() bool { return strings.Contains(o.run("topic describe events"), "\n0 0 0 0 "+want+"\n") })
	}
	o.run("topic create events --set local.retention.ms=0")
	awaitTiers("- - - 0")
	o.write("a\nb\nc\n", "events")
	awaitTiers("0-2 - - 3")
	o.run("topic alter events --unset local.retention.ms")
	o.write("d\ne\n", "events")
	awaitTiers("0-2 3-4 - 5")
	bucket.Down()
	o.write("f\n", "events")
	awaitTiers("0-2 3-4 5 6")
	var topic browse.Topic
	if err := json.Unmarshal([]byte(o.run("topic describe events --json")), &topic); err != nil || *topic.Partitions[0].Offsets != (browse.Tiers{HotStart: 3, ArchivedEnd: 5, End: 6}) {
		t.Fatalf("got %+v, %v", topic, err)
	}
	bucket.Intercept(nil)
	o.shows("a\nb\nc\nd\ne\nf\n", "topic consume events")
}

func TestConsumeAndTrimTakeAnOffsetATimeOrAnAge(t *testing.T) {
	o := startOperator(t)
	o.run("topic create events --partitions 2")
	now, lines := time.Now(), ""
	for age := 5; age > 0; age-- {
		lines += fmt.Sprintf(`{"value": "%dh", "timestamp": %d}`+"\n", age, now.Add(-time.Duration(age)*time.Hour).UnixMilli())
	}
	o.write(lines, "events --partition 1 --json --keep-timestamps")
	at := now.Add(-2 * time.Hour)
	for flags, want := range map[string]string{
		"": "5h 4h 3h 2h 1h", "--from|150m ago": "2h 1h", "--from|-1": "1h", "--from|-9|-n|2": "5h 4h", "--from|end": "", "--from|now": "", "-p|1|--from|3": "2h 1h",
		"-p|1|--from|5": "", "--from|" + at.Format(time.RFC3339): "2h 1h", fmt.Sprint("--from|@", at.UnixMilli()+1): "1h", "--until|210 minutes ago": "5h 4h",
		"-p|0": "", "--follow|--count|1": "5h",
	} {
		if got := strings.Join(strings.Fields(o.run("topic consume events", strings.FieldsFunc(flags, func(r rune) bool { return r == '|' })...)), " "); got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
	o.exits(exitUsage, "topic consume events --from 3", "say which with --partition")
	o.exits(exitUsage, "topic consume events --from yesterday", "is not a position", "2h ago")
	o.exits(exitFailed, "topic consume events -p 1 --from 6", "has no offset 6", "next record gets 5")
	o.exits(exitMissing, "topic consume events -p 2", "no partition 2")

	o.exits(exitUsage, "topic trim events --before end", "first 5 offsets", "add --yes")
	o.shows("events 1 0 2\n", "topic trim events --dry-run --before", "210m ago")
	o.shows("5h", "topic consume events")
	o.shows(`{"topic":"events","partition":1,"from":0,"to":3}`, "topic trim events -p 1 --before 3 --yes --json")
	o.prints("topic consume events", "2h", "1h")
	o.exits(exitFailed, "topic consume events -p 1 --from 2", "starts at 3")
}

func TestConsumeSkipsAbortedRecordsAndEndsAtAMarker(t *testing.T) {
	o := startOperator(t)
	o.run("topic create events")
	client := o.client(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic("events"))
	for _, value := range []string{"kept", "aborted", "kept too", "aborted too", "open"} {
		err := client.BeginTransaction()
		if err == nil {
			err = client.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr()
		}
		if err == nil && value != "open" {
			err = client.EndTransaction(t.Context(), kgo.TransactionEndTry(strings.HasPrefix(value, "kept")))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	o.prints("topic consume events", "kept", "kept too")
	o.prints("topic consume events --uncommitted", "kept", "aborted", "kept too", "aborted too", "open")
}

func TestRecordsSurviveJSONAndFilesFromWindows(t *testing.T) {
	o := startOperator(t)
	const clean = "a=1\nb=zwölf=12\n"
	for i, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n  \r\n"), "\n" + strings.TrimSpace(clean), inUTF16(clean), strings.ReplaceAll(clean, "\n", "\r")} {
		name := fmt.Sprint("file-", i)
		o.run("topic create " + name)
		o.shows("Wrote 2 records", "topic produce --key-separator = "+name+" --file", authtest.File(t, text))
		o.write(text, name+" --key-separator =")
		o.prints("topic consume --key-separator : "+name, "a:1", "b:zwölf=12", "a:1", "b:zwölf=12")
	}

	o.run("topic create odd")
	o.run("topic create copy")
	o.write(`{"key": {"base64": "/wA="}, "value": null, "headers": [{"key": "h", "value": "\u001b[2J"}]}`+"\n"+`{"key": "", "value": {"n":1}}`, "odd --json -H from=test")
	dumped := o.run("topic consume odd --json")
	for _, want := range []string{`"key":{"base64":"/wA="},"value":null,"headers":[{"key":"from","value":"test"},{"key":"h","value":"\u001b[2J"}]`, `"key":"","value":"{\"n\":1}"`} {
		if !strings.Contains(dumped, want) {
			t.Errorf("got %s, want %s in that", dumped, want)
		}
	}
	o.write(dumped, "copy --json --keep-timestamps")
	o.shows(strings.ReplaceAll(dumped, `"odd"`, `"copy"`), "topic consume copy --json")
}

func TestBadFileIsRefusedWholeAndABadStreamSaysHowFarItGot(t *testing.T) {
	o := startOperator(t)
	o.run("topic create events --set max.message.bytes=1KiB")
	for flags, text := range map[string]string{"--key-separator =": "a=1\r\n\r\nb\r\n", "--json": "{\"value\": \"a\"}\n\n{\"vlaue\": 1}\n", "-p 0": "a\n\n" + strings.Repeat("x", 2000)} {
		o.exits(exitFailed, "topic produce events "+flags+" --file "+authtest.File(t, text), "line 3", "nothing was written")
	}
	for _, line := range []string{"{\"value\": \"caf\xe9\"}", `{"value": "a"}],{"value": "b"}`, "{}", "null"} {
		_, err := o.feed(line, "topic produce events --json")
		failsWith(t, err, "line 1")
	}
	o.prints("topic consume events")
	_, err := o.feed("a=1\nb\nc=3\n", "topic produce events --key-separator =")
	failsWith(t, err, "line 2", "1 record written")
	o.prints("topic consume events", "1")
}

func TestGroupIsWatchedMovedAndDeleted(t *testing.T) {
	o := startOperator(t)
	o.run("topic create orders --partitions 2")
	o.write("a\nb\nc\n", "orders -p 0")
	o.write("d\n", "orders -p 1")
	o.exits(exitMissing, "group seek billing --to start", `no group "billing"`)
	o.shows("orders 0 - 0\norders 1 - 0\n", "group seek billing --topic orders --to start")
	o.prints("group list", "GROUP STATE MEMBERS LAG TOPICS", "billing Empty 0 4 orders")
	o.exits(exitUsage, "group seek billing --to end", "skips 4 offsets and reads 0 again", "add --yes")
	o.shows("orders 0 0 3\n", "group seek billing --to end --dry-run")
	o.run("group seek billing -p 0 --to 2 --yes")
	o.shows("orders 0 2 3 1 -\norders 1 0 1 1 -\n", "group describe billing")

	for protocol, opts := range map[string][]kgo.Opt{"classic": {kgo.Balancers(kgo.RoundRobinBalancer())}, "consumer": {kgo.ServerSideBalancer()}} {
		client := o.client(append(opts, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.ClientID("reader\x1b"))...)
		var values []string
		for len(values) < 2 && t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
		}
		if slices.Sort(values); !slices.Equal(values, []string{"c", "d"}) {
			t.Errorf("the group went on with %q", values)
		}
		o.shows(protocol+" protocol", "group describe billing")
		o.shows(`reader\u001b /127.0.0.1 2`, "group describe billing")
		o.exits(exitFailed, "group seek billing --to end --yes", "has members")
		o.exits(exitFailed, "group delete billing --yes", "has members")
		client.Close()
	}
	o.exits(exitMissing, "group describe biling", `did you mean "billing"?`)
	o.exits(exitUsage, "group delete billing", "2 offsets", "add --yes")
	o.run("group delete billing --yes")
	o.prints("group list --json")
}
