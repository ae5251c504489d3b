// Package sale runs the manual's flash sale, on three sidecars and a cluster of three nodes.
package sale

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

// The tests often wait for a cluster or a schedule.
func TestMain(m *testing.M) { rig.Main(m, 4) }
