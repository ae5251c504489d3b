package upstream

import (
	"cmp"
	"context"
	"math"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

// Dedicated is a connection that serves one client at a time, and so can have its state.
// It has no goroutine while it is idle. Its user reads the Replies.
type Dedicated struct {
	Node *Node
	// State is what Redis has for the connection. Its user keeps it up to date.
	State session.State

	g *greeter

	mu      sync.Mutex
	unsent  net.Buffers  // what the socket has not taken
	backlog atomic.Int64 // bytes of that, and of the write under way
	writer  sync.WaitGroup
	parting bool // its side is closed when nothing is unsent
}

// OpenDedicated connects a Dedicated in a client's state.
func (n *Node) OpenDedicated(ctx context.Context, state session.State) (*Dedicated, error) {
	ctx, cancel := n.asForAReply(ctx)
	defer cancel()
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	d := &Dedicated{Node: n, State: session.State{Scope: state.Scope}, g: &greeter{conn: conn, replies: resp.NewReplyReader(conn)}}
	if err := d.g.greet(ctx, state.Scope, "", func(*greeter) error { return d.replay(state, true) }); err != nil {
		return nil, err
	}
	return d, nil
}

// Become gives an idle connection the state of another client of the same user and protocol.
func (d *Dedicated) Become(ctx context.Context, state session.State) error {
	return d.within(ctx, func() error { return d.replay(state, false) })
}

// Ask runs a command with a short reply on an idle connection. The reply is borrowed.
func (d *Dedicated) Ask(ctx context.Context, request []byte) (reply []byte, err error) {
	err = d.within(ctx, func() error {
		if _, err = d.g.conn.Write(request); err == nil {
			reply, err = d.g.replies.Read()
		}
		return err
	})
	return reply, err
}

func (d *Dedicated) within(ctx context.Context, talk func() error) error {
	ctx, cancel := d.Node.asForAReply(ctx)
	defer cancel()
	return d.g.within(ctx, talk)
}

// asForAReply bounds a talk that a client's command waits for. Redis may only be paused,
// so it lasts as long as a lane's would: for the ReplyTimeout, or while the node has its role.
func (n *Node) asForAReply(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(n.ReplyTimeout, math.MaxInt64))
	stop := n.CloseWhenRetired(cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// replay passes over a setting that Redis refuses now, as an older node may, only on a new
// connection. Another would keep that of its last client.
func (d *Dedicated) replay(state session.State, isNew bool) error {
	if state.Scope.DB != d.State.Scope.DB {
		if _, err := d.g.ask("SELECT", strconv.Itoa(state.Scope.DB)); err != nil {
			return err
		}
	}
	for _, args := range state.Modes {
		if _, err := d.g.ask(args...); err != nil {
			return err
		}
	}
	for _, args := range state.Settings.Commands(d.State.Settings, state.Scope.Protocol()) {
		if _, err := d.g.ask(args...); err != nil && (!isNew || !refused(err, "")) {
			return err
		}
	}
	d.State = state
	return nil
}

// Replies is for one goroutine.
func (d *Dedicated) Replies() *resp.ReplyReader { return d.g.replies }

// Interrupt makes a Fill of the Replies fail with a timeout, until Resume.
func (d *Dedicated) Interrupt() { _ = d.g.conn.SetReadDeadline(time.Unix(1, 0)) }

// Resume undoes Interrupt.
func (d *Dedicated) Resume() { _ = d.g.conn.SetReadDeadline(time.Time{}) }

// Usable reports whether an idle connection is still open and in step.
func (d *Dedicated) Usable() bool {
	return !d.Node.Retired() && d.Backlog() == 0 && len(d.g.replies.Buffered()) == 0 && d.g.conn.Idle()
}

// Write sends p without waiting. It is borrowed, unless it is shared: then it never changes.
// If the socket is full, drained is called once it has taken all. A failure shows in the Replies.
func (d *Dedicated) Write(p []byte, shared bool, drained func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Backlog() == 0 {
		n, err := d.g.conn.TryWrite(p)
		if p = p[n:]; len(p) == 0 || err != nil {
			return
		}
		d.writer.Go(func() {
			d.writeBacklog()
			drained()
		})
	}
	if d.backlog.Add(int64(len(p))); !shared {
		p = append([]byte(nil), p...)
	}
	d.unsent = append(d.unsent, p)
}

func (d *Dedicated) writeBacklog() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.unsent) > 0 {
		batch, size := d.unsent, d.backlog.Load()
		d.unsent = nil
		d.mu.Unlock()
		_, _ = batch.WriteTo(d.g.conn)
		d.mu.Lock()
		d.backlog.Add(-size)
	}
	if d.parting {
		_ = d.g.conn.CloseWrite()
	}
}

// Backlog returns the bytes that the socket has not taken.
func (d *Dedicated) Backlog() int { return int(d.backlog.Load()) }

// CloseWrite tells Redis that nothing follows what was written. It answers that,
// drops a blocked command, and closes.
func (d *Dedicated) CloseWrite() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.parting = true; d.Backlog() == 0 {
		d.writer.Go(func() { _ = d.g.conn.CloseWrite() }) // under TLS it may wait
	}
}

// Close never waits.
func (d *Dedicated) Close() { d.g.conn.Close() }

// Wait returns when the writer has ended. No Write may be under way or follow.
func (d *Dedicated) Wait() { d.writer.Wait() }
