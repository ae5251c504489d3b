package sidecartest

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"testing"

	"heatsink/internal/app"
	"heatsink/internal/config"
	"heatsink/internal/testutil/redistest"
)

// spawned is the first argument of a test binary that is to be a sidecar.
const spawned = "sidecar"

// Process is a sidecar that can be killed or stopped by a signal.
type Process struct {
	*redistest.Program
	Addr, AdminURL string
}

// Spawn is Start in a process of its own, which is the test binary run again.
// TestMain must call ServeIfSpawned first.
func Spawn(t testing.TB, upstream string, flags ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program := redistest.StartProgram(t, self, append([]string{spawned}, arguments(upstream, flags)...)...)
	var addrs []string
	redistest.Eventually(t, "the sidecar listens", func() bool {
		addrs = regexp.MustCompile(`(?m)^ports (\S+) (\S+)\n`).FindStringSubmatch(program.Output())
		return addrs != nil || program.Exited()
	})
	if addrs == nil {
		t.Fatal("the sidecar did not start")
	}
	return &Process{Program: program, Addr: addrs[1], AdminURL: "http://" + addrs[2]}
}

// ServeIfSpawned does not return in a process that Spawn has started.
func ServeIfSpawned() {
	if len(os.Args) < 2 || os.Args[1] != spawned {
		return
	}
	cfg, err := config.Load(os.Args[2:], noEnvironment)
	if err != nil {
		panic(err)
	}
	a, err := app.New(cfg, app.NewLogger(cfg, os.Stderr))
	if err != nil {
		panic(err)
	}
	fmt.Println("ports", a.Addrs()[0], a.AdminAddr())
	panic(a.Run(context.Background()))
}
