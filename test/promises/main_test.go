// Package promises tests what the sidecar promises about age, read-your-writes,
// lost or repeated writes and access, on real servers and under faults.
//
// A race is forced by holding or cutting one named connection in a relay between
// the sidecar and Redis. A test may sleep past a deadline to show that something
// has ended, but none asks for anything to be fast.
package promises

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 0) }
