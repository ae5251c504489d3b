package stampede

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	callers   = 40
	thinkTime = 20 * time.Millisecond
)

// exchange sends commands together, and returns the last reply.
type exchange func(commands ...string) (string, error)

// multiplex lets any number of callers use a connection at once, as Lettuce does.
// Each sends without waiting for the others, and reads when its turn comes.
func multiplex(c *redistest.Conn) exchange {
	var mu sync.Mutex
	last := make(chan struct{})
	close(last)
	return func(commands ...string) (reply string, err error) {
		mu.Lock()
		before, done := last, make(chan struct{})
		last, err = done, c.TrySendRaw(redistest.Pipeline(commands...))
		mu.Unlock()
		defer close(done)
		<-before
		for i := 0; i < len(commands) && err == nil; i++ {
			reply, err = c.TryRead()
		}
		return reply, err
	}
}

// pool lends the connection that was returned last, as redis-py's and go-redis's do.
// It has one for each of a sidecar's callers.
func pool(s *sidecar) exchange {
	var mu sync.Mutex
	var idle []exchange
	for range callers / 2 {
		idle = append(idle, multiplex(s.Dial()))
	}
	return func(commands ...string) (string, error) {
		mu.Lock()
		borrowed := idle[len(idle)-1]
		idle = idle[:len(idle)-1]
		mu.Unlock()
		defer func() {
			mu.Lock()
			defer mu.Unlock()
			idle = append(idle, borrowed)
		}()
		return borrowed(commands...)
	}
}

// lock returns how to unlock, or nil if another caller has it.
type lock func(caller int, redis exchange) (unlock func())

func processMutex() lock {
	var processes [2]sync.Mutex
	return func(caller int, _ exchange) func() {
		if mu := &processes[caller%2]; mu.TryLock() {
			return mu.Unlock
		}
		return nil
	}
}

func redisLock(_ int, redis exchange) func() {
	if reply, _ := redis("SET lock 1 NX"); reply != rig.OK {
		return nil
	}
	return func() { _, _ = redis("DEL lock") }
}

// herd is cache-aside callers of one key. The test, and not the clock, ages the value
// and ends the rebuilds, so the counts do not depend on how long a rebuild takes.
type herd struct {
	redis    *redis
	sidecars []*sidecar
	key      string

	read, miss string
	write      []string // gives the value an hour to live
	lock       lock     // for double-checked locking, or nil

	leasesEnded int // by the test, since no caller was rebuilding

	lockedOut atomic.Int64
	callers   [callers]exchange
	hits      [callers]atomic.Int64
	rebuilds  atomic.Int64
}

// expire lets the value expire. The rebuilds last until every caller has begun one, is held,
// or waits for the lock.
func (h *herd) expire() (rebuilds int) {
	h.awaitNoLease()
	allWait := func() bool { return int(h.rebuilds.Load()+h.lockedOut.Load())+h.held() >= callers }
	return h.run(func() {
		h.redis.Ask("PEXPIRE " + h.key + " 1")
		redistest.Eventually(h.redis.T, "every caller rebuilds or waits", allWait)
		if h.rebuilds.Load() == 0 {
			h.leasesEnded++
			h.redis.endLease(h.key)
			redistest.Eventually(h.redis.T, "every caller has had its nil", func() bool { return h.held() == 0 && allWait() })
		}
	})
}

// age brings the value near its end. The rebuilds last until a rule has acted on that,
// and every other caller has read on.
func (h *herd) age() (rebuilds int) {
	return h.run(func() {
		h.redis.Ask("EXPIRE " + h.key + " 60")
		redistest.Eventually(h.redis.T, "a caller misses, or the key is extended", func() bool {
			return h.rebuilds.Load() > 0 || h.redis.pttl(h.key) > minute
		})
		h.awaitHits(func() int { return callers - int(h.rebuilds.Load()) })
	})
}

// run has the callers read before, during and after an event, and counts their rebuilds.
// None of those ends before the event does.
func (h *herd) run(event func()) (rebuilds int) {
	h.rebuilds.Store(0)
	rebuilt := make(chan struct{})
	endRebuilds := sync.OnceFunc(func() { close(rebuilt) })
	var stop atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer endRebuilds()
	defer stop.Store(true)
	for caller := range callers {
		running.Go(func() { h.call(caller, rebuilt, &stop) })
	}

	everyone := func() int { return callers }
	h.awaitHits(everyone)
	event()
	endRebuilds()
	h.awaitHits(everyone)
	return int(h.rebuilds.Load())
}

func (h *herd) call(caller int, rebuilt <-chan struct{}, stop *atomic.Bool) {
	for redis := h.callers[caller]; !stop.Load(); time.Sleep(thinkTime/2 + rand.N(thinkTime)) {
		reply, err := redis(h.read)
		if reply == h.miss {
			reply, err = h.rebuild(caller, rebuilt)
		} else {
			h.hits[caller].Add(1)
		}
		if err != nil || reply[0] == '-' {
			h.redis.T.Errorf("%s: got %q, %v", h.key, reply, err)
			return
		}
	}
}

func (h *herd) rebuild(caller int, rebuilt <-chan struct{}) (reply string, err error) {
	redis := h.callers[caller]
	if h.lock != nil {
		unlock := h.lock(caller, redis)
		if unlock == nil {
			h.lockedOut.Add(1)
			defer h.lockedOut.Add(-1)
			<-rebuilt
			return rig.OK, nil
		}
		defer unlock()
		if reply, err = redis(h.read); reply != h.miss {
			return reply, err
		}
	}
	h.rebuilds.Add(1)
	<-rebuilt
	return redis(h.write...)
}

// awaitHits waits until this many callers have each read the value a few more times.
func (h *herd) awaitHits(want func() int) {
	var goals [callers]int64
	for caller := range callers {
		goals[caller] = h.hits[caller].Load() + 3
	}
	redistest.Eventually(h.redis.T, "the callers read "+h.key, func() bool {
		served := 0
		for caller, goal := range goals {
			if h.hits[caller].Load() >= goal {
				served++
			}
		}
		return served >= want()
	})
}

// awaitNoLease waits for the last rebuild's lease, which is given back after its write.
func (h *herd) awaitNoLease() {
	redistest.Eventually(h.redis.T, "no lease is out", func() bool {
		return !slices.ContainsFunc(h.redis.records(), func(name string) bool { return strings.HasPrefix(name, "heatsink:lease:") })
	})
}

func (h *herd) held() (reads int) {
	for _, s := range h.sidecars {
		reads += s.stats().Waiters
	}
	return reads
}
