package tune

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	// enoughFiles covers a node's default 10,000 connections and the 1,280 files that it keeps from clients.
	enoughFiles = 16384
	roomyFiles  = 65536
	// The whole machine's limit is shared with every other process.
	machineFiles = 4 * roomyFiles
)

func (k Kernel) fileMax() Finding {
	return k.atLeast("fs.file-max", machineFiles, "This bounds the open files of all processes together. Each connection is one, and once they run out the log cannot open its next file.")
}

func (k Kernel) nrOpen() Finding {
	return k.atLeast("fs.nr_open", roomyFiles, "No process can be given a higher limit on open files than this.")
}

func (k Kernel) atLeast(sysctl string, least uint64, why string) Finding {
	path := "/proc/sys/" + strings.ReplaceAll(sysctl, ".", "/")
	current, err := k.get(path)
	f := Finding{Check: sysctl, Current: current, Recommended: fmt.Sprintf("%d or more", least), Status: Fine, Why: why}
	if err != nil {
		return f.unreadable(path, err)
	}
	if n, err := strconv.ParseUint(current, 10, 64); err == nil && n < least {
		return f.change(path, strconv.FormatUint(least, 10))
	}
	return f
}

// processFiles goes by the hard limit, since Go raises the soft one to it.
func (k Kernel) processFiles() Finding {
	f := Finding{Check: "open files", Recommended: fmt.Sprintf("%d or more", enoughFiles), Status: Fine,
		Why: fmt.Sprintf("A node takes fewer connections if its hard limit is low. This is the limit of this command: for a service, put LimitNOFILE=%d under [Service] in its systemd unit.", roomyFiles)}
	_, rest, _ := strings.Cut(k.text("/proc/self/limits"), "Max open files")
	limits := strings.Fields(rest)
	if len(limits) < 2 {
		return f.inapplicable("The limit is not in /proc/self/limits.")
	}
	f.Current = limits[1]
	if n, err := strconv.ParseUint(f.Current, 10, 64); err == nil && n < enoughFiles {
		f.Status = Advice
	}
	return f
}
