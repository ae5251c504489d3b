package proxy

import (
	"bytes"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/localcache"
)

// featureState is what a client keeps for the features of rules.
type featureState struct {
	call    *call
	run     run
	pending []*pending // those that later commands wait for
	yielded []*pending // those that they do not; at most maxPending
	held    int        // of both, those that are feature.Held
	passed  bool       // by a command that is not Held, since they were last told
	wrote   bool       // a feature has written for the client, on any node
}

func (f *featureState) idle() bool { return len(f.pending)+len(f.yielded) == 0 }

func (f *featureState) forgetCall() {
	if f.call != nil && f.call.Spec != nil {
		clear(f.call.Keys)
		f.call.Call, f.run = feature.Call{Keys: f.call.Keys[:0:min(cap(f.call.Keys), keptKeys)]}, run{}
	}
}

// call is the client's current request, as features see it. They use it without the mutex.
type call struct {
	feature.Call
	client *client
	looked bool
	hit    *localcache.Entry
}

// run is a series of equal commands on one key, with nothing between them. See Call.Repeats.
type run struct {
	spec    *command.Spec
	key     uint64
	started time.Duration
	next    uint64 // the place in the batch of the command that would continue it
	passed  int    // how many features let the latest one pass
}

// dispatchWithFeatures is dispatch for a command that has keys with features, or
// follows one that has left something to do.
func (c *client) dispatchWithFeatures(r *request) error {
	if c.features.call == nil {
		c.features.call = &call{client: c}
	}
	k := c.features.call
	k.Call, k.looked, k.hit = feature.Call{Keys: k.Keys[:0]}, false, nil
	if r.featured && !c.txn.refused {
		c.serveFeatures(k, r)
	}
	if _, held := k.Pending.(feature.Held); !held {
		c.queueBehindHeld()
	}
	switch {
	case k.Pending != nil:
		return c.answerLater(r, k.Pending, k.Runner != nil)
	case c.phase != serving:
		return errEnded
	case k.Reply != nil:
		return c.refuse(r, k.Reply)
	case k.Enclose != nil:
		c.encloseAll(k.Enclose)
		return c.sendDedicated(r)
	}

	// A hit that features have relied on stands, unless there is a wait before it is given.
	checkedAt := c.batch.now
	c.resolveConflicts(r, nil)
	if !c.mayShare(r) {
		return c.sendDedicated(r)
	}
	if !k.looked || k.hit != nil && c.batch.now != checkedAt && !c.fresh(k.hit) {
		k.hit = c.cached(r)
	}
	return c.sendShared(r, k.hit)
}

func (c *client) serveFeatures(k *call, r *request) {
	t, effect := &c.txn, r.spec.Effect
	if c.queue.handingOver > 0 && backend.Repeatable(r.spec) { // a feature may send the read by itself
		c.awaitAll()
	}
	// Until a transaction's first key, the session may still show the one before it.
	if c.queue.dedicated > 0 && (!t.open || !c.session.Multi || len(t.keys) == 0) && c.awaitUnblocked() {
		c.correctTransaction()
	}
	if r.note != nil && r.note.denied {
		k.Reply = []byte(noAuthError)
		return
	}
	if refusal := c.refusal(); refusal != nil {
		if effect != command.Watch { // without which its transaction would run unguarded
			k.Reply = refusal
		}
		return
	}
	for i, key := range r.keys {
		if key.policy.HasFeatures() {
			k.Keys = append(k.Keys, feature.Key{
				Name: r.names[i].Name, DB: c.databaseOf(r, i), Policy: key.policy, Hot: key.ref.Hot(), Written: key.written,
				Overwritten: r.spec.Overwrites(r.Args, r.Argc),
			})
		}
	}
	switch {
	case effect == command.Exec:
		k.Keys, t.keys = t.keys, nil
	case !t.open && effect != command.Watch:
	case len(t.keys)+len(k.Keys) > maxTransactionKeys:
		k.Reply = redcon.AppendError(nil, tooManyKeysError)
		return
	default:
		for _, key := range k.Keys {
			key.Name = bytes.Clone(key.Name)
			t.keys, t.size = append(t.keys, key), t.size+2*len(key.Name)+slotSize
		}
	}
	c.showFeatures(k, r)
	if k.Reply == nil && k.Pending == nil && k.Runner != nil && c.batch.staleOnError { // its entry may have aged meanwhile
		k.Reply = c.staleInOutage(r)
	}
	if k.Reply == nil && k.Pending == nil && k.hit != nil && !c.fresh(k.hit) {
		// They let it pass as a hit, and it will reach Redis after all.
		k.hit, k.After = nil, nil
		c.showFeatures(k, r)
	}
	if k.After != nil {
		r.noted().after = k.After
	}
}

