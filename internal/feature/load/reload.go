package load

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

const (
	// The hot set is gone through four times within the shortest `before`, inside these bounds.
	quickestRound, slowestRound = 20 * time.Millisecond, time.Second
	// maxReloading is how many keys are reloaded at a time.
	maxReloading = 8
)

func reloads(p *rules.Policy) bool { return p.Load != nil && p.Refresh.Mode == rules.Reload }

// runReloads loads hot keys again shortly before they expire. It starts from the
// hot set, so reads cost nothing more, and pinned keys are kept fresh too.
func (l *Loader) runReloads(ctx context.Context) {
	var due map[dbkey.Key]time.Time // when each hot key is next looked at
	for {
		interval, policies := slowestRound, l.cfg.Rules().Filter(reloads)
		for _, p := range policies {
			interval = min(interval, max(p.Refresh.Before/4, quickestRound))
		}
		if !clock.Sleep(ctx, interval) {
			return
		}
		if len(policies) > 0 && !l.cfg.Observing() {
			due = l.reloadRound(ctx, due)
		}
	}
}

func (l *Loader) reloadRound(ctx context.Context, due map[dbkey.Key]time.Time) map[dbkey.Key]time.Time {
	set, now := l.cfg.Rules(), time.Now()
	next, byDB := make(map[dbkey.Key]time.Time), make(map[int][]*probe)
	for _, k := range l.cfg.Hot() {
		if due[k].After(now) {
			next[k] = due[k]
		} else if p := set.For([]byte(k.Name)); reloads(p) && p.Binds(k.DB, []byte(k.Name)) {
			byDB[k.DB] = append(byDB[k.DB], &probe{key: k, ttl: missingTTL})
		}
	}
	var group errgroup.Group
	group.SetLimit(maxReloading)
	for db, probes := range byDB {
		askTTLs(l.cfg.Own(db), probes, func(p *probe, err error) {
			policy := set.For([]byte(p.key.Name))
			switch early := p.ttl - policy.Refresh.Before; {
			case script.Forbidden(err):
				l.complain(p.key, err)
				next[p.key] = now.Add(complainEvery)
			case early > 0:
				next[p.key] = now.Add(min(early, slowestRound)) // a client may shorten its TTL
			case p.ttl >= 0:
				group.Go(func() error {
					if err := (flight{l, l.cfg.Own(db), p.key, policy, forSidecar}).reload(ctx); err != nil && ctx.Err() == nil {
						l.complain(p.key, err)
					}
					return nil
				})
			}
		})
	}
	_ = group.Wait() // failures have been told of
	return next
}

// reload replaces only the value on the key's receipt. It needs no second query: the
// key is there throughout, so a delete leaves a trace.
func (f flight) reload(ctx context.Context) error {
	lockTime, err := f.lockTime()
	if err != nil || ctx.Err() != nil || f.cfg.Observing() {
		return err
	}
	// A script in each round would end the cached replies of a value that is not ours.
	if replies, err := script.Do(f.runner, []string{"EXISTS", receiptName(f.key)}); err != nil || resp.HasPrefix(replies[0], ":0") {
		return err
	}
	h, result, err := f.reclaim(lockTime, f.policy.Refresh.Before)
	if result != claimed {
		return err
	}
	v, err := f.fetch(ctx, f.key.Name, f.policy)
	if err != nil {
		f.release(h.token)
		return err
	}
	switch result, err = h.end(v.args(f.policy.Load)...); {
	case result == stored:
		f.counts.reloaded.Add(1)
	case err == nil:
		f.counts.overtaken.Add(1)
	}
	return err
}
