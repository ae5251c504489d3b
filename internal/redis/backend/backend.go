// Package backend takes commands to Redis, whether that is one server or a cluster. A single
// server is a cluster of one shard.
//
// A client has a Conn, and submits Requests to it. The Conn chooses a node and a connection
// for each, follows redirects, and streams each reply to the Request's Receiver. Replies from
// different nodes come in any order. Requests on one key run in the order submitted, and a
// write is never sent twice.
//
// The connections are a Scope's lanes, which its clients share, and dedicated ones, which
// are opened by replaying a client's session.
//
// A Conn is guarded by its owner's mutex. Any goroutine may call anything else.
package backend

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/localcache"
)

const (
	// scopeLife is how long a scope outlives its last client.
	scopeLife = 30 * time.Second
	// maxAccounts bounds the users whose latest password is known. One that is pushed out
	// gets the password of its next client.
	maxAccounts = 4096
)

// Config is what a Backend works with.
type Config struct {
	Topology *topology.Topology
	Cache    *localcache.Cache
	Log      *zap.Logger

	MaxScopes int
	// Pool has a dedicated connection go back to a pool whenever its client does not need it.
	Pool bool
	// Appeared is told of each scope at its first client. It must not wait or join one.
	Appeared func(*Scope)
	// Sent is told of each command of the sidecar's own that is on a key's account. It may be nil.
	Sent func(dbkey.Key)
}

// Counts is what a Backend has done.
type Counts struct {
	Redirects, ReplicaReads, RepeatedReads   atomic.Uint64
	ScopeOverflows, LaneFailures             atomic.Uint64
	HitReports, RunnerCommands, FillCommands atomic.Uint64
	Dedicated                                atomic.Int64 // connections that clients have now
}

// Backend is what all clients share.
type Backend struct {
	Counts

	cfg      Config
	ctx      context.Context // ends every connection
	close    context.CancelFunc
	running  sync.WaitGroup
	accounts *lru.Cache[session.User, *account]
	pools    pools
	checks   checks
	lanes    atomic.Uint64 // opened so far

	mu     sync.Mutex
	scopes map[scopeID]*Scope // at most MaxScopes, and those that Runners have joined
}

// New returns a Backend, and opens nothing.
func New(cfg Config) *Backend {
	b := &Backend{cfg: cfg, scopes: make(map[scopeID]*Scope)}
	b.ctx, b.close = context.WithCancel(context.Background())
	b.accounts, _ = lru.New[session.User, *account](maxAccounts)
	b.checks.replies, _ = lru.New[string, checked](maxChecks)
	return b
}

// Go runs f in a goroutine that Wait waits for.
func (b *Backend) Go(f func()) { b.running.Go(f) }

// Close ends every connection, and lets no new scope in.
func (b *Backend) Close() { b.close() }

// Wait follows Close, and returns when the connections have ended.
func (b *Backend) Wait() {
	b.running.Wait()
	b.pools.closeIdle(0, 0)
}

// account is the password with which shared connections log in as a user: the latest that
// Redis has accepted from a client.
type account struct{ atomic.Pointer[password] }

type password struct {
	text    string
	refused atomic.Bool
}

// Login is a client's password for its user's account. The zero Login is none.
type Login struct {
	account *account
	own     *password
}

// LoggedIn notes that Redis has just accepted a client's credentials, or the lack of any.
func (b *Backend) LoggedIn(id session.Scope) Login {
	a := b.account(id.Identity(), id.Password)
	own := a.Load()
	if own.text != id.Password {
		own = &password{text: id.Password}
	}
	own.refused.Store(false)
	a.Store(own)
	return Login{a, own}
}

// Refused reports whether Redis has since refused the account's password.
func (l Login) Refused() bool { return l.account != nil && l.account.Load().refused.Load() }

// Renew gives a Refused account the client's own password, unless that has been refused too.
func (l Login) Renew() {
	if l.Refused() && !l.own.refused.Load() && l.account.Load().text != l.own.text {
		l.account.Store(l.own)
	}
}

func (b *Backend) account(user session.User, text string) *account {
	if a, known := b.accounts.Get(user); known {
		return a
	}
	a := new(account)
	a.Store(&password{text: text})
	if other, known, _ := b.accounts.PeekOrAdd(user, a); known {
		return other
	}
	return a
}

// Join returns a client's scope, or nil if the table is full of scopes with clients.
// Call Leave when done with it.
func (b *Backend) Join(id session.Scope) *Scope { return b.join(id, id.Identity(), true) }

func (b *Backend) join(id session.Scope, user session.User, client bool) *Scope {
	key, a := scopeID{user, id.DB, id.RESP3}, b.account(user, id.Password)
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.scopes[key]
	if s == nil {
		if b.ctx.Err() != nil || len(b.scopes) >= b.cfg.MaxScopes && !b.makeRoom() && client {
			b.ScopeOverflows.Add(1)
			return nil
		}
		s = newScope(b, key)
		b.scopes[key] = s
	}
	if s.account.Store(a); client && !s.hadClient.Swap(true) {
		b.cfg.Appeared(s)
	}
	s.clients++
	return s
}

// makeRoom closes the scope that has been without clients the longest.
func (b *Backend) makeRoom() bool {
	var oldest *Scope
	for _, s := range b.scopes {
		if s.clients == 0 && (oldest == nil || s.leftAt < oldest.leftAt) {
			oldest = s
		}
	}
	if oldest != nil {
		oldest.close()
		delete(b.scopes, oldest.id)
	}
	return oldest != nil
}

// Scopes returns the scopes in use.
func (b *Backend) Scopes() []*Scope {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.scopes))
}

// EachNode calls f with what each scope has on each node.
func (b *Backend) EachNode(f func(*NodeConns)) {
	for _, s := range b.Scopes() {
		for _, n := range *s.nodes.Load() {
			f(n)
		}
	}
}

// Tick does the timed work. One goroutine calls it, every upstream.TickInterval.
func (b *Backend) Tick(now time.Duration) {
	b.mu.Lock()
	maps.DeleteFunc(b.scopes, func(_ scopeID, s *Scope) bool {
		unused := s.clients == 0 && now-s.leftAt >= scopeLife
		if unused {
			s.close()
		}
		return unused
	})
	b.mu.Unlock()
	b.EachNode(func(n *NodeConns) { n.tick(now) })
	b.pools.closeIdle(now, idleLife)
}

// ForgetPermissions is called when Redis's users may have changed.
func (b *Backend) ForgetPermissions(now time.Duration) {
	b.checks.replies.Purge()
	b.EachNode(func(n *NodeConns) {
		if lane := n.lanes[writeLane].open.Load(); lane != nil {
			lane.ForgetPermissions(now)
		}
	})
}

// charge tells of a command that the sidecar has sent for a key of the scope's database.
func (s *Scope) charge(key string) {
	if sent := s.backend.cfg.Sent; sent != nil {
		sent(dbkey.Key{DB: s.id.db, Name: key})
	}
}