// showFeatures gives the call to each in turn. A client whose login lanes can no longer use is
// ended, so that it logs in again.
func (c *client) showFeatures(k *call, r *request) {
	s, t, last := &c.session, &c.txn, c.features.run
	place, at := c.batch.place, c.batch.now
	if c.login.Renew(); c.login.Refused() {
		c.Lost()
		return
	}
	if !r.Partial && c.mayShare(r) && !c.mustWriteDedicated(r) {
		k.Runner, k.Large = c.login.scope, c.hasHugeReplies(r) || c.congested()
		if node := c.replicaFor(r); node != nil {
			k.Replica = c.login.scope.ReplicaRunner(node)
		}
	}
	k.Spec, k.Args, k.Conn, k.Client, k.Batch, k.RESP3 = r.spec, r.Args, k, c.id, c.batch.number, s.Scope.RESP3
	k.Queued, k.Watching, k.Partial = t.open && r.spec.Effect != command.Exec, s.Watching, r.Partial || len(r.Raw) > longCommand
	k.Enclosed, k.MayEnclose = t.enclosed, t.open && !t.unpaired && !s.Raw
	continues := last.spec == r.spec && len(r.keys) == 1 && last.key == r.keys[0].hash && last.next == place && at-last.started < feature.RunTime

	turn, all := 0, c.server.cfg.Features
	c.mu.Unlock()
	for ; turn < len(all); turn++ {
		k.Repeats = continues && turn < last.passed
		if all[turn].Serve(&k.Call); k.Reply != nil || k.Pending != nil {
			break
		}
		if k.Rewrite != nil && !k.Partial {
			r.Command = resp.NewCommand(k.Rewrite...)
			r.spec = command.Lookup(r.Args)
			k.Spec, k.Args, k.Rewrite, k.looked, k.hit, continues = r.spec, r.Args, nil, false, nil, false
		}
	}
	c.mu.Lock()
	c.batch.now = clock.Now()

	switch {
	case k.Reply != nil || len(r.keys) != 1:
		c.features.run = run{}
	case continues:
		c.features.run.next, c.features.run.passed = place+1, turn
	default:
		c.features.run = run{r.spec, r.keys[0].hash, c.batch.now, place + 1, turn}
	}
	if k.Pending == nil && c.login.Refused() {
		c.Lost()
	}
}

// databaseOf returns the database of r's key number i. COPY can name another.
func (c *client) databaseOf(r *request, i int) int {
	for at := 3; r.spec.Name == "copy" && i == 1 && at+1 < len(r.Args); at++ {
		if db, ok := resp.ParseInt(r.Args[at+1]); ok && db >= 0 && bytes.EqualFold(r.Args[at], []byte("db")) {
			return int(db)
		}
	}
	return c.login.db
}

// Await implements feature.Conn, as do the methods below.
func (k *call) Await() {
	c, r := k.client, &k.client.request
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolveConflicts(r, func(p *pending) bool { return p.slot.Spec == r.spec && sameKeys(p.slot.keys, r.keys) })
	c.awaitRedisBefore(r)
}

// awaitRedisBefore waits for the commands that r must not pass, unless they are blocked.
func (c *client) awaitRedisBefore(r *request) {
	q := &c.queue
	conflicts := q.inRedis > 0 && !backend.Repeatable(r.spec)
	for s := q.head; s != nil && q.inRedis > 0 && !conflicts; s = s.next {
		conflicts = !s.done && s.inRedis && (!backend.Repeatable(s.Spec) || shareAKey(s.keys, r.keys))
	}
	if conflicts && q.dedicated == 0 {
		c.await(func() bool { return q.inRedis == 0 })
	} else if conflicts {
		c.awaitUnblocked()
	}
}

func (k *call) AwaitAll() {
	c := k.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolvePending()
	if !k.Queued && k.Spec.Effect != command.Exec {
		c.awaitRedisBefore(&c.request)
	}
	c.send()
	c.flush()
}

func (k *call) Delegate(inOrder func(feature.Pending) bool) script.Transactor {
	c, r := k.client, &k.client.request
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.Runner == nil || slices.ContainsFunc(c.features.pending, func(p *pending) bool { return !inOrder(p.Pending) }) {
		c.resolvePending()
	}
	if c.txn.open || r.spec.Flags.Has(command.Own) {
		return nil
	}
	c.awaitRedisBefore(r)
	switch {
	case c.queue.inRedis > 0:
		return nil
	case k.Runner != nil:
		return k.Runner
	case k.Partial || !c.session.RunsAsItsScope() || c.login.scope != nil && c.login.scope.CannotFence.Load():
		return nil
	}
	return c.server.backend.Runner(c.session.Scope)
}

// Identity uses the last credentials that Redis accepted from the client.
func (k *call) Identity(db int) script.Transactor {
	c := k.client
	if k.Runner != nil {
		return k.Runner
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.session.Scope
	id.DB = db
	return c.server.backend.Runner(id)
}

func (k *call) Cached() []byte {
	if c, r := k.client, &k.client.request; k.Runner != nil && !k.looked {
		c.mu.Lock()
		c.resolveConflicts(r, func(p *pending) bool { return p.slot.Spec == r.spec || !backend.Repeatable(r.spec) })
		k.hit, k.looked = c.cached(r), true
		c.mu.Unlock()
	}
	if k.hit == nil {
		return nil
	}
	return k.hit.Reply()
}

func (k *call) CachedValue() []byte {
	c := k.client
	if k.Runner == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resolvePending()
	c.awaitRedisBefore(&c.request)
	name, key := c.request.names[0].Name, c.request.keys[0]
	key.policy, key.written = &rules.Policy{Cache: true, Invalidate: true, MaxAge: key.policy.MaxAge}, false
	// The spelling keeps it apart from clients' own GET, which may outlast writes.
	get := resp.NewCommand("gEt", string(name))
	r := &request{Command: get, spec: command.Lookup(get.Args), names: []command.Key{{Name: name}}, keys: []keyUse{key}, featured: true}
	if !c.cacheable(r) {
		return nil
	}
	// Unlike cached, it fills although each read follows a hand-over: those may be the very commands that a hit would answer.
	hit := c.lookUp(r.Raw, r, 0)
	if hit == nil || r.needsBarrier && !c.awaitBarrier(r, hit) {
		return nil
	}
	hit.Consulted()
	return hit.Reply()
}

func sameKeys(a, b []keyUse) bool {
	return slices.EqualFunc(a, b, func(x, y keyUse) bool { return x.hash == y.hash })
}

func shareAKey(a, b []keyUse) bool {
	return slices.ContainsFunc(a, func(x keyUse) bool {
		return slices.ContainsFunc(b, func(y keyUse) bool { return x.hash == y.hash })
	})
}
