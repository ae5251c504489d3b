package proxy

import (
	"bytes"
	"math"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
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

// lookUpAll is lookUp for an MGET. Its permit may be no older than its entries.
func (c *client) lookUpAll(r *request) *localcache.Entry {
	cache, maxAge := c.server.cfg.Cache, r.maxAge()
	c.askForAnyKeys(r, maxAge)
	sentAt, permitted := c.permitFor(r)
	if !permitted || c.batch.now >= sentAt+maxAge {
		r.noted().permit = cache.AskPermit(&c.login.scope.Reads.Permits, r.hashOfKeys(), c.batch.now)
		for i := range r.keys {
			cache.Decline(r.keys[i].hash, localcache.ReadRarely, c.batch.now)
		}
		return nil
	}
	// All must be fresh at one moment, or the reply could show half of an MSET.
	if joined := join(r, sentAt+maxAge, c.lookUp); joined != nil && c.fresh(joined) {
		return joined
	}
	return nil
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
		switch reply, _ := conns.Read(resp.AppendCommand(nil, "MGET", ""), maxJoined); {
		case resp.HasPrefix(reply, "*"), resp.HasPrefix(reply, "-MOVED "): // a redirect comes after the ACL
			permit.Grant()
			p.AskAt.Store(0)
		case resp.HasPrefix(reply, "-NOPERM"):
			p.AskAt.Store(int64(clock.Now() + restrictedPause))
		}
	})
}

// join answers an MGET from an entry for each key, or not at all. Those entries are
// of MGET too: GET differs on a key of another type, and in who may run it.
func join(r *request, expiresAt time.Duration, lookUp func(raw []byte, r *request, i int) *localcache.Entry) *localcache.Entry {
	parts, size := make([]*localcache.Entry, 0, len(r.keys)), 0
	raw := redcon.AppendBulkString(redcon.AppendArray(nil, 2), "MGET")
	for i, name := range r.names {
		one := redcon.AppendBulk(raw, name.Name)
		raw = one[:len(raw)]
		if part := lookUp(one, r, i); part != nil {
			parts, size = append(parts, part), size+len(part.Reply())
		}
	}
	if len(parts) < len(r.keys) || size > maxJoined {
		return nil
	}
	reply := redcon.AppendArray(make([]byte, 0, size), len(parts))
	for _, part := range parts {
		reply = append(reply, part.Reply()[len("*1\r\n"):]...)
	}
	return localcache.Join(bytes.Clone(r.Raw), reply, parts, expiresAt)
}
