// Package origins tests load, reload, known and prewarm with several sidecars, on
// real databases, an HTTP service, and Redis alone and as a cluster.
package origins

import (
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/rig"
)

// A test that stops these is not parallel at its top level.
var servers origintest.Servers

func TestMain(m *testing.M) { rig.Main(m, 0, servers.Close) }
