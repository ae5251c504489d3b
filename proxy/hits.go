package proxy

import (
	"heatsink/internal/redis/command"
	"heatsink/localcache"
)

// maxHitBacklog is the unread output past which a client gets no hits.
const maxHitBacklog = 16 << 20

// cacheable reports whether r is a read whose keys are all hot, and may be cached.
func (c *client) cacheable(r *request) bool {
	if !r.spec.Flags.Has(command.Cacheable) || len(r.keys) == 0 || len(r.keys) > 1 && r.spec.Name != "mget" {
		return false
	}
	for i := range r.keys {
		if key := &r.keys[i]; !key.ref.Hot() || !key.policy.Cache {
			return false
		}
	}
	return !c.server.Observing()
}

// cached returns the entry for a read whose keys are all hot and cached. If they
// are hot and not cached, it offers fills, and does not wait for them. It may wait
// for a barrier.
func (c *client) cached(r *request) *localcache.Entry {
	if !c.cacheable(r) || c.out.size > min(maxHitBacklog, c.server.cfg.ClientBuffer/2) {
		return nil
	}
	r.alone = c.aloneAfterHandOver()
	var hit *localcache.Entry
	if len(r.keys) == 1 {
		hit = c.lookUp(r.Raw, r, 0)
	} else {
		hit = c.lookUpAll(r)
	}
	if hit != nil && r.needsBarrier && !c.awaitBarriers(r, hit) {
		return nil
	}
	return hit
}

// lookUp returns the entry for raw, a read of the request's i-th key.
func (c *client) lookUp(raw []byte, r *request, i int) (hit *localcache.Entry) {
	key, name := &r.keys[i], r.names[i].Name
	if c.handingOver > 0 && key.policy.Invalidate {
		c.server.cfg.Cache.Decline(key.hash, localcache.HandedOver, c.now)
		return nil
	}
	b := c.branchOf(name)
	if b == nil {
		return nil
	}
	if feed := b.feed.Load(); feed != nil {
		var ready bool
		hit, ready = feed.view.Get(raw, c.handOvers, c.now)
		r.needsBarrier = r.needsBarrier || !ready
	}
	switch worthless := r.alone && !c.worthABarrier(key); {
	case worthless && hit == nil:
		c.server.cfg.Cache.Decline(key.hash, localcache.HandedOver, c.now)
	case !worthless && (hit == nil || hit.ClaimRefill(c.now)):
		b.fill(readOf(raw, name, key.hash, key.policy), c.now)
	}
	return hit
}

// declineForState notes why a read that its client's state keeps from the scope is not cached.
func (c *client) declineForState(r *request) {
	if c.cacheable(r) {
		for i := range r.keys {
			c.server.cfg.Cache.Decline(r.keys[i].hash, localcache.Stateful, c.now)
		}
	}
}
