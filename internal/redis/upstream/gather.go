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
)

// Sender is one client, to a Pipe that counts them. The zero Sender is new.
type Sender struct{ period uint64 }

// crowd counts a Pipe's clients, in periods of crowdSends.
type crowd struct {
	sends     uint64
	senders   int           // in this period
	began     time.Duration // this period
	quorum    int           // by the last one
	busyUntil time.Duration

	awaited bool // the writer is waiting for the quorum
	urgent  bool // something is queued that must not wait
}

func (c *crowd) count(s *Sender) {
	if s == nil {
		c.urgent = true
		return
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
	p.mu.Lock()
	c, wait := &p.crowd, min(crowdWait, p.node.MergeWait)
	waits := wait > 0 && c.quorum >= minQuorum && !p.gathered() && clock.Now() < c.busyUntil
	c.awaited = waits
	p.mu.Unlock()
	if waits {
		g.timer.Wait(wait, p.wake)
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
