package load

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"heatsink/internal/clock"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
)

// This file is the part of a prewarm that every sidecar does for itself, since only
// it knows what its clients read. Sidecars take turns, so that the rule's rate holds
// for all of them together, and a key that they share is loaded once.

var errEmptied = errors.New("a primary has come back empty")

// topState belongs to the goroutine that runs the prewarm.
type topState struct {
	restored string             // the epoch in which the most read keys were last loaded
	failed   map[dbkey.Key]bool // those that have failed since; no more than the list has
	figures  Progress           // of that load, until the prewarm is done
}

// restoreTop loads this sidecar's most read keys, unless it has since Redis was last
// emptied, and reports whether that is done.
func (w *prewarm) restoreTop(ctx context.Context, m marks) (bool, error) {
	top := int(w.top.Load())
	if top == 0 {
		return true, nil
	}
	epoch, err := m.epoch()
	if err != nil || epoch == w.own.restored {
		return err == nil, err
	}
	done := true
	if keys := w.mostRead(); len(keys) > 0 {
		done, err = m.locked(ctx, m.topLock, func(ctx context.Context, _ string) (bool, error) {
			err := w.measure(", most read", Progress{}, func() error { return w.loadTop(ctx, keys, top) })
			return err == nil, err
		})
		if done {
			w.update(func(p *Progress) { w.own.figures = *p })
		}
	}
	if done {
		w.own.restored, w.own.failed = epoch, nil
	}
	return done, err
}

// giveWay waits while any sidecar loads its most read keys, since those come before a
// list. It gives errEmptied if this one has to load its own again.
func (w *prewarm) giveWay(ctx context.Context, m marks) error {
	for w.top.Load() > 0 {
		if epoch, err := m.epoch(); err != nil {
			return err
		} else if epoch != w.own.restored {
			return errEmptied
		}
		if held, err := m.held(m.topLock); !held {
			return err
		}
		if !clock.Sleep(ctx, waitMarks) {
			break
		}
	}
	return ctx.Err()
}

func (w *prewarm) mostRead() []dbkey.Key {
	set := w.loader.cfg.Rules()
	return slices.DeleteFunc(w.loader.cfg.Top(w.policy), func(k dbkey.Key) bool { return !w.wants(set, k) })
}

// loadTop goes down keys until Redis has top of them. Clients choose these keys, so
// one that keeps failing must not hold up the rest. It gets one more try at the end.
func (w *prewarm) loadTop(ctx context.Context, keys []dbkey.Key, top int) error {
	failed := make(map[dbkey.Key]bool)
	keys = slices.DeleteFunc(keys, func(k dbkey.Key) bool {
		if w.own.failed[k] {
			failed[k] = true
		}
		return failed[k]
	})
	w.own.failed = failed

	for len(keys) > 0 {
		p := w.progress()
		n := min(top-p.Loaded-p.Present-len(failed), len(keys))
		if n <= 0 {
			break
		}
		w.update(func(p *Progress) { p.Keys = p.total() + len(failed) + n })
		for batch := range batchesByDB(keys[:n]) {
			if err := w.loadOrSetAside(ctx, batch); err != nil {
				return err
			}
		}
		keys = keys[n:]
	}
	return w.retryFailed(ctx)
}

func (w *prewarm) loadOrSetAside(ctx context.Context, batch []dbkey.Key) error {
	found, tally, err := w.loader.loadBatch(ctx, batch, w.pace, func(k dbkey.Key, err error) bool {
		if ctx.Err() != nil || errors.Is(err, origin.ErrOpen) || errors.Is(err, origin.ErrBusy) {
			return false
		}
		w.own.failed[k] = true
		return true
	})
	w.update(func(p *Progress) { p.add(tally) })
	if found == nil && batch[0].DB != w.policy.DB { // Redis may have no such database
		for _, k := range batch {
			w.own.failed[k] = true
		}
		return nil
	}
	return err
}

// retryFailed gives up on the keys that fail again, unless it seems that all would.
func (w *prewarm) retryFailed(ctx context.Context) error {
	keys := slices.Collect(maps.Keys(w.own.failed))
	w.update(func(p *Progress) { p.Keys = p.total() + len(keys) })
	for batch := range batchesByDB(keys) {
		_, tally, err := w.loader.loadBatch(ctx, batch, w.pace, func(k dbkey.Key, err error) bool {
			w.loader.complain(k, err)
			return !errors.Is(err, origin.ErrOpen)
		})
		tally.Failed += len(batch) - tally.total()
		w.update(func(p *Progress) { p.add(tally) })
		if p := w.progress(); ctx.Err() != nil || errors.Is(err, errObserving) || errors.Is(err, origin.ErrOpen) && p.Failed == p.total() {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}
