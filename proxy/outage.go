package proxy

import (
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// While a node's breaker is open, a read under stale_on_error is answered here from its
// old entry. Nothing else changes for a node that only stalls: no connection is closed,
// and other commands wait for it.
//
// A plain client also outlasts a node that is down. Its other commands then get an error,
// and its own connection is replaced afterwards. A write that Redis may have run still ends it.

const outageError = "-ERR heatsink cannot reach Redis: it does not answer\r\n"

// answerInOutage reports whether r is answered, because its node stalls or is down.
func (c *client) answerInOutage(r *request) bool {
	if reply := c.staleInOutage(r); reply != nil {
		c.queueAnswer(&answer{reply: reply})
		c.enforceBufferLimit()
		return true
	}
	if !c.cutOff(r) || r.Partial || !c.mayOutlast() || c.path == ownPath && c.slots.Len() > 0 {
		if c.multiRefused { // what follows a MULTI must not run without it
			c.disconnect()
		}
		return c.multiRefused
	}
	var old *localcache.Entry
	switch r.effect {
	case command.Quit:
		c.queueAnswer(&answer{reply: redcon.AppendOK(nil)})
		c.phase = draining
		return true
	case command.Multi, command.Exec, command.Discard:
		c.multiRefused = r.effect == command.Multi
	case command.None:
		if !c.multiRefused && c.enterScope() {
			old = c.stale(r)
		}
	}
	c.queueAnswer(&answer{reply: c.staleOrError(old)})
	c.enforceBufferLimit()
	return true
}

// staleInOutage returns r's old reply if a breaker is open, and otherwise nil. It may wait.
func (c *client) staleInOutage(r *request) []byte {
	if !c.outlasting || !r.mayBeStale() || c.multiRefused || !c.inOutage(r) && !c.confirmOutage(r) {
		return nil
	}
	// The commands before it may take as long as the stall, or end the reply.
	c.resolveLater()
	c.awaitLane()
	if !c.awaitOwn() || !c.mayOutlast() || !c.enterScope() || !c.inOutage(r) {
		return nil
	}
	return c.staleReply(c.stale(r))
}

// mayBeStale reports whether r is a read whose keys are all hot, and under the rule.
func (r *request) mayBeStale() bool {
	return r.spec.Flags.Has(command.Cacheable) && len(r.keys) > 0 &&
		!slices.ContainsFunc(r.keys, func(key requestKey) bool { return key.policy.StaleOnError == 0 || !key.ref.Hot() })
}

func (c *client) inOutage(r *request) bool {
	return slices.ContainsFunc(r.names, func(key command.Key) bool {
		node := c.primaryOf(key.Name)
		return node != nil && node.InOutage()
	})
}

// confirmOutage is for a read that has an old reply and is about to go to Redis, from
// where it could not be taken back. So its nodes are probed first, once for a batch.
// A key that is read often is refilled in time, and never comes to that.
func (c *client) confirmOutage(r *request) (found bool) {
	if c.path == ownPath && c.slots.Len() > 0 || !c.mayOutlast() || !c.enterScope() {
		return false
	}
	old := c.stale(r)
	if old == nil || !old.Stands(c.now) || old.Good(c.now) && (old.Reflects(c.handOvers) || c.awaitBarriers(r, old)) {
		return false
	}
	c.flush()
	c.mu.Unlock()
	for _, key := range r.names {
		if breaker := c.server.breakers.of(c.primaryOf(key.Name)); breaker != nil && !found {
			found = breaker.Confirm(c.arrivedAt)
		}
	}
	c.mu.Lock()
	c.now = clock.Now()
	return found
}

func (c *client) mayOutlast() bool {
	return c.outlasting && c.phase == serving && c.session.access == accessGranted && c.session.plain()
}

func (c *client) cutOff(r *request) bool {
	if c.node != nil {
		return c.ownLost || c.node.Gone()
	}
	if len(r.names) != 1 { // the router knows what to do
		return false
	}
	node := c.primaryOf(r.names[0].Name)
	return node != nil && node.Gone()
}

// stale returns the last reply to a read whose rule allows that, or nil.
func (c *client) stale(r *request) *localcache.Entry {
	if !r.mayBeStale() || c.scope == nil || c.unsure > 0 {
		return nil
	}
	if len(r.keys) == 1 {
		return c.lastEntry(r.Raw, r, 0)
	}
	sentAt, permitted := c.permitFor(r)
	if !permitted || r.spec.Name != "mget" {
		return nil
	}
	return join(r, sentAt+r.maxAge(), c.lastEntry)
}

// lastEntry is lookUp for an entry of any age. Its rule lets it be older than a
// hand-over, but not than a script of this client, which may have written it.
func (c *client) lastEntry(raw []byte, r *request, i int) (old *localcache.Entry) {
	b := c.branchOf(r.names[i].Name)
	if b == nil {
		return nil
	}
	if f := b.feed.Load(); f != nil {
		old = f.view.Last(raw, c.now)
	}
	if view := b.lastView.Load(); old == nil && view != nil {
		old = view.Last(raw, c.now)
	}
	if old == nil || !old.Reflects(c.freshAfter) {
		return nil
	}
	return old
}

func (c *client) staleOrError(old *localcache.Entry) []byte {
	if reply := c.staleReply(old); reply != nil {
		return reply
	}
	c.server.counts.outageErrors.Add(1)
	return []byte(outageError)
}

func (c *client) staleReply(old *localcache.Entry) []byte {
	if old == nil || !old.Stands(clock.Now()) {
		return nil
	}
	c.server.counts.staleReplies.Add(1)
	return old.Reply()
}

// staleFor returns old's reply if the one that has come tells of an outage, and
// otherwise nil.
func (c *client) staleFor(start []byte, old *localcache.Entry) []byte {
	if old == nil || !upstream.IsOutage(start) {
		return nil
	}
	return c.staleReply(old)
}

// inPlaceOf is staleFor for the first slot.
func (c *client) inPlaceOf(start []byte) []byte {
	if n := c.slots.Front().note; n != nil {
		return c.staleFor(start, n.fallback)
	}
	return nil
}

// harmless reports whether a command changes nothing, so that it can be given an
// error without knowing if it ran.
func (r *request) harmless() bool {
	return !r.spec.Flags.Has(command.Write|command.Own) && (len(r.keys) > 0 || r.spec.Name == "ping")
}

// giveUpReads answers the first n commands that Redis has, whose connection is lost,
// or reports that they are not all harmless.
func (c *client) giveUpReads(n int) bool {
	if !c.mayOutlast() || c.replyBytes > 0 || c.lateReads > 0 {
		return false
	}
	for i, left := 0, n; left > 0; i++ {
		if s := c.slots.At(i); !s.local() {
			if left--; !s.harmless {
				return false
			}
		}
	}
	c.givingUp = true
	for range n {
		var old *localcache.Entry
		if note := c.slots.Front().note; note != nil {
			old, note.after = note.fallback, nil
		}
		c.out.append(c.staleOrError(old))
		c.complete(false)
	}
	c.givingUp = false
	c.flush()
	c.changed.Broadcast()
	return true
}

// giveUpOwn is giveUpReads for all that is sent or staged on the own connection.
func (c *client) giveUpOwn() bool {
	if c.path != ownPath {
		return c.mayOutlast()
	}
	n := 0
	for i := range c.slots.Len() {
		if !c.slots.At(i).local() {
			n++
		}
	}
	c.staged, c.stagedCount = nil, 0
	return c.giveUpReads(n)
}

// outlast is called when the own connection has ended. If that is for an outage, it
// returns the replies of another, once Redis is back. Otherwise it returns nil.
func (c *client) outlast(ctx context.Context) *resp.ReplyReader {
	breaker := c.server.breakers.of(c.node)
	c.mu.Lock()
	c.ownLost = breaker != nil && c.parting == nil && !c.incoming.open && c.giveUpOwn()
	lost, scope, settings := c.ownLost, c.session.scope, c.session.settings
	c.mu.Unlock()

	// A node that answers has closed the connection on purpose.
	for lost && breaker.Confirm(clock.Now()) && c.awaitNode() {
		c.server.breakers.redialing <- struct{}{}
		own, replies, err := c.node.Redial(ctx, scope, settings)
		<-c.server.breakers.redialing
		if err != nil {
			continue
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.own.Close()
		if c.own, c.ownLost = own, false; c.phase != serving || c.parting != nil {
			return nil
		}
		if !scope.LoggedIn {
			c.session.access = accessUnknown // it may have a password now
		}
		return replies
	}
	return nil
}

// awaitNode reports whether the node is back, and the client is still there.
func (c *client) awaitNode() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.phase == serving && c.parting == nil && !c.node.Retired() {
		if !c.node.InOutage() {
			return true
		}
		c.changed.Wait()
	}
	return false
}

func (c *client) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Broadcast()
}
