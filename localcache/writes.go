package localcache

// ownWrites is what is known of the sidecar's own writes to one key.
type ownWrites struct {
	begun uint64 // so far

	// Those after the first runFrom all took this lane. If alone, no earlier one is in flight.
	lane    Lane
	runFrom uint64
	alone   bool

	announced, announcedAfter uint64 // changes so far, and the writes that had begun at the latest

	ended    chan struct{} // closed when the next one is answered; nil while nobody waits
	overdue  bool          // a wait for that has run out
	unplaced int           // how many more reads are refused a Place
}

// BeginWrite invalidates a key's entries and bars new ones until EndWrite. Call it
// before the write is sent.
//
// No entry can be fresh while the write is in flight, so nothing remains to be
// done when its reply is released. Nor can a fill miss it:
//
//	BeginWrite                 Fill
//	1. count the write         a. Begin looks for writes
//	2. end the generation      b. Armed notes the generation
//
// If 1 comes before a, or 2 between a and b, the fill is not kept. If 2 comes
// after b, the fill is dead on arrival.
func (c *Cache) BeginWrite(hash uint64) { c.BeginWriteOn(hash, NoLane) }

// BeginWriteOn is BeginWrite for a write that is being queued on a lane, with nothing in between.
func (c *Cache) BeginWriteOn(hash uint64, lane Lane) {
	s := c.stripe(hash)
	s.writes.Add(1)
	k := s.find(hash)
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	w := &k.writes
	if w.lane != lane {
		w.lane, w.runFrom, w.alone = lane, w.begun, false
	}
	w.begun, w.alone = w.begun+1, w.alone || s.writes.Load() == 1
	k.generation.Add(1)
}

// EndWrite is called once Redis has answered the write, or no longer can.
func (c *Cache) EndWrite(hash uint64) {
	s := c.stripe(hash)
	s.writes.Add(-1)
	if k := s.find(hash); k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		if w := &k.writes; w.ended != nil {
			close(w.ended)
			w.ended, w.overdue = nil, false
		}
	}
}

// BeginWriteAll is BeginWrite for a command that may change any key, or who may
// read it.
func (c *Cache) BeginWriteAll() {
	c.writesAll.Add(1)
	c.epoch.Add(1)
}

// EndWriteAll ends a BeginWriteAll.
func (c *Cache) EndWriteAll() { c.writesAll.Add(-1) }

// Invalidate records that Redis announced a change to key.
func (c *Cache) Invalidate(key []byte) {
	c.invalidations.Add(1)
	hash := c.Hash(key)
	if k := c.stripe(hash).find(hash); k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.writes.announced, k.writes.announcedAfter = k.writes.announced+1, k.writes.begun
		k.generation.Add(1)
	}
}

// InvalidateAll ends every entry, and every fill under way.
func (c *Cache) InvalidateAll() { c.epoch.Add(1) }

// Evict ends a key's entries, also those that ignore writes.
func (c *Cache) Evict(key []byte) {
	hash := c.Hash(key)
	if k := c.stripe(hash).find(hash); k != nil {
		k.evictions.Add(1)
	}
}

// HeldWrites keeps writes in flight past their own replies, as a transaction
// does until EXEC. It holds at most one for each stripe, however many it is
// given. The zero value is empty; its owner guards it.
type HeldWrites struct {
	stripes map[uint16]struct{}
	all     bool
}

// Hold takes the place of EndWrite.
func (h *HeldWrites) Hold(c *Cache, hash uint64) {
	stripe := uint16(hash % stripeCount)
	if _, held := h.stripes[stripe]; held {
		c.EndWrite(hash)
		return
	}
	if h.stripes == nil {
		h.stripes = make(map[uint16]struct{})
	}
	h.stripes[stripe] = struct{}{}
}

// HoldAll takes the place of EndWriteAll.
func (h *HeldWrites) HoldAll(c *Cache) {
	if h.all {
		c.EndWriteAll()
	}
	h.all = true
}

// Release ends the writes that are held.
func (h *HeldWrites) Release(c *Cache) {
	for stripe := range h.stripes {
		c.EndWrite(uint64(stripe))
	}
	if h.all {
		c.EndWriteAll()
	}
	*h = HeldWrites{}
}
