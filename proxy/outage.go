package proxy

import (
	"context"
	"slices"

	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// While a node's breaker is open, a read under stale_on_error is answered here from its
// old entry. Nothing else changes for a node that only stalls: no connection is closed,
// and other commands wait for it. For a node that is down, see slot.Fail.

const outageError = "-ERR heatsink cannot reach Redis: it does not answer\r\n"

// Outlasts implements backend.Client. A node that answers has closed the connection on purpose:
// for CLIENT KILL, a deleted user, or its idle timeout.
func (c *client) Outlasts(node *upstream.Node) bool {
	if c.node == nil {
		return node.Retired() || !node.Answers(context.Background())
	}
	breaker := c.server.breakers.of(node)
	down := breaker != nil && breaker.Confirm(clock.Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.login.carried = down
	return down
}

// prepareForOutage notes what a command gets if Redis cannot be reached.
func (c *client) prepareForOutage(r *request, s *slot) {
	if backend.Repeatable(r.spec) && !c.txn.open && c.session.Plain() && c.queue.settling == 0 {
		s.note = r.noted()
		s.note.harmless, s.note.fallback = true, c.stale(r)
	}
}

// staleInOutage returns r's old reply if a breaker is open, and otherwise nil. It may wait.
func (c *client) staleInOutage(r *request) []byte {
	if !r.mayBeStale() || !c.inOutage(r) && !c.confirmOutage(r) {
		return nil
	}
	// The commands before it may take as long as the stall, or invalidate the reply.
	c.resolvePending()
	if !c.awaitUnblocked() || !c.mayBeGivenStale() || !c.inOutage(r) {
		return nil
	}
	return c.staleReply(c.stale(r))
}

func (c *client) mayBeGivenStale() bool { return !c.txn.open && c.session.Plain() && c.enterScope() }

// mayBeStale reports whether r is a read whose keys are all hot, and under the rule.
func (r *request) mayBeStale() bool {
	return r.spec.Flags.Has(command.Cacheable) && len(r.keys) > 0 && !r.Partial &&
		!slices.ContainsFunc(r.keys, func(key keyUse) bool { return key.policy.StaleOnError == 0 || !key.ref.Hot() })
}

func (c *client) inOutage(r *request) bool {
	return slices.ContainsFunc(r.names, func(key command.Key) bool {
		node := c.backend.PrimaryOf(key.Name)
		return node != nil && node.InOutage()
	})
}

// cutOff reports whether r is a plain command for a node that is down. It then gets its error
// at once, so that a write which cannot run invalidates no stale reply.
func (c *client) cutOff(r *request) bool {
	if len(r.names) == 0 || c.txn.open || !shareable(&c.session, r.spec, r.Command) {
		return false
	}
	node := c.backend.PrimaryOf(r.names[0].Name)
	return node != nil && node.Gone() && (len(r.names) == 1 || c.node != nil)
}

// confirmOutage is for a read that has an old reply and is about to go to Redis, where it
// would wait for the stall to end. So its nodes are probed first, once for a batch.
// A key that is read often is refilled in time, and never comes to that.
func (c *client) confirmOutage(r *request) (found bool) {
	if c.queue.dedicated > 0 || !c.mayBeGivenStale() {
		return false
	}
	old := c.stale(r)
	if old == nil || !old.UsableStale(c.batch.now) || c.fresh(old) && (old.Reflects(c.batch.handOvers) || c.awaitBarrier(r, old)) {
		return false
	}
	c.flush()
	for _, key := range r.names {
		if breaker, since := c.server.breakers.of(c.backend.PrimaryOf(key.Name)), c.batch.arrivedAt; breaker != nil && !found {
			c.unlocked(func() { found = breaker.Confirm(since) })
		}
	}
	return found
}

// stale returns the last reply to a read whose rule allows that, or nil.
func (c *client) stale(r *request) *localcache.Entry {
	if !r.mayBeStale() || c.login.scope == nil || c.queue.unsure > 0 {
		return nil
	}
	if len(r.keys) == 1 {
		return c.lastEntry(r.Raw, r, 0)
	}
	sentAt, permitted := c.permitFor(r)
	if !permitted || r.spec.Name != "mget" {
		return nil
	}
	parts := partsOf(r, c.lastEntry)
	if slices.Contains(parts, nil) {
		return nil
	}
	return join(parts, sentAt+r.maxAge())
}

// lastEntry is lookUp for an entry of any age. Its rule lets it be older than a
// hand-over, but not than a script of this client, which may have written it.
func (c *client) lastEntry(raw []byte, r *request, i int) (old *localcache.Entry) {
	if conns := c.backend.ConnsOf(r.names[i].Name); conns != nil {
		old = conns.LastEntry(raw, c.batch.now)
	}
	if old == nil || !old.Reflects(c.queue.freshAfter) {
		return nil
	}
	return old
}

// staleOrError is for a command that Redis has not answered. Both arguments may be nil.
func (c *client) staleOrError(old *localcache.Entry, unsent *backend.NotSent) []byte {
	if reply := c.staleReply(old); reply != nil {
		return reply
	}
	if c.batch.staleOnError {
		c.server.counts.outageErrors.Add(1)
	}
	if unsent != nil {
		return unsent.Reply
	}
	return []byte(outageError)
}

func (c *client) staleReply(old *localcache.Entry) []byte {
	if old == nil || !old.UsableStale(clock.Now()) {
		return nil
	}
	c.server.counts.staleReplies.Add(1)
	return old.Reply()
}
