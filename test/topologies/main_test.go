// Package topologies_test runs whole sidecars in front of real clusters,
// sentinels, replicas and TLS servers, and moves slots and roles under them.
//
// No test asks for anything to be fast. Those that measure log their figures.
package topologies_test

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

// The tests mostly wait for gossip and elections.
func TestMain(m *testing.M) { rig.Main(m, 5) }
