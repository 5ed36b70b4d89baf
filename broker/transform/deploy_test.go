package transform_test

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/internal/sandbox"
)

func TestABadDeploymentIsRefusedWithItsReasonAndLeavesNothing(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(derived(upper))
	call[transform.Change](r, http.MethodPut, "transforms/guard", encode(inline(upper)))
	for words, edit := range map[string]func(*transform.Spec){
		"SyntaxError":         func(s *transform.Spec) { s.Code = []byte("function (") },
		"no function":         func(s *transform.Spec) { s.Code = []byte("let x = 1") },
		"WebAssembly":         func(s *transform.Spec) { s.Language = sandbox.Wasm },
		"language":            func(s *transform.Spec) { s.Language = "perl" },
		"time":                func(s *transform.Spec) { s.Limits.Time = 1 << 62 },
		"there is no topic":   func(s *transform.Spec) { s.Input = "none" },
		"from 1 to 32":        func(s *transform.Spec) { s.Outputs = nil },
		"must all be differe": func(s *transform.Spec) { s.DeadLetter = "new" },
		"reserved":            func(s *transform.Spec) { s.Outputs = []string{"__consumer_offsets"} },
		"characters other":    func(s *transform.Spec) { s.Outputs = []string{"a/b"} },
		"has no output":       func(s *transform.Spec) { s.Inline = true },
		"already has":         func(s *transform.Spec) { s.Inline, s.Outputs = true, nil },
		"without end":         func(s *transform.Spec) { s.Input, s.DeadLetter = "out", "in" },
		"not a position":      func(s *transform.Spec) { s.From = "soon" },
		"has no offset 5":     func(s *transform.Spec) { s.From = "5" },
	} {
		spec := derived(upper)
		spec.Outputs = []string{"new"}
		edit(&spec)
		if status, reply := r.Any().Call(http.MethodPut, "/v1/transforms/g", encode(spec)); status != http.StatusBadRequest && status != http.StatusConflict || !strings.Contains(reply, words) {
			t.Errorf("got %d %s, want %q", status, reply, words)
		}
	}
	for _, bad := range [][3]string{
		{"f", encode(inline(upper)), "delete it first"}, {"a%20b", encode(derived(upper)), "is no name"}, {"g", `{"inptu": "in"}`, "inptu"},
		{"g", `{"code": "` + strings.Repeat("A", 2*sandbox.MaxCode) + `"}`, "16 MiB"},
	} {
		if status, reply := r.Any().Call(http.MethodPut, "/v1/transforms/"+bad[0], bad[1]); status != http.StatusBadRequest || !strings.Contains(reply, bad[2]) {
			t.Errorf("got %d %s, want %q", status, reply, bad[2])
		}
	}
	if status, reply := r.Any().Call(http.MethodPost, "/v1/transforms/f/resume", `{"skip": true}`); status != http.StatusBadRequest || !strings.Contains(reply, "nothing to skip") {
		t.Errorf("got %d %s", status, reply)
	}
	client := r.client()
	defer client.Close()
	if slices.Contains(client.TopicNames(t.Context()), "new") || len(call[admin.Transforms](r, http.MethodGet, "transforms", "").Transforms) != 2 {
		t.Error("something was left")
	}
}

func TestATransformShowsAndDoesNoMoreThanItsUserCould(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	n := brokertest.Start(t, config)
	root := n.Dial().Login("admin")
	root.Create("in", 1)
	root.Produce("in", 0, "throw")
	root.AddUser("ops")
	spec := derived(upper)
	spec.Env = map[string]string{"SALT": "pepper"}
	expect := func(user, method, path, body string, want int) string {
		t.Helper()
		req, _ := http.NewRequestWithContext(t.Context(), method, "http://"+n.Info().HTTP+"/v1/transforms"+path, strings.NewReader(body))
		req.SetBasicAuth(user, brokertest.PasswordOf(user))
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		reply, _ := io.ReadAll(resp.Body)
		if resp.StatusCode != want || strings.Contains(string(reply), "pepper") {
			t.Fatalf("%s %s: got %d %s, want %d", method, path, resp.StatusCode, reply, want)
		}
		return string(reply)
	}
	for _, right := range []string{"allow ops alter cluster", "allow ops write topic out", "allow ops create topic out", "allow ops read topic in"} {
		expect("ops", http.MethodPut, "/f", encode(spec), http.StatusForbidden)
		root.Grant(right)
	}
	expect("ops", http.MethodPut, "/f", encode(spec), http.StatusOK)
	brokertest.Eventually(t, "it stops", func() bool {
		return strings.Contains(expect("ops", http.MethodGet, "", "", http.StatusOK), "cannot take")
	})
	if err := root.Revoke("allow ops read topic in"); err != nil {
		t.Fatal(err)
	}
	var list admin.Transforms
	if err := json.Unmarshal([]byte(expect("ops", http.MethodGet, "", "", http.StatusOK)), &list); err != nil || list.Transforms[0].Stops[0].Error != "" {
		t.Errorf("got %+v, %v", list, err)
	}
	expect("ops", http.MethodGet, "/f/logs", "", http.StatusForbidden)
}
