package app

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
)

const (
	// loginLife is how long Redis's word on logins stands before a request has it asked again.
	loginLife = time.Second
	// loginPatience is the longest that a request waits for a new answer. The question
	// goes on without it, so a distant Redis is heard too.
	loginPatience = 500 * time.Millisecond
)

// serveAdmin serves the admin port until ctx ends.
func (a *App) serveAdmin(ctx context.Context) error {
	user, password := a.secrets.Upstream()
	hasLogin := user != "" || password != "" || a.cfg.UpstreamTLS.Cert != ""
	ask := func(ctx context.Context) loginAnswer {
		answer := askAboutLogin(ctx, a.topology, 2*a.ownTimeout())
		if a.keeper != nil && (answer == loginNeeded || answer == openToAll) {
			a.keeper.redis.needsLogin.Store(answer == loginNeeded)
		}
		return answer
	}
	logins := newLoginWatch(ask, hasLogin || a.keeper != nil && a.keeper.redis.needsLogin.Load(), a.log)

	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if a.secrets.AdminToken() == "" { // a reload neither adds a token nor takes it away
		asking.Go(func() { logins.run(ctx) })
	}
	policy := admin.Policy{Token: a.secrets.AdminToken, RedisNeedsLogin: logins.needed}
	return admin.Serve(ctx, a.ports.admin, admin.Handler(a, policy), a.log)
}

// loginWatch knows whether Redis needs a login. It asks from the start until it has
// an answer, so that one is at hand in an outage. From then on it asks only when a
// request wants to know, so an unwatched sidecar sends nothing.
type loginWatch struct {
	ask      func(context.Context) loginAnswer
	log      *zap.Logger
	presumed bool          // the answer until Redis has given one
	wanted   chan struct{} // holds one while a request waits

	mu      sync.Mutex
	last    loginAnswer
	askedAt time.Time
	asked   chan struct{} // closed, and replaced, when a question has ended
}

func newLoginWatch(ask func(context.Context) loginAnswer, presumed bool, log *zap.Logger) *loginWatch {
	return &loginWatch{ask: ask, log: log, presumed: presumed, wanted: make(chan struct{}, 1), asked: make(chan struct{})}
}

func (w *loginWatch) run(ctx context.Context) {
	warn := sync.OnceFunc(func() { w.log.Warn(admin.TokenNeeded) })
	for ctx.Err() == nil {
		var retry <-chan time.Time
		switch w.record(w.ask(ctx)) {
		case loginNeeded:
			warn()
		case noAnswer:
			retry = time.After(loginLife)
		}
		select {
		case <-w.wanted:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// record ends a question, and returns the answer that now stands.
func (w *loginWatch) record(answer loginAnswer) loginAnswer {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A node that is silent may be the one that has asked for a login.
	if answer != noAnswer && (answer != openInPart || w.last != loginNeeded) {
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

// needed implements admin.Policy's RedisNeedsLogin.
func (w *loginWatch) needed() bool {
	if asked := w.askIfOld(); asked != nil {
		select {
		case <-asked:
		case <-time.After(loginPatience):
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last == loginNeeded || w.last == noAnswer && w.presumed
}

// askIfOld returns what to wait on for a new answer, or nil if the last will do.
func (w *loginWatch) askIfOld() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.askedAt) < loginLife {
		return nil
	}
	clock.Wake(w.wanted)
	return w.asked
}
