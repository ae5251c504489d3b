package upstream

import (
	"context"
	"errors"
	"os"
	"time"

	"heatsink/internal/redis/resp"
)

// Probe is a connection for questions about the server itself, from one goroutine
// at a time.
type Probe struct{ g greeter }

// OpenProbe connects a Probe that is not logged in.
func (n *Node) OpenProbe(ctx context.Context) (*Probe, error) {
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return &Probe{greeter{conn: conn, replies: resp.NewReplyReader(conn)}}, nil
}

// Ask returns a reply that is valid until the next call, or a *RefusedError. The
// Probe is closed if ctx ends first.
func (p *Probe) Ask(ctx context.Context, args ...string) (reply []byte, err error) {
	err = p.g.within(ctx, func() error {
		reply, err = p.g.ask(args...)
		return err
	})
	return reply, err
}

// KeepAlive starts the server's idle timeout again.
func (p *Probe) KeepAlive() {
	_ = p.g.conn.SetWriteDeadline(time.Now().Add(TickInterval))
	_, _ = p.g.conn.Write([]byte(KeepAlive)) // Lost tells of a failure
	_ = p.g.conn.SetWriteDeadline(time.Time{})
}

// Lost reports whether the connection has ended, or does within wait. It sends
// nothing, so one to a server that hangs is not lost.
func (p *Probe) Lost(wait time.Duration) bool {
	_ = p.g.conn.SetReadDeadline(time.Now().Add(wait))
	defer p.g.conn.SetReadDeadline(time.Time{})
	_, err := p.g.conn.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Close closes the connection.
func (p *Probe) Close() { p.g.conn.Close() }

// Answers reports whether the server is alive. A dying one can still accept a connection,
// so it must also say something.
func (n *Node) Answers(ctx context.Context) bool {
	p, err := n.OpenProbe(ctx)
	if err != nil {
		return false
	}
	defer p.Close()
	ctx, cancel := context.WithTimeout(ctx, n.ConnectTimeout)
	defer cancel()
	_, err = p.Ask(ctx, "PING")
	return err == nil || refused(err, "")
}
