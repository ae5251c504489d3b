package items

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

func TestOverridesChangedApartAreMergedInTheirOrder(t *testing.T) {
	for _, c := range []struct{ before, a, b, want string }{
		{"x y", "first x y", "x y last", "first x y last"},
		{"x y z", "new x y z", "x z", "new x z"},
		{"x y z", "z x y", "x=5 y z", "z x=5 y"},
		{"x y", "x=1 y", "x y=2", "x=1 y=2"},
		{"x y", "x=1 y", "x=2 y", "x=2 y"},
		{"x y", "", "x between y", "between"},
		{"x y", "", "x y", "x y"},
	} {
		f := newFleet(t)
		a, b := f.join(), f.join()
		a.override(c.before)
		b.sync()
		a.cutOff, b.cutOff = true, true
		a.override(c.a)
		b.override(c.b)
		f.settle(a, b)
		expect(t, c.a+" and "+c.b, a.overrides()+", "+b.overrides(), c.want+", "+c.want)
	}
}

func TestAListReplacesOnlyTheOverridesThatItsOperatorCanHaveSeen(t *testing.T) {
	isTheirs := func(list []rules.Override) bool { return len(list) == 1 && list[0].Match == "theirs" }
	for _, c := range []struct {
		why      string
		age      time.Duration // of a change that the sidecar has not heard of
		expected func([]rules.Override) bool
		want     int
	}{
		{"it was missed", time.Minute, anyList, 2},
		{"it came while this one waited", -time.Minute, anyList, 2},
		{"it was made just before", inTransit / 10, anyList, 1},
		{"the operator names it", time.Minute, isTheirs, 1},
	} {
		f := newFleet(t)
		a, b := f.join(), f.join()
		a.override("theirs")
		f.now = f.now.Add(c.age)
		must(t, b.Change(t.Context(), Overrides, func(d *Draft) error {
			expect(t, "it is set", d.SetOverrides([]rules.Override{{Match: "mine"}}, c.expected), true)
			return nil
		}))
		expect(t, "overrides, if "+c.why, len(b.Set(Overrides).Overrides()), c.want)
	}
}

func TestAListThatLeavesNoRoomForUnseenOverridesIsRefused(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	a.override(strings.Join(numbered("k", Overrides.Limit()), " "))
	f.now = f.now.Add(time.Minute)
	full := errors.New("full")
	err := b.Change(t.Context(), Overrides, func(d *Draft) error {
		expect(t, "it is set", d.SetOverrides([]rules.Override{{Match: "mine"}}, anyList), false)
		return full
	})
	expect(t, "the error", err, full)
	expect(t, "the overrides", b.overrides(), a.overrides())
}

func TestTheOrderHoldsWhenAGapIsTooNarrowToDivide(t *testing.T) {
	m := newFleet(t).join()
	ends := [2]string{"low", "high"}
	for i := range 200 {
		middle := fmt.Sprint("k", i)
		list := ends[0] + " " + middle + " " + ends[1]
		ends[i%2] = middle
		m.override(list)
		expect(t, "the list", m.overrides(), list)
	}
}

func TestAWriteThatAnotherCameBeforeIsMadeAgain(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	a.between = func() { b.pin("b") }
	a.pin("a")
	b.sync()
	expect(t, "the pins at both", a.pins()+", "+b.pins(), "a b, a b")
}

func TestOfTwoChangesThatExcludeEachOtherOneIsRefused(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	a.between = func() { b.pin("b") }
	taken := errors.New("taken")
	err := a.Change(t.Context(), Pins, func(d *Draft) error {
		if len(d.Keys()) > 0 {
			return taken
		}
		d.Hold(dbkey.Key{Name: "a"}, 0)
		return nil
	})
	expect(t, "the refusal", err, taken)
	expect(t, "the pins", a.pins(), "b")
}

func TestAChangeThatNeverGetsItsTurnIsKeptHere(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	a.between = func() {
		err := a.Change(ended, Pins, func(d *Draft) error {
			d.Hold(dbkey.Key{Name: "hasty"}, 0)
			return nil
		})
		expect(t, "it is unshared", errors.Is(err, ErrUnshared), true)
	}
	a.pin("first")
	f.settle(a, b)
	expect(t, "the pins", b.pins(), "first hasty")
}

func TestARemovalThatIsNoLongerListedStillHolds(t *testing.T) {
	f := newFleet(t)
	a, away := f.join(), f.join()
	a.pin("old", "stays")
	away.sync()
	away.cutOff = true
	away.pin("unshared")
	file := away.save()
	a.unpin("old")
	for _, prefix := range []string{"x", "y", "z"} {
		a.pin(numbered(prefix, 1000)...)
		a.unpin(numbered(prefix, 1000)...)
	}
	expect(t, "items stored", strings.Count(string(f.sets[Pins]), `"revision"`), 1+maxEnded)

	away.restart(file)
	f.settle(away, a)
	expect(t, "the pins at both", a.pins()+", "+away.pins(), "stays unshared, stays unshared")
}

