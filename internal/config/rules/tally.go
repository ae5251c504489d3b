package rules

import "math"

// A Tally looks up policies for one client, and counts which rules matched.
//
// A counter that all cores wrote to would cost more than the lookup, so the
// counts stay here, two bytes a rule, until one is full or Flush is called. The
// zero value is ready. Its owner guards it.
type Tally struct {
	set    *Set
	counts []uint16 // the rules, the default, and then the overrides
}

// For is s.For, counted.
func (t *Tally) For(s *Set, key []byte) *Policy {
	if t.set != s {
		t.Flush()
		t.set, t.counts = s, make([]uint16, len(s.rules)+1+len(s.Overrides()))
	}
	rule := 0
	if len(s.rules) > 0 {
		rule = s.Number(key)
	}
	t.count(rule)
	if s.overrides == nil {
		return s.Rule(rule)
	}
	p, applied := s.overridden(rule, key)
	for ; applied != 0; applied &= applied - 1 {
		t.count(len(s.rules) + 1 + applied.first())
	}
	return p
}

func (t *Tally) count(i int) {
	if t.counts[i]++; t.counts[i] == math.MaxUint16 {
		t.Flush()
	}
}

// Flush adds the counts to their Set.
func (t *Tally) Flush() {
	for i, n := range t.counts {
		switch shared := t.set.matches; {
		case n == 0:
		case i < len(shared):
			shared[i].Add(uint64(n))
		default:
			t.set.overrides.patterns.matches[i-len(shared)].Add(uint64(n))
		}
	}
	clear(t.counts)
}

// Matches returns how many flushed lookups found rule number i, or the default for Len.
func (s *Set) Matches(i int) uint64 { return s.matches[i].Load() }

// OverrideMatches is Matches for override number i.
func (s *Set) OverrideMatches(i int) uint64 { return s.overrides.patterns.Matches(i) }
