package origin

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// mysqlSession is what a transaction has found out about its MySQL connection.
type mysqlSession struct {
	isMariaDB      bool
	logsStatements bool // InnoDB then refuses writes under READ COMMITTED
}

// open begins the transaction on s, with its limits set on the server.
func (tx *Tx) open(s *session) error {
	tx.s = s
	var err error
	if s.o.Kind() == MySQL {
		err = tx.limitMySQL()
	}
	if err == nil {
		err = tx.begin()
	}
	if err != nil {
		tx.reset(classifyInTx(err))
	}
	return err
}

func (tx *Tx) begin() (err error) {
	s := tx.s
	s.tx, s.prepared = nil, map[string]*sql.Stmt{}
	switch s.o.Kind() {
	case SQLite:
		const setWait = "PRAGMA busy_timeout = %d"
		tx.restore = fmt.Sprintf(setWait, s.o.cfg.Timeout.Milliseconds())
		if err = s.command(tx.ctx, setWait, tx.wait.Milliseconds()); err != nil {
			return err
		}
		if s.tx, err = s.conn.BeginTx(tx.ctx, nil); err != nil {
			return err
		}
		// A commit has to outwait the readers. It gives up before the timeout, so its outcome is known.
		return s.command(tx.ctx, setWait, s.o.cfg.Timeout.Milliseconds()/2)
	case Postgres:
		if s.tx, err = s.conn.BeginTx(tx.ctx, &sql.TxOptions{Isolation: tx.isolation()}); err != nil {
			return err
		}
		// A lock_timeout of 0 would be none.
		return s.command(tx.ctx, "SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = %d",
			max(tx.wait.Milliseconds(), 1), tx.idleLimit().Milliseconds())
	default:
		s.tx, err = s.conn.BeginTx(tx.ctx, &sql.TxOptions{Isolation: tx.isolation()})
		return err
	}
}

func (tx *Tx) isolation() sql.IsolationLevel {
	switch {
	case tx.strict && tx.s.o.Kind() == Postgres:
		return sql.LevelRepeatableRead // a write fails if its row has changed since it was read
	case tx.strict:
		return sql.LevelSerializable // InnoDB locks all that is read
	case tx.mysql.logsStatements:
		return sql.LevelRepeatableRead
	}
	return sql.LevelReadCommitted // no gaps are locked, so the application's inserts go on
}

// limitMySQL sets the limits on the session, since MySQL has none for a transaction.
func (tx *Tx) limitMySQL() error {
	var version string
	var rowWait, tableWait, idle int64
	// The comment is read only by MariaDB, and leaves MySQL with the zeros.
	var statementTime float64
	var idleInTx int64
	err := tx.s.scanOne(tx.ctx, "SELECT VERSION(), @@log_bin AND @@binlog_format = 'STATEMENT', @@innodb_lock_wait_timeout, @@lock_wait_timeout, "+
		"@@wait_timeout, 0 /*M! + @@max_statement_time */, 0 /*M! + @@idle_transaction_timeout */", nil,
		&version, &tx.mysql.logsStatements, &rowWait, &tableWait, &idle, &statementTime, &idleInTx)
	if err != nil {
		return err
	}
	if tx.mysql.isMariaDB = strings.Contains(version, "MariaDB"); tx.mysql.isMariaDB {
		const limits = "%s, idle_transaction_timeout = %d"
		tx.restore = fmt.Sprintf(limits, mariaDBLimits(rowWait, tableWait, statementTime), idleInTx)
		return tx.s.command(tx.ctx, limits, tx.mariaDBNoWait(), seconds(tx.idleLimit()))
	}
	const limits = "SET innodb_lock_wait_timeout = %d, lock_wait_timeout = %d, wait_timeout = %d"
	tx.restore = fmt.Sprintf(limits, rowWait, tableWait, idle)
	wait := max(seconds(tx.wait), 1)
	return tx.s.command(tx.ctx, limits, wait, wait, seconds(tx.idleLimit()))
}

func mariaDBLimits(rowWait, tableWait int64, statementTime float64) string {
	return fmt.Sprintf("SET innodb_lock_wait_timeout = %d, lock_wait_timeout = %d, max_statement_time = %f", rowWait, tableWait, statementTime)
}

// mariaDBNoWait also ends a slow statement, which would run on after we hang up.
func (tx *Tx) mariaDBNoWait() string {
	return mariaDBLimits(0, 0, (tx.s.o.cfg.Timeout + tx.wait).Seconds())
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// close rolls back what was not committed, and gives up the connection.
func (tx *Tx) close() {
	tx.watch()
	tx.reset(tx.failed)
	tx.s.conn.Close()
	tx.failed = sql.ErrTxDone
}

// reset leaves the connection as a load expects it, or else closed.
func (tx *Tx) reset(failure error) {
	tx.rollBack()
	// Where this one may not write, a new one may reach the new primary, or have the new rights.
	if errors.Is(failure, ErrUnwritable) || tx.restore != "" && tx.s.command(tx.ctx, "%s", tx.restore) != nil {
		tx.s.discard()
	}
	tx.restore = ""
}

func (tx *Tx) rollBack() {
	if tx.s.tx == nil {
		return
	}
	if err := tx.s.tx.Rollback(); err != nil && !errors.Is(err, sql.ErrTxDone) {
		tx.s.discard()
	}
	tx.s.tx = nil
}
