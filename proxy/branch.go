package proxy

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// retryPause is the wait after failing to get a scope or open a connection.
const retryPause = time.Second

// branch is what a scope has on one node: a lane, and a feed of cached replies.
// Each is opened in the background when first wanted, and again after it is lost.
// Until then, clients use their own connections.
type branch struct {
	scope *scope
	node  *upstream.Node

	shared   atomic.Pointer[upstream.Lane]
	feed     atomic.Pointer[feed]
	lastView atomic.Pointer[localcache.View] // of a feed that has ended, for stale replies

	readOnly atomic.Bool // the lane is in a cluster's READONLY mode

	mu       sync.Mutex
	laneTurn turn
	feedTurn turn
	early    []localcache.Read // fills offered while the feed opens
}

// turn lets one goroutine at a time open a connection and keep it.
type turn struct {
	opening chan struct{} // closed when the latest attempt has ended
	taken   bool
	retryAt time.Duration
	problem error // of the latest attempt
}

// start runs serve, unless it is running or has just failed. serve calls opened
// once. It is called with mu held.
func (b *branch) start(t *turn, now time.Duration, serve func()) {
	if t.taken || now < t.retryAt {
		return
	}
	t.taken, t.opening = true, make(chan struct{})
	b.scope.scopes.running.Go(func() {
		serve()
		b.mu.Lock()
		defer b.mu.Unlock()
		t.taken = false
	})
}

// opened ends an attempt, and logs its problem unless the last one had the same.
func (b *branch) opened(t *turn, problem error, consequence string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	isNew := problem != nil && (t.problem == nil || t.problem.Error() != problem.Error())
	if isNew && b.scope.ctx.Err() == nil {
		b.log(consequence, problem)
	}
	if t.problem = problem; problem != nil {
		t.retryAt = clock.Now() + retryPause
	}
	close(t.opening)
}

// lane returns the lane, or nil if it is not open yet.
func (b *branch) lane(now time.Duration) *upstream.Lane {
	lane := b.shared.Load()
	if lane == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.start(&b.laneTurn, now, b.runLane)
	}
	return lane
}

// awaitLane is lane for a command that has no other way: a feature's, or a redirected one.
func (b *branch) awaitLane() (*upstream.Lane, error) {
	for {
		if lane := b.lane(clock.Now()); lane != nil {
			return lane, nil
		}
		b.mu.Lock()
		opening := b.laneTurn.opening
		b.mu.Unlock()
		<-opening

		b.mu.Lock()
		problem := b.laneTurn.problem
		b.mu.Unlock()
		if problem != nil {
			return nil, problem
		}
	}
}

func (b *branch) runLane() {
	const consequence = "cannot open a lane; its clients use their own connections"
	s := b.scope
	topology := s.scopes.cfg.Topology
	m := topology.Map()
	b.readOnly.Store(m.Cluster && isReplica(m, b.node))
	lane, err := b.node.OpenLane(s.ctx, s.id, b.readOnly.Load())
	if err != nil {
		topology.Nudge()
		b.opened(&b.laneTurn, err, consequence)
		return
	}
	defer context.AfterFunc(s.ctx, lane.Close)()
	defer b.node.CloseWhenRetired(lane.Close)()
	b.shared.Store(lane)
	b.opened(&b.laneTurn, nil, consequence)
	err = lane.Run()
	b.shared.Store(nil)
	if !errors.Is(err, upstream.ErrClosed) {
		topology.Nudge()
		s.scopes.counts.laneFailures.Add(1)
		b.log("lost a lane, and disconnected the clients that were waiting on it", err)
	}
}

func (b *branch) tick(now time.Duration) {
	if lane := b.shared.Load(); lane != nil {
		m := b.scope.scopes.cfg.Topology.Map()
		if lane.Tick(now); lane.Stalled() && b.node.CaughtUpAt() == 0 && isReplica(m, b.node) {
			lane.Close() // its reads are then sent to the primary
		}
		if b.readOnly.Load() && isPrimary(m, b.node) {
			b.readOnly.Store(false)
			lane.LeaveReadOnly()
		}
	}
	if f := b.feed.Load(); f != nil {
		f.tick(now)
	}
}

func (b *branch) log(message string, err error) {
	id := &b.scope.id
	b.scope.scopes.cfg.Log.Warn(message,
		zap.String("node", b.node.Address), zap.String("user", id.User), zap.Int("db", id.DB), zap.Error(err))
}

// logOnce returns a function that logs its first error.
func (b *branch) logOnce(message string) func(error) {
	var once sync.Once
	return func(err error) { once.Do(func() { b.log(message, err) }) }
}
