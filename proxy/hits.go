package proxy

import (
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// maxHitWaits is how often in a batch a write waits for queued hits. Then no more are queued.
const maxHitWaits = 2

// cacheable reports whether r is a read whose keys are all hot, and may be cached.
func (c *client) cacheable(r *request) bool {
	if !r.spec.Flags.Has(command.Cacheable) || len(r.keys) == 0 || len(r.keys) > 1 && r.spec.Name != "mget" {
		return false
	}
	for i := range r.keys {
		if key := &r.keys[i]; !key.ref.Hot() || !key.policy.Cache {
			return false
		}
	}
	return !c.server.Observing()
}

// cached returns the entry for a read whose keys are all hot and cached. If they
// are hot and not cached, it starts fills, and does not wait for them. It may wait
// for a barrier.
func (c *client) cached(r *request) *localcache.Entry {
	if !c.cacheable(r) || r.muted || c.over(min(maxHitBacklog, c.server.cfg.ClientBuffer/2)) {
		return nil
	}
	r.alone = c.login.scope.Reads.Alone(c.batch.handOvers)
	var hit *localcache.Entry
	if len(r.keys) == 1 {
		hit = c.lookUp(r.Raw, r, 0)
	} else {
		hit = c.lookUpAll(r)
	}
	if hit != nil && r.needsBarrier && !c.awaitBarriers(r, hit) {
		return nil
	}
	return hit
}

// lookUp returns the entry for raw, a read of the request's i-th key.
func (c *client) lookUp(raw []byte, r *request, i int) (hit *localcache.Entry) {
	key, name, now := &r.keys[i], r.names[i].Name, c.batch.now
	if c.queue.handingOver > 0 && key.policy.Invalidate { // it is behind what may yet be a hand-over
		c.server.cfg.Cache.Decline(key.hash, localcache.HandedOver, now)
		return nil
	}
	conns := c.backend.ConnsOf(name)
	if conns == nil {
		return nil
	}
	tracking := conns.Tracking()
	if tracking != nil {
		var ready bool
		hit, ready = tracking.View.Get(raw, c.batch.handOvers, now)
		r.needsBarrier = r.needsBarrier || hit != nil && !ready
	}
	switch worthless := r.alone && !c.worthABarrier(key); {
	case worthless && hit == nil:
		c.server.cfg.Cache.Decline(key.hash, localcache.HandedOver, now)
	case r.spec.Flags.Has(command.ActsAsWrite):
		r.fills = hit == nil
	case !worthless && (hit == nil || hit.ClaimRefill(now)):
		conns.Fill(readOf(raw, name, key.hash, key.policy), now)
	}
	return hit
}

func readOf(request, key []byte, hash uint64, p *rules.Policy) localcache.Read {
	return localcache.Read{Request: request, Key: key, Hash: hash, MaxAge: p.CacheAge(), Stale: p.StaleOnError, IgnoresWrites: !p.Invalidate}
}

// declineForState notes why a read that its client's state keeps from the scope is not cached.
func (c *client) declineForState(r *request) {
	if (c.txn.open || !c.session.Plain()) && c.cacheable(r) {
		for i := range r.keys {
			c.server.cfg.Cache.Decline(r.keys[i].hash, localcache.Stateful, c.batch.now)
		}
	}
}

// worthABarrier reports whether a key's entry is of use even if it saves no command:
// it spares Redis a large reply, or its rule relies on it.
func (c *client) worthABarrier(key *keyUse) bool {
	p := key.policy
	return !p.Invalidate || p.StaleOnError > 0 || p.RateLimit > 0 || c.server.large.has(key.hash)
}

// awaitBarriers reports whether hit can be given after all, once the nodes of r's keys have
// announced what they had applied by the latest hand-over. That is the count as of when the read
// arrived, and its own client's since. So a pipeline waits for one barrier, not for one each.
func (c *client) awaitBarriers(r *request, hit *localcache.Entry) bool {
	var barriers []<-chan struct{}
	wanted := c.batch.handOvers
	for i, name := range r.names {
		var tracking *backend.Tracking
		if conns := c.backend.ConnsOf(name.Name); conns != nil {
			tracking = conns.Tracking()
		}
		if tracking != nil && tracking.Untracked == nil && !tracking.View.Synced(wanted) {
			over, first := tracking.Barrier(name.Name, wanted)
			if barriers = append(barriers, over); first {
				r.keys[0].paid = !c.worthABarrier(&r.keys[i])
				c.server.counts.barriers.Add(1)
			}
		}
	}
	c.send()
	c.flushReady()
	c.unlocked(func() {
		for _, over := range barriers {
			<-over
		}
	})
	return hit.Reflects(wanted) && c.fresh(hit)
}

// giveHit answers a read from an entry, if it can take its turn.
func (c *client) giveHit(r *request, hit *localcache.Entry) bool {
	q := &c.queue
	switch {
	case c.phase >= lost:
		return false
	case q.head == nil:
		c.batch.tally.cache++
		c.countHit(hit, r.keys)
		q.lastBatch = c.batch.number
		if c.out.share(hit.Reply()); c.out.size >= blockSize {
			c.flush()
		}
	case c.batch.hitWaits >= maxHitWaits || q.badHit != nil:
		return false
	default:
		r.note = nil
		c.expect(r).hit = hit
		if q.hits++; q.inRedis == 0 {
			c.advance()
		}
	}
	return true
}

func (c *client) countHit(hit *localcache.Entry, keys []keyUse) {
	size := shareOf(len(hit.Reply()), len(keys))
	for i := range keys {
		c.server.cfg.Detector.Replied(keys[i].ref, size, true)
	}
	if !keys[0].paid {
		hit.Served()
	}
}

// A hit behind an unanswered command waits its turn, and must be fresh when that comes:
//
//  1. A client sends STRLEN k, GET k. The first takes a lane; the second hits.
//  2. Another client's write to k reaches Redis.
//  3. STRLEN runs, and answers the new length.
//
// The hit would now go back in time, and after a long stall it would be past max_age. So Redis
// is asked after all. To keep the order, the reads behind it are asked again too, and no write
// is sent behind a hit that waits.

// giveQueuedHit reports whether the hit of a slot whose turn has come is still fresh.
func (c *client) giveQueuedHit(s *slot, now time.Duration) bool {
	q, hit := &c.queue, s.hit
	if !hit.Fresh(now) && !c.out.dropped && !q.cut {
		q.badHit = s
		return false
	}
	q.released++
	c.countHit(hit, s.keys)
	c.put(s, hit.Reply(), true)
	s.hit, s.done, q.hits, q.badHit = nil, true, q.hits-1, nil
	c.count(s, -1)
	return true
}

// readAgain sends a hit that has gone bad to Redis, and the reads behind it. It is called only
// where the backend is in the middle of nothing.
func (c *client) readAgain() {
	q := &c.queue
	if q.released > 0 {
		c.server.counts.cache.Add(q.released)
		q.released = 0
	}
	for q.badHit != nil {
		first, hit, now, repeated := q.badHit, q.badHit.hit, clock.Now(), 0
		q.badHit = nil
		c.backend.TakeBack()
		for s := first; s != nil; s = s.next {
			switch {
			case s.hit != nil && (s == first || !s.hit.Fresh(now)):
				c.missInstead(s)
			case s.inRedis && !s.lost:
				repeated++
				c.reopen(s)
			default:
				continue
			}
			c.backend.Submit(&s.Request)
		}
		hit.Wasted(repeated)
		c.server.backend.RepeatedReads.Add(uint64(repeated))
		c.backend.Flush()
	}
}

func (c *client) missInstead(s *slot) {
	raw := s.hit.Request()
	args := resp.Args(raw)
	names, _ := s.Spec.AppendKeys(nil, args, len(args))
	c.backend.Describe(&s.Request, s.Spec, &resp.Command{Raw: raw, Args: args, Argc: len(args)}, names)
	s.To, s.Kept, s.hit = s, true, nil
	c.queue.hits--
	c.track(s, false)
	c.server.counts.lane.Add(1)
}

// reopen forgets what a read has had of its reply.
func (c *client) reopen(s *slot) {
	c.unpark(s, nil)
	if s.done {
		c.count(s, 1)
		c.track(s, s.dedicated)
	}
	if s.begun {
		c.queue.begun--
	}
	s.size, s.begun, s.done, s.replaced = 0, false, false, false
}

// ownFill is a fill whose read is a client's own. PFCOUNT may write its key, which would fail
// a WATCH on it, so the sidecar never sends one by itself.
type ownFill struct {
	tracking *backend.Tracking
	fill     *localcache.Fill
	reply    []byte
	err      error
}

// armFill makes r the read of a fill, if it is worth one. It may wait.
func (c *client) armFill(r *request) {
	conns, key := c.backend.ConnsOf(r.names[0].Name), &r.keys[0]
	if r.fills = false; conns == nil {
		return
	}
	f := &ownFill{tracking: conns.Tracking()}
	if f.tracking == nil {
		c.server.backend.Go(func() { conns.AwaitTracking() })
	} else if f.tracking.Ready() {
		f.fill = f.tracking.StartFill(readOf(r.Raw, r.names[0].Name, key.hash, key.policy), c.batch.now)
	}
	if r.fills = f.fill != nil; r.fills {
		c.send()
		c.unlocked(func() { f.err = f.tracking.Arm(f.fill) })
		r.noted().fill = f
	}
}

func (f *ownFill) add(piece resp.Piece) {
	if len(f.reply) < resp.WholeReply { // it is an integer, or an error
		f.reply = append(f.reply, piece.Bytes...)
	}
}

func (f *ownFill) finish(c *client, lost bool) {
	if lost || len(f.reply) == 0 {
		f.err = upstream.ErrClosed
	}
	c.server.backend.Go(func() {
		if f.err == nil && f.tracking.Untracked != nil { // nothing announces a TTL that was set meanwhile
			f.err = f.tracking.Arm(f.fill)
		}
		f.tracking.Store(f.reply, f.err, f.fill)
	})
}
