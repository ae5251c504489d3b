package localcache

import "time"

// A pipeline's commands must see the keys as they are at its place on its lane. Writes that the
// lane takes later change nothing about that, though they invalidate entries at once:
//
//  1. A client sends GET cold, GET hot. The first is queued on a lane; the second has an entry.
//  2. Another client's SET hot is queued on the same lane.
//  3. GET cold is answered, from before the SET. So the entry is still right for GET hot.
//
// A write on any other connection could have run before GET cold, and then it is not.

// Lane names a connection whose commands run in the order in which they are queued.
type Lane uint64

// NoLane stands for any other way to Redis.
const NoLane Lane = 0

// placePause is how many reads of a key get no Place, for each command that one has wasted.
const placePause = 128

// Place is a point between two of the sidecar's writes to a key. Reads with equal
// Places have equal replies, apart from changes made elsewhere. The zero Place is none.
type Place struct {
	cache                              *Cache
	key                                *keyState
	lane                               Lane
	begun, announced, epoch, evictions uint64
}

// PlaceOn returns the Place of a read that is being queued on a lane. There is none
// while the key has a write in flight anywhere else.
func (c *Cache) PlaceOn(hash uint64, lane Lane) (p Place, ok bool) {
	s, epoch := c.stripe(hash), c.epoch.Load()
	k := s.find(hash)
	if k == nil || c.writesAll.Load() > 0 {
		return Place{}, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	w, evictions := &k.writes, k.evictions.Load()
	if w.unplaced > 0 {
		w.unplaced--
		return Place{}, false
	}
	if evictions >= retired || s.writes.Load() > 0 && (w.lane != lane || !w.alone) {
		return Place{}, false
	}
	return Place{c, k, lane, w.begun, w.announced, epoch, evictions}, true
}

// Equal reports whether no write lies between two Places on one lane.
func (p Place) Equal(other Place) bool {
	p.announced = other.announced
	return p == other
}

// Holds reports whether every write to the key since has been queued on the same lane.
func (p Place) Holds() bool {
	holds, _ := p.since()
	return holds
}

// since also reports whether such a write came before any announcement.
func (p Place) since() (holds, writtenFirst bool) {
	k := p.key
	if k == nil || p.epoch != p.cache.epoch.Load() || p.evictions != k.evictions.Load() {
		return false, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	w := &k.writes
	holds = w.begun == p.begun || w.lane == p.lane && w.runFrom <= p.begun
	return holds, w.begun != p.begun && (w.announced == p.announced || w.announcedAfter != p.begun)
}

// Wasted records that Redis was sent n commands again, because the Place did not hold.
func (p Place) Wasted(n int) {
	p.key.mu.Lock()
	defer p.key.mu.Unlock()
	p.key.writes.unplaced = n * placePause
}

// FreshAt is Fresh for a read at p, where the entry was fresh. Redis announces the sidecar's
// own writes like any other, so after one of those an announcement says nothing more.
func (e *Entry) FreshAt(p Place, now time.Duration) bool {
	if e.Fresh(now) {
		return true
	}
	holds, written := p.since()
	return holds && written && now < e.expiresAt && !e.view.closed.Load()
}
