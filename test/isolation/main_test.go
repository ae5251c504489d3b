// Package isolation tests the request path as its clients see it: what one client does must not
// stall, starve or leak into another, with and without --pool, on one server and on a cluster.
package isolation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 8) }

const (
	kib = 1 << 10
	mib = 1 << 20
)

// setup is one way to deploy a sidecar.
type setup struct {
	name          string
	cluster, pool bool
}

var (
	single        = setup{name: "single"}
	pooled        = setup{name: "pool", pool: true}
	cluster       = setup{name: "cluster", cluster: true}
	pooledCluster = setup{name: "cluster with pool", cluster: true, pool: true}

	// A cluster takes a second or two to form, so most tests have one at most.
	oneServer = []setup{single, pooled}
	extremes  = []setup{single, pooledCluster}
	pools     = []setup{pooled, pooledCluster}
)

// world is the Redis of one test in one setup.
type world struct {
	*testing.T
	setup
	redis *rig.Redis
}

// on runs a test in each of the setups, in parallel. args are added to Redis's command line.
func on(t *testing.T, setups []setup, test func(*world), args ...string) {
	t.Parallel()
	for _, s := range setups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if s.cluster {
				test(&world{t, s, rig.Cluster(t, 2, 0, args...)})
			} else {
				test(&world{t, s, rig.Single(t, args...)})
			}
		})
	}
}

func (w *world) poolFlag() string { return "--pool=" + strconv.FormatBool(w.pool) }

func (w *world) start(flags ...string) *rig.Sidecar {
	w.Helper()
	s := w.redis.Start(append(flags, w.poolFlag())...)
	s.Eventually("the sidecar is ready", s.Ready)
	return s
}

// relay puts a relay in front of a single server.
func (w *world) relay() *redistest.Relay {
	w.redis = w.redis.Relayed()
	return w.redis.Relay
}

func (w *world) needsRedis7() {
	if !w.redis.Servers[0].AtLeast(7, 0) {
		w.Skip("needs Redis 7")
	}
}

// onEachServer runs a command directly.
func (w *world) onEachServer(command string) {
	w.Helper()
	for _, server := range w.redis.Servers {
		server.Must(redistest.Words(command)...)
	}
}

// requirePassword sets the default user's password, or with "" removes it.
func (w *world) requirePassword(password string) {
	w.Helper()
	for _, server := range w.redis.Servers {
		server.Must("CONFIG", "SET", "requirepass", password)
		server.Password = password
	}
}

// keyOn returns a key of the i-th primary, or of the only one.
func (w *world) keyOn(i int, prefix string) string {
	if !w.cluster {
		return prefix + strconv.Itoa(i)
	}
	return w.redis.Cluster.KeyOn(w.redis.Servers[i], prefix)
}

// store sets a key directly to a value of that size, and returns the reply to its GET.
func (w *world) store(key string, size int) string {
	w.Helper()
	value := strings.Repeat(key, size/len(key)+1)[:size]
	rig.Equal(w, w.redis.Do("SET", key, value), rig.OK)
	return rig.Bulk(value)
}

// connections returns the lines of CLIENT LIST, on all primaries, that have part.
func (w *world) connections(part string) (lines []string) {
	w.Helper()
	for _, server := range w.redis.Servers {
		lines = slices.AppendSeq(lines, strings.Lines(redistest.Bulks(server.Must("CLIENT", "LIST"))[0]))
	}
	return slices.DeleteFunc(lines, func(line string) bool {
		return !strings.Contains(line, part) || strings.Contains(line, "redis.sock") // the test's own
	})
}

// bytesReceived returns how much the primaries have been sent.
func (w *world) bytesReceived() (total int) {
	w.Helper()
	for _, server := range w.redis.Servers {
		total += server.Info("stats", "total_net_input_bytes")
	}
	return total
}

// sendAndAwaitTaken returns when the sidecar has passed a pipeline on. No other client may be sending.
func sendAndAwaitTaken(s *rig.Sidecar, c *redistest.Conn, commands ...string) {
	s.T.Helper()
	before := taken(s)
	c.SendPipeline(commands...)
	s.Eventually("the commands are taken", func() bool { return taken(s) >= before+len(commands) })
}

// taken counts the commands on every path.
func taken(s *rig.Sidecar) int {
	now := s.Traffic()
	return int(now.CommandsCache + now.CommandsLane + now.CommandsOwn + now.CommandsRule)
}

// awaitNoDedicated waits until no client has a connection to itself.
func awaitNoDedicated(s *rig.Sidecar) {
	s.T.Helper()
	s.Eventually("no dedicated connection", func() bool { return s.Traffic().Dedicated == 0 })
}

// exchange is Conn.ExpectPipeline for any goroutine.
func exchange(c *redistest.Conn, commandsAndReplies ...string) error {
	var commands []string
	for pair := range slices.Chunk(commandsAndReplies, 2) {
		commands = append(commands, pair[0])
	}
	if err := c.TrySendRaw(redistest.Pipeline(commands...)); err != nil {
		return err
	}
	for pair := range slices.Chunk(commandsAndReplies, 2) {
		if got, err := c.TryRead(); err != nil {
			return fmt.Errorf("%s: %w", pair[0], err)
		} else if !strings.HasPrefix(got, pair[1]) {
			return fmt.Errorf("%s: got %.100q, want %.100q", pair[0], got, pair[1])
		}
	}
	return nil
}
