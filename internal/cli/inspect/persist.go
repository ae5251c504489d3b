package inspect

import (
	"context"
	"slices"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/origin"
	"heatsink/internal/feature/persist"
)

func (c *checker) checkPersist(ctx context.Context, o *origin.Origin, name string, p *rules.Policy) {
	uses, adds := persist.NeedsLedger(p)
	if uses {
		c.checkLedger(ctx, o, name, adds)
	}
	if adds {
		return
	}
	has := func(kind rules.ArgKind, name string) bool {
		return slices.Contains(p.Persist.Args, rules.Arg{Kind: kind, Name: name})
	}
	unused := slices.ContainsFunc(p.Pattern.Names(), func(capture string) bool { return !has(rules.ArgCapture, capture) })
	if !has(rules.ArgKey, "") && (unused || !p.Pattern.BuildsKeys()) {
		c.warn("%s: part of the key is not in args, so several keys may write one row", name)
	}
	if p.Persist.Overwrite {
		return
	}
	if has(rules.ArgCount, "") && !has(rules.ArgValue, "") && p.Load.As != rules.AsHash {
		c.warn("%s: load stores a string, from which no set or list can go on counting; use delta.count or overwrite", name)
	}
	if p.Load.Query == "" || p.Load.Origin != p.Persist.Origin && o.Prepare(ctx, p.Load.Query, len(p.Load.Args)) != nil {
		c.warn("%s: its load does not run in the origin %s, so edits made there are not seen; delta.* keeps them", name, p.Persist.Origin)
	}
}

func (c *checker) checkLedger(ctx context.Context, o *origin.Origin, name string, needed bool) {
	exists, err := o.CheckLedger(ctx)
	remedy := "The origin's user needs SELECT, INSERT, UPDATE and DELETE on it."
	if !exists {
		remedy += " Create it with: " + o.LedgerStatement()
	}
	switch {
	case err == nil && exists:
		c.ok("%s: the ledger table can be used", name)
	case err == nil:
		c.ok("%s: the ledger table will be created at the first write", name)
	case needed:
		c.fail("%s: nothing is written without the ledger table: %v. %s", name, err, remedy)
	default:
		c.warn("%s: without the ledger table a crash can have a change written twice: %v. %s", name, err, remedy)
	}
}
