package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
)

// A machine is what the benchmark may use of the computer that it runs on.
type machine struct {
	// The server that clients connect to has the front core to itself. The load,
	// and a Redis behind a proxy, share the back one.
	front, back, all cores
	descriptors      int // how many one process may open
}

type cores []int

// String gives the list as taskset takes it.
func (c cores) String() string {
	names := make([]string, len(c))
	for i, core := range c {
		names[i] = strconv.Itoa(core)
	}
	return strings.Join(names, ",")
}

// confine moves every thread of a running process to these cores.
func (c cores) confine(pid int) error {
	_, err := firstLine("taskset", "-a", "-c", "-p", c.String(), strconv.Itoa(pid))
	return err
}

func inspectMachine() (machine, error) {
	all, err := allowedCores()
	if err != nil {
		return machine{}, err
	}
	if len(all) < 2 {
		return machine{}, errors.New("two cores are needed, one for the proxy and one for the load")
	}
	descriptors, err := raiseDescriptorLimit()
	return machine{front: all[:1], back: all[1:2], all: all, descriptors: descriptors}, err
}

// describe prints the hardware and versions, and so finds a missing program early.
func (m machine) describe(out io.Writer, o options) error {
	t := newTable("Setup", "")
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	model, ok := field(string(cpuinfo), "model name")
	if !ok {
		model = runtime.GOARCH
	}
	memory, err := procBytes("/proc/meminfo", "MemTotal")
	if err != nil {
		return err
	}
	t.add("Hardware", fmt.Sprintf("%s, %d cores, %.0f GiB", model, len(m.all), float64(memory)/(1<<30)))

	for _, program := range []struct{ name, binary, flag string }{
		{"System", "uname", "-sr"},
		{"heatsink", o.heatsink, "version"},
		{"Baseline", o.baseline, "version"},
		{"Redis", "redis-server", "--version"},
		{"twemproxy", "nutcracker", "--version"},
		{"Load", "redis-benchmark", "--version"},
	} {
		if program.binary == "" {
			continue
		}
		version, err := firstLine(program.binary, program.flag)
		if err != nil {
			return err
		}
		version, _, _ = strings.Cut(strings.TrimPrefix(version, "This is "), " sha=")
		t.add(program.name, version)
	}
	t.add("Go", runtime.Version())
	if len(o.flags) > 0 {
		t.add("heatsink's flags", "`"+strings.Join(o.flags, " ")+"`")
	}
	t.add("Rounds", fmt.Sprintf("%d, with runs of about %v", o.rounds, o.length))
	t.print(out)
	return nil
}

func firstLine(binary string, args ...string) (string, error) {
	out, err := exec.Command(binary, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("run %s: %w\n%s", binary, err, out)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line, nil
}
