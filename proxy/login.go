package proxy

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

const (
	// scopePause is the wait after failing to get a scope.
	scopePause = time.Second
	// recheckTime is how long a pooled client's commands wait for its login to be checked again.
	recheckTime = 250 * time.Millisecond
	// leastLoginAge keeps a very short max_age from making the checks costly.
	leastLoginAge = 100 * time.Millisecond
	// longestChecked is the longest command that a pooled client runs without a connection.
	longestChecked = 8 << 10

	noAuthError     = "-NOAUTH Authentication required.\r\n"
	unacceptedError = "ERR heatsink: Redis has yet to accept this client"
)

// login is who a client is to Redis, beyond its session.
type login struct {
	backend.Login                // zero until Redis has accepted it
	checkedAt     time.Duration  // when it last did
	scope         *backend.Scope // nil until a plain command needs one
	scopeRetryAt  time.Duration
	db            int  // as of the commands sent
	pinned        bool // it keeps its connection, though there is a pool
	carried       bool // through an outage, and it has not connected again
	reset         bool // it has sent RESET in this batch
	waits         bool // it has sent WAIT
}

func (c *client) loggedIn() {
	c.login.Login, c.login.checkedAt = c.server.backend.LoggedIn(c.session.Scope), clock.Now()
}

// enterScope reports whether the client has a place in the scope of its session.
func (c *client) enterScope() bool {
	if l := &c.login; l.scope == nil && c.batch.now >= l.scopeRetryAt {
		l.scope, l.scopeRetryAt = c.server.backend.Join(c.session.Scope), c.batch.now+scopePause
		c.backend.SetScope(l.scope)
	}
	return c.login.scope != nil
}

func (c *client) leaveScope() {
	if l := &c.login; l.scope != nil {
		l.scope.Leave()
		l.scope = nil
		c.backend.SetScope(nil)
	}
	c.login.scopeRetryAt = 0
}

// probeOnce asks whether Redis has accepted a client that has not logged in. A lane cannot
// tell: it stays logged in after a password is set.
func (c *client) probeOnce() {
	if c.session.Access == session.Unproven && !c.session.Raw && c.phase == serving {
		if reply := c.probe(); c.session.Access == session.Unproven && resp.HasPrefix(reply, "-ERR unknown") {
			c.session.Access = session.Tolerated
		}
	}
}

// probe sends a PING as the client, and returns the reply, or nil.
func (c *client) probe() (reply []byte) {
	sentAt := clock.Now()
	if c.server.cfg.Pool && !c.backend.Connected() {
		reply, sentAt = c.check(resp.NewCommand("PING"), c.loginAge())
	} else if call := c.backend.CallAt(nil, resp.AppendCommand(nil, "PING")); c.backend.Do(0, call) == nil {
		reply = call.Reply
	}
	if reply == nil || c.session.Raw {
		return nil
	}
	if turnsAway(reply) {
		c.farewell = reply
		c.Lost()
	}
	if c.session.Probed(reply); c.session.Access == session.Granted || c.session.Access == session.Tolerated {
		c.loggedIn()
		c.login.checkedAt = sentAt
	}
	return reply
}

// turnsAway reports whether reply is what Redis says, unasked, to a new connection that it is about to close.
func turnsAway(reply []byte) bool {
	return resp.HasPrefix(reply, "-DENIED") || resp.HasPrefix(reply, "-ERR max number of clients")
}

// refusal returns the error for a command with features, unless Redis accepts the client now.
// Such a command must not reach Redis without them, so this waits however long that takes.
func (c *client) refusal() []byte {
	s := &c.session
	if s.Access == session.Granted {
		return nil
	}
	c.awaitAll()
	if s.Multi || s.Subscribed || s.Raw { // only an accepted client gets that far, and a PING would show
		return nil
	}
	reply := c.probe()
	switch {
	case s.Access == session.Denied:
		return []byte(noAuthError)
	case s.Access != session.Unproven && reply != nil:
		return nil
	case reply == nil:
		return redcon.AppendError(nil, unacceptedError)
	}
	return reply
}

// noteAccess takes the start of each reply to a client that has not been granted access.
func (c *client) noteAccess(s *slot, start []byte) {
	if !s.inRedis && !s.writing {
		return
	}
	scripted := s.Spec.Flags.Has(command.Script | command.ActsAsWrite) // so its error may be made up
	noAuth := resp.HasPrefix(start, "-NOAUTH Authentication required")
	switch denied := s.note != nil && s.note.denied; {
	case noAuth && !scripted && c.session.Access == session.Tolerated:
		c.session.Access = session.Denied
	case denied && !resp.IsError(start):
		// The password has been removed, and nobody noted what this may have written.
		c.server.cfg.Cache.InvalidateAll()
		if c.handOver(); c.session.Access == session.Denied {
			c.session.Access = session.Tolerated
		}
	case denied && scripted && !noAuth:
		c.handOver()
	}
}

