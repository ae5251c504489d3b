package rules

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// The limits of overrides. Those on durations are the ones that a file's rules have.
const (
	MaxOverrides     = 64 // one for each bit of an overrideBits
	maxOverrideMatch = 1024
	minWindow        = 10 * time.Millisecond
	maxWindow        = time.Hour
	maxHold          = 365 * 24 * time.Hour
)

// Override changes a few fields of the rule of each key that it matches, and
// leaves the rest of that rule in force. A zero field changes nothing. The tags
// are the form in which a fleet and a state file store it.
type Override struct {
	Match     string         `json:"match"`
	Threshold int            `json:"threshold,omitempty"`
	Window    time.Duration  `json:"window_ns,omitempty"`
	Hold      *time.Duration `json:"hold_ns,omitempty"` // a pointer, since 0 is a hold too
	NoCache   bool           `json:"no_cache,omitempty"`
	NoMerge   bool           `json:"no_merge,omitempty"`
}

// tunes reports whether the override says when a key is hot.
func (o Override) tunes() bool { return o.Threshold != 0 || o.Window != 0 || o.Hold != nil }

// Equal reports whether two overrides say the same.
func (o Override) Equal(other Override) bool {
	if o.Hold != nil && other.Hold != nil && *o.Hold == *other.Hold {
		o.Hold = other.Hold
	}
	return o == other
}

func (o Override) check() error {
	switch {
	case o.Match == "" || len(o.Match) > maxOverrideMatch:
		return fmt.Errorf("match: want a pattern of 1 to %d bytes", maxOverrideMatch)
	case o.Threshold < 0 || o.Threshold > math.MaxInt32:
		return fmt.Errorf("threshold: want a whole number from 1 to %d", math.MaxInt32)
	case o.Window != 0 && (o.Window < minWindow || o.Window > maxWindow):
		return errors.New("window: want a duration from 10ms to 1h")
	case o.Hold != nil && (*o.Hold < 0 || *o.Hold > maxHold):
		return errors.New("hold: want a duration from 0s to a year")
	}
	if err := CheckPattern(o.Match); err != nil {
		return fmt.Errorf("match: %w", err)
	}
	return nil
}

// CheckOverrides returns the error that WithOverrides would.
func CheckOverrides(list []Override) error {
	if len(list) > MaxOverrides {
		return fmt.Errorf("too many overrides: at most %d can be set", MaxOverrides)
	}
	for i, o := range list {
		if err := o.check(); err != nil {
			return fmt.Errorf("override %d: %w", i+1, err)
		}
	}
	return nil
}

// overrideBits has bit i for override number i.
type overrideBits uint64

// first returns the number of the earliest override, or MaxOverrides if there is none.
func (b overrideBits) first() int { return bits.TrailingZeros64(uint64(b)) }

// switchSettings is the number of ways in which caching and merging can be on or off.
const switchSettings = 4

// overrides are those of a Set.
type overrides struct {
	list     []Override
	patterns *Set // a rule for each, of which only the number is used

	tuning, noCache, noMerge overrideBits

	// changed has a place for each rule and the default, under each override that may
	// tune it or none, and each setting of the switches. A policy is made when a key
	// first needs it.
	changed []atomic.Pointer[Policy]
}

// WithOverrides returns the same rules under list, which it takes over, in place
// of any overrides that s has. The rules' match counts carry on.
//
// What any matching override turns off is off, so no override can undo another's
// NoCache or NoMerge. The other fields come from the first match that has any of them.
func (s *Set) WithOverrides(list []Override) (*Set, error) {
	if err := CheckOverrides(list); err != nil {
		return nil, err
	}
	next := *s
	if next.overrides = nil; len(list) == 0 {
		return &next, nil
	}
	all := &overrides{list: list, changed: make([]atomic.Pointer[Policy], (len(s.rules)+1)*(len(list)+1)*switchSettings)}
	patterns := make([]Policy, len(list))
	for i, o := range list {
		if patterns[i].Match = o.Match; o.tunes() {
			all.tuning |= 1 << i
		}
		if o.NoCache {
			all.noCache |= 1 << i
		}
		if o.NoMerge {
			all.noMerge |= 1 << i
		}
	}
	var err error
	all.patterns, err = NewSet(Policy{Codec: s.Codec()}, patterns)
	next.overrides = all
	return &next, err
}

// Overrides returns the overrides in force. Callers must not change them.
func (s *Set) Overrides() []Override {
	if s.overrides == nil {
		return nil
	}
	return s.overrides.list
}

// matching returns every override that matches key.
func (o *overrides) matching(key []byte) (found overrideBits) {
	s := o.patterns
	if s.decodes && isJava(key) {
		key = javaText(key)
	}
	for t, i := &s.byPrefix, 0; t != nil; t, i = t.child(key, i), i+1 {
		found |= o.matchingAmong(t.rules, key)
	}
	for t, i := &s.bySuffix, len(key)-1; t != nil; t, i = t.child(key, i), i-1 {
		found |= o.matchingAmong(t.rules, key)
	}
	return found
}

func (o *overrides) matchingAmong(candidates []int, key []byte) (found overrideBits) {
	for _, i := range candidates {
		if o.patterns.rules[i].glob.matches(key) {
			found |= 1 << i
		}
	}
	return found
}

// overridden returns the policy of a key whose rule is known, and the overrides that
// have a part in it.
func (s *Set) overridden(rule int, key []byte) (*Policy, overrideBits) {
	all := s.overrides
	found := all.matching(key)
	if found == 0 {
		return s.Rule(rule), 0
	}
	tuning := found & all.tuning
	tuner, switches := min(tuning.first(), len(all.list)), 0
	noCache, noMerge := found&all.noCache != 0, found&all.noMerge != 0
	if noCache {
		switches |= 1
	}
	if noMerge {
		switches |= 2
	}
	place := &all.changed[(rule*(len(all.list)+1)+tuner)*switchSettings+switches]
	if place.Load() == nil {
		var o Override
		if tuning != 0 {
			o = all.list[tuner]
		}
		o.NoCache, o.NoMerge = noCache, noMerge
		place.CompareAndSwap(nil, o.appliedTo(*s.Rule(rule)))
	}
	return place.Load(), found&(all.noCache|all.noMerge) | tuning&-tuning
}

func (o Override) appliedTo(p Policy) *Policy {
	p.Threshold, p.Window = cmp.Or(o.Threshold, p.Threshold), cmp.Or(o.Window, p.Window)
	if o.Hold != nil {
		p.Hold = *o.Hold
	}
	if o.NoCache {
		p.Cache, p.CacheSoldOut = false, false
	}
	if o.NoMerge && !p.Sharded() { // split and stock work by merging
		p.Merge, p.Approximate, p.Linger = false, false, 0
	}
	return &p
}
