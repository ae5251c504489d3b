// Package analyze_test holds heatsink analyze against real servers, and its prediction against a real sidecar.
package analyze_test

import (
	"testing"

	"heatsink/internal/config"
	"heatsink/internal/testutil/rig"
)

// The tests mostly wait for servers to start, and for a line of progress.
func TestMain(m *testing.M) { rig.Main(m, 6) }

func settings(t *testing.T, flags ...string) *config.Config {
	t.Helper()
	cfg, err := config.Load(flags, func(string) (string, bool) { return "", false })
	rig.Must(t, err)
	return cfg
}
