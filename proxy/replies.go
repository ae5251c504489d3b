package proxy

import (
	"errors"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// This file has what a plain reply does not need: notes, failures and pushes.

// note is what is kept of an unusual command until its reply comes.
type note struct {
	session  session.Command // if Spec is not nil
	settles  bool
	blocks   bool
	skipped  bool // by CLIENT REPLY SKIP
	denied   bool // its client was not logged in
	writes   []uint64
	selected *int // the database that an EXEC leaves the connection in

	replacement []byte   // what the client gets in place of the reply
	onlyIfOK    bool     // unless that is an error
	patch       *patch   // for its result, if it is queued
	patches     []*patch // for the results of an EXEC

	after    []func()
	permit   *localcache.Permit
	limiter  *limiterRun
	fallback *localcache.Entry // for if Redis cannot be reached
	harmless bool              // it may be given an error without knowing if it ran
}

// beginReply is given the start of an unusual reply, before the client is.
func (c *client) beginReply(s *slot, start []byte) {
	queued := c.session.Multi && resp.HasPrefix(start, "+QUEUED")
	if !queued && s.handOver.By(start) {
		c.handOver()
	}
	if c.session.Access != session.Granted {
		c.noteAccess(s, start)
	}
	n := s.note
	if n == nil {
		return
	}
	if queued {
		n.after = nil
		c.traceQueued(s)
		c.txn.noteQueued(n.patch)
	}
	if n.session.Spec != nil {
		if c.applyToSession(s, start, queued); c.tracing.queued != nil && !c.session.Multi {
			c.endQueued(s)
		}
	}
	if n.permit != nil && start[0] == '*' {
		n.permit.Grant()
	}
	instead := n.replacement
	if n.limiter != nil {
		instead = n.limiter.answered(s, start)
	}
	if n.onlyIfOK && resp.IsError(start) {
		instead = nil
	} else if n.fallback != nil && upstream.IsOutage(start) {
		instead = c.staleReply(n.fallback)
	}
	if instead != nil && !s.muted {
		c.put(s, instead, true)
		s.replaced = true
	}
}

// handOver counts one. See localcache/handover.go.
func (c *client) handOver() { c.batch.handOvers = c.server.cfg.Cache.HandOver() }

// Fail implements backend.Receiver. This is where outages end up, whatever the path.
//
// A command that was not sent gets an error, or a stale reply. So does a read whose outcome is unknown,
// if the client is carried through outages. For any other, the client cannot be told that it failed,
// so it gets what a lost connection would have given it.
func (s *slot) Fail(err error) {
	c, n := s.client, s.note
	unsent, wasUnsent := errors.AsType[*backend.NotSent](err)
	var reply []byte
	switch {
	case c.phase >= lost || s.begun || s == c.in.streaming:
	case n != nil && n.harmless && (!wasUnsent || c.cluster == nil || n.fallback != nil):
		reply = c.staleOrError(n.fallback, unsent)
	case wasUnsent:
		reply = c.staleOrError(nil, unsent)
	}
	if s.note != nil {
		n.after, n.replacement, n.fallback = nil, nil, nil
	}
	if reply != nil {
		spec := s.Spec
		s.fill(reply)
		c.notSent(spec)
		return
	}
	s.lost = true
	c.Lost()
	c.complete(s, resp.Piece{})
}

// notSent follows the error for a command that Redis has not had. The commands behind it must not
// run in the wrong state: in another database, or without their MULTI or WATCH.
func (c *client) notSent(spec *command.Spec) {
	switch {
	case c.session.Multi || session.Replays(spec):
		c.Lost()
	case spec.Effect == command.Multi || spec.Effect == command.Watch:
		c.txn.refused = c.txn.open
		c.backend.FailUnsent()
	}
}

// Push implements backend.Client. A push goes behind the replies that Redis has begun, and ahead of the others.
func (c *client) Push(to backend.Receiver, piece resp.Piece) backend.Receiver {
	if q := &c.queue; to == nil {
		if !q.monitoring { // also for a confirmation: a subscriber goes on to read what it may have missed
			c.handOver()
		}
		var before *slot
		for s, left := q.head, q.begun; left > 0; s = s.next {
			if before = s; s.begun {
				left--
			}
		}
		s, place := c.newSlot(), &q.head
		if before != nil {
			place = &before.next
		}
		s.keys, s.handOver, s.sideEffects = s.keys[:0], command.NoHandOver, 0
		if s.next, *place = *place, s; s.next == nil {
			q.tail = s
		}
		to = s
	}
	to.Receive(piece)
	return to
}
