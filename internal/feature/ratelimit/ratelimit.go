// Package ratelimit is the feature.Feature of rate_limit. It counts at this sidecar alone:
// asking Redis would cost the very commands that it is there to save. Any goroutine may
// call anything.
package ratelimit

import (
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
)

const (
	// The table has 262,144 buckets in 6 MiB. A key's bucket can be in one group only.
	bucketGroups    = 1 << 15
	bucketsPerGroup = 8

	throttledEvent events.Kind = "throttled"
	// Events past this rate are left out, so that they do not push all others from the log.
	eventsPerSecond, eventBurst = 10, 100

	throttledError = "-THROTTLED heatsink: this key is over its rate_limit; the command was not run\r\n"
)

// Limiter refuses the commands on a key that are over its limit.
//
// Keys never share a bucket, so none is refused for another's commands. When a group has
// no room, the key that has used the least loses its bucket, and starts again with a full
// one. So a scan pushes out its own keys, and not those that are near their limit.
type Limiter struct {
	env       feature.Env
	eventRate *rate.Limiter

	throttled, full atomic.Uint64

	allocate sync.Once // at the first command under the rule
	seed     maphash.Seed
	groups   *[bucketGroups]bucketGroup
}

type bucketGroup struct {
	mu      sync.Mutex
	buckets [bucketsPerGroup]bucket
}

// bucket holds a second's worth of commands. A full one is as good as none.
type bucket struct {
	id      uint64        // a hash of the key and its limit
	fullAt  time.Duration // each command puts this off by cost
	cost    int32         // in nanoseconds
	refused bool          // a command, since it was last full
}

// New returns a Limiter.
func New(env feature.Env) *Limiter {
	return &Limiter{env: env, eventRate: rate.NewLimiter(eventsPerSecond, eventBurst)}
}

// Stats is what a Limiter has done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Throttled uint64 `counter:"throttled_commands" help:"Commands refused by a rate limit."`
	// Displaced counts keys that lost their bucket to another. It is reported as a stampede fallback.
	Displaced uint64
}

// Stats returns the current figures.
func (l *Limiter) Stats() Stats {
	return Stats{Throttled: l.throttled.Load(), Displaced: l.full.Load()}
}

// Serve implements feature.Feature.
func (l *Limiter) Serve(call *feature.Call) {
	// EXEC's commands were counted as they were queued. Without its WATCH, a pipelined
	// transaction would run unguarded.
	if call.Spec.Effect != command.None || call.Partial || l.env.Observing() {
		return
	}
	for _, k := range call.Keys {
		if k.Policy.RateLimit > 0 && call.Cached() == nil && !l.allow(k, clock.Now()) {
			l.throttled.Add(1)
			call.Reply = []byte(throttledError)
			return
		}
	}
}

func (l *Limiter) allow(k feature.Key, now time.Duration) bool {
	l.allocate.Do(func() { l.seed, l.groups = maphash.MakeSeed(), new([bucketGroups]bucketGroup) })
	limit := time.Duration(k.Policy.RateLimit)
	id := maphash.Bytes(l.seed, k.Name) ^ maphash.Comparable(l.seed, [2]int{k.DB, k.Policy.RateLimit})
	cost, group := max(time.Second/limit, 1), &l.groups[id%bucketGroups]

	group.mu.Lock()
	defer group.mu.Unlock()
	b := group.placeOf(id, now)
	if b.id != id && b.fullAt > now {
		l.full.Add(1)
	}
	if b.id != id || b.fullAt <= now {
		*b = bucket{id: id, fullAt: now, cost: int32(cost)}
	}
	if b.fullAt+cost <= now+limit*cost {
		b.fullAt += cost
		return true
	}
	if !b.refused {
		if b.refused = true; l.eventRate.Allow() {
			l.env.Events.Record(throttledEvent, k.DB, string(k.Name), fmt.Sprintf("over %d commands a second", k.Policy.RateLimit))
		}
	}
	return false
}

// placeOf returns the bucket of id, or else the one that is least worth keeping.
func (g *bucketGroup) placeOf(id uint64, now time.Duration) *bucket {
	least := &g.buckets[0]
	for i := range g.buckets {
		if b := &g.buckets[i]; b.id == id {
			return b
		} else if b.used(now) < least.used(now) {
			least = b
		}
	}
	return least
}

// used returns how many commands the bucket lacks, and one more if it has refused any.
// Its share would not do: one command under a low limit would outweigh many under a high one.
func (b *bucket) used(now time.Duration) float64 {
	if b.fullAt <= now {
		return 0
	}
	commands := float64(b.fullAt-now) / float64(b.cost)
	if b.refused {
		commands++
	}
	return commands
}
