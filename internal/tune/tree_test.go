package tune

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	nvmePCI = "/sys/devices/pci0/0:1"
	nvmeDir = nvmePCI + "/nvme/nvme0/nvme0n1"
	cardPCI = "/sys/devices/pci0/0:2"
	cardDir = cardPCI + "/virtio2/net/eth0"

	schedulerPath  = "/sys/block/nvme0n1/queue/scheduler"
	swappinessPath = "/proc/sys/vm/swappiness"
	rpsPath        = "/sys/class/net/eth0/queues/rx-0/rps_cpus"
	bootPath       = "/proc/sys/kernel/random/boot_id"
	mountsPath     = "/proc/self/mountinfo"
	gone           = "(gone)"
)

// files maps paths to contents. "-> x" makes a link, and gone removes the path.
type files map[string]string

type tree struct {
	Kernel
	t *testing.T
}

// newTree makes an untuned machine with four cores, an NVMe disk and a network card with one queue.
func newTree(t *testing.T, edits files) *tree {
	m := &tree{At(t.TempDir()), t}
	m.put(files{
		mountsPath:                       "32 2 259:1 / / rw shared:1 - ext4 /dev/nvme0n1p1 rw",
		bootPath:                         "first",
		swappinessPath:                   "60",
		"/proc/swaps":                    "Filename Type Size Used Priority\n/swap file 1024 0 -2",
		"/proc/sys/fs/file-max":          "9223372036854775807",
		"/proc/sys/fs/nr_open":           "1048576",
		"/proc/self/limits":              "Max processes 10 10 processes\nMax open files 1024 524288 files",
		"/proc/1/comm":                   "systemd",
		"/sys/devices/system/cpu/online": "0-3",
		hugePageDir + "enabled":          "always madvise [never]",
		hugePageDir + "defrag":           "always defer defer+madvise [madvise] never",

		nvmeDir + "/queue/scheduler":     "none [mq-deadline] kyber",
		nvmeDir + "/queue/rotational":    "0",
		nvmeDir + "/queue/nomerges":      "0",
		nvmeDir + "/nvme0n1p1/partition": "1",
		nvmeDir + "/device":              "-> " + nvmePCI + "/nvme/nvme0",
		"/sys/block/nvme0n1":             "-> " + nvmeDir,
		"/sys/dev/block/259:1":           "-> " + nvmeDir + "/nvme0n1p1",

		cardDir + "/operstate":            "up",
		cardDir + "/queues/rx-0/rps_cpus": "00000000,00000000",
		cardDir + "/queues/tx-0/xps_cpus": "0",
		cardDir + "/device":               "-> " + cardPCI + "/virtio2",
		netDir + "eth0":                   "-> " + cardDir,
		netDir + "lo/operstate":           "unknown",
	})
	m.irq(nvmePCI, "20", "nvme0q0", "0")
	m.irq(nvmePCI, "21", "nvme0q1", "0")
	m.irq(nvmePCI, "22", "nvme0q2", "2")
	m.irq(cardPCI, "98", "virtio2-config", "3")
	m.irq(cardPCI, "99", "virtio2-input.0", "0")
	m.irq(cardPCI, "100", "virtio2-output.0", "0")
	m.put(edits)
	return m
}

func (m *tree) irq(controller, number, handler, core string) {
	dir := "/proc/irq/" + number + "/"
	m.put(files{controller + "/msi_irqs/" + number: "msix", dir + handler + "/x": "", dir + "smp_affinity_list": "0-3", dir + "effective_affinity_list": core})
}

func (m *tree) put(all files) {
	m.t.Helper()
	for path, text := range all {
		file := m.file(path)
		must(m.t, os.MkdirAll(filepath.Dir(file), 0o755))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			must(m.t, os.Symlink(m.file(target), file))
		} else if text == gone {
			must(m.t, os.RemoveAll(file))
		} else {
			must(m.t, os.WriteFile(file, []byte(text+"\n"), 0o644))
		}
	}
}

func (m *tree) findings() []Finding { return m.Check(m.Storage("/data")) }

// values has every file, with settings in their plain form.
func (m *tree) values() files {
	all := files{}
	must(m.t, filepath.WalkDir(m.root, func(file string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			path := strings.TrimPrefix(file, m.root)
			if all[path] = selected(m.text(path)); strings.HasSuffix(path, "rps_cpus") {
				all[path] = shortMask(all[path])
			}
		}
		return err
	}))
	return all
}

func (m *tree) has(want files) {
	m.t.Helper()
	if got := m.values(); !maps.Equal(got, want) {
		m.t.Fatalf("the tree has\n%v\nwant\n%v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheMachinesOwnSettingsAreOffLimitsToTests(t *testing.T) {
	for _, root := range []string{"/", "", "/usr/.."} {
		if !At(root).offLimits() {
			t.Errorf("a test may write under %q", root)
		}
	}
}
