package origin

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// minIdleLimit is the least time that a transaction may spend between two statements.
// Past its limit it is rolled back, so that the application gets its rows.
const minIdleLimit = 5 * time.Second

var errStalled = errors.New("the transaction was idle for too long, and was rolled back")

// Tx is a transaction, for the goroutine that Transact gave it to. Any error but
// ErrAbsent ends it: later calls return that error again, and nothing is committed.
type Tx struct {
	s    *session
	ctx  context.Context // ends with ErrTimeout or errStalled as its cause, or with the caller's
	wait time.Duration

	watchdog *time.Timer
	idle     atomic.Bool // no statement is running

	mysql   mysqlSession
	restore string // puts the connection's settings back, for the loads that share the pool

	strict bool   // the isolation level guards what is read, since a locking clause cannot
	opener string // the first statement that ran
	holds  bool   // it may have locked rows of the application's
	failed error
}

// Transact runs work in one transaction, and commits if it returns nil. work's own
// error is returned as it is, and says nothing to the breaker. The timeout applies
// to each statement.
//
// wait is the longest wait for a lock, which the server enforces. With 0 the
// transaction joins no queue, so it cannot be part of a deadlock; but see Waits. SQLite has
// one lock for the file, so its ErrLocked comes before work is called, or from the commit.
func (o *Origin) Transact(ctx context.Context, wait time.Duration, work func(*Tx) error) error {
	if o.db == nil {
		return o.describe(errNotSQL)
	}
	var own error
	err := o.admit(ctx, func() error {
		var failure error
		own, failure = o.transact(ctx, wait, work)
		return failure
	})
	if own != nil {
		return own
	}
	return err
}

// transact needs a turn. It returns work's error apart from the database's.
func (o *Origin) transact(parent context.Context, wait time.Duration, work func(*Tx) error) (own, failure error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	tx := &Tx{ctx: ctx, wait: min(wait, max(o.cfg.Timeout, time.Second))}
	tx.watchdog = time.AfterFunc(o.cfg.Timeout+tx.wait, func() {
		if tx.idle.Load() {
			cancel(errStalled)
		}
		cancel(ErrTimeout)
	})
	defer tx.watchdog.Stop()

	if _, err := o.connect(ctx, tx.open); err != nil {
		return nil, tx.explain(err)
	}
	defer tx.close()
	tx.rest()
	if own = work(tx); own != nil {
		return own, tx.failed
	}
	return nil, tx.commit()
}

func (tx *Tx) commit() error {
	sent := false
	err := tx.step(func() error {
		sent = true
		return tx.s.tx.Commit()
	})
	if d, ok := errors.AsType[described](err); ok && sent && !answered(err) {
		return marked{ErrUncertain, d.cause}
	}
	return err
}

// Row is Origin.Row, and keeps others from changing the row before the commit. Where the query
// does not allow a lock, such a change fails the transaction with ErrLocked instead.
func (tx *Tx) Row(query string, args ...string) (row []Column, err error) {
	err = tx.step(func() error {
		values := textArgs(args)
		if row, err = tx.lockRow(query, values); err != nil {
			return err
		}
		if err := tx.s.keepTimeSpellings(tx.ctx, query, values, row); err != nil {
			return err
		}
		return tx.s.markJSON(tx.ctx, query, values, row)
	})
	if err != nil {
		return nil, err
	}
	return row, nil
}

// Exec runs a statement, and returns how many rows it matched.
func (tx *Tx) Exec(query string, args ...Column) (matched int64, err error) {
	err = tx.step(func() error {
		matched, err = tx.write(query, args...)
		if tx.holds = true; err != nil || matched == 0 {
			return err
		}
		coerced, err := tx.s.coerced(tx.ctx, args)
		if coerced > 0 {
			return errCoerced
		}
		return err
	})
	return matched, err
}

// Waits reports whether, even with a wait of 0, Exec may wait for a row that Row has
// not locked. MySQL, unlike MariaDB, cannot be told to wait for less than a second.
func (tx *Tx) Waits() bool { return tx.s.o.Kind() == MySQL && !tx.mysql.isMariaDB }

func (tx *Tx) write(query string, args ...Column) (matched int64, err error) {
	if err := tx.note(query); err != nil {
		return 0, err
	}
	err = tx.queueFor(func() error {
		matched, err = tx.s.exec(tx.ctx, query, args)
		return err
	})
	return matched, err
}

// step calls run under the timeout, unless the transaction has ended.
func (tx *Tx) step(run func() error) error {
	if tx.failed != nil {
		return tx.failed
	}
	tx.watch()
	defer tx.rest()
	err := tx.ctx.Err()
	if err == nil {
		err = run()
	}
	if err == nil || errors.Is(err, ErrAbsent) {
		return err
	}
	// A deadlock makes MySQL roll back, and it would commit each later statement by itself.
	tx.failed = tx.s.o.describe(tx.explain(err))
	return tx.failed
}

func (tx *Tx) watch() {
	limit := tx.s.o.cfg.Timeout + tx.wait
	if tx.Waits() {
		limit += time.Second
	}
	tx.watchdog.Reset(limit)
	tx.idle.Store(false)
}

func (tx *Tx) rest() {
	tx.watchdog.Reset(tx.idleLimit())
	tx.idle.Store(true)
}

func (tx *Tx) idleLimit() time.Duration { return max(minIdleLimit, tx.s.o.cfg.Timeout) }

// explain classifies the error of a statement.
func (tx *Tx) explain(err error) error {
	switch cause := context.Cause(tx.ctx); {
	case errors.Is(cause, ErrTimeout), errors.Is(cause, errStalled):
		return cause
	case cause != nil:
		return context.Canceled // the caller gave up, which says nothing of the origin
	case isMySQL(err, mariaDBTimedOut) && !errors.Is(err, ErrLocked):
		return ErrTimeout
	}
	return classifyInTx(err)
}
