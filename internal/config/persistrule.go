package config

import (
	"slices"
	"strings"

	"heatsink/internal/config/rules"
	"heatsink/internal/config/statement"
	"heatsink/internal/feature/origin"
)

func (r originRule) settlePersist() error {
	if r.Persist == nil {
		return nil
	}
	if o := r.find(r.Persist.Origin); o != nil && o.Address.Kind() == origin.HTTP {
		return r.errorf("persist.origin", "persist needs a SQL origin, and %s speaks HTTP", o.Name)
	}
	if err := r.checkSource("persist", r.Persist.Source, nil); err != nil {
		return err
	}
	if err := r.settleArgs("persist.args", r.Persist.Args, true); err != nil {
		return err
	}
	// The query comes first: for one that adds, load and overwrite are no way out.
	if err := r.checkPersistQuery(); err != nil {
		return err
	}
	return r.checkPersistArgs()
}

func isAbsolute(a rules.Arg) bool { return a.FromRedis() && !a.Delta }

func (r originRule) checkPersistArgs() error {
	args, loads := r.Persist.Args, r.Load != nil
	has := func(kind rules.ArgKind) bool {
		return slices.ContainsFunc(args, func(a rules.Arg) bool { return a.Kind == kind })
	}
	value, field, absolute := has(rules.ArgValue), has(rules.ArgField), slices.IndexFunc(args, isAbsolute)
	switch {
	case !slices.ContainsFunc(args, rules.Arg.FromRedis):
		return r.errorf("persist", "args has nothing to write; add value, count or field.NAME, or one of delta.*")
	case value && field:
		return r.errorf("persist.args", "value is a string's and field.NAME is a hash's, and no key is both")
	case field && loads && r.Load.As != rules.AsHash:
		return r.errorf("persist.args", "field.NAME needs a hash, and the rule loads a string; add as: hash to load")
	case value && loads && r.Load.As == rules.AsHash:
		return r.errorf("persist.args", "value needs a string, and the rule loads a hash; use field.NAME")
	case absolute < 0 && r.Persist.Overwrite:
		return r.errorf("persist.overwrite", "every value in args is a delta, so nothing is overwritten; leave this out")
	case absolute >= 0 && !loads && !r.Persist.Overwrite:
		return r.errorf("persist", "%s would replace the row's with whatever Redis has, even after the key has started again from nothing; "+
			"add load to start the key from its row, or use delta.* (here delta.%[1]s) in a query that adds, "+
			"or set overwrite: true if Redis holds the truth", args[absolute])
	}
	return nil
}

// checkPersistQuery refuses a query that takes a value for a change, or a change for a value.
func (r originRule) checkPersistQuery() error {
	for _, c := range statement.Changes(r.Persist.Query, r.dialect(r.Persist.Source)) {
		added, copied := r.valuesAt(c.Added), r.valuesAt(c.Copied)
		if i := slices.IndexFunc(added, isAbsolute); i >= 0 {
			return r.errorf("persist.query", "it adds %s to the column %q, so every write would count all of it again; "+
				"use delta.* (here delta.%[1]s) for the change since the last write", added[i], c.Column)
		}
		if len(copied) == 1 && copied[0].Delta && r.loadsFrom(c, copied[0]) {
			return r.errorf("persist.query", "it sets the column %q, which load reads, to %s, which is only the change; "+
				"add that to the column, or use %s", c.Column, copied[0], strings.TrimPrefix(copied[0].String(), "delta."))
		}
	}
	return nil
}

// valuesAt returns those of the numbered arguments that are read from Redis.
func (r originRule) valuesAt(numbers []int) (values []rules.Arg) {
	for i, arg := range r.Persist.Args {
		if arg.FromRedis() && slices.Contains(numbers, i) {
			values = append(values, arg)
		}
	}
	return values
}

// loadsFrom reports whether load takes what arg reads from the column that c sets.
func (r originRule) loadsFrom(c statement.Change, arg rules.Arg) bool {
	return r.Load != nil && (arg.Kind == rules.ArgValue || strings.EqualFold(arg.Name, c.Column)) &&
		statement.Selects(r.Load.Query, r.dialect(r.Load.Source), c.Table, c.Column)
}

func (r originRule) dialect(s rules.Source) origin.Kind { return r.find(s.Origin).Address.Kind() }
