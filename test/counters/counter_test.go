package counters

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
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

// redis has counters, as seen without a sidecar.
type redis struct{ *rig.Redis }

func single(t *testing.T, args ...string) *redis {
	t.Parallel()
	return &redis{rig.Single(t, args...)}
}

func threeNodes(t *testing.T, replicasEach int) *redis {
	t.Parallel()
	return &redis{rig.Cluster(t, 3, replicasEach)}
}

func onBoth(t *testing.T, test func(*redis)) {
	rig.OnBoth(t, func(_ *testing.T, r *rig.Redis) { test(&redis{r}) })
}

// likes reads the counter past the sidecars.
func (r *redis) likes() int { return redistest.Number(r.T, r.Ask("GET likes:1")) }

func (r *redis) awaitNothingStored() {
	r.T.Helper()
	for _, s := range r.Servers {
		redistest.Eventually(r.T, "the sidecars' keys are removed", func() bool {
			return len(s.Keys("heatsink:*")) == len(s.Keys("heatsink:whole:*")) // those expire
		})
	}
}

func flags(t testing.TB, rules string, more ...string) []string {
	return append([]string{rig.Config(t, rules), "--threshold", "5", "--hold", "200ms", "--drain-timeout", "20s"}, more...)
}

func (r *redis) sidecar(more ...string) *rig.Sidecar {
	return r.Start(flags(r.T, usualRules, more...)...)
}

// split repeats an increment until one has gone to a sub-key, and returns how many
// it sent. No other client of the sidecar may be sending.
func split(t testing.TB, s *rig.Sidecar, c *redistest.Conn, increment string) (sent int) {
	t.Helper()
	before := s.Stats().Counters.Increments
	redistest.Eventually(t, increment+" goes to a sub-key", func() bool {
		c.ExpectPipeline(slices.Repeat([]string{increment, ":"}, 10)...)
		sent += 10
		return s.Stats().Counters.Increments > before
	})
	return sent
}

// awaitReport repeats a command until the key's report has that action and reason.
func awaitReport(t testing.TB, s *rig.Sidecar, c *redistest.Conn, command string, action admin.Action, reason string) (sent int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprintf("the action is %s, because %q", action, reason), func() bool {
		c.SendRaw(strings.Repeat(redistest.Encode(strings.Fields(command)...), 10)) // only what arrives together is merged
		for range 10 {
			redistest.Number(t, c.Read())
			sent++
		}
		for _, k := range s.Keys() {
			if k.Key.Name == strings.Fields(command)[1] {
				return cmp.Or(k.Action, admin.ActionNone) == action && strings.Contains(k.Reason, reason)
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

func (l *load) add(t testing.TB, addr string, clients int, increment ...string) {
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

func (l *load) await(t testing.TB, more int64) {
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

func bulk(n int) string { return redistest.Bulk(strconv.Itoa(n)) }
