package origin

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Arg returns a Column that binds as text, which the database reads as the type that
// it needs there. The zero Column binds as NULL, and one from Tx.Row as the value that was read.
func Arg(text string) Column {
	if !utf8.ValidString(text) {
		return Column{Value: text, Type: Binary}
	}
	return Column{Value: text, Type: Text}
}

// ID is Arg for a part of a key, and binds as Row's arguments do. On SQLite its digits
// stay text, which an expression such as lower(code) would not equal otherwise.
func ID(text string) Column {
	c := Arg(text)
	c.isID = true
	return c
}

// Int returns a Column that binds as an integer. It is for amounts: MariaDB adds
// text as a float, which is inexact past 2⁵³. It is not for ids: there a
// text column is compared with an integer as a number, and without its index.
func Int(n int64) Column { return Column{Value: strconv.FormatInt(n, 10), Type: Literal, exact: n} }

func textArgs(texts []string) []Column {
	args := make([]Column, len(texts))
	for i, text := range texts {
		args[i] = ID(text)
	}
	return args
}

// bind returns what to give the driver for args.
func (s *session) bind(ctx context.Context, query string, args []Column) ([]any, error) {
	values := make([]any, len(args))
	for i, c := range args {
		var err error
		switch kind := s.o.Kind(); {
		case c.Type == Null:
		case kind == Postgres:
			values[i], err = s.postgresText(ctx, query, i, c)
		case kind == SQLite:
			values[i] = sqliteValue(c)
		default:
			values[i] = mysqlValue(c)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func mysqlValue(c Column) any {
	switch c.exact.(type) {
	case nil, blob: // the driver sends text and bytes alike
		return c.Value
	}
	return c.exact
}

func sqliteValue(c Column) any {
	switch v := c.exact.(type) {
	case nil:
		if !isText(c.Value) {
			return []byte(c.Value)
		} else if c.isID {
			return c.Value
		}
		return sqliteGuess(c.Value)
	case blob:
		return append([]byte{}, v...) // nil would be NULL
	case time.Time: // the driver would write it in Go's own format
		return c.Value
	}
	return c.exact
}

// sqliteGuess picks a type for text, since SQLite converts only next to a column:
// to max() or in a CASE, any text is above any number. A number is bound as one only
// if a text column would get the same spelling back.
func sqliteGuess(text string) any {
	if !plainNumber(text) {
		return text
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) == text {
		return n
	}
	if f, _ := strconv.ParseFloat(text, 64); strings.Contains(text, ".") && strconv.FormatFloat(f, 'g', 15, 64) == text {
		return f
	}
	return text
}

// isText reports whether a database takes these bytes as text.
func isText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// plainNumber reports whether text is digits, with perhaps a minus and a fraction.
func plainNumber(text string) bool {
	digits := func(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
	whole, fraction, hasPoint := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	return digits(whole) && (!hasPoint || digits(fraction))
}
