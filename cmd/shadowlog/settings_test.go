package main

import (
	"encoding/binary"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/spf13/pflag"

	"shadowlog/broker"
)

// load reads settings as `start` does.
func load(t *testing.T, args []string, environ ...string) (_ *settings, warnings []string, _ error) {
	t.Helper()
	s, flags := &settings{Config: broker.DefaultConfig()}, pflag.NewFlagSet("start", pflag.ContinueOnError)
	s.addFlags(flags)
	flags.Bool("help", false, "") // cobra adds it
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	warnings, err := loadSettings(flags, environ)
	return s, warnings, err
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shadowlog.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func fromFile(t *testing.T, text string) *settings {
	t.Helper()
	s, _, err := load(t, []string{"--config", configFile(t, text)})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func failsWith(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error that says %q", err, phrase)
		}
	}
}

func TestFlagWinsOverVariableAndVariableOverFile(t *testing.T) {
	path := configFile(t, "data-dir: file\nbucket: file\nfollow: file\nseeds: [file]\nrestore: true\n")
	s, warnings, err := load(t, []string{"--config", path, "--data-dir", "flag", "--restore=false"},
		"SHADOWLOG_DATA_DIR=variable", "SHADOWLOG_BUCKET=variable=1", "SHADOWLOG_SEEDS=a,b", "SHADOWLOG_FOLLOW=", "LISTEN=other")
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	got, want := []string{s.DataDir, s.Bucket, s.Follow, s.Listen}, []string{"flag", "variable=1", "file", broker.DefaultConfig().Listen}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if s.Restore || !slices.Equal(s.Seeds, []string{"a", "b"}) {
		t.Errorf("got restore %v and seeds %q", s.Restore, s.Seeds)
	}
}

func TestListenersAreAListInAFlagAVariableOrTheFile(t *testing.T) {
	const want = "in=0.0.0.0:1,out=[::1]:2"
	flagged, _, _ := load(t, []string{"--listen", "earlier:1", "--listen", want}, "SHADOWLOG_ADVERTISE="+want)
	filed := fromFile(t, "listen:\n  - in=0.0.0.0:1\n  - out=[::1]:2\nadvertise: "+want)
	for _, got := range []string{flagged.Listen, flagged.Advertise, filed.Listen, filed.Advertise} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVariableCanNameTheFile(t *testing.T) {
	s, _, err := load(t, nil, "SHADOWLOG_CONFIG="+configFile(t, "node-id: 7"))
	if err != nil || s.NodeID != 7 {
		t.Errorf("got node %d, %v", s.NodeID, err)
	}
}

func TestUnknownVariablesAreIgnoredAndTyposWarnedOf(t *testing.T) {
	s, warnings, err := load(t, nil, "SHADOWLOG_PORT=tcp://host:9092", "SHADOWLOG_HELP=true", "SHADOWLOG_HOTSIZE=1GiB")
	want := []string{"ignoring SHADOWLOG_HOTSIZE: did you mean SHADOWLOG_HOT_SIZE?"}
	if err != nil || !slices.Equal(warnings, want) || s.HotSize != broker.Auto {
		t.Errorf("got warnings %q, hot size %d, error %v", warnings, s.HotSize, err)
	}
}

func TestBadVariableIsNamed(t *testing.T) {
	_, _, err := load(t, nil, "SHADOWLOG_ARCHIVE_INTERVAL=5")
	failsWith(t, err, "SHADOWLOG_ARCHIVE_INTERVAL", `"5"`, "such as 500ms")
}

func TestFileSetsEveryKindOfValue(t *testing.T) {
	s := fromFile(t, "# a comment\nlisten: 127.0.0.1:1\nshards: 3\nhot-size: 2MiB\ncache-size: 4096\n"+
		"archive-interval: 1m30s\nlog-level: debug\ndata-dir: 2024\n")
	if s.Listen != "127.0.0.1:1" || s.Shards != 3 || s.HotSize != 2<<20 || s.CacheSize != 4096 ||
		s.ArchiveInterval != 90*time.Second || s.logLevel != slog.LevelDebug || s.DataDir != "2024" {
		t.Errorf("got %+v", s)
	}
}

func TestFileMayComeFromAnyEditor(t *testing.T) {
	const bom, text = "\uFEFF", "data-dir: données\nshards: 3\n"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) string {
		var raw []byte
		for _, unit := range utf16.Encode([]rune(bom + windows)) {
			raw = order.AppendUint16(raw, unit)
		}
		return string(raw)
	}
	for name, encoded := range map[string]string{
		"BOM": bom + text, "CRLF": windows, "BOM and CRLF": bom + windows, "no last newline": strings.TrimSpace(text),
		"UTF-16LE": wide(binary.LittleEndian), "UTF-16BE": wide(binary.BigEndian),
		"two documents": "---\ndata-dir: données\n---\nshards: 3\n",
	} {
		t.Run(name, func(t *testing.T) {
			if s := fromFile(t, encoded); s.DataDir != "données" || s.Shards != 3 {
				t.Errorf("got data-dir %q and %d shards", s.DataDir, s.Shards)
			}
		})
	}
}

