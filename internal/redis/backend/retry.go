package backend

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// readOnlyError is what a replica says of a write. It comes inside another error from a transaction, and from a script on Redis 6.2.
const readOnlyError = "READONLY You can't write against a read only replica"

// retry is what is known of a request that has been sent before, or could not be.
type retry struct {
	Detour
	tries    int
	turnedAt time.Duration // of its first redirect, or 0
	lost     bool          // a connection was lost with it, so another would be no accident
	doubted  []byte        // a redirect that may be its script's work
}

// sendAgain puts r, which has left the flight, first in the next.
func (c *Conn) sendAgain(r *Request, to Detour) {
	c.unqueue(r)
	if c.keep(r); r.retry == nil {
		r.retry = new(retry)
	}
	r.retry.Detour, r.Replica, r.hot = to, nil, false
	r.retry.tries++
	c.again = append(c.again, r)
}

func (c *Conn) fail(r *Request, err error) {
	c.unqueue(r)
	c.release(r)
	r.Hit = nil
	r.To.Fail(err)
	if c.client == nil && errors.Is(err, ErrUnknown) {
		c.closed = true // a read that is sent again could show what the lost write did
	}
}

// unreachable handles a request that was not sent, and so may go elsewhere.
func (c *Conn) unreachable(r *Request, err error) {
	if !c.closed {
		c.backend.cfg.Topology.Nudge()
	}
	_, refused := errors.AsType[*upstream.RefusedError](err)
	anyNode := c.cluster && r.slot == NoSlot && r.Node == nil && !refused && (r.retry == nil || r.retry.tries < len(c.flight.m.Shards))
	if !c.closed && (r.Replica != nil || anyNode) {
		c.sendAgain(r, Detour{})
	} else {
		c.fail(r, notSent(c.cluster, err))
	}
}

// lose ends a link whose connection has ended, or has not opened. A read is sent again, once,
// unless a write may have run behind it. For a client it takes a dedicated connection, in
// case it is the read that Redis drops connections for.
func (l *link) lose(why error) {
	c := l.conn
	if l.dead {
		return
	}
	opened := l.lane != nil || l.own != nil
	l.why = why
	l.remove()
	l.closeDedicated()
	advancing := c.advancing
	c.advancing = true // so that nothing passes these
	defer func() { c.advancing = advancing }()
	var begun *Request
	if l.inReply && l.sent.Len() > 0 {
		begun = *l.sent.Front()
	}
	l.withdraw(func(r *Request) {
		if l.mayRepeat(r) && r != begun && (r.retry == nil || !r.retry.lost) {
			c.repeat(r)
			r.retry.lost = true
		} else {
			c.fail(r, ErrUnknown)
		}
	}, func(r *Request) {
		if !c.closed && r.Node == nil && r.Replica == nil && l.path != dedicated && (opened || c.client != nil) {
			r.Dedicated = !opened
			c.sendAgain(r, r.detour())
		} else {
			c.unreachable(r, why)
		}
	})
}

func (r *Request) detour() Detour {
	if r.retry == nil {
		return Detour{}
	}
	return r.retry.Detour
}

func (l *link) mayRepeat(r *Request) bool {
	return r.seq > l.lastWrite && r.traits&repeatable != 0 && r.Node == nil && !l.conn.closed && !l.parting
}

func (c *Conn) repeat(r *Request) {
	r.Dedicated = c.client != nil && r.Replica == nil
	c.backend.RepeatedReads.Add(1)
	c.sendAgain(r, Detour{})
}

// takeBackReads moves a client off a lane, if all that it has there is reads. Their replies are dropped.
func (l *link) takeBackReads() {
	c := l.conn
	if next := l.next(); next == nil || l.dead || !l.mayRepeat(next) {
		return
	}
	l.withdraw(c.repeat, func(r *Request) { c.sendAgain(r, r.detour()) })
	c.advance()
}

// withdraw takes the link's requests out of the flight. Replies to them are dropped.
func (l *link) withdraw(wasSent, wasStaged func(*Request)) {
	staged := l.staged
	l.staged = nil
	l.riders = 0
	for range l.sent.Len() {
		r := *l.sent.Front()
		if l.sent.Pop(); r != nil && r.riding { // Redis has not had it
			l.conn.flight.size--
			wasStaged(r)
			continue
		}
		if l.sent.Push(nil); r != nil {
			l.conn.flight.size--
			wasSent(r)
		}
	}
	for _, r := range staged {
		l.conn.flight.size--
		wasStaged(r)
	}
}

// LeaveStalled moves the client's reads off a lane on which they wait for another client's write or
// huge reply, and one without keys off a cluster's node that is down. A stall of any other kind is
// Redis's own, and would hold them anywhere.
func (c *Conn) LeaveStalled() {
	for _, l := range slices.Clone(c.links) {
		harmed := l.lane != nil && l.lane.Stalled() && (l.path == writeLane || l.lane.InReply())
		next := l.next()
		misplaced := c.cluster && next != nil && next.slot == NoSlot && l.node.Down() != nil && !l.holdsState()
		if (harmed || misplaced) && !l.inReply {
			l.takeBackReads()
		}
	}
}

