package items

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"heatsink/internal/clock"
)

// Store is where a fleet keeps its copy of the sets.
type Store interface {
	Read(ctx context.Context, kind Kind) (Stored, error)
	// Write replaces a set and returns its new stamp, or "" if the store no longer
	// has the stamp that was read.
	Write(ctx context.Context, set Set, read string) (stamp string, err error)
}

// Stored is what a Store has of one kind.
type Stored struct {
	Set      Set
	Version1 Set       // the list in format 1, as FromVersion1 gives it
	Stamp    string    // never empty, and different after any write
	Now      time.Time // on the fleet's clock
}

// ErrUnshared marks a change that holds here, but that the fleet may not have yet.
var ErrUnshared = errors.New("the fleet's Redis failed")

var errContended = errors.New("other sidecars keep writing the same items")

// maxAttempts is how often a set is merged anew after another sidecar wrote first.
const maxAttempts = 32

// Join makes the Replica part of a fleet. Call it before Change and Sync.
func (r *Replica) Join(store Store) { r.store = store }

// HasRead reports whether the fleet's items of a kind have ever been merged in.
func (r *Replica) HasRead(kind Kind) bool { return r.slots[kind].read.Load() }

// UnsharedMode returns the mode as other sidecars are to merge it, and reports
// whether it was chosen here and the fleet is not known to have it.
func (r *Replica) UnsharedMode() (Set, bool) {
	set := r.Set(Mode)
	return set.shared(r.Now()), set.items[id{}].unshared
}

// Change makes a change to what the fleet has now, so that edit can refuse it on
// good grounds. If the fleet fails or ctx ends, it makes the change to this copy
// and returns ErrUnshared. Any other error is edit's, and nothing has changed.
func (r *Replica) Change(ctx context.Context, kind Kind, edit Edit) error {
	if r.store == nil {
		return r.ChangeHere(ctx, kind, edit)
	}
	had, start := r.Set(kind), time.Now()
	began := func() time.Time { return r.Now().Add(-time.Since(start)) } // the clock may yet be set
	turn := r.slots[kind].turn
	failure := turn.Acquire(ctx, 1)
	if failure == nil {
		defer turn.Release(1)
		var refusal error
		change := func(s Set) (Set, error) { return s.edited(edit, s.seenAt(began(), had), r.Now()) }
		if _, refusal, failure = r.exchange(ctx, kind, change); failure == nil {
			return refusal
		}
	}
	// It is dated before the wait for the fleet, during which others may have made later ones.
	change := func(s Set) (Set, error) { return s.edited(edit, s.seenAt(began(), had), began()) }
	if err := r.changeHere(context.WithoutCancel(ctx), kind, change); err != nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnshared, failure)
}

// Sync gives this copy and the fleet's what the other lacks, unless the stamp that
// the fleet is said to have shows that they agree. It reports whether it wrote.
func (r *Replica) Sync(ctx context.Context, kind Kind, stamp string) (wrote bool, err error) {
	s := r.slots[kind]
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer s.turn.Release(1)
	s.mu.Lock()
	agreed := stamp != "" && stamp == s.stamp
	s.mu.Unlock()
	if !agreed {
		wrote, _, err = r.exchange(ctx, kind, func(s Set) (Set, error) { return s, nil })
	}
	return wrote, err
}

// exchange merges in the fleet's set, changes the result, and writes that back if it
// differs. The write fails if another came between, and then all is done again: so
// no write loses another, and of two changes that exclude each other one is refused.
func (r *Replica) exchange(ctx context.Context, kind Kind, change func(Set) (Set, error)) (wrote bool, refusal, failure error) {
	for attempt := range maxAttempts {
		stored, err := r.store.Read(ctx, kind)
		if err != nil {
			return false, nil, err
		}
		r.SetClock(ctx, stored.Now)
		now := r.Now()
		mine := r.update(ctx, kind, func(s Set) Set { return merge(merge(s, stored.Set, now), stored.Version1, now) })
		r.slots[kind].read.Store(true)
		next, err := change(mine)
		if err != nil {
			return false, err, nil
		}
		if next.equal(stored.Set) {
			r.agree(next, stored.Stamp)
			return false, nil, nil
		}
		next = next.shared(now)
		stamp, err := r.store.Write(ctx, next, stored.Stamp)
		if err != nil {
			return false, nil, err
		}
		if stamp != "" {
			r.update(ctx, kind, func(s Set) Set { return merge(s, next, now) })
			r.agree(next, stamp)
			return true, nil, nil
		}
		clock.Sleep(ctx, rand.N(time.Duration(attempt+1)*2*time.Millisecond))
	}
	return false, nil, errContended
}

// agree notes the stamp of the fleet's set, unless this copy has changed meanwhile.
func (r *Replica) agree(stored Set, stamp string) {
	s := r.slots[stored.kind]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.set.Load().equal(stored) {
		s.stamp = stamp
	}
}
