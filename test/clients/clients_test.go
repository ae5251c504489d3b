//go:build clients

// Package clients runs real Redis clients, with their default settings, through
// a sidecar. `make test-clients` installs them and runs it.
package clients

import (
	"strconv"
	"testing"

	"go.uber.org/zap"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// rounds is how many times a hot key is overwritten and read back.
const rounds = 5

// start runs a sidecar on an empty Redis. No ordinary client should give it
// cause for a warning.
func start(t *testing.T) (*rig.Sidecar, *redistest.Server) {
	t.Helper()
	server := redistest.Start(t)
	return startOn(t, server.Addr), server
}

func startOn(t *testing.T, upstream string, flags ...string) *rig.Sidecar {
	t.Helper()
	// Any warning fails the test, and its pipelines are fast enough for an alert.
	sidecar := rig.Start(t, upstream, append([]string{"--alert-threshold", "0"}, flags...)...)
	t.Cleanup(func() {
		for _, entry := range sidecar.Logs.All() {
			if entry.Level >= zap.WarnLevel {
				t.Errorf("the sidecar logged: %s %v", entry.Message, entry.ContextMap())
			}
		}
		rig.Expect(t, "protocol errors", sidecar.Traffic().ProtocolErrors, 0)
	})
	return sidecar
}

// readsItsWrites overwrites a key that the cache is answering for, again and
// again. Every read must see the last write.
func readsItsWrites(t *testing.T, sidecar *rig.Sidecar, write func(value string), read func() string) {
	t.Helper()
	for round := range rounds {
		value := strconv.Itoa(round)
		write(value)
		hits := sidecar.Traffic().CommandsCache
		redistest.Eventually(t, "the cache to answer", func() bool {
			for range 50 {
				if got := read(); got != value {
					t.Fatalf("read %q after writing %q", got, value)
				}
			}
			return sidecar.Traffic().CommandsCache > hits
		})
	}
}
