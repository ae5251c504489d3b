package stampede

import (
	"fmt"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// clockSlack covers the rounding of a TTL, and two clocks drifting apart over a turn.
const clockSlack = 20 * time.Millisecond

// turnLength leaves time for a second turn.
func turnLength(p *rules.Policy) time.Duration {
	length := max(p.Refresh.Before/2, time.Millisecond)
	if p.Lease > 0 {
		return min(length, p.Lease)
	}
	return length
}

// missEarly reports whether it has answered the read as if the key had expired. Nearly
// every read only has its time compared with the entry's, and goes on to the cache.
func (r *Refresher) missEarly(call *feature.Call, k feature.Key, rd read) bool {
	client, now := call.Runner, clock.Now()
	e := r.entryFor(k, now)
	if e == nil {
		return false
	}
	var missed bool
	switch spare, claim := r.planEarly(e, call, k.Policy, now); {
	case spare != nil:
		missed = r.oldValueStands(e, client, k.Policy) && readable(call, e, rd)
		if missed {
			e.mu.Lock()
			r.noteEarlyNil(e, spare, call)
			e.mu.Unlock()
		}
	case claim:
		missed = !rd.probe && readable(call, e, rd) && r.claimTurn(call, e, k.Policy)
		e.mu.Lock()
		e.claiming = false
		e.mu.Unlock()
	}
	if missed {
		call.Reply = rd.appendMiss(nil, call.RESP3)
	}
	return missed
}

// planEarly returns the turn that has a spare nil for this read, or else whether it is
// the one to ask for a turn. It also keeps the key's expiry known.
func (r *Refresher) planEarly(e *entry, call *feature.Call, p *rules.Policy, now time.Duration) (spare *turn, claim bool) {
	client := call.Runner
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.usedAt = now; e.rests(client, now) {
		return nil, false
	}
	if now >= e.lookAt && !e.looking {
		e.looking, e.lookAt = true, now+lookEvery(p)
		r.workers.Go(func() { r.look(e, client, p) })
	}
	if t := e.turn; t != nil && t.early {
		if now < e.oldUntil && t.takeSpare(1, call.Client, call.Batch, now) {
			return t, false
		}
		if t.client == call.Client && t.writes == 0 && now < t.ends+turnLength(p)/4 { // any other connection comes first
			return nil, false
		}
	}
	if now < max(e.dueAt, e.freeAt) || e.claiming {
		return nil, false
	}
	e.claiming = true
	return nil, true
}

func (r *Refresher) look(e *entry, client script.Runner, p *rules.Policy) {
	sent := clock.Now()
	reply, ok := r.ask(e, client, pttl(e.key))
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.looking = false; ok {
		r.noteTTL(e, duration(reply), sent, p)
	} else {
		e.lookAt = 0 // another scope may fare better
	}
}

// noteTTL is called with mu held. A write made elsewhere shows by its TTL.
func (r *Refresher) noteTTL(e *entry, ttl, sent time.Duration, p *rules.Policy) {
	if e.dueAt = never; ttl <= 0 {
		return
	}
	e.dueAt = clock.Now() + min(ttl-p.Refresh.Before, time.Hour)
	if e.oldUntil != 0 && !e.isOld(ttl, sent) {
		r.settle(e)
	}
}

// isOld reports whether a TTL, asked for at sent, is that of the value that has had a
// turn. It is called with mu held.
func (e *entry) isOld(ttl, sent time.Duration) bool {
	return e.oldUntil != 0 && ttl >= 0 && ttl <= e.oldUntil+clockSlack-sent
}

// lookSoon is called, with mu held, when the TTL may have changed.
func (e *entry) lookSoon(now time.Duration) { e.lookAt = min(e.lookAt, now+soonestLook) }

// readable reports whether Redis answers this very read, by this client, with a value.
// Only such a reply may be replaced by a miss.
func readable(call *feature.Call, e *entry, rd read) bool {
	call.Await()
	if reply := call.Cached(); reply != nil {
		return !rd.isMiss(reply)
	}
	replies, err := call.Runner.Do(resp.Words(call.Args))
	if err != nil || resp.IsError(replies[0]) && !resp.HasPrefix(replies[0], "-WRONGTYPE") {
		e.rest(call.Runner, clock.Now())
		return false
	}
	return !resp.IsError(replies[0]) && !rd.isMiss(replies[0])
}

// claimTurn reports whether the client is the one, across all sidecars, to rebuild the key.
func (r *Refresher) claimTurn(call *feature.Call, e *entry, p *rules.Policy) bool {
	sent := clock.Now()
	reply, ok := r.askInTime(e, call.Runner, scriptStep(earlyScript, []string{e.key.Name, recordName(e.key, "early")},
		script.Millis(p.Refresh.Before), script.Millis(turnLength(p))))
	if !ok {
		return false
	}
	result, now := script.Elements(reply), clock.Now()
	number, ttl, wait := result[0].Int(), duration(result[1]), duration(result[2])

	e.mu.Lock()
	defer e.mu.Unlock()
	r.noteTTL(e, ttl, sent, p)
	if e.freeAt = now + wait; wait > 0 {
		e.watch(now+ttl, p)
	}
	if number == 0 {
		return false
	}
	kind := firstTurn
	if number > 1 {
		kind = laterTurn
	}
	t := r.beginTurn(e, kind, p, wait)
	t.early, t.client, t.batch = true, call.Client, call.Batch
	r.noteEarlyNil(e, t, call)
	e.replacing = &oldValue{expires: result[3].String()}
	r.report.earlyMisses.Add(1)
	r.report.event(earlyMissEvent, e.key, fmt.Sprintf("turn %d, with %v left", number, ttl))
	return true
}

// noteEarlyNil is called with the entry's mu held.
func (r *Refresher) noteEarlyNil(e *entry, t *turn, call *feature.Call) {
	t.nils++
	r.rebuilders.add(call.Client, e, debt{batch: call.Batch, until: t.ends}, clock.Now())
}

// oldValueStands reports whether the key still has the value that the turn is for.
func (r *Refresher) oldValueStands(e *entry, client script.Runner, p *rules.Policy) bool {
	sent := clock.Now()
	reply, ok := r.askInTime(e, client, pttl(e.key))
	if !ok {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	r.noteTTL(e, duration(reply), sent, p)
	return e.isOld(duration(reply), sent)
}
