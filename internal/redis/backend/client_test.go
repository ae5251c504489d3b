package backend_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/peer"
	"heatsink/localcache"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// What a request gets in place of a reply.
const (
	unknown = "unknown outcome"
	notSent = "not sent"
)

// fixture is a Backend that nobody ticks, so no lane ever counts as stalled.
type fixture struct {
	*backend.Backend
	t     *testing.T
	nodes *topology.Topology
}

func start(t *testing.T, seed *peer.Node, pool bool) *fixture {
	t.Helper()
	cache, err := localcache.New(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, nodes: seed.Topology()}
	f.Backend = backend.New(backend.Config{
		Topology: f.nodes, Cache: cache, Log: zap.NewNop(), MaxScopes: 4, Pool: pool, Appeared: func(*backend.Scope) {},
	})
	t.Cleanup(func() {
		f.Close()
		f.Wait()
		cache.Close()
	})
	return f
}

// single returns a server, and a client whose lanes to it are open.
func single(t *testing.T) (*peer.Node, *client) {
	t.Helper()
	redis := peer.Single(t)
	c := start(t, redis, false).connect(session.State{})
	c.openLanes(redis, "a")
	return redis, c
}

// cluster is single for two nodes.
func cluster(t *testing.T) (a, b *peer.Node, c *client) {
	t.Helper()
	a, b = peer.Cluster(t)
	c = start(t, a, false).connect(session.State{})
	c.openLanes(a, "a")
	c.openLanes(b, "b")
	return a, b, c
}

// client is a backend.Client that takes whatever it is given.
type client struct {
	*fixture

	mu    sync.Mutex
	conn  *backend.Conn
	state session.State
	lost  bool
}

func (f *fixture) connect(state session.State) *client {
	state.Access = session.Granted
	c := &client{fixture: f, state: state}
	var node *upstream.Node
	if m := f.nodes.Map(); !m.Cluster {
		node = m.Shards[0].Primary
	}
	c.conn = f.NewConn(c, &c.mu, &c.state, node)
	c.conn.SetScope(f.Join(state.Scope))
	f.t.Cleanup(func() { c.locked(c.conn.Close) })
	return c
}

func (c *client) Delivered()                                         {}
func (c *client) Pace(*backend.Request) bool                         { return false }
func (c *client) HoldBack(*backend.Request) bool                     { return false }
func (c *client) Push(backend.Receiver, resp.Piece) backend.Receiver { return nil }
func (c *client) Stateless() bool                                    { return c.state.Plain() }
func (c *client) Outlasts(*upstream.Node) bool                       { return false }
func (c *client) Lost()                                              { c.lost = true }
func (c *client) Await(time.Duration, func() bool) bool              { panic("Submit must not wait") }

func (c *client) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *client) await(what string, done func() bool) {
	c.t.Helper()
	peer.Await(c.t, what, func() (ok bool) {
		c.locked(func() { ok = done() })
		return ok
	})
}

// openLanes makes later sends immediate, so that expectSent is exact.
func (c *client) openLanes(node *peer.Node, key string) {
	c.t.Helper()
	for _, command := range []string{"GET " + key, "DEL " + key} {
		sent := c.send(command)
		node.Expect(command).Reply(":0\r\n")
		c.expect(sent, ":0\r\n")
	}
	for _, primary := range backend.Primaries(c.nodes.Map()) {
		primary.Commands.Store(0)
	}
}

// sentCount returns how many commands have left for all nodes since openLanes.
func (c *client) sentCount() (count uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.EachNode(func(n *backend.NodeConns) { count += n.Node.Commands.Load() })
	return count
}

func (c *client) expectSent(want uint64) {
	c.t.Helper()
	if got := c.sentCount(); got != want {
		c.t.Fatalf("%d commands have been sent, want %d", got, want)
	}
}

func (c *client) awaitRetrying() {
	c.t.Helper()
	c.await("a request to be turned away", c.conn.Retrying)
}

type request struct {
	backend.Request
	got  string
	ends int
}

func (r *request) Receive(piece resp.Piece) {
	if r.got += string(piece.Bytes); piece.Last {
		r.ends++
	}
}

func (r *request) Fail(err error) {
	if r.got, r.ends = notSent, r.ends+1; errors.Is(err, backend.ErrUnknown) {
		r.got = unknown
	}
}

func (c *client) submit(cmd *resp.Command) *request {
	r, spec := new(request), command.Lookup(cmd.Args)
	keys, _ := spec.AppendKeys(nil, cmd.Args, cmd.Argc)
	c.conn.Describe(&r.Request, spec, cmd, keys)
	r.To, r.Dedicated = r, r.Dedicated || cmd.Partial
	c.conn.Submit(&r.Request)
	return r
}

// send submits one batch. It then wipes the commands, which were only borrowed.
func (c *client) send(commands ...string) (sent []*request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, words := range commands {
		cmd := resp.NewCommand(strings.Fields(words)...)
		defer clear(cmd.Raw)
		sent = append(sent, c.submit(cmd))
	}
	c.conn.Flush()
	return sent
}

func (c *client) expect(sent []*request, want ...string) {
	c.t.Helper()
	c.await("replies", func() bool { return !slices.ContainsFunc(sent, func(r *request) bool { return r.ends == 0 }) })
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, r := range sent {
		if r.got != want[i] || r.ends != 1 {
			c.t.Fatalf("request %d got %q and ended %d times, want %q once", i, r.got, r.ends, want[i])
		}
	}
}

func (c *client) expectNothingHeld() {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := c.conn.Held(); held != 0 {
		c.t.Errorf("%d bytes are still counted as held", held)
	}
}
