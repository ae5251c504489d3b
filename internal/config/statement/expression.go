package statement

import "slices"

// value is what an expression is made from.
type value struct {
	args    []int
	columns bool  // any column, or a subquery
	old     bool  // the column that is being set
	added   []int // the arguments that a sum within it joins to old
}

func (v *value) include(other value) {
	v.args, v.added = union(v.args, other.args), union(v.added, other.added)
	v.columns, v.old = v.columns || other.columns, v.old || other.old
}

func union(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (v value) change(table, column string) Change {
	c := Change{Table: table, Column: column, Added: v.added}
	if !v.columns {
		c.Copied = v.args
	}
	return c
}

// scope is the assignment that an expression is in.
type scope struct {
	target
	qualifier, column string // before the =
	alone             bool   // the statement sets no other column
}

// expression reads a function's arguments and the branches of a CASE too: any of them
// may be the result.
func (s scope) expression(ts tokens) (v value) {
	if ts.has("select") {
		return value{columns: true}
	}
	for _, part := range ts.split(",", "when", "then", "else") {
		sum := s.sum(part.before("as")) // CAST(x AS type)
		if part.has("=", "<", ">", "is", "in", "like", "between") {
			sum = value{columns: sum.columns} // a condition only chooses
		}
		v.include(sum)
	}
	return v
}

func (s scope) sum(ts tokens) (v value) {
	var others []int // the arguments of terms without the old value
	difference, at := false, 0
	for _, term := range ts.split("+", "-") {
		t := s.term(term)
		if v.include(t); !t.old {
			others = append(others, t.args...)
		}
		difference = difference || t.columns && ts.at(at-1).is("-")
		at += len(term) + 1
	}
	switch {
	case difference: // as in total + ? - today, which works out the change itself
		v.args = nil
	case v.old:
		v.added = union(v.added, others)
	}
	return v
}

func (s scope) term(ts tokens) (v value) {
	for i, t := range ts {
		before, next := ts.at(i-1), ts.at(i+1)
		switch {
		case t.kind == placeholder:
			v.include(value{args: []int{t.arg}})
		case t.kind == group && before.is("values", "value"):
			v.include(s.insertedInto(t.inside.at(0).text))
		case t.kind == group:
			v.include(s.expression(t.inside))
		case !t.isName(), next.is("."), next.kind == group, before.is("::"), t.is("null"):
		case !before.is(".") || ts.at(i-2).text == s.qualifier || s.names.names(ts.at(i-2).text):
			v.include(value{columns: true, old: t.text == s.column})
		case s.upsert: // EXCLUDED, or MySQL's alias for the new row
			v.include(s.insertedInto(t.text))
		default:
			v.columns = true
		}
	}
	return v
}

// insertedInto returns what an upsert would have inserted into a column.
func (s scope) insertedInto(column string) value {
	inserted, listed := s.inserted[column]
	if !listed && s.alone {
		inserted = s.row
	}
	return scope{}.expression(inserted)
}
