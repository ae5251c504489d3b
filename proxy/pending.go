package proxy

import (
	"slices"

	"heatsink/internal/feature"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
)

// maxPending bounds the answers that one client is waiting for from features at a time.
const maxPending = 256

// pending is a reply that a feature gives later. The rest of a batch goes on meanwhile, as far as
// it cannot tell: reads pass reads of other keys, and nothing passes a write.
//
// A read under lease can wait for a write that comes on its own connection:
//
//  1. Caller A gets nil, and starts to rebuild.
//  2. Caller B's read is held.
//  3. A's write arrives behind B's read.
//
// So a batch may end with feature.Held replies still owed, and the input is read meanwhile.
// The feature decides whether such a read lets later batches run first, and when it
// gives up. A command never passes one that it arrived with.
type pending struct {
	feature.Pending
	held feature.Held // the same, if it is one
	slot *slot        // nil once it is answered
}

// answerLater gives a command its place in the queue. shared says that the client uses lanes.
func (c *client) answerLater(r *request, reply feature.Pending, shared bool) error {
	f := &c.features
	f.wrote = f.wrote || r.spec.Flags.Has(command.Write)
	if !shared && c.session.Tracking() {
		return c.answerBehindPushes(r, reply)
	}
	c.batch.tally.rule++
	p := &pending{Pending: reply, slot: c.expectFromRule(r)}
	if p.held, _ = reply.(feature.Held); p.held != nil {
		f.held++
		go func() { // close waits for its slot
			<-p.Done()
			c.mu.Lock()
			defer c.mu.Unlock()
			f.held--
			c.give(p)
			isGiven := func(other *pending) bool { return other == p }
			f.pending, f.yielded = slices.DeleteFunc(f.pending, isGiven), slices.DeleteFunc(f.yielded, isGiven)
			c.Delivered()
		}()
	}
	if f.pending = append(f.pending, p); len(f.pending) >= maxPending || !shared {
		c.resolvePending()
	}
	return nil
}

// answerBehindPushes is answerLater for a client that tracks keys. A PING on its connection gives
// the reply its turn, behind the invalidations that the command has caused.
func (c *client) answerBehindPushes(r *request, p feature.Pending) error {
	c.flush()
	c.unlocked(func() { <-p.Done() })
	reply, err := p.Reply()
	if err != nil {
		return errEnded
	}
	if r.handOver.By(reply) {
		c.handOver()
	}
	for _, f := range r.noted().after {
		f()
	}
	return c.sendInstead(r, "PING", reply)
}

func (c *client) give(p *pending) {
	s := p.slot
	p.slot = nil
	switch reply, err := p.Reply(); {
	case err == nil && reply[0] == '-' && c.login.Refused():
		c.Lost()
		s.Fail(errEnded)
	case err != nil:
		s.Fail(backend.ErrUnknown)
	default:
		s.fill(reply)
	}
	c.charge()
}

// resolveConflicts is resolvePending if r may not pass one of them, apart from those excepted.
func (c *client) resolveConflicts(r *request, except func(*pending) bool) {
	passesReads := backend.Repeatable(r.spec) && len(r.keys) > 0
	if slices.ContainsFunc(c.features.pending, func(p *pending) bool {
		return (!passesReads || !backend.Repeatable(p.slot.Spec) || shareAKey(p.slot.keys, r.keys)) && (except == nil || !except(p))
	}) {
		c.resolvePending()
	}
}

// resolvePending waits for the answers that features still owe, except those that have yielded.
func (c *client) resolvePending() {
	f := &c.features
	if len(f.pending) == 0 {
		return
	}
	c.send()
	c.hurryHeld()
	for len(f.pending) > 0 {
		p := f.pending[0]
		if p.held != nil {
			c.Await(0, func() bool { return p.slot == nil })
			continue
		}
		select {
		case <-p.Done():
		default:
			c.flushReady()
			c.unlocked(func() { <-p.Done() })
		}
		f.pending[0], f.pending = nil, f.pending[1:]
		c.give(p)
	}
}

// yieldHeld sets aside the reads that let a new batch go first.
func (c *client) yieldHeld() {
	if f := &c.features; len(f.pending) > 0 {
		f.pending = slices.DeleteFunc(f.pending, func(p *pending) bool {
			yields := len(f.yielded) < maxPending && p.held.Yield()
			if yields {
				f.yielded = append(f.yielded, p)
			}
			return yields
		})
	}
}

// queueBehindHeld is called for each command that is not Held.
func (c *client) queueBehindHeld() {
	c.features.passed = len(c.features.yielded) > 0
	c.hurryHeld()
}

func (c *client) hurryHeld() {
	f := &c.features
	for i := 0; i < len(f.pending) && f.held > len(f.yielded); i++ {
		if p := f.pending[i]; p.held != nil {
			p.held.Hurry(p.slot.batch != c.batch.number || len(f.yielded) > 0)
		}
	}
}

// leaveOnlyHeld ends a batch. Once the commands that have passed a read have run, it
// has nothing more to wait for, since their replies wait for it.
func (c *client) leaveOnlyHeld() {
	f := &c.features
	if slices.ContainsFunc(f.pending, func(p *pending) bool { return p.held == nil }) {
		c.resolvePending()
	}
	if f.passed {
		c.awaitUnblocked()
		c.hurryYielded()
	}
}

func (c *client) hurryYielded() {
	c.features.passed = false
	for _, p := range c.features.yielded {
		p.held.Hurry(true)
	}
}

// finishPending is for when no more commands are read.
func (c *client) finishPending() {
	c.hurryYielded()
	c.resolvePending()
}
