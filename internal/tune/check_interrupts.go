package tune

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
)

const whyInterrupts = "A core that takes all of a device's interrupts can limit it while other cores are idle."

// controlHandler matches the names of interrupts that serve no queue of data.
var controlHandler = regexp.MustCompile(`config|async|mgmnt|mbx|misc|^nvme\d+q0$`)

// controller is the PCI function behind a disk or a network card, or empty.
func (k Kernel) controller(device string) string {
	for dir := k.resolve(device + "/device"); len(dir) > 1; dir = path.Dir(dir) {
		// A function without MSI has only irq. Going further up would find its bridge.
		if k.exists(dir+"/msi_irqs") || k.exists(dir+"/irq") {
			return dir
		}
	}
	return ""
}

// queueInterrupts returns the folders in /proc/irq of a controller's queues.
func (k Kernel) queueInterrupts(controller string) (dirs []string) {
	numbers := k.list(controller + "/msi_irqs")
	slices.SortStableFunc(numbers, func(a, b string) int { return len(a) - len(b) })
	for _, number := range numbers {
		dir := "/proc/irq/" + number
		// Each handler has a folder there. A vector that is not in use has none.
		entries, _ := os.ReadDir(k.file(dir))
		if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.IsDir() && !controlHandler.MatchString(e.Name()) }) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// managed is known only where the kernel makes the file read-only. Older kernels refuse the write instead.
func (k Kernel) managed(irq string) bool {
	info, err := os.Stat(k.file(irq + "/smp_affinity_list"))
	return err == nil && info.Mode().Perm()&0o200 == 0
}

// landing returns the cores that take any of the interrupts.
func (k Kernel) landing(irqs []string) (cores []int) {
	for _, irq := range irqs {
		// An interrupt that is allowed on many cores is often delivered to just one.
		on := parseCores(k.text(irq + "/effective_affinity_list"))
		if len(on) == 0 {
			on = parseCores(k.text(irq + "/smp_affinity_list"))
		}
		cores = append(cores, on...)
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

func (k Kernel) irqbalanceRuns() bool {
	return slices.ContainsFunc(k.list("/proc"), func(pid string) bool { return isNumber(pid) && k.text("/proc/"+pid+"/comm") == "irqbalance" })
}

func (k Kernel) interrupts(disks, cards []string) (findings []Finding) {
	var devices []string
	for _, disk := range disks {
		devices = append(devices, "/sys/block/"+disk)
	}
	for _, card := range cards {
		devices = append(devices, netDir+card)
	}
	balanced, seen, moved := k.irqbalanceRuns(), map[string]bool{}, 0
	for _, device := range devices {
		controller := k.controller(device)
		if controller != "" && seen[controller] {
			continue
		}
		seen[controller] = true
		f := k.spread(controller, balanced, moved)
		f.Subject, moved = path.Base(device), moved+len(f.Writes)
		findings = append(findings, f)
	}
	return findings
}

// spread deals interrupts out from the core after those already moved, so that devices do not all start at one.
func (k Kernel) spread(controller string, balanced bool, moved int) Finding {
	irqs, cores := k.queueInterrupts(controller), k.coresFor(controller)
	landing := k.landing(irqs)
	f := Finding{Check: "interrupts", Status: Fine, Why: whyInterrupts}
	if len(landing) == 0 {
		return f.inapplicable("The device shows no interrupts for its queues.")
	}
	f.Current = fmt.Sprintf("%d on %s", len(irqs), several(len(landing), "core"))
	f.Recommended = f.Current
	switch {
	case slices.ContainsFunc(irqs, k.managed):
		f.Why += " The kernel places these itself, so they are left alone."
	case balanced:
		f.Why += " These are left to irqbalance, which is running."
	case len(irqs) == 1 || len(cores) < 2:
		return f.inapplicable("With one interrupt or one usable core, there is nothing to spread.")
	case len(landing) == 1:
		f.Recommended = fmt.Sprintf("%d on %s", len(irqs), several(min(len(irqs), len(cores)), "core"))
		for i, irq := range irqs {
			f = f.change(irq+"/smp_affinity_list", strconv.Itoa(cores[(moved+i)%len(cores)]))
		}
	}
	return f
}

func several(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
