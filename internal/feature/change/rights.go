package change

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/script"
)

const (
	// rightLife is how long it is remembered whether a scope may run guards.
	rightLife = time.Second
	// maxRights is how many such answers are. At the limit all are forgotten.
	maxRights = 1024

	// Event is the kind of the events about persisted keys.
	Event events.Kind = "persist"
)

// rights knows the scopes that may run a rule's guards. That must be known beforehand,
// since a guard that Redis will not queue fails the client's own transaction.
type rights struct {
	warned atomic.Bool

	mu    sync.Mutex
	known map[rightID]right
}

type rightID struct {
	scope  script.Transactor
	policy *rules.Policy
}

type right struct {
	granted bool
	until   time.Duration
}

// MayGuard reports whether a client's user may keep k's record.
func (r *Recorder) MayGuard(client script.Transactor, k Key) bool {
	id := rightID{client, k.Policy}
	if last, current := r.rights.get(id); current {
		return last
	}
	_, err := script.Do(client, target{Key: k}.guard("try", true), target{Key: k}.guard("try", false))
	granted := !script.Forbidden(err)
	if r.rights.put(id, granted); !granted && !r.rights.warned.Swap(true) {
		const problem = "a client's user may not run scripts on " + RecordPrefix + "* and on the rule's keys, so its writes are not recorded in one step"
		r.cfg.Log.Warn("persist: "+problem, zap.String("rule", k.Policy.Match), zap.Error(err))
		r.cfg.Events.Note(Event, k.Policy.Match+": "+problem)
	}
	return granted
}

// get has one caller ask again when an answer is old, while the others go on with it.
func (s *rights) get(id rightID) (granted, current bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, found := s.known[id]
	now := clock.Now()
	if found && now >= last.until {
		s.known[id] = right{last.granted, now + rightLife}
	}
	return last.granted, now < last.until
}

func (s *rights) put(id rightID, granted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil || len(s.known) >= maxRights {
		s.known = make(map[rightID]right)
	}
	s.known[id] = right{granted, clock.Now() + rightLife}
}
