package items

import (
	"encoding/json"
	"fmt"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/held"
)

// FromVersion1 reads what a fleet stores in format 1: one JSON value, with one
// revision. The mode is still stored so.
//
// A list's items get a thousandth of its revision, which is below that of every
// change made since, so reading the list again brings nothing back. That is also
// the set's horizon, so a later list replaces an earlier one whole.
func FromVersion1(kind Kind, text []byte, revision int64) (Set, error) {
	if len(text) > maxText || revision < 1 {
		return Empty(kind), fmt.Errorf("%s: too large, or without a revision", kind)
	}
	low := 2 + revision/1000 // above FromKeys
	j := setJSON{Kind: kind, Horizon: low}
	var err error
	switch kind {
	case Mode:
		j.Horizon, j.Items = 0, []itemJSON{{Revision: revision}}
		err = json.Unmarshal(text, &j.Items[0].Mode)
	case Overrides:
		var list []rules.Override
		err = json.Unmarshal(text, &list)
		for i, id := range overrideIDs(list) {
			j.Items = append(j.Items, itemJSON{Override: &list[i], Repeat: id.n, Place: float64(i + 1), Revision: low})
		}
	case Pins, Prewarm:
		var list held.List
		err = json.Unmarshal(text, &list)
		for id, it := range FromKeys(kind, list).items {
			j.Items = append(j.Items, itemJSON{Key: []byte(id.name), DB: id.n, Until: it.until, Revision: low})
		}
	}
	if err != nil {
		return Empty(kind), fmt.Errorf("%s: %w", kind, err)
	}
	return j.toSet()
}

// FromKeys takes the pins or prewarmed keys of a state file in format 1. They have
// no revisions, so anything else that is known of them wins.
func FromKeys(kind Kind, keys held.List) Set {
	set := Empty(kind)
	for key, until := range keys {
		it := item{revision: 1}
		if !until.IsZero() {
			it.until = max(until.UnixMilli(), 1)
		}
		set.items[id{key.Name, key.DB}] = it
	}
	return set
}
