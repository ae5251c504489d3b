// Package refresh tests the stampede rules with several sidecars, on real servers
// and clusters.
package refresh

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"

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

var bulk = redistest.Bulk

// redis is a single server or a cluster, as seen without a sidecar.
type redis struct {
	t       *testing.T
	server  *redistest.Server
	cluster *redistest.Cluster
}

func single(t *testing.T, args ...string) *redis {
	t.Parallel()
	return &redis{t: t, server: redistest.Start(t, args...)}
}

func threeNodes(t *testing.T) *redis {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	for _, s := range cluster.Servers {
		s.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	return &redis{t: t, server: cluster.Servers[0], cluster: cluster}
}

// do runs a command past the sidecars. Its second word is its key.
func (r *redis) do(command string) string {
	args := strings.Fields(command)
	if r.cluster != nil {
		return r.cluster.Owner(args[1]).Do(args...)
	}
	return r.server.Do(args...)
}

func (r *redis) pttl(key string) int {
	r.t.Helper()
	n, err := strconv.Atoi(strings.Trim(r.do("PTTL "+key), ":\r\n"))
	if err != nil {
		r.t.Fatal(err)
	}
	return n
}

func (r *redis) records() (names []string) {
	servers := []*redistest.Server{r.server}
	if r.cluster != nil {
		servers = r.cluster.Servers
	}
	for _, s := range servers {
		names = append(names, regexp.MustCompile(`heatsink:[^\r]*`).FindAllString(s.Do("KEYS", "heatsink:*"), -1)...)
	}
	return names
}

func record(rule, key string) string {
	return "heatsink:" + rule + ":v1:{" + topology.Tag(topology.Slot([]byte(key))) + "}:" + key
}

// missedTurn writes a value that is about to expire, and the record that a sidecar leaves when
// its first turn has drawn no write.
func (r *redis) missedTurn(key, write string) {
	expires := strconv.FormatInt(time.Now().UnixMilli()+minute, 10)
	r.do(write)
	r.do("HSET " + record("early", key) + " expires " + expires + " ends 1 turn 1")
	r.do("PEXPIREAT " + key + " " + expires)
}

// endLease makes the lease on a key run out now.
func (r *redis) endLease(key string) { r.do("HSET " + record("lease", key) + " ends 1") }

type sidecar struct {
	*sidecartest.Sidecar
	t *testing.T
}

// sidecar starts one in which these keys are pinned.
func (r *redis) sidecar(hot ...string) *sidecar { return start(r.t, r.server.Addr, usualRules, hot...) }

func start(t *testing.T, upstream, rules string, hot ...string) *sidecar {
	t.Helper()
	s := &sidecar{sidecartest.Start(t, upstream, "--config", sidecartest.ConfigFile(t, rules), "--threshold", "50"), t}
	for _, key := range hot {
		if err := s.Pin(admin.Key{Name: key}, 0); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func (s *sidecar) stats() admin.StampedeStats { return s.Stats().Stampedes }

func (s *sidecar) awaitWaiters(n int) {
	s.t.Helper()
	redistest.Eventually(s.t, strconv.Itoa(n)+" reads are held", func() bool { return s.stats().Waiters == n })
}

func (s *sidecar) awaitEvent(kind events.Kind, key, detail string) {
	s.t.Helper()
	redistest.Eventually(s.t, "an event of kind "+string(kind), func() bool {
		log, _ := s.Events().After(0)
		return slices.ContainsFunc(log, func(e events.Event) bool {
			return e.Kind == kind && e.Key == key && strings.Contains(e.Detail, detail)
		})
	})
}

func (s *sidecar) observe() {
	s.t.Helper()
	if err := s.SetMode(s.t.Context(), admin.ModeObserve); err != nil {
		s.t.Fatal(err)
	}
}

func do(c *redistest.Conn, command string) string { return c.Do(strings.Fields(command)...) }

func encode(commands []string) (raw string) {
	for _, command := range commands {
		raw += redistest.Encode(strings.Fields(command)...)
	}
	return raw
}

func send(c *redistest.Conn, commands ...string) { c.SendRaw(encode(commands)) }

// receive reads replies, which must start as given.
func receive(t *testing.T, c *redistest.Conn, replies ...string) {
	t.Helper()
	for i, want := range replies {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			t.Fatalf("reply %d: got %q, want %q", i+1, got, want)
		}
	}
}

// expect sends commands one at a time. They alternate with how each reply starts.
func expect(t *testing.T, c *redistest.Conn, commandsAndReplies ...string) {
	t.Helper()
	for pair := range slices.Chunk(commandsAndReplies, 2) {
		if got := do(c, pair[0]); !strings.HasPrefix(got, pair[1]) {
			t.Fatalf("%s: got %q, want %q", pair[0], got, pair[1])
		}
	}
}

// await repeats a command until its reply starts with want.
func await(t *testing.T, c *redistest.Conn, command, want string) {
	t.Helper()
	redistest.Eventually(t, command+" gives "+strconv.Quote(want), func() bool { return strings.HasPrefix(do(c, command), want) })
}

// always repeats a command, whose reply must start with want, until done.
func always(t *testing.T, c *redistest.Conn, command, want string, done func() bool) {
	t.Helper()
	redistest.Eventually(t, "enough of "+command, func() bool {
		expect(t, c, command, want)
		return done()
	})
}

func times(n int) func() bool {
	return func() bool {
		n--
		return n <= 0
	}
}
