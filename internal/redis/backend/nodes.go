package backend

import (
	"maps"
	"slices"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
)

// This file is what a client may know and do about its dedicated connections.

// Home returns the node of the client's commands without keys, or nil. They stay on one
// node while that lives.
func (c *Conn) Home() *upstream.Node {
	if l := c.home; c.node == nil && l != nil && !l.holdsState() && (l.node.Retired() || l.node.Down() != nil) {
		c.home = nil
	}
	switch {
	case c.node != nil:
		return c.node
	case c.home != nil:
		return c.home.node
	}
	node := home(c.backend.cfg.Topology.Map())
	c.home = c.find(node, dedicated)
	return node
}

// Connect opens the client's first connection, and waits for it.
func (c *Conn) Connect() (err error) {
	for range max(len(c.backend.cfg.Topology.Map().Shards), 1) {
		node := c.Home()
		if err = errUnserved; node != nil {
			err = node.Down()
		}
		if err != nil {
			break
		}
		l := c.link(node, dedicated, command.Lookup(nil))
		if c.owner.Await(0, func() bool { return l.own != nil || l.dead }); l.own != nil {
			return nil
		}
		err = l.why
	}
	c.backend.cfg.Topology.Nudge()
	return err
}

// Connected reports whether the client has its first connection.
func (c *Conn) Connected() bool { return c.home != nil }

// Dedicated describes one of a client's connections. Two are equal in ID if they are the same.
type Dedicated struct {
	ID            *link
	Node          *upstream.Node
	Subscriptions session.Subscriptions
	Monitors      bool
}

// Dedicated returns the client's connections.
func (c *Conn) Dedicated() (all []Dedicated) {
	for _, l := range c.links {
		if l.path == dedicated {
			all = append(all, Dedicated{l, l.node, l.subscriptions, l.monitors})
		}
	}
	return all
}

// DedicatedTo returns the client's connection to node, or the zero Dedicated.
func (c *Conn) DedicatedTo(node *upstream.Node) Dedicated {
	if l := c.find(node, dedicated); l != nil {
		return Dedicated{l, l.node, l.subscriptions, l.monitors}
	}
	return Dedicated{}
}

// Drop closes the client's connection to node, and with it the state that it has.
func (c *Conn) Drop(node *upstream.Node) {
	if l := c.find(node, dedicated); l != nil {
		l.lose(upstream.ErrClosed)
	}
}

// ReleaseIdle gives the client's connections back to the pool, if it has no use for them.
func (c *Conn) ReleaseIdle() {
	if !c.backend.cfg.Pool || c.doing || c.flight.size+c.unsent.Len()+len(c.again) > 0 || !c.client.Stateless() {
		return
	}
	for i := len(c.links) - 1; i >= 0; i-- {
		if l := c.links[i]; l.own != nil && l.sent.Len() == 0 && !l.inFrame && !l.parting && !l.holdsState() {
			l.released, l.own.State = true, *c.session
			l.lose(upstream.ErrClosed)
		}
	}
}

// KeepAlive restarts Redis's idle timeout for the client's connections.
func (c *Conn) KeepAlive() {
	for _, l := range c.links {
		if l.own != nil && !l.streaming && !l.parting && !c.session.Raw && l.own.Backlog() == 0 {
			l.own.Write([]byte(upstream.KeepAlive), false, l.drained)
		}
	}
}

// Stream sends a further piece, borrowed, of a command whose start was the latest request.
// It reports false, and does nothing, until that start has been sent. Only outside a cluster.
func (c *Conn) Stream(piece []byte, last bool) bool {
	l := c.home
	if l == nil || l.own == nil || c.unsent.Len()+len(l.staged)+len(c.again) > 0 {
		return false
	}
	if l.streaming = !last; len(piece) > 0 {
		l.own.Write(piece, false, l.drained)
	}
	return true
}

// HangUp is Unblock for all that has been submitted, also what is yet to be sent.
func (c *Conn) HangUp() {
	c.hungUp = true
	c.Unblock()
}

// Unblock has Redis drop the blocked commands of a client that has closed its side.
func (c *Conn) Unblock() {
	for _, l := range c.links {
		l.part()
	}
}

// Parting reports whether a connection is about to end for Unblock, and its writes and watches with it.
func (c *Conn) Parting() bool {
	return slices.ContainsFunc(c.links, func(l *link) bool { return l.parting })
}

// part closes the link's side behind a command that may block. Redis gives the replies that are
// ready, and closes. Later requests wait for that, and take a new connection.
func (l *link) part() {
	blocks := l.own != nil && l.conn.session.Raw
	for i := 0; i < l.sent.Len() && l.own != nil && !blocks; i++ {
		r := *l.sent.At(i)
		blocks = r != nil && (r.Spec.Flags.Has(command.Blocking) || r.Spec.Effect == command.Takeover)
	}
	if blocks && !l.parting {
		l.parting = true
		l.conn.paused++
		l.own.CloseWrite()
	}
}

// Fence is a set of the places that WAIT and WAITAOF count writes in.
//
// Both wait for the last write of their own connection, and know nothing of what the client
// wrote on another. A fence is a later write on the dedicated connection: whatever has that
// has the earlier ones too.
type Fence uint8

// The places.
const (
	FenceReplicas Fence = 1 << iota
	FenceAOF
	FenceAll = FenceReplicas | FenceAOF
)

// maxWritten bounds the nodes that a client's writes are known on. Past it, the retired ones go.
const maxWritten = 1024

func (l *link) noteWrite() {
	l.noted = true
	if c := l.conn; l.path == dedicated {
		c.NoteWrite(l.node, 0)
	} else if c.client != nil {
		c.NoteWrite(l.node, FenceAll)
	}
}

// NoteWrite notes that the client has written to node, and which fences WAIT needs for that.
func (c *Conn) NoteWrite(node *upstream.Node, needs Fence) {
	if c.written == nil {
		c.written = make(map[*upstream.Node]Fence)
	} else if len(c.written) >= maxWritten {
		maps.DeleteFunc(c.written, func(n *upstream.Node, _ Fence) bool { return n.Retired() })
	}
	c.written[node] |= needs
}

// Written returns the nodes that the client has written to.
func (c *Conn) Written() []*upstream.Node { return slices.Collect(maps.Keys(c.written)) }

// Unfenced returns the fences that WAIT needs on node.
func (c *Conn) Unfenced(node *upstream.Node) Fence { return c.written[node] }

// Fenced notes a fence on node's dedicated connection.
func (c *Conn) Fenced(node *upstream.Node, done Fence) {
	c.written[node] &^= done
	for _, l := range c.links {
		l.noted = false
	}
}

// ForgetWrites is for a node that can no longer be asked about them.
func (c *Conn) ForgetWrites(node *upstream.Node) { delete(c.written, node) }