func TestEmptyFileChangesNothing(t *testing.T) {
	for _, text := range []string{"", "\n\n", "# only a comment\n", "---\n", "\uFEFF", "{}"} {
		got, want := fromFile(t, text).Config, broker.DefaultConfig()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestListsAreYAMLListsOrCommaSeparated(t *testing.T) {
	for text, want := range map[string][]string{
		"seeds: [a:1, b:2]": {"a:1", "b:2"}, "seeds:\n  - a:1\n  - b:2": {"a:1", "b:2"}, "seeds: a:1,b:2": {"a:1", "b:2"},
		"seeds: a:1": {"a:1"}, "seeds: []": nil,
	} {
		if got := fromFile(t, text).Seeds; !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestSwitchesTakeYesAndNo(t *testing.T) {
	for word, want := range map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "No": false, "off": false} {
		// One is on by default, and the other off.
		if s := fromFile(t, "restore: "+word+"\nauto-create-topics: "+word); s.Restore != want || s.AutoCreateTopics != want {
			t.Errorf("%s gave %v and %v", word, s.Restore, s.AutoCreateTopics)
		}
	}
}

func TestBadFileSaysWhereAndWhatToDo(t *testing.T) {
	for _, c := range []struct{ name, text, where, advice string }{
		{"mistyped key", "shards: 1\n\nhot_size: 1GiB", `line 3: key "hot_size" is unknown`, `did you mean "hot-size"?`},
		{"foreign key", "log.dirs: /data", `line 1: key "log.dirs" is unknown`, "shadowlog start --help"},
		{"config key", "config: other.yaml", `line 1: key "config" is unknown`, "shadowlog start --help"},
		{"help key", "help: true", `line 1: key "help" is unknown`, "shadowlog start --help"},
		{"duplicate key", "shards: 1\r\nnode-id: 1\r\nshards: 2\r\n", `line 3: key "shards" is also on line 1`, "keep one"},
		{"duplicate in a later document", "shards: 1\n---\nshards: 2", `line 3: key "shards" is also on line 1`, "keep one"},
		{"no value", "shards: 1\nbucket:", "line 2: bucket has no value", "remove the line"},
		{"list for one value", "bucket: [a, b]", "line 1", "takes a single value"},
		{"nested keys", "listen:\n  port: 9092", "line 1", "takes a single value"},
		{"bad number", "shards: many", `line 1: "many"`, "a whole number"},
		{"number too large", "node-id: 2147483648", `line 1: "2147483648"`, "a whole number"},
		{"bad duration", "archive-interval: 5", `line 1: "5"`, "such as 500ms"},
		{"bad switch", "restore: maybe", `line 1: "maybe"`, "true or false"},
		{"bad size", "hot-size: lots", `line 1: "lots"`, "such as 512MiB"},
		{"properties file", "shards=1", "line 1", "'key: value'"},
		{"broken YAML", "shards: 1\nlisten: a: b", "line 2", "'key: value'"},
		{"Latin-1", "data-dir: donn\xe9es", "", "in UTF-8"},
		{"too large", strings.Repeat("#", maxConfigSize+1), "", "check --config"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := configFile(t, c.text)
			_, _, err := load(t, []string{"--config", path})
			failsWith(t, err, path, c.where, c.advice)
		})
	}
}

func TestUnreadableFileIsNamed(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing.yaml")} {
		_, _, err := load(t, []string{"--config", path})
		failsWith(t, err, path, "check --config")
	}
}

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]size{
		"0": 0, "4096": 4096, "512MiB": 512 << 20, "512 mib": 512 << 20, "1.5GB": 1_500_000_000, "1.5GiB": 3 << 29, "2Gi": 2 << 30,
		"auto": broker.Auto, "AUTO": broker.Auto,
	} {
		var got, again size
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("%q gave %d, %v; want %d", text, got, err, want)
		}
		// What --help prints can be typed back in.
		if err := again.Set(got.String()); err != nil || again.String() != got.String() {
			t.Errorf("%q is shown as %q, which gave %d, %v", text, got.String(), again, err)
		}
	}
}

func TestBadSizesAreRefused(t *testing.T) {
	for _, text := range []string{"", "-1", "GiB", "1,5GB", "1.2.3MB", "10 apples", "8EiB", "99999999999999999999", "NaN"} {
		t.Run(text, func(t *testing.T) { failsWith(t, new(size).Set(text), "such as 512MiB") })
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("hot-size: 1.5GB\ncache-size: auto\nrestore: yes\nlog-level: warn\n", "SHADOWLOG_DISK_RESERVE=512 MiB")
	f.Add("seeds: &all [a:1, 'b:2']\nlisten: *all\n---\narchive-interval: 5s\nshards: 3\n", "SHADOWLOG_HOT_SIZ=1")
	f.Add("!!null [rack]", "")
	f.Add("superusers: [admin, 'CN=a,O=b']\nauth: [plain]\nmax-connections: auto\n", "SHADOWLOG_MEMORY=1GiB")
	f.Add("follow-topics:\n  - a\n  - b*\nrack: {a: b}\n", "SHADOWLOG_NODE_ID=1")
	path := filepath.Join(f.TempDir(), "shadowlog.yaml")
	f.Fuzz(func(t *testing.T, text, variable string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		s, _, err := load(t, []string{"--config", path}, variable)
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("the error has several lines: %q", err)
			}
			return
		}
		if least := min(s.HotSize, s.CacheSize, s.DiskReserve, s.Upkeep.ScrubRate); least < broker.Auto || s.file != path {
			t.Fatalf("a size is %d, and the config file %q", least, s.file)
		}
	})
}
