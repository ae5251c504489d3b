package items

import (
	"encoding/json"
	"testing"
	"time"

	"heatsink/internal/config/rules"
)

var malformed = []string{
	`{}`, `[]`, `{"kind":"rules"}`, `{"kind":"pins","horizon":-1}`,
	`{"kind":"pins","items":[{"key":"aw=="}]}`,
	`{"kind":"pins","items":[{"key":"aw==","db":-1,"revision":1}]}`,
	`{"kind":"pins","items":[{"key":"aw==","revision":9000000000000000000}]}`,
	`{"kind":"mode","horizon":9}`,
	`{"kind":"mode","items":[{"mode":"sleep","revision":1}]}`,
	`{"kind":"mode","items":[{"mode":"active","removed":true,"revision":1}]}`,
	`{"kind":"overrides","items":[{"revision":1}]}`,
	`{"kind":"overrides","items":[{"override":{"match":"a","window_ns":1},"revision":1}]}`,
	`{"kind":"overrides","items":[{"override":{"match":"a"},"place":1e300,"revision":1}]}`,
}

func TestASetWithAnythingOutOfRangeIsRefused(t *testing.T) {
	for _, text := range malformed {
		expect(t, text+" is refused", json.Unmarshal([]byte(text), new(Set)) != nil, true)
	}
}

// FuzzStoredSets checks that whatever is accepted can be put in force, and is written as it was read.
func FuzzStoredSets(f *testing.F) {
	for _, text := range append([]string{
		`{"kind":"pins","horizon":3,"items":[{"key":"/w==","db":2,"until_ms":5,"revision":4,"unshared":true,"replaced":2}]}`,
		`{"kind":"overrides","items":[{"override":{"match":"a*","hold_ns":0},"place":0.5,"revision":1},{"override":{"match":"b"},"removed":true,"revision":2}]}`,
		`{"kind":"mode","items":[{"mode":"observe","revision":7}]}`,
		`"active"`, `[{"key":"aw==","db":0,"until_ms":9}]`, `[{"match":"a"},{"match":"a","no_cache":true}]`,
	}, malformed...) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var sets []Set
		if set := new(Set); set.UnmarshalJSON(text) == nil {
			sets = append(sets, *set)
		}
		for _, kind := range Kinds() {
			if set, err := FromVersion1(kind, text, 1_900_000_000_000_000); err == nil {
				sets = append(sets, set)
			}
		}
		for _, set := range sets {
			var again Set
			must(t, json.Unmarshal(marshal(t, set), &again))
			expect(t, "it is read back", again.kind == set.kind && again.equal(set), true)
			if set, _ = set.bounded(time.Now()); set.kind == Overrides {
				must(t, rules.CheckOverrides(set.Overrides()))
			}
		}
	})
}
