package tune

import (
	"fmt"
	"slices"
	"strings"
)

const (
	netDir             = "/sys/class/net/"
	receiveQueuesCheck = "receive queues"
)

// networkCards leaves out loopback, bridges, bonds and veth, which have no device.
func (k Kernel) networkCards() []string {
	return slices.DeleteFunc(k.list(netDir), func(card string) bool {
		return !k.exists(netDir+card+"/device") || k.text(netDir+card+"/operstate") == "down"
	})
}

func (k Kernel) receiveQueues(card string) Finding {
	f := Finding{Check: receiveQueuesCheck, Subject: card, Status: Fine,
		Why: "One core handles the packets of each receive queue, unless receive packet steering (RPS) passes them on to others."}
	dir := netDir + card + "/queues/"
	queues := slices.DeleteFunc(k.list(dir), func(name string) bool { return !strings.HasPrefix(name, "rx-") })
	cores := k.coresFor(k.controller(netDir + card))
	if len(queues) == 0 || len(cores) == 0 {
		return f.inapplicable("The card's queues or the machine's cores cannot be read.")
	}
	steered := slices.ContainsFunc(queues, func(queue string) bool { return shortMask(k.text(dir+queue+"/rps_cpus")) != "0" })
	count := fmt.Sprintf("%d for %s", len(queues), several(len(cores), "core"))
	if f.Current = count + ", RPS off"; steered {
		f.Current = count + ", RPS on"
	}
	f.Recommended = f.Current
	switch path := dir + queues[0] + "/rps_cpus"; {
	case steered || len(queues) >= len(cores):
	case len(queues) == 1 && k.exists(path):
		f.Recommended = "RPS on"
		f.Why += " With one queue, all producers and replication wait for one core."
		return f.change(path, coreMask(cores))
	default:
		// RPS costs interrupts between cores, which may be more than it gains where several queues share the load.
		f.Status, f.Recommended = Advice, "more queues, if needed"
		f.Why += fmt.Sprintf(" If those cores are busy with softirqs, see whether 'ethtool -l %s' offers more queues before you try RPS.", card)
	}
	return f
}
