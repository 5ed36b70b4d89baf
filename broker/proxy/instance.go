package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/route"
	"shadowlog/internal/browse"
	"shadowlog/internal/wake"
)

const (
	maxInstances = 256
	maxName      = 255
	// maxPoll is the longest wait for records.
	maxPoll = 20 * time.Second
)

// instanceKey has its owner, so that users neither reach each other's instances nor take each other's names.
type instanceKey struct {
	// owner has no host, since a client's address may change.
	owner       access.Caller
	group, name string
}

// instance is a consumer.
type instance struct {
	instanceKey
	settings
	directory *directory.Directory
	// life ends with the instance's removal, and ends its requests.
	life context.Context
	end  context.CancelFunc
	// used and users are under Proxy.mu.
	used  time.Time
	users int

	// turn is held by a request, and guards member and rounds.
	turn   chan struct{}
	member *member
	rounds int

	// mu is held from a fetch until its reply is written, so that a rebalance sees positions that are settled.
	mu      sync.Mutex
	cursors map[browse.Key]*cursor
	changed wake.Signal
}

type settings struct {
	format     format
	reset      string
	autoCommit bool
	minBytes   int64
	timeout    time.Duration
}

type instanceConfig struct {
	Name       scalar `json:"name"`
	ID         scalar `json:"id"`
	Format     scalar `json:"format"`
	Reset      scalar `json:"auto.offset.reset"`
	AutoCommit scalar `json:"auto.commit.enable"`
	MinBytes   scalar `json:"fetch.min.bytes"`
	Timeout    scalar `json:"consumer.request.timeout.ms"`
}

// scalar is a setting, which clients write with quotes or without.
type scalar string

func (s *scalar) UnmarshalJSON(text []byte) error {
	if text[0] == '"' || isNull(text) {
		return json.Unmarshal(text, (*string)(s))
	} else if text[0] == '{' || text[0] == '[' {
		return errors.New("a setting must be a string, a number or a boolean")
	}
	*s = scalar(text)
	return nil
}

func (s scalar) or(usual string) string { return strings.ToLower(cmp.Or(string(s), usual)) }

func (c *instanceConfig) settings() (s settings, _ error) {
	bad := func(name string, value scalar, want string) error {
		return fail(codeBadConfig, "%s is %.40q: write %s", name, value, want)
	}
	s.format, s.reset, s.autoCommit = format(c.Format.or("binary")), c.Reset.or("latest"), c.AutoCommit.or("true") == "true"
	if _, known := schemaTypes[s.format]; !known {
		return s, bad("format", c.Format, "binary, json, avro, jsonschema or protobuf")
	}
	if s.reset != "earliest" && s.reset != "latest" && s.reset != "none" {
		return s, bad("auto.offset.reset", c.Reset, "earliest, latest or none")
	}
	if !s.autoCommit && c.AutoCommit.or("") != "false" {
		return s, bad("auto.commit.enable", c.AutoCommit, "true or false")
	}
	var err error
	if s.minBytes, err = strconv.ParseInt(c.MinBytes.or("-1"), 10, 32); err != nil || s.minBytes < -1 {
		return s, bad("fetch.min.bytes", c.MinBytes, "a number of bytes, or -1")
	}
	millis, err := strconv.ParseInt(c.Timeout.or("1000"), 10, 32)
	if s.timeout = time.Duration(millis) * time.Millisecond; err != nil || millis < 0 {
		return s, bad("consumer.request.timeout.ms", c.Timeout, "a number of milliseconds")
	}
	return s, nil
}

func checkName(what, name string) error {
	if name == "" || name == "." || name == ".." || name == "/" || len(name) > maxName || !utf8.ValidString(name) {
		return fail(codeBadConfig, "%s is %.40q: write 1 to %d bytes of UTF-8 that can be part of a path", what, name, maxName)
	}
	return nil
}

type instanceView struct {
	ID      string `json:"instance_id"`
	BaseURI string `json:"base_uri"`
}

func (r *request) instanceKey(group, name string) instanceKey {
	return instanceKey{access.Caller{Principal: r.Caller.Principal, Super: r.Caller.Super, Guest: r.Caller.Guest}, group, name}
}

