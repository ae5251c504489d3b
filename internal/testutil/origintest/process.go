package origintest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// nobody is the user and group that servers run as under root, which PostgreSQL refuses.
const nobody = 65534

// A process is one run of a program.
type process struct {
	cmd     *exec.Cmd
	crash   syscall.Signal // ends it at once, with its children
	logPath string
	done    chan struct{} // closed once it has exited
}

// giveAway lets the servers write in dir.
func giveAway(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func startProcess(dir string, crash syscall.Signal, binary string, args []string) (*process, error) {
	p := &process{cmd: exec.Command(binary, args...), crash: crash, logPath: filepath.Join(dir, "log"), done: make(chan struct{})}
	log, err := os.Create(p.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = dir, log, log, dieWithParent(crash)
	if os.Geteuid() == 0 {
		p.cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}

	started := make(chan error)
	go func() {
		defer close(p.done)
		runtime.LockOSThread() // the signal for a dead parent comes when this thread ends
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err == nil {
			_ = p.cmd.Wait() // ProcessState has the outcome
		}
	}()
	return p, <-started
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Signal(p.crash) // fails only if it has exited already
	<-p.done
}

func (p *process) output() string {
	out, _ := os.ReadFile(p.logPath)
	return string(out)
}
