package cluster

import "syscall"

// dieWithParent covers a run that panics or is interrupted, and so leaves a node paused or running.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
