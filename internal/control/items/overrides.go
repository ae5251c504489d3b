package items

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"math"
	"slices"

	"heatsink/internal/config/rules"
)

// Overrides returns the overrides that are in force, in order.
func (s Set) Overrides() []rules.Override {
	var ids []id
	for id, it := range s.items {
		if !it.removed {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b id) int { return cmp.Or(cmp.Compare(s.items[a].place, s.items[b].place), a.compare(b)) })
	list := make([]rules.Override, len(ids))
	for i, id := range ids {
		_ = json.Unmarshal([]byte(s.items[id].value), &list[i]) // overrideValue wrote it
	}
	return list
}

func overrideValue(o rules.Override) string {
	text, _ := json.Marshal(o) // has nothing that can fail
	return string(text)
}

// SetOverrides sets list, which the caller has checked. It changes only the overrides
// that differ from those the operator saw, or have moved, so it undoes nothing that
// another sidecar has done to the rest. The very list that the operator saw is meant
// for all of it, and is set anew. It reports false, and the Draft must be
// refused, unless expected accepts the overrides in force and the result has room.
func (d *Draft) SetOverrides(list []rules.Override, expected func([]rules.Override) bool) bool {
	if !expected(d.set.Overrides()) {
		return false
	}
	seen := d.seen
	if !expected(seen.Overrides()) { // so the operator has read the present ones elsewhere
		seen = d.set.clone()
	}
	ids := overrideIDs(list)
	for id, it := range seen.items {
		if !it.removed && !slices.Contains(ids, id) {
			d.put(id, content{removed: true})
		}
	}
	insists := slices.EqualFunc(list, seen.Overrides(), rules.Override.Equal)
	for i, place := range seen.places(ids) {
		if c := (content{place: place, value: overrideValue(list[i])}); insists || c != seen.items[ids[i]].content {
			d.put(ids[i], c)
		}
	}
	return len(d.set.Overrides()) <= Overrides.Limit()
}

func overrideIDs(list []rules.Override) []id {
	ids, earlier := make([]id, len(list)), map[string]int{}
	for i, o := range list {
		ids[i] = id{o.Match, earlier[o.Match]}
		earlier[o.Match]++
	}
	return ids
}

// places returns a rising place for each id. As many as can keep the one they have,
// and the others go between those.
func (s Set) places(ids []id) []float64 {
	places, stays := make([]float64, len(ids)), s.unmoved(ids)
	for i, id := range ids {
		if stays[i] {
			places[i] = s.items[id].place
			continue
		}
		low, high := 0.0, 1.0
		if i > 0 {
			low, high = places[i-1], places[i-1]+1
		}
		gap := slices.Index(stays[i:], true)
		if gap > 0 {
			if high = s.items[ids[i+gap]].place; i == 0 {
				low = high - 1
			}
		}
		// The match varies the step, so that two sidecars do not pick the same place.
		step := 0.5 + float64(crc32.ChecksumIEEE([]byte(id.name)))/math.MaxUint32
		if places[i] = low + (high-low)*step/float64(max(gap, 1)+1); places[i] <= low || places[i] >= high {
			return renumbered(len(ids)) // the gap is too narrow to divide
		}
	}
	return places
}

func renumbered(n int) []float64 {
	places := make([]float64, n)
	for i := range places {
		places[i] = float64(i + 1)
	}
	return places
}

// unmoved marks the longest series of ids whose present places rise.
func (s Set) unmoved(ids []id) []bool {
	length, previous, last := make([]int, len(ids)), make([]int, len(ids)), -1
	for i, id := range ids {
		it, listed := s.items[id]
		if !listed || it.removed {
			continue
		}
		length[i], previous[i] = 1, -1
		for j := range i {
			if length[j] >= length[i] && s.items[ids[j]].place < it.place {
				length[i], previous[i] = length[j]+1, j
			}
		}
		if last < 0 || length[i] > length[last] {
			last = i
		}
	}
	stays := make([]bool, len(ids))
	for i := last; i >= 0; i = previous[i] {
		stays[i] = true
	}
	return stays
}
