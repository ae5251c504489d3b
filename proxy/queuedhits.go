package proxy

import (
	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/localcache"
)

// A hit behind an unanswered command waits its turn, and must be good when that
// comes. For example:
//
//  1. A client sends STRLEN k, GET k. The first takes the lane; the second hits.
//  2. Another client's write to k reaches Redis.
//  3. STRLEN runs, and answers the new length.
//
// The hit would now go back in time, and after a long stall it would be past
// max_age. So it is checked again, and if it has ended, Redis is asked after all.
// That read is late, so a later command that uses its key must not have been sent.

// giveHit answers a read from an entry, if there is one and it can take its turn.
func (c *client) giveHit(r *request, hit *localcache.Entry) bool {
	switch {
	case hit == nil || c.lateReads > 0:
		return false
	case c.slots.Len() == 0:
		c.tally.cache++
		size := shareOf(len(hit.Reply()), len(r.keys))
		for i := range r.keys {
			c.server.cfg.Detector.Replied(r.keys[i].ref, size, true)
		}
		if c.serveHit(hit, r.keys[0].paid); c.out.size >= blockSize {
			c.flush()
		}
	case c.waitedForHits:
		return false
	default:
		for i := range r.keys {
			c.hitKeys.Push(r.keys[i].keyUse)
		}
		c.slots.Push(slot{hit: hit, keys: int32(len(r.keys))})
	}
	return true
}

func (c *client) serveHit(hit *localcache.Entry, paid bool) {
	if c.out.share(hit.Reply()); !paid {
		hit.Served()
	}
}

// awaitHitsOn waits for the queued hits if r could pass one on the same key. No
// more are queued in that batch, so a pipeline pays one round trip at most.
func (c *client) awaitHitsOn(r *request) {
	passes := r.reach != 0
	for i := 0; i < len(r.keys) && !passes; i++ {
		if key := &r.keys[i]; key.written || key.ref.Hot() {
			for j := 0; j < c.hitKeys.Len() && !passes; j++ {
				passes = c.hitKeys.At(j).hash == key.hash
			}
		}
	}
	if passes {
		c.awaitLane()
		c.waitedForHits = true
	}
}

// releaseLocal passes on the hits and answers whose turn has come.
func (c *client) releaseLocal() {
	var released tally
	for now := clock.Now(); c.slots.Len() > 0 && c.slots.Front().local(); c.slots.Pop() {
		s := c.slots.Front()
		if s.answer != nil {
			c.releaseAnswer(s.answer)
			continue
		}
		good, paid := s.hit.Good(now) || c.out.dropped, c.hitKeys.Front().paid
		for range s.keys {
			c.server.cfg.Detector.Replied(c.hitKeys.Front().ref, shareOf(len(s.hit.Reply()), int(s.keys)), good)
			c.hitKeys.Pop()
		}
		switch {
		case good:
			released.cache++
			c.serveHit(s.hit, paid)
		case c.givingUp:
			released.rule++
			c.out.append(c.staleOrError(s.hit))
		default:
			released.lane++
			c.readAgain(s.hit)
		}
	}
	c.server.counts.add(&released)
}

func (c *client) readAgain(hit *localcache.Entry) {
	late := &lateRead{client: c, hit: hit, gap: c.out.leaveGap()}
	c.lateReads++
	if c.routed {
		c.late = append(c.late, late)
		return
	}
	if c.path != lanePath || c.lane.Send(late, hit.Request(), 1) != nil {
		c.sever()
		return
	}
	c.onLane++
}

// lateRead receives the reply that takes the place of a hit.
type lateRead struct {
	*client
	hit *localcache.Entry
	gap *gap
}

func (l *lateRead) Receive(piece resp.Piece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.phase == severed {
		return
	}
	if piece.First && l.outlasting {
		if stale := l.staleFor(piece.Bytes, l.hit); stale != nil {
			piece.Bytes = stale
		}
	}
	l.out.fillGap(l.gap, piece)
	if piece.Last {
		l.lateReads--
		l.answeredOnLane()
	}
	l.enforceBufferLimitOnLane()
}
