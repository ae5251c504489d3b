// Package detector finds hot keys: accesses go in, the hot set comes out.
//
// Keys are spread over shards by hash, and a shard counts a key in one of two
// places. The keys most worth watching have an entry, with their name, a
// sliding window and rates. The rest pass through the sieve, which keeps only
// a hash and a count, and from which a key moves up, with that count, once it
// is worth twice the least entry.
//
// No counter is shared between keys, so a count is never too high: under
// pressure the detector forgets, and a key turns hot late rather than wrongly.
//
// All methods may be called from any goroutine. The package starts none, and
// reads no clock: now is the time since a fixed start, never negative, and
// concurrent callers may pass it slightly out of order.
package detector

import (
	"sync"
	"time"
)

// MaxKeyLen is the length of the longest key that is counted. A longer key is
// never hot, and is listed by package insight.
const MaxKeyLen = 1024

const (
	shardBits  = 5
	shardCount = 1 << shardBits
)

// Policy says when a key is hot: while at least Threshold accesses lie within
// the last Window, and for Hold after that. It may change between accesses.
type Policy struct {
	Threshold    int // at least 1
	Window, Hold time.Duration
}

// Access is one command's use of one key.
type Access struct {
	Key   []byte // borrowed
	Hash  uint64 // a well-mixed, seeded hash of Key alone
	DB    int
	Write bool
	Bytes int // size of the request
}

// Ref ties a reply to the access that asked for it. It keeps nothing alive and
// is safe to use however late. The zero Ref refers to nothing.
type Ref struct {
	id      keyID
	slot    uint16 // of the key's entry in its shard, if tracked
	tracked bool
	hot     bool
}

// Hot reports whether the key was hot, pinned or pushed as of the access.
func (r Ref) Hot() bool { return r.hot }

// keyID stands for a key in a database. Names are kept for reports only and
// never compared. It is never zero.
type keyID uint64

func identify(hash uint64, db int) keyID {
	const goldenRatio = 0x9e3779b97f4a7c15
	return keyID(max(hash+uint64(db)*goldenRatio, 1))
}

// Detector counts accesses in fixed memory. Make one with New.
type Detector struct {
	shards [shardCount]*shard

	pinMu  sync.Mutex // taken before a shard's mutex
	pins   map[keyID]pin
	pushes pushes
}

// New returns a detector that has seen nothing.
func New() *Detector {
	d := &Detector{pins: make(map[keyID]pin)}
	entries := new([shardCount][shardEntries]entry) // one by one, each would be rounded up to whole pages
	shards := new([shardCount]shard)
	for i := range d.shards {
		d.shards[i] = &shards[i]
		d.shards[i].init(&entries[i])
	}
	return d
}

func (d *Detector) shard(id keyID) *shard { return d.shards[id>>(64-shardBits)] }

// Observe counts an access under the policy of its key.
func (d *Detector) Observe(a Access, p Policy, now time.Duration) Ref {
	if len(a.Key) > MaxKeyLen {
		return Ref{}
	}
	id := identify(a.Hash, a.DB)
	s := d.shard(id)
	t := traffic{reads: 1, bytes: uint64(max(a.Bytes, 0))}
	if a.Write {
		t.reads, t.writes = 0, 1
	}

	// Every core wants a hot key at once, so it must not need the mutex.
	if slot, ok := s.find(id); ok {
		if tally := &s.tallies[slot]; tally.isOpen(now) && tally.add(id, t) {
			return Ref{id: id, slot: slot, tracked: true, hot: true}
		}
	}

	s.mu.Lock()
	r := s.observe(id, &a, t, p, now)
	s.mu.Unlock()
	return r
}

// Source is where a reply has come from.
type Source uint8

// The sources.
const (
	FromRedis Source = iota
	FromCache
	Spared // from another command's reply, or from a rule
)

// Replied counts the reply to an access. The bytes are dated to the key's latest access.
func (d *Detector) Replied(r Ref, bytes int, from Source) {
	if r.tracked || bytes >= bulkyBytes {
		d.replied(r, bytes, from)
	}
}

// replied is apart from Replied so that the test for a cold key is inlined.
func (d *Detector) replied(r Ref, bytes int, from Source) {
	if r.id == 0 {
		return
	}
	s := d.shard(r.id)
	t := traffic{bytes: uint64(max(bytes, 0))}
	switch from {
	case FromCache:
		t.hits = 1
	case Spared:
		t.spared = 1
	}
	if r.tracked && s.tallies[r.slot].add(r.id, t) {
		return
	}

	s.mu.Lock()
	s.replied(r.id, t)
	s.mu.Unlock()
}

// Sent counts a command that the sidecar has given Redis on a key's account. hash is as in Access.
func (d *Detector) Sent(hash uint64, db int) {
	id := identify(hash, db)
	s := d.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot, ok := s.find(id); ok {
		s.settle(&s.entries[slot])
		s.entries[slot].meter.kept--
	}
}
