package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// handshakeTime is how long a client has for its TLS handshake.
const handshakeTime = 10 * time.Second

const (
	unacceptedError = "ERR heatsink: Redis has yet to accept this client; read its earlier replies first"

	errUnauthenticated = resp.ProtocolError("unauthenticated bulk length")
)

const protectedModeError = "DENIED heatsink is running in protected mode, and Redis asks for no password, " +
	"so only clients on the loopback interface (127.0.0.1 or ::1) or a Unix socket are accepted. " +
	"Set a password in Redis, or restart heatsink with --protected-mode=false if the network is private."

// connect opens the client's own connection, or returns what to say, if anything,
// in turning the client away. A cluster.Session runs in session.
func (c *client) connect(ctx context.Context, session *sync.WaitGroup) (replies *resp.ReplyReader, refusal []byte) {
	s := c.server
	if !c.shakeHands(ctx) {
		return nil, nil
	}
	own, node, err := c.dial(ctx, session)
	if err != nil && node != nil && node.Retired() { // the dial has found that the address moved
		own, node, err = c.dial(ctx, session)
	}
	s.noteDial(err)
	if err != nil {
		s.cfg.Topology.Nudge()
		return nil, s.unreachable(err)
	}
	if s.outlasts() {
		s.tendBreakers(ctx) // the first client need not wait for a tick
	}
	replies = resp.NewReplyReader(own)
	if s.cfg.ProtectedMode && !s.isLocal(c.conn) {
		if refusal = s.protect(own, replies); refusal != nil {
			own.Close()
			return nil, refusal
		}
	}
	c.lastOwnWrite = clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own, c.node = own, node; c.phase >= ended {
		own.Close()
	}
	return replies, nil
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

func (c *client) dial(ctx context.Context, running *sync.WaitGroup) (ownConn, *upstream.Node, error) {
	m, err := c.server.cfg.Topology.Await(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !m.Cluster {
		node := m.Shards[0].Primary
		if err := node.Down(); err != nil {
			return nil, nil, err
		}
		own, err := node.Dial(ctx)
		return own, node, err
	}
	announce := c.server.cfg.Announce
	if announce == "" {
		announce = "127.0.0.1:0" // a Unix socket has no address that a cluster client can use
		if addr, ok := c.conn.LocalAddr().(*net.TCPAddr); ok {
			announce = addr.String()
		}
	}
	session, err := cluster.OpenSession(ctx, &c.server.cluster, &c.writes, announce)
	if err == nil {
		running.Go(session.Run)
	}
	return session, nil, err
}

func (s *Server) unreachable(err error) []byte {
	s.counts.refusedRedisDown.Add(1)
	return upstream.UnreachableReply(err)
}

// protect refuses a client that Redis would let in without a password. Redis
// cannot do it, because it sees the sidecar's address.
func (s *Server) protect(own ownConn, replies *resp.ReplyReader) (refusal []byte) {
	defer time.AfterFunc(s.cfg.Upstream.ConnectTimeout, func() { own.Close() }).Stop()
	var reply []byte
	_, err := own.Write(upstream.AppendCommand(nil, "PING"))
	if err == nil {
		reply, err = replies.Read()
	}
	switch {
	case err != nil:
		return s.unreachable(err)
	case resp.HasPrefix(reply, "-NOAUTH"):
		return nil
	case turnsAway(reply):
		return bytes.Clone(reply)
	}
	s.counts.refusedProtectedMode.Add(1)
	return redcon.AppendError(nil, protectedModeError)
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

// turnsAway reports whether reply is what Redis says, unasked, to a new
// connection that it is about to close.
func turnsAway(reply []byte) bool {
	return resp.HasPrefix(reply, "-DENIED") || resp.HasPrefix(reply, "-ERR max number of clients")
}

func (c *client) refuse(refusal []byte) {
	defer c.conn.Close()
	_ = c.conn.SetDeadline(time.Now().Add(lingerTime))
	_, _ = c.conn.Write(refusal)
	_ = c.conn.CloseWrite()
	_, _ = io.Copy(io.Discard, c.conn)
}

// admitted reports whether Redis has accepted the client's own connection, and
// asks if nothing has shown that yet. A lane cannot tell: it stays logged in
// after a password is set or changed.
func (c *client) admitted() bool {
	if c.session.access == accessUnknown {
		if reply := c.ask("PING"); reply != nil {
			c.session.probed(reply)
		}
	}
	return c.session.access == accessGranted
}

// awaitAccess is admitted for a command with features, which must not reach Redis without
// them. So it waits for the answer however long that takes, and unless Redis has accepted
// the client it returns the command's error.
func (c *client) awaitAccess() (refusal []byte) {
	s := &c.session
	if s.unproven() {
		c.resolveLater()
		c.awaitLane()
	}
	var answer []byte
	if s.unproven() && c.awaitOwn() && s.unproven() { // a reply that was owed may have settled it
		if n := c.stagePrivate("PING"); c.awaitOwn() && n.reply != nil {
			answer = n.reply
			s.probed(answer)
		}
	}
	switch {
	case s.unproven() && answer != nil:
		return answer
	case s.access == accessDenied:
		return upstream.NoAuthReply()
	case s.unproven():
		return redcon.AppendError(nil, unacceptedError)
	}
	return nil
}

// askBefore has awaitAccess come before a command on the own connection, for those with
// features behind it, which cannot ask while it blocks or its reply is not read.
func (c *client) askBefore(r *request) {
	if c.session.access != accessUnknown || r.replacement != nil || r.effect == command.Auth || r.effect == command.Hello {
		return
	}
	if (r.blocks() || c.slots.Len() == 0) && c.rules.Any((*rules.Policy).HasFeatures) {
		c.awaitAccess()
	}
}

// lendLogin lets the topology ask Redis what it is with a client's login, if the
// sidecar has none that works. A client of what turns out to be a cluster is ended
// here, before it can be sent a redirect.
func (c *client) lendLogin(r *request) error {
	nodes := c.server.cfg.Topology
	var scope upstream.Scope
	if r.effect != command.Auth && r.effect != command.Hello || r.Partial || c.node == nil {
		return nil
	}
	if scope.Apply(r.effect, r.Args); !scope.LoggedIn || !nodes.WantsLogin() && !c.node.Retired() {
		return nil
	}
	c.mu.Unlock()
	ctx := context.Background() // both calls end within the connect timeout
	nodes.Lend(ctx, topology.Login{User: scope.User, Password: scope.Password})
	_, err := nodes.Await(ctx)
	c.mu.Lock()
	if c.now = clock.Now(); !c.node.Retired() {
		return nil
	}
	c.farewell = c.server.unreachable(cmp.Or(err, errors.New("it is another server now; connect again")))
	return errEnded
}

// limitUnadmitted keeps a client that has not logged in from having much held for
// it by a cluster.Session. A single Redis sees to that itself.
func (c *client) limitUnadmitted(r *request) error {
	const few = 16 // commands
	if c.node != nil || c.session.access == accessGranted || c.presumedIn || !r.Partial && c.slots.Len() < few {
		return nil
	}
	c.send()
	answered := c.waitFor(askTime, func() bool { return c.slots.Len() == 0 || c.phase != serving })
	if answered && c.session.plain() && c.phase == serving {
		c.admitted()
	}
	switch {
	case c.session.access != accessDenied:
		c.presumedIn = true // a refusal would have come by now
	case r.Partial || !answered:
		return errUnauthenticated
	}
	return nil
}
