package replay

import (
	"bytes"
	"math"
	"time"

	"heatsink/internal/redis/resp"
)

// known is what writes in the log have shown of keys, in place of Redis's replies. A key
// takes the place of any other with the same index, which is then taken to have no TTL.
type known [1 << 16]facts

type facts struct {
	id        uint64
	db        int32
	size      int32         // of a string's value, or 0
	expiresAt time.Duration // 0 for never
}

func (k *known) place(db int, key *keyUse) *facts { return &k[(key.id+uint64(db))%uint64(len(k))] }

// of returns the zero facts for a key that has expired, or that nothing is known of.
func (k *known) of(db int, key *keyUse, now time.Duration) facts {
	if f := *k.place(db, key); f.id == key.id && int(f.db) == db && (f.expiresAt == 0 || now < f.expiresAt) {
		return f
	}
	return facts{}
}

// replySize is 0 unless the command reads a string that was set in the log.
func (k *known) replySize(r *request, key *keyUse, now time.Duration) int {
	if name := r.spec.Name; name != "get" && name != "mget" && name != "getex" {
		return 0
	}
	return int(k.of(r.db, key, now).size)
}

// learn follows the commands that set a string or a TTL, as if each had succeeded.
func (k *known) learn(r *request, now time.Duration) {
	for i := range r.keys {
		key := &r.keys[i]
		if !key.Written {
			continue
		}
		f := k.of(r.db, key, now)
		switch r.spec.Name {
		case "set":
			if f.size = r.sizeOfArg(2); !r.hasOption(3, "keepttl") {
				f.expiresAt = 0
			}
			f.takeOptions(r, 3, now)
		case "getex":
			f.takeOptions(r, 2, now)
		case "setex":
			f.size, f.expiresAt = r.sizeOfArg(3), r.expiry(2, time.Second, now)
		case "psetex":
			f.size, f.expiresAt = r.sizeOfArg(3), r.expiry(2, time.Millisecond, now)
		case "mset":
			f.size, f.expiresAt = r.sizeOfArg(2*i+2), 0
		case "expire":
			f.expiresAt = r.expiry(2, time.Second, now)
		case "pexpire":
			f.expiresAt = r.expiry(2, time.Millisecond, now)
		case "persist", "expireat", "pexpireat":
			f.expiresAt = 0
		case "del", "unlink", "getdel", "getset", "rename":
			f = facts{}
		}
		if place := k.place(r.db, key); f.size > 0 || f.expiresAt > 0 || place.id == key.id {
			*place = facts{key.id, int32(r.db), f.size, f.expiresAt}
		}
	}
}

func (f *facts) takeOptions(r *request, from int, now time.Duration) {
	for i := from; i < len(r.Args); i++ {
		switch option := r.Args[i]; {
		case bytes.EqualFold(option, []byte("ex")):
			f.expiresAt = r.expiry(i+1, time.Second, now)
		case bytes.EqualFold(option, []byte("px")):
			f.expiresAt = r.expiry(i+1, time.Millisecond, now)
		case bytes.EqualFold(option, []byte("persist")):
			f.expiresAt = 0
		}
	}
}

func (r *request) hasOption(from int, option string) bool {
	for _, arg := range r.Args[min(from, len(r.Args)):] {
		if bytes.EqualFold(arg, []byte(option)) {
			return true
		}
	}
	return false
}

// sizeOfArg takes all that was not kept of a command for the first such argument.
func (r *request) sizeOfArg(i int) int32 {
	switch {
	case i < len(r.Args):
		return int32(len(r.Args[i]))
	case i == len(r.Args) && r.Partial && r.spec.Name != "mset":
		return int32(min(r.size-len(r.Raw), math.MaxInt32))
	}
	return 0
}

// expiry returns when the TTL in the i-th argument ends, or 0 if that is no TTL or a very long one.
func (r *request) expiry(i int, unit, now time.Duration) time.Duration {
	if i >= len(r.Args) {
		return 0
	}
	ttl, ok := resp.ParseInt(r.Args[i])
	if !ok || ttl > int64(lastTime/unit) {
		return 0
	}
	return now + time.Duration(max(ttl, 0))*unit
}
