package origin

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Column is one value of a row, as text.
type Column struct {
	Name  string
	Value string // "" for Null
	Type  Type

	// exact is the driver's value, to bind in place of Value. It is comparable.
	exact driver.Value
	// isID keeps SQLite from being given a number.
	isID bool
	// mayBeJSON marks a text column of MariaDB, whose driver reports JSON as such.
	mayBeJSON bool
}

// blob is bytes in a form that leaves a Column comparable.
type blob string

// Type says how a column is written in JSON.
type Type int

// The types of Column.
const (
	Null    Type = iota
	Text         // a string
	Literal      // as it is: a number, true, false or a JSON document
	Binary       // bytes that are not valid UTF-8, which a JSON string cannot hold
)

// scanner reads the rows of one result.
type scanner struct {
	rows    *sql.Rows
	types   []*sql.ColumnType
	values  []any
	targets []any
	maxSize int
}

func newScanner(rows *sql.Rows, maxSize int) (*scanner, error) {
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	s := &scanner{rows: rows, types: types, values: make([]any, len(types)), maxSize: maxSize}
	for i := range s.values {
		s.targets = append(s.targets, &s.values[i])
	}
	return s, nil
}

// scan appends the current row to row.
func (s *scanner) scan(row []Column) ([]Column, error) {
	if err := s.rows.Scan(s.targets...); err != nil {
		return nil, err
	}
	size := 0
	for i, value := range s.values {
		typeName := s.types[i].DatabaseTypeName()
		c := Column{Name: s.types[i].Name(), exact: value}
		c.Value, c.Type = render(value, typeName)
		if _, ok := value.([]byte); ok {
			c.exact, c.mayBeJSON = blob(c.Value), c.Type == Text && strings.HasSuffix(typeName, "TEXT")
		}
		if size += len(c.Value); size > s.maxSize {
			return nil, refusef("the row is larger than max_size, %d bytes", s.maxSize)
		}
		row = append(row, c)
	}
	return row, nil
}

func render(value any, typeName string) (string, Type) {
	var text string
	switch v := value.(type) {
	case nil:
		return "", Null
	case int64, uint64, bool:
		return fmt.Sprint(v), Literal
	case float32:
		return renderFloat(float64(v), 32)
	case float64:
		return renderFloat(v, 64)
	case time.Time:
		if typeName == "DATE" {
			return v.Format(time.DateOnly), Text
		}
		return v.UTC().Format(time.RFC3339Nano), Text
	case []byte:
		text = string(v)
	default:
		text = fmt.Sprint(v)
	}
	if !utf8.ValidString(text) {
		return text, Binary
	}
	switch strings.TrimPrefix(typeName, "UNSIGNED ") {
	case "JSON", "JSONB", "DECIMAL", "NUMERIC", "BIGINT":
		return text, Literal
	}
	return text, Text
}

func renderFloat(v float64, bits int) (string, Type) {
	text := strconv.FormatFloat(v, 'f', -1, bits)
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return text, Text
	}
	return text, Literal
}
