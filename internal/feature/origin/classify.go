package origin

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// marked is a database's error, with the one of this package that it amounts to.
type marked struct{ kind, cause error }

func (m marked) Error() string   { return m.kind.Error() + ": " + m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.kind, m.cause} }

// answered reports whether a classified error comes from an origin that works.
func answered(err error) bool {
	return slices.ContainsFunc([]error{ErrAbsent, ErrRefused, ErrLocked, ErrUnwritable, ErrNoLedger, ErrOvertaken},
		func(kind error) bool { return errors.Is(err, kind) })
}

// classify marks the errors that a database gives while it works as it should.
func classify(err error) error {
	if err == nil || answered(err) {
		return err
	}
	var refused bool
	if _, ok := errors.AsType[*mysql.MySQLError](err); ok {
		refused = !isMySQL(err,
			1040, 1044, 1045, 1049, 1203, 1226, // too many connections, a refused login or database
			1053, 1317, 1927, 4031, // a shutdown, a killed or idle connection
			1180, mariaDBTimedOut) // a commit that broke half way
	} else if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		// A broken link, an unknown outcome, a lack of resources, a shutdown and a broken system.
		refused = e.SeverityUnlocalized == "ERROR" && !isPostgres(err, "08", "40003", "53", "57", "58")
	} else if _, ok := errors.AsType[*sqlite.Error](err); ok {
		refused = isSQLite(err, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_TOOBIG)
	} else {
		// The drivers have no type for a wrong number of arguments.
		text := err.Error()
		refused = strings.Contains(text, "expected") && strings.Contains(text, "arguments") ||
			strings.HasPrefix(text, "missing argument") || strings.HasPrefix(text, "missing named argument") ||
			strings.HasPrefix(text, "mismatched param")
	}
	// PostgreSQL calls that a protocol violation when the driver has not counted them.
	if e, ok := errors.AsType[*pgconn.PgError](err); refused || ok && e.Routine == "exec_bind_message" {
		return refusal{err}
	}
	return err
}

// classifyInTx is classify for a transaction, where locks and rights have a meaning
// of their own. To a load, a locked SQLite file is an outage.
func classifyInTx(err error) error {
	switch {
	case err == nil, answered(err):
		return err
	case isMySQL(err, mysqlLockTimeout, 1213, 3572, 1020), // a deadlock, NOWAIT, a changed row
		isPostgres(err, "55P03", "40P01", "40001"),
		isSQLite(err, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED),
		changedResultType(err): // an ALTER came between, and the next attempt works
		return marked{ErrLocked, err}
	case denied(err),
		isMySQL(err, 1290, 1792, 1836, 1036, 1021, 1114), // read-only four times, full twice
		isPostgres(err, "25006", "53100"),
		isSQLite(err, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL):
		return marked{ErrUnwritable, err}
	}
	return classify(err)
}

const (
	mysqlNoTable     = 1146
	mysqlLockTimeout = 1205
	mariaDBTimedOut  = 1969 // max_statement_time
)

// denied reports whether the user lacks a right. PostgreSQL has the same code for
// a row that a security policy rejects, which is that row's fault.
func denied(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code == "42501" && e.Routine != "ExecWithCheckOptions"
	}
	return isMySQL(err, 1142, 1143, 1227, 1370)
}

// changedResultType reports whether PostgreSQL dropped a prepared statement after an ALTER.
func changedResultType(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == "0A000" && e.Routine == "RevalidateCachedQuery"
}

// mayBeStalePlan reports whether an error can come from a statement that PostgreSQL
// prepared before an ALTER, which keeps the types of its results and its parameters.
// The driver prepares it anew after any error.
func mayBeStalePlan(err error) bool { return changedResultType(err) || isPostgres(err, "22", "42883") }

func isMySQL(err error, numbers ...uint16) bool {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, e.Number)
}

// isPostgres takes whole codes and their classes.
func isPostgres(err error, codes ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
}

func isSQLite(err error, codes ...int) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains(codes, e.Code()&0xff)
}
