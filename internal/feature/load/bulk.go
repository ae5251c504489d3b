package load

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// ttlSpread is the part of its TTL that a prewarmed key may lose, so that keys
// which are loaded together do not expire together.
const ttlSpread = 10

// Tally counts keys by what a prewarm found.
type Tally struct {
	Loaded  int
	Present int // Redis had them
	Absent  int // the origin lacks them
	Failed  int // the origin refused them, or its answer did not fit
}

func (t *Tally) add(more Tally) {
	t.Loaded, t.Present, t.Absent, t.Failed = t.Loaded+more.Loaded, t.Present+more.Present, t.Absent+more.Absent, t.Failed+more.Failed
}

func (t Tally) total() int { return t.Loaded + t.Present + t.Absent + t.Failed }

// LoadMissing loads those of an operator's keys that have a rule for it, and
// returns the ones that Redis still lacks, also with an error.
func (l *Loader) LoadMissing(ctx context.Context, db int, names []string) ([]string, error) {
	set, byRule := l.cfg.Rules(), make(map[*rules.Policy][]dbkey.Key)
	for _, name := range names {
		if p := set.For([]byte(name)); p.Loads(db, []byte(name)) && !l.cfg.Observing() {
			byRule[p] = append(byRule[p], dbkey.Key{DB: db, Name: name})
		}
	}
	missing := slices.Clone(names)
	for p, keys := range byRule {
		found, tally, err := l.loadBatch(ctx, keys, l.paceOf(p), nil)
		if missing = slices.DeleteFunc(missing, func(name string) bool { return found[name] }); err != nil {
			return missing, errors.New(origin.Brief(err))
		}
		if tally.Failed == len(keys) {
			return missing, errors.New("no key of " + p.Match + " could be loaded; the sidecar's log says why")
		}
	}
	return missing, nil
}

// paceOf returns the limiter of a rule's prewarm, or else none.
func (l *Loader) paceOf(p *rules.Policy) *rate.Limiter {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if p.Prewarm != nil {
		if w := l.prewarms[prewarmDigest(p)]; w != nil {
			return w.pace
		}
	}
	return rate.NewLimiter(rate.Inf, 0)
}

// loadBatch loads the missing ones of keys that have one rule and one database, and
// returns the names that Redis then has, or nil if it could not look. It stops at a
// failure that may not be one key's, unless skip says to leave that key out of the
// tally and go on. skip may be nil, and its calls do not overlap.
func (l *Loader) loadBatch(ctx context.Context, keys []dbkey.Key, pace *rate.Limiter, skip func(dbkey.Key, error) bool) (found map[string]bool, tally Tally, err error) {
	policy, runner := l.cfg.Rules().For([]byte(keys[0].Name)), l.cfg.Own(keys[0].DB)
	if policy.Load == nil {
		return nil, tally, errors.New("the rules have changed")
	}
	o, err := l.cfg.Origins.Get(policy.Load.Origin)
	if err != nil {
		return nil, tally, err
	}
	commands := make([][]string, len(keys))
	for i, k := range keys {
		commands[i] = []string{"EXISTS", k.Name}
	}
	exists, err := script.Do(runner, commands...)
	if err != nil {
		return nil, tally, err
	}

	var mu sync.Mutex // guards found, tally and skip
	found = make(map[string]bool, len(keys))
	count := func(k dbkey.Key, result outcome) {
		mu.Lock()
		defer mu.Unlock()
		found[k.Name] = result == stored || result == present
		tally.add(map[outcome]Tally{stored: {Loaded: 1}, present: {Present: 1}, absent: {Absent: 1}, "": {Failed: 1}}[result])
	}
	skipped := func(k dbkey.Key, err error) bool {
		mu.Lock()
		defer mu.Unlock()
		return skip != nil && skip(k, err)
	}
	// No more than there are connections, so a client's load waits for one query at most.
	group, untilFailure := errgroup.WithContext(ctx)
	group.SetLimit(o.MaxConns())
	for i, k := range keys {
		if string(exists[i]) != ":0\r\n" {
			count(k, present)
		} else if err = l.awaitTurn(untilFailure, pace); err != nil {
			break
		} else {
			group.Go(func() error {
				result, err := l.prewarmKey(ctx, flight{l, runner, k, spreadTTL(policy), forSidecar})
				if err == nil {
					count(k, result)
				} else if skipped(k, err) {
					return nil
				}
				return err
			})
		}
	}
	if failure := group.Wait(); failure != nil {
		err = failure
	}
	return found, tally, err
}

func (l *Loader) awaitTurn(ctx context.Context, pace *rate.Limiter) error {
	if err := pace.Wait(ctx); err != nil || !l.cfg.Observing() {
		return err
	}
	return errObserving
}

// prewarmKey gives no outcome and no error for a key that has failed by itself.
func (l *Loader) prewarmKey(ctx context.Context, f flight) (outcome, error) {
	result, err := f.run(ctx)
	switch {
	case errors.Is(err, origin.ErrRefused), errors.Is(err, errShape):
		l.complain(f.key, err)
		return "", nil
	case err == nil && result == stored:
		l.counts.prewarmed.Add(1)
	}
	return result, err
}

func spreadTTL(p *rules.Policy) *rules.Policy {
	policy, load := *p, *p.Load
	if spread := load.TTL / ttlSpread; load.TTL.Milliseconds() >= ttlSpread {
		load.TTL -= rand.N(spread)
	}
	policy.Load = &load
	return &policy
}
