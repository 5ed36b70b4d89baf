//go:build !linux

package harness

import "syscall"

// dieWithParent asks for nothing, since only Linux can tie a child's life to its parent's.
func dieWithParent() *syscall.SysProcAttr { return nil }
