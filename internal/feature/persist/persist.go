// Package persist writes the changes of keys back to a SQL origin. Package change has
// recorded them in Redis, beside each key.
//
//	a write ─► note (in memory) ─► mark (in Redis) ─► claim ─► take ─► SQL, with the ledger ─► settle
//	           every sidecar, ten times a second      the holder of a shard's lock
//
// A mark says only where to look. It ends once the key's record has nothing left, and what
// never got one is found by a repair pass. The lock only saves work: it is the ledger that
// keeps a change from being written twice.
//
// Serve and Stats may be called from any goroutine.
package persist

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
)

// tick is how often notes become marks, and the least time between two looks for those that are due.
const tick = 100 * time.Millisecond

// Config is what a Persister works with.
type Config struct {
	feature.Env
	Fold    func(dbkey.Key) error // brings the whole value into a key under split or stock
	Origins *origin.Set

	// StopTime is how long the whole sidecar has to stop, from when Run's context ends.
	StopTime time.Duration
}

// writeTime is how long the last writes may take. It ends while Redis can still be
// reached, so what a slow database has not taken is marked for the next sidecar.
func (c Config) writeTime() time.Duration { return c.StopTime - c.StopTime/8 }

// Persister serves the keys under persist rules.
type Persister struct {
	feature.FollowsEnv
	cfg     Config
	id      string // among the sidecars of a rule
	notes   *notes
	counts  counts
	workers sync.WaitGroup

	holdTime time.Duration // the constant, except in tests

	// These belong to Run, then to linger, and then to Stop.
	followed *rules.Set
	deadline time.Time

	lingering sync.WaitGroup
	finishing chan struct{} // closed by Stop

	mu   sync.Mutex
	jobs map[jobID]*job // one for each rule
}

// New returns a Persister that Run will start.
func New(cfg Config) *Persister {
	p := &Persister{cfg: cfg, id: rand.Text(), jobs: make(map[jobID]*job), finishing: make(chan struct{}), holdTime: holdTime}
	p.notes = newNotes(&p.counts)
	return p
}

// Serve implements feature.Feature. It leaves the command as it is.
func (p *Persister) Serve(call *feature.Call) {
	if call.Queued { // it is EXEC that matters
		return
	}
	for _, k := range call.Keys {
		switch {
		case !k.Written || k.Policy.Persist == nil:
		case change.Persisted(k.Policy, k.DB, k.Name):
			// The first note is for a command whose reply is lost. Its mark can be
			// settled before a slow command has run, hence the second.
			call.After = append(call.After, p.notes.add(k.DB, k.Name, k.Policy))
		case len(k.Name) > change.MaxKeySize:
			p.counts.unfit.Add(1)
		}
	}
}

// Note takes a key that a feature has changed, and no client's command.
func (p *Persister) Note(k dbkey.Key, policy *rules.Policy) {
	if change.Of(k, policy).Persisted() {
		p.notes.add(k.DB, []byte(k.Name), policy)
	}
}

// Run marks and writes until ctx ends, and then writes all that is marked. Stop must follow.
func (p *Persister) Run(ctx context.Context) {
	for ticks := time.Tick(tick); ctx.Err() == nil; {
		p.follow()
		select {
		case <-ticks:
		case <-p.notes.filling:
		case <-ctx.Done():
		}
	}
	p.deadline = time.Now().Add(p.cfg.writeTime())
	if p.follow(); len(p.allJobs()) > 0 && p.cfg.Topology.Map() == nil { // it is stopped as it starts
		ctx, cancel := context.WithDeadline(context.Background(), p.deadline)
		_, _ = p.cfg.Topology.Await(ctx)
		cancel()
		p.deal()
	}
	for _, j := range p.allJobs() {
		j.stop()
	}
	p.eachJobInTime((*job).drain)
	p.lingering.Go(p.linger)
}

// linger writes the clients' last changes as they come. Left to Stop, they would
// wait for a client that stays blocked, and have only the time that it leaves.
func (p *Persister) linger() {
	for last := false; !last; {
		select {
		case <-time.After(tick):
		case <-p.finishing:
			last = true
		}
		if p.deal() > 0 {
			p.eachJobInTime((*job).drain)
		}
	}
}

// Stop returns when the last changes are written.
func (p *Persister) Stop() {
	close(p.finishing)
	p.lingering.Wait()
	p.eachJobInTime(func(j *job, _ context.Context) { j.leave() })
	p.workers.Wait()
}

func (p *Persister) eachJobInTime(f func(*job, context.Context)) {
	ctx, cancel := context.WithDeadline(context.Background(), p.deadline)
	defer cancel()
	var all sync.WaitGroup
	for _, j := range p.allJobs() {
		all.Go(func() { f(j, ctx) })
	}
	all.Wait()
}

func (p *Persister) allJobs() []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.jobs))
}

// follow keeps one job running for each rule, and hands the jobs their notes. A rule that
// a reload adds asks for a repair: it may have been here before, and have changes left.
func (p *Persister) follow() {
	set, reloaded := p.cfg.Rules(), p.followed != nil
	if set == p.followed {
		p.deal()
		return
	}
	p.followed = set
	wanted := make(map[jobID]bool)
	p.mu.Lock()
	for _, policy := range set.Filter(func(r *rules.Policy) bool { return r.Persist != nil }) {
		switch id := idOf(policy); {
		case wanted[id]: // it is shadowed
		case p.jobs[id] != nil:
			p.jobs[id].rule.Store(&rule{policy, set})
		default:
			p.jobs[id] = p.newJob(&rule{policy, set}, reloaded)
		}
		wanted[idOf(policy)] = true
	}
	p.mu.Unlock()

	p.deal() // first, so that a rule which is gone writes its last changes
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, j := range p.jobs {
		if !wanted[id] {
			delete(p.jobs, id)
			p.workers.Go(j.retire)
		}
	}
}

// deal gives each note to its shard, and returns how many there were.
func (p *Persister) deal() (dealt int) {
	m := p.cfg.Topology.Map()
	if m == nil || len(m.Shards) == 0 {
		return 0
	}
	byPolicy := make(map[*rules.Policy][]dbkey.Key)
	for k, n := range p.notes.take() {
		byPolicy[n.policy] = append(byPolicy[n.policy], k)
		dealt++
	}
	lost := p.notes.lost.Swap(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range p.jobs {
		if j.follow(m); lost {
			j.askRepair()
		}
	}
	for policy, keys := range byPolicy {
		if j := p.jobs[idOf(policy)]; j != nil {
			for s, keys := range j.byShard(keys) {
				s.expect(keys)
			}
		}
	}
	return dealt
}
