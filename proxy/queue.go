package proxy

import (
	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/localcache"
)

const (
	// A lane cannot hold back one client's replies, and their size is not known beforehand. So the
	// number that a client may have there starts small. Each time it is used up, it doubles, or
	// halves if the replies were more than windowBytes.
	firstWindow = 32
	minWindow   = 8
	maxWindow   = 1024
	windowBytes = 512 << 10

	// largeReply is the size from which a reply is worth a barrier of its own.
	largeReply = 16 << 10
	// hugeReply is the size from which a reply keeps its key off the lanes.
	hugeReply = 256 << 10

	// slotSize is about what a slot takes. A client keeps keptSlots for its next commands.
	slotSize  = 576
	keptSlots = 32
	keptReply = 256
)

// queue is the replies that a client is owed. They are filled in any order, and leave in
// the order of the commands. Only the first streams to the output; the others are parked.
type queue struct {
	head, tail *slot
	len        int
	parked     int  // bytes
	cut        bool // a reply will never come, so none behind it may be given
	lastBatch  uint64

	// How many slots are of each kind.
	unanswered  int   // commands
	begun       int   // have a part of their reply from Redis, which a push must not pass
	inRedis     int   // commands that the backend has
	dedicated   int   // of those
	blocking    int   // may be long in coming
	settling    int   // change the session in a way that the next command depends on
	handingOver int   // may be a hand-over
	unsure      int   // may write keys that they do not name
	lastWrite   *slot // the latest that Invalidates, until it is answered

	window, windowUsed int
	freshAfter         uint64                // the count of hand-overs when the last unsure one was answered
	heldWrites         localcache.HeldWrites // of a raw session, which may not have run yet
	monitoring         bool                  // pushes are lines of MONITOR

	free      *slot
	freeCount int
}

// slot is one reply, or push.
type slot struct {
	backend.Request
	client *client
	next   *slot
	batch  uint64
	keys   []keyUse
	oneKey [1]keyUse // the first room for those
	note   *note     // only for some commands
	trace  *trace    // likewise

	size   int      // of the reply so far
	short  []byte   // what is parked: the first small pieces
	chunks [][]byte // and then the rest, which never change

	handOver    command.HandOver
	sideEffects sideEffects
	slotState
	brief brief // last, since a short name leaves its end untouched
}

type slotState struct {
	command   bool // it is no push
	inRedis   bool
	dedicated bool
	writing   bool // the cache knows of its writes
	hadHit    bool // so its path is counted when it is answered
	muted     bool
	replaced  bool // the client has had another reply in place of this
	whole     bool // it is parked until its end, to be changed
	begun     bool
	done      bool
	lost      bool

	path        Path
	spared      bool // Redis was not sent it
	unmergeable bool // though its key is hot
}

func (c *client) newSlot() *slot {
	q := &c.queue
	s := q.free
	if s != nil {
		q.free, q.freeCount = s.next, q.freeCount-1
	} else if s, _ = c.server.slots.Get().(*slot); s == nil {
		s = new(slot)
		s.keys = s.oneKey[:0]
	}
	s.client, s.next, s.batch, s.size, s.slotState = c, nil, c.batch.number, 0, slotState{}
	q.len++
	return s
}

func (c *client) recycle(s *slot) {
	q := &c.queue
	if s.begun {
		q.begun--
	}
	if s.note = nil; cap(s.keys) > keptSlots {
		s.keys = s.oneKey[:0]
	}
	if s.trace != nil {
		c.server.freeTrace(s.trace)
		s.trace = nil
	}
	s.Reset()
	if q.len--; q.freeCount < keptSlots {
		s.next, q.free, q.freeCount = q.free, s, q.freeCount+1
	} else {
		s.client, s.next = nil, nil
		c.server.slots.Put(s)
	}
}

// expect adds the slot of a command.
func (c *client) expect(r *request) *slot {
	q, s := &c.queue, c.newSlot()
	s.command, s.muted, s.Spec, s.note = true, r.muted, r.spec, r.note
	s.keys, s.handOver, s.sideEffects = append(s.keys[:0], r.keys...), r.handOver, r.sideEffects
	if c.keepNames(s, r); q.tail == nil {
		q.head = s
	} else {
		q.tail.next = s
	}
	q.tail = s
	if c.batch.staleOnError {
		c.prepareForOutage(r, s)
	}
	c.count(s, 1)
	return s
}

