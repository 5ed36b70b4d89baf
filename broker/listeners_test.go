package broker_test

import (
	"fmt"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
)

func TestBadListenersAreRefusedWithTheCause(t *testing.T) {
	const free = "127.0.0.1:0"
	var many []string
	for i := range 17 {
		many = append(many, fmt.Sprint(i, "=", free))
	}
	for _, test := range []struct{ listen, advertise, cause string }{
		{"", "", `--listen has "", which is not an address`},
		{"a=" + free + ",", "", `--listen has "", which is not an address`},
		{"a=" + free + " b=" + free, "", "with commas between"},
		{"a=9092", "", `"a=9092", which is not an address`},
		{"a=127.0.0.1:65536", "", "not an address"},
		{"=" + free, "", `the name ""`},
		{"a b=" + free, "", `the name "a b"`},
		{"SSL://" + free, "", "--tls-cert"},
		{free + "," + free, "", "two addresses with no name"},
		{"a=" + free + ",A=" + free, "", `names "a" twice`},
		{"a=127.0.0.1:1,b=127.0.0.1:1", "", "a port of its own"},
		{strings.Join(many, ","), "", "more than the 16"},
		{"a=" + free, "b=kafka.test:1", "b=kafka.test:1, which matches none of --listen a=" + free},
		{"a=" + free, "kafka.test:1", "matches none"},
		{free, "a=kafka.test:1", "matches none"},
		{"a=" + free, "a=kafka.test:1,a=kafka.test:2", `--advertise names "a" twice`},
		{"a=" + free, "a=0.0.0.0:1", "that a client can connect to"},
		{"a=" + free, "a=${HOST}:1", "that a client can connect to"},
		{"a=" + free, "a=kafka.test:0", "that a client can connect to"},
	} {
		config := brokertest.Config()
		config.Listen, config.Advertise = test.listen, test.advertise
		expectRefusal(t, config, test.cause)
	}
}
