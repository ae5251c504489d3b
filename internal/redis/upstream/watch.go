package upstream

import "time"

const (
	// TickInterval is how often a Pipe's owner calls Tick.
	TickInterval = 250 * time.Millisecond
	// idleLife is how long a Pipe stays open without a request.
	idleLife = time.Minute
)

// watch is a Pipe's counters as of the last Tick, and when they last moved.
// Comparing them keeps clocks and timers off the request path.
type watch struct {
	sent, answered, reads uint64

	begun       bool
	lastRequest time.Duration
	lastWrite   time.Duration
	lastSign    time.Duration // of life, or of nothing being owed
}

// Tick keeps the Pipe from looking idle to Redis, notices when it has stalled,
// and ends it when Redis stays silent or nobody uses it. One goroutine calls it.
func (p *Pipe) Tick(now time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was, w := p.seen, &p.seen
	w.sent, w.answered, w.reads, w.begun = p.sent, p.answered.Load(), p.reads.Load(), true
	if !was.begun || w.sent != was.sent {
		w.lastRequest, w.lastWrite = now, now-TickInterval
	}
	overdue := was.sent > w.answered // a reply was owed at the last Tick, and still is
	if !overdue || w.reads != was.reads {
		w.lastSign = now
	}

	if overdue {
		p.caughtUpAt.Store(w.sent)
		p.troubles.Or(stalled)
	} else {
		p.troubles.And(^stalled)
	}
	switch o := &p.node.Options; {
	case o.ReplyTimeout > 0 && now-w.lastSign >= o.ReplyTimeout:
		p.endLocked(ErrSilent)
	case w.sent > w.answered:
	case now-w.lastRequest >= idleLife:
		p.endLocked(ErrClosed)
	case o.KeepAlive > 0 && now-w.lastWrite >= o.KeepAlive:
		w.lastWrite = now
		p.queue([]byte(KeepAlive))
	}
}
