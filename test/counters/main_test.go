// Package counters tests split and stock rules with several sidecars, on real
// servers and clusters.
package counters

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

// The tests often wait for a cluster or a schedule.
func TestMain(m *testing.M) { rig.Main(m, 4) }