// count adds a slot to the kinds that it is of, or with -1 takes it out.
func (c *client) count(s *slot, n int) {
	q := &c.queue
	if q.unanswered += n; s.handOver != command.NoHandOver {
		q.handingOver += n
	}
	if s.sideEffects&unnamedKeys != 0 {
		q.unsure += n
	}
	if s.note != nil && s.note.settles {
		q.settling += n
	}
	if s.note != nil && s.note.blocks {
		q.blocking += n
	}
}

// track notes that the backend has a slot's command.
func (c *client) track(s *slot, dedicated bool) {
	s.inRedis, s.dedicated = true, dedicated
	if c.queue.inRedis++; dedicated {
		c.queue.dedicated++
		s.path = PathOwn
	}
}

// beginWrites tells the cache of a command's writes, before Redis can run it.
func (c *client) beginWrites(s *slot) {
	cache := c.server.cfg.Cache
	s.writing = true
	s.eachWrite(cache.BeginWrite)
	if s.sideEffects&everyKey != 0 {
		cache.BeginWriteAll()
	}
}

func (s *slot) eachWrite(f func(hash uint64)) {
	for i := range s.keys {
		if s.keys[i].written {
			f(s.keys[i].hash)
		}
	}
	if s.note != nil {
		for _, hash := range s.note.writes {
			f(hash)
		}
	}
}

func (c *client) endWrites(s *slot) {
	cache, held := c.server.cfg.Cache, &c.queue.heldWrites
	if c.session.Raw { // nothing tells when they have run
		s.eachWrite(func(hash uint64) { held.Hold(cache, hash) })
	} else {
		s.eachWrite(cache.EndWrite)
	}
	switch {
	case s.sideEffects&everyKey == 0:
	case c.session.Raw:
		held.HoldAll(cache)
	default:
		cache.EndWriteAll()
		c.server.backend.ForgetPermissions(clock.Now())
	}
}

// Receive implements backend.Receiver.
func (s *slot) Receive(piece resp.Piece) {
	c := s.client
	if piece.First && !s.begun {
		s.begun, s.spared = true, piece.Spared
		c.queue.begun++
	}
	c.receive(s, piece, s.Hit != nil)
}

// fill gives a slot the whole of a reply, which never changes, from elsewhere than the backend.
func (s *slot) fill(reply []byte) {
	s.client.receive(s, resp.Piece{Bytes: reply, First: true, Last: true}, true)
}

func (c *client) receive(s *slot, piece resp.Piece, shared bool) {
	if piece.First && len(piece.Bytes) > 0 && (s.handOver != command.NoHandOver || s.note != nil || c.session.Access != session.Granted && s.command) {
		c.beginReply(s, piece.Bytes)
	}
	if s.trace != nil && (!piece.First || !piece.Last) {
		s.trace.measure(piece)
	}
	if s.size += len(piece.Bytes); !s.muted && !s.replaced {
		c.put(s, piece.Bytes, shared)
	}
	if piece.Last {
		if s.whole {
			c.patchResults(s)
		}
		c.complete(s, piece)
	}
}

// put passes on bytes of a slot's reply, or parks them. They are borrowed unless they are shared.
func (c *client) put(s *slot, p []byte, shared bool) {
	q := &c.queue
	switch {
	case q.cut || c.out.dropped:
		return
	case s == q.head && !s.whole && shared:
		c.out.share(p)
		return
	case s == q.head && !s.whole:
		c.out.append(p)
		return
	case len(s.chunks) == 0 && len(s.short)+len(p) <= keptReply:
		s.short = append(s.short, p...)
	case shared:
		s.chunks = append(s.chunks, p)
	default:
		s.chunks = append(s.chunks, append([]byte(nil), p...))
	}
	q.parked += len(p)
}

