package login

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
)

const (
	// answerLife is how long Redis's word on logins stands before a request has it asked again.
	answerLife = time.Second
	// patience is the longest that a request waits for a new answer. The question
	// goes on without it, so a distant Redis is heard too.
	patience = 500 * time.Millisecond
)

// Watch knows whether Redis needs a login. It asks from the start until it has
// an answer, so that one is at hand in an outage. From then on it asks only when a
// request wants to know, so an unwatched sidecar sends nothing.
type Watch struct {
	ask      func(context.Context) Answer
	log      *zap.Logger
	presumed bool          // the answer until Redis has given one
	wanted   chan struct{} // holds one while a request waits

	mu      sync.Mutex
	last    Answer
	askedAt time.Time
	asked   chan struct{} // closed, and replaced, when a question has ended
}

// NewWatch returns a Watch that Run will start.
func NewWatch(ask func(context.Context) Answer, presumed bool, log *zap.Logger) *Watch {
	return &Watch{ask: ask, log: log, presumed: presumed, wanted: make(chan struct{}, 1), asked: make(chan struct{})}
}

// Run asks until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	warn := sync.OnceFunc(func() { w.log.Warn(admin.TokenNeeded) })
	for ctx.Err() == nil {
		var retry <-chan time.Time
		switch w.record(w.ask(ctx)) {
		case Needed:
			warn()
		case NoAnswer:
			retry = time.After(answerLife)
		}
		select {
		case <-w.wanted:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// record ends a question, and returns the answer that now stands.
func (w *Watch) record(answer Answer) Answer {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A node that is silent may be the one that has asked for a login.
	if answer != NoAnswer && (answer != OpenInPart || w.last != Needed) {
		w.last = answer
	}
	w.askedAt = time.Now()
	select {
	case <-w.wanted: // by a request that this answers
	default:
	}
	close(w.asked)
	w.asked = make(chan struct{})
	return w.last
}

// Needed implements admin.Policy's RedisNeedsLogin.
func (w *Watch) Needed() bool {
	if asked := w.askIfOld(); asked != nil {
		select {
		case <-asked:
		case <-time.After(patience):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last == Needed || w.last == NoAnswer && w.presumed
}

// askIfOld returns what to wait on for a new answer, or nil if the last will do.
func (w *Watch) askIfOld() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.askedAt) < answerLife {
		return nil
	}
	clock.Wake(w.wanted)
	return w.asked
}
