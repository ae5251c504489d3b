package merge

import (
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

const (
	// permitLife is how long one accepted INCR, DECR or DECRBY vouches for others.
	permitLife = 100 * time.Millisecond
	// refusalLife is how long a counter is left unsummed after a refused sum.
	refusalLife = time.Second
	// maxRecords bounds a Trust, which starts afresh when it is full.
	maxRecords = 1 << 14
)

// Trust is what one scope has lately learnt about summing its counters. The
// zero Trust knows nothing.
//
// A sum is an INCRBY, and an ACL can allow that and forbid INCR. So commands of
// another name are summed only while Redis has just accepted one of them, on
// the same key, as it came. One is sent so whenever half of that time is over.
type Trust struct {
	permits      map[permitID]permit
	refusedUntil map[uint64]time.Duration
	forgotAt     time.Duration
}

type permitID struct {
	counter uint64
	kind    command.Increment
}

type permit struct{ until, renewAt time.Duration }

// Forget drops all that was learnt from batches begun before now.
func (t *Trust) Forget(now time.Duration) { *t = Trust{forgotAt: now} }

// Learn takes note of the reply to a batch's i-th request.
func (t *Trust) Learn(b *Batch, i int, reply []byte) {
	g := &b.groups[i]
	if !g.cmd.increments() || b.openedAt < t.forgotAt {
		return
	}
	refused := resp.IsError(reply)
	switch {
	case g.isSum() && refused:
		t.refusedUntil = withRoom(t.refusedUntil)
		t.refusedUntil[g.cmd.id] = b.openedAt + refusalLife
	case g.alone && renamed(&g.cmd):
		p := permit{renewAt: b.openedAt + permitLife/2}
		if !refused {
			p.until = b.openedAt + permitLife
		}
		t.setPermit(&g.cmd, p)
	}
}

func (t *Trust) maySum(cmd *Command, now time.Duration) bool {
	if now < t.refusedUntil[cmd.id] {
		return false
	}
	if !renamed(cmd) {
		return true
	}
	p := t.permits[permitID{cmd.id, cmd.kind}]
	if now >= p.renewAt {
		t.setPermit(cmd, permit{until: p.until, renewAt: now + permitLife/2})
		return false
	}
	return now < p.until
}

func (t *Trust) setPermit(cmd *Command, p permit) {
	t.permits = withRoom(t.permits)
	t.permits[permitID{cmd.id, cmd.kind}] = p
}

// renamed reports whether a sum would reach Redis under another name than cmd's.
func renamed(cmd *Command) bool { return cmd.kind != command.IncrBy && cmd.kind != command.HIncrBy }

func withRoom[K comparable, V permit | time.Duration](m map[K]V) map[K]V {
	if m == nil || len(m) >= maxRecords {
		return make(map[K]V)
	}
	return m
}
