package proxy

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/upstream"
)

// scopeLife is how long a scope outlives its last client.
const scopeLife = 30 * time.Second

// scope is what the clients with the same credentials, database and protocol
// share: a branch on each node that they use.
type scope struct {
	id     upstream.Scope
	scopes *scopes
	ctx    context.Context // ends its connections
	close  context.CancelFunc

	// Changed under scopes.mu. The map of branches is replaced, never changed.
	clients  int
	warmed   bool // it has had a client of the application
	leftAt   time.Duration
	branches atomic.Pointer[map[*upstream.Node]*branch]

	writesOwn atomic.Bool // its user cannot fence, so WAIT needs its writes on own

	rhythm  readRhythm
	permits permits
}

// on returns the scope's branch on node.
func (s *scope) on(node *upstream.Node) *branch {
	if b := (*s.branches.Load())[node]; b != nil {
		return b
	}
	s.scopes.mu.Lock()
	defer s.scopes.mu.Unlock()
	branches := maps.Clone(*s.branches.Load())
	if branches[node] == nil {
		maps.DeleteFunc(branches, func(n *upstream.Node, _ *branch) bool { return n.Retired() })
		branches[node] = &branch{scope: s, node: node}
		s.branches.Store(&branches)
	}
	return branches[node]
}

// scopes is the table of scopes in use.
type scopes struct {
	cfg     *Config
	counts  *counters
	cluster *cluster.Env
	running sync.WaitGroup // the goroutines of lanes and feeds

	appeared func(*scope) // told of each scope at its first client, under mu

	mu     sync.Mutex
	table  map[upstream.Scope]*scope // at most MaxScopes, and those that the sidecar has joined
	closed bool
}

func newScopes(cfg *Config, counts *counters, env *cluster.Env) *scopes {
	return &scopes{cfg: cfg, counts: counts, cluster: env, table: make(map[upstream.Scope]*scope)}
}

// joiner is who wants a scope. The sidecar, for its own work or to ask as a
// client, is not held to MaxScopes.
type joiner uint8

const (
	application joiner = iota
	sidecar
)

// join returns the scope of id, or nil if the table is full of scopes with
// clients. Call leave when done with it.
func (t *scopes) join(id upstream.Scope, who joiner) *scope {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.table[id]
	if s == nil {
		if t.closed || len(t.table) >= t.cfg.MaxScopes && !t.makeRoom() && who == application {
			t.counts.scopeOverflows.Add(1)
			return nil
		}
		s = &scope{id: id, scopes: t}
		s.ctx, s.close = context.WithCancel(context.Background())
		s.branches.Store(&map[*upstream.Node]*branch{})
		t.table[id] = s
	}
	if who == application && !s.warmed {
		s.warmed = true
		t.appeared(s)
	}
	s.clients++
	return s
}

// makeRoom closes the scope that has been without clients the longest.
func (t *scopes) makeRoom() bool {
	var oldest *scope
	for _, s := range t.table {
		if s.clients == 0 && (oldest == nil || s.leftAt < oldest.leftAt) {
			oldest = s
		}
	}
	if oldest != nil {
		t.remove(oldest)
	}
	return oldest != nil
}

func (t *scopes) remove(s *scope) {
	s.close()
	delete(t.table, s.id)
}

func (s *scope) leave(now time.Duration) {
	s.scopes.mu.Lock()
	defer s.scopes.mu.Unlock()
	s.clients--
	s.leftAt = now
}

func (c *client) leaveScope(now time.Duration) {
	if c.scope != nil {
		c.scope.leave(now)
		c.scope, c.branch, c.lane, c.router = nil, nil, nil, nil
	}
}

func (t *scopes) each(f func(*scope)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.table {
		f(s)
	}
}

func (t *scopes) eachBranch(f func(*branch)) {
	t.each(func(s *scope) {
		for _, b := range *s.branches.Load() {
			f(b)
		}
	})
}

func (t *scopes) tick(now time.Duration) {
	t.each(func(s *scope) {
		if s.clients == 0 && now-s.leftAt >= scopeLife {
			t.remove(s)
		}
	})
	t.eachBranch(func(b *branch) { b.tick(now) })
}

func (t *scopes) reportHits(now time.Duration) {
	var feeds []*feed // so that no client waits for the table meanwhile
	t.eachBranch(func(b *branch) {
		if f := b.feed.Load(); f != nil {
			feeds = append(feeds, f)
		}
	})
	for _, f := range feeds {
		t.counts.hitReports.Add(f.reportHits(now))
	}
}

func (t *scopes) forgetPermissions(now time.Duration) {
	t.eachBranch(func(b *branch) {
		if lane := b.shared.Load(); lane != nil {
			lane.ForgetPermissions(now)
		}
	})
}

// close ends every scope's connections, and lets no new scope in.
func (t *scopes) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.each(t.remove)
}

// wait returns when the connections have ended. No client may be left.
func (t *scopes) wait() { t.running.Wait() }
