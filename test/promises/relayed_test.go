package promises

import (
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// The names of the sidecar's shared connections, by which the relay finds them. A scope
// has two lanes, for reads and for writes.
const (
	lane     = "heatsink-lane"
	listener = "heatsink-listener"
)

// shortAge is the max_age of tests that sleep past it.
const shortAge = 300 * time.Millisecond

// relayed is a sidecar that reaches Redis through a relay.
type relayed struct {
	*rig.Sidecar
	redis  *redistest.Server
	relay  *redistest.Relay
	direct *redistest.Conn // to Redis, past the sidecar and the relay
}

// start runs a sidecar with rig.EasilyHot on a new server.
func start(t *testing.T, flags ...string) *relayed {
	t.Helper()
	return startOn(t, redistest.Start(t), flags...)
}

func startOn(t *testing.T, redis *redistest.Server, flags ...string) *relayed {
	t.Helper()
	behind := rig.On(t, redis).Relayed()
	return &relayed{behind.Start(rig.EasilyHot(flags...)...), redis, behind.Relay, redistest.Dial(t, redis.Addr)}
}

func (r *relayed) awaitHeld(mark string) {
	r.T.Helper()
	r.Eventually("something to be held on "+mark, func() bool { return r.relay.Held(mark) > 0 })
}

// awaitCommands waits until the sidecar has dispatched this many in all.
func (r *relayed) awaitCommands(total uint64) {
	r.T.Helper()
	r.Eventually("the sidecar to take the commands", func() bool { return r.commands() >= total })
}

func (r *relayed) commands() uint64 {
	traffic := r.Traffic()
	return traffic.CommandsCache + traffic.CommandsLane + traffic.CommandsOwn
}

// repeatUntil is eventually for costly attempts. It counts them and not the time,
// of which a slow machine may need any amount.
func (r *relayed) repeatUntil(what string, done func() bool) {
	r.T.Helper()
	for range 300 {
		if done() {
			return
		}
	}
	r.T.Fatalf("gave up waiting for %s", what)
}

func repeated(n int, command string) []string { return slices.Repeat([]string{command}, n) }

// eval returns an EVAL command.
func eval(script, rest string) string { return "EVAL `" + script + "` " + rest }

// awaitReason waits until the API gives a reason with these words for not caching key.
func (r *relayed) awaitReason(key, part string) {
	r.T.Helper()
	r.Eventually("the API to say "+part, func() bool {
		k := r.Listed(key)
		return k.Hot && k.Action != "cached" && strings.Contains(k.Reason, part)
	})
}

type status struct {
	Mode     string
	Upstream struct{ Reachable bool }
	Tracking struct{ State, Reason string }
}

func (r *relayed) status() (s status) {
	r.T.Helper()
	r.DecodeAPI("GET /status", &s)
	return s
}
