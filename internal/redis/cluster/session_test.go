package cluster_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/peer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// client is a backend.Client with a Session, and no lanes.
type client struct {
	t       *testing.T
	serving sync.WaitGroup

	mu        sync.Mutex
	delivered sync.Cond
	session   cluster.Session
	replies   []string
	err       error
	busy      bool
}

func connect(t *testing.T) (a, b *peer.Node, c *client) {
	t.Helper()
	a, b = peer.Cluster(t)
	nodes, state := a.Topology(), &session.State{Access: session.Granted}
	shared := backend.New(backend.Config{Topology: nodes, Log: zap.NewNop()})
	c = &client{t: t}
	c.delivered.L = &c.mu
	c.session = cluster.Session{Backend: shared, Topology: nodes, State: state, Conn: shared.NewConn(c, &c.mu, state, nil)}
	t.Cleanup(func() {
		c.mu.Lock()
		c.session.Conn.Close()
		c.Delivered()
		c.mu.Unlock()
		c.serving.Wait()
		shared.Close()
		shared.Wait()
	})
	return a, b, c
}

func (c *client) Delivered()                                         { c.delivered.Broadcast() }
func (c *client) Pace(*backend.Request) bool                         { return false }
func (c *client) HoldBack(*backend.Request) bool                     { return false }
func (c *client) Push(backend.Receiver, resp.Piece) backend.Receiver { return nil }
func (c *client) Stateless() bool                                    { return false }
func (c *client) Outlasts(*upstream.Node) bool                       { return true }
func (c *client) Lost()                                              {}

// Await takes every limit as over: only the pause between tries has one.
func (c *client) Await(limit time.Duration, done func() bool) bool {
	for limit == 0 && !done() {
		c.delivered.Wait()
	}
	return done()
}

// send serves one batch in the background.
func (c *client) send(commands ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy, c.replies = true, nil
	c.serving.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i := 0; i < len(commands) && c.err == nil; i++ {
			cmd := cluster.Command{Command: resp.NewCommand(strings.Fields(commands[i])...)}
			cmd.Spec = command.Lookup(cmd.Args)
			cmd.Keys, _ = cmd.Spec.AppendKeys(nil, cmd.Args, cmd.Argc)
			c.err = c.session.Serve(cmd, func(reply []byte) { c.replies = append(c.replies, string(reply)) })
		}
		if c.err == nil {
			c.err = c.session.Flush()
		}
		c.busy = false
	})
}

// outcome waits for the batch, and checks its replies.
func (c *client) outcome(want ...string) error {
	c.t.Helper()
	peer.Await(c.t, "the end of a batch", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return !c.busy
	})
	if !slices.Equal(c.replies, want) {
		c.t.Fatalf("the client got %q (%v), want %q", c.replies, c.err, want)
	}
	return c.err
}

func (c *client) expect(want ...string) {
	c.t.Helper()
	if err := c.outcome(want...); err != nil {
		c.t.Fatal(err)
	}
}

func TestACommandForAllPrimariesGetsOneReply(t *testing.T) {
	const notBusy, refused = "-NOTBUSY No scripts\r\n", "-NOPERM no\r\n"
	a, b, c := connect(t)
	for _, tc := range []struct{ command, fromA, fromB, want string }{
		{"DBSIZE", ":2\r\n", ":40\r\n", ":42\r\n"},
		{"DBSIZE", ":2\r\n", refused, refused},
		{"KEYS *", "*1\r\n+a\r\n", "*2\r\n+b\r\n+c\r\n", "*3\r\n+a\r\n+b\r\n+c\r\n"},
		{"SCRIPT EXISTS x y", "*2\r\n:1\r\n:1\r\n", "*2\r\n:0\r\n:1\r\n", "*2\r\n:0\r\n:1\r\n"},
		{"SCRIPT KILL", notBusy, ok, ok},
		{"SCRIPT KILL", notBusy, notBusy, notBusy},
		{"FLUSHALL", ok, refused, refused},
	} {
		c.send(tc.command)
		b.Expect(tc.command).Reply(tc.fromB)
		a.Expect(tc.command).Reply(tc.fromA)
		c.expect(tc.want)
	}
}
