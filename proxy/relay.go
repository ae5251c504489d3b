package proxy

import (
	"bytes"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// incoming is the reply or push that the own connection is in the middle of.
type incoming struct {
	open    bool
	push    bool
	confirm command.Effect // the change of subscription that a push confirms
	muted   bool
	queued  bool
}

// readOwn passes on what Redis says on the own connection, until that ends.
func (c *client) readOwn(replies *resp.ReplyReader) {
	for err := replies.Fill(); err == nil; {
		c.mu.Lock()
		err = c.relay(replies)
		c.flush()
		c.changed.Broadcast()
		c.holdBack()
		c.mu.Unlock()
		if err == nil {
			err = replies.Fill()
		}
	}
}

// holdBack stops reading while the client does not, so that its replies wait
// in Redis, as they would without the sidecar. A client with very many commands
// outstanding is the exception: its replies are read, to make room for more.
func (c *client) holdBack() {
	for c.out.size > congested && c.pending() < maxPending && c.phase < ended {
		c.changed.Wait()
	}
	c.enforceBufferLimit()
}

func (c *client) relay(replies *resp.ReplyReader) error {
	for len(replies.Buffered()) > 0 {
		if !c.incoming.open && !c.session.raw {
			c.anticipate(replies.Buffered()[0])
		}
		if c.phase == severed {
			return errEnded
		}
		if c.session.raw {
			c.abandonSlots()
			if !c.monitoring { // any of these bytes may be one
				c.handOver()
			}
			c.out.append(replies.TakeBuffered())
			return nil
		}
		piece, hide, err := c.nextPiece(replies)
		if len(piece.Bytes) == 0 {
			return err
		}
		if c.noticeReadOnly(piece); piece.First {
			c.beginIncoming(piece.Bytes)
		}
		if !c.incoming.muted && !hide {
			c.out.append(piece.Bytes)
		}
		if !c.incoming.push {
			c.replyBytes += len(piece.Bytes)
		}
		if piece.Last {
			c.endIncoming(piece.Bytes)
		}
	}
	return nil
}

// anticipate looks at the first byte of what comes next, before it is framed.
func (c *client) anticipate(kind byte) {
	s := &c.session
	if first := c.firstOnOwn(); first != nil {
		s.raw = first.effect == command.Takeover && kind != '-' && !s.multi
		return
	}
	// Redis speaks unasked. The client keeps to its own connection from here on,
	// so that this cannot land in the middle of a reply from another path.
	if s.plain() {
		s.adrift = true
		for c.path == lanePath && c.slots.Len() > 0 && c.phase < ended {
			c.changed.Wait()
		}
	}
	s.raw = kind != '>' && (kind != '*' || !s.subscribed())
}

// firstOnOwn returns the slot that the own connection answers next, if any.
func (c *client) firstOnOwn() *slot {
	if c.path != ownPath || c.slots.Len() == 0 {
		return nil
	}
	return c.slots.Front()
}

func (c *client) beginIncoming(start []byte) {
	in, first := &c.incoming, c.firstOnOwn()
	*in = incoming{open: true, push: true}
	next := command.None
	if first != nil {
		next = first.effect
	}
	if in.push, in.confirm = c.session.classify(start, next); in.push || first == nil {
		// Also a confirmation: a subscriber goes on to read what it may have missed.
		in.push = true
		c.handOver()
		return
	}

	n := first.note
	if in.queued = c.session.multi && resp.HasPrefix(start, "+QUEUED"); in.queued {
		c.hidden.note(n != nil && n.private)
	}
	if n != nil && n.private {
		n.reply, in.muted = bytes.Clone(start), !turnsAway(start)
		return
	}
	if n != nil && n.unadmitted && !resp.HasPrefix(start, "-NOAUTH") {
		// The password has been removed, and nobody noted what this may have written.
		c.server.cfg.Cache.BeginWriteAll()
		c.handOver()
		first.reach |= everyKey
		if c.session.access == accessDenied {
			c.session.access = accessUnknown
		}
	}
	if n != nil && n.afterEmpty {
		c.session.commandDone() // an empty command uses up CLIENT REPLY SKIP
	}
	if !in.queued {
		c.beginReply(first, start)
	}
	in.muted = c.session.replied(first, start, in.queued)
	if stale := c.inPlaceOf(start); stale != nil {
		n.replacement = stale
	}
	if n != nil && n.replacement != nil && !in.muted {
		c.out.append(n.replacement)
		in.muted = true
	}
	if n != nil && n.fence != nil && !c.fenceHeld(n.fence) && !in.muted && !resp.IsError(start) {
		c.out.append(redcon.AppendError(nil, unfencedError))
		in.muted = true
	}
}

func (c *client) endIncoming(end []byte) {
	in := c.incoming
	c.incoming.open = false
	if in.push {
		c.endPush(in.confirm, end)
		return
	}
	inTransaction := in.queued || c.session.multi
	c.complete(in.queued)
	if !inTransaction && !c.session.raw {
		c.endTransaction()
	}
	if c.session.raw {
		c.abandonSlots()
	}
}

// endPush completes a subscribing or unsubscribing command with the last of its
// confirmations: one for each argument, or with none, for all there were.
func (c *client) endPush(confirm command.Effect, end []byte) {
	if confirm == command.None {
		return
	}
	left := c.session.confirmed(confirm, end)
	first := c.firstOnOwn()
	if first == nil || first.effect != confirm {
		return
	}
	n := first.note
	if n.confirmed++; n.confirmed == n.argc-1 || n.argc == 1 && left == 0 {
		c.session.commandDone()
		c.complete(false)
	}
}

// readOnlyError is what a replica says of a write. Redis 6.2 wraps it for a script.
const readOnlyError = "-READONLY You can't write against a read only replica"

// noticeReadOnly tells the topology when the primary seems to answer as a replica.
func (c *client) noticeReadOnly(piece resp.Piece) {
	if piece.First && piece.Bytes[0] == '-' && c.node != nil && bytes.Contains(piece.Bytes, []byte(readOnlyError)) {
		c.server.cfg.Topology.ReadOnly()
	}
}
