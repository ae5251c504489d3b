package stampede

import (
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// maxEntries bounds the hot keys that are looked after. Further ones are not.
	maxEntries = 1 << 14
	// entryLife is how long an unused entry is kept.
	entryLife = 10 * time.Second
	// restTime is how long a scope's clients go without a key's rule after a failure.
	restTime = time.Second

	never = time.Duration(math.MaxInt64)
)

// recordName is that of what sidecars share about a key for one rule. A new format gets a new name.
func recordName(k dbkey.Key, rule string) string { return k.Beside("heatsink:" + rule + ":v1:") }

// entry is what this sidecar knows of a hot key. Its times are of clock.Now.
type entry struct {
	key dbkey.Key

	mu      sync.Mutex // taken after that of entries, and before that of rebuilders
	usedAt  time.Duration
	resting map[script.Runner]time.Duration // until when; at most one for each scope

	extending bool // extendWhileHot runs

	// For early-miss and lease.
	turn       *turn                   // the latest that has given nils here
	lines      map[script.Runner]*line // each has a read, so maxInLine bounds them
	watchUntil time.Duration           // until then, or until settle, a rebuild may be under way
	fields     int64                   // of a hash that may be half-written
	grewAt     time.Duration           // when that number last changed
	rebuilds   atomic.Uint64           // how often the key was seen rebuilt; needs no lock

	// For early-miss.
	looking, claiming bool
	lookAt            time.Duration // when to ask for the TTL again
	dueAt             time.Duration // when the key will be about to expire
	freeAt            time.Duration // when the latest turn that is known of ends
	oldUntil          time.Duration // when the value that has had a turn expires, or 0
	replacing         *oldValue     // that value, if a caller here was told that it is gone

	// For lease.
	absence      *absence
	presentUntil time.Duration // until then, a cached nil is taken for a missing field
}

// rest leaves a scope's clients to plain Redis for a while. Others are not affected,
// so a user whom Redis refuses cannot switch the rule off.
func (e *entry) rest(client script.Runner, now time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.resting == nil {
		e.resting = make(map[script.Runner]time.Duration)
	}
	e.resting[client] = now + restTime
}

// rests is called with mu held.
func (e *entry) rests(client script.Runner, now time.Duration) bool {
	return len(e.resting) > 0 && now < e.resting[client]
}

// wake tells all that wait for the key that it may have been written.
func (e *entry) wake() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range e.lines {
		clock.Wake(l.wake)
	}
	if e.absence != nil {
		clock.Wake(e.absence.wake)
	}
}

// tidy reports whether the entry is still needed.
func (e *entry) tidy(now time.Duration) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.resting, func(_ script.Runner, until time.Duration) bool { return until <= now })
	return now-e.usedAt < entryLife || e.extending || e.absence != nil || len(e.lines) > 0 || now < e.watchUntil
}

type entries struct {
	mu    sync.RWMutex
	byKey map[dbkey.Key]*entry
}

func (t *entries) find(k feature.Key) *entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byKey[k.ID()]
}

// add returns nil if the table is full.
func (t *entries) add(k feature.Key, now time.Duration) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := k.ID()
	if t.byKey[id] == nil && len(t.byKey) < maxEntries {
		t.byKey[id] = &entry{key: id, usedAt: now, dueAt: never}
	}
	return t.byKey[id]
}

func (t *entries) sweep(now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byKey, func(_ dbkey.Key, e *entry) bool { return !e.tidy(now) })
}
