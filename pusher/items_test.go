package pusher

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/control/held"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/redistest"
)

func (p idle) setMode(mode string) error {
	return p.cfg.Items.Change(p.t.Context(), items.Mode, func(d *items.Draft) error {
		d.SetMode(mode)
		return nil
	})
}

// setModeAlone changes the mode while Redis refuses scripts.
func (p idle) setModeAlone(redis *redistest.Server, mode string) {
	p.t.Helper()
	redis.Do("ACL", "SETUSER", "default", "-@scripting")
	expect(p.t, "the change is unshared", errors.Is(p.setMode(mode), items.ErrUnshared), true)
	redis.Do("ACL", "SETUSER", "default", "+@scripting")
}

func (p idle) mode() string {
	mode, _ := p.cfg.Items.Set(items.Mode).Mode()
	return mode
}

func (p idle) keys(kind items.Kind) string {
	var names []string
	for key := range maps.Keys(p.cfg.Items.Set(kind).Keys(time.Now())) {
		names = append(names, key.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func hold(name string) items.Edit {
	return func(d *items.Draft) error {
		d.Hold(dbkey.Key{Name: name}, 0)
		return nil
	}
}

func TestConcurrentChangesAreAllKept(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	b.cfg.Items.AssumeClock(time.Now().Add(-1000 * time.Hour))
	// b writes between a's reading and a's writing.
	between := sync.OnceFunc(func() { b.must(b.cfg.Items.Change(t.Context(), items.Pins, hold("b"))) })
	a.must(a.cfg.Items.Change(t.Context(), items.Pins, func(d *items.Draft) error {
		between()
		return hold("a")(d)
	}))
	b.must(b.beat(t.Context()))
	expect(t, "the pins at both", a.keys(items.Pins)+", "+b.keys(items.Pins), "a b, a b")
}

func TestABeatReadsNothingMoreWhileAllAgree(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	a.must(a.beat(t.Context()))
	a.must(a.setMode("observe"))
	a.must(a.cfg.Items.Change(t.Context(), items.Pins, hold("k")))
	b.must(b.beat(t.Context()))
	before := redis.Calls("evalsha")
	a.must(a.beat(t.Context()))
	b.must(b.beat(t.Context()))
	expect(t, "scripts", redis.Calls("evalsha")-before, 2)
}

func TestTheFleetsListWinsOverOneFromAStateFileInFormat1(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	// As low a revision as a list can have.
	redis.Do("HSET", "heatsink:fleet:v1:{f}:state", "pins", `[{"key":"ZmxlZXQ=","db":0}]`, "pins:revision", "1")
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	for _, kind := range []items.Kind{items.Pins, items.Prewarm} {
		b.cfg.Items.Merge(t.Context(), items.FromKeys(kind, held.List{{Name: "file"}: {}}))
	}
	b.must(b.beat(t.Context()))
	a.must(a.beat(t.Context()))
	expect(t, "the pins", b.keys(items.Pins), "fleet")
	expect(t, "a list that the fleet lacked", a.keys(items.Prewarm), "file")
}

func TestAModeChosenOutOfTouchWinsOverAnEarlierOneThatWasNeverRead(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	redis.Do("HSET", a.store.state.name, "mode", `"active"`, "mode:revision", fmt.Sprint(time.Now().Add(-time.Minute).UnixMicro()))
	b.cfg.Items.AssumeClock(time.Now().Add(-1000 * time.Hour))
	b.setModeAlone(redis, "observe")
	b.must(b.beat(t.Context()))
	a.must(a.beat(t.Context()))
	expect(t, "the mode at both", a.mode()+" "+b.mode(), "observe observe")
}

func TestAModeChosenOutOfTouchLosesToALaterOne(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	b.cfg.Items.AssumeClock(time.Now().Add(1000 * time.Hour))
	b.setModeAlone(redis, "active")
	a.must(a.setMode("observe"))
	b.must(b.beat(t.Context()))
	a.must(a.beat(t.Context()))
	expect(t, "the mode at both", a.mode()+" "+b.mode(), "observe observe")
}

func TestTwoModesWithOneRevisionEndAsOne(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	redis.Do("HSET", a.store.state.name, "mode", `"active"`, "mode:revision", fmt.Sprint(time.Now().Add(time.Hour).UnixMicro()))
	a.must(a.beat(t.Context()))
	b.must(b.beat(t.Context()))
	a.setModeAlone(redis, "active")
	b.setModeAlone(redis, "observe")
	for _, p := range []idle{a, b, a} {
		p.must(p.beat(t.Context()))
	}
	expect(t, "the mode at both", a.mode()+" "+b.mode(), "observe observe")
}

func TestAfterAFlushANewSidecarIsSureOfTheModeOnceAnotherSaysThatItIsBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newIdle(t, redis.Addr, "a"), newIdle(t, redis.Addr, "b")
	a.must(a.setMode("observe"))
	a.must(a.beat(t.Context()))
	redistest.Dial(t, redis.Addr).Do("SUBSCRIBE", a.store.channel) // as a does when it runs
	redis.Do("FLUSHALL")
	b.must(b.beat(t.Context()))
	expect(t, "sure of an empty store", b.sure, false)
	b.must(b.beat(t.Context()))
	b.must(b.beat(t.Context()))
	expect(t, "sure by its own word", b.sure, false)
	a.must(a.beat(t.Context())) // puts the mode back
	a.must(a.beat(t.Context())) // and says so
	b.must(b.beat(t.Context()))
	expect(t, "sure, and of what", fmt.Sprint(b.sure, " ", b.mode()), "true observe")
	expect(t, "b's repairs", b.Stats().FleetRepairs, 0)
}

func TestAFailureOfRedisMakesNoNewSidecarSureOfTheMode(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string][]string{
		"scripts are refused": {"ACL", "SETUSER", "default", "-@scripting"},
		"writes are refused":  {"ACL", "SETUSER", "default", "-@write"},
	} {
		t.Run(name, func(t *testing.T) {
			redis := redistest.Start(t)
			early, late := newIdle(t, redis.Addr, "early"), newIdle(t, redis.Addr, "late")
			redistest.Dial(t, redis.Addr).Do("SUBSCRIBE", early.store.channel) // a sidecar that has yet to put the mode back
			early.must(early.beat(t.Context()))
			redis.Do("FLUSHALL")
			redis.Do(fail...)
			for _, p := range []idle{early, late} {
				expect(t, "the beat fails", p.beat(t.Context()) != nil, true)
				expect(t, p.cfg.ID+" is sure", p.sure, false)
			}
		})
	}
}

// Valkey 9 answers PUBSUB NUMSUB with numbers like these while it resizes a channel's table.
func TestAnAbsurdCountOfListenersGivesTheLongestWait(t *testing.T) {
	for others := 140260357861530; others < 140300000000000; others += 1_000_000_007 {
		expect(t, "within the wait", roll{others: others}.complete(0, 59*time.Second), false)
		expect(t, "after it", roll{others: others}.complete(0, 61*time.Second), true)
	}
}

func TestAListenerThatNeverBeatsIsWaitedForTwoBeats(t *testing.T) {
	expect(t, "at first", roll{others: 1}.complete(0, time.Second), false)
	expect(t, "after the wait", roll{others: 1}.complete(0, 3*time.Second), true)
	old := roll{epochAge: time.Minute, mode: 7, others: 1}
	expect(t, "in an old store", old.complete(7, 0), true)
	expect(t, "in an old store whose mode was lost before the read", old.complete(0, 0), false)
}
