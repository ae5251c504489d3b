package persist

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// logInterval is the least time between two of a rule's keys in the log.
const logInterval = time.Second

// rule is a persist rule, with the rules that it stands among.
type rule struct {
	*rules.Policy
	set *rules.Set
}

// covers reports whether this is the rule that persists a key of its database.
func (r *rule) covers(name string) bool {
	p := r.set.For([]byte(name))
	return p.Match == r.Match && change.Persisted(p, r.DB, []byte(name))
}

func (r *rule) key(k dbkey.Key) change.Key { return change.Of(k, r.Policy) }

// jobID names a rule's keys in Redis. A changed query has the same, and so takes over the marks.
type jobID struct {
	db     int
	digest string
}

func idOf(p *rules.Policy) jobID { return jobID{p.DB, script.SHA([]byte(p.UntypedMatch()))[:12]} }

// job is this sidecar's share in writing one rule's keys.
type job struct {
	p       *Persister
	id      jobID
	rule    atomic.Pointer[rule]
	ctx     context.Context // of its background work
	cancel  context.CancelFunc
	running sync.WaitGroup

	upgrade    upgrade
	complaints rate.Sometimes
	warned     atomic.Bool // that there is no ledger table
	handedOn   atomic.Bool // a shard has ended, whose marks may still be on their way to the others
	writing    sync.Mutex  // one transaction at a time, which leaves the origin's other connections to loads

	mu      sync.Mutex
	placed  *topology.Map
	shards  map[int]*shard // by the first slot of their primaries
	byNode  map[*topology.Shard]*shard
	repairs bool // its first shards are to ask for a repair
}

func (p *Persister) newJob(r *rule, repairs bool) *job {
	j := &job{p: p, id: idOf(r.Policy), repairs: repairs, complaints: rate.Sometimes{Interval: logInterval}}
	j.rule.Store(r)
	j.upgrade.job = j
	j.ctx, j.cancel = context.WithCancel(context.Background())
	return j
}

// follow keeps one shard for each primary.
func (j *job) follow(m *topology.Map) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if m == j.placed {
		return
	}
	if j.placed == nil {
		j.start(j.ctx, j.upgrade.watch)
	}
	shards, byNode := make(map[int]*shard), make(map[*topology.Shard]*shard)
	for _, slot := range m.FirstSlots() {
		s := j.shards[slot]
		if s == nil {
			s = j.newShard(slot)
			s.wantsRepair.Store(j.repairs)
			j.start(s.ctx, s.run)
			j.start(s.ctx, s.keepMarking)
		}
		shards[slot], byNode[m.Shard(slot)] = s, s
	}
	for slot, s := range j.shards {
		if shards[slot] == nil {
			s.cancel()
			j.handedOn.Store(true)
			j.start(j.ctx, func(ctx context.Context) { j.abandon(ctx, s) })
		}
	}
	j.placed, j.shards, j.byNode, j.repairs = m, shards, byNode, true
}

// start is called with mu held.
func (j *job) start(ctx context.Context, work func(context.Context)) {
	if ctx.Err() == nil {
		j.running.Go(func() { work(ctx) })
	}
}

// abandon hands on the marks of a shard whose primary has another first slot now. It
// gives the other sidecars time to see that too. While it fails, a repair finds their keys.
func (j *job) abandon(ctx context.Context, s *shard) {
	for heir, keys := range j.byShard(s.takeUnmarked()) {
		heir.expect(keys)
	}
	for running, asked := true, false; running; asked = true {
		running = clock.Sleep(ctx, beatInterval)
		j.mu.Lock()
		back := j.shards[s.slot] != nil
		j.mu.Unlock()
		if back {
			return
		}
		if s.backlog.empty(j.markNow) == nil {
			_, _ = s.backlog.runner().Do([]string{"DEL", s.backlog.name("state")}) // it is small, and harmless if it stays
			return
		} else if !asked {
			j.askRepair()
		}
	}
}

// byShard groups keys. One whose slot is not served goes to any shard.
func (j *job) byShard(keys []dbkey.Key) map[*shard][]dbkey.Key {
	j.mu.Lock()
	defer j.mu.Unlock()
	groups := make(map[*shard][]dbkey.Key)
	for _, k := range keys {
		s := j.byNode[j.placed.Shard(k.Slot())]
		if s == nil {
			s = j.byNode[j.placed.Shards[0]]
		}
		groups[s] = append(groups[s], k)
	}
	return groups
}

// markNow makes marks that are due at once.
func (j *job) markNow(keys []dbkey.Key) error {
	for s, keys := range j.byShard(keys) {
		if err := s.mark(keys, 0); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) allShards() []*shard {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.shards))
}

func (j *job) eachShard(f func(*shard)) {
	var all sync.WaitGroup
	for _, s := range j.allShards() {
		all.Go(func() { f(s) })
	}
	all.Wait()
}

func (j *job) askRepair() {
	for _, s := range j.allShards() {
		s.wantsRepair.Store(true)
	}
}

// stop ends the background work, and does not wait for it.
func (j *job) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancel()
}

// drain follows stop, and writes all that has changed.
func (j *job) drain(ctx context.Context) {
	drain := func(s *shard) { s.drain(ctx) }
	j.eachShard(drain)
	if j.handedOn.Load() { // not first, or a node that hangs would hold up all keys
		j.running.Wait()
		j.eachShard(drain)
	}
}

// leave comes last.
func (j *job) leave() {
	j.eachShard((*shard).leave)
	j.running.Wait()
}

// retire ends the job of a rule that has been removed.
func (j *job) retire() {
	j.stop()
	ctx, cancel := context.WithTimeout(context.Background(), j.p.cfg.writeTime())
	defer cancel()
	j.drain(ctx)
	j.leave()
}

// complain tells of some of the keys that are not written. The error may quote a
// value, so only the log gets it.
func (j *job) complain(k dbkey.Key, why string, err error) {
	j.complaints.Do(func() {
		j.p.cfg.Events.Record(change.Event, k.DB, k.Name, "not written: "+why)
		j.p.cfg.Log.Warn("persist: a key was not written: "+why, zap.String("key", k.Name), zap.Int("db", k.DB), zap.Error(err))
	})
}
