package persist

import (
	"cmp"
	"slices"
	"strconv"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
)

// merged is a batch, applied to its row.
type merged struct {
	args    []origin.Column // of the query
	values  change.Row      // that the row is to have
	unread  change.Row      // those of them that the load does not give
	problem string          // why there are no args

	needsRow     bool // an argument is the row's value, or a sum with that
	adds         bool // one is such a sum
	alreadyThere bool // each part that has changed is in the row as the key has it
}

// merge takes the row as it is now, or nil if there is none or it is not known.
func (r *round) merge(w *row, current change.Row, columns []origin.Column) merged {
	m := merged{values: make(change.Row), unread: make(change.Row), alreadyThere: true}
	texts := r.rule.Pattern.Bind(w.Name, r.rule.Persist.Args)
	for i, arg := range r.rule.Persist.Args {
		if part := change.PartOf(r.rule.Policy, arg); part == "" {
			m.args = append(m.args, origin.ID(texts[i]))
		} else {
			m.args = append(m.args, m.bind(w, arg, part, current, columns))
		}
	}
	return m
}

func (m *merged) bind(w *row, arg rules.Arg, part change.Part, current change.Row, columns []origin.Column) origin.Column {
	step := w.Steps[part]
	column := slices.IndexFunc(columns, func(c origin.Column) bool { return part == change.Value || c.Name == arg.Name })
	text, notNull := current[part]
	inRow, changed := current != nil && part != change.Count && (notNull || column >= 0), step.By != ""

	value, has := step.To, !step.Missing && !step.Unfit
	switch {
	case !inRow:
		if has && part != change.Count {
			m.unread[part] = value
		}
	case !changed:
		value, has = text, notNull
	case !w.Absolute:
		value = step.Apply(text, !notNull)
	}
	if has && part != change.Count {
		m.values[part] = value
	}
	if !arg.Delta && part != change.Count && (!has || !step.Fixed && !w.Absolute) {
		m.needsRow, m.adds = true, m.adds || changed
	}
	m.alreadyThere = m.alreadyThere && (!changed || notNull && change.Equal(text, step.To))

	switch {
	case arg.Delta && changed && !change.IsNumber(step.To):
		m.problem = "its value is not a number"
	case arg.Delta && inRow && changed && change.IsNumber(cmp.Or(text, "0")):
		return amount(change.Add(value, cmp.Or(text, "0"), -1))
	case arg.Delta:
		return amount(cmp.Or(step.By, "0"))
	case inRow && !changed && column >= 0:
		return columns[column] // exactly as it is
	case columns != nil && !inRow && part != change.Count && changed && !step.Fixed && step.Said == "":
		m.problem = "the load does not give a field that args names, so its count may have started from zero"
	case has:
		return origin.Arg(value)
	case step.Unfit:
		m.problem = "its type does not suit args, or a value is over 64 KiB"
	case !w.absent: // for an upsert, a new row's other columns are NULL
		m.problem = "it lacks a field that args names"
	}
	return origin.Column{}
}

func amount(decimal string) origin.Column {
	if n, err := strconv.ParseInt(decimal, 10, 64); err == nil {
		return origin.Int(n)
	}
	return origin.Arg(decimal)
}