func TestManyRemovalsOutOfTouchAreBoundedAndRemoveNothingElse(t *testing.T) {
	f := newFleet(t)
	a, away := f.join(), f.join()
	a.pin("unseen")
	away.cutOff = true
	for _, prefix := range []string{"x", "y", "z"} {
		away.pin(numbered(prefix, 1000)...)
		away.unpin(numbered(prefix, 1000)...)
	}
	expect(t, "items kept", len(away.Set(Pins).items), Pins.maxEndedHere())
	f.settle(away, a)
	expect(t, "the pins at both", a.pins()+", "+away.pins(), "unseen, unseen")
}

func TestAPinThatHasRunOutDoesNotUncoverAnEarlierOne(t *testing.T) {
	f := newFleet(t)
	a, away := f.join(), f.join()
	a.pin("k")
	away.sync()
	a.do(Pins, func(d *Draft) { d.Hold(dbkey.Key{Name: "k"}, time.Minute) })
	f.now = f.now.Add(time.Hour)
	a.pin("other")
	f.settle(away, a)
	expect(t, "the pins at both", a.pins()+", "+away.pins(), "other, other")
}

func TestAMergePastTheLimitDropsTheLatestAndSaysSo(t *testing.T) {
	for _, earlyFirst := range []bool{true, false} {
		f := newFleet(t)
		early, late := f.join(), f.join()
		early.pin(numbered("k", Pins.Limit()-1)...)
		late.sync()
		early.cutOff, late.cutOff = true, true
		early.pin("early")
		want := early.pins()
		late.pin("late")
		if earlyFirst {
			f.settle(early, late)
		} else {
			f.settle(late, early)
		}
		expect(t, "the earlier pins are kept at both", early.pins() == want && late.pins() == want, true)
		expect(t, "what is said to be dropped", fmt.Sprint(append(early.dropped, late.dropped...)), "[{0 late}]")
	}
}

func TestChangesMadeOnAWrongClockAreOrderedByTheFleets(t *testing.T) {
	for _, skew := range []time.Duration{1000 * time.Hour, -1000 * time.Hour} {
		f := newFleet(t)
		a, wrong := f.join(), f.join()
		wrong.cutOff, wrong.skew = true, skew
		a.override("before=1")
		wrong.override("before=2 after=2")
		wrong.do(Pins, func(d *Draft) { d.Hold(dbkey.Key{Name: "k"}, time.Hour) })
		ends := f.now.Add(time.Hour)
		a.override("before=1 after=1")
		f.settle(wrong, a)
		expect(t, "the later change of each", strings.Contains(a.overrides(), "before=2") && strings.Contains(a.overrides(), "after=1"), true)
		expect(t, "the pin's error", a.Set(Pins).Keys(f.now)[dbkey.Key{Name: "k"}].Sub(ends).Round(time.Minute), 0)
	}
}

func TestASidecarFromAnotherFleetAddsItsItemsAndOverrulesNone(t *testing.T) {
	f, canaries := newFleet(t), newFleet(t)
	a, canary := f.join(), canaries.join()
	a.do(Mode, func(d *Draft) { d.SetMode("observe") })
	a.pin("ours", "removed")
	a.unpin("removed")
	canaries.now = f.now.Add(time.Hour)
	canary.do(Mode, func(d *Draft) { d.SetMode("active") })
	canary.pin("theirs", "removed")
	canary.unpin(append(numbered("k", 2*maxEnded), "ours")...)

	moved := f.join()
	for _, kind := range Kinds() {
		moved.Merge(t.Context(), canary.Set(kind).Moved())
	}
	f.settle(moved, a)
	expect(t, "the mode and the pins", moved.mode()+": "+a.pins(), "observe: ours theirs")
}

func TestALaterListInFormat1ReplacesTheEarlierButUndoesNoChange(t *testing.T) {
	f := newFleet(t)
	store := func(list string) {
		f.now = f.now.Add(time.Second)
		set, err := FromVersion1(Overrides, []byte(list), f.now.UnixMicro())
		must(t, err)
		f.lists[Overrides] = set
	}
	store(`[{"match": "z"}, {"match": "gone"}, {"match": "a"}, {"match": "edited"}]`)
	m := f.join()
	m.sync()
	expect(t, "as migrated", m.overrides(), "z gone a edited")
	m.override("z a edited=5")

	store(`[{"match": "z"}, {"match": "gone"}, {"match": "added"}, {"match": "edited"}]`)
	f.settle(m)
	expect(t, "after the later list", m.overrides(), "z added edited=5")
}
