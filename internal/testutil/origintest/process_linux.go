package origintest

import "syscall"

// dieWithParent ends a server even if the tests panic or time out.
func dieWithParent(signal syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: signal}
}
