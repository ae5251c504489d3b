package origin

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var errCoerced = refusef("an argument is not a number, and the query uses it as one")

// coerced counts the arguments whose text MySQL's last statement cut down to a number, as it
// does to compare "7x" or "abc" with an integer. What it matched is then another id's row.
func (s *session) coerced(ctx context.Context, args []Column) (n int, err error) {
	suspect := func(c Column) bool { return c.Type != Null && c.exact == nil && !plainNumber(c.Value) }
	if s.o.Kind() != MySQL || !slices.ContainsFunc(args, suspect) {
		return 0, nil
	}
	rows, err := s.runner().QueryContext(ctx, "SHOW WARNINGS")
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for n == 0 && rows.Next() {
		const truncatedValue = 1292
		var level, message string
		var code int
		if err := rows.Scan(&level, &code, &message); err != nil {
			return 0, err
		}
		for _, c := range args {
			if code == truncatedValue && suspect(c) && quotes(message, c.Value) {
				n++
			}
		}
	}
	return n, rows.Err()
}

// quotes reports whether a warning is about text, and not about a row's own data.
// The server shortens a long value, and rewrites what is not printable ASCII.
func quotes(message, text string) bool {
	const surelyShown = 32
	for i := range len(text) {
		if i == surelyShown || text[i] < ' ' || text[i] > '~' {
			return strings.Contains(message, "'"+text[:i])
		}
	}
	return strings.Contains(message, "'"+text+"'")
}

// markJSON makes a Literal of each of MariaDB's JSON columns, which its driver reports
// as text. The server knows better: JSON_ARRAY quotes text, and does not quote JSON.
func (s *session) markJSON(ctx context.Context, query string, args, row []Column) error {
	for i, c := range row {
		if s.o.Kind() != MySQL || !c.mayBeJSON {
			continue
		}
		key := strconv.Itoa(i) + " " + query
		isJSON, known := s.o.jsonColumns.Get(key)
		if !known && json.Valid([]byte(c.Value)) {
			var answer sql.NullBool
			test := fmt.Sprintf("JSON_ARRAY(c%d) = CONCAT('[', c%[1]d, ']')", i)
			err := s.scanOne(ctx, selectFrom(MySQL, query, len(row), test), args, &answer)
			switch {
			case answer.Valid, errors.Is(classifyInTx(err), ErrRefused): // the query cannot be nested, as a CALL cannot
				isJSON = answer.Bool
				s.o.jsonColumns.Put(key, isJSON)
			case err != nil && !errors.Is(err, ErrAbsent):
				return err
			}
		}
		if isJSON {
			row[i].Type = Literal
		}
	}
	return nil
}
