package redistest

import (
	"os"
	"path/filepath"
	"testing"
)

// Program is any other process that a test needs.
type Program struct{ p *process }

// StartProgram runs a binary until the test ends.
func StartProgram(t testing.TB, binary string, args ...string) *Program {
	t.Helper()
	p, err := startProcess(binary, args, filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if p.kill(); t.Failed() {
			t.Logf("%s printed:\n%s", filepath.Base(binary), p.output())
		}
	})
	return &Program{p}
}

// Output returns what it has printed.
func (p *Program) Output() string { return p.p.output() }

// Exited reports whether it has ended.
func (p *Program) Exited() bool { return p.p.exited() }

// Kill ends it as kill -9 does, and waits until it is gone.
func (p *Program) Kill() { p.p.kill() }

// Signal sends it a signal, unless it has ended.
func (p *Program) Signal(signal os.Signal) { _ = p.p.cmd.Process.Signal(signal) }
