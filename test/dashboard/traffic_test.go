package dashboard

import (
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// start runs a sidecar at which a little traffic makes a key hot.
func start(t *testing.T, redis *redistest.Server, flags ...string) *rig.Sidecar {
	t.Helper()
	return rig.Start(t, redis.Addr, append([]string{"--threshold", "10"}, flags...)...)
}

// send repeats a command n times every 50 ms, until the test ends.
func send(t *testing.T, s *rig.Sidecar, n int, command ...string) {
	conn := s.Dial()
	var sending sync.WaitGroup
	sending.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			err := conn.TrySendRaw(strings.Repeat(redistest.Encode(command...), n))
			for i := 0; i < n && err == nil; i++ {
				_, err = conn.TryRead()
			}
			if err != nil {
				t.Errorf("%q: %v", command, err)
				return
			}
		}
	})
	t.Cleanup(sending.Wait)
}
