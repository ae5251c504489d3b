// Package persist tests persist rules with several sidecars, on real Redis
// servers and real databases.
package persist

import (
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/rig"
)

// One test at a time stops the servers of crashing. The others share the rest.
var servers, crashing origintest.Servers

// The tests mostly wait for a schedule.
func TestMain(m *testing.M) { rig.Main(m, 6, servers.Close, crashing.Close) }
