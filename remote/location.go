package remote

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// The schemes of bucket URLs.
const (
	SchemeFile  = "file"
	SchemeS3    = "s3"
	SchemeGCS   = "gs"
	SchemeAzure = "azblob"
)

// The kinds of server-side encryption in S3.
const (
	EncryptS3  = "s3"
	EncryptKMS = "kms"
)

// Location is a parsed bucket URL. It is comparable, and holds no secret.
type Location struct {
	Scheme string
	// Bucket is empty for a folder, and a container in Azure.
	Bucket string
	// Path is a folder's absolute path, or a prefix with no slash at either end.
	Path             string
	Endpoint, Region string
	// Account is an Azure storage account.
	Account    string
	Encryption Encryption
}

// Encryption is what S3 is asked to do with new objects. The zero value leaves it to the bucket.
type Encryption struct {
	Kind, KMSKey string
	BucketKey    bool
}

const urlForms = "write file:///path or s3://bucket/prefix or gs://bucket/prefix or azblob://container/prefix"

var (
	optionsOf = map[string][]string{
		SchemeS3:    {"endpoint", "region", "sse", "sse-kms-key", "sse-bucket-key"},
		SchemeGCS:   {"endpoint"},
		SchemeAzure: {"endpoint", "account"},
	}
	accountName = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
	// readable undoes the escapes that a query does not need.
	readable = strings.NewReplacer("%3A", ":", "%2F", "/", "%5B", "[", "%5D", "]")
)

// Folder is the location of a local folder.
func Folder(path string) (Location, error) {
	abs, err := filepath.Abs(path)
	return Location{Scheme: SchemeFile, Path: abs}, err
}

// Parse reads a bucket URL. Its errors never repeat the URL, which may hold a secret by mistake.
func Parse(raw string) (Location, error) {
	u, err := url.Parse(raw)
	if err != nil {
		return Location{}, errors.New("it is not a URL: " + urlForms)
	}
	query, err := url.ParseQuery(u.RawQuery)
	switch {
	case u.User != nil:
		return Location{}, errors.New("it holds a user or password: give credentials in the environment instead")
	case err != nil || u.Fragment != "" || u.Opaque != "":
		return Location{}, errors.New("it is malformed: " + urlForms)
	case optionsOf[u.Scheme] != nil:
		return parseCloud(u, query)
	case u.Scheme != SchemeFile:
		return Location{}, fmt.Errorf("scheme %q is not supported: %s", u.Scheme, urlForms)
	case u.Host != "" && u.Host != "localhost" || u.Path == "" || len(query) > 0:
		return Location{}, errors.New("a folder needs an absolute path after three slashes, and no options: write file:///path")
	}
	return Folder(u.Path)
}

func parseCloud(u *url.URL, query url.Values) (Location, error) {
	l := Location{
		Scheme: u.Scheme, Bucket: u.Host, Path: strings.Trim(u.Path, "/"),
		Endpoint: strings.TrimRight(query.Get("endpoint"), "/"), Region: query.Get("region"), Account: query.Get("account"),
	}
	if l.Bucket == "" || u.Port() != "" {
		return Location{}, fmt.Errorf("it needs a bucket name after %s://, and a server goes in ?endpoint=http://host:port", l.Scheme)
	}
	if l.Path != "" && slices.ContainsFunc(strings.Split(l.Path, "/"), func(s string) bool { return s == "" || s == "." || s == ".." }) {
		return Location{}, errors.New(`its prefix has an empty, "." or ".." part, which stores treat differently: remove it`)
	}
	for name := range query {
		if known := optionsOf[l.Scheme]; !slices.Contains(known, name) {
			return Location{}, fmt.Errorf("option %q is unknown: %s:// takes %s", name, l.Scheme, strings.Join(known, ", "))
		}
	}
	if l.Endpoint != "" && !IsEndpoint(l.Endpoint) {
		return Location{}, errors.New("its endpoint must look like http://host:port or https://host")
	}
	if l.Account != "" && !IsAccount(l.Account) {
		return Location{}, errors.New("its account must be a storage account's name, of 3 to 24 small letters and digits")
	}
	var err error
	l.Encryption, err = parseEncryption(query)
	return l, err
}

// IsEndpoint reports whether raw is a server's URL, without the parts in which a secret could hide.
func IsEndpoint(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && !strings.ContainsAny(raw, "?#")
}

// IsAccount reports whether name can be an Azure storage account's.
func IsAccount(name string) bool { return accountName.MatchString(name) }

func parseEncryption(query url.Values) (Encryption, error) {
	e := Encryption{query.Get("sse"), query.Get("sse-kms-key"), query.Has("sse-bucket-key")}
	switch {
	case query.Has("sse") && e.Kind != EncryptS3 && e.Kind != EncryptKMS:
		return Encryption{}, errors.New("its encryption must be sse=s3 or sse=kms")
	case e.Kind != EncryptKMS && (query.Has("sse-kms-key") || e.BucketKey):
		return Encryption{}, errors.New("sse-kms-key and sse-bucket-key need sse=kms")
	case query.Has("sse-kms-key") && e.KMSKey == "":
		return Encryption{}, errors.New("its sse-kms-key is empty: give a key's ID or ARN, or leave it out for the key that AWS manages")
	case e.BucketKey && query.Get("sse-bucket-key") != "true":
		return Encryption{}, errors.New("write sse-bucket-key=true, or leave it out for the bucket's own setting")
	}
	return e, nil
}

// String is the location's URL.
func (l Location) String() string {
	var options []string
	add := func(name, value string) {
		if value != "" {
			options = append(options, name+"="+readable.Replace(url.QueryEscape(value)))
		}
	}
	add("endpoint", l.Endpoint)
	add("region", l.Region)
	add("account", l.Account)
	add("sse", l.Encryption.Kind)
	add("sse-kms-key", l.Encryption.KMSKey)
	if l.Encryption.BucketKey {
		add("sse-bucket-key", "true")
	}
	u := url.URL{Scheme: l.Scheme, Host: l.Bucket, Path: l.Path, RawQuery: strings.Join(options, "&")}
	return u.String()
}
