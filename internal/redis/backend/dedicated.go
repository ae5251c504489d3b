package backend

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

var errUnasked = errors.New("a node said something that nobody asked for")

// relay is the part of a link that only a dedicated connection has.
type relay struct {
	own     *upstream.Dedicated // nil while it opens
	drained func()
	batch   []byte

	subscriptions session.Subscriptions
	monitors      bool // on a cluster
	parting       bool // its side is closed, so that Redis drops a blocked command
	streaming     bool // in the middle of a command
	closing       bool // Redis has found a protocol error, and is about to close it
	released      bool // it goes back to the pool

	// The frame that is arriving.
	inFrame, inPush, hidden bool
	confirms                command.Effect
	confirmed               int32 // for the first request, so far
	pushTo                  Receiver
}

// openDedicated starts the link's goroutine, which opens or borrows the connection and reads it.
func (l *link) openDedicated(first *command.Spec) {
	c, state := l.conn, *l.conn.session
	if c.home == nil && (!c.cluster || l.node == c.Home()) {
		c.home = l
	}
	effect := first.Effect
	brief := c.backend.cfg.Pool && !first.Flags.Has(command.Blocking) && effect != command.Watch && !effect.ChangesSubscriptions() &&
		(state.Plain() || state.Multi)
	l.drained = l.Flush
	c.backend.Go(func() {
		own, giveBack, err := c.backend.borrow(l.node, state, brief)
		if err != nil {
			l.failed(err)
			return
		}
		c.backend.Dedicated.Add(1)
		stopRetired, stopClosed := l.node.CloseWhenRetired(own.Close), context.AfterFunc(c.backend.ctx, own.Close)
		reusable := l.serve(own)
		if reusable = stopRetired() && reusable; !stopClosed() || !reusable {
			own.Close()
		}
		own.Wait()
		c.backend.Dedicated.Add(-1)
		giveBack(reusable)
	})
}

// serve passes on what Redis says until the connection ends or is released, and reports which.
func (l *link) serve(own *upstream.Dedicated) (released bool) {
	c, replies := l.conn, own.Replies()
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.dead {
		return l.released
	}
	var err error
	for l.own = own; err == nil && !l.dead; {
		c.advance()
		c.ReleaseIdle()
		for c.owner.Delivered(); !l.dead && c.client.HoldBack(l.next()); {
			continue
		}
		if !l.dead {
			c.mu.Unlock()
			err = replies.Fill()
			c.mu.Lock()
		}
		if err == nil {
			err = l.relayBuffered(replies)
		}
	}
	if l.dead {
		own.Resume()
		return l.released
	}
	l.ended(err)
	return false
}

// ended decides what becomes of a client whose connection Redis has closed or lost.
func (l *link) ended(why error) {
	c := l.conn
	stateless := c.client.Stateless()
	if l.parting { // the client's later commands have yet to be sent
		stateless = c.session.Plain() && !l.streaming
	}
	lost := l.holdsState() || !c.cluster && !stateless
	if !lost && l == c.home && !l.parting && (!c.backend.cfg.Pool || !stateless) {
		c.paused++
		c.mu.Unlock()
		lost = !c.client.Outlasts(l.node)
		c.mu.Lock()
		c.paused--
	}
	if l.parting {
		c.paused--
	}
	if c.paused = max(c.paused, 0); lost && !l.dead {
		c.client.Lost()
	}
	if c.doing { // they were meant for this connection, and its transaction
		c.FailUnsent()
	}
	l.lose(why)
	c.advance()
	c.owner.Delivered()
}

// holdsState reports whether the client would miss something if the connection were replaced.
func (l *link) holdsState() bool {
	return l.subscriptions.Any() || l.monitors || l.closing || l.conn.session.Tracking() || l.inFrame && l.inPush
}

func (l *link) closeDedicated() {
	c := l.conn
	if l.path != dedicated {
		return
	}
	if c.home == l {
		c.home = nil
	}
	if _, wrote := c.written[l.node]; wrote {
		c.written[l.node] = FenceAll
	}
	if c.countSubscriptions(); l.pushTo != nil {
		l.pushTo.Fail(ErrUnknown)
	}
	if l.own != nil && l.released {
		l.own.Interrupt()
	} else if l.own != nil {
		l.own.Close()
	}
}

// sendDedicated writes short requests together, and long ones as they are.
func (l *link) sendDedicated() (taken int) {
	for _, r := range l.staged {
		r.Hit = nil
		l.conn.beginWrite(r, localcache.NoLane)
	}
	pieces, count := l.wire(l.staged)
	for i, piece := range pieces {
		long := len(piece) > LargestOnLane
		if !long {
			l.batch = append(l.batch, piece...)
		}
		if len(l.batch) > 0 && (long || i == len(pieces)-1 || len(l.batch) >= LargestOnLane) {
			l.own.Write(l.batch, false, l.drained)
			l.batch = l.batch[:0]
		}
		if long {
			l.own.Write(piece, len(piece) > resp.WholeCommand, l.drained)
		}
	}
	if clear(pieces); cap(l.batch) > 16<<10 {
		l.batch = nil
	}
	l.node.Commands.Add(uint64(count))
	return len(l.staged)
}

