package stampede

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/script"
)

const (
	// absenceLife is how long Redis remembers that a key stays absent, after a sidecar
	// last said so.
	absenceLife = 30 * time.Second
	// trustTime is how long a key is taken to be still absent, or still present.
	trustTime = 250 * time.Millisecond
)

// verdict is what a line learns of its key. The first four are the words of lease.lua.
type verdict string

const (
	present verdict = "present" // it is there after all
	granted verdict = "granted"
	taken   verdict = "taken"   // another caller has the lease
	absent  verdict = "absent"  // a lease has ended without a write, so nobody waits
	growing verdict = "growing" // it is a hash that may be half-written
	unknown verdict = ""        // Redis could not be asked
)

// absence is a missing key whose record this sidecar looks after. It either gave the
// lease to a client of its own, or found that the lease had ended.
type absence struct {
	token  string // "" in the second case
	client uint64
	scope  script.Runner // the client's, whose other connections may bring the write
	ends   time.Duration // of the lease
	wake   chan struct{}
	filled atomic.Bool // the key was written here, whether or not it is still there
}

// claimLease asks for the lease on behalf of w, whose read has missed.
func (r *Refresher) claimLease(e *entry, client script.Runner, w *waiter) verdict {
	token, p := rand.Text(), w.policy
	reply, ok := r.askInTime(e, client, scriptStep(leaseScript, []string{e.key.Name, recordName(e.key, "lease")},
		token, script.Millis(p.Lease), script.Millis(absenceLife)))
	if !ok { // the script may have given it the lease
		r.rebuilders.add(w.Client, e, debt{batch: w.batch, until: clock.Now() + p.Lease}, clock.Now())
		return unknown
	}
	v, now := verdict(reply.String()), clock.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.presentUntil = 0; v == absent {
		r.lapse(e, p)
	} else {
		e.watch(0, p)
	}
	switch {
	case v == granted:
		e.absence = &absence{token: token, client: w.Client, scope: client, ends: now + p.Lease}
		t := r.beginTurn(e, firstTurn, p, p.Lease)
		t.client, t.batch, w.chosen = w.Client, w.batch, true
		r.report.leases.Add(1)
		r.report.event(leaseEvent, e.key, "given for "+p.Lease.String())
	case v == absent && e.absence == nil:
		e.absence = &absence{ends: now}
	case v == taken && (e.absence == nil || now >= e.absence.ends): // by another sidecar
		e.turn = nil
		return v
	default:
		return v
	}
	a := e.absence
	a.wake = make(chan struct{}, 1)
	r.workers.Go(func() { r.follow(e, a, client) })
	return v
}

// follow removes the record once the key is written, so that its next miss gets a
// lease again. Until then, and while the key is hot, it keeps the record alive.
func (r *Refresher) follow(e *entry, a *absence, client script.Runner) {
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.absence == a {
			e.absence = nil
		}
	}()
	record := recordName(e.key, "lease")
	for began, lapsed := clock.Now(), a.token == ""; ; {
		wait := trustTime
		if !lapsed {
			wait = pollAfter(clock.Now() - began)
		}
		r.pause(wait, a.wake)
		reply, ok := r.ask(e, client, pttl(e.key))
		if !ok {
			return
		}
		if a.filled.Load() || duration(reply) != missing {
			r.ask(e, client, scriptStep(releaseScript, []string{record}, a.token))
			return
		}
		if !r.worthFollowing(e, a) {
			return
		}
		if clock.Now() < a.ends {
			continue
		}
		if !lapsed {
			lapsed = true
			r.report.event(leaseEvent, e.key, "ended without a write; nobody waits until there is one")
		}
		if kept, ok := r.ask(e, client, commandStep("PEXPIRE", record, script.Millis(absenceLife))); !ok || kept.Int() == 0 {
			return
		}
	}
}

func (r *Refresher) worthFollowing(e *entry, a *absence) bool {
	e.mu.Lock()
	replaced := e.absence != a
	e.mu.Unlock()
	p := r.policyInForce(e.key)
	return !replaced && p != nil && p.Lease > 0 && (clock.Now() < a.ends || r.cfg.Hot(e.key.DB, []byte(e.key.Name)))
}
