// Package statement reads enough of a SQL statement to tell what it does with its
// arguments, so that a rule that would write wrong numbers is refused at the start.
//
// It is no parser, and the database judges the syntax. Where it cannot tell, it finds
// nothing, since a false alarm would stop a sidecar that works. It keeps no state.
package statement

import (
	"slices"

	"heatsink/internal/feature/origin"
)

// Change is one "column = expression" of an UPDATE or an upsert. Names are in lower
// case, and arguments are numbered from 0, whether or not the rule has that many.
type Change struct {
	Table, Column string

	Added  []int // the arguments that are added to the column's old value, or taken from it
	Copied []int // the arguments that alone make its new value
}

// Changes returns those of a statement, in order.
func Changes(query string, dialect origin.Kind) []Change { return changes(scan(query, dialect)) }

func changes(statement tokens) (found []Change) {
	for _, t := range statement {
		found = append(found, changes(t.inside)...) // WITH x AS (UPDATE ...)
	}
	target := targetOf(statement)
	lists := statement.split("update")[1:]
	for _, list := range lists {
		if list.has("set") { // ON DUPLICATE KEY UPDATE has none
			list = list.after("set")
		}
		assignments := list.before("where", "returning", "order", "limit", ";").split(",")
		for _, assignment := range assignments {
			left, right, ok := assignment.cut("=")
			if column := left.at(len(left) - 1); ok && column.isName() {
				v := scope{target, left.at(len(left) - 3).text, column.text, len(assignments) == 1}.expression(right.before("from", "when"))
				found = append(found, v.change(target.table, column.text))
			}
		}
	}
	return found
}

// Selects reports whether a query names a table's column among its results.
func Selects(query string, dialect origin.Kind, table, column string) bool {
	results, sources, _ := scan(query, dialect).cut("from")
	return results.names(column) && sources.before("where").names(table)
}

// target is the table that a statement writes.
type target struct {
	table string
	names tokens // have the table's name and its alias

	upsert   bool
	inserted map[string]tokens // by column, what an upsert would insert
	row      tokens            // the same, if it lists no columns
}

func targetOf(statement tokens) target {
	rest := statement.after("update", "into", "insert")
	for rest.at(0).is("into", "only", "ignore", "low_priority", "or", "abort", "fail", "replace", "rollback") {
		rest = rest[1:]
	}
	for rest.at(1).is(".") { // a schema
		rest = rest[2:]
	}
	t := target{table: rest.at(0).text, upsert: statement.has("insert") && !statement.has("merge")}
	t.names = rest.before("set", ",", "join", "using", "values", "value", "select")
	var columns []tokens
	if i := slices.IndexFunc(t.names, func(t token) bool { return t.kind == group }); i >= 0 {
		t.names, columns = t.names[:i], t.names[i].inside.split(",")
	}
	if !t.upsert {
		return t
	}

	rest = rest.before("on")
	row := rest.after("values", "value").at(0).inside
	if rest.has("select") {
		row = rest.after("select").before("from", "where")
	}
	if columns == nil {
		t.row = row
	}
	t.inserted = map[string]tokens{}
	for i, value := range row.split(",") {
		if i < len(columns) {
			t.inserted[columns[i].at(0).text] = value
		}
	}
	for _, assignment := range rest.after("set").split(",") { // MySQL's INSERT ... SET
		t.inserted[assignment.at(0).text] = assignment.after("=").before("as")
	}
	return t
}
