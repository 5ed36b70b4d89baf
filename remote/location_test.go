package remote

import (
	"strings"
	"testing"
)

func TestURLsAreParsed(t *testing.T) {
	for raw, want := range map[string]Location{
		"file:///var/my%20bucket/": {Scheme: "file", Path: "/var/my bucket"},
		"s3://logs":                {Scheme: "s3", Bucket: "logs"},
		"s3://logs/a/b/?endpoint=http://127.0.0.1:9/&region=eu-west-1": {"s3", "logs", "a/b", "http://127.0.0.1:9", "eu-west-1"},
	} {
		got, err := Parse(raw)
		if again, _ := Parse(got.String()); err != nil || got != want || again != want {
			t.Errorf("%s: got %+v, then %+v, error %v", raw, got, again, err)
		}
	}
}

func TestBadURLsSayWhatToWriteAndKeepSecrets(t *testing.T) {
	for raw, want := range map[string]string{
		"/var/bucket":                          "file:///path",
		"file://var/bucket":                    "three slashes",
		"ftp://host/x":                         `"ftp" is not supported`,
		"s3://":                                "bucket name",
		"s3://127.0.0.1:9000/b":                "?endpoint=",
		"s3://b/a/../c":                        "prefix",
		"s3://b?endpont=x":                     `"endpont" is unknown`,
		"s3://b?endpoint=127.0.0.1:9":          "http://host:port",
		"s3://key:SECRET@b/p":                  "environment",
		"s3://key:SECRET/x@b/p":                "not a URL",
		"s3://b?endpoint=http://k:SECRET@host": "http://host:port",
	} {
		if _, err := Parse(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", raw, err, want)
		}
	}
}
