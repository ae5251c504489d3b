package topology

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"heatsink/internal/redis/upstream"
)

const (
	// New connections cause at most checkBurst checks at once, and checkRate a second
	// after that. One that is over the limit is covered by the next look.
	checkBurst = 50
	checkRate  = 10
	// samples is how many more connections must meet a new server before it is
	// believed. Behind a balancer that picks one of two, they do once in 65,536 times.
	samples = 16
	// No check is made for a while after they have disagreed. That may be in the middle
	// of a move, so the pause starts short, and doubles while they go on doing so.
	firstPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	// closeTime is how long the witness is watched before its server is taken to be alive.
	closeTime = 20 * time.Millisecond
)

// plain keeps all the connections to a plain address on one server at a time.
//
// A name is resolved here, and the Node dials the result. The same address can come
// to lead elsewhere too, as a virtual IP or a TCP proxy does. So each dial is
// followed by a check, on a new connection, of which server is there. When it is
// another, the Node is replaced and retired.
//
// One such connection stays open as the witness. If it was lost in an outage, so were
// the others: the server was restarted or has died, and the Node stays, with the
// clients that wait for it to be back.
type plain struct {
	t       *Topology
	current atomic.Pointer[server] // nil unless the upstream is a single server; replaced in a turn
	limit   *rate.Limiter

	owed     atomic.Bool // the next look must check
	readOnly atomic.Bool // the next look must ask the witness for its role

	// turn holds a token while the fields below are in use. It comes before t.mu.
	turn        chan struct{}
	witness     *upstream.Probe // nil until the Node has dialled
	checkedAt   time.Time       // when the latest check to be answered began
	pausedUntil time.Time
	pause       time.Duration // the latest
	stopped     bool
}

// A server is what the Node's connections lead to. It never changes once it is stored.
type server struct {
	identity
	target     string // the resolved address
	tried      Login  // the sidecar's own when it was last asked
	hadPrimary bool   // it, or one before it, has said that it is a primary
	failure    error  // of the latest check
}

func (s *server) demoted() bool { return s.hadPrimary && s.replica }

// logins returns the ones to try. One that was refused is not tried again.
func (s *server) logins(own Login) []Login {
	if own != s.tried {
		return []Login{own, s.login}
	}
	return []Login{s.login}
}

func newPlain(t *Topology) *plain {
	return &plain{t: t, limit: rate.NewLimiter(checkRate, checkBurst), turn: make(chan struct{}, 1)}
}

func (p *plain) start(s *server) {
	if s.hidesID {
		p.t.config.Log.Warn("Redis refuses the sidecar INFO, so a virtual IP or proxy that moves between two live primaries is not followed")
	}
	p.current.Store(s)
	p.t.apply(singleLayout(p.t.config.Address, nil))
}

func (p *plain) stop() {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	p.stopped = true
	p.setWitness(nil)
}

// target returns where to dial for an address.
func (p *plain) target(address string) string {
	if s := p.current.Load(); s != nil && address == p.t.config.Address {
		return s.target
	}
	return address
}

// inTurn calls f with the current server, if there is one.
func (p *plain) inTurn(ctx context.Context, f func(*server) error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s := p.current.Load(); s != nil && !p.stopped {
		return f(s)
	}
	return nil
}

// confirm is the Node's Confirm. Those who have dialled by the time a check begins
// share it. A server that is slow to answer gets the benefit of the doubt.
func (p *plain) confirm(ctx context.Context) {
	dialled := time.Now()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := p.inTurn(ctx, func(s *server) error {
		switch {
		case p.checkedAt.After(dialled), s.hidesID && p.witness != nil:
		case dialled.Before(p.pausedUntil) || !p.limit.Allow():
			p.owed.Store(true)
		default:
			return p.check(ctx, s, s.target)
		}
		return nil
	})
	if err != nil {
		p.checkSoon()
	}
}

func (p *plain) checkSoon() {
	p.owed.Store(true)
	p.t.Nudge()
}

// look checks if there is a reason to, and otherwise sends no command.
func (p *plain) look(ctx context.Context) error {
	return p.inTurn(ctx, func(s *server) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		lost := p.witnessLost(time.Millisecond)
		if p.witness != nil && !lost {
			if p.t.config.Options.KeepAlive > 0 {
				p.witness.KeepAlive()
			}
			if p.readOnly.Swap(false) {
				s = p.askRole(ctx, s)
			}
		}
		doubt := p.owed.Load() && time.Now().After(p.pausedUntil) || p.t.Map().Shards[0].Primary.RecentFailure() != nil
		if !doubt && !lost && !s.demoted() && s.failure == nil && s.tried == p.t.ownLogin() {
			return nil
		}
		return p.check(ctx, s, s.target)
	})
}

