//go:build !linux

package main

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("the benchmark runs only on Linux: it pins processes with taskset and reads /proc")

func allowedCores() (cores, error) { return nil, errNotLinux }

func raiseDescriptorLimit() (int, error) { return 0, errNotLinux }

func dieWithParent() *syscall.SysProcAttr { return nil }
