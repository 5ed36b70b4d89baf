package tune

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func (m *tree) finds(name string, status Status, values string) {
	m.t.Helper()
	for _, f := range m.findings() {
		if strings.TrimSpace(f.Check+" "+f.Subject) != name {
			continue
		}
		var got []string
		for _, w := range f.Writes {
			if got = append(got, w.Value); !allowed(w.Path, w.Value) || !m.exists(w.Path) {
				m.t.Errorf("%v cannot be written", w)
			}
		}
		if f.Status != status || strings.Join(got, " ") != values || f.Why == "" {
			m.t.Errorf("got %+v, want %s with %q", f, status, values)
		}
		return
	}
	m.t.Errorf("no finding for %s", name)
}

func TestEachCheckJudgesItsSetting(t *testing.T) {
	const (
		queue, cpu, rx    = nvmeDir + "/queue/", "/sys/devices/system/cpu/", cardDir + "/queues/rx-"
		scheduler, merges = "I/O scheduler nvme0n1", "nomerges nvme0n1"
		irqs, queues      = "interrupts eth0", "receive queues eth0"
	)
	for _, c := range []struct {
		name, check string
		edits       files
		status      Status
		values      string
	}{
		{"SSD with a scheduler", scheduler, nil, Change, "none"},
		{"SSD with none", scheduler, files{queue + "scheduler": "[none] bfq"}, Fine, ""},
		{"device that has no choice", scheduler, files{queue + "scheduler": "none"}, Fine, ""},
		{"rotating disk", scheduler, files{queue + "rotational": "1"}, Fine, ""},
		{"zoned disk", scheduler, files{queue + "zoned": "host-managed"}, Fine, ""},
		{"no scheduler file", scheduler, files{queue + "scheduler": gone}, NotApplicable, ""},
		{"merges on", merges, nil, Fine, ""},
		{"merges off on an SSD", merges, files{queue + "nomerges": "2"}, Advice, ""},
		{"merges off on a rotating disk", merges, files{queue + "nomerges": "2", queue + "rotational": "1"}, Change, "0"},
		{"overlayfs", "disk settings", files{mountsPath: "1 1 0:40 / / rw - overlay overlay rw"}, NotApplicable, ""},
		{"interrupts spread", "interrupts nvme0n1", nil, Fine, ""},
		{"interrupts on one core", irqs, nil, Change, "0 1"},
		{"second device goes on to the next cores", irqs, files{"/proc/irq/22/effective_affinity_list": "0"}, Change, "2 3"},
		{"isolated cores", irqs, files{cpu + "isolated": "1-2"}, Change, "0 3"},
		{"NUMA node", irqs, files{cardPCI + "/local_cpulist": "2-3"}, Change, "2 3"},
		{"irqbalance", irqs, files{"/proc/77/comm": "irqbalance"}, Fine, ""},
		{"one core", irqs, files{cpu + "online": "0"}, NotApplicable, ""},
		{"one interrupt in use", irqs, files{"/proc/irq/100/virtio2-output.0": gone}, NotApplicable, ""},
		{"no MSI, below a bridge", irqs, files{cardPCI + "/msi_irqs": gone, cardPCI + "/irq": "9", "/sys/devices/pci0/msi_irqs/21": "", "/sys/devices/pci0/msi_irqs/22": ""}, NotApplicable, ""},
		{"one queue", queues, nil, Change, "f"},
		{"one queue and many cores", queues, files{cpu + "online": "0-35"}, Change, "f,ffffffff"},
		{"RPS set already", queues, files{rx + "0/rps_cpus": "00000000,00000006"}, Fine, ""},
		{"some queues", queues, files{rx + "1/rps_cpus": "0"}, Advice, ""},
		{"a queue a core", queues, files{rx + "1/rps_cpus": "0", cpu + "online": "0-1"}, Fine, ""},
		{"card is down", "receive queues", files{cardDir + "/operstate": "down"}, NotApplicable, ""},
		{"eager to swap", "vm.swappiness", nil, Change, "10"},
		{"slow to swap", "vm.swappiness", files{swappinessPath: "1"}, Fine, ""},
		{"no swap", "vm.swappiness", files{"/proc/swaps": "Filename Type"}, NotApplicable, ""},
		{"huge pages never", "huge pages", nil, Change, "madvise"},
		{"huge pages always", "huge pages", files{hugePageDir + "enabled": "[always] madvise never"}, Fine, ""},
		{"kernel without huge pages", "huge pages", files{hugePageDir: gone}, NotApplicable, ""},
		{"default defrag", "huge page defrag", nil, Fine, ""},
		{"defrag always", "huge page defrag", files{hugePageDir + "defrag": "[always] madvise"}, Change, "madvise"},
		{"high file-max", "fs.file-max", nil, Fine, ""},
		{"low file-max", "fs.file-max", files{"/proc/sys/fs/file-max": "90000"}, Change, "262144"},
		{"low nr_open", "fs.nr_open", files{"/proc/sys/fs/nr_open": "4096"}, Change, "65536"},
		{"low soft limit", "open files", nil, Fine, ""},
		{"low hard limit", "open files", files{"/proc/self/limits": "Max open files 1024 4096 files"}, Advice, ""},
	} {
		t.Run(c.name, func(t *testing.T) { newTree(t, c.edits).finds(c.check, c.status, c.values) })
	}
}

