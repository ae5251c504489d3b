// Package items holds what operators set: the mode, overrides, pins and prewarmed
// keys. Each is an item with a revision, and a removal is an item too. Two copies
// are merged item by item and the higher revision wins, so copies that have seen
// the same changes agree, in whatever order those came.
//
// A Set is an immutable value. A Replica is one sidecar's copy of all of them, and
// any goroutine may call it. The package does no I/O: the fleet's Redis is behind
// Store, and the caller saves the sets.
package items

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/held"
	"heatsink/internal/redis/dbkey"
)

// Kind says what the items of a Set are.
type Kind string

// The kinds.
const (
	Mode      Kind = "mode"
	Overrides Kind = "overrides"
	Pins      Kind = "pins"
	Prewarm   Kind = "prewarm"
)

// Kinds returns every Kind, the most urgent first.
func Kinds() []Kind { return []Kind{Mode, Overrides, Pins, Prewarm} }

// Limit is how many items of the kind can be in force.
func (k Kind) Limit() int {
	switch k {
	case Mode:
		return 1
	case Overrides:
		return rules.MaxOverrides
	case Pins:
		return detector.MaxPins
	case Prewarm:
		return detector.MaxPushed
	}
	return 0
}

// maxEnded is how many removed or expired items of a kind a fleet keeps. Older
// ones are replaced by the set's horizon.
const maxEnded = 1024

// maxEndedHere leaves room to remove every item while the fleet is out of reach.
func (k Kind) maxEndedHere() int { return maxEnded + k.Limit() }

// An id names an item. A key has its name and database. An override has its match,
// and the number of earlier overrides in the list with the same match.
type id struct {
	name string
	n    int
}

func (a id) compare(b id) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.n, b.n)) }

// An item is the latest change to one id.
type item struct {
	revision int64 // when it was made: microseconds on the fleet's clock, and above what it replaced
	content

	unshared bool  // it was made here, and the fleet is not known to have it
	replaced int64 // while unshared, the revision of the last shared item with its id
}

type content struct {
	removed bool
	until   int64   // when a key is let go, in Unix milliseconds; 0 for never
	place   float64 // an override's position in the order
	value   string  // the mode, or an override as JSON
}

func (it item) inForce(now time.Time) bool {
	return !it.removed && (it.until == 0 || it.until > now.UnixMilli())
}

