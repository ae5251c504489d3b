// Package stampede keeps a hot key's expiry from stampeding the database. It is the
// feature.Feature of extend, early-miss, lease and jitter.
//
// Sidecars agree through one small record for each key and rule, on the key's slot
// and by Redis's clock. What a sidecar holds in memory only says when to ask, and
// how many nils to give. When it cannot ask, the command goes on as if there were
// no rule.
//
// A connection is not a caller: a pool lends it to many in turn, and a multiplexing
// client to many at once. So nils are counted for each turn, and any of the sidecar's
// connections may bring the write.
//
// A client's reads always run as that client, and it is chosen only after Redis has
// answered one. Records are kept as the sidecar, or as the client if Redis refuses
// that. Any goroutine may call anything.
package stampede

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
)

// sweepEvery is how often what is no longer needed is forgotten.
const sweepEvery = time.Second

// Config is what a Refresher works with.
type Config struct {
	feature.Env
	Hot func(db int, key []byte) bool
}

// Refresher serves the keys under refresh, lease and jitter rules.
type Refresher struct {
	feature.FollowsEnv
	cfg      Config
	stopping chan struct{}
	workers  sync.WaitGroup
	report   *report

	entries    entries
	rebuilders rebuilders
	allowances allowances
	inLine     atomic.Int64 // reads; at most maxInLine
}

// New returns a Refresher that Run will start.
func New(cfg Config) *Refresher {
	r := &Refresher{cfg: cfg, stopping: make(chan struct{}), report: newReport(cfg.Events, cfg.Log)}
	r.entries.byKey = make(map[dbkey.Key]*entry)
	r.rebuilders.byClient = make(map[uint64]*debts)
	r.allowances.byRule = make(map[string]learnt)
	return r
}

// Run tidies up until ctx ends, which also lets the held reads go.
func (r *Refresher) Run(ctx context.Context) {
	defer close(r.stopping)
	for tick := time.Tick(sweepEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			r.entries.sweep(clock.Now())
			r.rebuilders.sweep(clock.Now())
		}
	}
}

// Stop implements feature.Lifecycle.
func (r *Refresher) Stop() { r.workers.Wait() }

// Serve implements feature.Feature.
func (r *Refresher) Serve(call *feature.Call) {
	if r.cfg.Observing() {
		return
	}
	keys := call.Keys
	for _, k := range keys {
		if k.Hot && k.Policy.Refresh.Mode == rules.Extend {
			r.keepAlive(call, k)
		}
		if k.Written && choosesRebuilders(k.Policy) {
			r.noteWrite(call, k)
		}
	}
	switch {
	case len(keys) != 1:
	case call.Spec.Flags.Has(command.Write):
		r.jitter(call, keys[0])
	case keys[0].Hot && choosesRebuilders(keys[0].Policy):
		r.serveRead(call, keys[0])
	}
	for _, k := range keys {
		if k.Written && k.Policy.Refresh.Mode == rules.EarlyMiss {
			r.replaceOld(call, k)
		}
	}
}

func choosesRebuilders(p *rules.Policy) bool { return p.Lease > 0 || p.Refresh.Mode == rules.EarlyMiss }

func (r *Refresher) serveRead(call *feature.Call, k feature.Key) {
	read, ok := describeRead(call.Spec, len(call.Args))
	if !ok || call.Queued || call.Runner == nil {
		return
	}
	if k.Policy.Refresh.Mode == rules.EarlyMiss && read.shape != noMiss && r.missEarly(call, k, read) {
		return
	}
	if read.probe {
		read.shape = noMiss
	}
	if !read.probe || read.hash {
		r.serveInLine(call, k, read)
	}
}

// noteWrite ends an early miss, and has those who wait for the key look again.
func (r *Refresher) noteWrite(call *feature.Call, k feature.Key) {
	e := r.entries.find(k)
	if e == nil {
		return
	}
	how, client, batch, now := storeOf(call.Spec), call.Client, call.Batch, clock.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lookSoon(now)
	if t := e.turn; t != nil {
		if t.early {
			t.spare = 0
		}
		if (how != noStore || call.Spec.Flags.Has(command.Script)) && t.countWrite(call.Spec, call.Args, now) {
			r.allowances.learn(t, now)
		}
	}
	watched, a := now < e.watchUntil, e.absence
	if !watched && a == nil && len(e.lines) == 0 {
		return
	}
	if how != noStore {
		r.rebuilders.noteStore(client, e, now)
	}
	fills := how != noStore && a != nil && a.token != "" && (a.client == client || a.scope == call.Runner)
	call.After = append(call.After, func() {
		switch {
		case how == storesWhole:
			e.rebuilds.Add(1)
		case how == storesFields && watched: // more may follow
			now := clock.Now()
			r.rebuilders.add(client, e, debt{batch: batch, until: now + pauseOf(k.Policy)}, now)
		}
		if fills {
			a.filled.Store(true)
		}
		e.wake()
	})
}

// entryFor returns the key's entry, or nil if there is no room for it.
func (r *Refresher) entryFor(k feature.Key, now time.Duration) *entry {
	e := r.entries.find(k)
	if e == nil {
		if e = r.entries.add(k, now); e == nil {
			r.report.full.Add(1)
		}
	}
	return e
}

// policyInForce returns the policy that background work on a key goes by, or nil if
// that work must end.
func (r *Refresher) policyInForce(k dbkey.Key) *rules.Policy {
	select {
	case <-r.stopping:
		return nil
	default:
	}
	if r.cfg.Observing() {
		return nil
	}
	return r.cfg.Rules().For([]byte(k.Name))
}

// pause waits for d, a stop, or a signal on wake, which may be nil.
func (r *Refresher) pause(d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-r.stopping:
	}
}
