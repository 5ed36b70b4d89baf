package tune

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxCores is the most that Linux can be built for.
const maxCores = 8192

// parseCores reads a list such as 0-3,8. It is empty if the text is anything else.
func parseCores(list string) (cores []int) {
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first > last || last >= maxCores || len(cores) > 0 && first <= cores[len(cores)-1] {
			return nil
		}
		for core := first; core <= last; core++ {
			cores = append(cores, core)
		}
	}
	return cores
}

// coreMask writes sorted cores as the kernel's groups of 32 bits.
func coreMask(cores []int) string {
	words := make([]uint32, cores[len(cores)-1]/32+1)
	for _, core := range cores {
		words[core/32] |= 1 << (core % 32)
	}
	var mask string
	for _, word := range slices.Backward(words) {
		mask += fmt.Sprintf(",%08x", word)
	}
	return shortMask(mask)
}

// coresFor returns the cores that may work for a controller: those on its NUMA node, but none that was set apart.
func (k Kernel) coresFor(controller string) []int {
	const dir = "/sys/devices/system/cpu/"
	apart := slices.Concat(parseCores(k.text(dir+"isolated")), parseCores(k.text(dir+"nohz_full")))
	cores := slices.DeleteFunc(parseCores(k.text(dir+"online")), func(core int) bool { return slices.Contains(apart, core) })
	node := parseCores(k.text(controller + "/local_cpulist"))
	if local := slices.DeleteFunc(slices.Clone(cores), func(core int) bool { return !slices.Contains(node, core) }); len(local) > 1 {
		return local
	}
	return cores
}
