package proxy

import (
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/feature"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

// sendDedicated sends a command that needs a connection of the client's own, or must follow one there.
func (c *client) sendDedicated(r *request) error {
	q := &c.queue
	c.resolvePending()
	if q.unanswered >= maxDedicated {
		c.progress.Broadcast() // for HoldBack
		c.await(func() bool { return q.unanswered < maxDedicated })
	}
	if c.phase != serving {
		return errEnded
	}
	if r.spec.Flags.Has(command.Own) || c.txn.open {
		if handled, err := c.prepare(r); handled || err != nil {
			return err
		}
	}
	c.batch.tally.own++
	if c.cluster != nil && c.cluster.Takes(r.spec) {
		return c.serveOnCluster(r)
	}
	if c.submit(r, true, nil); q.len%maxWindow == 0 || len(r.Raw) > grain {
		c.backend.Flush() // which shows what has to be kept
		c.charge()
	}
	if r.Partial {
		return c.streamRest()
	}
	return nil
}

// prepare does what a command that is Own, or queued, needs before it is sent. It reports
// whether the command has been dealt with. It may wait.
func (c *client) prepare(r *request) (handled bool, err error) {
	effect, raw := r.spec.Effect, c.session.Raw
	switch {
	case raw:
	case effect == command.Quit && !r.Partial:
		c.awaitAll()
		_ = c.answer(r, redcon.AppendOK(nil))
		return true, errEnded
	case c.txn.refused && (c.node == nil || c.node.Down() == nil):
		return true, errEnded // it may have given the transaction up, and nothing could tell
	case c.txn.refused:
		if effect == command.Exec || effect == command.Discard || effect == command.Reset {
			c.txn = transaction{}
		}
		return true, c.answer(r, c.staleOrError(nil, nil))
	case effect == command.Steer: // in the words of a Redis that lacks it, which clients expect
		return true, c.refuse(r, redcon.AppendError(nil, "ERR unknown subcommand '"+string(r.Args[1])+"'. Try CLIENT HELP."))
	case c.txn.enclosed > 0 && session.UnpairsInTransaction(effect):
		return true, c.refuse(r, redcon.AppendError(nil, unpairedError))
	}
	if effect == command.Auth || effect == command.Hello {
		// Some servers lose the reply to a failed login that follows another command.
		c.awaitUnblocked()
		if err := c.lendLogin(r); err != nil {
			return true, err
		}
	}
	if c.cluster != nil {
		if words := cluster.Adapt(r.spec, r.Args); words != nil {
			r.Command = resp.NewCommand(words...)
		}
	}
	n := r.noted()
	if session.Follows(r.spec) && !raw {
		n.session, n.settles = session.NewCommand(r.spec, r.Command), session.Replays(r.spec) || effect == command.Reply
	}
	n.blocks = r.spec.Flags.Has(command.Blocking) && n.replacement == nil || effect == command.Takeover && c.cluster == nil
	// Redis hangs up on these two, so nothing behind them may run.
	n.settles = !raw && (n.settles || r.spec.Name == "post" || r.spec.Name == "host:")
	c.queue.monitoring = r.spec.Name == "monitor" || c.queue.monitoring && c.cluster != nil && effect != command.Reset && !effect.ChangesSubscriptions() && effect != command.Tracking
	c.login.reset = c.login.reset || effect == command.Reset
	if c.checkInPool(r) {
		return true, nil
	}
	c.pinIfNeeded(r)
	if (effect == command.Wait || effect == command.WaitAOF) && (c.cluster == nil || !c.cluster.Takes(r.spec)) {
		if handled, err := c.prepareWait(r); handled || err != nil {
			return true, err
		}
	}
	// Redis goes on replying, and the replies are dropped here. So every command still has
	// one, and the end of a write is still known.
	if _, valid := session.ParseReplyMode(r.Args); effect == command.Reply && valid && !raw && !c.txn.open {
		r.Command = resp.NewCommand("CLIENT", "REPLY", "ON")
	}
	c.followTransaction(r)
	return false, nil
}

// pinIfNeeded has a pooled client keep its connection from now on, if it is about to rely on it: for
// its id, for the writes that WAIT counts, or to stay logged in while it changes who may log in.
func (c *client) pinIfNeeded(r *request) {
	name, effect := r.spec.Name, r.spec.Effect
	givesID := name == "client|id" || name == "client|info" || effect == command.Hello
	if c.session.Access == session.Denied && !session.LogsIn(effect, r.Args) { // Redis will refuse it
		return
	}
	if c.server.cfg.Pool && (givesID || effect == command.Wait || effect == command.WaitAOF ||
		r.sideEffects&everyKey != 0 && (strings.HasPrefix(name, "acl|") || name == "config|set")) {
		c.login.pinned = true
	}
}

// applyToSession takes the start of the reply to a command that the session follows.
func (c *client) applyToSession(s *slot, start []byte, queued bool) {
	state, n := &c.session, s.note
	before, effect, accepted := state.Scope, n.session.Effect, !queued && !resp.IsError(start)
	state.Apply(n.session, start)
	switch {
	case effect == command.Exec || effect == command.Discard && accepted:
		c.endTransaction(s, start)
	case !accepted:
	case effect == command.Reply:
		s.muted = state.Replies != session.RepliesOn
	case effect == command.Reset:
		s.muted, c.txn.results = n.skipped, results{}
	case effect.ChangesSubscriptions():
		s.muted = false // its confirmations are pushes
		c.handOver()
	case n.session.LogsIn():
		c.loggedIn()
	}
	if state.Scope != before || n.settles && !queued {
		c.login.db = state.Scope.DB
	}
	if state.Scope != before {
		c.leaveScope()
	}
}

// serveOnCluster has the cluster.Session carry out a command, when all before it are done.
func (c *client) serveOnCluster(r *request) error {
	if !c.cluster.InTransaction() {
		c.awaitAll()
	}
	s, effect := c.expect(r), r.spec.Effect
	s.path = PathOwn
	c.beginWrites(s)
	c.detachIfLong(r)
	// A push that a node sends meanwhile came after the reply, unless the reply is there to follow it.
	if r.spec.Name != "ping" && effect != command.Unsubscribe && effect != command.PUnsubscribe && effect != command.SUnsubscribe {
		s.begun = true
		c.queue.begun++
	}
	if err := c.cluster.Serve(cluster.Command{Command: r.Command, Spec: r.spec, Keys: r.names}, s.fill); err != nil {
		c.abandonQueued()
	}
	c.charge()
	return nil
}

// abandonQueued ends a client whose cluster.Session will give no more replies.
func (c *client) abandonQueued() {
	c.Lost()
	for s := c.queue.head; s != nil; s = s.next {
		if s.command && !s.done && !s.inRedis && s.writing {
			s.Fail(errEnded)
			c.abandonQueued() // that may have taken slots out of the queue
			return
		}
	}
}

// refuse gives an error in place of Redis's reply. In a transaction, Redis is sent a
// command that it refuses too, so that the transaction fails.
func (c *client) refuse(r *request, refusal []byte) error {
	switch {
	case r.spec.Effect == command.Exec:
		return c.sendInstead(r, "DISCARD", refusal)
	case c.txn.open && !r.Partial:
		return c.sendInstead(r, "heatsink.refused", refusal)
	}
	return c.answer(r, refusal)
}

// sendInstead sends another command in r's place, and gives the client reply for it.
func (c *client) sendInstead(r *request, name string, reply []byte) error {
	cmd := resp.NewCommand(name)
	*r = request{Command: cmd, spec: command.Lookup(cmd.Args), muted: r.muted, note: &note{replacement: reply}}
	return c.sendDedicated(r)
}

// enclose queues a feature's command ahead of the one that is being sent. The client sees nothing of it.
func (c *client) enclose(args []string) {
	cmd := resp.NewCommand(args...)
	r := &request{Command: cmd, spec: command.Lookup(cmd.Args), muted: true, note: &note{patch: &patch{}}}
	r.names, _ = r.spec.AppendKeys(nil, cmd.Args, cmd.Argc)
	c.txn.enclosed++
	c.server.backend.RunnerCommands.Add(1)
	if name, found := backend.Subject(r.names); found {
		c.server.sentFor(dbkey.Key{DB: c.login.db, Name: name})
	}
	if c.cluster != nil {
		_ = c.serveOnCluster(r)
	} else {
		c.submit(r, true, nil)
	}
}

func (c *client) encloseAll(enclosures []feature.Enclosure) {
	c.resolvePending()
	for _, e := range enclosures {
		if c.enclose(e.Before); c.txn.closers == nil {
			c.txn.closers = make(map[string][]string)
		}
		c.txn.closers[string(resp.AppendCommand(nil, e.After...))] = e.After
	}
}
