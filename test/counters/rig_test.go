// Package counters tests split and stock rules with several sidecars, on real
// servers and clusters.
package counters

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestMain(m *testing.M) {
	sidecartest.ServeIfSpawned()
	_ = flag.Set("test.parallel", "4") // the tests often wait for a cluster or a schedule
	goleak.VerifyTestMain(m)
}

const (
	ok = "+OK\r\n"

	// deduct is an application's own script.
	deduct = `if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then return 0 end
redis.call('DECRBY', KEYS[1], ARGV[1]) return 1`

	usualRules = `
rules:
  - {match: "likes:*", split: 8}
  - {match: "views:*", split: 4, invalidate: false}
  - {match: "stock:*", stock: 8}
`
)

// redis is a single server or a cluster, as seen without a sidecar.
type redis struct {
	t       *testing.T
	addr    string
	servers []*redistest.Server
	cluster *redistest.Cluster
}

func single(t *testing.T, args ...string) *redis {
	t.Parallel()
	server := redistest.Start(t, args...)
	return &redis{t: t, addr: server.Addr, servers: []*redistest.Server{server}}
}

func threeNodes(t *testing.T, replicasEach int) *redis {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, replicasEach)
	for _, s := range cluster.Servers {
		s.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	return &redis{t: t, addr: cluster.Addr, servers: cluster.Servers[:3], cluster: cluster}
}

func onBoth(t *testing.T, test func(*redis)) {
	t.Parallel()
	t.Run("single", func(t *testing.T) { test(single(t)) })
	t.Run("cluster", func(t *testing.T) { test(threeNodes(t, 0)) })
}

func (r *redis) owner(key string) *redistest.Server {
	if r.cluster != nil {
		return r.cluster.Owner(key)
	}
	return r.servers[0]
}

// likes reads the counter past the sidecars.
func (r *redis) likes() int { return number(r.t, r.owner("likes:1").Do("GET", "likes:1")) }

func (r *redis) keys(server *redistest.Server, pattern string) []string {
	return regexp.MustCompile(`heatsink:[^\r]*`).FindAllString(server.Do("KEYS", pattern), -1)
}

func (r *redis) awaitNothingStored() {
	r.t.Helper()
	for _, s := range r.servers {
		redistest.Eventually(r.t, "the sidecars' keys are removed", func() bool {
			return len(r.keys(s, "heatsink:*")) == len(r.keys(s, "heatsink:whole:*")) // those expire
		})
	}
}

func flags(t *testing.T, rules string, more ...string) []string {
	return append([]string{"--config", sidecartest.ConfigFile(t, rules), "--threshold", "5", "--hold", "200ms", "--drain-timeout", "20s"}, more...)
}

func (r *redis) sidecar(more ...string) *sidecartest.Sidecar {
	return sidecartest.Start(r.t, r.addr, flags(r.t, usualRules, more...)...)
}

// split repeats an increment until one has gone to a sub-key, and returns how many
// it sent. No other client of the sidecar may be sending.
func split(t *testing.T, s *sidecartest.Sidecar, c *redistest.Conn, increment string) (sent int) {
	t.Helper()
	before := s.Stats().Counters.Increments
	redistest.Eventually(t, increment+" goes to a sub-key", func() bool {
		expect(t, c, slices.Repeat([]string{increment, ":"}, 10)...)
		sent += 10
		return s.Stats().Counters.Increments > before
	})
	return sent
}

// awaitReport repeats a command until the key's report has that action and reason.
func awaitReport(t *testing.T, s *sidecartest.Sidecar, c *redistest.Conn, command string, action admin.Action, reason string) (sent int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprintf("the action is %s, because %q", action, reason), func() bool {
		for range 10 {
			number(t, do(c, command))
			sent++
		}
		for _, k := range s.Keys() {
			if k.Key.Name == strings.Fields(command)[1] {
				return k.Action == action && strings.Contains(k.Reason, reason)
			}
		}
		return false
	})
	return sent
}

// load is clients that repeat an increment in pipelines, until stopped or cut off.
type load struct {
	acked, sent atomic.Int64
	stopping    atomic.Bool
	clients     sync.WaitGroup
}

func (l *load) add(t *testing.T, addr string, clients int, increment ...string) {
	const depth = 4
	t.Cleanup(l.stop)
	for range clients {
		c := redistest.Dial(t, addr)
		l.clients.Go(func() {
			for !l.stopping.Load() {
				l.sent.Add(depth)
				_ = c.TrySendRaw(strings.Repeat(redistest.Encode(increment...), depth))
				for range depth {
					reply, err := c.TryRead()
					if err != nil {
						return
					}
					if reply[0] != ':' {
						t.Errorf("an increment got %q", reply)
						return
					}
					l.acked.Add(1)
				}
			}
		})
	}
}

func (l *load) await(t *testing.T, more int64) {
	t.Helper()
	const step = 500 // each has a wait of its own, so only a stall fails, and not a slow machine
	for target := l.acked.Load() + more; l.acked.Load() < target; {
		next := min(l.acked.Load()+step, target)
		redistest.Eventually(t, "more increments are acknowledged", func() bool { return l.acked.Load() >= next })
	}
}

func (l *load) stop() {
	l.stopping.Store(true)
	l.clients.Wait()
}

func do(c *redistest.Conn, command string) string { return c.Do(strings.Fields(command)...) }

// expect sends commands as one pipeline. They alternate with how each reply starts.
func expect(t *testing.T, c *redistest.Conn, commandsAndReplies ...string) {
	t.Helper()
	var raw string
	for i := 0; i < len(commandsAndReplies); i += 2 {
		raw += redistest.Encode(strings.Fields(commandsAndReplies[i])...)
	}
	c.SendRaw(raw)
	for i := 0; i < len(commandsAndReplies); i += 2 {
		if got, want := c.Read(), commandsAndReplies[i+1]; !strings.HasPrefix(got, want) {
			t.Fatalf("%s: got %q, want %q", commandsAndReplies[i], got, want)
		}
	}
}

var number = redistest.Number

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

func bulk(n int) string { return redistest.Bulk(strconv.Itoa(n)) }
