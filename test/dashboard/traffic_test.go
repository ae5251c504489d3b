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

// merging is the length of a pipeline whose equal commands merge. Those of a short one go singly.
const merging = 20

// lingering is a rule under which a pipeline's writes merge however busy the machine is.
func lingering(match string) string { return "{match: " + match + ", linger: 5ms}" }

// pipeline sends n commands at once, and reads their replies.
func pipeline(conn *redistest.Conn, n int, command func(i int) []string) error {
	var all strings.Builder
	for i := range n {
		all.WriteString(redistest.Encode(command(i)...))
	}
	err := conn.TrySendRaw(all.String())
	for i := 0; i < n && err == nil; i++ {
		_, err = conn.TryRead()
	}
	return err
}

// same makes a pipeline of equal commands.
func same(command ...string) func(int) []string { return func(int) []string { return command } }

// repeat calls round every 50 ms with one connection, until the test ends.
func repeat(t *testing.T, s *rig.Sidecar, round func(*redistest.Conn) error) {
	conn := s.Dial()
	var sending sync.WaitGroup
	sending.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			if err := round(conn); err != nil {
				t.Errorf("traffic: %v", err)
				return
			}
		}
	})
	t.Cleanup(sending.Wait)
}

// send repeats a pipeline of n equal commands.
func send(t *testing.T, s *rig.Sidecar, n int, command ...string) {
	repeat(t, s, func(conn *redistest.Conn) error { return pipeline(conn, n, same(command...)) })
}

// sendSingly repeats n commands, each after the reply to the last.
func sendSingly(t *testing.T, s *rig.Sidecar, n int, command func(i int) []string) {
	repeat(t, s, func(conn *redistest.Conn) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = pipeline(conn, 1, same(command(i)...))
		}
		return err
	})
}
