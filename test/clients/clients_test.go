//go:build clients

// Package clients runs real Redis clients, with their default settings, through
// a sidecar. `make test-clients` installs them and runs it.
package clients

import (
	"strconv"
	"strings"
	"testing"

	"go.uber.org/zap"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// rounds is how many times a hot key is overwritten and read back.
const rounds = 5

// start runs a sidecar on an empty Redis. No ordinary client should give it
// cause for a warning.
func start(t *testing.T) (*sidecartest.Sidecar, *redistest.Server) {
	t.Helper()
	server := redistest.Start(t)
	return startOn(t, server.Addr), server
}

func startOn(t *testing.T, upstream string, flags ...string) *sidecartest.Sidecar {
	t.Helper()
	sidecar := sidecartest.Start(t, upstream, flags...)
	t.Cleanup(func() {
		for _, entry := range sidecar.Logs.All() {
			if entry.Level >= zap.WarnLevel {
				t.Errorf("the sidecar logged: %s %v", entry.Message, entry.ContextMap())
			}
		}
		expect(t, "protocol errors", sidecar.Traffic().ProtocolErrors, 0)
	})
	return sidecar
}

// readsItsWrites overwrites a key that the cache is answering for, again and
// again. Every read must see the last write.
func readsItsWrites(t *testing.T, sidecar *sidecartest.Sidecar, write func(value string), read func() string) {
	t.Helper()
	for round := range rounds {
		value := strconv.Itoa(round)
		write(value)
		hits := sidecar.Traffic().Cache
		redistest.Eventually(t, "the cache to answer", func() bool {
			for range 50 {
				if got := read(); got != value {
					t.Fatalf("read %q after writing %q", got, value)
				}
			}
			return sidecar.Traffic().Cache > hits
		})
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitBlocked returns when a client is waiting in a blocking command.
func awaitBlocked(t *testing.T, server *redistest.Server) {
	t.Helper()
	direct := redistest.Dial(t, server.Addr)
	if server.Password != "" {
		direct.Do("AUTH", server.Password)
	}
	redistest.Eventually(t, "a client to block", func() bool {
		return strings.Contains(direct.Do("INFO", "clients"), "blocked_clients:1")
	})
}
