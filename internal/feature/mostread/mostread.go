// Package mostread keeps the most read keys of each rule that has prewarm.top. It
// is the feature.Feature that counts them, and never acts on a command.
//
// A rule's list outlasts a change of the rules: its keys move to the rules that they
// then match. Any goroutine may call anything.
package mostread

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/topk"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
)

// halfLife is how long it takes for a read to count half.
const halfLife = 15 * time.Minute

// Lists holds a list for each rule. An item's group is its key's database, and its
// weight is its reads.
type Lists struct {
	rules func() *rules.Set

	changed atomic.Bool

	adopting sync.Mutex // held to replace table
	table    atomic.Pointer[table]
}

// table is the lists of one set of rules. Its map never changes.
type table struct {
	rules   *rules.Set
	byMatch map[string]list
}

type list struct {
	size int
	*topk.Counter
}

// New returns empty Lists, which follow the rules in force.
func New(inForce func() *rules.Set) *Lists {
	l := &Lists{rules: inForce}
	l.table.Store(&table{})
	return l
}

func hasTop(p *rules.Policy) bool { return p.Prewarm != nil && p.Prewarm.Top > 0 }

// Serve implements feature.Feature. It must come before the features that answer reads.
func (l *Lists) Serve(call *feature.Call) {
	for _, k := range call.Keys {
		// The reads of a transaction were counted as they were queued.
		if !hasTop(k.Policy) || k.Written || call.Spec.Effect == command.Exec {
			continue
		}
		if l.current().add(k.Policy, k.DB, k.Name, 1) && !l.changed.Load() {
			l.changed.Store(true) // seldom, so that processors can share its cache line
		}
	}
}

// Of returns a rule's list, most read first. It has up to about twice the rule's top,
// so that keys which the origin lacks can be passed over.
func (l *Lists) Of(p *rules.Policy) []topk.Item {
	if list, ok := l.current().byMatch[p.Match]; ok {
		return list.Top(clock.Now())
	}
	return nil
}

// Forget takes a key that the origin lacks off its rule's list.
func (l *Lists) Forget(p *rules.Policy, k dbkey.Key) {
	if !hasTop(p) {
		return
	}
	if list, ok := l.current().byMatch[p.Match]; ok {
		list.Forget(k.DB, []byte(k.Name))
	}
}

// Save calls write with the keys of all lists, most read first, unless none has been
// read since the last write that succeeded. It reports whether it did.
func (l *Lists) Save(write func([]topk.Item) error) (bool, error) {
	if !l.changed.Swap(false) {
		return false, nil
	}
	var all []topk.Item
	for _, list := range l.current().byMatch {
		all = append(all, list.Top(clock.Now())...)
	}
	slices.SortFunc(all, func(a, b topk.Item) int { return cmp.Compare(b.Weight, a.Weight) })
	err := write(all)
	if err != nil {
		l.changed.Store(true)
	}
	return true, err
}

// Restore adds what was saved. The time since then does not count against it.
func (l *Lists) Restore(saved []topk.Item) { l.current().addAll(saved) }

// current returns the table of the rules in force. The first caller after a change
// makes it, so that no read is missed.
func (l *Lists) current() *table {
	if t := l.table.Load(); t.rules == l.rules() {
		return t
	}
	l.adopting.Lock()
	defer l.adopting.Unlock()
	if old, set := l.table.Load(), l.rules(); old.rules != set {
		l.table.Store(old.under(set))
	}
	return l.table.Load()
}

// under returns a table for other rules, with the keys of t.
func (t *table) under(set *rules.Set) *table {
	next := &table{set, make(map[string]list)}
	for _, p := range slices.Backward(set.Filter(hasTop)) { // of equal matches, the first applies
		kept := t.byMatch[p.Match]
		if kept.size != p.Prewarm.Top {
			kept = list{p.Prewarm.Top, topk.New(p.Prewarm.Top, halfLife)}
		}
		next.byMatch[p.Match] = kept
	}
	for match, old := range t.byMatch {
		if next.byMatch[match] != old {
			next.addAll(old.Top(clock.Now()))
		}
	}
	return next
}

func (t *table) addAll(items []topk.Item) {
	for _, item := range items {
		name := []byte(item.Name)
		t.add(t.rules.For(name), item.Group, name, item.Weight)
	}
}

// add borrows name, and reports whether it is a key that its rule would prewarm.
func (t *table) add(p *rules.Policy, db int, name []byte, reads float64) bool {
	list, ok := t.byMatch[p.Match]
	if ok = ok && p.Binds(db, name); ok {
		list.Add(db, name, reads, clock.Now())
	}
	return ok
}
