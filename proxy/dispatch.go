package proxy

import (
	"slices"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/localcache"
)

const (
	// stayRun is how many plain commands in a row follow an outstanding one on a dedicated
	// connection before the client waits to leave it. A pipeline that mixes the two kinds
	// would otherwise pay a round trip at each change.
	stayRun = 128
	// keptKeys is the most room for keys that a client keeps.
	keptKeys = 256
)

// batch is the commands that have arrived together. What they send goes out in one write,
// and so does what the cache answers.
type batch struct {
	number       uint64
	cut          bool          // the last one may go on in this
	now          time.Duration // read once, and after each wait
	arrivedAt    time.Duration
	rules        *rules.Set
	staleOnError bool   // clients are carried through an outage
	handOvers    uint64 // the count that the next read must reflect
	place        uint64 // of the command among all its client's, with a gap between batches
	waited       bool   // for a fill
	plainRun     int    // plain commands in a row that stayed on a dedicated connection
	tally        tally
}

// request is the command being dispatched. Its bytes are borrowed.
type request struct {
	*resp.Command
	spec        *command.Spec
	handOver    command.HandOver
	sideEffects sideEffects
	names       []command.Key
	keys        []keyUse // one for each name
	muted       bool     // by CLIENT REPLY
	featured    bool     // a key's policy has features
	note        *note    // for its slot; nil unless noted is called

	// What looking in the cache has found.
	alone        bool                // see localcache.Reads.Alone
	needsBarrier bool                // an entry is from before a hand-over
	fill         localcache.Waiter   // that it can wait for
	leads        bool                // and has started
	parts        []*localcache.Entry // for some of an MGET's keys
}

// keyUse is a key of a command.
type keyUse struct {
	hash    uint64
	policy  *rules.Policy
	ref     detector.Ref
	written bool
	paid    bool // a barrier was sent for its hit, which so saves Redis nothing
}

// sideEffects is what a command may change besides the keys it names.
type sideEffects uint8

const (
	everyKey    sideEffects = 1 << iota // any key, or who may read it
	unnamedKeys                         // keys that only Redis's invalidations will name
)

func (r *request) noted() *note {
	if r.note == nil {
		r.note = new(note)
	}
	return r.note
}

// readCommands dispatches commands until the input ends, and returns why it did.
func (c *client) readCommands() (err error) {
	for err == nil {
		if err = c.fill(); err == nil {
			c.beginBatch()
			err = c.dispatchBatch()
			c.endBatch()
		}
	}
	return err
}

func (c *client) beginBatch() {
	b := &c.batch
	b.rules, b.place, b.waited = c.server.rules.Load(), b.place+1, false
	b.staleOnError = b.rules.ServesStale() && !c.server.Observing()
	if c.noteArrival(); !b.cut {
		b.number++
		c.yieldHeld()
	}
	if c.login.Renew(); !c.backend.Connected() || c.login.carried {
		c.confirmLogin()
	}
}

// noteArrival follows each read of the client's socket.
func (c *client) noteArrival() {
	b := &c.batch
	b.now, b.handOvers = clock.Now(), c.server.cfg.Cache.HandOvers()
	b.arrivedAt = b.now
}

func (c *client) dispatchBatch() error {
	for c.phase == serving {
		cmd, err := c.in.commands.Next()
		if cmd == nil {
			return err
		}
		if err := c.dispatch(cmd); err != nil {
			return err
		}
	}
	return errEnded
}

func (c *client) endBatch() {
	b, r := &c.batch, &c.request
	b.cut = !c.in.commands.Drained()
	c.answerHeld()
	c.send()
	if c.addTally(); c.in.streaming != nil { // its end will never come, so nothing may wait for it
		return
	}
	c.leaveOnlyHeld()
	if (c.session.Access == session.Unproven || c.login.reset) && c.backend.Connected() {
		c.settle()
		c.login.reset = false
		c.probeOnce()
	}
	c.backend.ReleaseIdle()
	if c.flushReady(); c.backend.Backlogged() {
		c.Await(0, func() bool { return !c.backend.Backlogged() })
	}

	// The names point into the read buffer, which must be free to shrink.
	if cap(r.names) > keptKeys {
		r.names, r.keys = nil, nil
	}
	clear(r.names[:cap(r.names)])
	c.features.forgetCall()
}

// send passes on the commands that have been submitted.
func (c *client) send() {
	c.backend.Flush()
	if c.cluster != nil && c.cluster.Flush() != nil {
		c.abandonQueued()
	}
}

func (c *client) addTally() {
	t := &c.batch.tally
	c.active = c.active || t.cache+t.lane+t.rule > 0 || t.own > 0 && c.cluster != nil
	c.server.counts.add(t)
}

