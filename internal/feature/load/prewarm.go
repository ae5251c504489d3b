package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature/origin"
)

const (
	// watchMarks is how soon an empty Redis is noticed, and waitMarks how soon the end
	// of another sidecar's run is.
	watchMarks, waitMarks = time.Second, 200 * time.Millisecond
	// After a failure the wait doubles up to slowestRetry.
	slowestRetry = 30 * time.Second
)

var errObserving = errors.New("the sidecar is in observe mode")

// State is where a prewarm stands.
type State string

// The states.
const (
	Waiting State = "waiting" // for Redis, for its turn, or for another sidecar's run
	Running State = "running" // at this sidecar
	Done    State = "done"    // by any sidecar, and this one has loaded its most read keys
)

// Progress is the state of one rule's prewarm, and the figures of this sidecar's latest run.
type Progress struct {
	Match   string
	State   State
	Keys    int // most read, recently hot or listed
	Tally       // which add up to Keys at the end
	Elapsed time.Duration
	Problem string
}

// prewarm loads one rule's keys whenever Redis does not say that they have been.
type prewarm struct {
	job
	loader *Loader
	digest string
	policy *rules.Policy
	pace   *rate.Limiter
	nudge  chan struct{} // holds one
	top    atomic.Int64  // how many of the most read keys to load
	own    topState

	mu      sync.Mutex
	latest  Progress
	started time.Time
}

func newPrewarm(l *Loader, digest string, p *rules.Policy) *prewarm {
	w := &prewarm{loader: l, digest: digest, policy: p, nudge: make(chan struct{}, 1), latest: Progress{Match: p.Match, State: Waiting}}
	w.pace = rate.NewLimiter(0, 1)
	w.tune(p.Prewarm)
	return w
}

// tune takes what a reload can change without changing the digest. It allows a burst
// of a fiftieth of a second, since timers are not finer.
func (w *prewarm) tune(p *rules.Prewarm) {
	w.pace.SetLimit(rate.Limit(p.Rate))
	w.pace.SetBurst(max(p.Rate/50, 1))
	w.top.Store(int64(p.Top))
}

func (w *prewarm) progress() Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.latest
	if p.State == Running {
		p.Elapsed = time.Since(w.started)
	}
	return p
}

func (w *prewarm) update(change func(*Progress)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.latest)
}

func (w *prewarm) run(ctx context.Context) {
	retry, complained := backoff.ExponentialBackOff{InitialInterval: watchMarks, Multiplier: 2, MaxInterval: slowestRetry}, false
	for ctx.Err() == nil {
		done, err := w.step(ctx)
		wait, state := waitMarks, Waiting
		switch {
		case done:
			wait, state, complained = watchMarks, Done, false
			retry.Reset()
		case err != nil && ctx.Err() == nil && !errors.Is(err, errObserving):
			wait = watchMarks
			if w.progress().State == Running { // the origin was involved, and is spared
				wait = retry.NextBackOff()
			}
			w.update(func(p *Progress) { p.Problem = origin.Brief(err) })
			if !complained {
				w.loader.cfg.Log.Warn("a prewarm has failed, and will be tried again", zap.String("rule", w.policy.Match), zap.Error(err))
				w.note("failed: " + origin.Brief(err))
			}
			complained = true
		}
		w.update(func(p *Progress) {
			if done && p.State == Waiting {
				p.Problem = ""
			}
			p.State = state
		})
		if done {
			w.own.figures = Progress{}
			w.settled.Store(true)
		}
		clock.SleepOrWake(ctx, wait, w.nudge)
	}
}

// step does the prewarm unless it is finished or locked, and reports whether it is finished.
func (w *prewarm) step(ctx context.Context) (bool, error) {
	if w.loader.cfg.Observing() {
		return false, errObserving
	}
	m, err := w.marks(ctx)
	if err != nil {
		return false, err
	}
	if done, err := w.restoreTop(ctx, m); !done {
		return false, err
	}
	if done, err := m.finished(); done || err != nil {
		return done, err
	}
	return m.locked(ctx, m.lock, func(ctx context.Context, token string) (bool, error) {
		if done, err := m.finished(); done || err != nil { // by the holder that has just let go
			return done, err
		}
		if _, err := m.each(m.names, "SET", token); err != nil {
			return false, err
		}
		switch err := w.measure("", w.own.figures, func() error { return w.loadList(ctx, m) }); {
		case errors.Is(err, errEmptied):
			return false, nil
		case err != nil || ctx.Err() != nil:
			return false, err
		}
		return m.swap(m.names, token, finished, 0)
	})
}

// measure shows the progress of one part of a run, which goes on from the figures
// of the part before it.
func (w *prewarm) measure(part string, before Progress, work func() error) error {
	before.Match, before.State = w.policy.Match, Running
	w.update(func(p *Progress) { *p, w.started = before, time.Now().Add(-before.Elapsed) })
	defer w.update(func(p *Progress) { p.Elapsed = time.Since(w.started) })
	w.note("started" + part)
	if err := work(); err != nil {
		return err
	}
	p := w.progress()
	summary := fmt.Sprintf("%d keys%s: %d loaded, %d present, %d absent, %d failed", p.Keys, part, p.Loaded, p.Present, p.Absent, p.Failed)
	w.loader.cfg.Log.Info("prewarmed "+summary, zap.String("rule", p.Match), zap.Duration("took", p.Elapsed))
	w.note(summary)
	return nil
}

// loadList is the part of a prewarm that one sidecar does for all.
func (w *prewarm) loadList(ctx context.Context, m marks) error {
	keys, err := w.gather(ctx)
	if err != nil {
		return err
	}
	w.update(func(p *Progress) {
		if p.Keys += keys.len(); keys.cut {
			p.Problem = fmt.Sprintf("the list was cut at %d bytes", maxListBytes)
		}
	})
	var all Tally
	for batch := range keys.batches() {
		if err := w.giveWay(ctx, m); err != nil {
			return err
		}
		_, tally, err := w.loader.loadBatch(ctx, batch, w.pace, nil)
		if w.update(func(p *Progress) { p.add(tally) }); err != nil {
			return err
		}
		all.add(tally)
	}
	if all.Failed > 0 && all.Failed == all.total() {
		return errors.New("no key could be loaded; the sidecar's log says why")
	}
	return nil
}

func (w *prewarm) note(detail string) {
	w.loader.cfg.Events.Note(events.Prewarm, w.policy.Match+": "+detail)
}

// PrewarmAgain has every rule's prewarm done once more, by whichever sidecar is first.
// Each sidecar loads its most read keys.
func (l *Loader) PrewarmAgain(ctx context.Context) error {
	if l.cfg.Observing() {
		return errObserving
	}
	for _, w := range l.allPrewarms() {
		m, err := w.marks(ctx)
		if err == nil {
			_, err = m.each(slices.Concat(m.epochs, m.names), "DEL")
		}
		if err != nil {
			return err
		}
		w.update(func(p *Progress) {
			if p.State == Done {
				p.State = Waiting
			}
		})
		clock.Wake(w.nudge)
	}
	return nil
}
