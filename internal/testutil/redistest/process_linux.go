package redistest

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
)

// dieWithParent ends the server even if the test panics or times out, when no
// cleanup runs.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// suspended reports whether a SIGSTOP has taken effect.
func (p *process) suspended() bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
	return err == nil && bytes.Contains(stat, []byte(") T "))
}
