package stampede

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	// Times are long unless a test waits for them to pass. A key is about to expire
	// when a test gives it a TTL of a minute.
	usualRules = `
rules:
  - {match: "extend:*", refresh: {mode: extend, before: 2m, ttl: 1h}}
  - {match: "limited:*", refresh: {mode: extend, before: 2m, ttl: 1h, limit: 30s}}
  - {match: "cooling:*", hold: 0s, window: 100ms, refresh: {mode: extend, before: 400ms, ttl: 500ms}}
  - {match: "early:*", refresh: {mode: early-miss, before: 2m}}
  - {match: "turns:*", refresh: {mode: early-miss, before: 2m}, lease: 300ms}
  - {match: "lease:*", lease: 1m}
  - {match: "brief:*", lease: 400ms}
  - {match: "jitter:*", jitter: 50%}
  - {match: "rate:*", rate_limit: 2}
`
)

// redis has the records of stampede rules, as seen without a sidecar.
type redis struct{ *rig.Redis }

func single(t *testing.T, args ...string) *redis {
	t.Parallel()
	return &redis{rig.Single(t, args...)}
}

func threeNodes(t *testing.T) *redis {
	t.Parallel()
	return &redis{rig.Cluster(t, 3, 0)}
}

func (r *redis) pttl(key string) int { return redistest.Number(r.T, r.Ask("PTTL "+key)) }

func (r *redis) records() []string { return r.Keys("heatsink:*") }

func record(rule, key string) string {
	return "heatsink:" + rule + ":v1:{" + topology.Tag(topology.Slot([]byte(key))) + "}:" + key
}

// missedTurn writes a value that is about to expire, and the record that a sidecar leaves when
// its first turn has drawn no write.
func (r *redis) missedTurn(key, write string) {
	expires := strconv.FormatInt(time.Now().UnixMilli()+minute, 10)
	r.Ask(write)
	r.Ask("HSET " + record("early", key) + " expires " + expires + " ends 1 turn 1")
	r.Ask("PEXPIREAT " + key + " " + expires)
}

// endLease makes the lease on a key run out now.
func (r *redis) endLease(key string) { r.Ask("HSET " + record("lease", key) + " ends 1") }

type sidecar struct{ *rig.Sidecar }

// sidecar starts one in which these keys are pinned.
func (r *redis) sidecar(hot ...string) *sidecar { return start(r.T, r.Addr, usualRules, hot...) }

func start(t testing.TB, upstream, rules string, hot ...string) *sidecar {
	t.Helper()
	s := rig.Start(t, upstream, rig.Config(t, rules), "--threshold", "50")
	s.PinKeys(hot...)
	return &sidecar{s}
}

func (s *sidecar) stats() admin.StampedeStats { return s.Stats().Stampedes }

func (s *sidecar) awaitWaiters(n int) {
	s.T.Helper()
	redistest.Eventually(s.T, strconv.Itoa(n)+" reads are held", func() bool { return s.stats().Waiters == n })
}

func (s *sidecar) awaitEvent(kind events.Kind, key, detail string) {
	s.T.Helper()
	redistest.Eventually(s.T, "an event of kind "+string(kind), func() bool {
		return s.Recorded(func(e events.Event) bool {
			return e.Kind == kind && e.Key == key && strings.Contains(e.Detail, detail)
		})
	})
}

// always repeats a command, whose reply must start with want, until done.
func always(t testing.TB, c *redistest.Conn, command, want string, done func() bool) {
	t.Helper()
	redistest.Eventually(t, "enough of "+command, func() bool {
		c.Expect(command, want)
		return done()
	})
}

func times(n int) func() bool {
	return func() bool {
		n--
		return n <= 0
	}
}