// unpark empties what a slot has parked into f, if that is not nil.
func (c *client) unpark(s *slot, f func([]byte)) {
	if c.queue.parked -= len(s.short); f != nil {
		f(s.short)
	}
	for _, chunk := range s.chunks {
		if c.queue.parked -= len(chunk); f != nil {
			f(chunk)
		}
	}
	s.short, s.chunks = s.short[:0], nil
}

// complete closes a slot whose reply is in, given the last piece of it.
func (c *client) complete(s *slot, last resp.Piece) {
	q, server := &c.queue, c.server
	switch s.done = true; {
	case s.Hit != nil:
		c.batch.tally.cache++
		c.countHit(s.Hit, s.keys)
		s.path, s.spared = PathCache, true
		c.sample(s, last)
		c.endCommand(s)
	case s.command:
		if s.hadHit {
			c.batch.tally.lane++
		}
		size, from := shareOf(s.size, len(s.keys)), detector.FromRedis
		if s.spared {
			from = detector.Spared
		}
		for i := range s.keys {
			key := &s.keys[i]
			if server.cfg.Detector.Replied(key.ref, size, from); size >= largeReply {
				server.noteLarge(key, size)
			}
		}
		c.sample(s, last)
		c.endCommand(s)
	}
	if s == q.head {
		c.advance()
	}
}

func (c *client) endCommand(s *slot) {
	q := &c.queue
	if s.writing && (s.sideEffects != 0 || !backend.Repeatable(s.Spec)) {
		c.endWrites(s)
	}
	if s.sideEffects&unnamedKeys != 0 {
		q.freshAfter = c.batch.handOvers
	}
	if s.inRedis {
		if q.inRedis--; s.dedicated {
			q.dedicated--
		}
	}
	q.windowUsed += s.size
	if c.count(s, -1); q.unanswered == 0 {
		c.out.spared = 0
	}
	if s == q.lastWrite {
		q.lastWrite = nil
	}
	if s == c.in.streaming {
		c.in.streaming = nil
	}
	if c.hungUp {
		c.silentAt = clock.Now()
	}
	if n := s.note; n != nil {
		for _, f := range n.after {
			f()
		}
		n.after = nil
	}
}

// advance passes on the replies whose turn has come.
func (c *client) advance() {
	q := &c.queue
	for s := q.head; s != nil; s = q.head {
		if !s.whole && len(s.short)+len(s.chunks) > 0 {
			if q.cut {
				c.unpark(s, nil)
			}
			c.unpark(s, c.out.share)
		}
		if !s.done {
			return
		}
		q.cut, q.lastBatch = q.cut || s.lost, s.batch
		if q.head = s.next; s.next == nil {
			q.tail = nil
		}
		if s.whole {
			c.unpark(s, nil)
		}
		c.recycle(s)
	}
}

// Delivered implements backend.Owner.
func (c *client) Delivered() {
	c.addTally()
	c.flushReady()
	c.charge()
	c.progress.Broadcast()
}

// flushReady writes the replies that are ready, unless more of their batch are about to come from a lane.
func (c *client) flushReady() {
	if s := c.queue.head; s == nil || !s.inRedis || s.dedicated || s.Lingers() || s.batch != c.queue.lastBatch || c.out.size >= blockSize {
		c.flush()
	}
}

// awaitWindow waits for the client's replies, and sets the size of the next window.
func (c *client) awaitWindow() {
	q := &c.queue
	q.windowUsed = 0
	if c.awaitAll(); q.windowUsed > windowBytes {
		q.window = max(q.window/2, minWindow)
	} else {
		q.window = min(2*q.window, maxWindow)
	}
}

// awaitUnblocked waits for the replies that Redis owes, and reports whether they are in. It
// does not wait for a blocked command, or for a client that is not reading.
func (c *client) awaitUnblocked() bool {
	q := &c.queue
	c.await(func() bool { return q.inRedis == 0 || q.blocking > 0 || c.congested() })
	return q.inRedis == 0
}

// awaitAll waits for all the client's commands, except the reads that let later ones pass.
func (c *client) awaitAll() {
	c.resolvePending()
	c.await(func() bool { return c.queue.unanswered == len(c.features.yielded) && !c.backend.Parting() })
}