// takeBack withdraws every request that is outstanding, and tells no Receiver. Replies
// to them are dropped.
func (c *Conn) takeBack() {
	take := func(r *Request) {
		c.unqueue(r)
		c.release(r)
	}
	for _, l := range c.links {
		l.withdraw(take, take)
	}
	for ; c.unsent.Len() > 0; c.unsent.Pop() {
		take(*c.unsent.Front())
	}
	for _, r := range c.again {
		take(r)
	}
	c.again = nil
}

// turnsAway looks at the start of r's reply, and reports whether r has been dealt with in
// place of getting it.
func (l *link) turnsAway(r *Request, reply []byte) bool {
	c, nodes := l.conn, l.conn.backend.cfg.Topology
	if upstream.IsOutage(reply) {
		nodes.Doubt(l.node.Address)
	}
	switch {
	case r.Replica != nil && reply[0] == '-' && !c.closed:
		c.flight.size--
		c.sendAgain(r, Detour{})
		return true
	case !c.cluster:
		if r.queued != nil && reply[0] == '-' {
			reply = r.Outcome(reply)
		}
		if reply[0] == '-' && bytes.Contains(reply, []byte(readOnlyError)) {
			nodes.ReadOnly()
		}
		return false
	case r.Node != nil:
		return false
	}
	if r.queued != nil && !ranAlone(*r.queued) {
		if i := slices.IndexFunc(*r.queued, isRedirect); i >= 0 {
			reply = (*r.queued)[i]
		}
	}
	if handled, doubts := l.doubts(r, reply); doubts {
		return handled
	}
	to, again := c.backend.Redirect(l.node, int(r.slot), r.traits&unknownKeys != 0, reply)
	if again {
		c.flight.size--
		c.follow(r, to)
	} else if !resp.IsError(reply) {
		c.noteOvertaking(r)
	}
	return again
}

// doubts guards against a script that writes, and then returns an error that reads like a redirect.
// To follow it would run the script twice, change the Map for all clients, and take the client's
// password to any address. Redis redirects a script by its keys before it looks at the script,
// so the node is asked again with the same keys and no script.
//
// TRYAGAIN after an ASK is believed: it leads nowhere, and the move may end before a second answer.
func (l *link) doubts(r *Request, reply []byte) (handled, doubts bool) {
	c, asked := l.conn, r.detour().Ask
	if r.retry != nil && r.retry.doubted != nil {
		scripted := r.retry.doubted
		if r.retry.doubted = nil; isRedirect(reply) || resp.HasPrefix(reply, "-CLUSTERDOWN") {
			return false, false
		}
		c.land(r)
		r.To.Receive(resp.Piece{Bytes: scripted, First: true, Last: true})
		return true, true
	}
	if !runsScript(r.Spec) || !isRedirect(reply) || asked && resp.HasPrefix(reply, halfMoved) {
		return false, false
	}
	if r.slot == NoSlot || !bytes.HasSuffix(reply, []byte("\r\n")) || c.closed {
		return false, true
	}
	c.flight.size--
	c.sendAgain(r, Detour{l.node, asked})
	r.retry.doubted = bytes.Clone(reply)
	r.retry.tries--
	return true, true
}

func runsScript(spec *command.Spec) bool {
	switch spec.Name {
	case "eval", "evalsha", "fcall", "eval_ro", "evalsha_ro", "fcall_ro":
		return true
	}
	return false
}

// withoutScript returns a call of the empty script, hash or function name, with the
// same keys. It does nothing, and needs no right that the call itself did not.
func withoutScript(call []byte) []byte {
	args := resp.Args(call)
	keys, _ := strconv.Atoi(string(args[2]))
	words := resp.Words(args[:min(len(args), 3+keys)])
	words[1] = ""
	return resp.AppendCommand(nil, words...)
}

// follow sends r where a node has redirected it, after a pause if that has happened often. It gives up
// after RetryTime, or soon on a slot that it has just given up on, so that a pipeline takes that time once.
func (c *Conn) follow(r *Request, to Detour) {
	if r.retry == nil {
		r.retry = new(retry)
	}
	now, tries := clock.Now(), r.retry.tries+1
	r.retry.turnedAt = cmp.Or(r.retry.turnedAt, now)
	if tries >= freeTries && (now-r.retry.turnedAt >= RetryTime || r.slot == c.stuckSlot && now < c.stuckUntil) {
		c.stuckSlot, c.stuckUntil = r.slot, now+RetryTime/5
		c.fail(r, unsettled())
		return
	}
	c.sendAgain(r, to)
	if pause := Pause(tries); pause > 0 && c.paused == 0 {
		c.paused++
		time.AfterFunc(pause, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.paused = max(c.paused-1, 0)
			c.advance()
			c.owner.Delivered()
		})
	}
}

// noteOvertaking fails the requests that would now run after r, though they came before it and
// have its keys. The gates leave one way to that: a node that takes over a slot between two
// commands of one pipeline.
func (c *Conn) noteOvertaking(r *Request) {
	var overtaken []*Request
	c.again = slices.DeleteFunc(c.again, func(earlier *Request) bool {
		passed := r.keys != 0 && earlier.keys == r.keys && earlier.seq < r.seq &&
			earlier.traits&r.traits&repeatable == 0 && earlier.retry.doubted == nil
		if passed {
			overtaken = append(overtaken, earlier)
		}
		return passed
	})
	for _, earlier := range overtaken {
		c.fail(earlier, unsettled())
	}
}
