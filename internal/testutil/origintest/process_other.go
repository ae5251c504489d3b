//go:build !linux

package origintest

import "syscall"

// dieWithParent has no portable form. Here tests that panic or time out leave
// their servers running.
func dieWithParent(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
