package broker

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"shadowlog/broker/cluster"
	"shadowlog/broker/kafka"
)

const maxListeners = 16

var listenerName = regexp.MustCompile(`^[a-z0-9_-]{1,32}$`)

// listenerConfig is all that the flags say of one Kafka listener.
type listenerConfig struct {
	name, listen, advertise string
}

// parseListeners reads a list of host:port or name=host:port. As in Kafka, the case of a name does not matter.
func parseListeners(flag, list string) (parsed cluster.Listeners, _ error) {
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		l := cluster.Listener{Name: cluster.DefaultListener, Address: item}
		if name, address, named := strings.Cut(item, "="); named {
			l = cluster.Listener{Name: strings.ToLower(strings.TrimSpace(name)), Address: strings.TrimSpace(address)}
		}
		_, _, err := splitAddress(l.Address)
		switch {
		case strings.Contains(item, "://"):
			return nil, fmt.Errorf("--%s has %q, in Kafka's form: write name=host:port, and set its security with --tls-cert and --auth", flag, item)
		case err != nil:
			return nil, fmt.Errorf("--%s has %q, which is not an address: write host:port or name=host:port, with commas between several", flag, item)
		case !listenerName.MatchString(l.Name):
			return nil, fmt.Errorf("--%s has the name %q: use 1 to 32 letters, digits, '-' and '_'", flag, l.Name)
		case l.Name == httpListener:
			return nil, fmt.Errorf("--%s has the name %q, which is that of --http-listen: choose another", flag, l.Name)
		case parsed.Address(l.Name) != "" && l.Name == cluster.DefaultListener:
			return nil, fmt.Errorf("--%s has two addresses with no name: write name=host:port", flag)
		case parsed.Address(l.Name) != "":
			return nil, fmt.Errorf("--%s names %q twice: give each listener a name of its own", flag, l.Name)
		case len(parsed) == maxListeners:
			return nil, fmt.Errorf("--%s has more than the %d listeners that a node can have", flag, maxListeners)
		}
		parsed = append(parsed, l)
	}
	return parsed, nil
}

// listeners matches --advertise with --listen, by name.
func (c *Config) listeners() (configs []listenerConfig, _ error) {
	bound, err := parseListeners("listen", c.Listen)
	var given cluster.Listeners
	if err == nil && c.Advertise != "" {
		given, err = parseListeners("advertise", c.Advertise)
	}
	if err != nil {
		return nil, err
	}
	for _, l := range given {
		switch {
		case !isReachable(l.Address):
			return nil, fmt.Errorf("--advertise has %q, which is not an address that a client can connect to: write host:port", l.Address)
		case bound.Address(l.Name) == "":
			return nil, fmt.Errorf("--advertise has %s, which matches none of --listen %s: use the same names in both", cluster.Listeners{l}, bound)
		}
	}
	for i, l := range bound {
		if _, port, _ := splitAddress(l.Address); port != 0 && slices.ContainsFunc(bound[:i], func(other cluster.Listener) bool { return other.Address == l.Address }) {
			return nil, fmt.Errorf("--listen has %s twice: give each listener a port of its own", l.Address)
		}
		configs = append(configs, listenerConfig{name: l.Name, listen: l.Address, advertise: given.Address(l.Name)})
	}
	return configs, nil
}

// listenForClients binds the Kafka listeners, and notes their advertised addresses.
func (n *Node) listenForClients(bind func(flag, address string) (net.Listener, error)) (listeners []kafka.Listener, _ error) {
	configs, err := n.config.listeners()
	if err != nil {
		return nil, err
	}
	for _, c := range configs {
		socket, err := bind("listen", c.listen)
		if err != nil {
			return nil, err
		}
		address, err := advertised("advertise", c.advertise, c.listen, socket)
		if err != nil {
			return nil, err
		}
		p := n.protect(c.name, socket)
		if len(listeners) == 0 {
			n.info.KafkaTLS = p.tls != nil
		}
		listeners = append(listeners, kafka.Listener{Listener: socket, Name: c.name, TLS: p.tls, Anonymous: p.anonymous})
		n.info.Kafka, n.info.Listeners = cmp.Or(n.info.Kafka, address), append(n.info.Listeners, cluster.Listener{Name: c.name, Address: address})
	}
	return listeners, nil
}

// warnOfMissingListeners is not a refusal, since a rolling restart that adds or drops a listener passes through this state.
func (n *Node) warnOfMissingListeners() {
	view := n.directory.Controller.View()
	for _, id := range view.NodeIDs() {
		other := view.Nodes[id].Listeners
		if len(other) != len(n.info.Listeners) || slices.ContainsFunc(other, func(l cluster.Listener) bool { return n.info.Listeners.Address(l.Name) == "" }) {
			n.config.Logger.Warn("another node's listeners have other names, and a client reaches only the nodes that have its listener: check --listen",
				"node", id, "theirs", other.String(), "ours", n.info.Listeners.String())
			return
		}
	}
}
