// Package stampede tests the stampede rules with several sidecars, on real servers
// and clusters.
package stampede

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 0) }