// later returns the item that wins. The order is total, so every sidecar picks the same.
func later(a, b item) item {
	if a == b {
		return a
	}
	order := cmp.Or(
		cmp.Compare(a.revision, b.revision), compareBools(a.removed, b.removed),
		cmp.Compare(a.value, b.value), cmp.Compare(a.until, b.until), cmp.Compare(a.place, b.place),
		compareBools(!a.unshared, !b.unshared), cmp.Compare(a.replaced, b.replaced),
	)
	if order < 0 {
		return b
	}
	return a
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// Set is the items of one kind.
type Set struct {
	kind  Kind
	items map[id]item
	// horizon stands for the removals that the fleet no longer lists: an item with a
	// revision up to this, which the set lacks, has been removed.
	horizon int64
}

// Empty returns a Set without items.
func Empty(kind Kind) Set { return Set{kind: kind, items: map[id]item{}} }

// Kind returns what its items are.
func (s Set) Kind() Kind { return s.kind }

func (s Set) clone() Set {
	s.items = maps.Clone(s.items)
	return s
}

func (s Set) equal(other Set) bool {
	return s.horizon == other.horizon && maps.Equal(s.items, other.items)
}

// merge returns the later item for each id. It is commutative and idempotent.
func merge(a, b Set, now time.Time) Set {
	merged := Set{a.kind, make(map[id]item, len(a.items)), max(a.horizon, b.horizon)}
	add := func(from, other Set) {
		for id, it := range from.items {
			switch theirs, both := other.items[id]; {
			case both:
				merged.items[id] = later(it, theirs)
			case it.revision > other.horizon:
				merged.items[id] = it
			case it.unshared && it.inForce(now): // nobody else has seen it, so nobody has removed it
				it.revision = other.horizon + 1
				merged.items[id] = it
			}
		}
	}
	add(a, b)
	add(b, a)
	return merged
}

// surplus returns the items that are over a limit: the latest of those in force, and
// the oldest of the others.
func (s Set) surplus(mostEnded int, now time.Time) (inForce, ended []id) {
	for id, it := range s.items {
		if it.inForce(now) {
			inForce = append(inForce, id)
		} else {
			ended = append(ended, id)
		}
	}
	older := func(a, b id) int {
		return cmp.Or(cmp.Compare(s.items[a].revision, s.items[b].revision), a.compare(b))
	}
	newer := func(a, b id) int { return older(b, a) }
	return beyond(inForce, s.kind.Limit(), older), beyond(ended, mostEnded, newer)
}

// beyond returns the ids that come after the first n in an order.
func beyond(ids []id, n int, order func(a, b id) int) []id {
	if len(ids) <= n {
		return nil
	}
	slices.SortFunc(ids, order)
	return ids[n:]
}

// bounded brings a set within its limits. If too many items are in force it removes
// the latest, which a fleet that was in touch would have refused, and returns them.
func (s Set) bounded(now time.Time) (_ Set, dropped []dbkey.Key) {
	inForce, ended := s.surplus(s.kind.maxEndedHere(), now)
	if len(inForce)+len(ended) == 0 {
		return s, nil
	}
	s = s.clone()
	for _, id := range inForce {
		s.items[id] = item{revision: s.items[id].revision, content: content{removed: true}}
		dropped = append(dropped, id.key())
	}
	_, ended = s.surplus(s.kind.maxEndedHere(), now)
	for _, id := range ended { // the horizon stays, since this copy may lack items that others have
		delete(s.items, id)
	}
	return s, dropped
}

// shared returns the set as the fleet is to store it. s must include what the
// fleet has now, since the horizon may move.
func (s Set) shared(now time.Time) Set {
	s = s.clone()
	_, ended := s.surplus(maxEnded, now)
	for _, id := range ended {
		s.horizon = max(s.horizon, s.items[id].revision)
		delete(s.items, id)
	}
	for id, it := range s.items {
		if it.unshared {
			s.items[id] = item{revision: it.revision, content: it.content}
		}
	}
	return s
}

// shifted corrects the unshared items, which were made on a clock that was behind by d.
func (s Set) shifted(d time.Duration) Set {
	s = s.clone()
	for id, it := range s.items {
		if !it.unshared {
			continue
		}
		if it.revision = max(it.revision+d.Microseconds(), it.replaced+1); it.until != 0 {
			it.until = max(it.until+d.Milliseconds(), 1)
		}
		s.items[id] = it
	}
	return s
}

// Moved returns the set for a sidecar that has changed fleets. It brings its items
// along, but whatever the new fleet has set or removed wins over them.
func (s Set) Moved() Set {
	moved := Empty(s.kind)
	for id, it := range s.items {
		if !it.removed {
			moved.items[id] = item{revision: 1, content: it.content, unshared: true}
		}
	}
	return moved
}

func (a id) key() dbkey.Key { return dbkey.Key{DB: a.n, Name: a.name} }

// Keys returns the pins or prewarmed keys that are in force.
func (s Set) Keys(now time.Time) held.List {
	keys := held.List{}
	for id, it := range s.items {
		if !it.inForce(now) {
			continue
		}
		if keys[id.key()] = (time.Time{}); it.until != 0 {
			keys[id.key()] = time.UnixMilli(it.until)
		}
	}
	return keys
}

// Mode returns the mode and its revision, or zeros if none was ever chosen.
func (s Set) Mode() (mode string, revision int64) {
	it := s.items[id{}]
	return it.value, it.revision
}
