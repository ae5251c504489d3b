// Package pusher joins a sidecar to its fleet, with Redis as the only engine.
//
// Each sidecar reports a bounded list of counts. A script adds them to sliding
// windows, and a key that crosses its threshold is stored as hot and announced.
// Operators' items are stored and announced too. Messages are numbered, and
// all that they say can be read from what is stored, so a lost message and a late
// joiner are repaired alike. If Redis loses what is stored, the sidecars put back
// their copies. Only Redis's clock is used. Key names travel; values never do.
//
// Nothing here is on the request path. The app calls Run once, and any goroutine
// may call the rest.
package pusher

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/direct"
)

// Sidecar is what a Pusher reports on and acts on. Its methods are called concurrently.
type Sidecar interface {
	// Counts gives up the accesses that no earlier call has, within the quota.
	Counts(q Quota) []Count
	// Describe returns what the other sidecars are told of this one.
	Describe() Details

	// Heat makes keys hot, each for its TTL.
	Heat(keys []Hot)
	// Evict ends the cached replies of keys, and EvictAll those of every key.
	Evict(keys []dbkey.Key)
	EvictAll()
	// ModeRead says that the fleet's mode, if it has one, has been applied. Unless it
	// is sure, other sidecars may yet put back one that Redis lost, and another call follows.
	ModeRead(ctx context.Context, sure bool)
}

// Config is what a Pusher works with.
type Config struct {
	Name    string // of the fleet; has no braces
	ID      string // of this sidecar, and of no other
	Redis   direct.Config
	Sidecar Sidecar
	Items   *items.Replica // which New joins to the fleet
	Events  *events.Log
	Log     *zap.Logger
}

// Stats is how a Pusher stands and what it has done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Problem string // why it is out of touch with the fleet, or ""

	FleetUp    bool `gauge:"fleet_up" help:"1 if the sidecar is in touch with its fleet, else 0."`
	FleetPeers int  `gauge:"fleet_peers" help:"Sidecars in the fleet, this one included."`

	FleetReports      uint64 `counter:"fleet_reports" help:"Reports of counts sent to the fleet."`
	FleetKeysReported uint64 `counter:"fleet_keys_reported" help:"Keys in those reports."`
	FleetErrors       uint64 `counter:"fleet_errors" help:"Calls to the fleet's Redis that failed."`
	FleetMalformed    uint64 `counter:"fleet_malformed" help:"Messages and stored items of the fleet that were dropped as malformed."`
	FleetRepairs      uint64 `counter:"fleet_repairs" help:"Times that the fleet's hot set was read again, or a setting put back."`
}

// Pusher is one sidecar's part in a fleet.
type Pusher struct {
	cfg    Config
	store  *store
	inbox  chan string   // messages; one that finds it full is dropped, and repaired
	nudged chan struct{} // asks for a beat
	joined chan struct{}
	// modeKnown is closed when the wait for the fleet's mode ends: see roll.complete.
	modeKnown chan struct{}

	peers                          atomic.Int64
	reports, keysReported, repairs atomic.Uint64
	incidentOpen                   atomic.Bool // see openField

	mu       sync.Mutex
	hot      map[dbkey.Key]time.Time // when each ends; at most MaxHot
	problems [parts]string
}

// A part is one of a Pusher's goroutines.
type part int

const (
	following part = iota
	reporting
	listening
	parts
)

// New returns a Pusher that Run will start.
func New(cfg Config) *Pusher {
	p := &Pusher{
		cfg: cfg, store: newStore(cfg.Name, cfg.Redis),
		inbox: make(chan string, inboxSize), nudged: make(chan struct{}, 1), joined: make(chan struct{}),
		modeKnown: make(chan struct{}), hot: map[dbkey.Key]time.Time{},
	}
	p.problems[following] = notJoined
	cfg.Items.Join(itemStore{p.store, cfg.Log})
	return p
}

const notJoined = "it has not joined yet"

// Run takes part in the fleet until ctx ends, and then leaves it.
func (p *Pusher) Run(ctx context.Context) {
	defer p.store.client.Close()
	var running sync.WaitGroup
	running.Go(func() { p.listen(ctx) })
	running.Go(func() { p.report(ctx) })
	(&follower{Pusher: p, beatErr: errors.New(notJoined)}).run(ctx)
	running.Wait()
	p.leave(ctx)
}

// Joined is closed once the sidecar has the fleet's items and hot set.
func (p *Pusher) Joined() <-chan struct{} { return p.joined }

// Stats returns the current figures.
func (p *Pusher) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	problem := p.problem()
	return Stats{
		Problem: problem, FleetUp: problem == "", FleetPeers: int(p.peers.Load()),
		FleetReports: p.reports.Load(), FleetKeysReported: p.keysReported.Load(), FleetRepairs: p.repairs.Load(),
		FleetErrors: p.store.errors.Load(), FleetMalformed: p.store.malformed.Load(),
	}
}

func (p *Pusher) problem() string {
	for _, problem := range p.problems {
		if problem != "" {
			return problem
		}
	}
	return ""
}

// note records how a part's latest attempt went, and tells when the sidecar as a
// whole loses touch with the fleet or finds it.
func (p *Pusher) note(ctx context.Context, by part, err error) {
	if ctx.Err() != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.problem()
	if p.problems[by] = ""; err != nil {
		p.problems[by] = err.Error()
	}
	switch now := p.problem(); {
	case now == "" && before != "":
		p.cfg.Events.Note(events.Fleet, "in touch")
		p.cfg.Log.Info("in touch with the fleet", zap.String("fleet", p.cfg.Name))
	case now != "" && now != notJoined && (before == "" || before == notJoined):
		p.cfg.Events.Note(events.Fleet, "out of touch: "+now)
		p.cfg.Log.Warn("out of touch with the fleet; local detection goes on", zap.String("error", now))
	}
}

// jitter varies d by a tenth, so that sidecars that started together drift apart.
func jitter(d time.Duration) time.Duration { return d - d/10 + rand.N(d/5) }
