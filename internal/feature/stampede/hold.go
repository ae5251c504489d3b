package stampede

import (
	"slices"
	"time"

	"heatsink/internal/clock"
)

// A read is held whatever its connection, since a pool may have lent the rebuilder's to another
// caller. But if the connection has had a nil, the read may be in a rebuilder's way:
//
//   - Callers are multiplexed, and the rebuilder's write or lock arrives behind the read.
//   - The read is the rebuilder's own, of another field or key. Two rebuilders can so wait
//     for each other.
//
// Then the read lets the write pass if it can, and otherwise gets its nil.

// Yield implements feature.Held.
func (w *waiter) Yield() bool {
	yields := w.held.Load() && w.rebuilders.owed(w.Client, w.entry, clock.Now()).here
	w.yielded.Store(yields)
	return yields
}

// Hurry implements feature.Held.
func (w *waiter) Hurry(urgent bool) {
	if w.hurried.Store(true); urgent && !w.urgent.Swap(true) {
		clock.Wake(w.line.wake)
	}
}

// release answers the waiters that have nothing to wait for, and returns the others.
func (r *Refresher) release(e *entry, waiters []*waiter, v verdict) []*waiter {
	e.mu.Lock()
	defer e.mu.Unlock()
	now, t, leased := clock.Now(), e.turn, v == granted || v == taken
	if leased && t != nil && !t.early {
		t.chooseSpares(waiters)
	}
	behindHeld := make(map[uint64]bool)
	return slices.DeleteFunc(waiters, func(w *waiter) bool {
		if leased && w.missed() {
			w.miss = w.Result
		}
		if (leased && w.missed() || v == growing && (e.watchUntil == 0 || w.joinedAt < e.watchUntil) && (w.missed() || w.found())) && w.mayWait(v, behindHeld[w.Client], now) {
			if behindHeld[w.Client] = true; !w.held.Swap(true) {
				r.report.waiters.Add(1)
			}
			return false
		}
		if v == growing && w.miss != nil { // rather than half a hash
			w.Result, w.Err = w.miss, nil
		}
		if w.missed() && t != nil && (leased || v == absent) {
			t.nils++
		}
		if w.missed() && leased {
			r.rebuilders.add(w.Client, e, debt{batch: w.batch, read: w.Args, until: now + w.policy.Lease}, now)
		}
		if w.held.Load() {
			r.report.waited(w.found())
		}
		r.inLine.Add(-1)
		close(w.done)
		return true
	})
}

// chooseSpares gives the turn's spare nils to reads that may be second checks. Those held
// ahead of one on its connection need a nil too.
func (t *turn) chooseSpares(waiters []*waiter) {
	ahead := make(map[uint64][]*waiter)
	for _, w := range waiters {
		if t.spare == 0 {
			return
		}
		if w.chosen || !w.missed() {
			continue
		}
		ahead[w.Client] = append(ahead[w.Client], w)
		if !w.held.Load() && t.takeSpare(len(ahead[w.Client]), w.Client, w.batch, w.joinedAt) {
			for _, w := range ahead[w.Client] {
				w.chosen = true
			}
			delete(ahead, w.Client)
		}
	}
}

// mayWait reports whether a read that has no whole value yet is held for one.
func (w *waiter) mayWait(v verdict, behindHeld bool, now time.Duration) bool {
	waited, pause := now-w.joinedAt, pauseOf(w.policy)
	if w.chosen || w.lastTry && w.yielded.Load() || waited >= holdOf(w.policy)+pause {
		return false
	}
	owed := w.rebuilders.owed(w.Client, w.entry, now)
	repeats := owed.here && slices.Equal(owed.read, w.Args) // as another caller would
	switch {
	case !owed.here && !owed.elsewhere:
		return true
	case w.lastTry, !w.yielded.Load() && owed.storedAt > w.joinedAt:
		return false
	case owed.lastBatch == w.batch && !repeats && !behindHeld: // one pipeline, as it seems
		return false
	}
	mayBeInTheWay := w.hurried.Load() || v != growing && (owed.elsewhere || !repeats)
	return !mayBeInTheWay || waited < pause
}
