package remote

import (
	"strings"
	"testing"
)

func TestURLsAreParsed(t *testing.T) {
	for raw, want := range map[string]Location{
		"file:///var/my%20bucket/": {Scheme: "file", Path: "/var/my bucket"},
		"s3://logs":                {Scheme: "s3", Bucket: "logs"},
		"s3://logs/a/b/?endpoint=http://127.0.0.1:9/&region=eu-west-1": {
			Scheme: "s3", Bucket: "logs", Path: "a/b", Endpoint: "http://127.0.0.1:9", Region: "eu-west-1",
		},
		"s3://logs?sse=kms&sse-kms-key=arn:aws:kms:r:1:alias/a%26b&sse-bucket-key=true": {
			Scheme: "s3", Bucket: "logs", Encryption: Encryption{"kms", "arn:aws:kms:r:1:alias/a&b", true},
		},
		"gs://my_logs/a": {Scheme: "gs", Bucket: "my_logs", Path: "a"},
		"azblob://logs/a?account=acme&endpoint=http://[::1]:9/acme": {
			Scheme: "azblob", Bucket: "logs", Path: "a", Account: "acme", Endpoint: "http://[::1]:9/acme",
		},
	} {
		got, err := Parse(raw)
		if again, _ := Parse(got.String()); err != nil || got != want || again != want {
			t.Errorf("%s: got %+v, then %+v, error %v", raw, got, again, err)
		}
	}
}

func TestBadURLsSayWhatToWriteAndKeepSecrets(t *testing.T) {
	for raw, want := range map[string]string{
		"/var/bucket":                              "file:///path",
		"file://var/bucket":                        "three slashes",
		"ftp://host/x":                             `"ftp" is not supported`,
		"s3://":                                    "bucket name",
		"s3://127.0.0.1:9000/b":                    "?endpoint=",
		"s3://b/a/../c":                            "prefix",
		"s3://b?endpont=x":                         `"endpont" is unknown`,
		"s3://b?endpoint=127.0.0.1:9":              "http://host:port",
		"s3://key:SECRET@b/p":                      "environment",
		"s3://key:SECRET/x@b/p":                    "not a URL",
		"s3://b?endpoint=http://k:SECRET@host":     "http://host:port",
		"azblob://c?endpoint=https://h?sig=SECRET": "http://host:port",
		"azblob://c?sig=SECRET":                    "takes endpoint, account",
		"azblob://c?account=SECRET":                "account's name",
		"gs://b?region=eu":                         `"region" is unknown`,
		"s3://b?sse=SECRET":                        "sse=s3 or sse=kms",
		"s3://b?sse=s3&sse-kms-key=k":              "need sse=kms",
		"s3://b?sse=kms&sse-kms-key=":              "is empty",
		"s3://b?sse=kms&sse-bucket-key=no":         "sse-bucket-key=true",
	} {
		if _, err := Parse(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", raw, err, want)
		}
	}
}

func FuzzLocation(f *testing.F) {
	for _, raw := range []string{
		"file:///var/lib/a%20b", "file://localhost/x/../y", "s3://user:secret@bucket", "gs://bucket/a/b/?endpoint=http://[::1]:4443/",
		"s3://bucket/prefix?endpoint=https://host&region=eu-west-1&sse=kms&sse-kms-key=arn:aws:kms:a/b&sse-bucket-key=true",
		"azblob://container/prefix?account=name1",
	} {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		// A node stores its bucket's URL, and compares it with the flag at each start.
		if l, err := Parse(raw); err == nil {
			if again, err := Parse(l.String()); err != nil || again != l {
				t.Fatalf("%#v became %#v, %v", l, again, err)
			}
		}
	})
}
