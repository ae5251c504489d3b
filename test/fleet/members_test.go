package fleet

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// The names in Redis of the fleet that the tests use.
const (
	home    = "heatsink:fleet:v1:{shop}:"
	channel = "heatsink:fleet:v1:shop:0"
)

// start runs a sidecar whose window and max_age no test outlasts.
func start(t *testing.T, upstream string, flags ...string) *sidecar {
	t.Helper()
	return rig.Start(t, upstream, append([]string{"--window", "1m", "--max-age", "1m"}, flags...)...)
}

// join starts a sidecar of the fleet, and waits until it is ready.
func join(t *testing.T, upstream string, flags ...string) *sidecar {
	t.Helper()
	s := start(t, upstream, append([]string{"--fleet", "shop"}, flags...)...)
	redistest.Eventually(t, "the sidecar is ready", s.Ready)
	return s
}

func joinMany(t *testing.T, n int, upstream string, flags ...string) (fleet rig.Fleet) {
	t.Helper()
	for range n {
		fleet = append(fleet, join(t, upstream, flags...))
	}
	return fleet
}

// read has each sidecar see a key n times.
func read(t *testing.T, key string, n int, fleet ...*sidecar) {
	t.Helper()
	for _, s := range fleet {
		conn := s.Dial()
		conn.SendRaw(strings.Repeat(redistest.Encode("GET", key), n))
		for range n {
			if reply := conn.Read(); reply[0] != '$' {
				t.Fatalf("GET %q: %q", key, reply)
			}
		}
		conn.Close()
	}
}

// hot returns a test of whether a key is hot at a sidecar.
func hot(key string) func(*sidecar) bool {
	return func(s *sidecar) bool {
		return slices.ContainsFunc(s.Keys(), func(k admin.KeyReport) bool { return k.Key.Name == key && k.Hot })
	}
}

func inTouch(s *sidecar) bool { return s.Stats().FleetUp }

func awaitingMode(s *sidecar) bool {
	fleet := s.Status().Fleet
	return fleet != nil && fleet.AwaitingMode
}

// pins returns the names of the pinned keys, sorted.
func pins(s *sidecar) string {
	var names []string
	for _, pin := range s.Pins() {
		names = append(names, pin.Key.Name)
	}
	return strings.Join(names, " ")
}

// overrides returns the matches of the overrides, in order.
func overrides(s *sidecar) string {
	var matches []string
	for _, o := range s.Rules().Overrides() {
		matches = append(matches, o.Match)
	}
	return strings.Join(matches, " ")
}

// refuseWrites makes Redis refuse every write until allow is called.
func refuseWrites(redis *redistest.Server) (allow func()) {
	if !redis.AtLeast(7, 0) { // before 7.0, scripts ignore min-replicas-to-write
		redis.Do("ACL", "SETUSER", "default", "-@write")
		return func() { redis.Do("ACL", "SETUSER", "default", "+@all") }
	}
	redis.Do("CONFIG", "SET", "min-replicas-to-write", "1")
	return func() { redis.Do("CONFIG", "SET", "min-replicas-to-write", "0") }
}

func awaitListeners(t *testing.T, want int, servers ...*redistest.Server) {
	t.Helper()
	redistest.Eventually(t, "the sidecars listen", func() bool {
		listeners := 0
		for _, s := range servers {
			listeners += strings.Count(s.Do("CLIENT", "LIST"), " sub=1 ") // Valkey 9's PUBSUB NUMSUB can be wrong
		}
		return listeners == want
	})
}

func not(holds func(*sidecar) bool) func(*sidecar) bool {
	return func(s *sidecar) bool { return !holds(s) }
}

// recorded returns a test of whether a sidecar has an event, whose detail starts so.
func recorded(kind events.Kind, key, detail string) func(*sidecar) bool {
	return func(s *sidecar) bool {
		return s.Recorded(func(e events.Event) bool {
			return e.Kind == kind && e.Key == key && strings.HasPrefix(e.Detail, detail)
		})
	}
}
