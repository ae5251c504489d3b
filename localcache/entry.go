package localcache

import (
	"slices"
	"sync/atomic"
	"time"
)

// entryOverhead is about what an entry costs here and in ristretto, apart from
// its request and reply.
const entryOverhead = 384

// Entry is one reply. Only its flags change once it is stored, so it can be
// kept, and asked again whether it is still good.
type Entry struct {
	id      uint64
	view    *View
	key     *keyState
	request []byte
	reply   []byte
	usage   *usage

	epoch, generation, evictions uint64
	handOvers                    uint64 // the count when its fill was sent
	ignoresWrites                bool
	tracked                      bool // Redis announces every change to it

	sentAt, refillAt, expiresAt, staleUntil time.Duration
	readAt                                  time.Duration // when its reply came
	refilling, gone                         atomic.Bool

	parts []*Entry // only in a joined entry, which has no key of its own
}

// Reply returns the answer. It must not be changed.
func (e *Entry) Reply() []byte { return e.reply }

// Fresh reports whether the reply may be given now.
func (e *Entry) Fresh(now time.Duration) bool {
	if e.parts != nil {
		return now < e.expiresAt && !slices.ContainsFunc(e.parts, func(part *Entry) bool { return !part.Fresh(now) })
	}
	return now < e.expiresAt && e.current()
}

// ClaimRefill reports, to one caller, that the entry is near max_age.
func (e *Entry) ClaimRefill(now time.Duration) bool {
	return now >= e.refillAt && e.refilling.CompareAndSwap(false, true)
}

// Served records that the reply has spared Redis a command.
func (e *Entry) Served() {
	if e.parts == nil {
		e.ServedAmong(1)
	}
	for _, part := range e.parts {
		part.ServedAmong(len(e.parts))
	}
}

// ServedAmong is Served for one of n entries that have done so together.
func (e *Entry) ServedAmong(n int) {
	e.key.credit.earn(hitCredit / int32(n))
	e.view.count(e.usage)
}

// Wasted records that Redis was sent n commands again, because the reply was invalidated
// while it waited its turn.
func (e *Entry) Wasted(n int) {
	if e.parts != nil {
		e = e.parts[0]
	}
	e.key.credit.spend(n)
}

// Consulted is Served for a read that Redis need not be told of: it was the fill's own, or the reply has answered another command.
func (e *Entry) Consulted() { e.key.credit.earn(commandCredit) }

// UsableStale is Fresh for when Redis cannot be reached. The entry may then be as old as
// its Read allowed, and its View closed.
func (e *Entry) UsableStale(now time.Duration) bool {
	if e.parts != nil {
		return !slices.ContainsFunc(e.parts, func(part *Entry) bool { return !part.UsableStale(now) })
	}
	return now < e.staleUntil && e.unchanged()
}

// Prune frees a stored entry that is not fresh, and reports whether it has left the cache. It is for a
// caller whose clock runs faster than the real one, by which ristretto frees entries.
func (e *Entry) Prune(now time.Duration) (gone bool) {
	if !e.gone.Load() && !e.Fresh(now) {
		e.view.cache.store.Del(e.id)
	}
	return e.gone.Load()
}

// current reports whether nothing has ended the entry since its fill was sent.
func (e *Entry) current() bool { return e.unchanged() && !e.view.closed.Load() }

func (e *Entry) unchanged() bool {
	return (e.ignoresWrites || e.generation == e.key.generation.Load()) &&
		e.evictions == e.key.evictions.Load() &&
		e.epoch == e.view.cache.epoch.Load()
}

func (e *Entry) cost() int64 {
	return int64(len(e.request) + cap(e.reply) + len(e.usage.name) + entryOverhead)
}
