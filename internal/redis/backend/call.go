package backend

import (
	"errors"
	"slices"
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// Call is a Request whose reply is held whole, for the sidecar to read.
type Call struct {
	Request
	Reply []byte // owned; an error reply if it was not sent
	Err   error

	conn     *Conn
	done     bool
	finished func() // may be nil
}

func (c *Conn) callOf(cmd *resp.Command, named func([]command.Key)) *Call {
	call, spec := &Call{conn: c}, command.Lookup(cmd.Args)
	keys, _ := spec.AppendKeys(nil, cmd.Args, cmd.Argc)
	if named != nil {
		named(keys)
	}
	c.Describe(&call.Request, spec, cmd, keys)
	call.To, call.Kept = call, true
	return call
}

// CallAt returns a Call of a whole command, which must never change, for the client's
// connection to node. If node is nil, it goes where its keys are.
func (c *Conn) CallAt(node *upstream.Node, raw []byte) *Call {
	args := resp.Args(raw)
	call := c.callOf(&resp.Command{Raw: raw, Args: args, Argc: len(args)}, nil)
	if call.Node, call.Dedicated = node, true; node != nil {
		call.split = nil
	}
	return call
}

// AskEach runs a whole command, which must never change, on several nodes at once. See Do.
func (c *Conn) AskEach(nodes []*upstream.Node, raw []byte) (replies [][]byte, err error) {
	calls := make([]*Call, len(nodes))
	for i, node := range nodes {
		calls[i] = c.CallAt(node, raw)
	}
	if err := c.Do(0, calls...); err != nil {
		return nil, err
	}
	for _, call := range calls {
		replies = append(replies, call.Reply)
	}
	return replies, nil
}

// Receive implements Receiver.
func (k *Call) Receive(piece resp.Piece) {
	k.Reply = append(k.Reply, piece.Bytes...)
	if k.conn.held += len(piece.Bytes); piece.Last {
		k.finish()
	}
}

// Fail implements Receiver.
func (k *Call) Fail(err error) {
	k.conn.held -= len(k.Reply)
	k.Reply, k.Err = nil, err
	if unsent, ok := errors.AsType[*NotSent](err); ok {
		k.Receive(resp.Piece{Bytes: unsent.Reply})
	}
	k.finish()
}

func (k *Call) finish() {
	if k.done = true; k.finished != nil {
		k.finished()
	}
}

// Route returns where a Call that has been answered was last sent.
func (k *Call) Route() Detour {
	if to := k.detour(); to.Node != nil {
		return to
	}
	return Detour{Node: primary(k.conn.flight.m, int(k.slot))}
}

// Sleep lets the client's replies and pushes go on for a while.
func (c *Conn) Sleep(d time.Duration) {
	if d > 0 {
		c.owner.Await(d, func() bool { return c.closed })
	}
}

// Do runs calls, and waits for them, or for limit if that is not 0. The client must have
// nothing else outstanding then. It returns ErrUnknown if any has no Reply.
func (c *Conn) Do(limit time.Duration, calls ...*Call) error {
	for _, call := range calls {
		c.Submit(&call.Request)
	}
	c.doing = true
	c.Flush()
	left := calls
	finished := func() bool {
		for len(left) > 0 && left[0].done {
			left = left[1:]
		}
		return len(left) == 0
	}
	if !c.owner.Await(limit, finished) {
		c.takeBack()
	}
	c.doing = false
	for _, call := range calls {
		if c.held -= len(call.Reply); !call.done {
			call.Reply = nil
		}
	}
	if slices.ContainsFunc(calls, func(call *Call) bool { return call.Reply == nil }) {
		return ErrUnknown
	}
	return nil
}
