package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"shadowlog/internal/schema"
)

// schemaPage is the most that the registry lists at once.
const schemaPage = 1000

// registryClient speaks Confluent's API to a node.
type registryClient struct{ adminClient }

// schemaVersion is a schema as the registry gives and takes it, and what `schema get --json` prints.
type schemaVersion struct {
	Subject    string            `json:"subject,omitempty"`
	Version    int32             `json:"version,omitempty"`
	ID         int32             `json:"id,omitempty"`
	Type       schema.Type       `json:"schemaType"`
	References []schemaReference `json:"references,omitempty"`
	Metadata   json.RawMessage   `json:"metadata,omitempty"`
	RuleSet    json.RawMessage   `json:"ruleSet,omitempty"`
	Text       string            `json:"schema,omitempty"`
	Deleted    bool              `json:"deleted,omitempty"`
}

type schemaReference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// schemaVerdict is what `schema check --json` prints.
type schemaVerdict struct {
	Compatible *bool    `json:"is_compatible"`
	Messages   []string `json:"messages"`
}

// schemaSetting has one field set. The registry takes a level under the name by which it gives it.
type schemaSetting struct {
	Level string `json:"compatibilityLevel,omitempty"`
	Mode  string `json:"mode,omitempty"`
}

// callRegistry is ask for the registry's routes. Sound may be nil.
func callRegistry[T schemaVersion | []schemaVersion | schemaVerdict | schemaSetting | json.RawMessage](
	ctx context.Context, c *registryClient, method, path string, body []byte, sound func(T) bool,
) (reply T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	err := c.send(ctx, method, path, body, func(d *json.Decoder) bool { return d.Decode(&reply) == nil && (sound == nil || sound(reply)) })
	return reply, err
}

// segment escapes dots too, or a subject named ".." would be a step in the path.
func segment(subject string) string {
	return "/" + strings.ReplaceAll(url.PathEscape(subject), ".", "%2E")
}

// versionPath takes zero for the latest.
func versionPath(subject string, version int32) string {
	name := "latest"
	if version != 0 {
		name = strconv.Itoa(int(version))
	}
	return "/subjects" + segment(subject) + "/versions/" + name
}

func (c *registryClient) schemaAt(ctx context.Context, method, path string, body []byte) (schemaVersion, error) {
	s, err := callRegistry(ctx, c, method, path, body, func(s schemaVersion) bool { return s.Text != "" })
	s.Type = cmp.Or(s.Type, schema.Avro)
	return s, err
}

func (c *registryClient) byID(ctx context.Context, id int32) (schemaVersion, error) {
	s, err := c.schemaAt(ctx, http.MethodGet, fmt.Sprint("/schemas/ids/", id), nil)
	s.ID = id
	return s, err
}

func (c *registryClient) byVersion(ctx context.Context, subject string, version int32, deleted bool) (schemaVersion, error) {
	return c.schemaAt(ctx, http.MethodGet, fmt.Sprintf("%s?deleted=%t", versionPath(subject, version), deleted), nil)
}

// versions lists a subject's versions, or with no subject the latest of each. It leaves their texts out.
func (c *registryClient) versions(ctx context.Context, subject string, deleted bool) (all []schemaVersion, _ error) {
	for offset := 0; ; offset += schemaPage {
		path := fmt.Sprintf("/schemas?subjectPrefix=%s&latestOnly=%t&deleted=%t&offset=%d&limit=%d", url.QueryEscape(subject), subject == "", deleted, offset, schemaPage)
		page, err := callRegistry[[]schemaVersion](ctx, c, http.MethodGet, path, nil, nil)
		if err != nil {
			return nil, err
		}
		for _, s := range page {
			if subject == "" || s.Subject == subject {
				all = append(all, schemaVersion{Subject: s.Subject, Version: s.Version, ID: s.ID, Type: cmp.Or(s.Type, schema.Avro), Deleted: s.Deleted})
			}
		}
		if len(page) == schemaPage {
			continue
		}
		if subject != "" && all == nil { // A list does not say whether the subject is missing or the right to it.
			_, err = c.byVersion(ctx, subject, 0, deleted)
		}
		return all, err
	}
}