func (c *client) dispatch(cmd *resp.Command) error {
	spec := command.Lookup(cmd.Args).Narrowed(cmd.Args, cmd.Argc)
	if c.queue.settling > 0 || c.session.Access == session.Unproven || cmd.Partial || spec.Flags.Has(command.Unknown) {
		c.settle()
		if !session.LogsIn(spec.Effect, cmd.Args) && spec.Effect != command.Quit {
			c.probeOnce()
		}
		if spec = c.learn(spec, cmd); cmd.Partial {
			if again, err := c.retake(cmd, spec); again || err != nil {
				return err
			}
		}
	}
	c.correctTransaction()
	c.batch.place++
	r := c.describe(cmd, spec)
	if c.limiter.steps > 0 || spec.Effect == command.Multi {
		if taken, err := c.followLimiter(r); taken || err != nil {
			return err
		}
	}
	if c.batch.staleOnError {
		if reply := c.staleInOutage(r); reply != nil {
			return c.answer(r, reply)
		} else if c.cutOff(r) {
			return c.answer(r, c.staleOrError(nil, nil))
		}
	}
	if r.featured || !c.features.idle() {
		return c.dispatchWithFeatures(r)
	}
	if !c.mayShare(r) {
		return c.sendDedicated(r)
	}
	return c.sendShared(r, c.cached(r))
}

// settle waits until the session is exact, as far as it decides about the next command.
func (c *client) settle() { c.await(func() bool { return c.queue.settling == 0 }) }

// describe classifies a command and counts its keys.
func (c *client) describe(cmd *resp.Command, spec *command.Spec) *request {
	cfg, r := &c.server.cfg, &c.request
	names, complete := spec.AppendKeys(r.names[:0], cmd.Args, cmd.Argc)
	r.Command, r.spec, r.sideEffects, r.names, r.keys = cmd, spec, 0, names, r.keys[:0]
	r.muted, r.featured, r.note, r.needsBarrier, r.leads = false, false, nil, false, false
	if r.handOver = spec.HandOver(cmd.Args, cmd.Argc); r.handOver == command.OnScriptReply && cfg.TrustScriptKeys {
		r.handOver = command.NoHandOver
	}
	if c.session.Replies != session.RepliesOn {
		if cmd.AfterEmpty { // an empty command uses up CLIENT REPLY SKIP
			c.session.Begin()
		}
		r.noted().skipped = c.session.Replies == session.SkipNext
		r.muted = c.session.Begin()
	}
	flags := spec.Flags
	if c.session.Access == session.Denied && spec.Effect == command.None {
		// Redis will refuse it, so it heats no key, invalidates nothing and hands nothing over.
		r.featured = slices.ContainsFunc(names, func(key command.Key) bool { return c.batch.rules.For(key.Name).HasFeatures() })
		if !r.featured || c.refusal() != nil {
			r.handOver, r.noted().denied = command.NoHandOver, true
			return r
		}
	}
	r.featured = spec.Effect == command.Exec && c.txn.open && len(c.txn.keys) > 0
	if flags.Has(command.WritesAll) || flags.Has(command.Write) && !complete {
		r.sideEffects |= everyKey
	}
	if flags.Has(command.Script) && (r.handOver == command.OnAnyReply || !cfg.TrustScriptKeys) {
		r.sideEffects |= unnamedKeys
	}
	size := shareOf(len(cmd.Raw), len(names))
	for _, name := range names {
		r.keys = append(r.keys, keyUse{}) // filled in place, since a copy stalls the processor
		key, p := &r.keys[len(r.keys)-1], c.matches.For(c.batch.rules, name.Name)
		key.hash, key.written, key.policy = cfg.Cache.Hash(name.Name), name.Written, p
		r.featured = r.featured || p.HasFeatures()
		key.ref = cfg.Detector.Observe(
			detector.Access{Key: name.Name, Hash: key.hash, DB: c.login.db, Write: name.Written, Bytes: size},
			detector.Policy{Threshold: p.Threshold, Window: p.Window, Hold: p.Hold}, c.batch.now)
		if !key.ref.Hot() {
			c.server.insight.Notice(name.Name)
		}
	}
	return r
}

// shareOf returns one key's part of a command's or reply's bytes. Most need no division.
func shareOf(bytes, keys int) int {
	if keys > 1 {
		return bytes / keys
	}
	return bytes
}

