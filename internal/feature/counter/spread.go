package counter

import (
	"context"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// permitLife is how long sub-keys are used after Redis has accepted the same on the key itself.
	permitLife = 250 * time.Millisecond
	// maxFields bounds the permits in an epoch, past which other fields go to the key itself.
	maxFields = 256
	// maxScopes bounds the scopes that a spread remembers. At the limit all are forgotten.
	maxScopes = 256
)

// spread is what this sidecar knows of a hot key that is incremented or taken from.
// A goroutine looks after it.
type spread struct {
	key   dbkey.Key
	wake  chan struct{}
	stop  context.CancelFunc
	ended chan struct{}
	err   error // of the last fold; set before ended is closed

	mu       sync.Mutex
	epoch    *epoch // nil while the key is whole
	problem  error
	lead     cost
	wantedAt time.Duration // a command came that could use a sub-key
	barred   map[script.Runner]time.Duration
	barredAt time.Duration // one came from such a scope
	shelf    shelf
}

// epoch is an open record that this sidecar has joined. The spread's mutex guards it.
type epoch struct {
	layout
	trustedUntil time.Duration
	spent        bool // it has refused a batch, or not answered
	earned       cost // since the last report
	used         bool // likewise

	writers   map[script.Runner]*writer
	permits   map[permit]verdict // at most maxFields
	estimates map[string]*estimate
}

// inUse reports whether there is an epoch, and its time in the index is over.
func (e *epoch) inUse() bool { return e != nil && e.trustedUntil > 0 }

// permit is a command that Redis must have accepted on the key itself, lately,
// for the same to be done in a sub-key. That checks the user's rights and the value.
type permit struct {
	runner script.Runner
	spec   *command.Spec
	field  string
}

type verdict struct {
	granted bool
	until   time.Duration
}

// current returns the epoch that has been joined, if any. s may be nil.
func (s *spread) current() *epoch {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.epoch
}

// join takes nil to leave. The epoch is not used before trust.
func (s *spread) join(r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epoch = nil; r != nil {
		s.epoch = &epoch{
			layout: r.layout, used: true, writers: make(map[script.Runner]*writer),
			permits: make(map[permit]verdict), estimates: make(map[string]*estimate),
		}
	}
}

// trust takes the time at which the record was asked for, which still had the epoch.
func (s *spread) trust(e *epoch, asked time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.trustedUntil = asked + trustLife
}

// abandon stops using an epoch, and has it closed unless someone has done so already.
func (s *spread) abandon(e *epoch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.spent = true
	s.signal()
}

func (s *spread) signal() { clock.Wake(s.wake) }

func (s *spread) earn(e *epoch, amount cost) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.earned += amount
}

// takeEarnings returns what there is to report.
func (s *spread) takeEarnings(e *epoch) (earned cost, used, spent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earned, used = e.earned, e.used
	e.earned, e.used = 0, false
	return earned, used, e.spent
}

// want notes a command that could use a sub-key.
func (s *spread) want(runner script.Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock.Now()
	if s.wantedAt = now; now < s.barred[runner] {
		s.barredAt = now
		return
	}
	if s.epoch != nil {
		s.epoch.used = true
	}
	if s.lead < neededLead {
		if s.lead += batchGain; s.lead >= neededLead {
			s.signal()
		}
	}
}

// charge notes a command that would cost more if the key were spread. It takes the lead no lower than least.
func (s *spread) charge(amount, least cost) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lead = min(s.lead, max(s.lead-amount, least))
}

// wanted reports whether the key has been used within d, and if so whether an epoch should pay.
func (s *spread) wanted(d time.Duration) (used, pays bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	used = clock.Now()-s.wantedAt < d
	return used, used && s.lead >= neededLead && (!s.shelf.known || s.shelf.left >= leastStock)
}

func (s *spread) report(problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problem = problem
}

func (s *spread) status() (spreading bool, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.barredAt >= s.wantedAt:
		return false, "its clients may not run scripts on heatsink:* keys"
	case s.epoch.inUse():
		return true, ""
	case s.shelf.known && s.shelf.left < leastStock:
		return false, unfit("few").Error()
	case s.problem != nil:
		return false, s.problem.Error()
	case s.lead < 0:
		return false, costly.Error()
	}
	return false, ""
}

// bar keeps a scope, which Redis has refused a sub-key, away from them for a while.
func (s *spread) bar(runner script.Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.barred = remember(s.barred, runner, clock.Now()+epochLife)
}

func remember(scopes map[script.Runner]time.Duration, runner script.Runner, until time.Duration) map[script.Runner]time.Duration {
	if scopes == nil || len(scopes) >= maxScopes {
		scopes = make(map[script.Runner]time.Duration)
	}
	scopes[runner] = until
	return scopes
}

func (s *spread) bars(runner script.Runner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return clock.Now() < s.barred[runner]
}

// use returns the epoch if a command may use it, with whether it has a permit already.
func (s *spread) use(p permit) (e *epoch, permitted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock.Now()
	if e = s.epoch; e == nil || e.spent || now >= e.trustedUntil || now < s.barred[p.runner] {
		return nil, false
	}
	v, known := e.permits[p]
	if now < v.until && !v.granted || !known && len(e.permits) >= maxFields {
		return nil, false
	}
	return e, now < v.until
}

// judge records Redis's answer to a command on the key itself, sent at that time.
func (s *spread) judge(e *epoch, p permit, granted bool, sent time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.permits[p] = verdict{granted, sent + permitLife}
}

// granted reports whether a batch that has just earned its permits has this one.
func (s *spread) granted(e *epoch, p permit) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return e != nil && e.permits[p].granted
}
