package proxy

import (
	"sync/atomic"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/localcache"
)

// A hand-over is a reply that gives a client a lock, a job or a message. Every later
// read through the sidecar, on any connection, must see what Redis had applied by
// then. localcache/handover.go has the race. The proxy's part is:
//
//   - It counts a hand-over before any of the reply can reach the client.
//   - A read must reflect the count as of when its bytes arrived, and its own
//     client's hand-overs since. So a pipeline waits for one barrier, not for one each.
//   - A read behind a command that may yet be a hand-over goes to Redis.
//   - A read whose entry is older waits for a barrier, which concurrent reads share.

// handOverOf returns the kind of a command, as the settings have it.
func (c *client) handOverOf(kind command.HandOver) command.HandOver {
	if kind == command.OnScriptReply && c.server.cfg.TrustScriptKeys {
		return command.NoHandOver
	}
	return kind
}

// noteArrival follows each read of the client's socket.
func (c *client) noteArrival() { c.arrivedAt, c.handOvers = c.now, c.server.cfg.Cache.HandOvers() }

// noteReply is given the start of each reply before the client is.
func (c *client) noteReply(kind command.HandOver, start []byte) {
	if kind.By(start) {
		c.handOver()
	}
}

func (c *client) handOver() { c.handOvers = c.server.cfg.Cache.HandOver() }

// readRhythm is how a scope's hot reads and the hand-overs take turns. Clients may
// race on it, which costs a fill at most.
type readRhythm struct {
	handOvers atomic.Uint64 // the count at the latest read
	repeated  atomic.Bool   // that read was not the first to have it
}

// aloneAfterHandOver reports whether this hot read and the scope's last each had a
// hand-over to themselves. While that goes on, every hit would need its own barrier.
func (c *client) aloneAfterHandOver() bool {
	rhythm := &c.scope.rhythm
	first, wasFirst := rhythm.handOvers.Load() < c.handOvers, !rhythm.repeated.Load()
	if first {
		rhythm.handOvers.Store(c.handOvers)
	}
	if first != wasFirst {
		rhythm.repeated.Store(!first)
	}
	return first && wasFirst
}

// worthABarrier reports whether a key's entry is of use even if it saves no command:
// it spares Redis a large reply, or its rule relies on it.
func (c *client) worthABarrier(key *requestKey) bool {
	p := key.policy
	return !p.Invalidate || p.StaleOnError > 0 || p.RateLimit > 0 || c.server.large.has(key.hash)
}

// awaitOwnHandOvers keeps a read that a feature may send by itself behind them.
func (c *client) awaitOwnHandOvers(r *request) {
	if c.handingOver > 0 && !r.spec.Flags.Has(command.Write|command.Own) {
		c.resolveLater()
		c.awaitLane()
	}
}

// awaitBarriers reports whether hit can be given after all, once the nodes of r's keys
// have announced what they had applied by the latest hand-over.
func (c *client) awaitBarriers(r *request, hit *localcache.Entry) bool {
	var barriers []<-chan struct{}
	for i, name := range r.names {
		if f := c.feedOf(name.Name); f != nil && f.filler.Untracked == nil && !f.view.Synced(c.handOvers) {
			over, first := f.filler.Barrier(name.Name, c.handOvers)
			if barriers = append(barriers, over); first {
				r.keys[0].paid = !c.worthABarrier(&r.keys[i])
				c.server.counts.barriers.Add(1)
			}
		}
	}
	wanted := c.handOvers
	c.send()
	if c.onLane == 0 {
		c.flush()
	}
	c.mu.Unlock()
	for _, over := range barriers {
		<-over
	}
	c.mu.Lock()
	c.now = clock.Now()
	return hit.Reflects(wanted) && hit.Good(c.now) && c.session.plain() && c.phase == serving
}
