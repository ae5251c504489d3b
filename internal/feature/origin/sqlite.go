package origin

import (
	"context"
	"slices"
	"time"
)

// keepTimeSpellings lets a row's times be bound back as SQLite holds them. Its driver
// parses the text of a column that is declared as a time, but not that of an expression.
func (s *session) keepTimeSpellings(ctx context.Context, query string, args, row []Column) error {
	isTime := func(c Column) bool {
		_, ok := c.exact.(time.Time)
		return ok
	}
	if s.o.Kind() != SQLite || !slices.ContainsFunc(row, isTime) {
		return nil
	}
	stored, err := s.row(ctx, selectFrom(SQLite, query, len(row), numbered("+c", len(row))), args)
	for i, c := range stored {
		row[i].exact = c.exact
	}
	return err
}
