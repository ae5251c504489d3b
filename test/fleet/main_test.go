// Package fleet tests what operators control, at one sidecar and across many, on
// real servers: mode, pins, overrides, prewarm, warm starts and fleet-wide detection.
package fleet

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

// The tests mostly wait for timers.
func TestMain(m *testing.M) { rig.Main(m, 4) }

type sidecar = rig.Sidecar
