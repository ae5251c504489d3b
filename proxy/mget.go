package proxy

import (
	"bytes"
	"math"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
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

// permits is what one scope knows of its user's MGETs.
type permits struct {
	localcache.Permits
	askAt atomic.Int64 // when the empty key is next tried
}

// lookUpAll is lookUp for an MGET. Its permit may be no older than its entries.
func (c *client) lookUpAll(r *request) *localcache.Entry {
	cache, maxAge := c.server.cfg.Cache, r.maxAge()
	c.askForAnyKeys(r, maxAge)
	sentAt, permitted := c.permitFor(r)
	if !permitted || c.now >= sentAt+maxAge {
		r.permit = cache.AskPermit(&c.scope.permits.Permits, r.hashOfKeys(), c.now)
		for i := range r.keys {
			cache.Decline(r.keys[i].hash, localcache.ReadRarely, c.now)
		}
		return nil
	}
	// All must be good at one moment, or the reply could show half of an MSET.
	if joined := join(r, sentAt+maxAge, c.lookUp); joined != nil && joined.Good(c.now) {
		return joined
	}
	return nil
}

// permitFor returns when the latest permit that covers r was asked for.
func (c *client) permitFor(r *request) (sentAt time.Duration, permitted bool) {
	for _, keys := range [...]uint64{anyKeys, r.hashOfKeys()} {
		if at, ok := c.server.cfg.Cache.Permitted(&c.scope.permits.Permits, keys); ok {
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
	cache, p := c.server.cfg.Cache, &c.scope.permits
	sentAt, permitted := cache.Permitted(&p.Permits, anyKeys)
	due := p.askAt.Load()
	if int64(c.now) < due || permitted && c.now < sentAt+maxAge-maxAge/5 {
		return
	}
	b, permit := c.branchOf(r.names[0].Name), cache.AskPermit(&p.Permits, anyKeys, c.now)
	if !c.laneIsReady(b) || permit == nil || !p.askAt.CompareAndSwap(due, int64(c.now+retryPause)) {
		return
	}
	if lane := b.shared.Load(); lane != nil && lane.Send(&anyKeysAnswer{p, permit}, upstream.AppendCommand(nil, "MGET", ""), 1) == nil {
		c.server.counts.permitChecks.Add(1)
	}
}

type anyKeysAnswer struct {
	*permits
	permit *localcache.Permit
}

func (a *anyKeysAnswer) Receive(piece resp.Piece) {
	switch reply := piece.Bytes; {
	case !piece.First:
	case reply[0] == '*', resp.HasPrefix(reply, "-MOVED "): // a redirect comes after the ACL
		a.permit.Grant()
		a.askAt.Store(0)
	case resp.HasPrefix(reply, "-NOPERM"):
		a.askAt.Store(int64(clock.Now() + restrictedPause))
	}
}

func (*anyKeysAnswer) Flush() {}

func (*anyKeysAnswer) Fail() {}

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
