package tune

import (
	"strconv"
	"strings"
)

const (
	hugePageDir   = "/sys/kernel/mm/transparent_hugepage/"
	lowSwappiness = 10
)

func (k Kernel) swappiness() Finding {
	const path = "/proc/sys/vm/swappiness"
	current, err := k.get(path)
	f := Finding{Check: "vm.swappiness", Current: current, Recommended: strconv.Itoa(lowSwappiness) + " or less", Status: Fine,
		Why: "A node that waits for its heap to be swapped in answers late, and can lose an election. The log bypasses the page cache, so the kernel should drop that first."}
	if err != nil {
		return f.unreadable(path, err)
	}
	// The first line is a heading.
	if swaps, err := k.read("/proc/swaps"); err != nil || !strings.Contains(swaps, "\n") {
		return f.inapplicable("No swap is in use, so the kernel cannot swap a node's heap out.")
	}
	if n, _ := strconv.Atoi(current); n > lowSwappiness {
		return f.change(path, strconv.Itoa(lowSwappiness))
	}
	return f
}

func (k Kernel) hugePages() Finding {
	const path = hugePageDir + "enabled"
	current, err := k.get(path)
	f := Finding{Check: "huge pages", Current: current, Recommended: "madvise or always", Status: Fine,
		Why: "A node asks for huge pages for buffers of 2 MiB and more, which are then cheaper to pin for a direct write. With madvise, only memory that asks gets them."}
	switch {
	case err != nil:
		return f.unreadable(path, err)
	case current == "never":
		f.Recommended = "madvise"
		return f.change(path, "madvise")
	}
	return f
}

func (k Kernel) hugePageDefrag() Finding {
	const path = hugePageDir + "defrag"
	current, err := k.get(path)
	f := Finding{Check: "huge page defrag", Current: current, Recommended: "not always", Status: Fine,
		Why: "With always, any page fault that could use a huge page may stall while the kernel compacts memory. The kernel's default, madvise, limits that to memory that asked."}
	switch {
	case err != nil:
		return f.unreadable(path, err)
	case current == "always":
		f.Recommended = "madvise"
		return f.change(path, "madvise")
	}
	return f
}
