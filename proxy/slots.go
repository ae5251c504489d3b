package proxy

import (
	"bytes"
	"cmp"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// largeReply is the size from which a reply is worth a barrier of its own.
	largeReply = 16 << 10
	// hugeReply is the size from which a reply keeps its key off the lane.
	hugeReply = 256 << 10
)

// slot is a reply that the client is owed.
type slot struct {
	hit      *localcache.Entry // a hit that waits its turn; nil if Redis has the command
	answer   *answer           // likewise, a feature's reply
	note     *note             // only for some commands
	keys     int32             // how many of the client's uses, or hitKeys, are this command's
	reach    reach
	effect   command.Effect
	handOver command.HandOver
	harmless bool // only noted while outlasting
}

func (s *slot) local() bool { return s.hit != nil || s.answer != nil }

// keyUse is a key of a command that Redis has.
type keyUse struct {
	hash    uint64
	ref     detector.Ref
	written bool
	paid    bool // a barrier was sent for its hit, which so saves Redis nothing
}

// reach is what a command may change besides the keys it names.
type reach uint8

const (
	everyKey    reach = 1 << iota // any key, or who may read it
	unnamedKeys                   // keys that only Redis's invalidations will name
)

// expect adds the slot of a command that is about to be sent, and tells the
// cache of its writes.
func (c *client) expect(r *request, n *note) {
	cache := c.server.cfg.Cache
	for i := range r.keys {
		use := r.keys[i].keyUse
		if use.written {
			cache.BeginWrite(use.hash)
		}
		c.uses.Push(use)
	}
	if r.reach&everyKey != 0 {
		cache.BeginWriteAll()
	}
	if r.reach&unnamedKeys != 0 {
		c.unsure++
	}
	if r.handOver != command.NoHandOver {
		c.handingOver++
	}
	if r.after != nil || r.permit != nil {
		n = cmp.Or(n, new(note))
		n.after, n.permit = r.after, r.permit
	}
	harmless := c.outlasting && r.harmless()
	c.onlyReads = harmless && (c.onlyReads || c.slots.Len() == 0)
	if harmless && c.session.plain() && !c.session.moved && (c.path == lanePath || c.onlyReads) {
		if old := c.stale(r); old != nil {
			n = cmp.Or(n, new(note))
			n.fallback = old
		}
	}
	s := c.slots.Extend()
	s.note, s.keys, s.reach, s.effect, s.handOver, s.harmless = n, int32(len(r.keys)), r.reach, r.effect, r.handOver, harmless
}

// beginReply is given the start of a slot's reply, before the client is.
func (c *client) beginReply(s *slot, start []byte) {
	if s.handOver != command.NoHandOver || s.note != nil { // few are, and this much is inlined
		c.judgeReply(s, start)
	}
}

func (c *client) judgeReply(s *slot, start []byte) {
	c.noteReply(s.handOver, start)
	if s.note != nil && s.note.permit != nil && start[0] == '*' {
		s.note.permit.Grant()
	}
}

// complete closes the first slot, whose reply is in, and releases the hits
// behind it. A command that Redis has only queued keeps its writes in flight.
func (c *client) complete(queued bool) {
	cfg, s := &c.server.cfg, c.slots.Front()
	size := shareOf(c.replyBytes, int(s.keys))
	for range s.keys {
		use := c.uses.Front()
		cfg.Detector.Replied(use.ref, size, false)
		if size >= largeReply && use.ref.Hot() {
			c.server.large.add(use.hash)
		}
		if size >= hugeReply {
			c.server.bulky.add(use.hash)
		}
		switch {
		case !use.written:
		case queued:
			c.held.Hold(cfg.Cache, use.hash)
		default:
			cfg.Cache.EndWrite(use.hash)
		}
		c.uses.Pop()
	}
	if s.reach != 0 {
		c.completeReach(s.reach, queued)
	}
	if s.handOver != command.NoHandOver {
		c.handingOver--
	}
	c.replyBytes = 0
	if s.note != nil && !queued {
		runAll(s.note.after)
	}
	if c.slots.Pop(); c.slots.Len() > 0 && c.slots.Front().local() {
		c.releaseLocal()
	}
	if c.slots.Len() == 0 {
		c.mayBlock = false
		c.closeOwnIfDrained()
	}
}

func (c *client) completeReach(r reach, queued bool) {
	cache := c.server.cfg.Cache
	if r&unnamedKeys != 0 {
		c.unsure--
	}
	if queued {
		if c.heldReach |= r; r&everyKey != 0 {
			c.held.HoldAll(cache)
		}
		return
	}
	if r&everyKey != 0 {
		cache.EndWriteAll()
	}
	c.afterReach(r)
}

// afterReach is called once a command with such a reach has run.
func (c *client) afterReach(r reach) {
	if r&unnamedKeys != 0 {
		c.freshAfter = c.handOvers
	}
	if r&everyKey != 0 {
		c.server.scopes.forgetPermissions(clock.Now())
	}
}

// endTransaction ends the writes that a transaction had queued.
func (c *client) endTransaction() {
	c.held.Release(c.server.cfg.Cache)
	c.afterReach(c.heldReach)
	c.heldReach, c.hidden = 0, hidden{}
}

// abandonSlots gives up on matching replies to commands. Their writes stay in
// flight until the client is released.
func (c *client) abandonSlots() {
	for c.slots.Len() > 0 {
		c.complete(true)
	}
}

// note is what is kept of a command until its reply comes. Only after, permit and fallback are used on a lane.
type note struct {
	args       [][]byte // owned; for the session
	argc       int
	unread     bool // the command was too long to keep
	afterEmpty bool
	unadmitted bool
	setting    bool // see upstream.IsSetting

	after       []func()
	permit      *localcache.Permit
	fallback    *localcache.Entry // for if Redis cannot be reached
	replacement []byte            // what the client gets in place of the reply

	selects bool // it is an EXEC that leaves the connection in db
	db      int

	confirmed int   // subscriptions, so far
	fence     *note // the private write without which WAIT's reply is false

	private bool // the client gets nothing, and reply is kept
	reply   []byte
}

func newNote(r *request) *note {
	n := &note{argc: r.Argc, afterEmpty: r.AfterEmpty, unadmitted: r.unadmitted, replacement: r.replacement}
	n.setting = upstream.IsSetting(r.spec.Name)
	if !n.setting && !sessionReadsArgs(r.effect) {
		return n
	}
	if n.unread = len(r.Raw) > keptStaged; !n.unread {
		for _, arg := range r.Args {
			n.args = append(n.args, bytes.Clone(arg))
		}
	}
	return n
}

func sessionReadsArgs(effect command.Effect) bool {
	switch effect {
	case command.Auth, command.Hello, command.Select, command.Reply, command.Tracking, command.NoTouch:
		return true
	}
	return false
}
