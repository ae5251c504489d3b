package backend

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"heatsink/internal/clock"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
)

const (
	// poolSize is the most idle connections to a node, and the most that are lent for a brief
	// use at one time. Further clients wait for one of those.
	poolSize = 10
	// briefTime is how long such a use may last. Then it makes room for two more, so that
	// clients who keep their connections do not hold up the others for long.
	briefTime = 100 * time.Millisecond
	// idleLife is how long an idle connection is kept.
	idleLife = time.Minute

	manyTurns = 1 << 30
)

// pools holds the idle dedicated connections.
type pools struct {
	mu     sync.Mutex
	byNode map[*upstream.Node]*pool
}

type pool struct {
	turns *semaphore.Weighted

	// Under the mutex of pools.
	idle []idleConn // the latest last
	debt int        // turns that were added, and are to be taken out again
}

type idleConn struct {
	*upstream.Dedicated
	since time.Duration
}

func (p *pools) of(node *upstream.Node) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byNode == nil {
		p.byNode = make(map[*upstream.Node]*pool)
	}
	if p.byNode[node] == nil {
		p.byNode[node] = &pool{turns: semaphore.NewWeighted(manyTurns)}
		p.byNode[node].turns.TryAcquire(manyTurns - poolSize)
	}
	return p.byNode[node]
}

// borrow returns a connection in a client's state. Call giveBack when done with it.
func (b *Backend) borrow(node *upstream.Node, state session.State, brief bool) (own *upstream.Dedicated, giveBack func(reusable bool), err error) {
	endTurn := func() {}
	if brief {
		endTurn = b.awaitTurn(node)
	}
	if b.cfg.Pool && state.Access == session.Granted {
		own = b.pools.take(node, func(had *session.State) bool {
			return sameUser(had, &state) && had.Settings.Lasting() == state.Settings.Lasting()
		})
	}
	if own != nil && own.Become(b.ctx, state) != nil { // the user may not leave its database, say
		own.Close()
		own = nil
	}
	if own == nil && b.cfg.Topology.Map().Cluster {
		err = node.RecentFailure()
	}
	if own == nil && err == nil {
		own, err = node.OpenDedicated(b.ctx, state)
	}
	if err != nil {
		endTurn()
		return nil, nil, err
	}
	return own, func(reusable bool) {
		if reusable {
			b.pools.put(own)
		}
		endTurn()
	}, nil
}

func sameUser(a, b *session.State) bool {
	return a.Scope.Identity() == b.Scope.Identity() && a.Scope.RESP3 == b.Scope.RESP3
}

// awaitTurn waits until fewer than poolSize brief uses are under way.
func (b *Backend) awaitTurn(node *upstream.Node) (end func()) {
	p := b.pools.of(node)
	if p.turns.Acquire(b.ctx, 1) != nil {
		return func() {}
	}
	overdue := time.AfterFunc(briefTime, func() { p.turns.Release(2) })
	return func() {
		b.pools.mu.Lock()
		defer b.pools.mu.Unlock()
		switch {
		case !overdue.Stop():
			p.debt++
		case p.debt > 0:
			p.debt--
		default:
			p.turns.Release(1)
		}
		for p.debt > 0 && p.turns.TryAcquire(1) {
			p.debt--
		}
	}
}

// take returns the latest idle connection that fits, or nil.
func (p *pools) take(node *upstream.Node, fits func(*session.State) bool) *upstream.Dedicated {
	from := p.of(node)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := len(from.idle) - 1; i >= 0; i-- {
		if own := from.idle[i].Dedicated; fits(&own.State) {
			if from.idle = slices.Delete(from.idle, i, i+1); own.Usable() {
				return own
			}
			own.Close()
		}
	}
	return nil
}

func (p *pools) put(own *upstream.Dedicated) {
	to := p.of(own.Node)
	p.mu.Lock()
	defer p.mu.Unlock()
	if to.idle = append(to.idle, idleConn{own, clock.Now()}); len(to.idle) > poolSize {
		to.idle[0].Close()
		to.idle = slices.Delete(to.idle, 0, 1)
	}
}

// closeIdle closes the connections that have been idle for life, or all if that is 0.
func (p *pools) closeIdle(now, life time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, of := range p.byNode {
		of.idle = slices.DeleteFunc(of.idle, func(own idleConn) bool {
			// Redis's idle timeout counts whole seconds, and could close one just as it is lent.
			old := life == 0 || now-own.since >= life || !own.Usable()
			if old {
				own.Close()
			} else if node.KeepAlive > 0 {
				own.Write([]byte(upstream.KeepAlive), false, func() {})
			}
			return old
		})
		if node.Retired() {
			delete(p.byNode, node)
		}
	}
}
