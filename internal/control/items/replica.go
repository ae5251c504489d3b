package items

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"heatsink/internal/redis/dbkey"
)

// Sidecar is what a Replica acts on. Calls for one kind come one at a time.
type Sidecar interface {
	// Apply puts a set in force.
	Apply(ctx context.Context, set Set)
	// Dropped tells of items that a merge had no room for. An override is named by its match.
	Dropped(kind Kind, names []dbkey.Key)
}

// Replica is one sidecar's copy of the items.
type Replica struct {
	sidecar Sidecar
	store   Store // nil for a lone sidecar
	slots   map[Kind]*slot
	changes atomic.Uint64

	mu      sync.Mutex
	clock   time.Time // the fleet's, as of clockAt
	clockAt time.Time

	correcting sync.Once // the first reading of the fleet's clock
}

// A slot holds the set of one kind.
type slot struct {
	turn *semaphore.Weighted // to speak to the Store; a mutex that a context can give up on
	read atomic.Bool         // the fleet's set has been merged in

	mu    sync.Mutex          // never held while the Store is waited for
	set   atomic.Pointer[Set] // stored under mu
	stamp string              // that of the fleet's set while the two are equal, or else ""
}

// NewReplica returns a Replica that is empty, in no fleet, and on the machine's clock.
func NewReplica(sidecar Sidecar) *Replica {
	r := &Replica{sidecar: sidecar, slots: map[Kind]*slot{}}
	for _, kind := range Kinds() {
		r.slots[kind] = &slot{turn: semaphore.NewWeighted(1)}
		r.slots[kind].set.Store(new(Empty(kind)))
	}
	r.AssumeClock(time.Now())
	return r
}

// Set returns the items of a kind.
func (r *Replica) Set(kind Kind) Set { return *r.slots[kind].set.Load() }

// Changes returns a number that rises after any Set has changed.
func (r *Replica) Changes() uint64 { return r.changes.Load() }

// Merge takes in a set that did not come from the Store, such as one that was saved.
func (r *Replica) Merge(ctx context.Context, other Set) {
	r.update(ctx, other.kind, func(s Set) Set { return merge(s, other, r.Now()) })
}

// ChangeHere makes a change without waiting for the fleet, which gets it at the next Sync.
func (r *Replica) ChangeHere(ctx context.Context, kind Kind, edit Edit) error {
	return r.changeHere(ctx, kind, func(s Set) (Set, error) { return s.edited(edit, s, r.Now()) })
}

func (r *Replica) changeHere(ctx context.Context, kind Kind, change func(Set) (Set, error)) (err error) {
	r.update(ctx, kind, func(s Set) Set {
		var next Set
		if next, err = change(s); err != nil {
			return s
		}
		return next
	})
	return err
}

// update is the one way by which a set changes. It returns the new set.
func (r *Replica) update(ctx context.Context, kind Kind, change func(Set) Set) Set {
	s := r.slots[kind]
	s.mu.Lock()
	defer s.mu.Unlock()
	last := *s.set.Load()
	next, dropped := change(last).bounded(r.Now())
	if len(dropped) > 0 {
		r.sidecar.Dropped(kind, dropped)
	}
	if !next.equal(last) {
		s.stamp = ""
		s.set.Store(&next)
		r.changes.Add(1)
		r.sidecar.Apply(ctx, next)
	}
	return next
}

// Now returns the time that the items are on: the fleet's, or what AssumeClock was
// told. It ignores steps of the machine's clock.
func (r *Replica) Now() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clock.Add(time.Since(r.clockAt))
}

// AssumeClock sets the clock, until the fleet tells the time.
func (r *Replica) AssumeClock(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clock, r.clockAt = now.Round(0), time.Now()
}

// leastSkew is the smallest error of an assumed clock that is corrected. A smaller
// one may be only the delay of a reply.
const leastSkew = 500 * time.Millisecond

// SetClock takes the time from the fleet. The first call also corrects the changes
// that were made on an assumed clock.
func (r *Replica) SetClock(ctx context.Context, now time.Time) {
	first := false
	r.correcting.Do(func() {
		first = true
		behind := now.Sub(r.Now())
		if r.AssumeClock(now); behind.Abs() < leastSkew {
			return
		}
		for kind, s := range r.slots {
			r.update(ctx, kind, func(set Set) Set { return set.shifted(behind) })
			s.mu.Lock()
			r.sidecar.Apply(ctx, *s.set.Load()) // other keys may be in force by this clock
			s.mu.Unlock()
		}
	})
	if !first {
		r.AssumeClock(now)
	}
}
