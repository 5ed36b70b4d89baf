package tune

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"syscall"
)

// kind is a family of settings that may be written.
type kind struct {
	path, value *regexp.Regexp
	// plain turns what the kernel shows into what it takes.
	plain func(string) string
}

func newKind(path, value string, plain func(string) string) kind {
	return kind{regexp.MustCompile("^(?:" + path + ")$"), regexp.MustCompile("^(?:" + value + ")$"), plain}
}

// A device's name cannot start with a dot, so no path leaves its folder.
const deviceName = `\w[\w.!@-]*`

var kinds = []kind{
	newKind(`/sys/block/`+deviceName+`/queue/scheduler`, `[a-z][a-z0-9_-]*`, selected),
	newKind(`/sys/block/`+deviceName+`/queue/nomerges`, `[012]`, strings.TrimSpace),
	newKind(`/sys/class/net/`+deviceName+`/queues/rx-\d+/rps_cpus`, `[0-9a-f][0-9a-f,]*`, shortMask),
	newKind(`/sys/kernel/mm/transparent_hugepage/(enabled|defrag)`, `[a-z+]+`, selected),
	newKind(`/proc/irq/\d+/smp_affinity_list`, `\d[\d,-]*`, strings.TrimSpace),
	newKind(`/proc/sys/(vm/swappiness|fs/file-max|fs/nr_open)`, `\d+`, strings.TrimSpace),
}

// selected picks b from "a [b] c".
func selected(choices string) string {
	if _, rest, found := strings.Cut(choices, "["); found {
		choices, _, _ = strings.Cut(rest, "]")
	}
	return choices
}

// shortMask drops the zeros with which the kernel pads a mask of cores.
func shortMask(mask string) string {
	if short := strings.TrimLeft(mask, "0,"); short != "" {
		return short
	}
	return "0"
}

func allowed(path, value string) bool {
	for _, c := range kinds {
		if c.path.MatchString(path) {
			return c.value.MatchString(value)
		}
	}
	return false
}

// get returns a setting in the form that set takes.
func (k Kernel) get(path string) (string, error) {
	text, err := k.read(path)
	if err != nil {
		return "", explain(path, err)
	}
	for _, c := range kinds {
		if c.path.MatchString(path) {
			return c.plain(text), nil
		}
	}
	return text, nil
}

var (
	errForeign = errors.New("this is not a setting or a value that tune writes")
	errMissing = errors.New("the kernel has no such setting")
)

// set reads the value back, since the kernel may take a write and do something else.
func (k Kernel) set(path, value string) error {
	if k.offLimits() {
		panic("tune: a test tried to change the machine's own settings")
	}
	if !allowed(path, value) {
		return errForeign
	}
	if err := k.store(k.file(path), value); err != nil {
		return explain(path, err)
	}
	got, err := k.get(path)
	if err == nil && got != value {
		return fmt.Errorf("the kernel took the write, but the value is %.60q", got)
	}
	return err
}

func explain(path string, err error) error {
	if failed := (*fs.PathError)(nil); errors.As(err, &failed) {
		err = failed.Err
	}
	switch {
	case strings.HasPrefix(path, "/proc/irq/") && (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EPERM)):
		return fmt.Errorf("%w: the kernel probably manages this interrupt itself", err)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w, as in a container: run this on the host", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: run this as root, on the host", err)
	case errors.Is(err, fs.ErrNotExist):
		return errMissing
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w: the kernel refuses the value", err)
	}
	return err
}
