package rig

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"heatsink/internal/app"
	"heatsink/internal/config"
	"heatsink/internal/testutil/redistest"
)

// spawned is the first argument of a test binary that is to be a sidecar.
const spawned = "sidecar"

// listening finds the ports in a sidecar's log, in either of its formats.
var listening = regexp.MustCompile(`"listen": ?\["(.*?)"\], ?"admin": ?"(.*?)"`)

// Process is a sidecar that can be killed or stopped by a signal.
type Process struct {
	*redistest.Program
	Ports
}

// Spawn is Start in a process of its own. That is the test binary run again, so
// nothing is built, and TestMain must call Main.
func Spawn(t testing.TB, upstream string, flags ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	Must(t, err)
	return spawn(t, slices.Concat([]string{self, spawned}, arguments(upstream, flags)))
}

// SpawnInstalled runs a command that ends in a heatsink binary of this version.
func SpawnInstalled(t testing.TB, command []string, upstream string, flags ...string) *Process {
	t.Helper()
	return spawn(t, slices.Concat(command, addresses(upstream), fromEnvironment(), flags))
}

// SpawnRelease runs the binary of an earlier release, which has no --pool.
func SpawnRelease(t testing.TB, binary, upstream string, flags ...string) *Process {
	t.Helper()
	return spawn(t, slices.Concat([]string{binary}, addresses(upstream), flags))
}

func spawn(t testing.TB, command []string) *Process {
	t.Helper()
	program := redistest.StartProgram(t, command[0], command[1:]...)
	var addrs []string
	redistest.Eventually(t, "the sidecar listens", func() bool {
		addrs = listening.FindStringSubmatch(program.Output())
		return addrs != nil || program.Exited()
	})
	if addrs == nil {
		t.Fatal("the sidecar did not start")
	}
	return &Process{program, Ports{T: t, Addr: addrs[1], AdminURL: "http://" + addrs[2]}}
}

// serveIfSpawned does not return in a process that Spawn has started.
func serveIfSpawned() {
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
	fmt.Printf("\"listen\":[%q],\"admin\":%q\n", a.Addrs()[0], a.AdminAddr()) // at any --log-level
	panic(a.Run(context.Background()))
}
