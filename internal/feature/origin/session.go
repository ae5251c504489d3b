package origin

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
)

// maxStatements bounds each map of a session. Further statements are prepared at every use.
const maxStatements = 16

// session is one connection, for one operation. It returns the driver's errors as they are.
type session struct {
	o          *Origin
	conn       *sql.Conn
	parameters map[string][]uint32 // PostgreSQL's types, by query

	tx       *sql.Tx // nil outside a transaction
	prepared map[string]*sql.Stmt
}

// connect takes a connection and calls first, which must be safe to repeat: a
// connection that was idle while its server restarted only fails when it is used.
func (o *Origin) connect(ctx context.Context, first func(*session) error) (*session, error) {
	for retried := false; ; retried = true {
		conn, err := o.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		s := &session{o: o, conn: conn}
		if err = first(s); err == nil {
			return s, nil
		}
		broken := ctx.Err() == nil && !answered(classifyInTx(err)) && conn.PingContext(ctx) != nil
		if conn.Close(); !broken || retried {
			return nil, err
		}
		// The other idle connections are as old.
		o.db.SetMaxIdleConns(0)
		o.db.SetMaxIdleConns(o.cfg.MaxConns)
	}
}

// read is connect for an operation that is safe to repeat as a whole.
func (o *Origin) read(ctx context.Context, op func(*session) error) error {
	s, err := o.connect(ctx, op)
	if err == nil {
		s.conn.Close()
	}
	return err
}

// discard closes the connection, in place of giving it back to the pool.
func (s *session) discard() {
	_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // which is what it returns
}

// runner is a connection or a transaction.
type runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (s *session) runner() runner {
	if s.tx != nil {
		return s.tx
	}
	return s.conn
}

// command runs a statement that has no arguments and no result.
func (s *session) command(ctx context.Context, format string, values ...any) error {
	_, err := s.runner().ExecContext(ctx, fmt.Sprintf(format, values...))
	return err
}

// statement returns a transaction's prepared form of a query, or nil to send its text.
// PostgreSQL's driver keeps its own, unless it has been told that a pooler forbids them.
func (s *session) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	statement := s.prepared[query]
	if statement != nil || s.tx == nil || s.o.Kind() == Postgres || len(s.prepared) >= maxStatements {
		return statement, nil
	}
	statement, err := s.tx.PrepareContext(ctx, query)
	if err == nil {
		s.prepared[query] = statement
	}
	return statement, err
}

func (s *session) exec(ctx context.Context, query string, args []Column) (matched int64, err error) {
	values, err := s.bind(ctx, query, args)
	if err != nil {
		return 0, err
	}
	var result sql.Result
	statement, err := s.statement(ctx, query)
	if statement != nil {
		result, err = statement.ExecContext(ctx, values...)
	} else if err == nil {
		result, err = s.runner().ExecContext(ctx, query, values...)
	}
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *session) query(ctx context.Context, query string, args []Column) (*sql.Rows, error) {
	values, err := s.bind(ctx, query, args)
	if err != nil {
		return nil, err
	}
	if statement, err := s.statement(ctx, query); err != nil {
		return nil, err
	} else if statement != nil {
		return statement.QueryContext(ctx, values...)
	}
	return s.runner().QueryContext(ctx, query, values...)
}

// scanOne reads the first row of a query of our own, which max_size does not limit.
func (s *session) scanOne(ctx context.Context, query string, args []Column, targets ...any) error {
	rows, err := s.query(ctx, query, args)
	if err != nil {
		return err
	}
	defer rows.Close()
	if !rows.Next() {
		if err := rows.Err(); err != nil {
			return err
		}
		return ErrAbsent
	}
	if err := rows.Scan(targets...); err != nil {
		return err
	}
	return rows.Close()
}

// eachRow lends each row to each.
func (s *session) eachRow(ctx context.Context, query string, args []Column, each func([]Column) error) error {
	rows, err := s.query(ctx, query, args)
	if err != nil {
		return err
	}
	defer rows.Close()
	scanner, err := newScanner(rows, s.o.cfg.MaxSize)
	if err != nil {
		return err
	}
	var row []Column
	for rows.Next() {
		if row, err = scanner.scan(row[:0]); err != nil {
			return err
		}
		if err := each(row); err != nil {
			return err
		}
	}
	return rows.Err()
}

// row returns the one row that a query gives for just those arguments, or ErrAbsent.
func (s *session) row(ctx context.Context, query string, args []Column) (row []Column, err error) {
	err = s.eachRow(ctx, query, args, func(found []Column) error {
		if row != nil {
			return refusef("the query gives more than one row")
		}
		row = slices.Clone(found)
		return nil
	})
	if err != nil {
		return nil, err
	} else if row == nil {
		return nil, ErrAbsent
	}
	if coerced, err := s.coerced(ctx, args); err != nil {
		return nil, err
	} else if coerced > 1 { // as in "id = ? OR slug = ?", where the row may be the right one
		return nil, errCoerced
	} else if coerced == 1 {
		return nil, ErrAbsent
	}
	return row, nil
}

// rowOrAbsent is row outside a transaction, where an error ends nothing.
func (s *session) rowOrAbsent(ctx context.Context, query string, args []Column) ([]Column, error) {
	row, err := s.row(ctx, query, args)
	if !mayBeStalePlan(err) {
		return row, err
	}
	if err := s.tryArguments(ctx, query, args); err != nil {
		return nil, err
	}
	return s.row(ctx, query, args)
}

// placeholders has a server prepare a query, and counts its parameters.
func (s *session) placeholders(ctx context.Context, query string) (n int, err error) {
	if s.o.Kind() == Postgres {
		types, err := s.parameterTypes(ctx, query)
		return len(types), err
	}
	err = s.conn.Raw(func(raw any) error {
		preparer, ok := raw.(driver.ConnPrepareContext)
		if !ok {
			return fmt.Errorf("%T cannot prepare a query", raw)
		}
		statement, err := preparer.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		n = statement.NumInput()
		return statement.Close()
	})
	return n, err
}
