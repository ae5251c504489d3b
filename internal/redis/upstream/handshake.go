package upstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/sock"
)

// RefusedError is Redis's error reply to a step of a handshake.
type RefusedError struct{ Command, Reply string }

func (e *RefusedError) Error() string { return "Redis refused " + e.Command + ": " + e.Reply }

const unknownCommand = "ERR unknown command"

// refused reports whether err is a RefusedError whose reply starts with prefix.
func refused(err error, prefix string) bool {
	refusal, ok := errors.AsType[*RefusedError](err)
	return ok && strings.HasPrefix(refusal.Reply, prefix)
}

// RefusedLogin reports whether err says that Redis does not accept the credentials, or the lack of any.
func RefusedLogin(err error) bool { return refused(err, "WRONGPASS") || refused(err, "NOAUTH") }

// greeter speaks on a new connection, one command at a time: some servers lose
// the reply to a failed AUTH that is pipelined.
type greeter struct {
	conn    *sock.Conn
	replies *resp.ReplyReader
	hello   []byte // the reply to HELLO, valid until the next ask
}

// openShared connects for many clients. The name is for CLIENT LIST.
func (n *Node) openShared(ctx context.Context, scope session.Scope, name string, extra func(*greeter) error) (*greeter, error) {
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, n.ConnectTimeout)
	defer cancel()
	g := &greeter{conn: conn, replies: resp.NewBusyReplyReader(conn)}
	return g, g.greet(ctx, scope, name, extra)
}

// greet enters scope and runs extra. It closes the connection if either fails.
func (g *greeter) greet(ctx context.Context, scope session.Scope, name string, extra func(*greeter) error) error {
	err := g.within(ctx, func() error {
		if err := g.enter(scope, name); err != nil {
			return err
		}
		return extra(g)
	})
	if err != nil {
		g.conn.Close()
	}
	return err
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

func (g *greeter) enter(scope session.Scope, name string) (err error) {
	hello := []string{"HELLO", scope.Protocol()}
	if name != "" {
		hello = append(hello, "SETNAME", name)
	}
	if scope.LoggedIn {
		hello = append(hello, "AUTH", scope.User, scope.Password)
	}
	if name != "" || scope.LoggedIn || scope.RESP3 {
		g.hello, err = g.ask(hello...)
	}
	if refused(err, unknownCommand) && !scope.RESP3 {
		err = g.enterWithoutHello(scope, name)
	}
	if err == nil && scope.DB != 0 {
		_, err = g.ask("SELECT", strconv.Itoa(scope.DB))
	}
	return err
}

func (g *greeter) enterWithoutHello(scope session.Scope, name string) (err error) {
	if scope.LoggedIn {
		_, err = g.ask("AUTH", scope.User, scope.Password)
	}
	if err == nil && name != "" {
		if _, err = g.ask("CLIENT", "SETNAME", name); refused(err, "") && !RefusedLogin(err) {
			return nil
		}
	}
	return err
}

func (g *greeter) ask(args ...string) ([]byte, error) {
	if _, err := g.conn.Write(resp.AppendCommand(nil, args...)); err != nil {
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
	if resp.HasPrefix(reply, "-"+unknownCommand) {
		return unknownCommand
	}
	return string(reply[1 : len(reply)-len("\r\n")])
}
