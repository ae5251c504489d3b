package persist

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/load"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
)

// outcome is what has become of a batch.
type outcome uint8

const (
	failed    outcome = iota // it is known not to be written
	unknown                  // its COMMIT got no answer
	written                  // by this round
	needless                 // its changes cancel out, or the row has them
	unseen                   // the query has run, and the load does not show it, so the changes are kept to be added again
	unmatched                // there is no such row yet
	unfit                    // the query cannot be given its arguments
)

// row is one key's batch, on its way to the database.
type row struct {
	dbkey.Key
	change.Batch
	fetched change.Row // from the load's own origin, if the key's value is unproven

	absent        bool // its row has been looked for, and is not there
	outcome       outcome
	why           string     // it is unfit
	before, after change.Row // with after, the key is brought up to the row
	lacking       change.Row // likewise, for a row that does not have the batch
	unread        change.Row // the values to be written that the load does not give
}

// unwritten is the row without the batch. What the load does not give is as the key has it.
func (w *row) unwritten() change.Row {
	values := maps.Clone(w.before)
	for part, text := range w.unread {
		if values != nil && w.Steps[part].By == "" {
			values[part] = text
		}
	}
	return values
}

// matters reports whether a batch has anything for the database.
func (w *row) matters(p *rules.Policy) bool {
	for _, step := range w.Steps {
		if step.By != "" && (step.By != "0" || step.Fixed || step.Said != "" || w.Absolute || p.Persist.Overwrite) {
			return true
		}
	}
	return false
}

// prepareRows does what needs no transaction, and returns the rows that need one.
func (r *round) prepareRows(ctx context.Context, all []*row) (rows []*row, err error) {
	for _, w := range all {
		if w.matters(r.rule.Policy) {
			rows = append(rows, w)
		} else {
			w.outcome = needless
		}
	}
	if len(rows) == 0 || r.rule.Load == nil || r.rule.Persist.Overwrite {
		return rows, nil
	}
	if r.readsBack, err = r.canReadBack(ctx, rows[0].Name); err != nil || r.readsBack || change.HasDeltas(r.rule.Policy) {
		return rows, err
	}
	return slices.DeleteFunc(rows, func(w *row) bool {
		if !w.Unproven || w.Absolute {
			return false
		}
		fields, err := load.Fetch(ctx, r.p.cfg.Origins, r.rule.Policy, w.Name)
		if w.fetched = r.rowOf(fields); err != nil {
			r.retry(w.Key, refusedDelays, "its value did not come from the origin, which cannot be asked", err)
		}
		return err != nil
	}), nil
}

// canReadBack reports whether the load's query runs where the rows are written, as it
// does if its own origin is a replica of that, or the same with other connections.
func (r *round) canReadBack(ctx context.Context, name string) (bool, error) {
	l := r.rule.Load
	if l.Origin == r.rule.Persist.Origin {
		return true, nil
	}
	if o, err := r.p.cfg.Origins.Get(l.Origin); err != nil || o.Kind() != r.origin.Kind() {
		return false, err
	}
	switch _, err := r.origin.Row(ctx, l.Query, r.rule.Pattern.Bind(name, l.Args)...); {
	case err == nil || errors.Is(err, origin.ErrAbsent):
		return true, nil
	case errors.Is(err, origin.ErrRefused) || errors.Is(err, origin.ErrUnwritable):
		return false, nil
	default:
		return false, err
	}
}

// rowOf keeps the rule's parts of what a load would store. It is nil if that is nothing.
func (r *round) rowOf(fields map[string]string) change.Row {
	if len(fields) == 0 {
		return nil
	}
	values := make(change.Row)
	for _, part := range r.parts {
		if text, found := fields[part.Field()]; found && part != change.Count {
			values[part] = text
		}
	}
	return values
}

// readBack locks and reads a key's row. Both results are nil if there is none.
func (r *round) readBack(tx *origin.Tx, name string) (change.Row, []origin.Column, error) {
	columns, err := tx.Row(r.rule.Load.Query, r.rule.Pattern.Bind(name, r.rule.Load.Args)...)
	if errors.Is(err, origin.ErrAbsent) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	fields, err := load.Parts(r.rule.Policy, columns)
	if err != nil {
		return nil, nil, errors.Join(origin.ErrRefused, err)
	}
	if values := r.rowOf(fields); values != nil {
		return values, columns, nil
	}
	return change.Row{}, columns, nil // it is all NULL
}

// writeRow merges three ways: it adds the key's change to what the row holds now.
func (r *round) writeRow(tx *origin.Tx, w *row) (err error) {
	var columns []origin.Column
	if w.before, w.after, w.lacking = w.fetched, nil, nil; r.readsBack {
		if w.before, columns, err = r.readBack(tx, w.Name); err != nil {
			return err
		}
		w.absent = w.before == nil
	}
	m := r.merge(w, w.before, columns)
	switch w.why, w.unread = m.problem, m.unread; {
	case m.problem != "":
		w.outcome = unfit
		return nil
	case w.Again && !r.ledger.kept && w.before != nil && m.alreadyThere:
		w.outcome = needless
		return nil
	case w.absent && m.needsRow && isUpdate(r.rule.Persist.Query): // any row that it matched would be reset
		w.outcome = unmatched
		return nil
	}
	if matched, err := tx.Exec(r.rule.Persist.Query, m.args...); err != nil || matched == 0 {
		w.outcome = unmatched
		return err
	}
	w.outcome = written
	switch {
	case w.Absolute || r.rule.Load == nil || r.rule.Persist.Overwrite:
	case r.readsBack:
		return r.verify(tx, w, m)
	case !change.HasDeltas(r.rule.Policy):
		w.after = m.values
	}
	return nil
}

func isUpdate(query string) bool {
	words := strings.Fields(query)
	return strings.EqualFold(words[0], "update")
}

var errHidden = errors.Join(origin.ErrRefused, errors.New("the load does not find the row that persist has written, whose values would so be reset"))

// verify reads a row again, since the key is to be brought up to it. A write may not show
// there: it was rounded away or held at a bound, or the load reads another column.
func (r *round) verify(tx *origin.Tx, w *row, m merged) error {
	after, _, err := r.readBack(tx, w.Name)
	moved := !maps.Equal(after, w.before)
	if after != nil {
		maps.Copy(after, m.unread)
	}
	switch {
	case err != nil:
	case after == nil && !w.absent: // the write itself has hidden it, as from `AND units > 0`
		w.after = m.values
	case after == nil && m.needsRow:
		return errHidden
	case after == nil:
	case moved || maps.EqualFunc(m.values, after, change.Equal):
		w.after = after
	case m.adds && !change.HasDeltas(r.rule.Policy):
		w.outcome, w.lacking = unseen, w.unwritten()
	}
	return err
}
