package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/archiver/audit"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/vfs"
	"shadowlog/remote/file"
)

func tryBucket(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetArgs(append([]string{"bucket"}, args...))
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func bucketPrints(t *testing.T, pattern string, args ...string) string {
	t.Helper()
	out, err := tryBucket(t, args...)
	if err != nil || !regexp.MustCompile(pattern).MatchString(out) {
		t.Errorf("bucket %q gave %v and\n%s\nwant %s", args, err, out, pattern)
	}
	return out
}

// stoppedCluster returns the folder that a node has archived three records to.
func stoppedCluster(t *testing.T) string {
	folder := t.TempDir()
	n := brokertest.Start(t, brokertest.OriginConfig(file.New(vfs.OS{}, folder)))
	n.Dial().Create("events", 2, "flush.ms", "5")
	client, err := kgo.NewClient(kgo.SeedBrokers(n.Info().Kafka), kgo.DefaultProduceTopic("events"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	err = client.ProduceSync(t.Context(),
		&kgo.Record{Timestamp: time.UnixMilli(1000), Value: []byte("<é> \x1b[2J \u009b \u202e \x7f \U000e0001")},
		&kgo.Record{Timestamp: time.UnixMilli(2000), Key: []byte{0xff}, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}},
		&kgo.Record{Timestamp: time.UnixMilli(3000), Key: []byte{}, Value: []byte(strings.Repeat("z", 500))},
	).FirstErr()
	if err != nil {
		t.Fatal(err)
	}
	n.Shutdown()
	return folder
}

func TestBucketCommandsReadAStoppedCluster(t *testing.T) {
	folder := stoppedCluster(t)
	url := "file://" + folder
	bucketPrints(t, `(?s)Incarnation +1, .*events +0 +\d +0 +3 +\d+ B +1970-01-01T00:00:03.000Z\nevents +1 +\d +0 +0 +0 B +-\n$`, "inspect", url)
	bucketPrints(t, `flush.ms +5\n$`, "inspect", url, "--topic", "events")
	var overview audit.Overview
	if err := json.Unmarshal([]byte(bucketPrints(t, `^\{`, "inspect", url, "--json")), &overview); err != nil || overview.Topics[0].Partitions[0].End != 3 {
		t.Errorf("got %+v, %v", overview, err)
	}

	first := `{"topic":"events","partition":0,"offset":0,"timestamp":1000,"key":null,"value":"<é> \u001b[2J \u009b \u202e \u007f \udb40\udc01"}` + "\n"
	second := `{"topic":"events","partition":0,"offset":1,"timestamp":2000,"key":{"base64":"/w=="},"value":null,"headers":[{"key":"h","value":"v"}]}` + "\n"
	bucketPrints(t, "^"+regexp.QuoteMeta(first+second)+`.*"key":"","value":"z{500}"}\n$`, "dump", url, "--topic", "events")
	for _, from := range []string{"--offset=1", "--time=1500", "--time=1970-01-01T01:00:02+01:00"} {
		bucketPrints(t, "^"+regexp.QuoteMeta(second)+"$", "dump", url, "--topic", "events", "--partition", "0", from, "--count", "1")
	}

	bucketPrints(t, `^Sound: .* of 2 partitions.\n$`, "verify", url)
	segments, _ := filepath.Glob(filepath.Join(folder, "*", "*", "segments", "*"))
	for _, segment := range segments {
		if err := os.Remove(segment); err != nil {
			t.Fatal(err)
		}
	}
	for want, args := range map[string][]string{
		`missing: topic "events" partition 0 offsets 0 to`: {"verify", url},
		`"topic":"events","partition":0,"start":0,`:        {"verify", url, "--json"},
	} {
		if out, err := tryBucket(t, args...); err == nil || !strings.Contains(out, want) {
			t.Errorf("bucket %q gave %v and\n%s", args, err, out)
		}
	}
	if _, err := tryBucket(t, "verify", url, "--topic", "\x1b[2J"); err == nil || !strings.Contains(err.Error(), `no topic "\x1b[2J"`) {
		t.Errorf("got %q", err)
	}
}

func TestBadBucketCommandGetsOneClearLine(t *testing.T) {
	url := "file://" + t.TempDir()
	for line, want := range map[string]string{
		"inspect":                                    "give one bucket URL",
		"inspect ./folder":                           "file:///path",
		"verify URL":                                 "holds no cluster",
		"verify URL/absent":                          "give the URL that the cluster has",
		"dump URL":                                   "give --topic",
		"dump URL --topic t --offset -1":             "cannot be negative",
		"dump URL --topic t --count 0":               "at least 1",
		"dump URL --topic t --time yesterday":        "is not a time",
		"dump URL --topic t --offset 1 --time 10000": "either --offset or --time",
	} {
		out, err := tryBucket(t, strings.Fields(strings.Replace(line, "URL", url, 1))...)
		if err == nil || out != "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("bucket %s gave %q and %v, want %q", line, out, err, want)
		}
	}
}