func createInstance(r *request) error {
	// The pattern takes the rest of the path, since Confluent's own example ends with a slash.
	escaped := strings.TrimSuffix(strings.TrimPrefix(r.URL.EscapedPath(), "/consumers/"), "/")
	group, err := url.PathUnescape(escaped)
	if err != nil || strings.Contains(escaped, "/") {
		return fail(http.StatusNotFound, "there is no such route")
	}
	if err := cmp.Or(checkName("the group", group), r.need(access.Read, access.Group(group))); err != nil {
		return err
	}
	config, err := readInput[instanceConfig](r)
	if refused, ok := errors.AsType[*route.Error](err); ok && refused.Code == http.StatusUnprocessableEntity {
		return fail(codeBadConfig, "%v", err)
	} else if err != nil {
		return err
	}
	config = cmp.Or(config, &instanceConfig{})
	name := cmp.Or(string(config.ID), string(config.Name), "rest-consumer-"+strings.ToLower(rand.Text()))
	in := &instance{
		instanceKey: r.instanceKey(group, name), directory: r.Directory, used: time.Now(), turn: make(chan struct{}, 1), cursors: map[browse.Key]*cursor{},
	}
	in.settings, err = config.settings()
	if err = cmp.Or(err, checkName("name", name)); err != nil {
		return err
	}
	if err := r.proxy.add(in); err != nil {
		return err
	}
	scheme := "http://"
	if r.TLS != nil {
		scheme = "https://"
	}
	return reply(r, instanceView{name, scheme + r.Host + "/consumers/" + url.PathEscape(group) + "/instances/" + url.PathEscape(name)})
}

func (p *Proxy) add(in *instance) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.instances[in.instanceKey] != nil:
		return fail(codeInstanceExists, "%s already has an instance %q on this node", browse.AboutGroup(in.group), in.name)
	case len(p.instances) >= maxInstances:
		return fail(codeBusy, "this node has %d consumer instances, which is the most: delete one, or use another node", maxInstances)
	}
	in.life, in.end = context.WithCancel(p.life)
	p.instances[in.instanceKey] = in
	return nil
}

// removeIdle returns the instances that were last used before a time. The caller must abandon them.
func (p *Proxy) removeIdle(before time.Time) (idle []*instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, in := range p.instances {
		if in.users == 0 && in.used.Before(before) {
			delete(p.instances, key)
			idle = append(idle, in)
		}
	}
	return idle
}

// abandon ends an instance whose client has gone. That client may not have dealt with its last reply, so nothing is committed.
func (in *instance) abandon() {
	in.end()
	in.mu.Lock()
	clear(in.cursors)
	in.mu.Unlock()
	in.leave()
}

func deleteInstance(r *request) error {
	p, key := r.proxy, r.instanceKey(r.PathValue("group"), r.PathValue("instance"))
	p.mu.Lock()
	in := p.instances[key]
	delete(p.instances, key)
	p.mu.Unlock()
	if in == nil {
		return errNoInstance
	}
	in.end()
	in.turn <- struct{}{}
	defer func() { <-in.turn }()
	in.release(r)
	return r.noContent()
}

// serveInstance gives an instance one request at a time.
func serveInstance(handle func(*instance, *request) error) func(*Proxy, route.Call) {
	return serve(func(r *request) error {
		key := r.instanceKey(r.PathValue("group"), r.PathValue("instance"))
		if err := r.need(access.Read, access.Group(key.group)); err != nil {
			return err
		}
		in := r.proxy.use(key)
		if in == nil {
			return errNoInstance
		}
		defer r.proxy.unuse(in)
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		defer context.AfterFunc(in.life, cancel)()
		r.ctx = ctx
		err := error(errBusy)
		select {
		case in.turn <- struct{}{}:
			defer func() { <-in.turn }()
			if in.life.Err() == nil {
				err = handle(in, r)
			}
		case <-ctx.Done():
		}
		if err != nil && in.life.Err() != nil {
			return errNoInstance
		}
		return err
	})
}

func (p *Proxy) use(key instanceKey) *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := p.instances[key]
	if in != nil {
		in.users++
	}
	return in
}

func (p *Proxy) unuse(in *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	in.users, in.used = in.users-1, time.Now()
}
