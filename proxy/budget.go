package proxy

import (
	"context"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
)

// What is held for clients has one bound, total-buffer. Pressure is met in three steps:
//
//  1. Past half of it, long commands wait to be read, and a client with unread replies gets no more
//     from the cache or a lane. Its replies wait in Redis, on a dedicated connection.
//  2. Reads that such a client already has on a lane are moved there too.
//  3. Past all of it, the client that holds the most is disconnected.
const (
	// allowance is what each client holds outside the budget, so that most never touch it.
	allowance = 32 << 10
	grain     = 16 << 10

	// slowBacklog is the unread replies past which a client is a slow reader.
	slowBacklog = 512 << 10
	// maxHitBacklog is the unread replies past which a client gets no hits.
	maxHitBacklog = 16 << 20
	// maxLaneBacklog is the unread replies past which its reads are moved off a lane.
	maxLaneBacklog = 48 << 20
	// maxDedicated bounds the commands that a client has outstanding. Its next one waits.
	maxDedicated = 1 << 18

	// Past paceMark, a lane gives replies no faster than the client takes them, provided
	// that is half of paceMark in paceTime.
	paceMark = 8 << 20
	paceTime = 50 * time.Millisecond
	// graceTime is how long a client past client-buffer has to read some of it.
	graceTime = time.Second
	// lastReplyGrace is how long in all a lane waits on the last reply that it owes.
	lastReplyGrace = 10 * time.Second
	// roomTime is the longest that a long command waits to be read.
	roomTime = 2 * time.Second
)

type budget struct {
	limit   int64
	used    atomic.Int64
	grown   atomic.Int64 // while it was tight, since the last collection
	alarmed chan struct{}
}

func (b *budget) tight() bool { return b.used.Load() > b.limit/2 }

// exceeded is also true while much garbage may be waiting for the collector.
func (b *budget) exceeded() bool { return b.used.Load() > b.limit || b.grown.Load() > b.limit/8 }

func (b *budget) add(n int64) {
	if b.used.Add(n) > b.limit/2 && n > 0 {
		b.grown.Add(n)
	}
	if b.exceeded() {
		clock.Wake(b.alarmed)
	}
}

// backlog returns the bytes of replies that the client has not taken.
func (c *client) backlog() int { return c.out.size + c.queue.parked }

// charge brings the budget up to date.
func (c *client) charge() {
	held := 0
	if c.phase != dropped && c.backend != nil {
		commands := c.backend.Held()
		if c.cluster != nil { // a transaction that is being sent is in both
			commands = max(commands, c.cluster.Held())
		}
		held = commands + c.backlog() + c.queue.len*slotSize + c.in.buffer + c.in.size + c.txn.size
	}
	if now := int64(max(held-allowance, 0) &^ (grain - 1)); now != c.charged.Load() {
		c.server.budget.add(now - c.charged.Swap(now))
	}
}

// over reports whether the backlog is past a limit, which shrinks while the budget is tight.
func (c *client) over(limit int) bool {
	if c.backlog() <= allowance {
		return false
	}
	c.charge()
	return c.backlog() > limit || c.server.budget.tight()
}

func (c *client) congested() bool { return c.over(slowBacklog) }

// awaitRoom comes before a long command is read further.
func (c *client) awaitRoom() {
	c.send()
	for until := c.batch.now + roomTime; c.server.budget.tight() && c.batch.now < until && c.phase == serving; {
		c.Await(paceTime, func() bool { return false })
	}
}

// parks reports whether the reply to next has to wait for another's.
func (c *client) parks(next *backend.Request) bool {
	if next == nil {
		return true
	}
	s, isSlot := next.To.(*slot)
	return isSlot && s != c.queue.head
}

