package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"

	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// handshakeTime is how long a client has for its TLS handshake.
const handshakeTime = 10 * time.Second

const protectedModeError = "DENIED heatsink is running in protected mode, and Redis asks for no password, " +
	"so only clients on the loopback interface (127.0.0.1 or ::1) or a Unix socket are accepted. " +
	"Set a password in Redis, or restart heatsink with --protected-mode=false if the network is private."

// connect gives the client its way to Redis. With an error it is turned away, with its farewell.
func (c *client) connect(ctx context.Context) (err error) {
	s, shook := c.server, false
	if c.unlocked(func() { shook = c.shakeHands(ctx) }); !shook {
		return errEnded
	}
	if !s.cfg.Pool {
		c.readAhead()
	}
	if err = c.reach(ctx); err != nil && c.node != nil && c.node.Retired() { // the dial has found that the address moved
		err = c.reach(ctx)
	}
	if s.noteDial(err); err != nil {
		return c.turnAway(err)
	}
	if s.staleOnError() {
		c.unlocked(func() { s.tendBreakers(ctx) }) // the first client need not wait for a tick
	}
	if s.cfg.ProtectedMode && !s.isLocal(c.conn) {
		return c.protect()
	}
	// Redis decides when a connection is opened whether it needs a login. If the client has spoken,
	// that is asked at once anyway, unless it logs in.
	if !s.cfg.Pool && c.in.size == 0 {
		c.probeOnce()
	}
	return nil
}

func (c *client) reach(ctx context.Context) (err error) {
	s := c.server
	var m *topology.Map
	if c.unlocked(func() { m, err = s.cfg.Topology.Await(ctx) }); err != nil {
		s.cfg.Topology.Nudge()
		return err
	}
	if c.node = nil; !m.Cluster {
		c.node = m.Shards[0].Primary
	}
	if c.backend = s.backend.NewConn(c, &c.mu, &c.session, c.node); m.Cluster {
		c.cluster = &cluster.Session{Backend: s.backend, Topology: s.cfg.Topology, Conn: c.backend, State: &c.session, Announce: c.announce()}
	}
	switch {
	case c.phase >= lost:
		return errEnded
	case !s.cfg.Pool:
		return c.backend.Connect()
	case c.node != nil:
		// A dial shows whether the address has come to lead to another server, and pooled clients need none.
		if node := c.node; s.redials.Allow() {
			s.backend.Go(func() { node.Answers(ctx) })
		}
		return c.node.Down()
	}
	return nil
}

// announce returns the address that a cluster client is told.
func (c *client) announce() string {
	if addr, isTCP := c.conn.LocalAddr().(*net.TCPAddr); c.server.cfg.Announce == "" && isTCP {
		return addr.String()
	}
	return cmp.Or(c.server.cfg.Announce, "127.0.0.1:0") // a Unix socket has no address that it can use
}

func (c *client) shakeHands(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	err := c.conn.Handshake(ctx)
	if err != nil && !errors.Is(err, io.EOF) {
		c.server.cfg.Log.Warn("a client's TLS handshake failed", zap.Stringer("client", c.conn.RemoteAddr()), zap.Error(err))
	}
	return err == nil
}

func (c *client) turnAway(why error) error {
	c.server.counts.refusedRedisDown.Add(1)
	c.farewell = upstream.UnreachableReply(why)
	return errEnded
}

// protect refuses a client that Redis would let in without a password. Redis
// cannot do it, because it sees the sidecar's address.
func (c *client) protect() error {
	late := time.AfterFunc(c.server.cfg.ConnectTimeout, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.Lost()
	})
	reply := c.probe()
	switch late.Stop(); {
	case c.session.Access == session.Denied:
		return nil
	case c.farewell != nil || c.session.Raw: // Redis has turned it away
	case reply == nil:
		return c.turnAway(errors.New("it does not answer"))
	case c.session.Access == session.Unproven && upstream.IsOutage(reply):
		c.farewell = reply
	default:
		c.server.counts.refusedProtectedMode.Add(1)
		c.farewell = redcon.AppendError(nil, protectedModeError)
	}
	return errEnded
}

// isLocal reports whether a client is on this host. A service mesh hands over other
// hosts' connections from loopback addresses such as 127.0.0.6, or to the host's own
// address, so both ends count unless the listener is out of its reach.
func (s *Server) isLocal(conn net.Conn) bool {
	from, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	to, _ := conn.LocalAddr().(*net.TCPAddr)
	if !isTCP {
		return true
	}
	if !from.IP.IsLoopback() || !to.IP.IsLoopback() {
		return false
	}
	return from.IP.Equal(net.IPv4(127, 0, 0, 1)) || from.IP.Equal(net.IPv6loopback) ||
		slices.ContainsFunc(s.listeners, func(ln net.Listener) bool { return ln.Addr().String() == to.String() })
}
