package localcache

import (
	"bytes"
	"math"
	"time"
)

// A fill must pay for itself. Each key has a credit, from which a fill takes the
// two commands it costs Redis and to which a hit adds the one it saves. A miss
// adds a little too, so a key that has run dry is tried again after 64 misses.
const (
	missCredit  = 1
	hitCredit   = 32
	fillCost    = 2 * hitCredit
	firstCredit = 8 * fillCost
	maxCredit   = 128 * fillCost
)

// maxFilling bounds the fills that a View has under way. Further ones are dropped.
const maxFilling = 256

// Read is a cacheable command on a hot key, with the key's policy.
type Read struct {
	Request, Key  []byte // borrowed
	Hash          uint64
	MaxAge        time.Duration
	Stale         time.Duration // how long past MaxAge it still UsableStale
	IgnoresWrites bool
	Tracked       bool // Redis will announce every change to the key
	Unasked       bool // no client has sent it yet, so it neither needs nor takes credit
}

// Fill is a read on its way to Redis. End it with Store or Abandon.
type Fill struct {
	maxAge, stale, ttl time.Duration
	unasked            bool
	entry              Entry
}

// StartFill returns a Fill if the read is worth fetching now, and nil if not.
// Send the read only afterwards.
func (v *View) StartFill(r Read, now time.Duration) *Fill {
	c := v.cache
	k := c.state(r.Hash, now)
	if k == nil {
		c.dropped.Add(1)
		return nil
	}
	k.keepUntil(now)
	// An untracked entry serves only until the next hand-over, so it needs reads between two.
	handOvers := c.HandOvers()
	if k.offeredAfter.Swap(handOvers) != handOvers && !r.Tracked && !r.IgnoresWrites && r.Stale == 0 && !r.Unasked {
		k.verdict.Store(uint32(HandedOver))
		return nil
	}
	k.earn(missCredit)

	// BeginWrite explains the order of these two steps.
	epoch, generation, evictions := c.epoch.Load(), k.generation.Load(), k.evictions.Load()
	if c.writesAll.Load() > 0 || evictions >= retired {
		return nil
	}
	if !r.IgnoresWrites && c.stripe(r.Hash).writes.Load() > 0 {
		k.verdict.CompareAndSwap(uint32(NotRead), uint32(WrittenOften))
		return nil
	}

	if !r.Unasked && k.credit.Load() < fillCost {
		return nil
	}
	id := v.id(r.Request)
	if !v.claim(id) {
		return nil
	}
	c.fills.Add(1)
	if !r.Unasked {
		k.credit.Add(-fillCost)
		if !r.Tracked { // it asks for the TTL twice
			k.credit.Add(-hitCredit)
		}
	}
	k.noteRefill(k.filledIn.Swap(generation) != generation && !r.IgnoresWrites)
	k.keepUntil(now + r.MaxAge + r.Stale)
	return &Fill{maxAge: r.MaxAge, stale: r.Stale, ttl: math.MaxInt64, unasked: r.Unasked, entry: Entry{
		id: id, view: v, key: k, request: bytes.Clone(r.Request), usage: &usage{name: string(r.Key), key: k},
		epoch: epoch, generation: generation, evictions: evictions, handOvers: handOvers,
		ignoresWrites: r.IgnoresWrites, tracked: r.Tracked, sentAt: now,
	}}
}

// Untrack takes back the Read's Tracked.
func (f *Fill) Untrack() { f.entry.tracked = false }

// Request returns the read, which must not be changed.
func (f *Fill) Request() []byte { return f.entry.request }

// Key returns the read's key.
func (f *Fill) Key() string { return f.entry.usage.name }

// Limit says that the key had this TTL at some time since the Fill began.
func (f *Fill) Limit(ttl time.Duration) { f.ttl = min(f.ttl, ttl) }

// Store keeps reply, which it takes over, for max_age or for the key's TTL if that is less.
func (f *Fill) Store(reply []byte) {
	e, ttl := &f.entry, f.ttl
	defer e.view.release(e.id)

	e.reply = reply
	life := min(ttl, f.maxAge)
	e.expiresAt = e.sentAt + life
	e.refillAt, e.staleUntil = e.expiresAt, e.sentAt+min(ttl, f.maxAge+f.stale)
	if life == f.maxAge {
		e.refillAt -= life / 5
	}
	if !e.current() {
		e.key.verdict.Store(uint32(WrittenOften))
		return
	}
	e.key.verdict.Store(uint32(Cached))
	if life > 0 {
		e.view.used.Store(true)
		e.view.cache.put(e, e.staleUntil-e.sentAt)
	}
}

// Abandon ends a fill that brought nothing to keep.
func (f *Fill) Abandon(why Verdict) {
	k := f.entry.key
	if f.unasked { // a wrong guess says nothing of the clients' reads
		why = NotRead
	}
	k.verdict.Store(uint32(why))
	if why == TooLarge {
		k.credit.Store(-firstCredit) // a costly thing to find out: wait longer
	}
	f.entry.view.release(f.entry.id)
}

// Forbid is Abandon for a read that the user may not make, whose last reply must
// not stand either.
func (f *Fill) Forbid(why Verdict) {
	if f.stale > 0 && !f.unasked {
		f.entry.key.evictions.Add(1)
	}
	f.Abandon(why)
}

func (c *Cache) put(e *Entry, life time.Duration) {
	c.entries.Add(1)
	c.lastPut.Store(int64(e.sentAt))
	if c.bytes.Add(e.cost()) > c.size {
		c.store.Del(e.id) // ristretto makes room for a new entry, but not for a grown one
	}
	if !c.store.SetWithTTL(e.id, e, e.cost(), life) {
		c.forget(e)
	}
	// Until the entry shows, each read would ask for another fill.
	c.store.Wait()
}

func (k *keyState) earn(amount int32) {
	if k.credit.Load() < maxCredit {
		k.credit.Add(amount)
	}
}

// claim reports whether the caller is the one to fill an entry.
func (v *View) claim(id uint64) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, taken := v.filling[id]; taken {
		return false
	}
	if len(v.filling) == maxFilling {
		v.cache.dropped.Add(1)
		return false
	}
	v.filling[id] = struct{}{}
	return true
}

func (v *View) release(id uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.filling, id)
}
