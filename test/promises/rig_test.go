package promises

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// The names of the sidecar's shared connections, by which the relay finds them.
const (
	lane     = "heatsink-lane"
	fill     = "heatsink-fill"
	listener = "heatsink-listener"
)

const (
	ok   = "+OK\r\n"
	pong = "+PONG\r\n"
	null = "$-1\r\n"

	// shortAge is the max_age of tests that sleep past it.
	shortAge = 300 * time.Millisecond
	// silence is how long a test listens for a reply that must not come.
	silence = 100 * time.Millisecond
)

// rig is a sidecar that reaches Redis through a relay.
type rig struct {
	*sidecartest.Sidecar
	t      *testing.T
	redis  *redistest.Server
	relay  *redistest.Relay
	direct *redistest.Conn // to Redis, past the sidecar and the relay
}

// start runs a rig on a new server. Unless flags say otherwise, a few accesses
// make a key hot for good, and max_age is too long to hide a missed invalidation.
func start(t *testing.T, flags ...string) *rig {
	t.Helper()
	return startOn(t, redistest.Start(t), flags...)
}

func startOn(t *testing.T, redis *redistest.Server, flags ...string) *rig {
	t.Helper()
	relay := redistest.StartRelay(t, redis.Addr)
	flags = append([]string{"--threshold", "5", "--window", "1m", "--hold", "1h", "--max-age", "1h"}, flags...)
	return &rig{
		Sidecar: sidecartest.Start(t, relay.Addr, flags...),
		t:       t, redis: redis, relay: relay, direct: redistest.Dial(t, redis.Addr),
	}
}

// startWithRule runs a rig with one rule, given as a YAML flow mapping.
func startWithRule(t *testing.T, rule string, flags ...string) *rig {
	t.Helper()
	return start(t, append(flags, "--config", sidecartest.ConfigFile(t, "rules: ["+rule+"]\n"))...)
}

// client connects, runs the setup commands, and waits until it has a lane.
func (r *rig) client(setup ...string) *redistest.Conn {
	r.t.Helper()
	c := r.Dial()
	r.run(c, setup...)
	r.JoinLane(c)
	return c
}

func (r *rig) clients(n int, setup ...string) []*redistest.Conn {
	r.t.Helper()
	conns := make([]*redistest.Conn, n)
	for i := range conns {
		conns[i] = r.client(setup...)
	}
	return conns
}

// run sends commands one by one, none of which may fail.
func (r *rig) run(c *redistest.Conn, commands ...string) {
	r.t.Helper()
	for _, command := range commands {
		if reply := do(c, command); reply[0] == '-' {
			r.t.Fatalf("%s: %q", command, reply)
		}
	}
}

// expect fails unless the reply to command starts with want.
func (r *rig) expect(c *redistest.Conn, command, want string) {
	r.t.Helper()
	if got := do(c, command); !strings.HasPrefix(got, want) {
		r.t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

// expectNext fails unless the next replies start with wants.
func (r *rig) expectNext(c *redistest.Conn, wants ...string) {
	r.t.Helper()
	for i, want := range wants {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			r.t.Fatalf("reply %d: got %q, want %q", i+1, got, want)
		}
	}
}

func (r *rig) expectSilence(c *redistest.Conn) {
	r.t.Helper()
	if reply, answered := readWithin(c, silence); answered {
		r.t.Fatalf("got %q, want no reply yet", reply)
	}
}

// expectNoHits repeats a read often enough to make it hot and have it filled.
func (r *rig) expectNoHits(c *redistest.Conn, read, want string) {
	r.t.Helper()
	before := r.Traffic().Cache
	for range 50 {
		r.expect(c, read, want)
	}
	if hits := r.Traffic().Cache - before; hits > 0 {
		r.t.Fatalf("%s: the cache answered %d times", read, hits)
	}
}

func (r *rig) heat(c *redistest.Conn, read string) string {
	r.t.Helper()
	return r.Heat(c, words(read)...)
}

// await repeats a command until its reply is want.
func (r *rig) await(c *redistest.Conn, command, want string) {
	r.t.Helper()
	r.eventually(command+" to give "+strconv.Quote(want), func() bool { return do(c, command) == want })
}

func (r *rig) awaitHeld(mark string) {
	r.t.Helper()
	r.eventually("something to be held on "+mark, func() bool { return r.relay.Held(mark) > 0 })
}

// awaitCommands waits until the sidecar has dispatched this many in all.
func (r *rig) awaitCommands(total uint64) {
	r.t.Helper()
	r.eventually("the sidecar to take the commands", func() bool { return r.commands() >= total })
}

func (r *rig) commands() uint64 {
	traffic := r.Traffic()
	return traffic.Cache + traffic.Lane + traffic.Own
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	redistest.Eventually(r.t, what, done)
}

// repeatUntil is eventually for costly attempts. It counts them and not the time,
// of which a slow machine may need any amount.
func (r *rig) repeatUntil(what string, done func() bool) {
	r.t.Helper()
	for range 300 {
		if done() {
			return
		}
	}
	r.t.Fatalf("gave up waiting for %s", what)
}

func (r *rig) number(reply string) int {
	r.t.Helper()
	n, err := parseNumber(reply)
	if err != nil {
		r.t.Fatalf("got %q, want a number", reply)
	}
	return n
}

// parseNumber reads an integer reply, or a bulk string that holds one.
func parseNumber(reply string) (int, error) {
	if strings.HasPrefix(reply, "$") {
		_, reply, _ = strings.Cut(reply, "\n")
	}
	return strconv.Atoi(strings.Trim(reply, ":\r\n"))
}

// words splits a command at spaces. A no-break space stands for one inside an argument.
func words(command string) []string {
	args := strings.Split(command, " ")
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "\u00a0", " ")
	}
	return args
}

// eval returns an EVAL command that words leaves the script of in one piece.
func eval(script, rest string) string {
	return "EVAL " + strings.ReplaceAll(script, " ", "\u00a0") + " " + rest
}

func do(c *redistest.Conn, command string) string { return c.Do(words(command)...) }

// send writes commands as one pipeline.
func send(c *redistest.Conn, commands ...string) { c.SendRaw(pipeline(commands...)) }

func pipeline(commands ...string) string {
	var raw strings.Builder
	for _, command := range commands {
		raw.WriteString(redistest.Encode(words(command)...))
	}
	return raw.String()
}

// readWithin reports whether a reply, or the connection's end, came within limit.
func readWithin(c *redistest.Conn, limit time.Duration) (reply string, answered bool) {
	usual := c.Timeout
	c.Timeout = limit
	reply, err := c.TryRead()
	c.Timeout = usual
	return reply, !errors.Is(err, os.ErrDeadlineExceeded)
}

func bulk(s string) string { return redistest.Bulk(s) }

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

func repeated(n int, command string) []string { return slices.Repeat([]string{command}, n) }
