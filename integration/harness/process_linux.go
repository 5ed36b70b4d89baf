package harness

import "syscall"

// dieWithParent covers a test that panics or times out, since that runs no cleanup.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