// HoldBack implements backend.Client. It stops reading while the client does not, so that its
// replies wait in Redis, as they would without the sidecar. A client with very many commands
// outstanding is the exception: its replies are read, to make room for more.
func (c *client) HoldBack(next *backend.Request) bool {
	q := &c.queue
	if !c.congested() || c.phase >= lost {
		return false
	}
	c.flush()
	unread := c.out.size > allowance && (q.unanswered < maxDedicated || c.out.size > c.server.cfg.ClientBuffer)
	early := q.parked > allowance && c.parks(next) && q.head.inRedis && !c.backend.Retrying()
	if unread || early {
		c.progress.Wait()
	}
	return unread || early
}

// Pace implements backend.Owner. It keeps a client's backlog within bounds while taking as
// little of the lane's time as it can.
func (c *client) Pace(next *backend.Request) (overloaded bool) {
	if !c.congested() {
		return false
	}
	o := &c.out
	c.flush()
	c.progress.Broadcast()
	ahead := func() int {
		if c.parks(next) {
			return c.backlog()
		}
		return o.size
	}
	for ahead() > paceMark && !o.lagging {
		goal := o.written + paceMark/2
		o.lagging = !c.waitFor(paceTime, func() bool { return ahead() <= paceMark/2 || o.written >= goal })
	}
	// The replies that a lane owes get one graceTime in all, since its other clients wait too. The
	// last, which may be one large value, has lastReplyGrace while the client keeps reading.
	if limit := c.server.cfg.ClientBuffer; o.size > limit {
		began, allowed := clock.Now(), graceTime
		if c.queue.inRedis <= 1 {
			allowed = lastReplyGrace
		}
		if !c.waitFor(max(min(allowed-o.spared, graceTime), 1), func() bool { return o.size <= limit-slowBacklog }) {
			c.dropAsSlow("client-buffer")
		}
		o.spared += clock.Now() - began
	}
	return c.over(maxLaneBacklog)
}

// checkBacklog disconnects a client that is past client-buffer and not reading, as Redis does
// at its own output buffer limit.
func (c *client) checkBacklog(now time.Duration) {
	if o := &c.out; o.size+c.in.size <= c.server.cfg.ClientBuffer || o.written != o.okWritten || o.okAt == 0 {
		o.okAt, o.okWritten = now, o.written
	} else if now-o.okAt > graceTime {
		c.dropAsSlow("client-buffer")
	}
}

func (c *client) dropAsSlow(setting string) {
	if c.phase != dropped {
		c.server.counts.slowClients.Add(1)
		c.server.slowLog.Do(func() {
			c.server.cfg.Log.Warn("disconnected a client for which too much was held", zap.Stringer("client", c.conn.RemoteAddr()),
				zap.String("limit", setting), zap.Int("unread", c.backlog()), zap.Int64("held", c.charged.Load()))
		})
		c.disconnect()
	}
}

// shed enforces the budget until ctx ends.
func (s *Server) shed(ctx context.Context) {
	b := &s.budget
	for {
		select {
		case <-b.alarmed:
		case <-ctx.Done():
			return
		}
		for b.used.Load() > b.limit && ctx.Err() == nil {
			if c, held := s.largestHolder(); c != nil {
				c.shed(held)
			}
		}
		// Left to itself, the collector would let garbage grow to the size of what is held.
		if grown := b.grown.Load(); grown > b.limit/8 {
			debug.FreeOSMemory()
			b.grown.Add(-grown)
		}
	}
}

func (s *Server) largestHolder() (largest *client, most int64) {
	s.eachClient(func(c *client) {
		if held := c.charged.Load(); held > most {
			largest, most = c, held
		}
	})
	return largest, most
}

// shed disconnects a client that held the most, unless it has let go of much since, or others have.
func (c *client) shed(held int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := &c.server.budget
	relieved := func() bool { return b.used.Load() <= b.limit || c.charged.Load() <= held-min(held, paceMark)/2 }
	if held > b.limit/2 { // one reply that a rule has read whole can be larger than the budget. It is let out
		c.waitFor(2*paceTime, relieved)
	}
	if !relieved() {
		c.dropAsSlow("total-buffer")
	}
}
