// Package sidecartest forwards to package rig, which new tests import instead.
package sidecartest

import "heatsink/internal/testutil/rig"

// These are rig's functions of the same names.
var (
	Start      = rig.Start
	ConfigFile = rig.ConfigFile
)
