package proxy

import (
	"errors"
	"slices"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/localcache"
)

const (
	// largeCommand is the longest command that may take a lane.
	largeCommand = 64 << 10
	// stayRun is how many plain commands in a row follow an outstanding one on
	// the own connection before the client waits to leave it. A pipeline that
	// mixes the two kinds would otherwise pay a round trip at each change.
	stayRun = 128
	// keptKeys and keptStaged are the most scratch room that a client keeps.
	keptKeys   = 256
	keptStaged = 16 << 10
)

// errEnded stops the reading of commands once the client has ended.
var errEnded = errors.New("client has ended")

// request is the command being dispatched. Its bytes are borrowed.
type request struct {
	*resp.Command
	spec     *command.Spec
	effect   command.Effect
	handOver command.HandOver
	reach    reach
	names    []command.Key
	keys     []requestKey // one for each name

	// What looking in the cache has found.
	alone        bool               // see aloneAfterHandOver
	needsBarrier bool               // an entry is from before a hand-over
	permit       *localcache.Permit // to grant if Redis accepts the read

	unadmitted  bool     // its client has yet to log in
	featured    bool     // a key's policy has features
	after       []func() // of those, for when it is answered
	replacement []byte   // for the reply from the own connection
}

type requestKey struct {
	keyUse
	policy *rules.Policy
}

// readCommands dispatches commands until the input ends, and returns why it did.
func (c *client) readCommands() error {
	defer c.finishHeld()
	for {
		if err := c.awaitInput(); err != nil {
			return err
		}
		if err := c.dispatchBuffered(); err != nil {
			return err
		}
	}
}

// dispatchBuffered handles the commands that have arrived as one batch: what
// they send goes out in one write, and so does what the cache answers.
func (c *client) dispatchBuffered() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.endBatch()
	c.now, c.rules, c.waitedForHits = clock.Now(), c.server.rules.Load(), false
	c.outlasting = c.ownLost || c.server.outlasts()
	c.noteArrival()
	c.beginBatch()
	for c.phase == serving {
		cmd, err := c.commands.Next()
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
	c.leaveOnlyHeld()
	sharing := c.tally.cache+c.tally.lane+c.tally.rule > 0
	if c.node != nil && c.tally.own > 0 {
		c.node.Commands.Add(c.tally.own)
	}
	c.server.counts.add(&c.tally)
	c.send()
	if c.onLane == 0 { // or else the hits go out with the lane's replies
		c.flush()
	}
	if sharing {
		c.keepOwnAlive()
	}

	// The names point into the read buffer, which must be free to shrink.
	r := &c.request
	if cap(r.names) > keptKeys {
		r.names, r.keys = nil, nil
	}
	clear(r.names[:cap(r.names)])
	c.seam.call, c.seam.run = call{}, run{}
	if cap(c.staged) > keptStaged {
		c.staged = nil
	}
}

func (c *client) dispatch(cmd *resp.Command) error {
	if cmd.Partial && c.hidesKeys(cmd) {
		return c.awaitWhole(cmd)
	}
	r := c.describe(cmd)
	if c.outlasting && c.answerInOutage(r) {
		return nil
	}
	if r.featured || !c.seam.idle() {
		return c.dispatchWithFeatures(r)
	}
	if c.mayShare(r) && (c.giveHit(r, c.cached(r)) || c.stageOnLane(r)) {
		return nil
	}
	return c.forward(r)
}

// describe classifies a command and counts its keys.
func (c *client) describe(cmd *resp.Command) *request {
	cfg, r := &c.server.cfg, &c.request
	spec := command.Lookup(cmd.Args)
	names, complete := spec.AppendKeys(r.names[:0], cmd.Args, cmd.Argc)
	r.Command, r.spec, r.effect, r.reach, r.names, r.keys = cmd, spec, spec.Effect, 0, names, r.keys[:0]
	r.featured, r.after, r.replacement = false, nil, nil
	r.handOver, r.needsBarrier, r.permit = c.handOverOf(spec.HandOver(cmd.Args, cmd.Argc)), false, nil

	if r.unadmitted = c.session.access == accessDenied && r.effect == command.None; r.unadmitted {
		// Redis will refuse it, so it heats no key, ends no reply and hands nothing over.
		r.featured = slices.ContainsFunc(names, func(key command.Key) bool { return c.rules.For(key.Name).HasFeatures() })
		r.names, r.handOver = names[:0], command.NoHandOver
		return r
	}
	flags := spec.Flags
	if flags.Has(command.WritesAll) || flags.Has(command.Write) && !complete {
		r.reach |= everyKey
	}
	if flags.Has(command.Script) && (flags.Has(command.Unknown) || !cfg.TrustScriptKeys) {
		r.reach |= unnamedKeys
	}
	if c.slots.Len() == 0 {
		c.trustSession()
	}
	size := shareOf(len(cmd.Raw), len(names))
	for _, name := range names {
		r.keys = append(r.keys, requestKey{}) // filled in place, since a copy stalls the processor
		key, p := &r.keys[len(r.keys)-1], c.matches.For(c.rules, name.Name)
		key.hash, key.written, key.policy = cfg.Cache.Hash(name.Name), name.Written, p
		r.featured = r.featured || p.HasFeatures()
		// An unknown command's arguments may be values, which are never listed.
		if !flags.Has(command.Unknown) {
			key.ref = cfg.Detector.Observe(
				detector.Access{Key: name.Name, Hash: key.hash, DB: c.countedDB, Write: name.Written, Bytes: size},
				detector.Policy{Threshold: p.Threshold, Window: p.Window, Hold: p.Hold}, c.now)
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

// trustSession replaces what was guessed from the commands sent, all now answered.
func (c *client) trustSession() {
	c.multiSent = c.session.multi
	if c.selectQueued = c.selectQueued && c.multiSent; !c.selectQueued {
		c.countedDB = c.session.scope.DB
	}
}

// mayShare reports whether a command may use the scope's cache and lane, and
// makes room for one more reply there. It may wait.
func (c *client) mayShare(r *request) bool {
	plain := c.session.plain()
	if !plain {
		c.declineForState(r)
	}
	if r.spec.Flags.Has(command.Own) || len(r.Raw) > largeCommand || r.Irregular || !plain {
		c.plainRun = 0
		return false
	}
	if c.path == ownPath && c.slots.Len() > 0 {
		if c.plainRun++; c.plainRun < stayRun || !c.awaitOwn() || !c.session.plain() {
			return false
		}
	}
	c.plainRun = 0
	if c.slots.Len() >= c.window {
		c.awaitLane()
		c.window = min(2*c.window, maxWindow)
	}
	// The own connection may have spoken during any of the waits.
	return c.admitted() && c.session.plain() && c.phase == serving && c.enterScope()
}

// enterScope reports whether the client has a place in the scope of its session.
func (c *client) enterScope() bool {
	if c.scope != nil && !c.session.moved {
		return true
	}
	if c.session.moved {
		c.leaveScope(c.now)
		c.session.moved, c.scopeRetryAt = false, 0
	}
	if c.now >= c.scopeRetryAt {
		c.scope, c.scopeRetryAt = c.server.scopes.join(c.session.scope, application), c.now+retryPause
	}
	if c.scope != nil && c.node != nil {
		c.branch = c.scope.on(c.node)
	}
	return c.scope != nil
}

// send passes on the commands that are staged. It may wait.
func (c *client) send() {
	if c.path == lanePath && c.routed {
		c.sendRouted()
	} else if c.path == lanePath {
		c.sendOnLane()
	}
	if c.path == ownPath { // also when the lane turned out to be closed
		c.sendOnOwn()
	}
}
