package upstream

import (
	"runtime"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/sock"
)

// Most of what a small command costs, here and in Redis, is the system calls and wake-ups of its batch.
// So before a Pipe writes, it lets the commands join that have already reached the sidecar.
//
// A busy Pipe also waits for more, while under half of its clients are waiting for Redis. They are then
// held back by something other than its round trip, so a longer one costs them little.
const (
	// A batch is written after maxLooks for more commands, or at fullBatch bytes.
	maxLooks  = 8
	fullBatch = 4 << 10

	// A Pipe is busy if it has had crowdSends within busyTime, which is about 25,000 a second.
	crowdSends = 256
	busyTime   = 10 * time.Millisecond
	// minQuorum is the fewest clients that are worth a wait, and crowdWait the longest.
	minQuorum = 8
	crowdWait = 400 * time.Microsecond
	// A wait that ends in a lull shows that there are fewer callers than connections, as in a pool. None follows for crowdPause.
	lull       = crowdWait / 4
	crowdPause = 50 * time.Millisecond
)

// Sender is one client, to a Pipe that counts them. The zero Sender is new.
type Sender struct{ period uint64 }

// crowd counts a Pipe's clients, in periods of crowdSends.
type crowd struct {
	sends                  uint64
	senders                int           // in this period
	began                  time.Duration // this period
	quorum                 int           // by the last one
	busyUntil, pausedUntil time.Duration
	joinedAt               time.Duration // the latest, while the writer waits

	awaited bool // the writer is waiting for the quorum
	urgent  bool // something is queued that must not wait
}

func (c *crowd) count(s *Sender) {
	if s == nil {
		c.urgent = true
		return
	}
	if c.awaited {
		c.joinedAt = clock.Now()
	}
	if period := c.sends/crowdSends + 1; s.period != period {
		s.period = period
		c.senders++
	}
	if c.sends++; c.sends%crowdSends == 0 {
		now := clock.Now()
		if c.busyUntil = 0; now-c.began < busyTime {
			c.busyUntil = now + busyTime
		}
		c.quorum, c.senders, c.began = min(c.senders/2, maxQuorum), 0, now
	}
}

// gathered reports whether a wait for more commands is over.
func (p *Pipe) gathered() bool {
	return p.crowd.urgent || p.waiters.Len() >= p.crowd.quorum || len(p.unsent) >= fullBatch || p.err != nil
}

// beginWait returns how long the writer waits for the quorum, or 0.
func (p *Pipe) beginWait(now time.Duration) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, wait := &p.crowd, min(crowdWait, p.node.MergeWait)
	if wait == 0 || c.quorum < minQuorum || p.gathered() || now >= c.busyUntil || now < c.pausedUntil {
		return 0
	}
	c.awaited, c.joinedAt = true, now
	return wait
}

func (p *Pipe) endWait(now time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := &p.crowd; c.awaited && now-c.joinedAt >= lull {
		c.pausedUntil = now + crowdPause
	}
}

// gatherer is what the writer needs for that. Its zero value is ready.
type gatherer struct {
	yielder sock.Yielder
	timer   sock.Timer
}

func (g *gatherer) close() {
	g.yielder.Close()
	g.timer.Close()
}

func (g *gatherer) letOthersJoin(p *Pipe) {
	runtime.Gosched()
	if wait := p.beginWait(clock.Now()); wait > 0 {
		g.timer.Wait(wait, p.wake)
		p.endWait(clock.Now())
		return
	}
	for looks, before := 0, 0; looks < maxLooks; looks++ { // until a look finds no more, and never for a lone client
		p.mu.Lock()
		size, senders := len(p.unsent), p.waiters.Len()
		p.mu.Unlock()
		if size == before || size >= fullBatch || senders < 2 {
			return
		}
		before = size
		g.yielder.Yield()
	}
}
