package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"shadowlog/broker/transform"
)

var web = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func (n *Node) call(method, path string, request ...byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(context.Background(), method, "http://"+n.HTTP+path, bytes.NewReader(request))
	if err != nil {
		return nil, err
	}
	resp, err := web.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s on %s gave %d %s", path, n, resp.StatusCode, strings.TrimSpace(string(body)))
	}
	return body, err
}

// errGone ends a wait early.
var errGone = errors.New("is not running")

// await tries until there is no error, for as long as the patience.
func (c *Cluster) await(try func() error) error {
	for deadline := time.Now().Add(c.Patience); ; time.Sleep(100 * time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || errors.Is(err, errGone) {
			return fmt.Errorf("%w: %w", ErrStuck, err)
		}
	}
}

func ready(nodes []*Node) error {
	for _, n := range nodes {
		if !n.Running() {
			return fmt.Errorf("%s %w", n, errGone)
		}
	}
	for _, n := range nodes {
		if _, err := n.call(http.MethodGet, "/ready"); err != nil {
			return err
		}
	}
	return nil
}

// AwaitReady waits until these nodes can serve clients.
func (c *Cluster) AwaitReady(nodes ...*Node) error {
	return c.await(func() error { return ready(nodes) })
}

type status struct {
	ID       int32  `json:"id"`
	State    string `json:"state"`
	Up       bool   `json:"up"`
	Replicas int    `json:"replicas"`
	InSync   int    `json:"in_sync"`
}

func (n *Node) view() ([]status, error) {
	body, err := n.call(http.MethodGet, "/v1/nodes")
	if err != nil {
		return nil, err
	}
	var view struct {
		Nodes []status `json:"nodes"`
	}
	err = json.Unmarshal(body, &view)
	return view.Nodes, err
}

// AwaitHealed waits until every member says that all members are up with every replica in sync, and no partition is
// being handed over. No fault may be under way.
func (c *Cluster) AwaitHealed() error {
	members := c.Members()
	return c.await(func() error {
		if err := ready(members); err != nil {
			return err
		}
		for _, n := range members {
			view, err := n.view()
			if err != nil {
				return err
			}
			healed := len(view) == len(members)
			for _, s := range view {
				healed = healed && s.Up && s.State == "active" && s.InSync == s.Replicas
			}
			if !healed {
				return fmt.Errorf("the members are %s, and %s sees %+v", members, n, view)
			}
		}
		return c.handOversDone()
	})
}

// Command asks each member in turn to drain, resume or decommission a node, until one agrees. Other faults may
// well make them refuse for a while.
func (c *Cluster) Command(n *Node, verb string) error {
	members, turn := c.Members(), int(n.ID)
	return c.await(func() error {
		turn++
		_, err := members[turn%len(members)].call(http.MethodPost, fmt.Sprintf("/v1/nodes/%d/%s", n.ID, verb))
		if verb == "decommission" && !n.Running() {
			return nil // an earlier try got through, and only its reply was lost
		}
		return err
	})
}

// Deploy returns once a member has taken the transform.
func (c *Cluster) Deploy(name string, spec transform.Spec) error {
	body, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return c.await(func() error {
		_, err := c.Members()[0].call(http.MethodPut, "/v1/transforms/"+name, body...)
		return err
	})
}
