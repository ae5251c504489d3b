package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/sock"
)

// RefusedError is Redis's error reply to a step of a handshake.
type RefusedError struct{ Command, Reply string }

func (e *RefusedError) Error() string { return "Redis refused " + e.Command + ": " + e.Reply }

// Private describes a Pipe that serves one client.
type Private struct {
	Scope    Scope
	Settings Settings
	Setup    [][]string              // commands that must succeed first
	IsPush   func(start []byte) bool // what is a push besides RESP3's; may be nil
	OnPush   func(resp.Piece)
}

// OpenPrivate connects a Pipe that needs no Tick: like a client's connection,
// it waits as long as Redis takes. Run must follow.
func (n *Node) OpenPrivate(ctx context.Context, private Private) (*Pipe, error) {
	pipe, err := n.open(ctx, private.Scope, "", func(g *greeter) error {
		for _, args := range private.Setup {
			if _, err := g.ask(args...); err != nil {
				return err
			}
		}
		return g.restore(private.Scope, private.Settings)
	})
	if err != nil {
		return nil, err
	}
	if pipe.onPush = private.OnPush; private.IsPush != nil {
		pipe.isPush = func(start []byte) bool { return isPush(start) || private.IsPush(start) }
	}
	return pipe, nil
}

// greeter speaks on a new connection, one command at a time: some servers lose
// the reply to a failed AUTH that is pipelined.
type greeter struct {
	conn    *sock.Conn
	replies *resp.ReplyReader
	hello   []byte // the reply to HELLO, valid until the next ask
}

// open dials, enters scope under a name for CLIENT LIST if there is one, and runs extra.
func (n *Node) open(ctx context.Context, scope Scope, name string, extra func(*greeter) error) (*Pipe, error) {
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, n.ConnectTimeout)
	defer cancel()
	g := &greeter{conn: conn, replies: resp.NewBusyReplyReader(conn)}
	err = g.within(ctx, func() error {
		if err := g.enter(scope, name); err != nil || extra == nil {
			return err
		}
		return extra(g)
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	return newPipe(conn, g.replies, n), nil
}

// within runs talk, and closes the connection if ctx ends first.
func (g *greeter) within(ctx context.Context, talk func() error) error {
	keep := context.AfterFunc(ctx, func() { g.conn.Close() })
	err := talk()
	if !keep() {
		return fmt.Errorf("handshake with %s: %w", g.conn.RemoteAddr(), ctx.Err())
	}
	return err
}

func (g *greeter) enter(scope Scope, name string) (err error) {
	hello := []string{"HELLO", scope.protocol()}
	if name != "" {
		hello = append(hello, "SETNAME", name)
	} else if scope == (Scope{}) {
		return nil
	}
	if scope.LoggedIn {
		hello = append(hello, "AUTH", scope.User, scope.Password)
	}
	if g.hello, err = g.ask(hello...); err != nil || scope.DB == 0 {
		return err
	}
	_, err = g.ask("SELECT", strconv.Itoa(scope.DB))
	return err
}

func (g *greeter) ask(args ...string) ([]byte, error) {
	if _, err := g.conn.Write(AppendCommand(nil, args...)); err != nil {
		return nil, err
	}
	reply, err := g.replies.Read()
	if err != nil || !resp.IsError(reply) {
		return reply, err
	}
	return nil, &RefusedError{Command: args[0], Reply: errorText(reply)}
}

// errorText returns an error reply without the arguments that "unknown command"
// repeats, among which may be a password.
func errorText(reply []byte) string {
	if resp.HasPrefix(reply, "-ERR unknown command") {
		return "ERR unknown command"
	}
	return string(reply[1 : len(reply)-len("\r\n")])
}

// AppendCommand appends a command in the form that Redis reads.
func AppendCommand(dst []byte, args ...string) []byte {
	dst = redcon.AppendArray(dst, len(args))
	for _, arg := range args {
		dst = redcon.AppendBulkString(dst, arg)
	}
	return dst
}

// Redial opens a connection that has its scope and settings already, in place of a client's lost one.
func (n *Node) Redial(ctx context.Context, scope Scope, settings Settings) (*sock.Conn, *resp.ReplyReader, error) {
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, n.ConnectTimeout)
	defer cancel()
	g := &greeter{conn: conn, replies: resp.NewReplyReader(conn)}
	err = g.within(ctx, func() error {
		if err := g.enter(scope, ""); err != nil {
			return err
		}
		return g.restore(scope, settings)
	})
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, g.replies, nil
}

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
