package topologies_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const (
	ok   = "+OK\r\n"
	pong = "+PONG\r\n"
	null = "$-1\r\n"
)

// rig is a sidecar in front of any topology.
type rig struct {
	*sidecartest.Sidecar
	t *testing.T
}

// start runs a sidecar. Unless flags say otherwise, a few accesses make a key hot
// for good, and max_age is too long to hide a missed invalidation.
func start(t *testing.T, upstream string, flags ...string) *rig {
	t.Helper()
	usual := []string{"--threshold", "5", "--window", "1m", "--hold", "1h", "--max-age", "1h"}
	sidecar := sidecartest.Start(t, upstream, slices.Concat(usual, flags)...)
	t.Cleanup(func() {
		if t.Failed() {
			for _, entry := range sidecar.Logs.All() {
				t.Log(entry.Time.Format("15:04:05.000"), entry.Message, entry.ContextMap())
			}
		}
	})
	return &rig{Sidecar: sidecar, t: t}
}

// steadyCluster starts a cluster that takes no node for failed, however busy the
// machine is.
func steadyCluster(t *testing.T, primaries, replicasEach int, args ...string) *redistest.Cluster {
	t.Helper()
	cluster := redistest.StartCluster(t, primaries, replicasEach, args...)
	configure(t, cluster.Servers, "cluster-node-timeout", "60000")
	return cluster
}

// configure changes a setting on each of the servers.
func configure(t *testing.T, servers []*redistest.Server, name, value string) {
	t.Helper()
	for _, s := range servers {
		must(t, s, "CONFIG", "SET", name, value)
	}
}

// must runs a command past the sidecar, and fails the test on an error reply.
func must(t *testing.T, s *redistest.Server, args ...string) string {
	t.Helper()
	reply := s.Do(args...)
	if reply[0] == '-' {
		t.Fatalf("%q on %s: %q", args, s.Addr, reply)
	}
	return reply
}

// tagOn returns a hash tag, with its braces, whose slot a primary serves.
func tagOn(cluster *redistest.Cluster, primary *redistest.Server) string {
	return "{" + cluster.KeyOn(primary, "tag") + "}"
}

// client connects, runs the setup commands, and waits until it has a lane.
func (r *rig) client(setup ...string) *redistest.Conn {
	r.t.Helper()
	c := r.Dial()
	r.run(c, setup...)
	r.JoinLane(c)
	return c
}

// joinLaneOf returns when commands on key take a lane, which opens for each node
// apart. No other client may be sending.
func (r *rig) joinLaneOf(c *redistest.Conn, key string) {
	r.t.Helper()
	before := r.Traffic().Lane
	r.eventually("a command on "+key+" to take a lane", func() bool {
		c.Do("TOUCH", key)
		return r.Traffic().Lane > before
	})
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

// expectCached fails unless the cache comes to answer a GET of key with value.
func (r *rig) expectCached(c *redistest.Conn, key, value string) {
	r.t.Helper()
	if got := r.Heat(c, "GET", key); got != bulk(value) {
		r.t.Fatalf("GET %s: the cache answered %q, want %q", key, got, value)
	}
}

// await repeats a command until its reply is want.
func (r *rig) await(c *redistest.Conn, command, want string) {
	r.t.Helper()
	r.eventually(command+" to give "+strconv.Quote(want), func() bool { return do(c, command) == want })
}

// awaitAnew is await with a new client for each try, which may be turned away.
func (r *rig) awaitAnew(command, want string) {
	r.t.Helper()
	r.eventually(command+" to give a new client "+strconv.Quote(want), func() bool {
		c := r.Dial()
		defer c.Close()
		reply, _ := c.TryDo(strings.Fields(command)...)
		return reply == want
	})
}

// awaitPrimary waits until the sidecar takes a server for a primary with slots.
func (r *rig) awaitPrimary(address string) {
	r.t.Helper()
	r.eventually("the sidecar to follow "+address, func() bool {
		for _, n := range r.Nodes() {
			if n.Address == address && n.Slots > 0 {
				return true
			}
		}
		return false
	})
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	redistest.Eventually(r.t, what, done)
}

func do(c *redistest.Conn, command string) string { return c.Do(strings.Fields(command)...) }

// send writes commands as one pipeline.
func send(c *redistest.Conn, commands ...string) { c.SendRaw(pipeline(commands...)) }

func pipeline(commands ...string) string {
	var raw strings.Builder
	for _, command := range commands {
		raw.WriteString(redistest.Encode(strings.Fields(command)...))
	}
	return raw.String()
}

func bulk(s string) string { return redistest.Bulk(s) }

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

// parseNumber reads an integer reply, or a bulk string that holds one.
func parseNumber(reply string) (int, error) {
	if strings.HasPrefix(reply, "$") {
		_, reply, _ = strings.Cut(reply, "\n")
	}
	return strconv.Atoi(strings.Trim(reply, ":\r\n"))
}
