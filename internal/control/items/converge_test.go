package items

import (
	"flag"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed. Give -rapid.seed=0 for a new one at each run.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// Sidecars make changes, are cut off, and restart, while the store is flushed. In
// the end all must have the last change that was made to each item.
func TestEverySidecarEndsWithTheLastChangeToEachItem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, runHistory) })
}

func runHistory(t *rapid.T) {
	f := newFleet(t)
	members := []*member{f.join(), f.join(), f.join()}
	files := [][][]byte{nil}
	pinned, overridden, mode := map[string]bool{}, map[string]bool{}, ""
	someone := func(t *rapid.T) *member { return members[rapid.IntRange(0, 2).Draw(t, "member")] }
	name := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	t.Repeat(map[string]func(*rapid.T){
		"pin": func(t *rapid.T) {
			key := name.Draw(t, "key")
			someone(t).pin(key)
			pinned[key] = true
		},
		"unpin": func(t *rapid.T) {
			key := name.Draw(t, "key")
			someone(t).unpin(key)
			delete(pinned, key)
		},
		"add or remove an override": func(t *rapid.T) {
			m, match := someone(t), name.Draw(t, "match")
			m.sync()
			list := strings.Fields(m.overrides())
			if i := slices.Index(list, match); i >= 0 {
				list = slices.Delete(list, i, i+1)
				delete(overridden, match)
			} else {
				list = slices.Insert(list, rapid.IntRange(0, len(list)).Draw(t, "place"), match)
				overridden[match] = true
			}
			m.override(strings.Join(list, " "))
			expect(t, "the list", m.overrides(), strings.Join(list, " "))
		},
		"mode": func(t *rapid.T) {
			mode = rapid.SampledFrom([]string{"active", "observe"}).Draw(t, "mode")
			someone(t).do(Mode, func(d *Draft) { d.SetMode(mode) })
		},
		"sync":  func(t *rapid.T) { someone(t).sync() },
		"flush": func(*rapid.T) { f.flush() },
		"cut off or heal": func(t *rapid.T) {
			m := someone(t)
			m.cutOff = !m.cutOff
		},
		"restart": func(t *rapid.T) {
			m := someone(t)
			files = append(files, m.save())
			m.restart(files[len(files)-1])
		},
	})
	stale := f.join()
	stale.restart(files[rapid.IntRange(0, len(files)-1).Draw(t, "old file")])
	members = append(members, stale)
	f.settle(members...)
	for _, m := range members {
		expect(t, "the pins", m.pins(), strings.Join(slices.Sorted(maps.Keys(pinned)), " "))
		expect(t, "the mode", m.mode(), mode)
		expect(t, "the order of the overrides", m.overrides(), stale.overrides())
		matches := slices.Sorted(strings.FieldsSeq(m.overrides()))
		expect(t, "the overrides", slices.Equal(matches, slices.Sorted(maps.Keys(overridden))), true)
	}
}

func TestMergeIsCommutativeAndIdempotent(t *testing.T) {
	small := rapid.Int64Range(0, 4)
	sets := rapid.Custom(func(t *rapid.T) Set {
		set := Set{Pins, map[id]item{}, small.Draw(t, "horizon")}
		for n := range 4 {
			if revision := small.Draw(t, "revision"); revision > 0 {
				c := content{removed: rapid.Bool().Draw(t, "removed"), until: small.Draw(t, "until")}
				set.items[id{n: n}] = item{revision, c, rapid.Bool().Draw(t, "unshared"), small.Draw(t, "replaced")}
			}
		}
		return set
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b, now := sets.Draw(t, "a"), sets.Draw(t, "b"), time.UnixMilli(2)
		both := merge(a, b, now)
		expect(t, "the other way round is the same", merge(b, a, now).equal(both), true)
		expect(t, "a set with itself is the same", merge(a, a, now).equal(a), true)
		expect(t, "a second merge changes nothing", merge(both, b, now).equal(both), true)
	})
}

func TestAnyListOfOverridesIsReadBackAsItWasSet(t *testing.T) {
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a=5", "b", "c", "d", "e=1", "e=2"}), 0, 8)
	rapid.Check(t, func(t *rapid.T) {
		m := newFleet(t).join()
		for _, list := range rapid.SliceOf(words).Draw(t, "lists") {
			m.override(strings.Join(list, " "))
			expect(t, "the list", m.overrides(), strings.Join(list, " "))
		}
	})
}