// shareable reports whether a lane of the session's scope would answer a command as the client's
// own connection would. It is the one choice between the paths, and depends on nothing else.
func shareable(s *session.State, spec *command.Spec, cmd *resp.Command) bool {
	return s.Plain() && !spec.Flags.Has(command.Own) && len(cmd.Raw) <= backend.LargestOnLane && !cmd.Irregular
}

// mayShare reports whether a command may use the scope's cache and lanes, and
// makes room for one more reply there. It may wait.
func (c *client) mayShare(r *request) bool {
	q, b := &c.queue, &c.batch
	if c.txn.open || !shareable(&c.session, r.spec, r.Command) {
		b.plainRun = 0
		c.declineForState(r)
		return false
	}
	if q.dedicated > 0 { // the session may be about to change
		if b.plainRun++; b.plainRun < stayRun || !c.awaitUnblocked() || !c.session.Plain() {
			return false
		}
	}
	if b.plainRun = 0; q.unanswered-c.features.held >= q.window {
		c.awaitWindow()
	}
	return c.login.scope != nil || c.enterScope()
}

// sendShared gives a command that mayShare its hit, or else sends it, on a lane unless it would hold that up.
func (c *client) sendShared(r *request, hit *localcache.Entry) error {
	switch {
	case c.phase >= lost:
	case hit != nil && c.queue.inRedis == 0:
		c.giveHit(r, hit)
		return nil
	case hit != nil:
		r.note = nil
		s := c.submit(r, false, hit)
		s.hadHit = true
		c.markHot(r, s)
		return nil
	case r.fill.Joined() && c.awaitFill(r), r.parts != nil && c.askForRest(r):
		return nil
	}
	if c.keptOffLanes(r) {
		return c.sendDedicated(r)
	}
	s := c.submit(r, false, nil)
	c.batch.tally.lane++
	if c.markHot(r, s); c.batch.rules.ReadsReplicas() {
		s.Replica = c.replicaFor(r)
	}
	return nil
}

func (c *client) keptOffLanes(r *request) bool {
	return c.congested() || c.hasHugeReplies(r) || c.mustWriteDedicated(r) || c.cluster != nil && c.cluster.Takes(r.spec)
}

// markHot tells the backend what it may do for a command on one hot key.
func (c *client) markHot(r *request, s *slot) {
	if len(r.keys) != 1 || !r.keys[0].ref.Hot() || !r.keys[0].policy.Merge || c.server.Observing() {
		return
	}
	key, p := &r.keys[0], r.keys[0].policy
	if s.KeyHash = key.hash; !s.MayMerge(r.Command, p.Approximate) {
		s.unmergeable = true
		return
	}
	switch {
	case key.written:
		s.Linger(p.Linger, c.batch.now)
	case p.Cache && r.spec.Flags.Has(command.Cacheable) && backend.Repeatable(r.spec) && c.queue.handingOver == 0:
		s.ShareFor = p.CacheAge()
	}
}

// submit gives a command its place in the reply queue, and hands it to the backend. hit may be nil.
func (c *client) submit(r *request, dedicated bool, hit *localcache.Entry) *slot {
	s := c.expect(r)
	c.backend.Describe(&s.Request, r.spec, r.Command, r.names)
	s.To, s.Dedicated, s.Kept, s.Hit = s, dedicated, c.detachIfLong(r), hit
	switch {
	case r.Partial && !c.session.Raw:
		c.in.streaming = s
	case !dedicated && r.writesOneHotKey(): // its key keeps its entries for as long as it waits here
		s.KeyHash, s.Invalidates, c.queue.lastWrite = r.keys[0].hash, true, s
	default:
		c.beginWrites(s)
	}
	c.track(s, dedicated)
	c.backend.Submit(&s.Request)
	return s
}

// writesOneHotKey is false for a key with features, which must not find an entry that their client is about to change.
func (r *request) writesOneHotKey() bool {
	return len(r.keys) == 1 && r.keys[0].written && r.keys[0].ref.Hot() && !r.featured && r.sideEffects == 0 && !r.spec.Flags.Has(command.Script)
}

// answer gives a reply, which it takes over, in place of Redis's.
func (c *client) answer(r *request, reply []byte) error {
	if r.Partial {
		return errRefusedPartly
	}
	c.batch.tally.rule++
	r.handOver, r.sideEffects = command.NoHandOver, 0
	if r.note != nil {
		*r.note = note{}
	}
	c.expectFromRule(r).fill(reply)
	return nil
}

func (c *client) expectFromRule(r *request) *slot {
	s := c.expect(r)
	s.path, s.spared = PathRule, true
	return s
}

// fresh is Entry.Fresh as of the batch's clock.
func (c *client) fresh(hit *localcache.Entry) bool { return hit.Fresh(c.batch.now) }
