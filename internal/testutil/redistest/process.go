package redistest

import (
	"os"
	"os/exec"
	"runtime"
)

// A process is one run of a server binary.
type process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{} // closed once it has exited
}

func startProcess(binary string, args []string, logPath string) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &process{cmd: exec.Command(binary, args...), logPath: logPath, done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr = dieWithParent()

	started := make(chan error)
	go func() {
		defer close(p.done)
		// To Linux the parent is the thread that forked, so keep that alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // it ends by being killed, or says why in its log
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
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
	_ = p.cmd.Process.Kill() // fails only if it has exited already
	<-p.done
}

// output returns what the process has printed.
func (p *process) output() string {
	out, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(out)
}
