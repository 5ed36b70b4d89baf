package remote

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// The schemes of bucket URLs.
const (
	SchemeFile = "file"
	SchemeS3   = "s3"
)

// Location is a parsed bucket URL.
type Location struct {
	Scheme string
	// Bucket is empty for a folder.
	Bucket string
	// Path is a folder's absolute path, or a prefix with no slash at either end.
	Path             string
	Endpoint, Region string
}

const urlForms = "write file:///path or s3://bucket/prefix"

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
	case u.Scheme == SchemeS3:
		return parseCloud(u, query)
	case u.Scheme != SchemeFile:
		return Location{}, fmt.Errorf("scheme %q is not supported: %s", u.Scheme, urlForms)
	case u.Host != "" && u.Host != "localhost" || u.Path == "" || len(query) > 0:
		return Location{}, errors.New("a folder needs an absolute path after three slashes, and no options: write file:///path")
	}
	return Folder(u.Path)
}

func parseCloud(u *url.URL, query url.Values) (Location, error) {
	l := Location{u.Scheme, u.Host, strings.Trim(u.Path, "/"), strings.TrimRight(query.Get("endpoint"), "/"), query.Get("region")}
	if l.Bucket == "" || u.Port() != "" {
		return l, fmt.Errorf("it needs a bucket name after %s://, and a server goes in ?endpoint=http://host:port", l.Scheme)
	}
	if l.Path != "" && slices.ContainsFunc(strings.Split(l.Path, "/"), func(s string) bool { return s == "" || s == "." || s == ".." }) {
		return l, errors.New(`its prefix has an empty, "." or ".." part, which stores treat differently: remove it`)
	}
	for name := range query {
		if name != "endpoint" && name != "region" {
			return l, fmt.Errorf("option %q is unknown: the options are endpoint and region", name)
		}
	}
	if e, err := url.Parse(l.Endpoint); l.Endpoint != "" &&
		(err != nil || e.Scheme != "http" && e.Scheme != "https" || e.Host == "" || e.User != nil) {
		return l, errors.New("its endpoint must look like http://host:port or https://host")
	}
	return l, nil
}

// String is the location's URL.
func (l Location) String() string {
	u := url.URL{Scheme: l.Scheme, Host: l.Bucket, Path: l.Path}
	var options []string
	if l.Endpoint != "" {
		options = append(options, "endpoint="+l.Endpoint)
	}
	if l.Region != "" {
		options = append(options, "region="+l.Region)
	}
	u.RawQuery = strings.Join(options, "&")
	return u.String()
}
