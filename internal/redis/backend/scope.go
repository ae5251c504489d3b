package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// retryPause is the wait after failing to open a shared connection.
const retryPause = 250 * time.Millisecond

type scopeID struct {
	user  session.User
	db    int
	resp3 bool
}

// Scope is what the clients with the same user, database and protocol share.
type Scope struct {
	// Reads is what the cache knows of the scope's reads.
	Reads localcache.Reads
	// CannotFence is set when its user may not make the write that WAIT needs after one on a lane.
	CannotFence atomic.Bool

	id      scopeID
	backend *Backend
	ctx     context.Context // ends its connections
	close   context.CancelFunc

	account   atomic.Pointer[account]
	hadClient atomic.Bool

	// Changed under the Backend's mutex. The map is replaced, never changed.
	clients int
	leftAt  time.Duration
	nodes   atomic.Pointer[map[*upstream.Node]*NodeConns]
}

func newScope(b *Backend, id scopeID) *Scope {
	s := &Scope{id: id, backend: b}
	s.ctx, s.close = context.WithCancel(b.ctx)
	s.nodes.Store(&map[*upstream.Node]*NodeConns{})
	return s
}

func (s *Scope) password() *password { return s.account.Load().Load() }

// DB returns the scope's database.
func (s *Scope) DB() int { return s.id.db }

// HadClient is false for a scope that only Runners have used.
func (s *Scope) HadClient() bool { return s.hadClient.Load() }

// Closed reports whether the scope opens no more connections.
func (s *Scope) Closed() bool { return s.ctx.Err() != nil }

// Leave undoes Join.
func (s *Scope) Leave() {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	s.clients--
	s.leftAt = clock.Now()
}

// On returns what the scope has on a node.
func (s *Scope) On(node *upstream.Node) *NodeConns {
	if n := (*s.nodes.Load())[node]; n != nil {
		return n
	}
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	nodes := maps.Clone(*s.nodes.Load())
	if nodes[node] == nil {
		maps.DeleteFunc(nodes, func(n *upstream.Node, _ *NodeConns) bool { return n.Retired() })
		nodes[node] = &NodeConns{scope: s, Node: node}
		s.nodes.Store(&nodes)
	}
	return nodes[node]
}

// ReplicaFor returns a replica of key that has all that was written before since, or nil. It
// must have shown that after its lane was opened: before, it may have been another process.
func (s *Scope) ReplicaFor(key []byte, since time.Duration, turn int) *upstream.Node {
	shard := s.backend.cfg.Topology.Map().Shard(topology.Slot(key))
	for i := 0; shard != nil && i < len(shard.Replicas); i++ {
		n := s.On(shard.Replicas[(turn+i)%len(shard.Replicas)])
		if lane := n.lanes[readLane].open.Load(); lane == nil {
			n.startLane(readLane)
		} else if lane.Ready() && n.Node.CaughtUpAt() > max(since, lane.OpenedAt) {
			return n.Node
		}
	}
	return nil
}

// NodeConns is what a scope has on one node. Each connection is opened when it is first
// wanted, and again after it is lost.
//
// Reads have a lane apart from writes. So a script or a paused write holds up no read, and
// when Redis drops a lane for a huge reply, all that was on it can be sent again.
type NodeConns struct {
	Node  *upstream.Node
	scope *Scope

	lanes    [2]shared[lane] // by path
	tracking shared[Tracking]
	lastView atomic.Pointer[localcache.View] // of a Tracking that has ended, for stale replies

	// The fills that wait for the Tracking to open, and the hash of the latest one's key.
	earlyFills atomic.Int32
	earlyKey   atomic.Uint64
}

// shared lets one goroutine at a time open a connection and keep it.
type shared[T any] struct {
	open atomic.Pointer[T]

	mu      sync.Mutex
	opening chan struct{} // closed when the latest attempt has ended
	taken   bool
	retryAt time.Duration
	problem error // of the latest attempt
}

// start runs serve, unless it is running or has just failed. serve calls opened once.
func (s *shared[T]) start(n *NodeConns, serve func()) (opening <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	newPassword := upstream.RefusedLogin(s.problem) && !n.scope.password().refused.Load()
	if !s.taken && (clock.Now() >= s.retryAt || newPassword) {
		s.taken, s.opening = true, make(chan struct{})
		n.scope.backend.Go(serve)
	}
	return s.opening
}

// opened ends an attempt, and reports whether its problem is news.
func (s *shared[T]) opened(conn *T, problem error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isNew := problem != nil && (s.problem == nil || s.problem.Error() != problem.Error())
	if s.problem, s.taken = problem, conn != nil; conn == nil {
		s.retryAt = clock.Now() + retryPause
	}
	s.open.Store(conn)
	close(s.opening)
	return isNew
}

// ended lets another be opened in place of conn.
func (s *shared[T]) ended(conn *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.CompareAndSwap(conn, nil) {
		s.taken = false
	}
}

