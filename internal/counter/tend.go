package counter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/script"
)

const (
	// maxSpreads bounds the keys that one sidecar spreads. Others stay whole.
	maxSpreads = 1024
	// idleLife is how long a key stays spread without being used.
	idleLife = 2 * time.Second
	// epochLife is when an epoch gives way to the next, which is placed anew and
	// forgets the fields that are no longer used.
	epochLife = 30 * time.Second
	// trustLife is how long an epoch is used after the record was last seen to have it.
	trustLife = 1500 * time.Millisecond
	// retryPause follows a failure to open.
	retryPause = time.Second
	leastTick  = 10 * time.Millisecond
)

func (c *Counters) findSpread(k key) *spread {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.spreads[k]
}

func (c *Counters) allSpreads() []*spread {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.spreads))
}

func (c *Counters) paused() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.pauses > 0
}

// spreadOf finds or starts a key's spread. It returns nil if there can be none.
func (c *Counters) spreadOf(k key) *spread {
	if s := c.findSpread(k); s != nil {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A command's own policy can be from before a reload.
	policy := c.policyOf(k)
	if s := c.spreads[k]; s != nil || c.pauses > 0 || len(c.spreads) >= maxSpreads || !policy.Sharded() {
		return s
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &spread{
		key: k, policy: policy, wake: make(chan struct{}, 1), stop: stop, ended: make(chan struct{}),
		seenAt: clock.Now(), wantedAt: clock.Now(),
	}
	c.spreads[k] = s
	c.workers.Go(func() {
		defer stop()
		s.err = c.tend(ctx, s)
		c.mu.Lock()
		delete(c.spreads, k)
		c.mu.Unlock()
		close(s.ended)
	})
	return s
}

// Pause makes whole the keys that this sidecar has spread, and spreads none until
// resume. After an error, or if ctx ends first, some are folded later.
func (c *Counters) Pause(ctx context.Context) (resume func(), err error) {
	c.mu.Lock()
	c.pauses++
	c.mu.Unlock()
	spreads := c.allSpreads()
	for _, s := range spreads {
		s.stop()
	}
	for _, s := range spreads {
		select {
		case <-s.ended:
			err = cmp.Or(err, s.err)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pauses--
	}), err
}

// tend keeps a key spread and folded until it is no longer used, or ctx ends.
func (c *Counters) tend(ctx context.Context, s *spread) error {
	tick := max(s.policy.FoldLag()/2, leastTick)
	joined := false
	leave := func() {
		if s.leave(nil); joined {
			c.cfg.Events.Record(foldedEvent, s.key.db, s.key.name, "")
		}
		joined = false
	}
	for ctx.Err() == nil {
		seen, wanted := s.usedWithin(idleLife)
		wake, pause := s.wake, tick
		switch {
		case wanted:
			r, err := c.step(s, tick)
			if s.report(err); err != nil {
				wake, pause = nil, max(tick, retryPause)
			}
			if r != nil && !joined {
				joined = true
				c.cfg.Events.Record(splitEvent, s.key.db, s.key.name, strconv.Itoa(len(r.tags))+" sub-keys")
			}
		case joined:
			leave()
			// Another sidecar may still be using it. If this fails, the index has it.
			if r, err := c.ledger(s.key).look(); err == nil && (r == nil || r.moved >= idleLife/2) {
				_ = c.retire(s.key)
			}
		case !seen:
			return nil
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-ctx.Done():
		}
	}
	defer leave()
	s.leave(nil)
	if err := c.retire(s.key); joined || !script.Forbidden(err) {
		return err
	}
	return nil // it was never allowed to spread the key
}

// step joins the key's epoch, opening one if need be, and folds it unless
// someone just has.
func (c *Counters) step(s *spread, tick time.Duration) (*record, error) {
	l, p := c.ledger(s.key), s.policy
	asked := clock.Now()
	r, err := l.look()
	if r != nil && (r.closed || r.opened >= epochLife || s.spent(r) || (r.quota > 0) != (p.Stock > 0)) {
		s.leave(nil)
		r, err = nil, l.close(r)
	}
	if r == nil && err == nil {
		s.leave(nil)
		shards := max(p.Split, p.Stock)
		asked = clock.Now()
		r, err = l.open(shards, p.Stock > 0, func() []string {
			_, _ = c.touch(0, s.key) // in case of a crash before join
			return place(c.cfg.Topology.Map(), s.key, shards)
		})
	}
	if err == nil {
		err = c.join(s, r, asked)
	}
	if err == nil && r.folded >= tick/2 {
		err = l.fold(r)
	}
	return r, err
}

// join starts or goes on using an epoch, which the record had at the time asked.
// The index has the key before anything is added.
func (c *Counters) join(s *spread, r *record, asked time.Duration) error {
	if r.closed || (r.quota > 0) != (s.policy.Stock > 0) {
		return unfit("held")
	}
	if s.refresh(r, asked, false) {
		return nil
	}
	_, err := c.touch(0, s.key)
	if err == nil {
		s.refresh(r, asked, true)
	}
	return err
}