// lendLogin lets the topology ask Redis what it is with a client's login, if the
// sidecar has none that works. A client of what turns out to be a cluster is ended
// here, before it can be sent a redirect.
func (c *client) lendLogin(r *request) (err error) {
	nodes := c.server.cfg.Topology
	var id session.Scope
	if id.Apply(r.spec.Effect, r.Args); !id.LoggedIn || r.Partial || c.node == nil || !nodes.WantsLogin() && !c.node.Retired() {
		return nil
	}
	c.unlocked(func() {
		ctx := context.Background() // both calls end within the connect timeout
		nodes.Lend(ctx, topology.Login{User: id.User, Password: id.Password})
		_, err = nodes.Await(ctx)
	})
	if !c.node.Retired() {
		return nil
	}
	return c.turnAway(cmp.Or(err, errors.New("it is another server now; connect again")))
}

// loginAge is how long Redis's word on a pooled client's login holds.
func (c *client) loginAge() time.Duration {
	set := c.server.Rules()
	return max(set.Rule(set.Len()).MaxAge, leastLoginAge)
}

// check is Backend.Check.
func (c *client) check(cmd *resp.Command, maxAge time.Duration) (reply []byte, sentAt time.Duration) {
	state := c.session
	c.unlocked(func() { reply, sentAt = c.server.backend.Check(state, cmd, maxAge) })
	return reply, sentAt
}

// checkInPool answers a pooled client's login or setting, for which it needs no connection, and reports
// whether it has. So it does a kill, since a busy Redis would not let a connection enter a database.
func (c *client) checkInPool(r *request) bool {
	effect, name, maxAge := r.spec.Effect, r.spec.Name, c.loginAge()
	logsIn := session.LogsIn(effect, r.Args)
	if c.cluster == nil && (name == "script|kill" || name == "function|kill") {
		maxAge = 0
	} else if effect != command.Auth && effect != command.Hello && effect != command.Select && !session.IsSetting(name) {
		return false
	}
	if !c.server.cfg.Pool || c.txn.open || len(r.Raw) > longestChecked || r.Irregular {
		return false
	}
	if c.awaitAll(); len(c.backend.Dedicated()) > 0 || !c.session.Plain() && (!logsIn || c.session.Access == session.Granted) {
		return false
	}
	reply, sentAt := c.check(r.Command, maxAge)
	if c.cluster == nil && effect == command.Hello && resp.IsError(reply) && !upstream.IsOutage(reply) && session.MayHaveLoggedIn(r.Args, reply) {
		return false // what it leaves is for a connection of the client's own to have
	}
	c.batch.tally.own++
	if c.expect(r).fill(reply); logsIn && !resp.IsError(reply) {
		c.login.checkedAt = sentAt
	} else if sentAt == 0 || turnsAway(reply) {
		c.notSent(r.spec)
	}
	return true
}

// confirmLogin begins each batch of a client without a connection of its own, which Redis can
// neither kill nor hold to a new password.
func (c *client) confirmLogin() {
	switch {
	case c.server.cfg.Pool && !c.login.carried:
		if c.session.Access == session.Granted && c.batch.now-c.login.checkedAt >= c.loginAge() && len(c.backend.Dedicated()) == 0 {
			c.recheck()
		}
	case c.login.carried && !c.node.InOutage() && c.backend.Connect() == nil:
		if c.login.carried = false; !c.session.Scope.LoggedIn {
			c.session.Access = session.Unproven // Redis may have a password now
		}
	}
}

// recheck has Redis judge a pooled client's login again. If Redis is slow, the client goes on meanwhile.
func (c *client) recheck() {
	id, maxAge, cmd, done := c.session.Scope, c.loginAge(), resp.NewCommand("PING"), false
	if id.LoggedIn {
		cmd = resp.NewCommand("AUTH", id.User, id.Password)
	}
	c.login.checkedAt = c.batch.now
	c.server.backend.Go(func() {
		reply, sentAt := c.server.backend.Check(session.State{}, cmd, maxAge)
		c.mu.Lock()
		defer c.mu.Unlock()
		defer c.progress.Broadcast()
		switch now := c.session.Scope; {
		case sentAt == 0 || now.LoggedIn != id.LoggedIn || now.User != id.User || now.Password != id.Password:
		case resp.HasPrefix(reply, "-WRONGPASS"), resp.HasPrefix(reply, "-NOAUTH") && !c.in.waiting:
			c.Lost()
		case resp.HasPrefix(reply, "-NOAUTH"):
			c.session.Access = session.Denied
		default:
			c.login.checkedAt = sentAt
		}
		done = true
	})
	if c.node == nil || !c.node.InOutage() {
		c.Await(recheckTime, func() bool { return done })
	}
}