func TestManagedInterruptsAreLeftAlone(t *testing.T) {
	m := newTree(t, nil)
	must(t, os.Chmod(m.file("/proc/irq/99/smp_affinity_list"), 0o444))
	m.finds("interrupts eth0", Fine, "")
}

func TestNothingAppliesWithoutSysAndProc(t *testing.T) {
	k := At(t.TempDir())
	for _, f := range k.Check(k.Storage("/data")) {
		if f.Status != NotApplicable || f.Why == "" {
			t.Errorf("got %+v", f)
		}
	}
}

func TestDisksAreFoundThroughEveryLayer(t *testing.T) {
	const virtual, sda = "/sys/devices/virtual/block/", "/sys/devices/pci0/0:3/block/sda"
	m := newTree(t, files{
		mountsPath: `1 1 259:1 / / rw - ext4 /dev/root rw
2 1 253:0 / /my\040data rw shared:2 - xfs /dev/mapper/vg-lv rw
3 1 259:1 / /hidden rw - ext4 /dev/root rw
4 3 0:30 / /hidden rw - tmpfs tmpfs rw
5 1 0:31 / /pool rw - btrfs /dev/mapper/vg-lv rw`,
		"/sys/dev/block/253:0":          "-> " + virtual + "dm-0",
		virtual + "dm-0/dm/name":        "vg-lv",
		virtual + "dm-0/slaves/md0":     "-> " + virtual + "md0",
		virtual + "md0/slaves/sda1":     "-> " + sda + "/sda1",
		virtual + "md0/slaves/sda2":     "-> " + sda + "/sda2",
		virtual + "md0/slaves/nvme0n1":  "-> " + nvmeDir,
		sda + "/sda1/partition":         "1",
		sda + "/sda2/partition":         "2",
		"/sys/fs/btrfs/id/devices/dm-0": "-> " + virtual + "dm-0",
	})
	for dir, want := range map[string]string{"/": "nvme0n1", "/my data/x": "nvme0n1 sda", "/my database": "nvme0n1", "/hidden": "", "/pool": "nvme0n1 sda"} {
		if s := m.Storage(dir); strings.Join(s.Disks, " ") != want || (want == "") != strings.Contains(s.Note, "tmpfs") {
			t.Errorf("%s is on %+v, want %q", dir, s, want)
		}
	}
}

func FuzzKernelText(f *testing.F) {
	for _, seed := range []string{"0-3,8", "3-1", "(null)", "0-99999999", `1 1 8:1 / /a\040b rw - xfs /dev/sda1 rw`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		findMount(text, "/a b")
		if cores := parseCores(text); len(cores) > maxCores || !slices.IsSorted(cores) || len(cores) > 0 && !allowed(rpsPath, coreMask(cores)) {
			t.Fatalf("%q gives %v", text, cores)
		}
	})
}
