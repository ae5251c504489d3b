package persist

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
)

const (
	// idlePoll is the least time between two looks for marks, after none for idleBeat.
	idlePoll = 500 * time.Millisecond
	// clockSlack covers the rounding of times to milliseconds.
	clockSlack = 10 * time.Millisecond
)

// run bids for the lock until ctx ends. After a failure it lets go for a beat, in
// which a sidecar that can reach the database may take over.
func (s *shard) run(ctx context.Context) {
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		x, replies, err := s.beat([]string{"EXISTS", s.backlog.name("lock")})
		if pause = beatInterval; err == nil && !isYes(replies[0]) {
			err = s.hold(ctx, "", (*term).lead)
		} else if err == nil {
			if err = errNotHeld; x.marks == 0 {
				pause = idleBeat
			}
		}
		switch _, overdue := s.status(); {
		case ctx.Err() != nil:
		case !errors.Is(err, errNotHeld):
			s.failing.report(err)
		case overdue < tick: // the holder is doing well
			s.failing.report(nil)
		}
	}
}

func (t *term) lead(ctx context.Context) error {
	if !t.failing.failing.Load() {
		t.p.cfg.Events.Note(change.Event, "this sidecar writes "+t.rule.Load().Match)
	}
	t.leading.Store(true)
	defer t.leading.Store(false)
	var repairing sync.WaitGroup
	defer repairing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	repairing.Go(func() { t.keepRepaired(ctx) })
	return t.writeWhenDue(ctx)
}

// writeWhenDue looks at least once in a rule's every, and so sees each mark before it is due.
func (t *term) writeWhenDue(ctx context.Context) error {
	for pause, busyAt := time.Duration(0), time.Now(); clock.Sleep(ctx, pause); {
		if pause = min(max(t.rule.Load().Persist.Every, tick), beatInterval); time.Since(busyAt) > idleBeat {
			pause = max(pause, idlePoll)
		}
		replies, err := t.backlog.runner().Do(t.backlog.anyMark())
		if err != nil {
			return err
		}
		if isYes(replies[0]) {
			c, err := t.writeDue(ctx)
			if err != nil {
				return err
			}
			if busyAt = time.Now(); c.more {
				pause = 0
			} else if c.next >= 0 {
				pause = min(pause, max(c.next, tick))
			}
		}
		t.failing.report(nil)
	}
	return nil
}

// writeDue is one round, unless Redis has gone back in time. Then no marked key waits until
// it is due, since its record could meanwhile join what was written to later changes.
func (t *term) writeDue(ctx context.Context) (claim, error) {
	c, err := t.write(ctx, 0)
	if err == nil && t.rolledBack {
		err = t.writeMarked(ctx)
		t.rolledBack = err != nil
	}
	return c, err
}

// drain writes all that has changed by now, due or not. It tries again while the
// database is only slow, and gives up at once on one that fails.
func (s *shard) drain(ctx context.Context) {
	err := s.writeAll(ctx)
	for isSlow(err) && clock.Sleep(ctx, tick) {
		err = s.writeAll(ctx)
	}
	if err != nil {
		s.p.counts.failures.Add(1)
		s.p.cfg.Log.Warn("persist: not every changed key was written; a sidecar with the rule does the rest when it can",
			zap.String("rule", s.rule.Load().Match), zap.Error(err))
	}
}

func isSlow(err error) bool {
	return errors.Is(err, origin.ErrTimeout) || errors.Is(err, origin.ErrBusy) || errors.Is(err, origin.ErrLocked)
}

func (s *shard) writeAll(ctx context.Context) error {
	if _, err := s.flush(); err != nil {
		return err
	}
	if err := s.upgrade.ensureSeen(); err != nil {
		return err
	}
	if x, err := s.backlog.measure(); err != nil || x.marks == 0 {
		return err
	}
	for {
		err := s.hold(ctx, stopping, func(t *term, ctx context.Context) error {
			err := t.writeMarked(ctx)
			if err == nil && t.slowRow {
				return origin.ErrTimeout
			}
			return err
		})
		if !errors.Is(err, errNotHeld) || !clock.Sleep(ctx, tick) {
			return err
		}
	}
}

// writeMarked writes the marks that there are now, due or not. It first takes over those that
// the last holder had claimed, which that could still put back for any time. The rest are due
// before a moment that stays put, so it does not chase other sidecars' new marks.
func (t *term) writeMarked(ctx context.Context) error {
	takeOver := round{term: t, rule: t.rule.Load()}
	if err := takeOver.begin(ctx); err != nil {
		return err
	}
	x, err := t.backlog.measure()
	until := time.Now().Add(x.last + clockSlack)
	for c := (claim{more: true}); c.more && err == nil; {
		if err = ctx.Err(); err == nil {
			c, err = t.write(ctx, max(time.Until(until), time.Millisecond))
		}
	}
	return cmp.Or(err, t.markRetries())
}

// markRetries gives the rows that have failed their own delays again.
func (t *term) markRetries() error {
	var marks []mark
	for k, delay := range t.retries {
		marks = append(marks, mark{k, delay})
	}
	if marks == nil {
		return nil
	}
	_, err := t.backlog.add(marks)
	return err
}
