package tune

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Storage is what lies under a folder.
type Storage struct {
	FileSystem string `json:"file_system,omitempty"`
	// Disks are the whole devices at the bottom, below any partitions, device-mapper and md.
	Disks []string `json:"disks"`
	// Note says why there are no disks.
	Note string `json:"note,omitempty"`
}

type mount struct{ device, point, fileSystem, source string }

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// findMount picks the mount that holds dir from the text of mountinfo.
func findMount(mountinfo, dir string) (best mount, found bool) {
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		left, right := strings.Fields(before), strings.Fields(after)
		if len(left) < 5 || len(right) < 2 {
			continue
		}
		m := mount{left[2], mountEscapes.Replace(left[4]), right[0], mountEscapes.Replace(right[1])}
		// Of two mounts at one point, the later hides the earlier.
		if strings.HasPrefix(dir+"/", strings.TrimSuffix(m.point, "/")+"/") && len(m.point) >= len(best.point) {
			best, found = m, true
		}
	}
	return best, found
}

// Storage finds the disks under dir, which is absolute and has no links in it.
func (k Kernel) Storage(dir string) Storage {
	s := Storage{Disks: []string{}}
	m, found := findMount(k.text("/proc/self/mountinfo"), dir)
	if !found {
		s.Note = "The folder's mount is not in /proc/self/mountinfo, so its disks are unknown."
		return s
	}
	s.FileSystem = m.fileSystem
	seen := map[string]bool{}
	for _, device := range k.mountDevices(m) {
		s.Disks = append(s.Disks, k.disksUnder(device, seen)...)
	}
	slices.Sort(s.Disks)
	if len(s.Disks) == 0 {
		s.Note = fmt.Sprintf("The folder is on %s, with no block device to be seen under it. To check a disk, give a folder that is mounted from one.", m.fileSystem)
	}
	return s
}

func (k Kernel) mountDevices(m mount) []string {
	if byNumber := "/sys/dev/block/" + m.device; k.exists(byNumber) {
		return []string{byNumber}
	}
	// Btrfs makes up a device number, and names one of its devices as the source.
	if m.fileSystem != "btrfs" {
		return nil
	}
	for _, id := range k.list("/sys/fs/btrfs") {
		dir := path.Join("/sys/fs/btrfs", id, "devices")
		var members []string
		var ours bool
		for _, name := range k.list(dir) {
			members = append(members, path.Join(dir, name))
			ours = ours || m.source == "/dev/"+name || m.source == "/dev/mapper/"+k.text(path.Join(dir, name, "dm/name"))
		}
		if ours {
			return members
		}
	}
	return nil
}

func (k Kernel) disksUnder(device string, seen map[string]bool) (disks []string) {
	dir := k.resolve(device)
	if dir != "" && k.exists(dir+"/partition") {
		dir = path.Dir(dir)
	}
	if dir == "" || seen[dir] {
		return nil
	}
	seen[dir] = true
	below := k.list(dir + "/slaves")
	if len(below) == 0 {
		return []string{path.Base(dir)}
	}
	for _, name := range below {
		disks = append(disks, k.disksUnder(dir+"/slaves/"+name, seen)...)
	}
	return disks
}
