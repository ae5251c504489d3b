package rules

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// The limits of overrides. Those on durations are the ones that a file's rules have.
const (
	MaxOverrides     = 64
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
}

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

// overrides are those of a Set.
type overrides struct {
	list     []Override
	patterns *Set // a rule for each, of which only the number is used

	// changed holds a row for each override, with a place for each rule and the
	// default. A policy is made when a key first needs it.
	changed []atomic.Pointer[Policy]
}

// WithOverrides returns the same rules under list, which it takes over, in place
// of any overrides that s has. The first that matches a key is the one that
// applies. The rules' match counts carry on.
func (s *Set) WithOverrides(list []Override) (*Set, error) {
	if err := CheckOverrides(list); err != nil {
		return nil, err
	}
	next := *s
	if next.overrides = nil; len(list) == 0 {
		return &next, nil
	}
	patterns := make([]Policy, len(list))
	for i, o := range list {
		patterns[i].Match = o.Match
	}
	set, err := NewSet(Policy{Codec: s.Codec()}, patterns)
	next.overrides = &overrides{list, set, make([]atomic.Pointer[Policy], len(list)*(len(s.rules)+1))}
	return &next, err
}

// Overrides returns the overrides in force. Callers must not change them.
func (s *Set) Overrides() []Override {
	if s.overrides == nil {
		return nil
	}
	return s.overrides.list
}

// overridden returns the policy of a key whose rule is known, and the number of
// its override, or -1.
func (s *Set) overridden(rule int, key []byte) (*Policy, int) {
	i := s.overrides.patterns.Number(key)
	if i == len(s.overrides.list) {
		return s.Rule(rule), -1
	}
	place := &s.overrides.changed[i*(len(s.rules)+1)+rule]
	if p := place.Load(); p != nil {
		return p, i
	}
	p, o := *s.Rule(rule), s.overrides.list[i]
	p.Threshold, p.Window = cmp.Or(o.Threshold, p.Threshold), cmp.Or(o.Window, p.Window)
	p.Cache = p.Cache && !o.NoCache
	if o.Hold != nil {
		p.Hold = *o.Hold
	}
	place.CompareAndSwap(nil, &p)
	return place.Load(), i
}