func (l *link) afterSend() {
	if l.conn.hungUp {
		l.part()
	}
	if l.conn.session.Raw {
		l.stopPairing()
	}
}

// stopPairing gives up on matching replies to requests.
func (l *link) stopPairing() {
	for l.sent.Len() > 0 {
		r := *l.sent.Front()
		if l.sent.Pop(); r != nil {
			l.conn.land(r)
			r.To.Receive(resp.Piece{First: true, Last: true})
		}
	}
}

func (l *link) relayBuffered(replies *resp.ReplyReader) error {
	c, s := l.conn, l.conn.session
	for len(replies.Buffered()) > 0 && !l.dead {
		if !l.inFrame && !s.Raw && l.goesRaw(replies.Buffered()[0]) {
			if c.cluster {
				return errUnasked
			}
			s.Raw = true
		}
		if s.Raw && !l.inFrame {
			l.stopPairing()
			c.client.Push(nil, resp.Piece{Bytes: replies.TakeBuffered(), First: true, Last: true})
			return nil
		}
		piece, err := replies.Next()
		if len(piece.Bytes) == 0 {
			return err
		}
		if l.inFrame = !piece.Last; piece.First {
			l.beginFrame(piece.Bytes)
		}
		if !l.inPush && l.sent.Len() == 0 {
			return errUnasked
		}
		l.relayPiece(piece)
	}
	return nil
}

func (l *link) firstEffect() command.Effect {
	if l.sent.Len() == 0 || *l.sent.Front() == nil {
		return command.None
	}
	return (*l.sent.Front()).Spec.Effect
}

// goesRaw looks at the first byte of what comes next, before it is framed.
func (l *link) goesRaw(kind byte) bool {
	if l.sent.Len() > 0 {
		return !l.conn.cluster && l.firstEffect() == command.Takeover && kind != '-' && !l.conn.session.Multi
	}
	return kind != '>' && (kind != '*' || !l.subscriptions.Any()) && !l.monitors
}

func (l *link) beginFrame(start []byte) {
	c, next := l.conn, l.firstEffect()
	l.inPush, l.confirms = l.subscriptions.Classify(start, c.session.Scope.RESP3, next)
	// Every node has what is published, and the client hears it at home.
	l.hidden = l.inPush && l != c.home && session.IsPublished(start)
	l.closing = l.closing || !c.cluster && resp.HasPrefix(start, "-ERR Protocol error")
	switch accepted := !l.inPush && !resp.IsError(start); {
	case l.monitors && start[0] == '+' && start[1]-'0' <= 9:
		l.inPush = true
	case accepted && next == command.Takeover && c.cluster:
		l.monitors = true
	case accepted && next == command.Reset:
		l.subscriptions, l.monitors = session.Subscriptions{}, false
	}
}

// relayPiece makes the confirmations of a subscribing or unsubscribing command its reply: one for
// each argument, or with none, for all there were.
func (l *link) relayPiece(piece resp.Piece) {
	c, left := l.conn, 0
	if l.confirms != command.None && piece.Last {
		left = l.subscriptions.Confirm(l.confirms, piece.Bytes)
		if shards := c.countSubscriptions(); c.cluster && (l.confirms == command.SSubscribe || l.confirms == command.SUnsubscribe) {
			piece.Bytes = redcon.AppendInt(slices.Clip(piece.Bytes[:bytes.LastIndexByte(piece.Bytes, ':')]), int64(shards))
		}
	}
	switch {
	case l.confirms != command.None && l.confirms == l.firstEffect():
		argc := (*l.sent.Front()).argc
		if piece.First = piece.First && l.confirmed == 0; piece.Last {
			l.confirmed++
		}
		if piece.Last = piece.Last && (l.confirmed == argc-1 || argc == 1 && left == 0); piece.Last {
			l.confirmed = 0
		}
		l.deliver(piece)
	case !l.inPush:
		l.deliver(piece)
	case !l.hidden:
		if l.pushTo = c.client.Push(l.pushTo, piece); piece.Last {
			l.pushTo = nil
		}
	}
}

// countSubscriptions brings the session up to date, and returns the shard channels on all nodes.
func (c *Conn) countSubscriptions() (shards int) {
	c.session.Subscribed = false
	for _, l := range c.links {
		c.session.Subscribed = c.session.Subscribed || l.subscriptions.Any()
		shards += l.subscriptions.Shards
	}
	return shards
}
