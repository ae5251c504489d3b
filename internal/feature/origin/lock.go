package origin

import (
	"errors"
	"time"
)

var errNeedsStrict = errors.New("the query's rows cannot be locked, so the next attempt isolates them")

// lockRow reads a rule's row so that no change to it can be overwritten unseen.
func (tx *Tx) lockRow(query string, args []Column) (row []Column, err error) {
	o := tx.s.o
	if o.Kind() == SQLite {
		return tx.s.row(tx.ctx, query, args) // the whole file is locked
	}
	q, known := o.loadQueries.Get(query)
	if !known {
		q = parseQuery(o.Kind(), query)
		q.unlockable = q.indirect && o.Kind() == Postgres // it might refuse the clause, at the cost of an attempt
		o.loadQueries.Put(query, q)
	}
	if q.indirect || q.unlockable {
		if err := tx.beStrict(); err != nil {
			return nil, err
		}
	}
	isFirst := tx.opener == ""
	if err := tx.note(query); err != nil {
		return nil, err
	}
	text := q.body
	if !q.unlockable {
		text += tx.lockingClause()
	}
	if o.Kind() == Postgres {
		err = tx.s.tryArguments(tx.ctx, text, args)
	}
	if err == nil {
		err = tx.queueFor(func() error {
			row, err = tx.s.row(tx.ctx, text, args)
			return err
		})
	}
	if q.unlockable || !refusesClause(err) {
		tx.holds = true
		return row, err
	}

	q.unlockable = true
	o.loadQueries.Put(query, q)
	if tx.strict = false; isFirst { // the error has ended the transaction, strict or not
		tx.opener = ""
	}
	if err := tx.beStrict(); err != nil {
		return nil, err
	}
	return tx.lockRow(query, args)
}

func (tx *Tx) lockingClause() string {
	clause := "\nFOR UPDATE"
	if tx.s.o.Kind() == Postgres {
		clause = "\nFOR NO KEY UPDATE" // which lets the application insert rows that refer to this one
	}
	if tx.wait == 0 || tx.holds {
		clause += " NOWAIT"
	}
	return clause
}

// refusesClause reports whether a query may work without its locking clause. PostgreSQL
// takes none on an aggregate, an outer join or a materialized view, and the clause
// needs the right to write every table of a join.
func refusesClause(err error) bool {
	return denied(err) || isPostgres(err, "0A000", "42809") && !changedResultType(err)
}

// beStrict raises the isolation level. That takes a new transaction, so after the first
// statement it can only fail, and have the next one that opens in the same way begin strict.
func (tx *Tx) beStrict() error {
	switch {
	case tx.strict:
		return nil
	case tx.opener != "":
		tx.s.o.strictOpeners.Put(tx.opener, true)
		return marked{ErrLocked, errNeedsStrict}
	}
	tx.rollBack()
	tx.strict = true
	return tx.begin()
}

// note is told of each statement before it runs.
func (tx *Tx) note(query string) (err error) {
	if tx.opener != "" {
		return nil
	}
	if strict, _ := tx.s.o.strictOpeners.Get(query); strict {
		err = tx.beStrict()
	}
	tx.opener = query
	return err
}

// queueFor runs a statement, which waits for locks as far as the transaction may.
//
// MariaDB counts that wait in whole seconds, and has a finer limit only for all of a statement.
// So the statement runs without waiting, and once more under that limit if it met a lock: a slow
// one is not taken for a locked one. It does not queue while it holds rows, since InnoDB
// would end a deadlock at once, and perhaps by rolling the application back.
func (tx *Tx) queueFor(run func() error) error {
	if !tx.mysql.isMariaDB || tx.wait == 0 || tx.holds {
		return run()
	}
	// A procedure that fails keeps what it has done so far.
	if err := tx.s.command(tx.ctx, "SAVEPOINT heatsink"); err != nil {
		return err
	}
	began := time.Now()
	err := run()
	// Under innodb_rollback_on_timeout the savepoint has gone, with the transaction.
	if !isMySQL(err, mysqlLockTimeout) || tx.s.command(tx.ctx, "ROLLBACK TO heatsink") != nil {
		return err
	}
	return tx.inQueue(tx.wait+time.Since(began), run)
}

// inQueue lets MariaDB wait for locks during run, and takes a statement that outlasts limit for locked.
func (tx *Tx) inQueue(limit time.Duration, run func() error) (err error) {
	if !tx.mysql.isMariaDB {
		return run()
	}
	if err := tx.s.command(tx.ctx, "%s", mariaDBLimits(seconds(limit), seconds(limit), limit.Seconds())); err != nil {
		return err
	}
	tx.watch()
	if err = run(); isMySQL(err, mariaDBTimedOut) {
		return marked{ErrLocked, err}
	} else if err != nil && !errors.Is(err, ErrAbsent) {
		return err
	}
	if err := tx.s.command(tx.ctx, "%s", tx.mariaDBNoWait()); err != nil {
		return err
	}
	return err
}
