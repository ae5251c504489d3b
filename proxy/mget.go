package proxy

import (
	"math"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/resp"
	"heatsink/localcache"
)

// An MGET is answered from an entry for each key, but Redis's ACL must judge it whole.
// So it also needs a permit: Redis has lately accepted an MGET of the same keys, or one
// of the empty key. No pattern matches that, so only a user with the right to all keys
// gets it past the ACL, and such a user may name any keys together.

const (
	// maxJoined is the longest MGET reply that is put together locally.
	maxJoined = 256 << 10
	// anyKeys stands for the empty key's permit, in place of a hash of keys.
	anyKeys = 0
	// restrictedPause is how long after a refusal the empty key is tried again.
	restrictedPause = 10 * time.Minute
)

// partlyCacheable reports whether r is an MGET whose rest may be worth asking for.
func (c *client) partlyCacheable(r *request) bool {
	if len(r.keys) < 2 || r.spec.Name != "mget" {
		return false
	}
	hot := 0
	for i := range r.keys {
		if r.keys[i].cacheable() {
			hot++
		}
	}
	return c.worthARest(r, hot) && !c.server.Observing()
}

// lookUpAll is lookUp for an MGET. Its permit may be no older than its entries. If only some
// keys have one, it leaves those in r, for askForRest.
func (c *client) lookUpAll(r *request) *localcache.Entry {
	cache, maxAge := c.server.cfg.Cache, r.maxAge()
	c.askForAnyKeys(r, maxAge)
	sentAt, permitted := c.permitFor(r)
	if !permitted || c.batch.now >= sentAt+maxAge {
		if c.cacheable(r) {
			r.noted().permit = cache.AskPermit(&c.login.scope.Reads.Permits, r.hashOfKeys(), c.batch.now)
			for i := range r.keys {
				cache.Decline(r.keys[i].hash, localcache.ReadRarely, c.batch.now)
			}
		}
		return nil
	}
	parts, slots := partsOf(r, c.lookUp), c.slotsOf(r)
	for _, places := range slots {
		for _, i := range places {
			if len(places) > 1 && parts[i] != nil && !parts[i].CanBeConfirmed() {
				parts[i] = nil
			}
		}
	}
	if slices.Contains(parts, nil) {
		r.parts = parts
		return nil
	}
	joined := join(parts, sentAt+maxAge)
	if joined == nil {
		return nil
	}
	barriers, confirmed := c.confirm(r, parts, slots, 0)
	if r.keys[0].paid = barriers > 0 && !c.worthABarrier(&r.keys[0]); !confirmed || !c.fresh(joined) {
		return nil
	}
	return joined
}

// slotsOf returns the places of r's keys, in the groups that Redis reads at one instant.
func (c *client) slotsOf(r *request) [][]int {
	if c.cluster != nil {
		return backend.BySlot(r.names)
	}
	all := make([]int, len(r.keys))
	for i := range all {
		all[i] = i
	}
	return [][]int{all}
}

// confirm reports whether the parts that are not nil can be given together, with values that Redis
// gave at readAt. It may wait for barriers, and returns how many were sent on its account.
func (c *client) confirm(r *request, parts []*localcache.Entry, slots [][]int, readAt time.Duration) (barriers int, ok bool) {
	upTo, handOvers := make([]time.Duration, len(parts)), c.batch.handOvers
	for _, places := range slots {
		var latest time.Duration
		for _, i := range places {
			if parts[i] == nil {
				latest = max(latest, readAt)
			} else if len(places) > 1 {
				latest = max(latest, parts[i].ReadAt())
			}
		}
		for _, i := range places {
			upTo[i] = latest
		}
	}
	confirmed := func(i int) bool {
		return parts[i] == nil || parts[i].Reflects(handOvers) && (upTo[i] == 0 || parts[i].Confirmed(upTo[i]))
	}
	barriers = c.awaitBarriers(r, handOvers, func(i int) (time.Duration, bool) { return upTo[i], !confirmed(i) })
	for i := range parts {
		if !confirmed(i) {
			return barriers, false
		}
	}
	return barriers, !slices.ContainsFunc(parts, func(part *localcache.Entry) bool { return part != nil && !c.fresh(part) })
}

// permitFor returns when the latest permit that covers r was asked for.
func (c *client) permitFor(r *request) (sentAt time.Duration, permitted bool) {
	for _, keys := range [...]uint64{anyKeys, r.hashOfKeys()} {
		if at, ok := c.server.cfg.Cache.Permitted(&c.login.scope.Reads.Permits, keys); ok {
			sentAt, permitted = max(sentAt, at), true
		}
	}
	return sentAt, permitted
}

// maxAge returns the least of its keys'.
func (r *request) maxAge() time.Duration {
	least := time.Duration(math.MaxInt64)
	for i := range r.keys {
		least = min(least, r.keys[i].policy.MaxAge)
	}
	return least
}

// hashOfKeys is the same for the same keys in any order.
func (r *request) hashOfKeys() (sum uint64) {
	for i := range r.keys {
		sum += r.keys[i].hash
	}
	return sum
}

// askForAnyKeys renews that permit in the background, before it is maxAge old.
func (c *client) askForAnyKeys(r *request, maxAge time.Duration) {
	cache, p := c.server.cfg.Cache, &c.login.scope.Reads
	sentAt, permitted := cache.Permitted(&p.Permits, anyKeys)
	due := p.AskAt.Load()
	if int64(c.batch.now) < due || permitted && c.batch.now < sentAt+maxAge-maxAge/5 {
		return
	}
	conns, permit := c.backend.ConnsOf(r.names[0].Name), cache.AskPermit(&p.Permits, anyKeys, c.batch.now)
	if conns == nil || permit == nil || !p.AskAt.CompareAndSwap(due, int64(c.batch.now+time.Second)) {
		return
	}
	c.server.counts.permitChecks.Add(1)
	c.server.backend.Go(func() {
		switch reply, _ := conns.StartRead(resp.AppendCommand(nil, "MGET", ""), maxJoined)(); {
		case resp.HasPrefix(reply, "*"), resp.HasPrefix(reply, "-MOVED "): // a redirect comes after the ACL
			permit.Grant()
			p.AskAt.Store(0)
		case resp.HasPrefix(reply, "-NOPERM"):
			p.AskAt.Store(int64(clock.Now() + restrictedPause))
		}
	})
}

// partsOf returns an entry or nil for each key of an MGET. Those entries are of
// MGET too: GET differs on a key of another type, and in who may run it.
func partsOf(r *request, lookUp func(raw []byte, r *request, i int) *localcache.Entry) []*localcache.Entry {
	parts := make([]*localcache.Entry, len(r.keys))
	raw := redcon.AppendBulkString(redcon.AppendArray(nil, 2), "MGET")
	for i, name := range r.names {
		if r.keys[i].cacheable() {
			one := redcon.AppendBulk(raw, name.Name)
			raw, parts[i] = one[:len(raw)], lookUp(one, r, i)
		}
	}
	return parts
}

// join returns nil if the reply would be too long.
func join(parts []*localcache.Entry, expiresAt time.Duration) *localcache.Entry {
	if sizeOf(parts) > maxJoined {
		return nil
	}
	return localcache.Join(parts, expiresAt)
}

func sizeOf(parts []*localcache.Entry) (size int) {
	for _, part := range parts {
		if part != nil {
			size += len(part.Reply())
		}
	}
	return size
}
