package origin

import (
	"context"
	"database/sql"
)

var errNotSQL = refusef("it speaks HTTP, and takes no query")

// Row returns the one row that a query gives, or ErrAbsent.
func (o *Origin) Row(ctx context.Context, query string, args ...string) (row []Column, err error) {
	err = o.doSQL(ctx, func(ctx context.Context, _ func()) error {
		return o.read(ctx, func(s *session) (err error) {
			if row, err = s.rowOrAbsent(ctx, query, textArgs(args)); err == nil {
				err = s.markJSON(ctx, query, textArgs(args), row)
			}
			return err
		})
	})
	return row, err
}

// List calls each with the columns of every row of a query, as they arrive, and
// stops at its first error. The slice is borrowed. A row with a NULL is left out.
// The timeout applies to each row. A connection is held throughout, so each
// should be quick, and must not use the Origin.
func (o *Origin) List(ctx context.Context, query string, each func(id []string) error) error {
	return o.doSQL(ctx, func(ctx context.Context, progress func()) error {
		var id []string
		var begun bool
		visit := func(row []Column) error {
			progress()
			begun, id = true, id[:0]
			for _, c := range row {
				if c.Type == Null {
					return nil
				}
				id = append(id, c.Value)
			}
			if err := each(id); err != nil {
				return refusal{err}
			}
			return nil
		}
		var err error
		return o.read(ctx, func(s *session) error {
			if !begun { // each must not get a row twice
				err = s.eachRow(ctx, query, nil, visit)
			}
			if !begun && mayBeStalePlan(err) {
				err = s.eachRow(ctx, query, nil, visit)
			}
			return err
		})
	})
}

// Prepare reports whether the database accepts a query with that many
// arguments. It does not run it.
func (o *Origin) Prepare(ctx context.Context, query string, args int) error {
	return o.doSQL(ctx, func(ctx context.Context, _ func()) error {
		if o.Kind() == SQLite {
			return o.explain(ctx, query, args)
		}
		return o.read(ctx, func(s *session) error {
			n, err := s.placeholders(ctx, query)
			if err == nil && n != args {
				return refusef("the query has %d placeholders, and args has %d", n, args)
			}
			return err
		})
	})
}

// explain is Prepare for SQLite, whose driver compiles a statement only to run it, and
// ignores spare arguments. It runs what follows a semicolon too, hence the rollback.
func (o *Origin) explain(ctx context.Context, query string, args int) error {
	tx, err := o.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true}) // which only puts off taking the lock
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	with := func(n int) error {
		_, err := tx.ExecContext(ctx, "EXPLAIN "+query, bound(make([]string, n))...)
		return err
	}
	if args > 0 && with(args-1) == nil {
		return refusef("the query has fewer placeholders than the %d in args", args)
	}
	return with(args)
}

func (o *Origin) doSQL(ctx context.Context, op operation) error {
	if o.db == nil {
		return o.describe(errNotSQL)
	}
	return o.do(ctx, func(ctx context.Context, progress func()) error {
		return classify(op(ctx, progress))
	})
}

func bound(args []string) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg
	}
	return values
}
