package counter

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
)

const (
	// maxSpreads bounds the keys that one sidecar looks after. Others stay whole.
	maxSpreads = 1024
	// idleLife is how long a key stays spread without being used. A stock has less, since
	// the key lacks the lots meanwhile.
	idleLife      = 2 * time.Second
	stockIdleLife = 500 * time.Millisecond
	// epochLife is when an epoch gives way to the next, which is placed anew and
	// forgets the fields that are no longer used.
	epochLife = 30 * time.Second
	// trustLife is how long an epoch is used after the record was last seen to have it.
	trustLife = 1500 * time.Millisecond
	// retryPause follows a failure to open.
	retryPause = time.Second
	leastTick  = 10 * time.Millisecond
	// foldTime is how long a reload or a stop waits for split keys to be folded.
	foldTime = 5 * time.Second
)

func (c *Counters) findSpread(k dbkey.Key) *spread {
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

// spreadOf finds or starts a key's spread. It returns nil if there is no room.
func (c *Counters) spreadOf(k dbkey.Key) *spread {
	if s := c.findSpread(k); s != nil {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.spreads[k]; s != nil || len(c.spreads) >= maxSpreads {
		return s
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &spread{key: k, wake: make(chan struct{}, 1), stop: stop, ended: make(chan struct{}), wantedAt: clock.Now()}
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

// Reload keeps keys whole in observe mode, and while the rules change: under the new
// ones, reads may no longer fold.
func (c *Counters) Reload(ctx context.Context, change feature.Change) (done func()) {
	if change != feature.ToActive {
		c.pauseInTime(ctx)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if change != feature.ToObserve {
			c.pauses--
		}
	}
}

func (c *Counters) pauseInTime(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, foldTime)
	defer cancel()
	if err := c.pause(ctx); err != nil {
		c.cfg.Log.Warn("not every split key could be folded; a sidecar does the rest when it can", zap.Error(err))
	}
}

// pause makes whole the keys that this sidecar has spread, and spreads none while pauses
// is above 0. After an error, or if ctx ends first, some are folded later.
func (c *Counters) pause(ctx context.Context) (err error) {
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
	return err
}

// tend keeps a key spread while that pays, until it is no longer used or ctx ends.
func (c *Counters) tend(ctx context.Context, s *spread) error {
	for credit := trialCredit; ctx.Err() == nil; {
		l := c.ledger(s.key)
		wake, pause := s.wake, l.tick()
		var err error
		if s.current() != nil {
			credit, err = l.keep(s, credit)
		}
		if _, pays := s.wanted(l.idleLife()); pays && err == nil && s.current() == nil && l.policy.Sharded() && !c.paused() {
			err = l.enter(s, credit)
			wake, pause = nil, listingLife
			s.report(err)
		}
		if errors.Is(err, costly) {
			s.charge(neededLead-owedLead, owedLead)
			credit = trialCredit
		}
		if err != nil && !errors.Is(err, held) {
			s.report(err)
			wake, pause = nil, max(pause, retryPause)
		}
		if used, _ := s.wanted(idleLife); !used && (s.current() == nil || err != nil) {
			l.leave(s) // after an error, the index has the epoch
			return nil
		}
		clock.SleepOrWake(ctx, pause, wake)
	}
	e, l := s.current(), c.ledger(s.key)
	if e == nil {
		return nil
	}
	defer l.leave(s)
	s.abandon(e)
	_, err := l.retire(e.layout)
	return err
}

func (l ledger) tick() time.Duration { return max(l.policy.FoldLag()/2, leastTick) }

func (l ledger) idleLife() time.Duration {
	if l.policy.Stock > 0 {
		return max(stockIdleLife, 2*l.tick())
	}
	return idleLife
}

// enter joins the key's epoch, having opened one if need be. The index then has it,
// and it may be used after listingLife.
func (l ledger) enter(s *spread, credit cost) error {
	if listing := l.listing.Load(); listing != nil && listing.isDone() && len(listing.keys) >= maxListed && !listing.keys[l.key] {
		return unfit("many")
	}
	r, err := l.open(credit)
	if err == nil {
		err = l.list(r.layout)
	}
	if err == nil {
		s.join(r)
		l.cfg.Events.Record(splitEvent, l.key.DB, l.key.Name, strconv.Itoa(len(r.tags))+" sub-keys")
	}
	return err
}

func (l ledger) leave(s *spread) {
	if s.current() != nil {
		s.join(nil)
		l.cfg.Events.Record(foldedEvent, l.key.DB, l.key.Name, "")
	}
}

// keep goes on with the epoch that has been joined, or ends it. It takes the credit as last
// seen and returns it anew, so that an epoch which is closed again and again gets no new trial.
func (l ledger) keep(s *spread, credit cost) (cost, error) {
	e, asked := s.current(), clock.Now()
	earned, used, spent := s.takeEarnings(e)
	r, err := l.report(e.epoch, earned-reportCost, used)
	if err != nil { // a full Redis refuses that, and still lets the epoch end
		if _, failure := l.retire(e.layout); failure == nil {
			l.leave(s)
		}
		return credit, err
	}
	switch {
	case r == nil || r.epoch != e.epoch:
		credit, err = credit+earned, l.remove(e.layout) // the record may have been lost
	case r.credit < 0:
		credit, err = r.credit, l.gather(l.key, costly)
	case spent || r.closed || r.opened >= epochLife || r.used >= l.idleLife() || r.stock != (l.policy.Stock > 0):
		credit, err = r.credit, l.close(r)
	default:
		if listing := l.latestListing(); !listing.mayHave(l.key) && listing.err == nil { // the index may have been lost
			err = l.list(e.layout)
		}
		if s.trust(e, asked); !r.stock && r.folded >= l.tick()*3/4 {
			s.earn(e, -foldCost(len(r.tags)))
			err = cmp.Or(err, l.fold(r))
		}
		return r.credit, err
	}
	if l.leave(s); credit < gatherCost(len(e.tags)) {
		return credit, errors.Join(err, costly)
	}
	return min(credit, trialCredit) - gatherCost(len(e.tags)), err
}
