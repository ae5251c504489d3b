package stampede

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// The bounds on the time between two looks at a key's TTL.
const (
	soonestLook = 10 * time.Millisecond
	latestLook  = time.Second
)

// lookEvery leaves time to act on a TTL that was changed elsewhere.
func lookEvery(p *rules.Policy) time.Duration {
	return min(max(p.Refresh.Before/4, soonestLook), latestLook)
}

// keepAlive sees to it that a hot key's TTL is being watched.
func (r *Refresher) keepAlive(call *feature.Call, k feature.Key) {
	client, now := call.Runner, clock.Now()
	if client == nil {
		return
	}
	e := r.entryFor(k, now)
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.usedAt = now; !e.extending && !e.rests(client, now) {
		e.extending = true
		r.workers.Go(func() { r.extendWhileHot(e, client) })
	}
}

// extendWhileHot ends at a failure too. The key's next command then starts it anew,
// with the rights of that command's client.
func (r *Refresher) extendWhileHot(e *entry, client script.Runner) {
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.extending = false
	}()
	var spentAt time.Duration // when the value that has had its limit expires
	for {
		reply, ok := r.ask(e, client, pttl(e.key))
		p := r.policyInForce(e.key)
		if !ok || p == nil || p.Refresh.Mode != rules.Extend || !r.cfg.Hot(e.key.DB, []byte(e.key.Name)) {
			return
		}
		ttl, wait := duration(reply), lookEvery(p)
		if early := ttl - p.Refresh.Before; early > 0 {
			wait = min(wait, early)
		} else if expires := clock.Now() + ttl; ttl > 0 && (expires-spentAt).Abs() > clockSlack {
			added, spent, ok := r.extend(e, client, p.Refresh)
			if !ok {
				return
			}
			if spent {
				spentAt = expires + added
			}
		}
		r.pause(wait, nil)
	}
}

// extend renews the TTL if that is still due, and reports whether the limit is used up.
func (r *Refresher) extend(e *entry, client script.Runner, rule rules.Refresh) (added time.Duration, spent, ok bool) {
	if err := mayExpire(client, e.key); err != nil {
		r.fail(e, client, err)
		return 0, false, false
	}
	reply, ok := r.ask(e, client, scriptStep(extendScript, []string{e.key.Name, recordName(e.key, "extend")},
		script.Millis(rule.Before), script.Millis(rule.TTL), script.Millis(rule.Limit)))
	if !ok {
		return 0, false, false
	}
	result := script.Elements(reply)
	added, spent = duration(result[0]), result[1].Int() == 1
	if added > 0 {
		r.report.extended.Add(1)
		detail := fmt.Sprintf("by %v", added)
		if spent {
			r.report.extendLimits.Add(1)
			detail += ", which reaches the limit"
		}
		r.report.event(extendedEvent, e.key, detail)
	}
	return added, spent, true
}

// mayExpire returns why Redis would not let the client set the key's TTL. It sends a
// PEXPIRE that cannot run: Redis checks a user's rights before it reads the number.
func mayExpire(client script.Runner, k dbkey.Key) error {
	_, err := script.Ask(client, "PEXPIRE", k.Name, "heatsink-checks-rights")
	if refusal, _ := errors.AsType[script.Refusal](err); strings.Contains(string(refusal), "not an integer") {
		return nil
	}
	return err
}
