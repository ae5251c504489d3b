//go:build !linux

package redistest

import (
	"bytes"
	"os/exec"
	"strconv"
	"syscall"
)

// dieWithParent has no portable form. Here a test that panics or times out
// leaves its server running.
func dieWithParent() *syscall.SysProcAttr { return nil }

// suspended reports whether a SIGSTOP has taken effect.
func (p *process) suspended() bool {
	state, err := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(p.cmd.Process.Pid)).Output()
	return err == nil && bytes.HasPrefix(bytes.TrimSpace(state), []byte("T"))
}