// await returns the connection, once start has opened it.
func (s *shared[T]) await(start func() <-chan struct{}) (*T, error) {
	for {
		if conn := s.open.Load(); conn != nil {
			return conn, nil
		}
		<-start()
		s.mu.Lock()
		problem, failed := s.problem, !s.taken
		s.mu.Unlock()
		if failed && problem != nil {
			return nil, problem
		}
	}
}

// login runs open with the account's password, and notes if Redis refuses that.
func (n *NodeConns) login(open func(session.Scope) error) error {
	id, password := n.scope.id, n.scope.password()
	err := open(session.Scope{LoggedIn: id.user.LoggedIn, User: id.user.Name, Password: password.text, DB: id.db, RESP3: id.resp3})
	if refused := upstream.RefusedLogin(err); refused || err == nil {
		password.refused.Store(refused)
	}
	return err
}

func (n *NodeConns) startLane(p path) <-chan struct{} {
	return n.lanes[p].start(n, func() { n.runLane(p) })
}

func (n *NodeConns) awaitLane(p path) (*lane, error) {
	if lane := n.lanes[p].open.Load(); lane != nil && lane.Ended() {
		n.lanes[p].ended(lane) // its goroutine is still failing those who waited
	}
	lane, err := n.lanes[p].await(func() <-chan struct{} { return n.startLane(p) })
	if other := n.lanes[1-p].open.Load(); err != nil && other != nil && !other.Ended() {
		return other, nil // it stays logged in when the password changes, and when Redis is full
	}
	return lane, err
}

func (n *NodeConns) runLane(p path) {
	s, b := n.scope, n.scope.backend
	m := b.cfg.Topology.Map()
	readOnly := p == readLane && m.Cluster && isReplica(m, n.Node)
	var l *lane
	err := n.login(func(id session.Scope) error {
		opened, err := n.Node.OpenLane(s.ctx, id, readOnly)
		if err == nil {
			l = &lane{Lane: opened, id: localcache.Lane(b.lanes.Add(1)), cache: b.cfg.Cache}
			l.Writes = l
		}
		return err
	})
	if n.lanes[p].opened(l, err) {
		n.log("cannot open a lane; its clients use their own connections", err)
	}
	if err != nil {
		b.cfg.Topology.Nudge()
		return
	}
	defer n.lanes[p].ended(l)
	defer context.AfterFunc(s.ctx, l.Close)()
	defer n.Node.CloseWhenRetired(l.Close)()
	if err = l.Run(); !errors.Is(err, upstream.ErrClosed) {
		b.cfg.Topology.Nudge()
		b.LaneFailures.Add(1)
		n.log("lost a lane, and disconnected the clients whose writes were waiting on it", err)
	}
}

// Lanes returns how many are open.
func (n *NodeConns) Lanes() (count int) {
	for p := range n.lanes {
		if n.lanes[p].open.Load() != nil {
			count++
		}
	}
	return count
}

func (n *NodeConns) tick(now time.Duration) {
	if lane := n.lanes[writeLane].open.Load(); lane != nil {
		lane.Tick(now)
	}
	if lane := n.lanes[readLane].open.Load(); lane != nil {
		m := n.scope.backend.cfg.Topology.Map()
		if lane.Tick(now); lane.Stalled() && n.Node.CaughtUpAt() == 0 && isReplica(m, n.Node) {
			lane.Close() // its reads are then sent to the primary
		}
		if lane.ReadOnly && slices.Contains(Primaries(m), n.Node) {
			lane.LeaveReadOnly()
		}
	}
	if t := n.Tracking(); t != nil {
		t.tick(now)
	}
}

func (n *NodeConns) log(message string, err error) {
	if s := n.scope; s.ctx.Err() == nil {
		s.backend.cfg.Log.Warn(message,
			zap.String("node", n.Node.Address), zap.String("user", s.id.user.Name), zap.Int("db", s.id.db), zap.Error(err))
	}
}

// Primaries returns those that serve slots.
func Primaries(m *topology.Map) (nodes []*upstream.Node) {
	for _, shard := range m.Shards {
		nodes = append(nodes, shard.Primary)
	}
	return nodes
}

// isReplica is not the opposite of being among Primaries: a node that imports its first slot is neither.
func isReplica(m *topology.Map, node *upstream.Node) bool {
	return slices.ContainsFunc(m.Shards, func(shard *topology.Shard) bool { return slices.Contains(shard.Replicas, node) })
}

// home returns the node for commands without keys, or nil if there is none. It is
// the same for all clients, so that PUBLISH and CLIENT LIST count them all.
func home(m *topology.Map) *upstream.Node {
	for _, shard := range m.Shards {
		if shard.Primary.RecentFailure() == nil {
			return shard.Primary
		}
	}
	if len(m.Shards) > 0 {
		return m.Shards[0].Primary
	}
	return nil
}
