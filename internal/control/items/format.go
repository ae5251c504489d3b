package items

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/held"
)

const (
	// MaxRevision is far beyond any clock.
	MaxRevision = 1 << 60
	// maxText is above the size of the fullest set, with the longest names.
	maxText = 16 << 20
	// maxPlace is far beyond any place that an override is given.
	maxPlace = 1 << 40
)

type setJSON struct {
	Kind    Kind       `json:"kind"`
	Horizon int64      `json:"horizon,omitempty"`
	Items   []itemJSON `json:"items"`
}

type itemJSON struct {
	Key      []byte          `json:"key,omitempty"`
	DB       int             `json:"db,omitempty"`
	Until    int64           `json:"until_ms,omitempty"`
	Override *rules.Override `json:"override,omitempty"` // only its match, once removed
	Repeat   int             `json:"repeat,omitempty"`
	Place    float64         `json:"place,omitempty"`
	Mode     string          `json:"mode,omitempty"`

	Revision int64 `json:"revision"`
	Removed  bool  `json:"removed,omitempty"`
	Unshared bool  `json:"unshared,omitempty"`
	Replaced int64 `json:"replaced,omitempty"`
}

// MarshalJSON writes the set as a fleet and a state file store it.
func (s Set) MarshalJSON() ([]byte, error) {
	j := setJSON{s.kind, s.horizon, make([]itemJSON, 0, len(s.items))}
	for id, it := range s.items {
		e := itemJSON{Revision: it.revision, Removed: it.removed, Unshared: it.unshared, Replaced: it.replaced}
		switch s.kind {
		case Mode:
			e.Mode = it.value
		case Overrides:
			e.Override, e.Repeat, e.Place = &rules.Override{Match: id.name}, id.n, it.place
			if !it.removed {
				_ = json.Unmarshal([]byte(it.value), e.Override) // overrideValue wrote it
			}
		case Pins, Prewarm:
			e.Key, e.DB, e.Until = []byte(id.name), id.n, it.until
		}
		j.Items = append(j.Items, e)
	}
	return json.Marshal(j)
}

// UnmarshalJSON replaces the set, unless anything in text is out of range.
func (s *Set) UnmarshalJSON(text []byte) error {
	if len(text) > maxText {
		return errors.New("a set is too large")
	}
	var j setJSON
	if err := json.Unmarshal(text, &j); err != nil {
		return err
	}
	set, err := j.toSet()
	if err == nil {
		*s = set
	}
	return err
}

func (j setJSON) toSet() (Set, error) {
	set := Set{j.Kind, map[id]item{}, j.Horizon}
	switch limit := j.Kind.Limit(); {
	case limit == 0:
		return set, fmt.Errorf("%q is no kind of item", j.Kind)
	case j.Kind == Mode && j.Horizon != 0:
		return set, errors.New("the mode is never removed, so it has no horizon")
	case len(j.Items) > limit+j.Kind.maxEndedHere() || j.Horizon < 0 || j.Horizon >= MaxRevision:
		return set, fmt.Errorf("%s: too many items, or a horizon out of range", j.Kind)
	}
	for i, e := range j.Items {
		id, c, ok := e.parse(j.Kind)
		if !ok || e.Revision < 1 || e.Revision >= MaxRevision || e.Replaced < 0 || e.Replaced >= MaxRevision {
			return set, fmt.Errorf("%s: item %d is out of range", j.Kind, i+1)
		}
		if e.Removed {
			c = content{removed: true}
		}
		set.items[id] = item{e.Revision, c, e.Unshared, e.Replaced}
	}
	return set, nil
}

func (e itemJSON) parse(kind Kind) (_ id, _ content, ok bool) {
	switch kind {
	case Mode:
		return id{}, content{value: e.Mode}, !e.Removed && (e.Mode == "active" || e.Mode == "observe")
	case Overrides:
		if e.Override == nil || rules.CheckOverrides([]rules.Override{*e.Override}) != nil {
			return id{}, content{}, false
		}
		ok = e.Repeat >= 0 && e.Repeat < rules.MaxOverrides && math.Abs(e.Place) < maxPlace
		return id{e.Override.Match, e.Repeat}, content{place: e.Place, value: overrideValue(*e.Override)}, ok
	default:
		key := id{string(e.Key), e.DB}
		return key, content{until: e.Until}, held.Valid(key.key()) && e.Until >= 0
	}
}
