package harness

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// These lie below the ports that the kernel gives to outgoing connections.
const (
	firstPort = 20_000
	portCount = 10_000
)

// FreePorts returns distinct loopback ports for a server that cannot take port 0, or that must come back on the
// same port. While that server is down, no client's end of a connection can land on them.
func FreePorts(t testing.TB, n int) []string {
	t.Helper()
	var ports []string
	for _, i := range rand.Perm(portCount) {
		port := strconv.Itoa(firstPort + i)
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		_ = listener.Close()
		if ports = append(ports, port); len(ports) == n {
			return ports
		}
	}
	t.Fatalf("found %d free ports, want %d", len(ports), n)
	return nil
}
