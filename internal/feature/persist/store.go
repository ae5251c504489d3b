package persist

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"heatsink/internal/feature/origin"
)

// A transaction that waits for one row while it holds others can deadlock with the
// application's. So rows are written without waiting, and only a row alone may wait.
const (
	// lockWait is how long it does.
	lockWait = 100 * time.Millisecond
	// holdTime is how long a transaction takes on more rows, and so keeps the application from its first.
	holdTime = 100 * time.Millisecond
	// confirmTime is how long it waits for Redis before it commits.
	confirmTime = time.Second
)

var errUnconfirmed = errors.New("the lock could not be confirmed in time")

// storeAll writes rows. Of those that are locked, one is waited for: a row that the
// application keeps updating might otherwise never be found free.
func (r *round) storeAll(ctx context.Context, rows []*row) error {
	rows, err := r.prepareRows(ctx, rows)
	if err == nil {
		err = r.store(ctx, rows, 0)
	}
	if locked := r.locked; err == nil && len(locked) > 0 {
		i := rand.N(len(locked))
		r.locked = slices.Delete(slices.Clone(locked), i, i+1)
		err = r.store(ctx, locked[i:i+1], lockWait)
	}
	for _, w := range r.locked {
		r.slowRow = true
		r.retry(w.Key, lockedDelays, "its row stays locked", nil)
	}
	return err
}

// store writes rows in one transaction or, if some are bad or they take long, in several.
func (r *round) store(ctx context.Context, rows []*row, wait time.Duration) error {
	for len(rows) > 0 {
		n, blamed, err := r.commit(ctx, rows, wait)
		if err == nil {
			rows = rows[n:]
			continue
		}
		if !errors.Is(err, origin.ErrRefused) && (!blamed || !isSlow(err)) {
			return err
		}
		if errors.Is(err, origin.ErrRefused) && !r.prepared {
			if err := r.prepare(ctx); err != nil {
				return err // no row is to blame
			}
			continue // the table may have been mended in between
		}
		good, rest := rows[:n/2], rows[n/2:] // a refused COMMIT names no row
		if blamed || n == 1 {
			r.putOff(rows[n-1], err)
			good, rest = rows[:n-1], rows[n:]
		} else if n == 0 {
			return err
		}
		if err := r.store(ctx, good, wait); err != nil {
			return err
		}
		rows = rest
	}
	return nil
}

func (r *round) prepare(ctx context.Context) error {
	err := r.origin.Prepare(ctx, r.rule.Persist.Query, len(r.rule.Persist.Args))
	if err == nil && r.readsBack {
		err = r.origin.Prepare(ctx, r.rule.Load.Query, len(r.rule.Load.Args))
	}
	r.prepared = err == nil
	return err
}

func (r *round) putOff(w *row, why error) {
	switch {
	case errors.Is(why, origin.ErrLocked):
		r.locked = append(r.locked, w)
	case isSlow(why):
		r.slowRow = true
		r.retry(w.Key, refusedDelays, "the database is slow", why)
	default:
		if r.readsBack && !w.Absolute { // an edit may be why, and clients must see it
			w.lacking = w.unwritten()
		}
		r.retry(w.Key, refusedDelays, "the database refused its row", why)
	}
}

// commit writes the first n of rows in one transaction. If it is blamed, the last of them failed.
func (r *round) commit(ctx context.Context, rows []*row, wait time.Duration) (n int, blamed bool, err error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	if r.origin.Kind() == origin.SQLite {
		wait = r.origin.Timeout() // for its one lock, and so with none held
	}
	var committed func()
	err = r.origin.Transact(ctx, wait, func(tx *origin.Tx) (err error) {
		for began := time.Now(); n < len(rows) && (n == 0 || time.Since(began) < r.p.holdTime && (r.readsBack || !tx.Waits())); {
			n++
			if err := r.writeRow(tx, rows[n-1]); err != nil {
				blamed = true
				return err
			}
		}
		if committed, err = r.ledger.advance(tx, rows[:n], r.claim.clock); err != nil {
			return err
		}
		return r.confirm()
	})
	if err == nil {
		committed()
		r.count(rows[:n])
		return n, false, nil
	}
	outcome := failed
	if errors.Is(err, origin.ErrUncertain) {
		outcome = unknown
	}
	for _, w := range rows[:n] {
		w.outcome = outcome
	}
	if errors.Is(err, origin.ErrOvertaken) {
		err = errNotHeld // the next term reads the ledger again
	}
	return n, blamed, err
}

// confirm asks Redis for the lock between the last UPDATE and the COMMIT, where no ledger
// keeps a stalled holder, A, from undoing the work of its successor, B:
//
//  1. A takes 5, and stalls until its lock has gone to B.
//  2. B takes 9, writes it, and ends the mark.
//  3. A writes 5, finds that it has lost the lock, and rolls back.
//
// If A stalls after it has asked, it holds the rows' locks, and B's UPDATE comes last.
func (r *round) confirm() error {
	if r.ledger.kept && r.oldLock == nil {
		return nil
	}
	answer := make(chan error, 1)
	r.p.workers.Go(func() { answer <- errors.Join(r.renew(), r.upgrade.confirm(r.oldLock)) })
	select {
	case err := <-answer:
		return err
	case <-time.After(confirmTime):
		return errUnconfirmed
	}
}

func (r *round) count(rows []*row) {
	r.p.counts.transactions.Add(1)
	for _, w := range rows {
		switch w.outcome {
		case written, unseen:
			r.p.counts.written.Add(1)
		case unmatched:
			r.p.counts.unmatched.Add(1)
			r.complain(w.Key, "no row was found for it", nil)
		case unfit:
			r.p.counts.unfit.Add(1)
			r.complain(w.Key, w.why, nil)
		}
	}
}
