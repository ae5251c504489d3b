package stampede

import (
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/script"
)

// A key is watched from when this sidecar learns of a turn or a lease on it, wherever that
// was given, until the new value is whole. A hash may take several commands, on any
// connections. It counts as whole once it has a TTL, or has stopped growing.

// longestPause bounds pauseOf.
const longestPause = time.Second

// pauseOf returns how long a read waits for a write that may never come: for the next field
// of a hash, or while its connection may be keeping a rebuilder waiting.
func pauseOf(p *rules.Policy) time.Duration { return min(holdOf(p)/2, longestPause) }

// holdOf returns how long a rebuilder has for its write.
func holdOf(p *rules.Policy) time.Duration {
	if p.Lease > 0 {
		return p.Lease
	}
	return turnLength(p)
}

// watch is given when the old value expires, or 0 if there is none. It is called with mu held.
func (e *entry) watch(oldUntil time.Duration, p *rules.Policy) {
	e.oldUntil, e.fields, e.watchUntil = oldUntil, 0, max(oldUntil, clock.Now())+rebuildSpan(p)
}

// watches reports whether a read must go past the cache. A string is written in one step, so
// its reads need not while the old value lasts.
func (e *entry) watches(rd read, now time.Duration) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return now < e.watchUntil && (rd.hash || now >= e.oldUntil)
}

// checkRebuild follows reads that have found a watched key. It reports whether the rebuild has ended.
func (r *Refresher) checkRebuild(e *entry, client script.Runner, p *rules.Policy, hash bool) (v verdict, rebuilt bool) {
	sent := clock.Now()
	reply, ok := r.askInTime(e, client, pttl(e.key))
	ttl := duration(reply)
	mayGrow := ok && hash && ttl == noExpiry
	if mayGrow {
		reply, ok = r.askInTime(e, client, commandStep("HLEN", e.key.Name))
	}
	if !ok {
		return unknown, false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if ttl == missing || e.isOld(ttl, sent) {
		return present, false
	}
	if mayGrow && reply.Int() != e.fields {
		e.fields, e.grewAt = reply.Int(), clock.Now()
	}
	if mayGrow && sent < e.grewAt+pauseOf(p) {
		return growing, false
	}
	r.settle(e)
	return present, true
}

// settle ends the watch on a key that has a whole new value. It is called with the entry's mu held.
func (r *Refresher) settle(e *entry) {
	if t := e.turn; t != nil && e.watchUntil != 0 {
		now := clock.Now()
		if t.spare = 0; t.writes == 0 && now < t.ends { // it was rebuilt elsewhere
			r.allowances.learn(t, now)
			t.countUntil = now + 2*rebuildSpan(t.policy)
		}
	}
	e.watchUntil, e.oldUntil, e.replacing = 0, 0, nil
	if e.rebuilds.Add(1); e.absence != nil { // or else the next miss would be taken for the same absence
		clock.Wake(e.absence.wake)
	}
}