// askRole asks the server that the open connections are on, wherever a new one leads.
func (p *plain) askRole(ctx context.Context, s *server) *server {
	self, refused, err := greetProbe(ctx, p.witness)
	if err != nil && refused == "" {
		p.setWitness(nil) // it was closed for being slow, which says nothing of the others
		p.checkSoon()
	}
	if err != nil || refused != "" {
		return s
	}
	next := *s
	next.replica = next.replica || self.replica
	p.current.Store(&next)
	return &next
}

// check asks which server is at target, and follows it.
func (p *plain) check(ctx context.Context, s *server, target string) error {
	began, own := time.Now(), p.t.ownLogin()
	p.owed.Store(false)
	probe, found, err := p.t.identify(ctx, p.t.config.Address, target, s.logins(own))
	if err != nil {
		if target == s.target {
			next := *s
			next.failure = err
			p.current.Store(&next)
		}
		return err
	}
	p.checkedAt = began
	p.follow(ctx, s, &server{identity: found, target: target, tried: own}, probe)
	return nil
}

// follow acts on what a new connection has found, and takes over that connection.
func (p *plain) follow(ctx context.Context, s, found *server, probe *upstream.Probe) {
	found.hadPrimary = s.hadPrimary || found.isPrimary()
	elsewhere := found.differsFrom(s.identity) || found.target != s.target && !found.sameAs(s.identity)
	moved, outage := false, p.t.Map().Shards[0].Primary.HadOutage()
	switch {
	case found.cluster:
		probe.Close()
		p.setWitness(nil)
		p.t.withdraw()
		return
	case s.demoted() && found.isPrimary():
		moved = true
	case found.sameAs(s.identity), elsewhere && outage && p.witnessLost(closeTime), !elsewhere && p.witnessLost(time.Millisecond):
	case elsewhere && (found.target != s.target || p.unanimous(ctx, found)):
		moved = true
	case elsewhere, p.witness != nil && (s.locked == "" || found.locked != "") && found.runID == "":
		// There is no telling that this connection is where the others are.
		probe.Close()
		next := *s
		next.login, next.locked, next.hidesID, next.tried, next.failure = found.login, found.locked, found.hidesID, found.tried, nil
		p.current.Store(&next)
		return
	}
	p.setWitness(probe)
	p.current.Store(found)
	if moved {
		p.t.replacePrimary()
		p.t.config.Log.Info("the upstream has restarted or leads to another server; its clients must connect again",
			zap.String("address", p.t.config.Address), zap.String("resolved", found.target))
	}
}

// unanimous tells a move from a balancer, which spreads connections over servers that
// must then be taken as one.
func (p *plain) unanimous(ctx context.Context, found *server) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	var asking sync.WaitGroup
	var disputed atomic.Bool
	for range samples {
		asking.Go(func() {
			if self, _ := p.t.glance(ctx, p.t.config.Address, found.target, []Login{found.login}); self.differsFrom(found.identity) {
				disputed.Store(true)
			}
		})
	}
	asking.Wait()
	if disputed.Load() {
		if p.pause = min(2*p.pause, longestPause); time.Since(p.pausedUntil) > longestPause {
			p.pause = firstPause
			p.t.config.Log.Warn("the upstream leads to several servers, which are taken as one", zap.String("address", p.t.config.Address))
		}
		p.pausedUntil = time.Now().Add(p.pause)
		p.owed.Store(true) // it may have been in the middle of a move
	}
	return !disputed.Load()
}

func (p *plain) witnessLost(wait time.Duration) bool { return p.witness != nil && p.witness.Lost(wait) }

func (p *plain) setWitness(probe *upstream.Probe) {
	if p.witness != nil {
		p.witness.Close()
	}
	p.witness = probe
}

// ReadOnly hints that the primary may have turned replica. A client can cause any
// reply, so the next look asks. It never waits.
func (t *Topology) ReadOnly() {
	t.plain.readOnly.Store(true)
	t.plain.checkSoon()
}

// WantsLogin reports whether the upstream is taken for a single server only because
// it does not let the sidecar in.
func (t *Topology) WantsLogin() bool {
	s := t.plain.current.Load()
	return s != nil && s.locked != ""
}

// Lend asks the server what it is with a client's login. If that is accepted, it
// serves for the same question later, and for nothing else.
func (t *Topology) Lend(ctx context.Context, login Login) {
	if !t.WantsLogin() {
		return
	}
	p := t.plain
	ctx, cancel := t.bound(ctx)
	defer cancel()
	target := p.target(t.config.Address)
	probe, found, err := t.identify(ctx, t.config.Address, target, []Login{login}) // out of turn: it may be a guess
	if err != nil {
		return
	}
	taken := false
	if found.locked == "" {
		_ = p.inTurn(ctx, func(s *server) error { // the next client lends its own
			if taken = s.locked != "" && s.target == target; taken {
				p.follow(ctx, s, &server{identity: found, target: target, tried: s.tried}, probe)
			}
			return nil
		})
	}
	if !taken {
		probe.Close()
	}
}
