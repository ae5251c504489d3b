package rules

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func overriddenSet(t testing.TB) *Set {
	t.Helper()
	base, err := NewSet(Policy{Threshold: 100, Cache: true}, []Policy{
		{Match: "feed:*", Threshold: 20, Window: time.Minute, Hold: time.Hour, MaxAge: 5, Cache: true, Merge: true, ReadFromReplica: true},
		{Match: "lock:*", Threshold: 30},
	})
	if err != nil {
		t.Fatal(err)
	}
	s, err := base.WithOverrides([]Override{
		{Match: "*:1", Hold: new(time.Duration), NoCache: true},
		{Match: "*:?", Threshold: 7, Window: time.Second},
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAnOverrideKeepsTheRestOfTheKeysOwnRule(t *testing.T) {
	s := overriddenSet(t)
	for key, c := range map[string]struct {
		rule   int
		change func(*Policy)
	}{
		"feed:1":  {0, func(p *Policy) { p.Hold, p.Cache = 0, false }},
		"feed:2":  {0, func(p *Policy) { p.Threshold, p.Window = 7, time.Second }},
		"lock:2":  {1, func(p *Policy) { p.Threshold, p.Window = 7, time.Second }},
		"other:1": {2, func(p *Policy) { p.Cache = false }},
		"feed:22": {0, func(*Policy) {}},
	} {
		want := *s.Rule(c.rule)
		c.change(&want)
		if got := s.For([]byte(key)); !reflect.DeepEqual(*got, want) || got != new(Tally).For(s, []byte(key)) {
			t.Errorf("%s: got %+v, want %+v", key, *got, want)
		}
	}
	if plain, _ := s.WithOverrides(nil); !plain.For([]byte("feed:1")).Cache || plain.Digest() != s.Digest() {
		t.Error("the overrides changed the rules themselves")
	}
}

func TestWhatAnOverrideTurnsOffStaysOffInAnyOrder(t *testing.T) {
	base, _ := NewSet(Policy{Threshold: 100, Cache: true, Merge: true, Linger: time.Millisecond}, []Policy{
		{Match: "cart:stock:7", Stock: 4, Merge: true, CacheSoldOut: true},
	})
	list := []Override{{Match: "cart:7"}, {Match: "*", Threshold: 5}, {Match: "cart:*", NoCache: true}, {Match: "*:7", NoMerge: true}}
	list = append(list, slices.Repeat([]Override{{Match: "other", NoCache: true}}, MaxOverrides-len(list))...)
	for i := range list {
		s, _ := base.WithOverrides(slices.Concat(list[i:], list[:i]))
		var tally Tally
		if p := tally.For(s, []byte("cart:7")); p.Cache || p.Merge || p.Linger != 0 || p.Threshold != 5 {
			t.Errorf("from %d on, cart:7 has %+v", i, *p)
		}
		tally.Flush()
		for j, o := range s.Overrides() {
			if applies := o.Match != "other" && o.Match != "cart:7"; (s.OverrideMatches(j) == 1) != applies {
				t.Errorf("from %d on, %s has %d matches", i, o.Match, s.OverrideMatches(j))
			}
		}
		if p := s.For([]byte("cart:8")); p.Cache || !p.Merge {
			t.Errorf("from %d on, cart:8 has %+v", i, *p)
		}
		if p := s.For([]byte("cart:stock:7")); p.CacheSoldOut || !p.Merge {
			t.Errorf("from %d on, the stock has %+v", i, *p)
		}
	}
}

func TestBadOverridesAreNamed(t *testing.T) {
	for want, list := range map[string][]Override{
		"override 2: match":     {{Match: "a"}, {Match: "[a"}},
		"override 1: match":     {{}},
		"override 1: threshold": {{Match: "a", Threshold: -1}},
		"override 1: window":    {{Match: "a", Window: time.Millisecond}},
		"override 1: hold":      {{Match: "a", Hold: new(-time.Second)}},
		"too many":              make([]Override, MaxOverrides+1),
	} {
		if _, err := overriddenSet(t).WithOverrides(list); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestMatchesAreCountedExactlyAcrossAChangeOfOverrides(t *testing.T) {
	s := overriddenSet(t)
	var tally Tally
	for range 70_000 {
		tally.For(s, []byte("lock:2"))
	}
	plain, _ := s.WithOverrides(nil)
	tally.For(plain, []byte("lock:2"))
	tally.For(plain, []byte("other"))
	tally.Flush()
	got := []uint64{plain.Matches(0), plain.Matches(1), plain.Matches(2), s.OverrideMatches(0), s.OverrideMatches(1)}
	if want := []uint64{0, 70_001, 1, 0, 70_000}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCountedLookupsDoNotAllocate(t *testing.T) {
	s, key := overriddenSet(t), []byte("feed:1")
	var tally Tally
	if n := testing.AllocsPerRun(100, func() { tally.For(s, key) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTheDigestFollowsTheRules(t *testing.T) {
	digest := func(p Policy) string {
		s, _ := NewSet(Policy{}, []Policy{p})
		return s.Digest()
	}
	if a := digest(Policy{Match: "a"}); a != digest(Policy{Match: "a"}) || a == digest(Policy{Match: "a", Merge: true}) {
		t.Error("equal rules must have equal digests, and others not")
	}
}

func BenchmarkCountingMatches(b *testing.B) {
	s, _ := overriddenSet(b).WithOverrides(nil)
	key := []byte("feed:1")
	b.Run("plain", func(b *testing.B) {
		for b.Loop() {
			s.For(key)
		}
	})
	b.Run("counted", func(b *testing.B) {
		var tally Tally
		for b.Loop() {
			tally.For(s, key)
		}
	})
}
